// Fourier transforms and the mel filter bank.

#include "interop/folding.h"
#include "interop/onnx/rules.h"
#include "ops/extent_forms.h"
#include "ops/fft_extents.h"

namespace gradgraph::interop {
namespace {

/// Adds an imaginary part of 0 if the last axis holds only a real part.
Variable to_complex(const Variable& x) {
  const Extent part_count = extent(x, -1);
  if (part_count.known() == 2) return x;
  if (part_count.known().value_or(1) != 1)
    fail(ErrorCode::shape_mismatch, "the last axis of the signal must have size 1 or 2, not ",
         x.shape()[-1]);
  return reshaped(pad_with_value(x, {Margins{0, 2 - part_count}}, make_scalar_like(x, 0)),
                  concat_extents(extents(x, 0, x.shape().rank() - 1), {2}));
}

/// A scalar input that counts samples or frequency bands.
Extent get_length_input(const ForeignNode& node, std::size_t input, std::string_view name) {
  Extent length = to_extents(get_scalar_setting(node, input))[0];
  if (length.known().value_or(1) < 1)
    fail(ErrorCode::invalid_argument, name, " must be at least 1, not ",
         length.known().value_or(0));
  return length;
}

/// The transform of [..., n, 1 or 2]. A one-sided result has the first n / 2 + 1 frequencies.
Variable compute_forward_transform(const Variable& x, bool is_one_sided) {
  if (x.shape()[-1] == 1 && is_one_sided) return rfft(squeeze(x, -1));
  const Variable spectrum = fft(to_complex(x));
  return is_one_sided ? slice_axis(spectrum, -2, 0, extent(x, -2) / 2 + 1) : spectrum;
}

Variable import_dft(ForeignNode& node) {
  const bool is_inverse = node.flag("inverse");
  const bool is_one_sided = node.flag("onesided");
  const auto transform_last_axis = [&](const Variable& x) {
    const bool has_real_result = is_inverse && is_one_sided;
    // A fed axis builds every axis's transform, also where the half spectrum has size 1.
    const Extent default_length =
        has_real_result && x.shape()[-2] != 1 ? (extent(x, -2) - 1) * 2 : extent(x, -2);
    const Extent length = node.has(1) ? get_length_input(node, 1, "dft_length") : default_length;
    if (!is_inverse) return compute_forward_transform(resize_axis(x, -2, length), is_one_sided);
    const Variable spectrum = to_complex(x);
    if (!has_real_result) return ifft(resize_axis(spectrum, -2, length));
    return expand_dims(compute_unnormalized_irfft(spectrum, length) / length.scalar(x, x.dtype()),
                       -1);
  };
  const Variable given_axis =
      node.has(2)
          ? get_scalar_setting(node, 2)
          : node.graph.constant(Tensor::scalar(node.integer("axis", node.version < 20 ? 1 : -2)));
  const int signal_rank = node[0].shape().rank() - 1;
  // A negative axis counts the last one too, which cannot be transformed.
  const Variable axis =
      fold_constant(where(given_axis < 0, given_axis + signal_rank + 1, given_axis));
  return dispatch_on_axis(axis, signal_rank, [&](std::int64_t index) {
    const int signal_axis = normalize_axis(index, signal_rank);
    return move_axis(transform_last_axis(move_axis(node[0], signal_axis, -2)), -2, signal_axis);
  });
}

Variable import_stft(ForeignNode& node) {
  if (!node.has(2) && !node.has(3))
    fail(ErrorCode::invalid_argument, "it needs a window or a frame_length");
  // PyTorch's exporters omit the last axis of a real signal.
  const Variable signal = node[0].shape().rank() == 2 ? expand_dims(node[0], -1) : node[0];
  const Extent frame_length =
      node.has(3) ? get_length_input(node, 3, "frame_length") : extent(node.setting(2), 0);
  const Variable frames = move_axis(extract_frames(move_axis(signal, -1, 0), frame_length,
                                                   get_length_input(node, 1, "frame_step")),
                                    0, -1);
  return compute_forward_transform(node.has(2) ? frames * expand_dims(node.setting(2), -1) : frames,
                                   node.flag("onesided", true));
}

/// Triangular filters whose corners are evenly spaced in mels, and rounded down to frequency bins.
Variable import_mel_weight_matrix(ForeignNode& node) {
  const auto get_f64 = [&](std::size_t input) {
    return cast(get_scalar_setting(node, input), DType::f64);
  };
  const auto to_mels = [](const Variable& hertz) { return log1p(hertz / 700); };
  const Extent filter_count = get_length_input(node, 0, "num_mel_bins");
  const Extent bin_count = get_length_input(node, 1, "dft_length") / 2 + 1;
  const Variable lowest = to_mels(get_f64(3));
  const Variable spacing = (to_mels(get_f64(4)) - lowest) / (get_f64(0) + 2);
  const auto get_corners = [&](int offset) {
    const Variable mels = lowest + spacing * cast(iota(lowest, filter_count) + offset, DType::f64);
    return floor((get_f64(1) + 1) * 700 * expm1(mels) / get_f64(2));
  };
  const Variable starts = get_corners(0);
  const Variable peaks = get_corners(1);
  const Variable ends = get_corners(2);
  const Variable bins = expand_dims(cast(iota(lowest, bin_count), DType::f64), 1);
  const Variable slopes = where(bins < peaks, (bins - starts) / maximum(peaks - starts, 1),
                                (ends - bins) / maximum(ends - peaks, 1));
  return cast(where(bins == peaks, 1, maximum(slopes, 0)),
              convert_onnx_dtype(node.integer("output_datatype", 1)));
}

}  // namespace

void add_onnx_spectral_rules(RuleTable& table) {
  table.add("DFT", import_dft);
  table.add("STFT", import_stft);
  table.add("MelWeightMatrix", import_mel_weight_matrix);
}

}  // namespace gradgraph::interop
