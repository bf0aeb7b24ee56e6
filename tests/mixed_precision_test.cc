// Matmuls and convolutions in bf16, against f64 on rounded operands.

#include "support.h"

namespace {

using BilinearOp = std::function<Variable(const Variable&, const Variable&)>;

/// The result and both gradients must be those of operands that are rounded to bf16, in f64, or if
/// the plan says that the CPU has no bf16, those of the operands as they are.
void check_bilinear_op(const BilinearOp& op, const gg::Shape& a, const gg::Shape& b) {
  const auto build = [&](FedGraph& fed, DType rounded_dtype, DType dtype) {
    const auto input = [&](const gg::Shape& shape, int seed) {
      return fed.feed(make_random_tensor(shape, seed, DType::f32).cast(rounded_dtype).cast(dtype));
    };
    const Variables inputs{input(a, 1), input(b, 2)};
    const Variable result = op(inputs[0], inputs[1]);
    Variables fetches = gg::gradients(gg::sum(result * input(result.shape(), 3)), inputs);
    fetches.push_back(result);
    return fetches;
  };
  const auto check = [&] {
    for (const int threads : {1, 2}) {
      FedGraph fed;
      FedGraph exact;
      const Variables fetches = build(fed, DType::f32, DType::f32);
      const gg::Executor executor(fed.graph, {.threads = threads, .mixed_precision = true});
      const std::string plan = executor.plan(fetches, fed.feeds).text;
      INFO(plan);
      const Variables expected =
          build(exact, plan.find("has no bf16") == std::string::npos ? DType::bf16 : DType::f32,
                DType::f64);
      const std::vector<Tensor> actual = executor.run(fetches, fed.feeds);
      for (std::size_t i = 0; i < actual.size(); ++i)
        check_close(actual[i], exact.eval(expected[i]), {.fraction_of_max = 1e-5});
    }
  };
  check();
  for_each_instruction_set(check);
}

TEST_CASE("mixed precision rounds the operands of matmuls and convolutions, and nothing else") {
  const BilinearOp matmul = [](const Variable& a, const Variable& b) { return gg::matmul(a, b); };
  check_bilinear_op(matmul, {37, 45}, {45, 83});
  check_bilinear_op(matmul, {256, 128}, {128, 64});
  check_bilinear_op(matmul, {515, 601}, {601, 530});
  check_bilinear_op(matmul, {3, 33, 17}, {3, 17, 20});
  check_bilinear_op(
      [](const Variable& a, const Variable& b) {
        return gg::matmul(gg::transpose(a), gg::transpose(b));
      },
      {65, 40}, {70, 65});
  check_bilinear_op([](const Variable& x,
                       const Variable& w) { return gg::conv(x, w, {.stride = 2, .padding = 1}); },
                    {4, 16, 13, 12}, {24, 16, 3, 3});
}

TEST_CASE("in mixed precision, a 3x3 convolution's gradients are within 2%, and keep a NaN local") {
  for (const auto& [images, inputs, outputs] : {std::tuple(3, 16, 8), {5, 27, 41}, {4, 64, 96}}) {
    CAPTURE(inputs);
    const auto compute_gradients = [&](DType dtype, double first_element) {
      FedGraph fed;
      Tensor upstream = make_random_tensor({images, outputs, 11, 12}, 3);
      upstream.mutable_values<double>()[0] = first_element;
      const Variables operands{fed.feed(make_random_tensor({images, inputs, 11, 12}, 1, dtype)),
                               fed.feed(make_random_tensor({outputs, inputs, 3, 3}, 2, dtype))};
      const Variables gradients = gg::gradients(gg::conv(operands[0], operands[1], {.padding = 1}),
                                                operands, fed.feed(upstream.cast(dtype)));
      return gg::Executor(fed.graph, {.threads = 1, .mixed_precision = true, .check_memory = true})
          .run(gradients, fed.feeds);
    };
    for (const double first_element : {0.5, not_a_number}) {
      const std::vector<Tensor> actual = compute_gradients(DType::f32, first_element);
      const std::vector<Tensor> exact = compute_gradients(DType::f64, first_element);
      for (std::size_t i = 0; i < exact.size(); ++i) {
        check_close(actual[i], exact[i], {.fraction_of_max = 0.03});
        if (std::isnan(first_element)) continue;
        FedGraph fed;
        const Variable expected = fed.feed(exact[i]);
        CHECK(
            fed.eval(gg::norm(fed.feed(actual[i].cast(DType::f64)) - expected) / gg::norm(expected))
                .item<double>() < 0.02);
      }
    }
  }
}

TEST_CASE("mixed precision keeps NaN and infinity, and does not affect f64") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Tensor a = Tensor::full({32, 32}, dtype == DType::f64 ? 1 + 0x1p-30 : 1, DType::f64);
    Tensor expected = Tensor::full({32, 32}, 32 * a.values<double>()[0], DType::f64);
    for (const auto& [row, value] : {std::pair(1, not_a_number), {2, -inf}}) {
      a.mutable_values<double>()[32 * row + 10 * row] = value;
      std::ranges::fill(expected.mutable_values<double>().subspan(32 * row, 32), value);
    }
    FedGraph fed;
    const Variable result =
        gg::matmul(fed.feed(a.cast(dtype)), fed.feed(Tensor::ones({32, 32}, dtype)));
    check_close(gg::Executor(fed.graph, {.mixed_precision = true}).run({result}, fed.feeds)[0],
                expected, {.relative = 0});
  }
}

}  // namespace
