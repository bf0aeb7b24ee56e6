#include "executor/frontend/translate.h"

#include <bit>
#include <numeric>

#include "base/fail.h"
#include "base/hash_map.h"
#include "executor/ir/window.h"
#include "graph/differential_function.h"
#include "ops/geometry.h"

namespace gradgraph::engine {
namespace {

class Translator {
 public:
  Translator(Builder& builder, const Node& node, const ValueIds& inputs, const Node& user_node)
      : builder_(builder),
        node_(node),
        user_node_(user_node),
        inputs_(inputs),
        dtype_(get_compute_dtype(node.outputs[0].dtype())),
        shape_(to_sizes(node.outputs[0].shape())) {}

  std::optional<ValueIds> run() {
    using Rule = ValueId (*)(Translator&);
    static const auto* const rules = new HashMap<std::string_view, Rule>{
        {"cast", [](Translator& t) { return t.cast(); }},
        {"divide", [](Translator& t) { return t.divide(); }},
        {"check_finite", [](Translator& t) { return t.check_finite(); }},
        {"sum", [](Translator& t) { return t.reduce(ElementwiseOp::add); }},
        {"prod", [](Translator& t) { return t.reduce(ElementwiseOp::multiply); }},
        {"max", [](Translator& t) { return t.reduce(ElementwiseOp::maximum); }},
        {"min", [](Translator& t) { return t.reduce(ElementwiseOp::minimum); }},
        {"argmax", [](Translator& t) { return t.arg_reduce(ElementwiseOp::maximum); }},
        {"argmin", [](Translator& t) { return t.arg_reduce(ElementwiseOp::minimum); }},
        {"reshape", [](Translator& t) { return t.builder_.reshape(t.inputs_[0], t.shape_); }},
        {"broadcast_to",
         [](Translator& t) { return t.builder_.broadcast(t.inputs_[0], t.shape_); }},
        {"transpose", [](Translator& t) { return t.transpose(); }},
        {"slice", [](Translator& t) { return t.slice(primitives::slice, t.node_.shape(0)); }},
        {"slice_gradient",
         [](Translator& t) {
           return t.slice(primitives::pad_with_zeros, t.node_.outputs[0].shape());
         }},
        {"concat",
         [](Translator& t) { return t.add({&primitives::concat, t.inputs_, {}, {t.axis()}}); }},
        {"gather", [](Translator& t) { return t.add_indexed(primitives::gather); }},
        {"scatter_add", [](Translator& t) { return t.add_indexed(primitives::scatter_add); }},
        {"scatter_update",
         [](Translator& t) { return t.add_indexed(primitives::scatter, ElementwiseOp::copy); }},
        {"scatter_multiply",
         [](Translator& t) { return t.add_indexed(primitives::scatter, ElementwiseOp::multiply); }},
        {"scatter_max",
         [](Translator& t) { return t.add_indexed(primitives::scatter, ElementwiseOp::maximum); }},
        {"scatter_min",
         [](Translator& t) { return t.add_indexed(primitives::scatter, ElementwiseOp::minimum); }},
        {"wrap_indices", [](Translator& t) { return t.wrap_indices(); }},
        {"random_uniform", [](Translator& t) { return t.random_uniform(); }},
        {"polygamma", [](Translator& t) { return t.polygamma(); }},
        {"iota", [](Translator& t) { return t.iota(DType::i64, t.shape_); }},
        {"one_hot", [](Translator& t) { return t.one_hot(); }},
        {"matmul", [](Translator& t) { return t.matmul(); }},
        {"conv",
         [](Translator& t) {
           return t.conv(primitives::conv, t.node_.inputs[0], t.node_.inputs[1]);
         }},
        {"conv_input_gradient",
         [](Translator& t) {
           return t.conv(primitives::conv_input_gradient, t.node_.outputs[0], t.node_.inputs[1]);
         }},
        {"conv_weight_gradient",
         [](Translator& t) {
           return t.conv(primitives::conv_weight_gradient, t.node_.inputs[0], t.node_.outputs[0]);
         }},
        {"max_pool", [](Translator& t) { return t.pool(PoolKind::max_pool, t.node_.inputs[0]); }},
        {"max_pool_gradient",
         [](Translator& t) { return t.pool(PoolKind::max_pool_gradient, t.node_.inputs[0]); }},
        {"max_pool_select",
         [](Translator& t) { return t.pool(PoolKind::max_pool_select, t.node_.inputs[0]); }},
        {"average_pool",
         [](Translator& t) { return t.pool(PoolKind::average_pool, t.node_.inputs[0]); }},
        {"average_pool_gradient",
         [](Translator& t) { return t.pool(PoolKind::average_pool_gradient, t.node_.outputs[0]); }},
    };

    if (const auto found = rules->find(name()); found != rules->end())
      return ValueIds{found->second(*this)};
    if (name() == "attention") return attention(primitives::attention, 3);
    if (name() == "attention_gradient") return attention(primitives::attention_gradient, 4);
    if (node_.function->kernel) return custom_call();
    const DType last = inputs_.empty() ? dtype_ : builder_[inputs_.back()].dtype;
    if (const std::optional<ElementwiseOp> op = find_elementwise_op(name(), last))
      return ValueIds{builder_.map(*op, inputs_, dtype_)};
    return std::nullopt;
  }

