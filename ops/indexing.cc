#include "ops/indexing.h"

#include "ops/extent.h"
#include "ops/geometry.h"
#include "ops/operands.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

constexpr std::size_t slice_bound_count = 4;
constexpr std::int64_t max_split_parts = 1 << 20;

AxisRange clamp_range(const Dim& dim, std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) fail(ErrorCode::invalid_argument, "a step cannot be 0");
  if (!dim.is_known()) return {};
  const std::int64_t size = dim.size();
  step = std::clamp(step, -size - 1, size + 1);
  const auto clamp = [&](std::int64_t bound) {
    if (bound < 0) bound += size;
    return step > 0 ? std::clamp<std::int64_t>(bound, 0, size)
                    : std::clamp<std::int64_t>(bound, -1, size - 1);
  };
  const std::int64_t span = step > 0 ? clamp(stop) - clamp(start) : clamp(start) - clamp(stop);
  if (span <= 0) return {0, 1, 0};
  return {clamp(start), step, (span - 1) / std::abs(step) + 1};
}

Shape infer_slice_shape(const Node& node, const Shape& unsliced) {
  if (!unsliced.has_rank()) return unsliced;
  for (std::size_t i = node.inputs.size() - slice_bound_count; i < node.inputs.size(); ++i) {
    if (!node.integers(i)) return std::vector<Dim>(unsliced.rank());
  }
  std::vector<Dim> dims;
  for (const AxisRange& range : get_slice_ranges(node, unsliced)) dims.push_back(range.count);
  return dims;
}

Variables append_slice_bounds(Variables inputs, const Node& node) {
  inputs.insert(inputs.end(), node.inputs.end() - slice_bound_count, node.inputs.end());
  return inputs;
}

void register_slices(OpRegistry& registry) {
  registry.add({
      .name = "slice",  // (x, starts, stops, axes, steps)
      .min_inputs = 1 + slice_bound_count,
      .first_static_input = 1,
      .infer =
          [](const Node& node) {
            return TensorTypes{{node.dtype(0), infer_slice_shape(node, node.shape(0))}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return call_op(
                "slice_gradient",
                append_slice_bounds({context.upstream(), shape_of(context.inputs[0])}, context));
          },
      .type = OpType::shape,
  });
  registry.add({
      .name = "slice_gradient",  // (part, input shape, starts, stops, axes, steps)
      .min_inputs = 2 + slice_bound_count,
      .first_static_input = 1,
      .infer =
          [](const Node& node) {
            const Shape unsliced = infer_static_shape(node, 1);
            require_shape(node, 0, infer_slice_shape(node, unsliced), "the part");
            return TensorTypes{{node.dtype(0), unsliced}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return call_op("slice", append_slice_bounds({context.upstream()}, context));
          },
      .type = OpType::shape,
  });
}

TensorTypes infer_concat(const Node& node) {
  const DType dtype = common_dtype(node, Accepts::anything);
  if (!std::ranges::all_of(node.inputs,
                           [](const Variable& part) { return part.shape().has_rank(); }))
    return {{dtype, Shape::unknown()}};
  const int rank = node.shape(0).rank();
  const int axis = normalize_axis(get_axis_attribute(node), rank);
  std::vector<Dim> dims = node.shape(0).dims();
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    const std::vector<Dim> part = require_dims(node, i, rank, "each part");
    for (int a = 0; a < rank; ++a) {
      if (a != axis)
        dims[a] = merge(dims[a], part[a], "the sizes of the axes that are not concatenated");
    }
    dims[axis] = dims[axis].is_known() && part[axis].is_known()
                     ? Dim(dims[axis].size() + part[axis].size())
                     : Dim();
  }
  return {{dtype, dims}};
}

/// The size of each part of a split node.
std::vector<Dim> infer_part_sizes(const Node& node, const Dim& unsliced) {
  const auto count = node.attribute<std::int64_t>("count");
  if (count < 1 || count > max_split_parts)
    fail(ErrorCode::invalid_argument, "cannot make ", count, " parts");
  if (node.inputs.size() == 1) {
    if (unsliced.is_known() && unsliced.size() % count != 0)
      fail(ErrorCode::shape_mismatch, "size ", unsliced, " is no multiple of ", count);
    std::vector<Dim> sizes(count, unsliced.is_known() ? Dim(unsliced.size() / count) : Dim());
    return sizes;
  }
  const std::optional<Integers> sizes = node.integers(1);
  if (!sizes) return std::vector<Dim>(count);
  std::int64_t total = 0;
  for (const std::int64_t size : *sizes)
    total = size < 0 || size > max_elements - total ? max_elements + 1 : total + size;
  if (std::ssize(*sizes) != count || !compatible(unsliced, total)) {
    fail(ErrorCode::shape_mismatch, format_list(*sizes), " are not ", count,
         " sizes that add up to ", unsliced);
  }
  return {sizes->begin(), sizes->end()};
}

void register_concat_and_split(OpRegistry& registry) {
  registry.add({
      .name = "concat",
      .max_inputs = DifferentialFunction::any_number,
      .attributes = {{"axis", 0}},
      .infer = infer_concat,
      .do_diff =
          [](const DiffContext& context) {
            Variables sizes;
            for (const Variable& part : context.inputs)
              sizes.push_back(get_axis_size(part, get_axis_attribute(context)));
            return call_op("split", {context.upstream(), concat(sizes)},
                           {{"axis", get_axis_attribute(context)}, {"count", std::ssize(sizes)}});
          },
      .type = OpType::shape,
  });
  registry.add({
      .name = "split",  // (x, [sizes])
      .max_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"axis", 0}, {"count", 1}},
      .infer =
          [](const Node& node) {
            const Shape& shape = node.shape(0);
            if (!shape.has_rank())
              return TensorTypes(infer_part_sizes(node, Dim()).size(), node.inputs[0].type());
            std::vector<Dim> dims = shape.dims();
            TensorTypes parts;
            for (const Dim& size : infer_part_sizes(node, shape[get_axis_attribute(node)])) {
              dims[normalize_axis(get_axis_attribute(node), shape.rank())] = size;
              parts.push_back({node.dtype(0), dims});
            }
            return parts;
          },
      .do_diff =
          [](const DiffContext& context) {
            return Variables{concat(fill_undefined_with_zeros(context.upstreams, context.outputs),
                                    get_axis_attribute(context))};
          },
      .decompose =
          [](const Node& node) {
            Variables parts;
            std::int64_t start = 0;
            for (const Dim& size :
                 infer_part_sizes(node, node.shape(0)[get_axis_attribute(node)])) {
              parts.push_back(slice(
                  node.inputs[0],
                  {.axis = get_axis_attribute(node), .start = start, .stop = start + size.size()}));
              start += size.size();
            }
            return parts;
          },
      .type = OpType::shape,
      .outputs = DifferentialFunction::any_number,
  });
}

