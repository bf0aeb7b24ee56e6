#include "ops/cumulative.h"

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

/// Sets each column's total to `next(total, index, row)` for one row after another, and writes it
/// out.
template <class T, class Next>
void accumulate(const KernelCall& call, Accumulator<T> start, bool exclusive, const Next& next) {
  constexpr std::int64_t block_columns = 512;
  const std::span<T> results = call.output<T>();
  const std::int64_t rows = call.outputs[0].sizes[0];
  const std::int64_t columns = std::ssize(results) / rows;
  const bool reverse = call.attribute<bool>("reverse");
  const std::int64_t stride = reverse ? -columns : columns;
  const auto run = [&](std::int64_t first, auto width, Accumulator<T>* totals) {
    std::fill_n(totals, std::int64_t{width}, start);
    std::int64_t index = first + (reverse ? (rows - 1) * columns : 0);
    for (std::int64_t row = 0; row < rows; ++row, index += stride) {
      for (std::int64_t i = 0; i < width; ++i) {
        const Accumulator<T> total = next(totals[i], index + i, row);
        results[index + i] = static_cast<T>(exclusive ? totals[i] : total);
        totals[i] = total;
      }
    }
  };
  if (Accumulator<T> total{}; columns == 1)
    return run(0, std::integral_constant<std::int64_t, 1>(), &total);
  std::array<Accumulator<T>, block_columns> totals;
  for (std::int64_t first = 0; first < columns; first += block_columns)
    run(first, std::min(block_columns, columns - first), totals.data());
}

template <class Combine>
auto make_cumulative_kernel(int start) {
  return for_any_dtype([start]<class T>(const KernelCall& call, T) {
    accumulate<T>(call, start, call.attribute<bool>("exclusive"),
                  [x = call.input<T>(0)](Accumulator<T> total, std::int64_t index, std::int64_t) {
                    return Combine()(total, convert<Accumulator<T>>(x[index]));
                  });
  });
}

bool is_reversed(const Node& node) { return node.attribute<bool>("reverse"); }

/// Each element's neighbour, later or earlier in the node's direction, and 0 where it has none.
Variable shift_by_one(const Node& node, const Variable& x, bool later) {
  const std::int64_t axis = get_axis_attribute(node);
  Extents sizes = extents(x);
  sizes[normalize_axis(axis, x.shape().rank())] = 1;
  const Variable zeros = make_filled(x, sizes, 0);
  return later != is_reversed(node) ? slice(concat({x, zeros}, axis), {.axis = axis, .start = 1})
                                    : slice(concat({zeros, x}, axis), {.axis = axis, .stop = -1});
}

/// Propagates `gradient` backward through the recurrence's factors.
Variable backpropagate_recurrence(const Node& node, const Variable& gradient) {
  return make("linear_recurrence", {shift_by_one(node, node.inputs[0], true), gradient},
              {{"axis", get_axis_attribute(node)}, {"reverse", !is_reversed(node)}});
}

Variables cumprod_gradients(const DiffContext& context) {
  if (context.attribute<bool>("exclusive"))
    return {multiply_or_zero(
        backpropagate_recurrence(context, shift_by_one(context, context.upstream(), true)),
        context.output())};
  return {multiply_or_zero(backpropagate_recurrence(context, context.upstream()),
                           cumprod(context.inputs[0], get_axis_attribute(context),
                                   {.exclusive = true, .reverse = is_reversed(context)}))};
}

DifferentialFunction make_cumulative_op(std::string name, int inputs, DiffRule do_diff,
                                        std::function<void(const KernelCall&)> kernel) {
  std::vector<NamedAttribute> attributes{{"axis", -1}, {"exclusive", false}, {"reverse", false}};
  if (inputs > 1) attributes.erase(attributes.begin() + 1);
  return {
      .name = std::move(name),
      .min_inputs = inputs,
      .attributes = std::move(attributes),
      .infer =
          [=](const Node& node) {
            if (node.shape(0).has_rank()) count_axes_before_attribute(node);
            require_shape(node, inputs - 1, node.shape(0), "the terms");
            return TensorTypes{{common_dtype(node, inputs > 1 ? Accepts::floats : Accepts::numbers),
                                node.shape(0)}};
          },
      .do_diff = std::move(do_diff),
      .kernel = std::move(kernel),
      .batch_rank = count_axes_before_attribute,
      .type = OpType::same_transform,
  };
}

}  // namespace

void register_cumulative_ops(OpRegistry& registry) {
  registry.add(make_cumulative_op(
      "cumsum", 1,
      [](const DiffContext& context) {
        return Variables{cumsum(context.upstream(), get_axis_attribute(context),
                                {context.attribute<bool>("exclusive"), !is_reversed(context)})};
      },
      make_cumulative_kernel<std::plus<>>(0)));
  registry.add(make_cumulative_op("cumprod", 1, cumprod_gradients,
                                  make_cumulative_kernel<std::multiplies<>>(1)));
  registry.add(make_cumulative_op(
      "linear_recurrence", 2,
      [](const DiffContext& context) {
        const Variable term_gradient = backpropagate_recurrence(context, context.upstream());
        return Variables{
            multiply_or_zero(term_gradient, shift_by_one(context, context.output(), false)),
            term_gradient};
      },
      for_floats([]<class T>(const KernelCall& call, T) {
        accumulate<T>(call, 0, false,
                      [factors = call.input<T>(0), terms = call.input<T>(1)](
                          double total, std::int64_t index, std::int64_t row) {
                        return (row == 0 ? 0 : factors[index] * total) + terms[index];
                      });
      })));
}

Variable cumsum(const Input& x, std::int64_t axis, CumulativeOptions options) {
  return make("cumsum", {x},
              {{"axis", axis}, {"exclusive", options.exclusive}, {"reverse", options.reverse}});
}
Variable cumprod(const Input& x, std::int64_t axis, CumulativeOptions options) {
  return make("cumprod", {x},
              {{"axis", axis}, {"exclusive", options.exclusive}, {"reverse", options.reverse}});
}
Variable linear_recurrence(const Input& factors, const Input& terms, std::int64_t axis) {
  return make("linear_recurrence", {factors, terms}, {{"axis", axis}});
}

}  // namespace gradgraph
