#include "ops/fft.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/complex_shape.h"
#include "ops/extent_forms.h"
#include "ops/fft_extents.h"
#include "ops/fft_kernels.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

// Shape rules

void require_length(std::string_view what, std::int64_t length) {
  if (length < 1) fail(ErrorCode::shape_mismatch, what, " must be at least 1, not ", length);
}

Dim count_frequencies(const Dim& length) {
  if (!length.is_known()) return {};
  require_length("the length of a transform", length.size());
  return length.size() / 2 + 1;
}

/// The first input's type, with its last `replaced_count` dimensions replaced by `dims`.
TensorTypes replace_last_dims(const Node& node, int replaced_count,
                              std::initializer_list<Dim> dims) {
  std::vector<Dim> result = node.shape(0).dims();
  result.resize(result.size() - replaced_count);
  result.insert(result.end(), dims);
  return {{common_dtype(node, Accepts::floats, 0, 1), result}};
}

TensorTypes infer_fft(const Node& node) {
  require_complex(node.inputs[0], 1);
  count_frequencies(node.shape(0)[-2]);
  return replace_last_dims(node, 1, {2});
}

TensorTypes infer_rfft(const Node& node) {
  return replace_last_dims(node, 1, {count_frequencies(node.shape(0)[-1]), 2});
}

TensorTypes infer_rfft_gradient(const Node& node) {
  require_complex(node.inputs[0], 1);
  const Dim length = infer_static_size(node, 1);
  merge(node.shape(0)[-2], count_frequencies(length), "the given and the expected frequencies");
  return replace_last_dims(node, 2, {length});
}

// Builders

enum class Signal : std::uint8_t { real, complex };

/// The validated options of one call.
class TransformAxes {
 public:
  TransformAxes(std::string_view function, const Variable& x, Signal signal,
                const FftOptions& options)
      : normalization_(options.normalization) {
    try {
      if (signal == Signal::complex) require_complex(x, 1);
      rank_ = x.shape().rank() - (signal == Signal::complex ? 1 : 0);
      if (options.axes.empty()) fail(ErrorCode::invalid_argument, "axes cannot be empty");
      if (!options.lengths.empty() && options.lengths.size() != options.axes.size())
        fail(ErrorCode::invalid_argument, "lengths ", format_list(options.lengths),
             " must have one entry for each of axes ", format_list(options.axes));
      get_axis_mask(options.axes, rank_);
      for (const std::int64_t length : options.lengths) require_length("each of lengths", length);
    } catch (const Error& error) {
      fail(error.code(), function, "(", x, "): ", error.what());
    }
    for (const std::int64_t axis : options.axes) {
      axes_.push_back(normalize_axis(axis, rank_));
      lengths_.push_back(options.lengths.empty() ? extent(x, axes_.back())
                                                 : Extent(options.lengths[lengths_.size()]));
    }
    has_lengths_ = !options.lengths.empty();
  }

  std::size_t get_count() const { return axes_.size(); }
  /// Without `lengths`, the half spectrum is that of an even length.
  void set_length_from_half_spectrum() {
    if (!has_lengths_) lengths_.back() = (lengths_.back() - 1) * 2;
    require_length("irfft: the length of the signal", lengths_.back().known().value_or(1));
  }

  /// The complex transforms along the first `count` of the axes.
  Variable transform_complex(Variable x, std::size_t count, bool is_inverse) const {
    for (std::size_t i = 0; i < count; ++i)
      x = move_back(make("fft", {move_and_resize(x, i)}, {{"inverse", is_inverse}}), i);
    return x;
  }
  Variable transform_real(const Variable& x) const {
    return move_back(make("rfft", {move_and_resize(x, get_count() - 1)}), get_count() - 1);
  }
  Variable invert_real(const Variable& x) const {
    return move_back(compute_unnormalized_irfft(move_last(x, get_count() - 1), lengths_.back()),
                     get_count() - 1);
  }

