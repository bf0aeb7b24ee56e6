// vmap, and the derivatives that are built on it. The expected value of a mapped function is the
// unmapped function, run on each example.

#include <set>

#include "op_cases/op_cases.h"

namespace {

using gg::ErrorCode;
using Function = std::function<Variables(In)>;
using Tensors = std::vector<Tensor>;
using InputAxes = std::vector<std::optional<std::int64_t>>;

constexpr Tolerance tight{.relative = 1e-10, .absolute = 1e-13, .fraction_of_max = 1e-12};

Tensor get_example(const Tensor& batch, std::int64_t index) {
  const gg::Integers sizes = batch.shape().sizes();
  return batch.rows(index, index + 1).reshaped(gg::Integers(sizes.begin() + 1, sizes.end()));
}

bool has_loop(const Variables& results) {
  return std::ranges::any_of(gg::dependencies(results), [](const Variable& variable) {
    const std::optional<gg::Node> node = variable.producer();
    return node && node->function->name == "scan";
  });
}

struct Inputs {
  Inputs(const Tensors& values, bool has_known_sizes) {
    for (const Tensor& value : values) {
      variables.push_back(graph.placeholder(
          "input" + std::to_string(variables.size()), value.dtype(),
          has_known_sizes ? value.shape() : std::vector<gg::Dim>(value.shape().rank())));
      feeds.push_back({variables.back(), value});
    }
  }

  Graph graph;
  Variables variables;
  gg::Feeds feeds;
};

Variable build_objective(const Variable& y) { return gg::sum(gg::sin(y * 0.25 + 0.5)); }

/// The function's first result, and then the gradient of an objective by each float input.
Function append_gradients(const Function& function) {
  return [=](In inputs) {
    Variables results{function(inputs)[0]};
    if (!is_floating(results[0].dtype())) return results;
    for (const Variable& input : inputs) {
      if (is_floating(input.dtype()))
        results.push_back(gg::gradients(build_objective(results[0]), {input})[0]);
    }
    return results;
  };
}

/// Runs a function on one example at a time.
class Reference {
 public:
  Reference(const Function& function, const Tensors& example)
      : inputs_(example, true), results_(function(inputs_.variables)), executor_(inputs_.graph) {}

  Tensors run(const Tensors& example) const {
    gg::Feeds feeds = inputs_.feeds;
    for (std::size_t i = 0; i < feeds.size(); ++i) feeds[i].value = example[i];
    return executor_.run(results_, feeds);
  }

 private:
  Inputs inputs_;
  Variables results_;
  gg::Executor executor_;
};

Tensors get_examples(const Tensors& values, const InputAxes& axes, std::int64_t index) {
  Tensors example = values;
  for (std::size_t i = 0; i < values.size(); ++i)
    if (axes[i]) example[i] = get_example(values[i], index);
  return example;
}

/// Checks values and gradients taken inside the vmap, and gradients taken through it. Returns
/// whether the mapped graph has a scan.
bool check_mapping(const Function& function, const Reference& reference, const Tensors& values,
                   const InputAxes& axes, bool has_known_sizes) {
  const Inputs inputs(values, has_known_sizes);
  const Variables inner =
      gg::vmap(append_gradients(function), inputs.variables, {.input_axes = axes});
  Variables fetches = inner;
  std::vector<bool> is_mapped;
  for (std::size_t i = 0; i < values.size() && inner.size() > 1; ++i) {
    if (!is_floating(values[i].dtype())) continue;
    fetches.push_back(gg::gradients(build_objective(inner[0]), {inputs.variables[i]})[0]);
    is_mapped.push_back(axes[i].has_value());
  }
  const Tensors actual = gg::Executor(inputs.graph).run(fetches, inputs.feeds);
  std::vector<Numbers> totals(is_mapped.size());
  for (std::int64_t index = 0; index < actual[0].shape()[0].size(); ++index) {
    const Tensors expected = reference.run(get_examples(values, axes, index));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(compatible(inner[i].shape(), actual[i].shape()));
      check_close(get_example(actual[i], index), expected[i], tight);
    }
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (is_mapped[i])
        check_close(get_example(actual[inner.size() + i], index), expected[1 + i], tight);
      const Numbers terms = expected[1 + i].to_vector<double>();
      totals[i].resize(terms.size());
      std::ranges::transform(totals[i], terms, totals[i].begin(), std::plus());
    }
  }
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const Tensor& total = actual[inner.size() + i];
    if (!is_mapped[i]) check_close(total, f64(totals[i], total.shape()), tight);
  }
  // Batching rules need the rank, which a fed list of axes or sizes of unknown length hides.
  return has_loop(inner) && inner[0].shape().has_rank();
}