Shape infer_gather_shape(const Node& node) {
  require_indices(node.inputs[1]);
  if (!node.shape(0).has_rank() || !node.shape(1).has_rank()) return Shape::unknown();
  std::vector<Dim> dims = node.shape(0).dims();
  const auto after =
      dims.erase(dims.begin() + normalize_axis(get_axis_attribute(node), node.shape(0).rank()));
  dims.insert(after, node.shape(1).dims().begin(), node.shape(1).dims().end());
  return dims;
}

void register_gathers(OpRegistry& registry) {
  registry.add({
      .name = "gather",
      .min_inputs = 2,
      .attributes = {{"axis", 0}},
      .infer =
          [](const Node& node) { return TensorTypes{{node.dtype(0), infer_gather_shape(node)}}; },
      .do_diff =
          [](const DiffContext& context) {
            return Variables{scatter_add(zeros_like(context.inputs[0]), context.inputs[1],
                                         context.upstream(), get_axis_attribute(context))};
          },
      .type = OpType::shape,
  });
  registry.add(make_scatter_op("scatter_add", Accepts::numbers,
                               each_input([](const DiffContext& context, std::size_t input) {
                                 return input == 0 ? context.upstream()
                                                   : gather(context.upstream(), context.inputs[1],
                                                            get_axis_attribute(context));
                               })));
  registry.add({
      .name = "iota",  // (count): the i64 values 0 to count - 1.
      .first_static_input = 0,
      .infer =
          [](const Node& node) { return TensorTypes{{DType::i64, {infer_static_size(node, 0)}}}; },
  });
  registry.add({
      .name = "one_hot",  // (indices, depth)
      .min_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"dtype", DType::f32}},
      .infer =
          [](const Node& node) {
            require_indices(node.inputs[0]);
            const DType dtype = node.attribute<DType>("dtype");
            if (!node.shape(0).has_rank()) return TensorTypes{{dtype, Shape::unknown()}};
            std::vector<Dim> dims = node.shape(0).dims();
            dims.push_back(infer_static_size(node, 1));
            return TensorTypes{{dtype, dims}};
          },
  });
}

}  // namespace

