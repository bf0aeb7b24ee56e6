// Steps with the matmuls, norms and losses of networks.

#include "random_graph.h"

namespace gradgraph::random_graphs {
namespace {

Variable resize_to_rank(RandomGraph& g, const Variable& x, int lowest_rank, int highest_rank) {
  if (x.shape().rank() >= lowest_rank && x.shape().rank() <= highest_rank) return x;
  return g.resize_to_shape(x,
                           g.draw_shape(lowest_rank + g.draw_below(highest_rank - lowest_rank + 1),
                                        g.spec().element_limit));
}

/// The largest size of an added axis that keeps `count` elements within the element limit.
std::int64_t get_size_limit(const RandomGraph& g, std::int64_t count, std::int64_t max_size) {
  return std::clamp<std::int64_t>(2 * g.spec().element_limit / std::max<std::int64_t>(count, 1), 1,
                                  max_size);
}

Variable apply_matmul(RandomGraph& g, const Variable& given) {
  const Variable x = resize_to_rank(g, given, 1, 5);
  const bool is_left = x.shape().rank() == 1 || !g.draw_one_in(3);
  const std::int64_t depth = x.shape()[is_left ? -1 : -2].size();
  Integers shape = x.shape().sizes();
  shape.resize(g.draw_one_in(2) ? 0 : std::max(x.shape().rank() - 2, 0));
  for (std::int64_t& size : shape) size = g.draw_one_in(3) ? 1 : size;
  const std::int64_t rows = x.shape().element_count() / std::max<std::int64_t>(depth, 1);
  const std::int64_t width =
      g.draw_size(get_size_limit(g, std::max(rows, depth * Shape(shape).element_count()), 300));
  shape.insert(shape.end(), {is_left ? depth : width, is_left ? width : depth});
  const Variable other = g.draw_operand(g.draw_one_in(10) ? Integers{depth} : shape);
  if (g.draw_one_in(15)) {
    const DType dtype = g.draw_choice({DType::i16, DType::i32, DType::i64});
    const auto to_integers = [&](const Variable& each) { return cast(tanh(each) * 3.3, dtype); };
    return cast(is_left ? matmul(to_integers(x), to_integers(other))
                        : matmul(to_integers(other), to_integers(x)),
                x.dtype()) /
           (depth + 1);
  }
  Variable y = is_left ? matmul(g.hide_shape(x), other) : matmul(other, g.hide_shape(x));
  const Shape result = (is_left ? matmul(x, other) : matmul(other, x)).shape();
  if (g.draw_one_in(2) && result.is_known()) y = y + g.draw_broadcast_operand(result.sizes());
  return depth > 16 ? y / std::sqrt(depth) : y;
}

struct Image {
  Image(RandomGraph& g, const Variable& x, std::int64_t channel_count)
      : layout(g.draw_choice({Layout::channels_first, Layout::channels_last})),
        channels(channel_count) {
    const std::int64_t batch = g.draw_size(get_size_limit(g, 30 * channels, 9));
    const int rank = g.draw_choice({1, 2, 2, 2, 2, 3});
    const auto side = static_cast<std::int64_t>(
        std::pow(get_size_limit(g, 2 * batch * channels, 4000), 1.0 / rank));
    for (int axis = 0; axis < rank; ++axis) sizes.push_back(1 + side - g.draw_below(side / 2 + 1));
    Integers shape = sizes;
    shape.insert(layout == Layout::channels_first ? shape.begin() : shape.end(), channels);
    shape.insert(shape.begin(), batch);
    value = g.hide_shape(g.resize_to_shape(x, shape));
  }

  Layout layout;
  std::int64_t channels;
  Integers sizes;
  Variable value;
};

/// A window that fits the image.
struct Window {
  Window(RandomGraph& g, const Image& image) {
    const bool is_3x3 = g.draw_one_in(2);
    for (const std::int64_t size : image.sizes) {
      dilation.push_back(is_3x3 || !g.draw_one_in(4) ? 1 : 2);
      sizes.push_back(is_3x3 ? 3
                             : 1 + g.draw_below(std::min(4L, (size - 1) / dilation.back() + 1)));
      stride.push_back(is_3x3 ? 1 : 1 + g.draw_below(3));
      padding.push_back(is_3x3 ? 1 : g.draw_below(sizes.back() / 2 + 1));
    }
  }

