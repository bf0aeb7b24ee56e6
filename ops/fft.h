// Discrete Fourier transforms of any length, in O(n log n) time and with NumPy's conventions.
//
// Complex values are floats with a last axis of size 2, as in complex.h. Axes are counted without
// that axis, so the default of -1 is the one before it. The input's rank must be known.
#pragma once

#include <optional>

#include "../graph/graph.h"
#include "../graph/operand.h"

namespace gradgraph {

/// Which direction is divided by the number of points.
enum class FftNormalization : std::uint8_t {
  backward,
  orthonormal,  ///< Both are divided by its square root.
  forward,
};

struct FftOptions {
  /// The transformed axes. For `rfft` and `irfft`, the last one listed holds half of the spectrum.
  Integers axes{-1};
  /// The length of the transform along each of `axes`, to which the input is truncated or padded
  /// with zeros. The default is the input's sizes.
  Integers lengths{};
  FftNormalization normalization = FftNormalization::backward;
};

/// Complex to complex: result[k] is the sum over j of x[j] exp(-2 pi i j k / n).
Variable fft(const Input& x, const FftOptions& options = {});
/// The inverse of `fft`.
Variable ifft(const Input& spectrum, const FftOptions& options = {});
/// The non-negative frequencies of a real signal: [..., n] to [..., n / 2 + 1, 2].
Variable rfft(const Input& signal, const FftOptions& options = {});
/// The inverse of `rfft`: [..., m, 2] to [..., n]. Without `lengths`, n is 2 (m - 1). The imaginary
/// parts at frequency 0 and at the Nyquist frequency are not read.
Variable irfft(const Input& spectrum, const FftOptions& options = {});

struct StftOptions {
  /// The samples from one frame to the next. The default is a quarter of the window.
  std::optional<std::int64_t> hop_length{};
  /// Each windowed frame is padded to this length with zeros at its end.
  std::optional<std::int64_t> fft_length{};
  /// Pads both ends of the signal by reflection, so that frame t is centered on sample
  /// t * hop_length. The window's size must be known.
  bool center = false;
};

/// The short-time Fourier transform: the `rfft` of each complete frame of a real signal, multiplied
/// by the rank-1 `window`. It maps [..., samples] to [..., frames, frequencies, 2].
Variable stft(const Input& signal, const Input& window, const StftOptions& options = {});

/// The periodic Hann window, sin(pi j / length)^2.
Variable hann_window(const Graph& graph, std::int64_t length, DType dtype = DType::f32,
                     const CallSite& site = {});

}  // namespace gradgraph