 private:
  std::string_view name() const { return node_.function->name; }
  std::int64_t axis() const {
    return normalize_axis(node_.attribute<std::int64_t>("axis"), node_.shape(0).rank());
  }
  std::shared_ptr<const std::string> error_context() const {
    return std::make_shared<const std::string>(to_string(user_node_));
  }
  ValueId add(Instruction instruction) {
    return builder_.add(std::move(instruction), dtype_, shape_);
  }
  ValueId zeros() { return builder_.zeros(dtype_, shape_); }
  bool has_empty_input() const {
    return std::ranges::any_of(inputs_,
                               [&](ValueId input) { return builder_[input].count() == 0; });
  }

  /// With broadcasting, small tensors can specify a multiplication count that overflows int64.
  void check_multiply_count(std::int64_t sum_count, std::int64_t term_count) const {
    if (static_cast<double>(sum_count) * static_cast<double>(term_count) > 0x1p56)
      fail(ErrorCode::out_of_range, user_node_, ": the operation needs over 2^56 multiplications");
  }

  ValueId matmul() {
    if (has_empty_input()) return zeros();
    check_multiply_count(product(shape_), node_.shape(0)[-1].size());
    return add({&primitives::matmul, inputs_});
  }

  ValueId cast() {
    return builder_.cast(builder_.cast(inputs_[0], node_.outputs[0].dtype()), dtype_);
  }

  ValueId divide() {
    ValueId divisor = inputs_[1];
    if (is_integer(dtype_))
      divisor = builder_.add({.primitive = &primitives::checked_divisor,
                              .inputs = {divisor},
                              .error_context = error_context()},
                             dtype_, builder_[divisor].shape);
    return builder_.map(ElementwiseOp::divide, {inputs_[0], divisor});
  }

  ValueId check_finite() {
    const auto limit = node_.attribute<double>("limit");
    builder_.add_existing(
        {.primitive = &primitives::require_finite,
         .inputs = inputs_,
         .attributes = limit > 0 && std::isfinite(limit) ? Sizes{std::bit_cast<std::int64_t>(limit)}
                                                         : Sizes(),
         .error_context =
             std::make_shared<const std::string>(node_.attribute<std::string>("what"))});
    return inputs_[0];
  }

  Sizes get_reduced_shape() const {
    Sizes shape = builder_[inputs_[0]].shape;
    const std::vector<bool> reduced = get_reduced_axes(node_, static_cast<int>(shape.size()));
    for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = reduced[i] ? 1 : shape[i];
    return shape;
  }

  ValueId reduce(ElementwiseOp function) {
    return builder_.reshape(builder_.reduce(function, inputs_[0], get_reduced_shape()), shape_);
  }

