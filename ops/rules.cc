#include "ops/rules.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/operands.h"
#include "ops/shaping.h"

namespace gradgraph {

namespace {

/// The shape that a concat or a gather of sizes holds, one level deep.
std::optional<Shape> infer_shape_from_parts(const Node& node) {
  std::vector<Dim> dims;
  if (node.function->name == "gather") {
    const std::optional<Node> source = node.inputs[0].producer();
    const std::optional<Integers> axes = node.integers(1);
    if (!source || source->function->name != "shape_of" || !source->shape(0).has_rank() || !axes)
      return std::nullopt;
    for (const std::int64_t axis : *axes) dims.push_back(source->shape(0)[axis]);
    return dims;
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<Node> source = node.inputs[i].producer();
    if (source && source->function->name == "concat") return std::nullopt;
    const std::optional<Integers> sizes = node.integers(i);
    const Shape part =
        sizes && std::ranges::count(*sizes, -1) > 0 ? Shape(*sizes) : infer_static_shape(node, i);
    if (!part.has_rank()) return std::nullopt;
    dims.insert(dims.end(), part.dims().begin(), part.dims().end());
  }
  return dims;
}

struct ElementwiseShapeRule {
  TensorTypes operator()(const Node& node) const {
    const DType dtype = common_dtype(node, accepts);
    Shape shape = node.shape(0);
    for (std::size_t i = 1; i < node.inputs.size(); ++i)
      shape = broadcast_shapes(shape, node.shape(i));
    return TensorTypes{{result.value_or(dtype), std::move(shape)}};
  }

  Accepts accepts;
  std::optional<DType> result;
};

}  // namespace

Variable make(std::string_view name, ListView<Variable> inputs,
              ListView<NamedAttribute> attributes) {
  return add_node_with_conversions(op_registry()[name], inputs, attributes)[0];
}

Variables resolve(ListView<const Operand*> operands) {
  const auto first = std::ranges::find_if_not(operands, &Operand::is_number);
  if (first == operands.end())
    fail(ErrorCode::invalid_argument, "at least one operand must be a variable");
  const Variable& like = (*first)->variable();
  Variables variables;
  for (const Operand* operand : operands)
    variables.push_back(resolve_like(*operand, like, like.graph()));
  return variables;
}

Variable make_list_constant(const Variable& graph_source, const Integers& values) {
  return graph_source.graph().constant(Tensor::from(values));
}

Variable make_scalar_like(const Variable& like, double value) {
  return like.graph().constant(Tensor::full({}, value, like.dtype()));
}

Variable get_axis_size(const Variable& x, std::int64_t axis) {
  if (x.shape().has_rank() && x.shape()[axis].is_known())
    return make_list_constant(x, {x.shape()[axis].size()});
  return gather(shape_of(x), make_list_constant(x, {axis}));
}

Variable as_indices(const Variable& x) {
  require_indices(x);
  return cast(x, DType::i64);
}

void require_fraction(std::string_view what, double value) {
  if (value >= 0 && value <= 1) return;
  fail(ErrorCode::invalid_argument, what, " must be from 0 to 1, not ", value);
}

void require_indices(const Variable& x) {
  if (!is_integer(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "indices must be integers, not ", x.dtype());
}

Shape infer_rank_after_axes(const Node& node, int sign) {
  if (!node.shape(0).has_rank() || !node.shape(1).is_known()) return Shape::unknown();
  const std::int64_t rank = node.shape(0).rank() + sign * node.shape(1).element_count();
  return rank < 0 || rank > max_rank ? Shape::unknown() : std::vector<Dim>(rank);
}

Dim infer_static_size(const Node& node, std::size_t input) {
  const Shape sizes = infer_static_shape(node, input);
  if (sizes.has_rank() && sizes.rank() != 1)
    fail(ErrorCode::invalid_argument, "input ", input, " must be one number");
  return sizes.has_rank() ? sizes[0] : Dim();
}

DType common_dtype(const Node& node, Accepts accepts, std::size_t first, std::size_t last) {
  const DType dtype = node.dtype(first);
  for (std::size_t i = first; i < std::min(last, node.inputs.size()); ++i) {
    if (node.dtype(i) != dtype) {
      fail(ErrorCode::dtype_mismatch, "the dtypes must be equal, but are ", dtype, " and ",
           node.dtype(i), "; cast one");
    }
  }
  const auto require = [&](bool holds, std::string_view kind) {
    if (!holds) fail(ErrorCode::dtype_mismatch, "it takes ", kind, ", not ", dtype);
  };
  if (accepts == Accepts::numbers) require(dtype != DType::boolean, "numbers");
  if (accepts == Accepts::floats) require(is_floating(dtype), "floating-point values");
  if (accepts == Accepts::integers) require(is_integer(dtype), "integers");
  if (accepts == Accepts::booleans) require(dtype == DType::boolean, "bool");
  return dtype;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unknown();
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  std::vector<Dim> dims = (a.rank() < b.rank() ? b : a).dims();
  for (int back = 1; back <= shorter.rank(); ++back) {
    Dim& dim = dims[dims.size() - back];
    const Dim& other = shorter[-back];
    if (other == 1 || other == dim) continue;
    if (dim != 1 && !compatible(dim, other)) {
      fail(ErrorCode::shape_mismatch, "shapes ", a, " and ", b,
           " do not broadcast: counted from the end, sizes must be equal or 1");
    }
    if (dim == 1 || other.is_known()) {
      dim = other;
    } else if (!dim.is_known()) {
      dim = Dim();  // Either of two different names may be 1 at run time.
    }
  }
  return dims;
}

Dim merge(const Dim& a, const Dim& b, std::string_view what) {
  if (!compatible(a, b))
    fail(ErrorCode::shape_mismatch, what, " must be equal, but are ", a, " and ", b);
  return a.is_known() || (a.is_named() && !b.is_known()) ? a : b;
}

Shape infer_static_shape(const Node& node, std::size_t input) {
  if (const std::optional<Integers> sizes = node.integers(input)) {
    if (std::ranges::any_of(*sizes, [](std::int64_t size) { return size < 0; })) {
      fail(ErrorCode::invalid_argument, "sizes cannot be negative, but are ", format_list(*sizes));
    }
    return *sizes;
  }
  if (const std::optional<Node> producer = node.inputs[input].producer()) {
    const std::string& op = producer->function->name;
    if (op == "shape_of") return producer->shape(0);
    if (const std::optional<Shape> parts =
            op == "concat" || op == "gather" ? infer_shape_from_parts(*producer) : std::nullopt)
      return *parts;
  }
  if (!node.shape(input).is_known() || node.shape(input).element_count() > max_rank)
    return Shape::unknown();
  return std::vector<Dim>(node.shape(input).element_count());
}

std::vector<Dim> require_dims(const Node& node, std::size_t input, int rank,
                              std::string_view what) {
  require_shape(node, input, std::vector<Dim>(rank), what);
  return node.shape(input).has_rank() ? node.shape(input).dims() : std::vector<Dim>(rank);
}

void require_shape(const Node& node, std::size_t input, const Shape& expected,
                   std::string_view what) {
  if (!compatible(node.shape(input), expected)) {
    fail(ErrorCode::shape_mismatch, what, " must have shape ", expected, ", not ",
         node.shape(input));
  }
}

void require_broadcast(const Shape& from, const Shape& to) {
  if (!compatible(broadcast_shapes(from, to), to))
    fail(ErrorCode::shape_mismatch, "shape ", from, " does not broadcast to ", to);
}

std::vector<bool> get_axis_mask(const Integers& axes, int rank) {
  std::vector<bool> flags(rank);
  for (const std::int64_t axis : axes) {
    const int index = normalize_axis(axis, rank);
    if (flags[index])
      fail(ErrorCode::invalid_argument, "axis ", index, " is repeated in ", format_list(axes));
    flags[index] = true;
  }
  return flags;
}

DiffRule each_input(std::function<Variable(const DiffContext&, std::size_t)> rule) {
  return [rule = std::move(rule)](const DiffContext& context) {
    Variables gradients(context.inputs.size());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (context.wanted[i]) gradients[i] = rule(context, i);
    }
    return gradients;
  };
}

Variables no_gradient(const DiffContext&) { return {}; }

Variables fill_undefined_with_zeros(Variables gradients, ListView<Variable> variables) {
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(variables[i]);
  }
  return gradients;
}

