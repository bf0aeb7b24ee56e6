#include "ops/creation.h"

#include <map>

#include "graph/graph_data.h"
#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// The column index minus the row index, for each element of the last two axes.
Variable get_diagonal_offsets(const Like& like) {
  const Variable zeros = full(like, 0);
  return positions(zeros, -1) - positions(zeros, -2);
}

std::optional<std::int64_t> find_integer_constant(const Variable& x) {
  if (x.kind() != VariableKind::constant || is_floating(x.dtype()) ||
      x.shape().element_count() != 1)
    return std::nullopt;
  return x.value().item<std::int64_t>();
}

/// An integer scalar as a constant plus multiples of other variables, in wrapping arithmetic.
struct LinearForm {
  /// Adds `factor * x`, looking through `remaining_depth` levels of sums and products.
  void add(const Variable& x, std::uint64_t factor, int remaining_depth = 4) {
    if (const std::optional<std::int64_t> value = find_integer_constant(x)) {
      constant += factor * *value;
      return;
    }
    const Node node = x.producer().value_or(Node());
    const std::string op =
        node.function != nullptr && remaining_depth > 0 ? node.function->name : "";
    if (op == "add" || op == "subtract") {
      add(node.inputs[0], factor, remaining_depth - 1);
      return add(node.inputs[1], op == "add" ? factor : -factor, remaining_depth - 1);
    }
    for (int side = 0; op == "multiply" && side < 2; ++side) {
      if (const std::optional<std::int64_t> value = find_integer_constant(node.inputs[side]))
        return add(node.inputs[1 - side], factor * *value, remaining_depth - 1);
    }
    multiples[{&GraphData::of(x), x.index()}] += factor;
  }

  std::uint64_t constant = 0;
  std::map<std::pair<const GraphData*, int>, std::uint64_t> multiples;
};

/// For a range of integers with a constant step, whose bounds differ by a constant.
std::optional<std::int64_t> find_static_step_count(const Variables& bounds) {
  const std::int64_t step = find_integer_constant(bounds[2]).value_or(0);
  if (step == 0 || step < -max_elements || step > max_elements) return std::nullopt;
  LinearForm difference;
  difference.add(bounds[1], 1);
  difference.add(bounds[0], ~std::uint64_t{0});
  if (std::ranges::any_of(difference.multiples, [](const auto& term) { return term.second != 0; }))
    return std::nullopt;
  const auto span = static_cast<std::int64_t>(difference.constant);
  if (span < -max_elements || span > max_elements) return std::nullopt;
  return std::max<std::int64_t>((span + step - (step > 0 ? 1 : -1)) / step, 0);
}

}  // namespace

Like::Like(const Variable& model, const CallSite& call)
    : Like(shape_of(model), model.dtype(), call) {}
Like::Like(Graph graph, const Shape& shape, DType element, const CallSite& call)
    : Like(graph.constant(Tensor::from(shape.sizes())), element, call) {}
Like::Like(Variable list, DType element, const CallSite&)
    : sizes(std::move(list)), dtype(element) {}

Variable full(const Like& like, const Operand& value) {
  Variable element = value.resolve(like.sizes.graph(), like.dtype);
  if (is_weak(element)) element = convert_weak(element, like.dtype);
  if (element.dtype() != like.dtype)
    fail(ErrorCode::dtype_mismatch, "full: the value must be ", like.dtype, ", not ",
         element.dtype());
  return broadcast_to(element, like.sizes);
}

Variable eye(const Like& like, std::int64_t offset) {
  return full(like, cast(get_diagonal_offsets(like) == offset, like.dtype));
}
Variable tri(const Like& like, std::int64_t offset) {
  return full(like, cast(get_diagonal_offsets(like) <= offset, like.dtype));
}

Variable arange(const Operand& start, const Operand& stop, const Operand& step) {
  const Variables bounds = resolve({&start, &stop, &step});
  const auto widen_bound = [&](std::size_t i) {
    return cast(reshape(bounds[i], Shape{}),
                is_floating(bounds[i].dtype()) ? DType::f64 : DType::i64);
  };
  const auto make_sequence = [&](const Variable& count) {
    return bounds[0] + cast(make("iota", {count}), bounds[0].dtype()) * bounds[2];
  };
  if (const std::optional<std::int64_t> count = find_static_step_count(bounds))
    return make_sequence(make_list_constant(bounds[0], {*count}));
  const Variable span = widen_bound(1) - widen_bound(0);
  // A step of 0 is an integer division by zero in either case.
  const Variable count = is_floating(span.dtype()) ? cast(ceil(span / widen_bound(2)), DType::i64) /
                                                         cast(widen_bound(2) != 0, DType::i64)
                                                   : -floor_divide(-span, widen_bound(2));
  return make_sequence(maximum(count, 0));
}

Variable linspace(const Operand& start, const Operand& stop, std::int64_t count) {
  const Variables ends = resolve({&start, &stop});
  if (!is_floating(ends[0].dtype()))
    fail(ErrorCode::dtype_mismatch, "linspace takes floating-point values, not ", ends[0].dtype());
  const Variable fraction =
      cast(cast(iota(ends[0], count), DType::f64) / std::max<std::int64_t>(count - 1, 1),
           ends[0].dtype());
  return expand_dims(ends[0], -1) * (1 - fraction) + expand_dims(ends[1], -1) * fraction;
}

Variables meshgrid(ListView<Variable> lists, GridOrder order, const CallSite&) {
  Integers axes = axis_range(0, static_cast<int>(lists.size()));
  if (order == GridOrder::cartesian && axes.size() > 1) std::swap(axes[0], axes[1]);
  Extents sizes;
  for (const std::int64_t list : axes) sizes.push_back(element_count(extents(lists[list])));
  Variables grids;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const Variable list =
        align_to_axis(reshaped(lists[i], {sizes[axes[i]]}), axes[i], static_cast<int>(axes.size()));
    grids.push_back(broadcast_to(list, make_size_list(list, sizes)));
  }
  return grids;
}

Variable sequence_mask(const Input& lengths, std::optional<std::int64_t> size) {
  const Variable wide = as_indices(lengths);
  return make("iota", {size ? make_list_constant(wide, {*size}) : maximum(max(wide), 0)}) <
         expand_dims(wide, -1);
}

Variable rank_of(const Input& x) { return axis_size(shape_of(x), 0); }
Variable element_count(const Input& x) { return prod(shape_of(x)); }
Variable axis_size(const Input& x, std::int64_t axis) { return extent(x, axis).scalar(x); }
Variable is_numeric(const Input& x) {
  return x.graph().constant(Tensor::scalar(x.dtype() != DType::boolean));
}

}  // namespace gradgraph