  ValueId arg_reduce(ElementwiseOp function) {
    const std::int64_t reduced_axis =
        normalize_axis(get_static_integers(node_, 1)[0], node_.shape(0).rank());
    return builder_.reshape(
        builder_.add({&primitives::arg_reduce, inputs_, {}, {reduced_axis}, function}, dtype_,
                     get_reduced_shape()),
        shape_);
  }

  ValueId transpose() {
    const Integers order = get_permutation(node_);
    return builder_.transpose(inputs_[0], {order.begin(), order.end()});
  }

  ValueId slice(const Primitive& primitive, const Shape& full_shape) {
    // A slice that keeps every element only reverses axes, and so is its own inverse.
    Instruction instruction{builder_[inputs_[0]].shape == shape_ ? &primitives::slice : &primitive,
                            inputs_};
    for (const AxisRange& range : get_slice_ranges(node_, full_shape))
      instruction.attributes.insert(instruction.attributes.end(), {range.start, range.step});
    return add(std::move(instruction));
  }

  ValueId add_index_check(ValueId indices, std::int64_t size, std::int64_t min_index) {
    return builder_.add({.primitive = &primitives::checked_indices,
                         .inputs = {indices},
                         .attributes = {size, min_index},
                         .error_context = error_context()},
                        DType::i64, builder_[indices].shape);
  }

  ValueId add_indexed(const Primitive& primitive, ElementwiseOp function = ElementwiseOp::none) {
    Instruction instruction{
        &primitive, inputs_, {}, {axis(), std::bit_cast<std::int64_t>(1.0)}, function};
    const std::int64_t size = node_.shape(0)[axis()].size();
    instruction.inputs[1] = add_index_check(inputs_[1], size, -size);
    return add(std::move(instruction));
  }

  ValueId wrap_indices() {
    const std::int64_t size = get_static_integers(node_, 1)[0];
    return add_index_check(inputs_[0], size, node_.attribute<bool>("from_end") ? -size : 0);
  }

  ValueId polygamma() {
    const auto order = static_cast<double>(node_.attribute<std::int64_t>("order"));
    return builder_.map(ElementwiseOp::polygamma, {inputs_[0], builder_.scalar(order, dtype_)});
  }

  /// A short iota becomes a constant, which saves a step in each iteration of a loop.
  ValueId iota(DType dtype, const Sizes& shape) {
    constexpr std::int64_t max_constant_length = 512;
    if (product(shape) > max_constant_length)
      return builder_.add({&primitives::iota, {}}, dtype, shape);
    Integers numbers(product(shape));
    std::iota(numbers.begin(), numbers.end(), 0);
    return builder_.constant(
        Tensor::from(numbers, Integers(shape.begin(), shape.end())).cast(dtype));
  }

  /// The generator's counter is the element's index along the first axis, and its flat index along
  /// the others. The axes of the keys come before those, and are not counted.
  ValueId random_uniform() {
    Sizes key_shape = builder_[inputs_[0]].shape;
    const std::size_t key_rank = key_shape.size();
    if (key_rank > 0) key_shape.resize(shape_.size(), 1);
    const ValueId keys = builder_.reshape(inputs_[0], key_shape);
    const DType word_dtype = dtype_ == DType::f32 ? DType::u32 : DType::u64;
    const auto make_counter = [&](std::size_t first, std::size_t last) {
      Sizes sizes(shape_.size(), 1);
      for (std::size_t axis = first; axis < std::min(last, sizes.size()); ++axis)
        sizes[axis] = shape_[axis];
      return iota(word_dtype, sizes);
    };
    const ValueId high =
        builder_.map(ElementwiseOp::shift_right, {keys, builder_.scalar(32, DType::u64)});
    return builder_.map(
        ElementwiseOp::uniform,
        {builder_.cast(keys, word_dtype), builder_.cast(high, word_dtype),
         make_counter(key_rank, key_rank + 1), make_counter(key_rank + 1, max_rank)},
        dtype_);
  }