/// Maps the first input, which the others share.
void check_mapping(const Function& function, const Tensors& values) {
  InputAxes axes(values.size());
  axes[0] = 0;
  const Reference reference(append_gradients(function), get_examples(values, axes, 0));
  for (const bool has_known_sizes : {true, false})
    check_mapping(function, reference, values, axes, has_known_sizes);
}

/// Examples that differ and stay in the op's domain: floats shrink, and other values are rotated.
Tensor make_variations(const Tensor& value) {
  constexpr std::int64_t example_count = 5;
  Tensor batch = stack_copies(value, example_count);
  for (std::int64_t index = 1; index < example_count && value.element_count() > 0; ++index) {
    Tensor example = batch.rows(index, index + 1);
    if (value.dtype() == DType::f64) {
      for (double& element : example.mutable_values<double>())
        element *= 1 - 0.004 * static_cast<double>(index);
    } else {
      auto* const bytes = static_cast<std::byte*>(example.mutable_data());
      std::rotate(bytes, bytes + index % value.element_count() * size_of(value.dtype()),
                  bytes + value.byte_count());
    }
  }
  return batch;
}

/// Whether vmap accepts the input as mapped. It may only refuse for the two documented reasons.
bool can_map(const Function& function, Tensors values, std::size_t input) {
  values[input] = stack_copies(values[input], 2);
  InputAxes axes(values.size());
  axes[input] = 0;
  try {
    gg::vmap(function, Inputs(values, true).variables, {.input_axes = axes});
    return true;
  } catch (const gg::Error& error) {
    if (!std::string_view(error.what()).ends_with("cannot depend on a mapped value")) throw;
    return false;
  }
}

/// Maps each input alone with known sizes, and all together with unknown sizes. Returns whether a
/// mapped graph has a scan.
bool check_op_case(const OpTestCase& op_case) {
  const Function function = [&](In inputs) { return Variables{op_case.build(inputs)}; };
  const Reference reference(append_gradients(function), op_case.inputs);
  Tensors all_values = op_case.inputs;
  InputAxes all_axes(all_values.size());
  bool is_looped = false;
  for (std::size_t i = 0; i < all_values.size(); ++i) {
    if (!can_map(function, op_case.inputs, i)) continue;
    CAPTURE(i);
    Tensors values = op_case.inputs;
    InputAxes axes(values.size());
    all_axes[i] = axes[i] = 0;
    values[i] = make_variations(values[i]);
    try {
      for (std::int64_t index = 0; index < values[i].shape()[0].size(); ++index)
        reference.run(get_examples(values, axes, index));
    } catch (const gg::Error&) {  // The rotated indices are out of range.
      values[i] = stack_copies(op_case.inputs[i], values[i].shape()[0].size());
    }
    all_values[i] = values[i];
    is_looped |= check_mapping(function, reference, values, axes, true);
  }
  if (std::ranges::count(all_axes, std::optional<std::int64_t>(0)) > 0)
    is_looped |= check_mapping(function, reference, all_values, all_axes, false);
  return is_looped;
}

}  // namespace

