// The op layer: descriptors, calls by name, the factory, and ops that users define.

#include <cmath>
#include <random>
#include <regex>
#include <set>
#include <thread>

#include "references/references.h"
#include "support.h"

namespace {

using gg::DynamicCustomOp;
using gg::ErrorCode;
using gg::OpFactory;

Tensor make_matrix() { return f32({1, 2, 3, 4, 5, 6}, {{2, 3}}); }

TEST_CASE("descriptors have counts, types and hashes that differ") {
  const gg::OpDescriptor& conv = gg::describe_op("Conv2D");
  CHECK((conv.inputs.least == 2 && conv.inputs.most == 3 && conv.integers.least == 9 &&
         conv.outputs.most == 1 && !conv.in_place));
  CHECK(gg::describe_op("svd").outputs.most == 3);
  CHECK(gg::describe_op("exp").in_place);
  CHECK(gg::describe_op("mMul").name == "matmul");
  CHECK(gg::describe_op("add").hash == 0x8b4e0a6e);
  std::set<std::uint32_t> hashes;
  for (const gg::OpDescriptor& each : gg::op_descriptors()) {
    CHECK(hashes.insert(each.hash).second);
    for (const std::string& alias : each.aliases) CHECK(gg::describe_op(alias).name == each.name);
  }
  CHECK(OpFactory::op_by_number(OpFactory::op_number("rsub")).descriptor().name ==
        "reversesubtract");
  CHECK(OpFactory::op_by_name("rsub").descriptor().name == "reversesubtract");
  CHECK(!OpFactory::find_op_number("nothing"));
  check_error(ErrorCode::not_found, {"'sofmax'", "did you mean 'softmax'"},
              [] { OpFactory::op_number("sofmax"); });
  check_error(ErrorCode::not_found, {"did you mean 'tanh'"}, [] { gg::op_registry()["tnah"]; });
}

TEST_CASE("every name that is not a registered op has an op case") {
  std::set<std::string> covered;
  for (const references::Reference& op_case : references::all_references()) {
    if (OpFactory::find_op_number(op_case.op)) covered.insert(gg::describe_op(op_case.op).name);
  }
  for (const gg::OpDescriptor& each : gg::op_descriptors()) {
    INFO(each.name);
    CHECK((covered.contains(each.name) || gg::op_registry().find(each.name) != nullptr));
  }
}

TEST_CASE("a call on tensors gives what it gives in a graph") {
  for (const references::Reference& op_case : references::all_references()) {
    const auto* arguments = std::get_if<gg::OpArguments>(&op_case.build);
    if (arguments == nullptr || op_case.python.starts_with('?')) continue;
    INFO(op_case.key());
    const std::vector<Tensor> values = op_case.inputs(references::Size::small);
    DynamicCustomOp call = DynamicCustomOp::builder(op_case.op).inputs(values).build();
    call.arguments = *arguments;
    const Tensor result = call.run()[0];
    CHECK(call.output_types().value_or(gg::TensorTypes(1))[0] == result.type());
    FedGraph fed;
    for (std::size_t i = 0; i < values.size(); ++i) call.inputs[i] = fed.feed(values[i]);
    check_close(result, fed.eval(call.add_to_graph()[0]), {.relative = 1e-12, .absolute = 1e-14});
  }
}

TEST_CASE("a call's lists can be edited between runs") {
  DynamicCustomOp call = DynamicCustomOp::builder("reduce_sum")
                             .inputs({make_matrix()})
                             .integers({0})
                             .integers({1})
                             .build();
  check_close(call.run()[0], Tensor::scalar(21));
  call.arguments.integers.pop_back();
  check_close(call.run()[0], f32({5, 7, 9}));
  call.arguments.integers.clear();
  for (const int axis : {1, 0, 1}) {
    call.inputs = {make_matrix(), Tensor::from({axis})};
    check_close(call.run()[0], axis == 0 ? f32({5, 7, 9}) : f32({6, 15}));
  }
  // A registered op also accepts its own arguments.
  check_close(DynamicCustomOp::builder("slice")
                  .inputs({make_matrix(), i64({1}), i64({3}), i64({1}), i64({1})})
                  .run()[0],
              f32({2, 3, 5, 6}, {{2, 2}}));
  check_close(DynamicCustomOp::builder("max_pool")
                  .inputs({make_matrix().reshaped({1, 1, 2, 3})})
                  .attributes({{"window", gg::Integers{1, 3}}, {"stride", gg::Integers{1}}})
                  .run()[0],
              f32({3, 6}, {{1, 1, 2, 1}}));
}

TEST_CASE("results are allocated, supplied, or written over the input") {
  const Tensor x = make_matrix();
  const Tensor destination = Tensor::zeros({2, 3});
  CHECK(DynamicCustomOp::builder("add").inputs({x, x}).outputs({destination}).run()[0].data() ==
        destination.data());
  check_close(destination, f32({2, 4, 6, 8, 10, 12}, {{2, 3}}));
  DynamicCustomOp::builder("subtract").inputs({x, f32({1, 2, 3})}).in_place().run();
  check_close(x, f32({0, 0, 0, 3, 3, 3}, {{2, 3}}));

  const Tensor counts = i64({4, 6});
  check_error(ErrorCode::division_by_zero, {"divide"}, [&] {
    DynamicCustomOp::builder("divide").inputs({counts, i64({2, 0})}).in_place().run();
  });
  check_close(counts, i64({4, 6}));
  const auto run_dropout = [] {
    return DynamicCustomOp::builder("dropout")
        .inputs({Tensor::ones({64})})
        .floats({0.5})
        .run()[0]
        .to_vector<float>();
  };
  CHECK(run_dropout() != run_dropout());
}

TEST_CASE("output types are not yet known while a placeholder is unresolved") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 3});
  DynamicCustomOp call = DynamicCustomOp::builder("tile").inputs({x}).integers({2, 1}).build();
  const std::size_t size = graph.variables().size();
  CHECK(!call.output_types());
  CHECK(graph.variables().size() == size);
  const gg::TensorTypes expected{{DType::f32, {4, 3}}};
  CHECK(call.output_types({{x, make_matrix()}}) == expected);
  CHECK(call.run({{x, make_matrix()}})[0].type() == expected[0]);
  call.declared_types = expected;
  CHECK(call.output_types() == expected);
  const Variable tiled = call.add_to_graph()[0];
  CHECK(tiled.type() == expected[0]);
  check_error(ErrorCode::shape_mismatch, {"with the shapes fed"},
              [&] { gg::eval(tiled, {{x, Tensor::ones({1, 3})}}); });
}