  ValueIds custom_call() {
    const DifferentialFunction& function = *node_.function;
    const int batch_rank = function.batch_rank ? function.batch_rank(node_) : 0;
    Instruction instruction{
        .primitive = &primitives::custom_call,
        .inputs = inputs_,
        .attributes = {batch_rank, std::ssize(inputs_)},
        .op = std::make_shared<const Node>(Node{&function, {}, {}, node_.attributes, {}}),
        .error_context = error_context()};
    for (std::size_t i = inputs_.size(); i < node_.inputs.size(); ++i)
      instruction.inputs.push_back(builder_.constant(Tensor::from(get_static_integers(node_, i))));
    std::vector<Value> types;
    for (const Variable& output : node_.outputs)
      types.push_back({get_compute_dtype(output.dtype()), to_sizes(output.shape())});
    const auto check_batch_axes = [&](const Variable& operand) {
      for (int axis = 0; axis < batch_rank; ++axis) {
        if (axis >= operand.shape().rank() || operand.shape()[axis] != node_.shape(0)[axis])
          fail(ErrorCode::shape_mismatch, user_node_, ": ", operand.type(), " lacks the ",
               batch_rank, " batch axes");
      }
    };
    std::ranges::for_each(std::span(node_.inputs).first(inputs_.size()), check_batch_axes);
    std::ranges::for_each(node_.outputs, check_batch_axes);
    if (batch_rank < 0 || (batch_rank > 0 && inputs_.empty()))
      fail(ErrorCode::invalid_argument, user_node_, ": invalid batch_rank ", batch_rank, " for ",
           inputs_.size(), " inputs");
    // A tile of the batch does not know its offset, so the indices are an operand. That cost is
    // negligible only for a kernel whose time is superlinear.
    if (batch_rank > 0 && function.growth > 1) {
      const Sizes& shape = builder_[inputs_[0]].shape;
      const Sizes batch(shape.begin(), shape.begin() + batch_rank);
      instruction.inputs.insert(instruction.inputs.begin(), iota(DType::i64, batch));
      ++instruction.attributes[1];
      instruction.attributes.insert(instruction.attributes.end(), batch.begin(), batch.end());
    }
    return builder_.add(std::move(instruction), types);
  }

  ValueId one_hot() {
    return add({&primitives::one_hot, {add_index_check(inputs_[0], shape_.back(), 0)}});
  }

  /// From the node's image layout to channels-last.
  Sizes get_image_order(int rank) const {
    Sizes order = get_identity_order(rank);
    if (!node_.attribute<bool>("channels_last"))
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return order;
  }

  /// Adds an instruction whose one output is the node's, with its axes in this order.
  ValueId add_permuted(Instruction instruction, const Sizes& order) {
    return builder_.transpose(builder_.add(std::move(instruction), dtype_, permute(shape_, order)),
                              invert_order(order));
  }

  /// The same, in f64 if each f32 result is a sum of more than `max_terms` terms in sequence.
  ValueId add_long_sum(Instruction instruction, const Sizes& order, std::int64_t terms,
                       std::int64_t max_terms) {
    if (dtype_ != DType::f32 || terms <= max_terms)
      return add_permuted(std::move(instruction), order);
    for (ValueId& input : instruction.inputs) input = builder_.cast(input, DType::f64);
    dtype_ = DType::f64;
    return builder_.cast(add_permuted(std::move(instruction), order), DType::f32);
  }