  Integers sizes;
  Integers stride;
  Integers padding;
  Integers dilation;
};

Variable apply_pooling(RandomGraph& g, const Image& image) {
  const Window window(g, image);
  return g.draw_choice({max_pool, average_pool})(
      image.value, {window.sizes, window.stride, window.padding, window.dilation, image.layout});
}

Variable apply_normalization(RandomGraph& g, const Image& image) {
  const Variable scale = g.draw_operand({image.channels});
  const Variable offset = g.draw_operand({image.channels});
  if (g.draw_one_in(3))
    return instance_norm(image.value, scale, offset, {.epsilon = 0.1, .layout = image.layout});
  return batch_norm(image.value, scale, offset, {.epsilon = 0.1, .layout = image.layout});
}

Variable apply_convolution(RandomGraph& g, const Variable& x) {
  const std::int64_t groups = g.draw_choice({1, 1, 1, 1, 2, 5});
  const std::int64_t max_size = get_size_limit(g, 100 * groups, 40);
  const std::int64_t inputs = 1 + g.draw_below(max_size);
  const std::int64_t outputs = 1 + g.draw_below(max_size);
  Image image(g, x, groups * inputs);
  Window window(g, image);
  const bool is_transposed = g.draw_one_in(5);
  Integers shape = window.sizes;
  shape.insert(shape.begin(),
               {groups * (is_transposed ? inputs : outputs), is_transposed ? outputs : inputs});
  Variable weights = g.draw_operand(shape) / std::sqrt(inputs);
  if (g.spec().has_ambiguous_padding()) {
    weights = where(is_finite(weights), weights, 1);
    for (std::size_t i = 0; i < image.sizes.size(); ++i) {
      if (image.sizes[i] < window.sizes[i]) return x;
      window.padding[i] = 0;
    }
  }
  if (is_transposed) {
    return conv_transpose(image.value, weights,
                          {.stride = window.stride,
                           .dilation = window.dilation,
                           .groups = groups,
                           .layout = image.layout});
  }
  image.channels = groups * outputs;
  image.value = conv(image.value, weights,
                     {window.stride, window.padding, window.dilation, groups, image.layout});
  if (g.draw_one_in(2))
    image.value = bias_add(image.value, g.draw_operand({image.channels}), image.layout);
  if (g.draw_one_in(3)) image.value = apply_normalization(g, image);
  if (g.draw_one_in(2)) image.value = relu(image.value);
  return g.draw_one_in(3) ? max_pool(image.value, {.padding = 1, .layout = image.layout})
                          : image.value;
}

Variable apply_attention(RandomGraph& g, const Variable& x) {
  const std::int64_t depth = 1 + g.draw_below(get_size_limit(g, 40, 40));
  const std::int64_t batch = g.draw_size(2);
  const std::int64_t key_heads = 1 + g.draw_below(2);
  const std::int64_t heads = key_heads * (1 + g.draw_below(2));
  const std::int64_t max_size = get_size_limit(g, batch * heads * depth, 150);
  const std::int64_t queries = g.draw_size(max_size);
  const std::int64_t keys = g.draw_one_in(2) ? queries : g.draw_size(max_size);
  const Variable query = g.hide_shape(g.resize_to_shape(x, {batch, heads, queries, depth}));
  const Variable key = g.draw_operand({batch, key_heads, keys, depth});
  const Variable value = g.draw_operand({batch, key_heads, keys, depth});
  AttentionOptions options{.causal = g.draw_one_in(3)};
  if (g.draw_one_in(2)) options.mask = g.draw_broadcast_operand({batch, heads, queries, keys});
  if (options.mask.defined() && g.draw_one_in(2)) options.mask = options.mask > -0.3;
  return attention(query, key, value, options);
}

Variable apply_recurrent_layer(RandomGraph& g, const Variable& x) {
  const std::int64_t steps = g.draw_size(6);
  const std::int64_t max_size = get_size_limit(g, 100, 40);
  const std::int64_t features = 1 + g.draw_below(max_size);
  const std::int64_t hidden = 1 + g.draw_below(max_size);
  const std::int64_t gates = g.draw_choice({3, 4}) * hidden;
  const Variable sequence =
      g.hide_shape(g.resize_to_shape(x, {steps, g.draw_size(max_size), features}));
  const Variable from_input = g.draw_operand({features, gates});
  const Variable from_hidden = g.add_input({hidden, gates});
  const Variable bias = g.draw_operand({gates});
  if (gates == 3 * hidden)
    return gru(sequence, from_input, from_hidden, bias, {.reverse = g.draw_one_in(2)}).outputs;
  const LstmResult result =
      lstm(sequence, from_input, from_hidden, bias, {.reverse = g.draw_one_in(2)});
  return g.draw_one_in(2) ? result.outputs : result.hidden + result.cell;
}

Variable apply_loss(RandomGraph& g, const Variable& given) {
  const Variable x = resize_to_rank(g, given, 1, 4);
  Integers examples = x.shape().sizes();
  const std::int64_t classes = examples.back();
  examples.pop_back();
  const LossOptions options{g.draw_choice({Reduction::none, Reduction::none, Reduction::mean})};
  if (classes > 0 && g.draw_one_in(2))
    return softmax_cross_entropy(g.hide_shape(x), g.add_indices(examples, classes), options);
  const auto loss =
      g.draw_choice({softmax_cross_entropy, sigmoid_cross_entropy, mean_squared_error});
  return loss(g.hide_shape(x), sigmoid(g.draw_operand(x.shape().sizes())), options);
}

}  // namespace

Steps get_network_steps() {
  Steps steps{
      apply_convolution,
      apply_convolution,
      apply_attention,
      apply_recurrent_layer,
      apply_loss,
      [](RandomGraph& g, const Variable& x) {
        const Image image(g, x, 1 + g.draw_below(get_size_limit(g, 30, 40)));
        return g.draw_one_in(2) ? apply_pooling(g, image) : apply_normalization(g, image);
      },
      [](RandomGraph& g, const Variable& given) {
        const Variable x = resize_to_rank(g, given, 1, 6);
        const auto function = g.draw_choice({softmax, log_softmax});
        return function(g.hide_shape(x), g.draw_axis(x));
      },
      [](RandomGraph& g, const Variable& given) {
        const Variable x = resize_to_rank(g, given, 1, 6);
        const Variable scale = g.draw_operand({x.shape()[-1].size()});
        if (g.draw_one_in(3)) return rms_norm(g.hide_shape(x), scale, {.epsilon = 0.1});
        return layer_norm(g.hide_shape(x), scale, g.draw_operand({x.shape()[-1].size()}),
                          {.epsilon = 0.1});
      },
  };
  steps.insert(steps.end(), 7, apply_matmul);
  return steps;
}

}  // namespace gradgraph::random_graphs