  Variable normalize(const Variable& x, bool is_inverse) const {
    if (normalization_ == (is_inverse ? FftNormalization::forward : FftNormalization::backward))
      return x;
    const Variable count = element_count(lengths_).scalar(x, DType::f64);
    const Variable factor =
        normalization_ == FftNormalization::orthonormal ? rsqrt(count) : reciprocal(count);
    const DType dtype = is_narrow_float(x.dtype()) ? DType::f32 : x.dtype();
    return cast(cast(x, dtype) * cast(factor, dtype), x.dtype());
  }

 private:
  Variable move_last(const Variable& x, std::size_t i) const {
    return axes_[i] == rank_ - 1 ? x : move_axis(x, axes_[i], rank_ - 1);
  }
  Variable move_back(const Variable& x, std::size_t i) const {
    return axes_[i] == rank_ - 1 ? x : move_axis(x, rank_ - 1, axes_[i]);
  }
  Variable move_and_resize(const Variable& x, std::size_t i) const {
    return has_lengths_ ? resize_axis(move_last(x, i), rank_ - 1, lengths_[i]) : move_last(x, i);
  }

  FftNormalization normalization_;
  /// Without the axis of the two parts.
  int rank_ = 0;
  Integers axes_;
  Extents lengths_;
  bool has_lengths_ = false;
};

Variable transform_complex(const Variable& x, const FftOptions& options, bool is_inverse) {
  const TransformAxes axes(is_inverse ? "ifft" : "fft", x, Signal::complex, options);
  return axes.normalize(axes.transform_complex(x, axes.get_count(), is_inverse), is_inverse);
}

}  // namespace

void register_fft_ops(OpRegistry& registry) {
  registry.add({
      .name = "fft",
      .attributes = {{"inverse", false}},
      .costly = true,
      .infer = infer_fft,
      .do_diff =
          [](const DiffContext& context) {
            return call_op("fft", context.upstreams,
                           {{"inverse", !context.attribute<bool>("inverse")}});
          },
      .kernel = fourier::transform_complex,
      .batch_rank = make_batch_rank_rule(2),
  });
  registry.add({
      .name = "rfft",
      .costly = true,
      .infer = infer_rfft,
      .do_diff =
          [](const DiffContext& context) {
            return call_op("rfft_gradient",
                           {context.upstream(), get_axis_size(context.inputs[0], -1)});
          },
      .kernel = fourier::transform_real,
      .batch_rank = make_batch_rank_rule(1),
  });
  registry.add({
      .name = "rfft_gradient",  // (half spectrum, length of the signal)
      .min_inputs = 2,
      .first_static_input = 1,
      .costly = true,
      .infer = infer_rfft_gradient,
      .do_diff = [](const DiffContext& context) { return call_op("rfft", context.upstreams); },
      .kernel = fourier::transform_real_adjoint,
      .batch_rank = make_batch_rank_rule(2),
  });
}

Variable resize_axis(const Variable& x, std::int64_t axis, const Extent& length) {
  const Extent size = extent(x, axis);
  if (size.known() && size.known() == length.known()) return x;
  const Extent kept_count = min_extent(size, length);
  Variable kept = slice_axis(x, axis, 0, kept_count);
  if (length.known() && kept_count.known() == length.known()) return kept;
  const int first_axis = normalize_axis(axis, x.shape().rank());
  std::vector<Margins> margins(x.shape().rank() - first_axis, {0, 0});
  margins[0].after = length - kept_count;
  Extents sizes = extents(x);
  sizes[first_axis] = length;
  return reshaped(pad_with_value(kept, margins, make_scalar_like(x, 0)), sizes);
}

Variable compute_unnormalized_irfft(const Variable& spectrum, const Extent& length) {
  // Each frequency also stands for its negative, except for the two that are their own.
  const Extent frequency_count = length / 2 + 1;
  const Variable frequencies = iota(spectrum, frequency_count);
  const Variable is_paired =
      logical_and(frequencies > 0, 2 * frequencies < length.scalar(spectrum));
  const Variable weights = broadcast_to(expand_dims(1 + cast(is_paired, spectrum.dtype()), 1),
                                        make_size_list(spectrum, {frequency_count, 2}));
  return make("rfft_gradient",
              {resize_axis(spectrum, -2, frequency_count) * weights, length.list(spectrum)});
}