TEST_CASE("an invalid call's error names the cause") {
  const auto check = [](ErrorCode code, const std::vector<std::string>& phrases,
                        const DynamicCustomOp::Builder& builder) {
    check_error(code, phrases, [&] { builder.build().validate(); });
    check_error(code, phrases, [&] { builder.run(); });
  };
  const auto named = DynamicCustomOp::builder;
  const Tensor x = make_matrix();
  check(ErrorCode::invalid_argument, {"at least 2 inputs", "given 1"}, named("add").inputs({x}));
  check(ErrorCode::invalid_argument, {"at least 9 integer arguments", "given 2"},
        named("maxpool2d").inputs({x}).integers({2, 2}));
  check(ErrorCode::invalid_argument, {"at least 2 float arguments"},
        named("clipbyvalue").inputs({x}));
  check(ErrorCode::invalid_argument, {"at most 0 float arguments"},
        named("exp").inputs({x}).floats({1}));
  check(ErrorCode::shape_mismatch, {"output 0", "f32[2, 3]", "f32[3]"},
        named("exp").inputs({x}).outputs({Tensor::zeros({3})}));
  check(ErrorCode::dtype_mismatch, {"f32", "f64"},
        named("abs").inputs({x}).outputs({x.cast(DType::f64)}));
  check(ErrorCode::dtype_mismatch, {"f32", "f64"}, named("add").inputs({x, x.cast(DType::f64)}));
  check(ErrorCode::dtype_mismatch, {"floating-point", "i64"}, named("softsign").inputs({i64({1})}));
  check(ErrorCode::shape_mismatch, {"in place"}, named("add").inputs({f32({1}), x}).in_place());
  check(ErrorCode::out_of_range, {"slice", "axis 1"},
        named("slice").inputs({x}).integers({0, 2, 1, 2}));
  check(ErrorCode::dtype_mismatch, {"code 50"}, named("cast").inputs({x}).integers({50}));
  check_error(ErrorCode::invalid_argument, {"matmul cannot run in place"},
              [&] { named("matmul").in_place(); });
}

