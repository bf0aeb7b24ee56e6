// Matmul and attention: on a library where they are large, and otherwise generated.

#include <numeric>

#include "executor/backends/cuda/lowering/lowering.h"
#include "executor/frontend/translate.h"

namespace gradgraph::engine::cuda {
namespace {

int get_alignment(const Lowering& lowering, const View& view) {
  return static_cast<int>(
      std::gcd(lowering.get_context().resources.get_alignment(view.buffer), view.offset));
}

/// As [batch, rows, columns], with strides that cuBLAS accepts. It is copied if need be.
View get_library_operand(Lowering& lowering, const View& view, const Sizes& shape) {
  const std::optional<View> matrices = view.try_reshape(shape);
  const auto is_major = [&](int inner, int outer) {
    return (shape[inner] == 1 || matrices->strides[inner] == 1) &&
           (shape[outer] == 1 || matrices->strides[outer] >= shape[inner]);
  };
  if (matrices && matrices->strides[0] >= 0 && (is_major(2, 1) || is_major(1, 2))) return *matrices;
  return lowering.make_dense(view).reshaped(shape);
}

/// a is [..., rows, depth] and b is [..., depth, columns]. `bias` may be null.
bool add_on_library(Lowering& lowering, ValueId output, View a, View b, const View* bias) {
  const Value& value = lowering[output];
  const std::int64_t depth = a.shape.back();
  const std::int64_t columns = value.shape.back();
  // If one b serves the whole batch, the batch is more rows.
  const bool is_one_matrix = b.count() == depth * columns;
  const std::int64_t rows = is_one_matrix ? value.count() / columns : value.shape[value.rank() - 2];
  const std::int64_t batch = value.count() / rows / columns;
  for (View* operand : {&a, &b}) {
    Sizes shape = value.shape;
    std::copy(operand->shape.end() - 2, operand->shape.end(), shape.end() - 2);
    if (!is_one_matrix) *operand = operand->broadcast(shape);
  }
  const View result = lowering.allocate(value.dtype, value.shape);
  MatmulSpec spec{get_library_operand(lowering, a, {batch, rows, depth}),
                  get_library_operand(lowering, b, {batch, depth, columns}),
                  result.reshaped({batch, rows, columns}), bias != nullptr};
  std::vector reads{spec.a, spec.b};
  if (bias != nullptr) reads.push_back(*bias);
  for (const View& view : reads)
    spec.alignment_bytes = std::min(spec.alignment_bytes, get_alignment(lowering, view));
  if (!lowering.add_library_call(a.dtype == DType::bf16 ? "matmul in bf16" : "matmul",
                                 lowering.get_context().gpu.prepare_matmul(spec), reads, {result}))
    return false;
  lowering.define(output, result);
  return true;
}

View insert_axis(View view, int axis) {
  view.shape.insert(view.shape.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

}  // namespace

void lower_matmul(Lowering& lowering, const Instruction& instruction) {
  const ValueId output = instruction.outputs[0];
  const Value& value = lowering[output];
  const View a = lowering.get_view(instruction.inputs[0]);
  const View b = lowering.get_view(instruction.inputs[1]);
  const View bias =
      instruction.inputs.size() > 2 ? lowering.get_dense_view(instruction.inputs[2]) : View();
  const bool is_contraction = instruction.is(primitives::contract_leading_axes);
  const std::int64_t depth = is_contraction ? a.count() / a.shape.back() : a.shape.back();

  const ElementwiseOp multiply =
      instruction.function == ElementwiseOp::none ? ElementwiseOp::multiply : instruction.function;
  if (a.dtype == DType::bf16 || (is_floating(a.dtype) && multiply == ElementwiseOp::multiply &&
                                 value.count() * depth > max_generated_multiply_adds)) {
    const auto flatten = [&](const View& view) {
      return get_library_operand(lowering, view, {1, depth, view.shape.back()}).selected(0, 0);
    };
    if (add_on_library(lowering, output, is_contraction ? flatten(a).transposed({1, 0}) : a,
                       is_contraction ? flatten(b) : b, bias.buffer >= 0 ? &bias : nullptr))
      return;
  }
  // The iteration space is [leading axes..., rows, columns] or [batch..., rows, depth, columns].
  Sizes shape = is_contraction ? a.shape : value.shape;
  shape.insert(shape.end() - (is_contraction ? 0 : 1), is_contraction ? b.shape.back() : depth);
  Sizes result_shape = is_contraction ? expand_to_rank(value.shape, shape.size()) : shape;
  if (!is_contraction) result_shape[shape.size() - 2] = 1;
  const auto load = [&](const View& view) {
    return make_cast(make_load(view.broadcast(shape)), get_compute_dtype(view.dtype));
  };
  const Expr term = apply(multiply, {load(insert_axis(a, a.rank())),
                                     load(insert_axis(b, b.rank() - (is_contraction ? 1 : 2)))});
  Expr sum = transform_views(
      lowering.add_reduction(ElementwiseOp::add, {term, shape}, result_shape, /*is_matmul=*/true)
          .expr,
      [&](const View& view) { return view.reshaped(value.shape); });
  if (bias.buffer >= 0)
    sum = apply(ElementwiseOp::add,
                {sum, make_cast(make_load(bias.broadcast(value.shape)), sum->dtype)});
  lowering.define(output, Formula{make_cast(sum, value.dtype), value.shape});
}

void lower_attention(Lowering& lowering, const Instruction& instruction) {
  std::vector<View> inputs;
  for (const ValueId id : instruction.inputs) {
    constexpr int alignment = 16;
    const View view = lowering.get_view(id);
    const bool is_accepted =
        view.strides.back() == 1 && !view.is_broadcast() &&
        get_alignment(lowering, view) >= alignment &&
        std::all_of(view.strides.begin(), view.strides.end() - 1,
                    [](std::int64_t stride) { return stride >= 0 && 2 * stride % alignment == 0; });
    inputs.push_back(is_accepted ? view : lowering.materialize({make_load(view), view.shape}));
  }
  Gpu& gpu = lowering.get_context().gpu;
  AttentionSpec spec{.is_causal = instruction.attributes[0] != 0,
                     .scale = get_scale(instruction),
                     .views = {inputs.begin(), inputs.begin() + 3}};

  // The gradient needs the forward results, which usually exist already.
  const std::pair key(ValueIds(instruction.inputs.begin(), instruction.inputs.begin() + 3),
                      instruction.attributes);
  if (!lowering.attention_results.contains(key)) {
    const Sizes& query = inputs[0].shape;
    const View output =
        lowering.allocate(DType::bf16, {query[0], query[1], query[2], inputs[2].shape[3]});
    const View statistics = lowering.allocate(DType::f32, {query[0], query[2], query[1]});
    AttentionSpec forward = spec;
    forward.views.push_back(output);
    if (!lowering.add_library_call("attention in bf16", gpu.prepare_attention(forward), spec.views,
                                   {output, statistics}))
      return lower_on_host(lowering, instruction);
    lowering.attention_results.try_emplace(key, output, statistics);
  }
  const auto [output, statistics] = lowering.attention_results.at(key);
  if (instruction.is(primitives::attention)) return lowering.define(instruction.outputs[0], output);

  spec.is_gradient = true;
  spec.views.insert(spec.views.end(), {output, inputs[3]});
  std::vector<View> reads = spec.views;
  reads.push_back(statistics);
  std::vector<View> gradients;
  for (const ValueId id : instruction.outputs)
    spec.views.push_back(
        gradients.emplace_back(lowering.allocate(DType::bf16, lowering[id].shape)));
  if (!lowering.add_library_call("attention_gradient in bf16", gpu.prepare_attention(spec), reads,
                                 gradients))
    return lower_on_host(lowering, instruction);
  for (std::size_t i = 0; i < gradients.size(); ++i)
    lowering.define(instruction.outputs[i], gradients[i]);
}

}  // namespace gradgraph::engine::cuda