TEST_CASE("vmap gives the values and gradients of every op test case") {
  std::set<std::string> looped_ops;
  for (const OpTestCase& op_case : get_all_op_cases()) {
    INFO(op_case.op << ", expected to give " << to_string(op_case.expected));
    CHECK_NOTHROW(check_op_case(op_case) && looped_ops.insert(op_case.op).second);
  }
  CHECK(looped_ops.contains("scan"));
  for (const auto get_cases :
       {get_binary_cases, get_unary_cases, get_other_elementwise_cases, get_reduction_cases,
        get_shaping_cases, get_indexing_cases, get_matmul_and_state_cases, get_attention_cases}) {
    for (const OpTestCase& op_case : get_cases()) {
      INFO(op_case.op);
      CHECK(!looped_ops.contains(op_case.op));
    }
  }
}

TEST_CASE("vmap takes axes and chunks, nests, and keeps the name of the mapped axis") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3});
  const Variable w = graph.parameter("w", f64({1, 10, 100}));
  const gg::Feeds feeds{{x, f64({1, 2, 3, 4, 5, 6, 7, 8, 9}, {{3, 3}})}};
  const auto differentiate_product = [](In row) { return gg::gradients(gg::prod(row[0]), row); };
  for (const std::optional<std::int64_t> chunk_size : InputAxes{std::nullopt, 1, 2, 7}) {
    const Variable rows = gg::vmap(differentiate_product, {x}, {.chunk_size = chunk_size})[0];
    CHECK(rows.type() == x.type());
    check_value(rows, f64({6, 3, 2, 30, 24, 20, 72, 63, 56}, {{3, 3}}), feeds);
    const Tensor empty = Tensor::zeros({0, 3}, DType::f64);
    check_value(rows, empty, {{x, empty}});
  }
  check_value(gg::vmap([](In column) { return Variables{gg::cumsum(column[0], 0)}; }, {x},
                       {.input_axes = {-1}, .output_axes = {1}})[0],
              f64({1, 2, 3, 5, 7, 9, 12, 15, 18}, {{3, 3}}), feeds);

  // The gradient by an outer variable is that of each example, and a shared result is repeated.
  const Variables by_outer = gg::vmap(
      [&](In row) { return Variables{gg::gradients(gg::matmul(row[0], 2 * w), {w})[0], w}; }, {x});
  check_value(by_outer[0], f64({2, 4, 6, 8, 10, 12, 14, 16, 18}, {{3, 3}}), feeds);
  check_value(by_outer[1], stack_copies(w.value(), 3), feeds);

  const auto compute_products = [&](In a) {
    return gg::vmap([&](In b) { return Variables{gg::matmul(a[0], b[0])}; }, {x});
  };
  check_value(gg::vmap(compute_products, {x})[0],
              f64({14, 32, 50, 32, 77, 122, 50, 122, 194}, {{3, 3}}), feeds);
}

