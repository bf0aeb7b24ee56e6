#include "ops/shaping.h"

#include <numeric>

#include "graph/graph_data.h"
#include "ops/extent_forms.h"
#include "ops/geometry.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

/// A product of dimensions: a number times those that are not numbers.
struct SymbolicProduct {
  explicit SymbolicProduct(std::span<const Dim> dims) {
    for (const Dim& dim : dims) {
      if (dim.is_known()) {
        number *= dim.size();
      } else {
        symbols.push_back(dim);
      }
    }
  }

  Dim as_dim() const {
    if (symbols.empty()) return number;
    return symbols.size() == 1 && number == 1 ? symbols[0] : Dim();
  }

  std::int64_t number = 1;
  std::vector<Dim> symbols;
};

Shape infer_reshape(const Shape& input, const Integers& sizes) {
  if (std::ranges::count(sizes, -1) > 1)
    fail(ErrorCode::invalid_argument, "only one size can be -1 in ", format_list(sizes));
  if (!input.has_rank()) {
    std::vector<Dim> dims;
    for (const std::int64_t size : sizes) dims.emplace_back(std::max<std::int64_t>(size, -1));
    return dims;
  }
  std::vector<Dim> dims;
  std::vector<Dim> uncopied_dims = input.dims();  // A copied dimension is replaced by 1.
  std::vector<Dim> given;
  for (const std::int64_t size : sizes) {
    if (size > first_axis_code) {
      dims.emplace_back(size);
      if (size >= 0) given.emplace_back(size);
      continue;
    }
    const int axis = normalize_axis(first_axis_code - size, input.rank());
    dims.push_back(input[axis]);
    given.push_back(input[axis]);
    if (std::ranges::count(sizes, size) == 1) uncopied_dims[axis] = given.back() = 1;
  }
  const Shape requested(dims);
  SymbolicProduct remaining(uncopied_dims);
  const SymbolicProduct given_product(given);
  const auto inferred = std::ranges::find(sizes, -1);
  bool fits = compatible(SymbolicProduct(input.dims()).as_dim(), SymbolicProduct(dims).as_dim());
  if (inferred != sizes.end() && given_product.symbols.empty()) {
    const bool divides = given_product.number != 0 && remaining.number % given_product.number == 0;
    fits = divides || (given_product.number != 0 && !remaining.symbols.empty());
    if (divides) {
      remaining.number /= given_product.number;
      dims[inferred - sizes.begin()] = remaining.as_dim();
    }
  }
  if (!fits) fail(ErrorCode::shape_mismatch, "the elements of ", input, " do not fill ", requested);
  return dims;
}

Shape infer_flatten(const Node& node) {
  if (!node.shape(0).has_rank()) return {Dim(), Dim()};
  const std::span<const Dim> dims = node.shape(0).dims();
  const auto axis = node.attribute<std::int64_t>("axis");
  const std::int64_t split =
      axis == std::ssize(dims) ? axis : normalize_axis(axis, node.shape(0).rank());
  return {SymbolicProduct(dims.first(split)).as_dim(),
          SymbolicProduct(dims.subspan(split)).as_dim()};
}

Shape infer_expand_dims(const Node& node) {
  const std::optional<Integers> axes = node.integers(1);
  if (!axes || !node.shape(0).has_rank()) return infer_rank_after_axes(node, 1);
  auto next = node.shape(0).dims().begin();
  std::vector<Dim> dims;
  for (const bool inserted :
       get_axis_mask(*axes, node.shape(0).rank() + static_cast<int>(axes->size()))) {
    dims.push_back(inserted ? Dim(1) : *next++);
  }
  return dims;
}

Shape infer_squeeze(const Node& node) {
  const Shape& shape = node.shape(0);
  const bool listed = node.inputs.size() > 1;
  if (listed ? !node.integers(1) || !shape.has_rank() : !shape.is_known())
    return listed ? infer_rank_after_axes(node, -1) : Shape::unknown();
  const std::vector<bool> is_selected = get_reduced_axes(node, shape.rank());
  std::vector<Dim> dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (is_selected[axis] && compatible(shape[axis], 1)) continue;
    if (is_selected[axis] && listed) {
      // `select` on a dynamic axis is a slice, which clamps its bounds, and then a squeeze.
      fail(ErrorCode::shape_mismatch, "axis ", axis, " has size ", shape[axis], ", not 1",
           shape[axis] == 0 ? "; in x[index] or select, the index is out of range" : "");
    }
    dims.push_back(shape[axis]);
  }
  return dims;
}