std::vector<AxisRange> get_slice_ranges(const Node& node, const Shape& unsliced) {
  const std::size_t first = node.inputs.size() - slice_bound_count;
  const Integers starts = get_static_integers(node, first);
  const Integers stops = get_static_integers(node, first + 1);
  const Integers axes = get_static_integers(node, first + 2);
  const Integers steps = get_static_integers(node, first + 3);
  if (starts.size() != axes.size() || stops.size() != axes.size() || steps.size() != axes.size()) {
    fail(ErrorCode::invalid_argument, "starts, stops, axes and steps must have one length");
  }
  get_axis_mask(axes, unsliced.rank());
  std::vector<AxisRange> ranges;
  for (const Dim& dim : unsliced.dims()) ranges.push_back({.count = dim});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ranges[normalize_axis(axes[i], unsliced.rank())] =
        clamp_range(unsliced[axes[i]], starts[i], stops[i], steps[i]);
  }
  return ranges;
}

DifferentialFunction make_scatter_op(std::string name, Accepts accepts, DiffRule do_diff) {
  return {
      .name = std::move(name),
      .min_inputs = 3,
      .attributes = {{"axis", 0}},
      .infer =
          [=](const Node& node) {
            if (node.dtype(2) != common_dtype(node, accepts, 0, 1))
              fail(ErrorCode::dtype_mismatch, "the updates must be ", node.dtype(0));
            require_shape(node, 2, infer_gather_shape(node), "the updates");
            return TensorTypes{node.inputs[0].type()};
          },
      .do_diff = std::move(do_diff),
  };
}

void register_indexing_ops(OpRegistry& registry) {
  register_slices(registry);
  register_concat_and_split(registry);
  register_gathers(registry);
}

Variable slice(const Input& x, const Slice& range) {
  const std::int64_t start = range.start.value_or(range.step > 0 ? 0 : unbounded_stop);
  const std::int64_t stop = range.stop.value_or(range.step > 0 ? unbounded_stop : -unbounded_stop);
  return make("slice", {x, make_list_constant(x, {start}), make_list_constant(x, {stop}),
                        make_list_constant(x, {range.axis}), make_list_constant(x, {range.step})});
}

Variable select(const Input& x, std::int64_t axis, std::int64_t index) {
  if (x.shape().has_rank() && x.shape()[axis].is_known()) {
    const std::int64_t size = x.shape()[axis].size();
    if (index < -size || index >= size)
      fail(ErrorCode::out_of_range, "axis ", axis, " of ", x, " has no index ", index);
  }
  return squeeze(
      slice(x, {.axis = axis,
                .start = index,
                .stop = index == -1 || index == unbounded_stop ? unbounded_stop : index + 1}),
      axis);
}

Variable concat(OperandList parts, std::int64_t axis, const CallSite&) {
  const auto broadcast_number = [&](const Variable& number, const Variable& like) {
    Extents sizes = extents(like);
    sizes[normalize_axis(axis, like.shape().rank())] = 1;
    return broadcast_to(number, make_size_list(like, sizes));
  };
  return make("concat", resolve_list(parts, broadcast_number), {{"axis", axis}});
}

Variable stack(OperandList parts, std::int64_t axis, const CallSite&) {
  const auto broadcast_number = [](const Variable& number, const Variable& like) {
    return broadcast_like(number, like);
  };
  Variables expanded;
  for (const Variable& part : resolve_list(parts, broadcast_number))
    expanded.push_back(expand_dims(part, axis));
  return concat(expanded, axis);
}

Variables split(const Input& x, std::int64_t count, std::int64_t axis) {
  return call_op("split", {x}, {{"axis", axis}, {"count", count}});
}

Variable gather(const Input& x, const Input& indices, std::int64_t axis) {
  return make("gather", {x, indices}, {{"axis", axis}});
}

Variable scatter_add(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis) {
  return make("scatter_add", {base, indices, updates}, {{"axis", axis}});
}

Variable embedding(const Input& table, const Input& ids) { return gather(table, ids); }

Variable one_hot(const Input& indices, std::int64_t depth, DType dtype) {
  return make("one_hot", {indices, make_list_constant(indices, {depth})}, {{"dtype", dtype}});
}

}  // namespace gradgraph
