// Polynomial coefficients for the elementary functions, highest power first.
#pragma once

#include <array>
#include <numbers>

namespace gradgraph::engine::simd {

/// The Taylor series of (exp(x) - 1) / x.
template <std::size_t Terms>
constexpr std::array<double, Terms> expm1_series() {
  std::array<double, Terms> coefficients{};
  double factorial = 1;
  for (std::size_t n = 1; n <= Terms; ++n) {
    factorial *= static_cast<double>(n);
    coefficients[Terms - n] = 1 / factorial;
  }
  return coefficients;
}

/// The Taylor series of erf(x) / x, in powers of x^2.
template <std::size_t Terms>
constexpr std::array<double, Terms> erf_series() {
  std::array<double, Terms> coefficients{};
  double term = 2 * std::numbers::inv_sqrtpi;
  for (std::size_t n = 0; n < Terms; ++n) {
    coefficients[Terms - 1 - n] = term / static_cast<double>(2 * n + 1);
    term /= -static_cast<double>(n + 1);
  }
  return coefficients;
}

/// `ln2_high` has so few digits that its product with any exponent is exact. Beyond `exp_limit`,
/// exp is 0 or infinite. With t = knee / (knee + x), `scaled_erfc` is the Chebyshev fit of
/// exp(x^2) * erfc(x) / t in powers of t - 1/2, up to the x at which erfc underflows.
template <class T>
struct Series;

template <>
struct Series<float> {
  static constexpr double ln2_high = 355.0 / 512;
  static constexpr double ln2_low = std::numbers::ln2 - ln2_high;
  static constexpr double exp_limit = 110;
  static constexpr auto expm1_over_x = expm1_series<7>();
  static constexpr auto erf_over_x = erf_series<6>();
  static constexpr double erfc_knee = 2;
  // The relative error is below 1.3e-7.
  static constexpr std::array<double, 9> scaled_erfc{-0.06001280511, 0.0491142826,  0.09536269595,
                                                     -0.1031574014,  -0.1718533174, 0.1457500491,
                                                     0.5589383426,   0.6871608315,  0.5107913777};
};

template <>
struct Series<double> {
  static constexpr double ln2_high = 0x1.62e42fep-1;
  static constexpr double ln2_low = 1.82063599850414618e-9;
  static constexpr double exp_limit = 750;
  static constexpr auto expm1_over_x = expm1_series<13>();
  static constexpr auto erf_over_x = erf_series<12>();
  static constexpr double erfc_knee = 4;
  // The relative error is below 5e-17.
  static constexpr std::array<double, 22> scaled_erfc{
      0.0017167294190651683,   -0.00394610609231084027, -0.00134442748624496987,
      0.00836918680806393892,  0.00283134192245192597,  -0.0139671049542983885,
      -0.0117233774661873839,  0.0192485271082033132,   0.0386323888531352664,
      -0.00372466413893602583, -0.0905284623294743777,  -0.116493336121337158,
      0.0359627446211026377,   0.391171555859846066,    0.843841706721417293,
      1.22210423869029128,     1.3920874979205832,      1.3234063515103827,
      1.08170766262647164,     0.773208702265244748,    0.488274364540440978,
      0.273998915250122774};
};

}  // namespace gradgraph::engine::simd