Shape infer_transpose(const Node& node) {
  if (!node.shape(0).has_rank()) return Shape::unknown();
  if (node.inputs.size() > 1 && !node.integers(1)) return std::vector<Dim>(node.shape(0).rank());
  std::vector<Dim> dims;
  for (const std::int64_t axis : get_permutation(node)) dims.push_back(node.shape(0)[axis]);
  return dims;
}

Shape infer_matrix_transpose(const Node& node) {
  if (!node.shape(0).has_rank()) return Shape::unknown();
  std::vector<Dim> dims = node.shape(0).dims();
  if (dims.size() < 2) fail(ErrorCode::shape_mismatch, "it needs rank 2 or more");
  std::swap(dims[dims.size() - 1], dims[dims.size() - 2]);
  return dims;
}

/// An op whose result has its first input's dtype, and whose other inputs are static.
DifferentialFunction make_shape_op(std::string name, int min_inputs, int max_inputs,
                                   Shape (*shape)(const Node&), DiffRule do_diff,
                                   std::function<Variables(const Node&)> decompose = {}) {
  return {
      .name = std::move(name),
      .min_inputs = min_inputs,
      .max_inputs = max_inputs,
      .first_static_input = 1,
      .infer = [=](const Node& node) { return TensorTypes{{node.dtype(0), shape(node)}}; },
      .do_diff = std::move(do_diff),
      .decompose = std::move(decompose),
      .type = OpType::shape,
  };
}

Variables reshape_gradients(const DiffContext& context) {
  return {reshape(context.upstream(), shape_of(context.inputs[0]))};
}

DifferentialFunction make_reshape_op(std::string name, int min_inputs, int max_inputs,
                                     Shape (*shape)(const Node&)) {
  return make_shape_op(
      std::move(name), min_inputs, max_inputs, shape, reshape_gradients,
      [=](const Node& node) { return Variables{reshape(node.inputs[0], shape(node))}; });
}

Variables transpose_gradients(const DiffContext& context) {
  Variables inputs = context.inputs;
  inputs[0] = context.upstream();
  return call_op("transpose", inputs, {{"inverse", !context.attribute<bool>("inverse")}});
}

Variables decompose_sum_to(const Node& node) {
  const Shape& from = node.shape(0);
  const Shape to = infer_static_shape(node, 1);
  Integers axes;
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (-axis > to.rank() || to[axis] != from[axis]) axes.push_back(axis);
  }
  return {reshape(sum(node.inputs[0], axes), to)};
}

void register_reshapes(OpRegistry& registry) {
  registry.add(make_shape_op(
      "reshape", 2, 2,
      [](const Node& node) {
        const std::optional<Integers> sizes = node.integers(1);
        return sizes ? infer_reshape(node.shape(0), *sizes) : infer_static_shape(node, 1);
      },
      reshape_gradients));
  DifferentialFunction flatten_function = make_reshape_op("flatten", 1, 1, infer_flatten);
  flatten_function.attributes = {{"axis", 1}};
  registry.add(std::move(flatten_function));
  registry.add(make_reshape_op("expand_dims", 2, 2, infer_expand_dims));
  registry.add(make_reshape_op("squeeze", 1, 2, infer_squeeze));
}

void register_transposes(OpRegistry& registry) {
  DifferentialFunction transpose_function =
      make_shape_op("transpose", 1, 2, infer_transpose, transpose_gradients);
  transpose_function.attributes = {{"inverse", false}};
  registry.add(std::move(transpose_function));
  registry.add(make_shape_op(
      "matrix_transpose", 1, 1, infer_matrix_transpose,
      [](const DiffContext& context) { return Variables{matrix_transpose(context.upstream())}; },
      [](const Node& node) {
        Integers order(node.shape(0).rank());
        std::iota(order.begin(), order.end(), 0);
        std::reverse(order.end() - 2, order.end());
        return Variables{transpose(node.inputs[0], order)};
      }));
}

void register_broadcasts(OpRegistry& registry) {
  registry.add(make_shape_op(
      "broadcast_to", 2, 2,
      [](const Node& node) {
        require_broadcast(node.shape(0), infer_static_shape(node, 1));
        return infer_static_shape(node, 1);
      },
      [](const DiffContext& context) { return context.upstreams; }));
  registry.add(make_shape_op(
      "sum_to", 2, 2,
      [](const Node& node) {
        require_broadcast(infer_static_shape(node, 1), node.shape(0));
        return infer_static_shape(node, 1);
      },
      [](const DiffContext& context) {
        return Variables{broadcast_like(context.upstream(), context.inputs[0])};
      },
      decompose_sum_to));
}

}  // namespace

