#include "training/layers/layers.h"

#include <exception>

#include "graph/graph_data.h"
#include "graph/graph_transaction.h"
#include "graph/names.h"
#include "ops/extent.h"
#include "ops/ops.h"
#include "ops/rules.h"
#include "ops/window_rules.h"
#include "training/validation.h"

namespace gradgraph::layers {
namespace {

thread_local int sharing_scope_count = 0;

/// A layer that removes its parameters if building it throws, so that its name stays free. In a
/// loop or a branch they stay, since the open body may have captured them.
class TransactionalLayer : public Layer {
 public:
  TransactionalLayer(std::string_view name, const Variable& input, std::optional<DType> dtype = {})
      : Layer(name, input, dtype), transaction_(input.graph()) {
    if (get_root_graph(GraphData::of(input)).open_body != nullptr) transaction_.commit();
  }
  ~TransactionalLayer() {
    if (std::uncaught_exceptions() == initial_exception_count_) transaction_.commit();
  }
  TransactionalLayer(const TransactionalLayer&) = delete;
  TransactionalLayer& operator=(const TransactionalLayer&) = delete;

 private:
  GraphTransaction transaction_;
  int initial_exception_count_ = std::uncaught_exceptions();
};

void require_sequence(std::string_view name, const Variable& x) {
  if (!x.shape().has_rank() || x.shape().rank() != 3)
    fail(ErrorCode::shape_mismatch, "layer '", name, "' takes [batch, time, features], not ", x);
}

/// [first, second / groups, window...] for a convolution of x.
Shape get_filter_shape(std::string_view name, const Variable& x, std::int64_t first,
                       std::int64_t second, const ConvOptions& options) {
  require_at_least("the number of channels", std::min(first, second), 1);
  require_at_least("the number of groups", options.groups, 1);
  const int spatial_axes = x.shape().rank() - 2;
  Integers sizes = options.window.values;
  if (sizes.size() == 1 && spatial_axes > 0) sizes.resize(spatial_axes, sizes[0]);
  if (std::ssize(sizes) != spatial_axes || sizes.empty()) {
    fail(ErrorCode::shape_mismatch, "layer '", name, "' cannot apply the window ",
         format_list(options.window.values), " to ", x, ", which needs a batch and a channel axis");
  }
  if (first % options.groups != 0 || second % options.groups != 0) {
    fail(ErrorCode::shape_mismatch, "layer '", name, "' cannot split ", first, " and ", second,
         " channels into ", options.groups, " groups");
  }
  sizes.insert(sizes.begin(), {first, second / options.groups});
  return sizes;
}

template <class OpOptions>
OpOptions make_op_options(const ConvOptions& options) {
  return {.stride = options.stride,
          .padding = options.padding,
          .dilation = options.dilation,
          .groups = options.groups,
          .layout = options.layout};
}

struct Affine {
  Affine(const Layer& layer, std::int64_t axis)
      : scale(layer.parameter("scale", {layer.input_size(axis)}, init::ones())),
        offset(layer.parameter("offset", scale.shape(), init::zeros())) {}

  Variable scale;
  Variable offset;
};

/// The i64 positions of the tokens along axis 2 of x, which follow `cache.position` others.
Variable make_token_positions(const Variable& x, const CacheOptions& cache) {
  const Variable& position = cache.position;
  if (!position.defined() || !is_integer(position.dtype()) || position.shape() != Shape{})
    fail(ErrorCode::invalid_argument, "the cache's position must be an integer scalar, not ",
         position.defined() ? to_string(position) : "undefined");
  return cast(position, DType::i64) + iota(x, extent(x, 2));
}

Variable swap_time_and_batch(const Variable& x) { return transpose(x, {1, 0, 2}); }

struct Gates {
  Gates(const Layer& layer, std::int64_t width, std::int64_t count) {
    require_at_least("the width", width, 1);
    input_weights =
        layer.parameter("input_weights", {layer.input_size(-1), count * width}, init::xavier());
    hidden_weights =
        layer.parameter("hidden_weights", {width, count * width}, init::fan_in_uniform());
  }