// Gathering blocks of one hop copies consecutive samples, and needs few indices.
Variable extract_frames(const Variable& signal, const Extent& frame_length,
                        const Extent& hop_length) {
  const Extents batch = extents(signal, 0, signal.shape().rank() - 1);
  const Extent sample_count = extent(signal, -1);
  const Extent hop = min_extent(hop_length, sample_count + 1);
  const Extent frame_count =
      (sample_count + hop - min_extent(frame_length, sample_count + hop)) / hop;
  const Extent blocks_per_frame = (frame_length + hop - 1) / hop;
  const Extent block_count = frame_count + blocks_per_frame - 1;
  const Variable blocks = reshaped(resize_axis(signal, -1, block_count * hop),
                                   concat_extents(batch, {block_count, hop}));
  const Variable indices =
      expand_dims(iota(signal, frame_count), 1) + iota(signal, blocks_per_frame);
  const Variable frames = reshaped(gather(blocks, indices, -2),
                                   concat_extents(batch, {frame_count, blocks_per_frame * hop}));
  return slice_axis(frames, -1, 0, frame_length);
}

Variable fft(const Input& x, const FftOptions& options) {
  return transform_complex(x, options, false);
}

Variable ifft(const Input& spectrum, const FftOptions& options) {
  return transform_complex(spectrum, options, true);
}

Variable rfft(const Input& signal, const FftOptions& options) {
  const TransformAxes axes("rfft", signal, Signal::real, options);
  return axes.normalize(
      axes.transform_complex(axes.transform_real(signal), axes.get_count() - 1, false), false);
}

Variable irfft(const Input& spectrum, const FftOptions& options) {
  TransformAxes axes("irfft", spectrum, Signal::complex, options);
  axes.set_length_from_half_spectrum();
  return axes.normalize(
      axes.invert_real(axes.transform_complex(spectrum, axes.get_count() - 1, true)), true);
}

Variable stft(const Input& signal, const Input& window, const StftOptions& options) {
  if (!compatible(window.shape(), {Dim()}))
    fail(ErrorCode::shape_mismatch, "stft: the window ", window, " must have rank 1");
  const Extent frame_length = extent(window, 0);
  const std::optional<std::int64_t> known_length = frame_length.known();
  require_length("stft: the window's size", known_length.value_or(1));
  require_length("stft: hop_length", options.hop_length.value_or(1));
  if (options.fft_length && *options.fft_length < known_length.value_or(1))
    fail(ErrorCode::shape_mismatch, "stft: fft_length ", *options.fft_length,
         " is shorter than the window ", window);
  if (options.center && !known_length)
    fail(ErrorCode::shape_mismatch, "stft: with center, the size of the window ", window,
         " must be known");
  const std::int64_t margin = known_length.value_or(0) / 2;
  const Variable padded = options.center
                              ? pad(signal, {PadWidth{margin, margin}}, {.mode = PadMode::reflect})
                              : Variable(signal);
  if ((extent(padded, -1) - frame_length).known().value_or(0) < 0)
    fail(ErrorCode::shape_mismatch, "stft: the signal ", signal, " is shorter than the window ",
         window);
  const Extent hop_length = options.hop_length
                                ? *options.hop_length
                                : frame_length / 4 + 1 - min_extent(frame_length / 4, 1);
  return rfft(extract_frames(padded, frame_length, hop_length) * window,
              {.lengths = options.fft_length ? Integers{*options.fft_length} : Integers()});
}

Variable hann_window(const Graph& graph, std::int64_t length, DType dtype, const CallSite&) {
  require_length("hann_window: length", length);
  if (!is_floating(dtype))
    fail(ErrorCode::dtype_mismatch, "hann_window: dtype must be floating point, not ", dtype);
  const Variable step =
      Graph(graph).constant(Tensor::scalar(std::numbers::pi / static_cast<double>(length)));
  return cast(square(sin(cast(iota(step, length), DType::f64) * step)), dtype);
}

}  // namespace gradgraph