TEST_CASE("a call with arbitrary inputs and arguments is valid or throws an ordinary error") {
  const std::vector<Tensor> tensors{make_matrix(),
                                    make_matrix(),
                                    Tensor::ones({}),
                                    Tensor::ones({2}),
                                    Tensor::ones({2, 2}),
                                    Tensor::ones({0, 2}),
                                    Tensor::ones({1, 2, 2}),
                                    Tensor::ones({1, 1, 2, 2}),
                                    Tensor::ones({1, 1, 1, 1, 2, 2}),
                                    i64({1}),
                                    i64({0, 1}),
                                    i64({}),
                                    Tensor::scalar(0),
                                    Tensor::scalar(true)};
  const gg::Integers integers{0, 0, 1, 1, 1, 1, 2, 3, -1, 99, INT64_MAX, INT64_MIN};
  const Numbers floats{0, 0.5, 1, 2, -1, inf, not_a_number};
  std::minstd_rand engine(1);
  const auto draw_list = [&]<class List>(gg::Count count, const List& choices) {
    List list(count.least + engine() % (std::min(count.most - count.least, 4) + 1));
    std::generate(list.begin(), list.end(), [&] { return choices[engine() % choices.size()]; });
    return list;
  };
  for (const gg::OpDescriptor& op : gg::op_descriptors()) {
    for (int attempt = 0; attempt < 40; ++attempt) {
      DynamicCustomOp call(attempt % 2 == 0 ? op.name : op.name + "_bp");
      for (const Tensor& input : draw_list(call.descriptor().inputs, tensors))
        call.inputs.emplace_back(input);
      call.arguments = {draw_list(op.integers, integers), draw_list(op.floats, floats),
                        draw_list(op.flags, std::vector{false, true})};
      CAPTURE(op.name, attempt, call.arguments.integers, call.arguments.floats);
      try {
        call.validate();
      } catch (const gg::Error& error) {
        CHECK(error.code() != ErrorCode::internal);
      }
    }
  }
}

TEST_CASE("the factory makes every name of every family") {
  const Tensor x = f32({0.5, 0.25, 0.75, 0.125}, {{2, 2}});
  const auto check_names = [](const std::string& names,
                              const std::function<DynamicCustomOp(const std::string&)>& create) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      INFO(name);
      CHECK(create(name).run()[0].element_count() > 0);
    }
  };
  check_names(
      "abs acos asin atan ceil cos cube elu exp floor hardsigmoid hardtanh identity leakyrelu log "
      "logsoftmax maxout neg negative "
      "rationaltanh relu round sigmoid sign sin softmax softplus softsign sqrt stabilize step tanh "
      "timesoneminus softmaxderivative "
      "sigmoidderivative hard_sigmoidderivative hardtanhderivative tanhderivative "
      "leakyreluderivative",
      [&](const std::string& name) { return OpFactory::create_transform(name, x); });
  check_names("add sub mul div rsub rdiv set", [&](const std::string& name) {
    return OpFactory::create_transform(name, x, {.y = x});
  });
  check_names(
      "add sub mul div rsub rdiv max min fmod remainder equals notequals greaterthan "
      "greaterthanorequal lessthan lessthanorequal",
      [&](const std::string& name) {
        return OpFactory::create_scalar_transform(name + "_scalar", x, 2);
      });
  check_names("add sub mul div rsub rdiv copy", [&](const std::string& name) {
    return OpFactory::create_broadcast_op("broadcast" + name, x, f32({1, 2}), {.dimensions = {0}});
  });
  check_names("sum prod max min norm1 norm2 std var",
              [&](const std::string& name) { return OpFactory::create_accumulation(name, x); });
  check_names(
      "euclidean manhattan cosine cosinesimilarity cosinedistance mmul",
      [&](const std::string& name) { return OpFactory::create_accumulation(name, x, {.y = x}); });
  check_names("tensorMmul", [&](const std::string& name) {
    return OpFactory::create_accumulation(name, x, {.y = x, .dimensions = {1, 0, 1, 1}});
  });
  check_names("imax imin iamax iamin first_index last_index", [&](const std::string& name) {
    return OpFactory::create_index_accumulation(name, x);
  });
  check_names("softmaxderivative sigmoidderivative tanhderivative gradientbackwards",
              [&](const std::string& name) { return OpFactory::create_gradient_op(name, x, x); });
  check_names(
      "softmax_cross_entropy_loss sigm_cross_entropy_loss mean_sqerr_loss absolute_difference_loss",
      [&](const std::string& name) {
        return OpFactory::create_loss_function(name, {x, f32({1, 2}), x}, {.dimensions = {1}});
      });
  check_names("transpose permute", [&](const std::string& name) {
    return OpFactory::create_shape(name, x, {.dimensions = {1, 0}});
  });
  check_names("reshape broadcast", [&](const std::string& name) {
    return OpFactory::create_shape(name, x, {.dimensions = {1, 2, 2}});
  });

  OpFactory::create_transform("pow", x, {.z = x, .extra = {-1}}).run();
  check_close(x, f32({2, 4, 4.0 / 3, 8}, {{2, 2}}));
  check_error(ErrorCode::invalid_argument, {"sum is of type accumulation"},
              [&] { OpFactory::create_transform("sum", x); });
}