Integers get_permutation(const Node& node) {
  const int rank = node.shape(0).rank();
  Integers order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (node.inputs.size() == 1) return order;
  const Integers given = get_static_integers(node, 1);
  if (std::ssize(given) != rank)
    fail(ErrorCode::shape_mismatch, "the order ", format_list(given), " must list ", rank, " axes");
  get_axis_mask(given, rank);
  for (int i = 0; i < rank; ++i) {
    const int axis = normalize_axis(given[i], rank);
    if (node.attribute<bool>("inverse")) {
      order[axis] = i;
    } else {
      order[i] = axis;
    }
  }
  return order;
}

void register_shaping_ops(OpRegistry& registry) {
  registry.add(get_identity_function());
  DifferentialFunction stop_gradient_function = get_identity_function();
  stop_gradient_function.name = "stop_gradient";
  // With an "error", a gradient that reaches the node throws that message.
  stop_gradient_function.attributes = {{"error", std::string()}};
  stop_gradient_function.do_diff = [](const DiffContext& context) {
    if (const auto& error = context.attribute<std::string>("error"); !error.empty())
      fail(ErrorCode::not_differentiable, static_cast<const Node&>(context), ": ", error);
    return Variables();
  };
  registry.add(std::move(stop_gradient_function));
  registry.add({
      .name = "cast",
      .attributes = {{"dtype", DType::f32}},
      .infer =
          [](const Node& node) {
            return TensorTypes{{node.attribute<DType>("dtype"), node.shape(0)}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return Variables{cast(context.upstream(), context.dtype(0))};
          },
  });
  registry.add({
      .name = "shape_of",
      .infer =
          [](const Node& node) {
            return TensorTypes{
                {DType::i64, {node.shape(0).has_rank() ? node.shape(0).rank() : -1}}};
          },
      .decompose = [](const Node& node) { return Variables{shape_of(node.inputs[0])}; },
  });
  register_reshapes(registry);
  register_transposes(registry);
  register_broadcasts(registry);
}

Variable identity(const Input& x) { return make("identity", {x}); }
Variable stop_gradient(const Input& x) { return make("stop_gradient", {x}); }

Variable cast(const Input& x, DType dtype) {
  if (is_weak(x) && is_floating(x.dtype())) return convert_weak_float(x, dtype);
  if (x.dtype() == dtype) return x;
  return make("cast", {x}, {{"dtype", dtype}});
}

Variable shape_of(const Input& x) {
  return x.shape().is_known() ? make_list_constant(x, x.shape().sizes()) : make("shape_of", {x});
}

Variable reshape(const Input& x, const Shape& shape) {
  Integers sizes;
  for (const Dim& dim : shape.dims()) {
    sizes.push_back(dim.size());
    if (!dim.is_named()) continue;
    const auto found = std::ranges::find(x.shape().dims(), dim);
    if (found == x.shape().dims().end())
      fail(ErrorCode::not_found, "cannot reshape ", x, " to ", shape, ": it has no dimension '",
           dim, "'");
    sizes.back() = first_axis_code - (found - x.shape().dims().begin());
  }
  return reshape(x, make_list_constant(x, sizes));
}

Variable reshape(const Input& x, const Input& sizes) { return make("reshape", {x, sizes}); }
Variable flatten(const Input& x, std::int64_t axis) {
  return make("flatten", {x}, {{"axis", axis}});
}
Variable expand_dims(const Input& x, const Axes& axes) {
  return make("expand_dims", axes.after(x));
}
Variable squeeze(const Input& x, const Axes& axes) { return make("squeeze", axes.after(x)); }
Variable transpose(const Input& x, const Axes& order) { return make("transpose", order.after(x)); }
Variable matrix_transpose(const Input& x) { return make("matrix_transpose", {x}); }
Variable broadcast_to(const Input& x, const Shape& shape) {
  return broadcast_to(x, make_list_constant(x, shape.sizes()));
}
Variable broadcast_to(const Input& x, const Input& sizes) {
  return make("broadcast_to", {x, sizes});
}

Variable broadcast_like(const Input& x, const Variable& like) {
  if (always_equal(x.shape(), like.shape())) return x;
  return broadcast_to(x, shape_of(like));
}

Variable sum_like(const Input& x, const Variable& like) {
  if (always_equal(x.shape(), like.shape())) return x;
  return make("sum_to", {x, shape_of(like)});
}

Variable zeros_like(const Input& x) { return broadcast_like(make_scalar_like(x, 0), x); }
Variable ones_like(const Input& x) { return broadcast_like(make_scalar_like(x, 1), x); }

}  // namespace gradgraph
