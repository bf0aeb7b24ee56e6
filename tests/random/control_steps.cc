// Steps with bodies of random steps, and steps that differentiate.

#include "random_graph.h"

namespace gradgraph::random_graphs {
namespace {

constexpr int max_nesting_depth = 2;

Variable apply_scan(RandomGraph& g, const Variable& given) {
  if (g.depth() == max_nesting_depth) return given;
  // Over 1,024 steps, a scan is split into chunks.
  const bool is_long = g.depth() == 0 && g.spec().element_limit > 1000 && g.draw_one_in(12);
  const std::int64_t steps =
      is_long ? 1024 + g.draw_below(100) : g.draw_size(g.depth() == 0 ? 9 : 3);
  Integers shape = given.shape().sizes();
  if (is_long || shape.empty() || shape[0] > 20) {
    shape = g.draw_shape(g.draw_below(3),
                         std::max<std::int64_t>(g.spec().element_limit / (steps + 1), 1));
    shape.insert(shape.begin(), steps);
  }
  const Variable sequence = g.resize_to_shape(given, shape);
  shape.erase(shape.begin());
  const Variables initial{g.resize_to_shape(g.draw_earlier_value(), shape), g.add_input(shape)};
  const auto step = [&](const Variables& carries, const Variables& elements) {
    const Variable next =
        tanh(g.build_body({carries[1], elements[0], carries[0]}, shape) + elements[0]) * 0.5;
    const Variable forwarded = g.draw_choice({carries[0], carries[1], elements[0], next});
    return ScanResult{g.draw_one_in(2) ? Variables{next, forwarded} : Variables{forwarded, next},
                      {g.draw_choice({next, carries[0], elements[0], next * carries[1]})}};
  };
  const ScanResult result = scan(step, initial, {sequence}, {.reverse = g.draw_one_in(3)});
  return g.draw_choice(
      {result.outputs[0], result.carries[0], result.outputs[0] + result.carries[1]});
}

Variable apply_cond(RandomGraph& g, const Variable& x) {
  if (g.depth() == max_nesting_depth) return x;
  const Variable predicate = g.draw_one_in(2) ? g.add_input(Integers{}) > 0 : sum(x) > 0.1;
  const auto build_branch = [&] {
    return Variables{g.build_body({x}, x.shape().sizes()), g.draw_one_in(2) ? x : -x};
  };
  const Variables results = cond(predicate, build_branch, build_branch);
  return g.draw_one_in(2) ? results[0] : results[0] * results[1];
}

Variable apply_while_loop(RandomGraph& g, const Variable& x) {
  if (g.depth() > 0 && !g.draw_one_in(4)) return x;
  if (g.depth() == max_nesting_depth) return x;
  const Variable count =
      g.add_indices({}, g.spec().element_limit < 100 && g.draw_one_in(4) ? 50 : 5);
  const auto step = [&](const Variables& carries) {
    const Variable next = tanh(g.build_body({carries[2], carries[1]}, x.shape().sizes()) + x) * 0.5;
    return g.draw_one_in(2) ? Variables{carries[0] + 1, next, carries[1]}
                            : Variables{carries[0] + 1, carries[2], next};
  };
  return while_loop([&](const Variables& carries) { return carries[0] < count; }, step,
                    {zeros_like(count), x, x})[1 + g.draw_below(2)];
}

/// With the loss's gradient, this gives second derivatives.
Variable apply_derivative(RandomGraph& g, const Variable& x) {
  if (g.depth() > 0) return x;
  const Variable start = identity(x);
  const Variable y = sin(g.build_body({start}, x.shape().sizes()));
  return tanh(g.draw_one_in(3) ? jvp(y, {start}, {g.add_input(x.shape().sizes())})
                               : gradients(y, {start})[0]);
}

}  // namespace

Steps get_control_steps() {
  return {apply_scan, apply_scan,       apply_scan,       apply_cond,
          apply_cond, apply_while_loop, apply_derivative, apply_derivative};
}

}  // namespace gradgraph::random_graphs