  Variable input_weights;
  Variable hidden_weights;
};

}  // namespace

SharedWeights::SharedWeights() { ++sharing_scope_count; }
SharedWeights::~SharedWeights() { --sharing_scope_count; }

Layer::Layer(std::string_view name, const Variable& input, std::optional<DType> dtype)
    : name_(name), input_(input), dtype_(dtype.value_or(input.dtype())) {
  check_name(name);
  if (!is_floating(dtype_)) {
    fail(ErrorCode::dtype_mismatch, "layer '", name, "' works in floating point, not ", dtype_,
         ": cast ", input);
  }
}

std::int64_t Layer::input_size(std::int64_t axis) const {
  const Shape& shape = input_.shape();
  if (!shape.has_rank() || axis >= shape.rank() || axis < -shape.rank() ||
      !shape[axis].is_known()) {
    fail(ErrorCode::shape_mismatch, "layer '", name_, "' needs a static size for axis ", axis,
         " of ", input_);
  }
  return shape[axis].size();
}

std::string Layer::part(std::string_view name) const { return absl::StrCat(name_, "/", name); }

Variable Layer::shared(std::string_view name, const Shape& shape) const {
  const Graph graph = get_root_graph(GraphData::of(input_)).handle();
  const std::string full_name = absl::StrCat(GraphData::of(graph).scope, part(name));
  if (!graph.contains(full_name)) return {};
  if (sharing_scope_count == 0) {
    fail(ErrorCode::already_exists, "'", full_name, "' exists already: give the layer another ",
         "name, or use the same weights under layers::SharedWeights");
  }
  Variable found = graph[full_name];
  if (const TensorType type{dtype_, shape};
      found.kind() != VariableKind::parameter || found.type() != type) {
    fail(ErrorCode::shape_mismatch, "layer '", name_, "' needs a parameter of type ", type,
         ", and so cannot share ", found);
  }
  return found;
}

Variable Layer::parameter(std::string_view name, const Shape& shape,
                          const Initializer& initializer) const {
  if (Variable found = shared(name, shape); found.defined()) return found;
  return input_.graph().parameter(part(name), shape, initializer, dtype_);
}

Variable Layer::state(std::string_view name, const Shape& shape, double value) const {
  if (Variable found = shared(name, shape); found.defined()) return found;
  return input_.graph().state(part(name), Tensor::full(shape, value, dtype_));
}

Variable Layer::result(const Variable& output) const {
  const GraphData& graph = GraphData::of(output);
  return graph.names.contains(absl::StrCat(graph.scope, name_)) ? output : output.named(name_);
}

Variable dense(std::string_view name, const Input& x, std::int64_t width,
               const DenseOptions& options) {
  require_at_least("the width", width, 1);
  const TransactionalLayer layer(name, x);
  const Variable weights =
      Layer(name, x, options.weight_dtype)
          .parameter("weights", {layer.input_size(-1), width}, options.initializer);
  Variable y = matmul(x, weights.dtype() == x.dtype() ? weights : cast(weights, x.dtype()));
  if (options.bias) y += layer.parameter("bias", {width}, init::zeros());
  return layer.result(y);
}

Variable conv(std::string_view name, const Input& x, std::int64_t channels,
              const ConvOptions& options) {
  const TransactionalLayer layer(name, x);
  const Shape shape =
      get_filter_shape(name, x, channels, layer.input_size(channel_axis(options.layout)), options);
  const Variable weights = layer.parameter("weights", shape, options.initializer);
  const auto window = make_op_options<gradgraph::ConvOptions>(options);
  if (!options.bias) return layer.result(gradgraph::conv(x, weights, window));
  const Variable bias = layer.parameter("bias", {channels}, init::zeros());
  return layer.result(gradgraph::conv(x, weights, bias, window));
}

Variable conv_transpose(std::string_view name, const Input& x, std::int64_t channels,
                        const ConvOptions& options) {
  const TransactionalLayer layer(name, x);
  const Shape shape =
      get_filter_shape(name, x, layer.input_size(channel_axis(options.layout)), channels, options);
  const Variable weights = layer.parameter("weights", shape, options.initializer);
  const auto window = make_op_options<ConvTransposeOptions>(options);
  if (!options.bias) return layer.result(gradgraph::conv_transpose(x, weights, window));
  const Variable bias = layer.parameter("bias", {channels}, init::zeros());
  return layer.result(gradgraph::conv_transpose(x, weights, bias, window));
}

Variable embedding(std::string_view name, const Input& ids, std::int64_t count, std::int64_t width,
                   const EmbeddingOptions& options) {
  require_at_least("an embedding's count and width", std::min(count, width), 1);
  const TransactionalLayer layer(name, ids, options.dtype);
  const Initializer initializer =
      options.initializer ? options.initializer : init::variance_scaling({.fan = init::Fan::out});
  return layer.result(
      gradgraph::embedding(layer.parameter("table", {count, width}, initializer), ids));
}

Variable batch_norm(std::string_view name, const Input& x, const NormOptions& options) {
  const TransactionalLayer layer(name, x);
  const auto [scale, offset] = Affine(layer, channel_axis(options.layout));
  return layer.result(
      gradgraph::batch_norm(x, scale, offset,
                            {.running_mean = layer.state("mean", scale.shape(), 0),
                             .running_variance = layer.state("variance", scale.shape(), 1),
                             .update_rate = options.update_rate,
                             .epsilon = options.epsilon,
                             .layout = options.layout}));
}

Variable layer_norm(std::string_view name, const Input& x, const NormOptions& options) {
  const TransactionalLayer layer(name, x);
  const auto [scale, offset] = Affine(layer, -1);
  return layer.result(gradgraph::layer_norm(x, scale, offset, {.epsilon = options.epsilon}));
}

Variable rms_norm(std::string_view name, const Input& x, const NormOptions& options) {
  const TransactionalLayer layer(name, x);
  const Variable scale = layer.parameter("scale", {layer.input_size(-1)}, init::ones());
  return layer.result(gradgraph::rms_norm(x, scale, {.epsilon = options.epsilon}));
}

Variable group_norm(std::string_view name, const Input& x, std::int64_t groups,
                    const NormOptions& options) {
  const TransactionalLayer layer(name, x);
  const auto [scale, offset] = Affine(layer, channel_axis(options.layout));
  return layer.result(gradgraph::group_norm(
      x, groups, scale, offset, {.epsilon = options.epsilon, .layout = options.layout}));
}

Variable instance_norm(std::string_view name, const Input& x, const NormOptions& options) {
  return group_norm(name, x, Layer(name, x).input_size(channel_axis(options.layout)), options);
}

Variable cached_attention(std::string_view name, const Input& query, const Input& key,
                          const Input& value, const CacheOptions& cache,
                          std::optional<double> scale) {
  require_at_least("the cache's slot_count", cache.slot_count, 1);
  // Narrow floats are computed in f32, so a narrow cache would be converted in every run.
  const DType dtype = is_narrow_float(query.dtype()) ? DType::f32 : query.dtype();
  const TransactionalLayer layer(name, query, dtype);
  // A scatter would count a negative position from the end.
  const Variable slots =
      make("wrap_indices",
           {make_token_positions(key, cache), make_list_constant(key, {cache.slot_count})},
           {{"from_end", false}});
  const auto write_rows = [&](std::string_view part, const Variable& rows) {
    const Layer sizes(name, rows);
    const Variable state = layer.state(
        part, {sizes.input_size(0), sizes.input_size(1), cache.slot_count, sizes.input_size(3)}, 0);
    return assign(state, scatter_update(state, slots, cast(rows, dtype), 2));
  };
  const Variable keys = write_rows("keys", key);
  const Variable values = write_rows("values", value);
  const Variable key_length = cast(cache.position, DType::i64) + axis_size(key, 2);
  const Variable attended = gradgraph::attention(
      cast(query, dtype), keys, values, {.causal = true, .scale = scale, .key_length = key_length});
  return layer.result(cast(attended, query.dtype()));
}

Variable attention(std::string_view name, const Input& x, std::int64_t heads,
                   const AttentionOptions& options) {
  const Variable context = options.context.defined() ? options.context : Variable(x);
  require_sequence(name, x);
  require_sequence(name, context);
  const TransactionalLayer layer(name, x);
  const std::int64_t width = layer.input_size(-1);
  if (heads < 1 || width % heads != 0)
    fail(ErrorCode::shape_mismatch, "layer '", name, "' cannot split ", x, " into ", heads,
         " heads");
  const std::int64_t key_heads = options.key_heads.value_or(heads);
  if (key_heads < 1 || heads % key_heads != 0)
    fail(ErrorCode::invalid_argument, "layer '", name, "': key_heads must divide the ", heads,
         " heads, but is ", key_heads);
  const bool is_cached = options.cache.position.defined() || options.cache.slot_count != 0;
  if (is_cached && (!options.causal || options.context.defined() || options.mask.defined()))
    fail(ErrorCode::invalid_argument, "layer '", name,
         "': a cache needs causal, and takes neither a context nor a mask");

  const auto with_last_axes = [](const Variable& value, const Extents& last) {
    return reshaped(value, concat_extents(extents(value, 0, 2), last));
  };
  const auto project = [&](std::string_view part, const Variable& source, std::int64_t head_count) {
    const Variable projected = dense(layer.part(part), source, head_count * (width / heads));
    return transpose(with_last_axes(projected, {head_count, width / heads}), {0, 2, 1, 3});
  };
  const auto apply_rotary = [&](const Variable& part) {
    if (!options.rotary) return part;
    return rotary_embedding(
        part, {.positions = is_cached ? make_token_positions(part, options.cache) : Variable()});
  };
  const Variable query = apply_rotary(project("query", x, heads));
  const Variable key = apply_rotary(project("key", context, key_heads));
  const Variable value = project("value", context, key_heads);
  const Variable attended =
      is_cached ? cached_attention(layer.part("cache"), query, key, value, options.cache)
                : gradgraph::attention(query, key, value,
                                       {.mask = options.mask, .causal = options.causal});
  const Variable merged = with_last_axes(transpose(attended, {0, 2, 1, 3}), {width});
  return layer.result(dense(layer.part("output"), merged, width));
}

LstmResult lstm(std::string_view name, const Input& x, std::int64_t width,
                const LstmOptions& options) {
  require_sequence(name, x);
  const TransactionalLayer layer(name, x);
  const auto [input_weights, hidden_weights] = Gates(layer, width, 4);
  Tensor bias = Tensor::zeros({4 * width});
  std::ranges::fill(bias.mutable_values<float>().subspan(width, width), 1.0F);
  LstmResult result =
      gradgraph::lstm(swap_time_and_batch(x), input_weights, hidden_weights,
                      layer.parameter("bias", bias.shape(), init::from(bias)), options);
  result.outputs = layer.result(swap_time_and_batch(result.outputs));
  return result;
}

RecurrentResult gru(std::string_view name, const Input& x, std::int64_t width, GruOptions options) {
  require_sequence(name, x);
  const TransactionalLayer layer(name, x);
  const auto [input_weights, hidden_weights] = Gates(layer, width, 3);
  const Variable bias = layer.parameter("bias", {3 * width}, init::zeros());
  if (!options.hidden_bias.defined())
    options.hidden_bias = layer.parameter("hidden_bias", {3 * width}, init::zeros());
  RecurrentResult result =
      gradgraph::gru(swap_time_and_batch(x), input_weights, hidden_weights, bias, options);
  result.outputs = layer.result(swap_time_and_batch(result.outputs));
  return result;
}

}  // namespace gradgraph::layers