/// Registers, once, y = power-th power of x by a kernel, and the same with no gradient.
void register_powers() {
  if (gg::op_registry().find("test_power") != nullptr) return;
  gg::DifferentialFunction function{
      .name = "test_power",
      .attributes = {{"power", 2.0}},
      .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
      .do_diff =
          [](const gg::DiffContext& context) {
            const auto power = context.attribute<double>("power");
            return Variables{context.upstream() * power *
                             gg::call_op("test_power", context.inputs, {{"power", power - 1}})[0]};
          },
      .kernel = gg::for_floats([]<class T>(const gg::KernelCall& call, T) {
        std::ranges::transform(call.input<T>(0), call.output<T>().begin(), [&](T x) {
          if (x < 0) throw gg::Error(ErrorCode::out_of_range, "it is negative");
          return static_cast<T>(std::pow(x, call.attribute<double>("power")));
        });
      }),
      .batch_rank = [](const gg::Node& node) { return node.shape(0).rank() - 1; },
      .type = gg::OpType::float_transform,
  };
  gg::op_registry().add(function);
  function.name = "test_opaque";
  function.do_diff = {};
  gg::op_registry().add(function);
  gg::op_registry().add(
      {.name = "test_hypot", .min_inputs = 2, .decompose = [](const gg::Node& node) {
         return Variables{gg::sqrt(gg::square(node.inputs[0]) + gg::square(node.inputs[1]))};
       }});
}

TEST_CASE("a user's op runs, trains, is saved, and can be called by name") {
  register_powers();
  Graph graph;
  const Variable w = graph.parameter("w", Tensor::full({512, 64}, 1, DType::f64));
  const Variable cubed = gg::call_op("test_power", {w}, {{"power", 3.0}})[0];
  const Variable loss = gg::sum(gg::square(cubed - 8)).named("loss");
  check_value(cubed + gg::call_op("test_power", {w + 1})[0],
              Tensor::full({512, 64}, 5, DType::f64));
  gg::Trainer trainer(loss, gg::Sgd{.learning_rate = 0.002});
  for (int step = 0; step < 100; ++step) trainer.step({});
  const Graph loaded = save_and_load(graph);
  check_close(loaded["w"].value(), Tensor::full({512, 64}, 2, DType::f64));
  CHECK(gg::eval(loaded["loss"]).item<double>() < 1e-9);
  check_close(DynamicCustomOp::builder("test_power").inputs({f32({4})}).floats({0.5}).run()[0],
              f32({2}));
  check_close(
      DynamicCustomOp::builder("test_hypot_bp").inputs({f32({3}), f32({4}), f32({10})}).run()[1],
      f32({8}));

  check_error(ErrorCode::out_of_range, {"test_power(", "by_name_test.cc", "it is negative"},
              [&] { gg::eval(gg::call_op("test_power", {-w})[0]); });
  check_error(ErrorCode::not_differentiable, {"test_opaque(", "has no gradient"},
              [&] { gg::gradients(gg::call_op("test_opaque", {w})[0], {w}); });
  check_error(ErrorCode::dtype_mismatch, {"float_transform", "i64"},
              [&] { gg::call_op("test_power", {graph.constant(i64({1}))}); });

  const TemporaryDirectory directory;
  Graph small;
  gg::call_op("test_power", {small.constant(f32({1}))});
  gg::save(small, directory / "a.txtpb");
  write_file(directory / "a.txtpb", std::regex_replace(read_file(directory / "a.txtpb"),
                                                       std::regex("test_power"), "elsewhere"));
  check_error(ErrorCode::not_found, {"no op named 'elsewhere'"},
              [&] { gg::load(directory / "a.txtpb"); });
}

TEST_CASE("threads share calls by name", "[concurrency]") {
  std::vector<float> sums(8);
  {
    std::vector<std::jthread> threads;
    for (float& sum : sums) {
      threads.emplace_back([&sum] {
        for (int size = 1; size <= 300; ++size)
          sum +=
              DynamicCustomOp::builder("sum").inputs({Tensor::ones({size})}).run()[0].item<float>();
      });
    }
  }
  CHECK(sums == std::vector<float>(8, 300 * 301 / 2.0F));
}

}  // namespace
