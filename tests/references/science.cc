#include "references.h"

namespace references {
namespace {

References get_fourier_references() {
  const Sample complex = make_floats({2, 3, 2}, {{512, 1024, 2}});
  const Sample other_complex = make_floats({2, 3, 2}, {{512, 1024, 2}}, 0.5, 2);
  const Sample signals = make_floats({2, 4}, large_matrix);
  const Sample spectra = make_floats({2, 3, 2}, {{1024, 513, 2}});
  return {
      {"fft", {complex}, "T.view_as_real(T.fft.fft(T.view_as_complex(a)))", CALL(fft(a)), rows},
      {"ifft",
       {complex},
       "T.view_as_real(T.fft.ifft2(T.view_as_complex(a), norm='ortho'))",
       CALL(ifft(a, {.axes = {0, 1}, .normalization = FftNormalization::orthonormal}))},
      {"rfft", {signals}, "T.view_as_real(T.fft.rfft(a))", CALL(rfft(a)), rows},
      {"rfft",
       {make_floats({4, 2})},
       "T.view_as_real(T.fft.rfftn(a, (3, 3), (1, 0), 'forward'))",
       CALL(rfft(a, {{1, 0}, {3, 3}, FftNormalization::forward}))},
      {"rfft_gradient", {spectra}, "T.fft.irfft(T.view_as_complex(a))", CALL(irfft(a)), rows},
      {"irfft",
       {make_floats({2, 2, 2})},
       "T.fft.irfft2(T.view_as_complex(a), (3, 5))",
       CALL(irfft(a, {.axes = {0, 1}, .lengths = {3, 5}}))},
      {"stft",
       {make_floats({2, 7}, {{16, 16000}}), make_floats({4}, {{400}})},
       "T.view_as_real(a.stft(len(b), len(b) * 3 // 4, window=b, center=False, "
       "return_complex=True).mT)",
       CALL(stft(a, b, {.hop_length = b.shape()[0].size() > 4 ? 300 : 3})),
       rows},
      {"stft",
       {make_floats({6})},
       "T.view_as_real(a.stft(4, window=T.hann_window(4), return_complex=True).mT)",
       CALL(stft(a, hann_window(a.graph(), 4, a.dtype()), {.center = true}))},
      {"complex_multiply",
       {complex, other_complex},
       "T.view_as_real(T.view_as_complex(a) * T.view_as_complex(b).conj())",
       CALL(complex_multiply(a, complex_conjugate(b))),
       paired_rows},
      {"complex_divide",
       {complex, other_complex},
       "T.view_as_real(T.view_as_complex(a) / T.view_as_complex(b))",
       CALL(complex_divide(a, b)),
       paired_rows},
      {"complex_matmul",
       {make_floats({1, 2, 2}), make_floats({2, 3, 2})},
       "T.view_as_real(T.view_as_complex(a) @ T.view_as_complex(b))",
       CALL(complex_matmul(a, b)),
       rows},
      {"complex_exp",
       {complex},
       "T.view_as_real(T.view_as_complex(a).exp())",
       CALL(complex_exp(a)),
       rows},
      {"complex_abs", {complex}, "T.view_as_complex(a).abs()", CALL(complex_abs(a)), rows},
      {"complex_angle", {complex}, "T.view_as_complex(a).angle()", CALL(complex_angle(a)), rows},
  };
}

References get_function_references() {
  return {
      {"cholesky_solve",
       {make_well_conditioned({2, 3, 3}, {16, 128, 128}), make_floats({3, 2}, {{128, 128}})},
       "T.cholesky_solve(b, a.tril())",
       CALL(cholesky_solve(a, b)),
       rows},
      {"matrix_exp",
       {make_floats({2, 2, 2}, {{64, 32, 32}})},
       "L.matrix_exp(a)",
       CALL(matrix_exp(a)),
       rows},
      {"normal_quantile", {fractions}, "T.special.ndtri(a)", CALL(normal_quantile(a)), rows},
      {"interp",
       {make_floats({2, 3}), make_floats({3})},
       "~np.interp(a, [-1, 0.25, 1.5], b)",
       CALL(interp(a, a.graph().constant(Tensor::from({-1.0, 0.25, 1.5}).cast(a.dtype())), b)),
       rows},
  };
}

}  // namespace

References get_science_references() {
  References all = get_fourier_references();
  std::ranges::move(get_function_references(), std::back_inserter(all));
  return all;
}

}  // namespace references
