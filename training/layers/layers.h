// Layers: functions that make their own parameters, under the name they are given.
//
// Parameters take the input's dtype. The result takes the layer's name too, unless that is taken.
// Examples lie along the first axis. Outside a body, a layer that throws leaves no parameter.
#pragma once

#include "../../graph/operand.h"
#include "../../ops/random.h"
#include "../../ops/recurrent.h"
#include "../../ops/window.h"
#include "initializers.h"

namespace gradgraph::layers {

/// While an instance exists, layers on this thread use the parameters that exist under their names.
/// Without it, using a name twice is an error.
class SharedWeights {
 public:
  SharedWeights();
  ~SharedWeights();
  SharedWeights(const SharedWeights&) = delete;
  SharedWeights& operator=(const SharedWeights&) = delete;
};

/// For writing layers: makes parameters under one name, and respects `SharedWeights`.
class Layer {
 public:
  /// Parameters go into the graph of `input`, and take its dtype unless one is given.
  Layer(std::string_view name, const Variable& input, std::optional<DType> dtype = std::nullopt);

  /// The size of one of the input's axes. Throws unless it is static.
  std::int64_t input_size(std::int64_t axis) const;
  /// A trainable parameter, or state that starts as `value`, under "<layer>/<name>".
  Variable parameter(std::string_view name, const Shape& shape,
                     const Initializer& initializer) const;
  Variable state(std::string_view name, const Shape& shape, double value) const;
  /// The name for a layer within this one.
  std::string part(std::string_view name) const;
  /// Gives the layer's result its name.
  Variable result(const Variable& output) const;

 private:
  /// The existing parameter to share, or undefined if it must be created.
  Variable shared(std::string_view name, const Shape& shape) const;

  std::string name_;
  Variable input_;
  DType dtype_;
};

struct DenseOptions {
  bool bias = true;
  Initializer initializer = init::xavier();
  /// The dtype that "weights" is stored in, if not the input's. With bf16, a product with one row
  /// reads half the bytes, and still computes in the input's dtype.
  std::optional<DType> weight_dtype{};
};

/// Maps the last axis to `width`, with "weights" [in, width] and "bias".
Variable dense(std::string_view name, const Input& x, std::int64_t width,
               const DenseOptions& options = {});

struct ConvOptions {
  PerAxis window = 3;
  PerAxis stride = 1;
  Padding padding = Padding::same();
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  Layout layout = Layout::channels_first;
  bool bias = true;
  Initializer initializer = init::he();
};

/// Over one to three spatial axes, with "weights" [channels, in / groups, window...] and "bias".
Variable conv(std::string_view name, const Input& x, std::int64_t channels,
              const ConvOptions& options = {});

/// With the default padding, it multiplies each spatial size by the stride. Its "weights" are
/// [in, channels / groups, window...].
Variable conv_transpose(std::string_view name, const Input& x, std::int64_t channels,
                        const ConvOptions& options = {});

struct EmbeddingOptions {
  DType dtype = DType::f32;
  /// The default is normal with variance 1 / width.
  Initializer initializer{};
};

/// For each integer in `ids`, a row of "table" [count, width].
Variable embedding(std::string_view name, const Input& ids, std::int64_t count, std::int64_t width,
                   const EmbeddingOptions& options = {});

struct NormOptions {
  double epsilon = 1e-5;
  /// Where the channels are, for the norms that have them.
  Layout layout = Layout::channels_first;
  /// The weight of each batch in batch norm's running statistics.
  double update_rate = 0.1;
};

/// With "scale" and "offset", and the running "mean" and "variance" as state.
Variable batch_norm(std::string_view name, const Input& x, const NormOptions& options = {});
/// Over the last axis, with "scale" and "offset".
Variable layer_norm(std::string_view name, const Input& x, const NormOptions& options = {});
/// Over the last axis, with "scale".
Variable rms_norm(std::string_view name, const Input& x, const NormOptions& options = {});
/// Both have a "scale" and an "offset" for each channel.
Variable group_norm(std::string_view name, const Input& x, std::int64_t groups,
                    const NormOptions& options = {});
Variable instance_norm(std::string_view name, const Input& x, const NormOptions& options = {});

/// It has no parameters, so the op is the layer.
using gradgraph::dropout;

struct CacheOptions {
  /// An integer scalar: how many tokens precede those of this run. 0 starts a new sequence.
  Variable position{};
  /// The maximum length of a sequence. A run that would exceed it throws.
  std::int64_t slot_count = 0;
};

/// Causal attention of new tokens over all tokens so far, on [batch, heads, time, depth]. It writes
/// `key` and `value` into the state "keys" and "values" from `cache.position` on, in place. The
/// batch size must be static. The default scale is 1 / sqrt(depth).
Variable cached_attention(std::string_view name, const Input& query, const Input& key,
                          const Input& value, const CacheOptions& cache,
                          std::optional<double> scale = std::nullopt);

struct AttentionOptions {
  /// [batch, keys, features] that keys and values are made from. The default is x itself.
  Variable context{};
  /// As for the op: it broadcasts to [batch, heads, queries, keys].
  Variable mask{};
  bool causal = false;
  /// Applies `rotary_embedding` to the queries and the keys.
  bool rotary = false;
  /// The heads of keys and values, which must divide `heads`. The default is `heads`.
  std::optional<std::int64_t> key_heads{};
  /// With a position, it uses `cached_attention` under the name "cache". That needs `causal`, and
  /// takes neither a context nor a mask.
  CacheOptions cache{};
};

/// Multi-head attention on [batch, time, width], with the dense layers "query", "key", "value" and
/// "output". `heads` must divide the width.
Variable attention(std::string_view name, const Input& x, std::int64_t heads,
                   const AttentionOptions& options = {});

/// On [batch, time, features], and the outputs are [batch, time, width]. It has "input_weights",
/// "hidden_weights" and a "bias" that starts at 1 for the forget gate and 0 elsewhere.
LstmResult lstm(std::string_view name, const Input& x, std::int64_t width,
                const LstmOptions& options = {});
/// Likewise. The bias starts as zeros, and there is a "hidden_bias" too unless the options give
/// one.
RecurrentResult gru(std::string_view name, const Input& x, std::int64_t width,
                    GruOptions options = {});

}  // namespace gradgraph::layers