TEST_CASE("vmap runs each example's own branch and number of iterations") {
  // `inverse` throws on the singular matrices, which must never reach it.
  const Function invert = [](In in) {
    const Variable a = gg::reshape(in[0], {2, 2});
    return Variables{gg::cond(
        gg::determinant(a) != 0, [&] { return gg::inverse(a) * gg::sum(in[1]); },
        [&] { return gg::square(a); })};
  };
  for (const Numbers& matrices : {Numbers{1, 2, 2, 4, 1, 2, 3, 4, 0, 0, 0, 0}, Numbers(12, 1)})
    check_mapping(invert, {f64(matrices, {{3, 4}}), f64({2, 1})});

  // The index is out of range once an example has finished.
  const Function accumulate = [](In in) {
    const auto condition = [&](In state) {
      return gg::logical_and(state[0] < 3, gg::sum(state[1]) < 4);
    };
    const auto step = [&](In state) {
      return Variables{state[0] + 1, gg::sqrt(state[1]) + gg::gather(in[1], state[0])};
    };
    const Variable zero = in[0].graph().constant(Tensor::scalar<std::int64_t>(0));
    return Variables{gg::while_loop(condition, step, {zero, in[0]})[1]};
  };
  check_mapping(accumulate,
                {f64({0.01, 0.02, 9, 1, 3, 0.9, 0.5, 0.4}, {{4, 2}}), f64({0.7, 1.2, 1})});

  // The first carry becomes batched only in the second iteration.
  const Function exchange = [](In in) {
    const auto step = [](In state, In elements) {
      return gg::ScanResult{{gg::tanh(state[1]), state[0] * elements[0]}, {state[0]}};
    };
    return gg::scan(step, {in[1], in[1]}, {in[0]}, {.reverse = true}).outputs;
  };
  check_mapping(exchange, {make_random_tensor({3, 4, 2}, 1), f64({0.5, 2})});

  // A vmap in a loop's body, whose dummy arguments `cholesky` would reject.
  const Function factorize = [](In in) {
    const auto step = [&](In state, In) {
      return gg::ScanResult{gg::vmap(
          [&](In a) { return Variables{gg::cholesky(gg::check_finite(1 / a[0], "a")) * in[1]}; },
          state)};
    };
    return gg::scan(step, {in[0]}, {}, {.length = 2}).carries;
  };
  check_mapping(factorize, {f64({1, 2, 3, 4, 5, 6}, {{2, 3, 1, 1}}), Tensor::scalar(2.0)});
}

TEST_CASE("vmap keeps custom gradients, and loops over a user's kernel") {
  check_mapping(
      [](In in) {
        return Variables{gg::custom_gradient(gg::round(in[0] * in[1]), in, [&](const Variable& g) {
          return Variables{g * in[1], g * gg::cos(in[0])};
        })};
      },
      {make_random_tensor({3, 1}, 1), f64({2, 5})});

  gg::op_registry().add(
      {.name = "test_straight_through",
       .do_diff = [](const gg::DiffContext& context) { return context.upstreams; },
       .decompose = [](const gg::Node& node) { return Variables{gg::round(node.inputs[0])}; }});
  gg::op_registry().add({
      .name = "test_reverse",
      .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
      .do_diff =
          [](const gg::DiffContext& context) {
            return gg::call_op("test_reverse", context.upstreams);
          },
      .kernel =
          [](const gg::KernelCall& call) {
            std::ranges::reverse_copy(call.input<double>(0), call.output<double>().begin());
          },
  });
  for (const char* op : {"test_straight_through", "test_reverse"})
    check_mapping([=](In in) { return gg::call_op(op, in); }, {make_random_tensor({3, 4}, 2)});
}

TEST_CASE("each example of a vmap gets its own random draws, whatever the chunks") {
  constexpr std::int64_t example_count = 500;
  const auto draw = [&](std::optional<std::int64_t> chunk_size) {
    Graph graph(7);
    const Variable shared = gg::random_uniform({graph, {2}, DType::f64});
    const auto scale = [&](In x) {
      const Variable y = x[0] * gg::random_uniform(x[0]);
      return Variables{y, gg::gradients(y, x)[0], shared};
    };
    const Variable ones = graph.constant(Tensor::ones({example_count, 2}, DType::f64));
    return gg::Executor(graph).run(gg::vmap(scale, {ones}, {.chunk_size = chunk_size}));
  };
  const Tensors results = draw(std::nullopt);
  const Numbers draws = results[0].to_vector<double>();
  CHECK(std::set(draws.begin(), draws.end()).size() == draws.size());
  double total = 0;
  for (const double value : draws) total += value;
  // Five standard errors of the mean of 1,000 uniform values.
  CHECK(std::abs(total / (2 * example_count) - 0.5) < 5 / std::sqrt(12.0 * 2 * example_count));
  check_close(results[1], results[0]);
  check_close(results[2], stack_copies(get_example(results[2], 0), example_count));
  check_close(draw(64)[0], results[0], {.relative = 0});
}