// Zeros stay out of the division, and one other zero stays a factor, so that the second derivative
// is also correct.
Variable multiply_others(const Variable& x, absl::FunctionRef<Variable(const Variable&)> group_sum,
                         absl::FunctionRef<Variable(const Variable&)> group_product) {
  const auto sum_others = [&](const Variable& value) { return group_sum(value) - value; };
  const Variable is_zero = x == 0;
  const Variable divisor = where(is_zero, 1, x);
  const Variable other_zeros = sum_others(cast(is_zero, x.dtype()));
  const Variable zero_factor =
      where(other_zeros == 0, 1, where(other_zeros == 1, sum_others(where(is_zero, x, 0)), 0));
  return group_product(divisor) / divisor * zero_factor;
}

DifferentialFunction elementwise(std::string name, int inputs, Accepts accepts, DiffRule do_diff,
                                 std::optional<DType> result) {
  return {
      .name = std::move(name),
      .min_inputs = inputs,
      .infer = ElementwiseShapeRule{accepts, result},
      .do_diff = std::move(do_diff),
      .type = inputs > 1                   ? OpType::broadcast
              : accepts == Accepts::floats ? OpType::float_transform
                                           : OpType::same_transform,
  };
}

bool is_elementwise(const DifferentialFunction& function) {
  return function.infer.target<ElementwiseShapeRule>() != nullptr;
}

DifferentialFunction smooth_unary(std::string name,
                                  Variable (*derivative)(const Variable&, const Variable&),
                                  Variable (*decompose)(const Variable&)) {
  DifferentialFunction function =
      elementwise(std::move(name), 1, Accepts::floats, [=](const DiffContext& context) {
        return Variables{
            multiply_or_zero(context.upstream(), derivative(context.inputs[0], context.output()))};
      });
  function.costly = true;
  if (decompose != nullptr)
    function.decompose = [=](const Node& node) { return Variables{decompose(node.inputs[0])}; };
  return function;
}

}  // namespace gradgraph