  ValueId conv(const Primitive& primitive, const Variable& image, const Variable& weights) {
    if (has_empty_input()) return zeros();
    const Integers sizes = weights.shape().sizes();
    Window window(get_window_axes(node_, image.shape(), {sizes.begin() + 2, sizes.end()}),
                  node_.attribute<std::int64_t>("groups"));
    check_multiply_count(image.shape()[0].size() * window.output_pixels(),
                         weights.shape().element_count());
    const Sizes images = get_image_order(image.shape().rank());
    const Sizes filters = get_filter_order(image.shape().rank());
    const bool is_weight_gradient = &primitive == &primitives::conv_weight_gradient;
    const ValueIds inputs{builder_.transpose(inputs_[0], images),
                          builder_.transpose(inputs_[1], is_weight_gradient ? images : filters)};
    // Weights that exceed the cache are slow to transpose, so their gradient is computed in their
    // own layout.
    constexpr std::int64_t max_transposed_weight_count = 192 << 10;
    window.is_filters_first =
        is_weight_gradient && weights.shape().element_count() > max_transposed_weight_count;
    if (window.is_filters_first) return add({&primitive, inputs, {}, window.pack()});
    if (is_weight_gradient) return add_permuted({&primitive, inputs, {}, window.pack()}, filters);
    // Above the 25,088 terms of a 7x7 window on 512 channels, the largest in common models.
    constexpr std::int64_t max_f32_terms = 1 << 15;
    const std::int64_t channels =
        &primitive == &primitives::conv ? sizes[1] : sizes[0] / window.groups;
    return add_long_sum({&primitive, inputs, {}, window.pack()}, images, window.taps() * channels,
                        max_f32_terms);
  }

  ValueId pool(PoolKind kind, const Variable& image) {
    Window window(get_window_axes(node_, image.shape(), node_.attribute<Integers>("window")), 1);
    const Sizes order = get_image_order(image.shape().rank());
    window.pool_kind = kind;
    Instruction instruction{&primitives::pool, {}, {}, window.pack()};
    for (const ValueId input : inputs_)
      instruction.inputs.push_back(builder_.transpose(input, order));
    // A gradient adds one term for each window that covers a pixel.
    constexpr std::int64_t max_f32_terms = 1 << 10;
    std::int64_t terms =
        kind == PoolKind::max_pool_gradient || kind == PoolKind::average_pool_gradient ? 1 : 0;
    for (const WindowAxis& axis : window.axes)
      terms *= std::min(axis.output, (axis.size - 1) * axis.dilation / axis.stride + 1);
    return add_long_sum(std::move(instruction), order, terms, max_f32_terms);
  }

  std::optional<ValueIds> attention(const Primitive& primitive, std::size_t mask_input) {
    if (has_empty_input()) return std::nullopt;
    const Sizes query = builder_[inputs_[0]].shape;
    const Sizes value = builder_[inputs_[2]].shape;
    check_multiply_count(std::max(product(query), query[0] * query[1] * query[2] * value[3]),
                         value[2]);
    const Sizes time_first{0, 2, 1, 3};
    Instruction instruction{
        &primitive,
        inputs_,
        {},
        {node_.attribute<bool>("causal") ? 1 : 0,
         std::bit_cast<std::int64_t>(get_attention_scale(node_)), has_key_length(node_) ? 1 : 0}};
    if (has_key_length(node_))
      instruction.inputs.back() = builder_.reshape(add_index_check(inputs_.back(), value[2] + 1, 0),
                                                   {builder_[inputs_.back()].count(), 1, 1, 1});
    if (inputs_.size() > mask_input && node_.dtype(mask_input) == DType::boolean) {
      instruction.inputs[mask_input] =
          builder_.map(ElementwiseOp::where,
                       {inputs_[mask_input], builder_.scalar(0, dtype_),
                        builder_.scalar(-std::numeric_limits<double>::infinity(), dtype_)});
    }
    for (ValueId& input : instruction.inputs) input = builder_.transpose(input, time_first);
    std::vector<Value> types;
    for (const Variable& output : node_.outputs)
      types.push_back({dtype_, permute(to_sizes(output.shape()), time_first)});
    ValueIds outputs = builder_.add(std::move(instruction), types);
    for (ValueId& output : outputs) output = builder_.transpose(output, time_first);
    return outputs;
  }

  Builder& builder_;
  const Node& node_;
  const Node& user_node_;
  const ValueIds& inputs_;
  /// Of the first output.
  DType dtype_;
  Sizes shape_;
};

}  // namespace

std::optional<ValueIds> translate(Builder& builder, const Node& node, const ValueIds& inputs,
                                  const Node& user_node) {
  return Translator(builder, node, inputs, user_node).run();
}

}  // namespace gradgraph::engine