TEST_CASE("vmap reports invalid uses") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {-1, 2});
  const Variable y = graph.placeholder("y", DType::f64, {-1, 2});
  const Variable w = graph.parameter("w", f64({1, 2}));
  const Function add = [](In in) { return Variables{in[0] + in[1]}; };
  const gg::Feeds feeds{{x, make_random_tensor({3, 2}, 1)}, {y, make_random_tensor({1, 2}, 2)}};
  check_error(ErrorCode::shape_mismatch, {"[1, 2]", "[3, 2]"},
              [&] { gg::eval(gg::vmap(add, {x, y})[0], feeds); });
  check_error(ErrorCode::shape_mismatch, {"mapped axes", "2 and 3"},
              [&] { gg::vmap(add, {w, graph.constant(f64({1, 2, 3}))}); });
  check_error(ErrorCode::shape_mismatch, {"no axis 2"},
              [&] { gg::vmap(add, {x, y}, {.input_axes = {0, 2}}); });
  check_error(ErrorCode::invalid_argument, {"input_axes has 1"},
              [&] { gg::vmap(add, {x, y}, {.input_axes = {0}}); });
  check_error(ErrorCode::invalid_argument, {"chunk_size"},
              [&] { gg::vmap(add, {x, y}, {.chunk_size = 0}); });
  check_error(ErrorCode::invalid_argument, {"at least one"}, [&] { gg::vmap(add, {}); });
  check_error(ErrorCode::invalid_argument, {"assign", "mapped value"},
              [&] { gg::vmap([&](In in) { return Variables{gg::assign(w, in[0])}; }, {x}); });
  check_error(ErrorCode::invalid_argument, {"sizes or axes", "vmap_test.cc"},
              [&] { gg::vmap([](In in) { return Variables{gg::flat_nonzero(in[0])}; }, {x}); });
  Variable leaked;
  gg::vmap([&](In in) { return Variables{leaked = gg::exp(in[0])}; }, {x});
  check_error(ErrorCode::not_finite, {"outside of that function"},
              [&] { gg::eval(leaked, feeds); });

  const auto normalize = [&](In in) {
    return Variables{gg::batch_norm(in[0], w, w,
                                    {.running_mean = graph.state("mean", f64({0, 0})),
                                     .running_variance = graph.state("variance", f64({1, 1}))})};
  };
  const Variable normalized = gg::vmap(normalize, {gg::stack({x, x})})[0];
  check_error(ErrorCode::not_finite, {"running statistics"},
              [&] { gg::eval(normalized, feeds, {.mode = gg::Mode::training}); });
}

TEST_CASE("Jacobians and per-example gradients are vectorized, in chunks of bounded memory") {
  constexpr std::int64_t size = 101;
  constexpr std::int64_t row_count = 4000;
  for (const gg::Dim& rows : {gg::Dim(row_count), gg::Dim("rows")}) {
    Graph graph;
    const Variable t = graph.placeholder("t", DType::f32, {rows, 1});
    const Variable w = graph.parameter("w", Tensor::ones({size}));
    const gg::Feeds feeds{{t, Tensor::full({row_count, 1}, 0.5)}};
    // Each column of this Jacobian has intermediate values of row_count * size elements.
    const Variable y = gg::max(gg::cumsum(t * w, 1), 0);
    const Variable jacobian = gg::jacobian(y, w);
    check_value(jacobian, gg::eval(0.5 * gg::tri({graph, {size, size}})), feeds,
                {.relative = 1e-4});
    const std::int64_t unchunked_bytes = size * row_count * size * 4;
    CHECK(gg::Executor(graph, {.optimize = false}).plan({jacobian}, feeds).arena_bytes <
          unchunked_bytes / 2);
    CHECK(!has_loop({gg::hessian(gg::logsumexp(w), w)}));
  }
}
