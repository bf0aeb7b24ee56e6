// Steps that rearrange, index and reduce.

#include <numeric>

#include "random_graph.h"

namespace gradgraph::random_graphs {
namespace {

using Reduction = Variable (*)(const Input&, const Axes&, ReduceOptions);

/// A step that needs an axis, which `body` is given with its size.
Step make_axis_step(const std::function<Variable(RandomGraph&, const Variable&, std::int64_t,
                                                 std::int64_t)>& body) {
  return [=](RandomGraph& g, const Variable& given) {
    const Variable x = given.shape().rank() == 0 ? expand_dims(given, 0) : given;
    const std::int64_t axis = g.draw_axis(x);
    return body(g, x, axis, x.shape()[axis].size());
  };
}

/// x's shape with `axis` replaced by the sizes `others`.
Integers replace_axis(const Variable& x, std::int64_t axis, const Integers& others) {
  Integers shape = x.shape().sizes();
  const auto position = shape.erase(shape.begin() + normalize_axis(axis, x.shape().rank()));
  shape.insert(position, others.begin(), others.end());
  return shape;
}

Variable apply_transpose(RandomGraph& g, const Variable& x) {
  Integers order(x.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  return transpose(g.hide_shape(x), g.shuffle_items(order));
}

Variable apply_reshape(RandomGraph& g, const Variable& x) {
  Integers shape = x.shape().sizes();
  if (g.draw_one_in(3)) shape = g.shuffle_items(shape);
  if (shape.size() > 1 && g.draw_one_in(2)) {
    const auto axis = shape.begin() + g.draw_below(std::ssize(shape) - 1);
    axis[1] *= axis[0];
    shape.erase(axis);
  } else {
    const auto axis = shape.begin() + g.draw_below(std::ssize(shape) + 1);
    const std::int64_t part =
        axis == shape.end() ? 1 : std::gcd(*axis, g.draw_choice({2L, 6L, 80L}));
    if (axis != shape.end()) *axis /= part;
    shape.insert(axis, part);
  }
  return reshape(g.hide_shape(x), shape);
}

Variable apply_reduction(RandomGraph& g, const Variable& x) {
  const Integers axes = g.draw_axes(x);
  const bool keep_dims = g.draw_one_in(2);
  const auto reduce =
      g.draw_choice<Reduction>({sum, sum, sum, mean, mean, max, min, logsumexp, norm});
  Variable result;
  if (g.draw_one_in(10)) {
    result = prod(1 + tanh(g.hide_shape(x)) * 0.001, axes, {keep_dims});
  } else if (g.draw_one_in(10)) {
    result = variance(g.hide_shape(x), axes, {keep_dims});
  } else {
    result = reduce(g.draw_one_in(3) ? g.hide_shape(x) * g.draw_broadcast_operand(x.shape().sizes())
                                     : g.hide_shape(x),
                    axes, {keep_dims});
  }
  if (x.shape().element_count() > 100) result = result * 0.05;
  return keep_dims && g.draw_one_in(2) ? x - result : result;
}

Variable apply_slice(RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
  if (size > 0 && g.draw_one_in(5))
    return select(g.hide_shape(x), axis, g.draw_below(2 * size) - size);
  Slice range{.axis = axis, .step = g.draw_choice({1, 1, 1, 2, 3, -1, -2})};
  const std::int64_t offset = g.draw_below(size / 2 + 1);
  if (g.draw_one_in(2)) range.start = range.step > 0 ? offset : -1 - offset;
  if (g.spec().has_empty_sizes && g.draw_one_in(2)) range.stop = g.draw_below(size + 2) - 1;
  return slice(g.hide_shape(x), range);
}

Variable apply_concat(RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
  Variables parts{g.hide_shape(x)};
  for (auto count = 1 + g.draw_below(3); count > 0; --count) {
    const Variable part =
        g.draw_one_in(3) ? parts[0] : g.draw_operand(replace_axis(x, axis, {g.draw_size(size)}));
    parts.insert(g.draw_one_in(2) ? parts.begin() : parts.end(),
                 g.draw_one_in(2) ? part : cos(part));
  }
  return concat(parts, axis);
}

Variable apply_gather(RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
  if (size == 0) return x;
  const Integers shape = g.draw_shape(g.draw_below(3), size + 2);
  const Variable indices = g.add_indices(shape, size) - (g.draw_one_in(4) ? size : 0);
  if (g.draw_one_in(2)) return gather(g.hide_shape(x), indices, axis);
  return gather(g.add_input(x.shape().sizes()), indices, axis) * mean(x);
}

Variable apply_scatter(RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
  if (size == 0) return x;
  const Integers shape = g.draw_shape(g.draw_below(3), size + 2);
  const auto scatter = g.draw_choice({scatter_add, scatter_add, scatter_subtract, scatter_update,
                                      scatter_multiply, scatter_max, scatter_min});
  const Variable indices = g.add_indices(shape, size);
  const Variable updates = tanh(g.draw_operand(replace_axis(x, axis, shape)));
  return scatter(g.draw_one_in(4) ? zeros_like(x) : g.hide_shape(x), indices, updates, axis);
}

}  // namespace

Steps get_array_steps() {
  Steps steps{
      make_axis_step(apply_gather),
      make_axis_step(apply_gather),
      make_axis_step(apply_scatter),
      make_axis_step([](RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
        if (size == 0) return x;
        const Integers shape = replace_axis(x, axis, {g.draw_size(size)});
        const Variable indices = g.add_indices(shape, size);
        if (g.draw_one_in(2)) return take_along_axis(g.hide_shape(x), indices, axis);
        return scatter_add_along_axis(g.hide_shape(x), indices, g.draw_operand(shape), axis);
      }),
      make_axis_step([](RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
        const Variables parts = split(g.hide_shape(x), std::gcd(size, 4L), axis);
        const Variable mixed = sigmoid(parts[0]) * parts.back();
        return g.draw_one_in(2) ? mixed : stack({mixed, parts[parts.size() / 2]}, axis);
      }),
      make_axis_step([](RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
        const Integers shape = x.shape().sizes();
        std::vector<PadWidth> widths(1 + g.draw_below(std::min(2L, std::ssize(shape))));
        for (PadWidth& width : widths) width = {g.draw_below(3), g.draw_below(3)};
        switch (x.shape().element_count() == 0 ? 0 : g.draw_below(5)) {
          case 0: return pad(g.hide_shape(x), widths, {.value = g.draw_choice({0.0, 0.5})});
          case 1:
            return pad(x, widths,
                       {g.draw_choice({PadMode::reflect, PadMode::edge, PadMode::wrap})});
          case 2: return roll(x, g.draw_below(2 * size) - size, axis);
          case 3: return repeat(g.hide_shape(x), 2, axis);
          default: return tile(g.hide_shape(x), {2});
        }
      }),
      make_axis_step([](RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
        const CumulativeOptions options{g.draw_one_in(2), g.draw_one_in(2)};
        if (g.draw_one_in(2)) return cumsum(g.hide_shape(x), axis, options) / std::sqrt(size + 1);
        return cumprod(1 + tanh(g.hide_shape(x)) / (size + 1), axis, options);
      }),
      make_axis_step([](RandomGraph& g, const Variable& x, std::int64_t axis, std::int64_t size) {
        if (size == 0 || g.draw_one_in(3)) return sort(g.hide_shape(x), {axis, g.draw_one_in(2)});
        if (g.draw_one_in(2)) return top_k(g.hide_shape(x), 1 + g.draw_below(size), {axis}).values;
        return x * cast(argmax(g.hide_shape(x), axis, {true}), x.dtype()) / size;
      }),
      [](RandomGraph& g, const Variable& x) {
        Integers shape = x.shape().sizes();
        for (std::int64_t& size : shape) size = size == 1 ? g.draw_size(4) : size;
        shape.insert(shape.begin(), g.draw_size(3));
        return broadcast_to(g.hide_shape(x), shape);
      },
      [](RandomGraph& g, const Variable& x) {
        return g.resize_to_shape(x, g.draw_shape(1 + g.draw_below(4), g.spec().element_limit));
      },
  };
  steps.insert(steps.end(), 5, apply_transpose);
  steps.insert(steps.end(), 4, apply_reshape);
  steps.insert(steps.end(), 8, apply_reduction);
  steps.insert(steps.end(), 5, make_axis_step(apply_slice));
  steps.insert(steps.end(), 3, make_axis_step(apply_concat));
  return steps;
}

}  // namespace gradgraph::random_graphs
