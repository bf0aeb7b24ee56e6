#include "ops/fft_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <span>
#include <type_traits>

namespace gradgraph::fourier {
namespace {

/// Radix 4 comes first, so that every later pass has whole vectors of consecutive elements.
constexpr std::array supported_radices{4, 2, 3, 5, 7, 11, 13};
/// Every 64-bit CPU has vectors of this size.
constexpr std::size_t vector_bytes = 16;

/// Empty unless their product is `length`.
std::vector<int> factorize(std::int64_t length, std::span<const int> candidates) {
  std::vector<int> radices;
  for (const int radix : candidates) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : std::vector<int>();
}

/// The smallest length of the form 4 * 2^a * 3^b * 5^c that is at least `min_length`.
std::int64_t find_fast_length(std::int64_t min_length) {
  std::int64_t best = 4 * min_length;
  for (std::int64_t fives = 4; fives < best; fives *= 5) {
    for (std::int64_t threes = fives; threes < best; threes *= 3) {
      std::int64_t length = threes;
      while (length < min_length) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

/// V is a float or a vector of floats.
template <class V>
struct Complex {
  friend Complex operator+(Complex a, Complex b) {
    return {a.real + b.real, a.imaginary + b.imaginary};
  }
  friend Complex operator-(Complex a, Complex b) {
    return {a.real - b.real, a.imaginary - b.imaginary};
  }
  template <class T>
  Complex scale(T factor) const {
    return {real * factor, imaginary * factor};
  }
  template <class T>
  Complex multiply(T other_real, T other_imaginary) const {
    return {real * other_real - imaginary * other_imaginary,
            real * other_imaginary + imaginary * other_real};
  }
  Complex multiply_by_minus_i() const { return {imaginary, -real}; }

  V real;
  V imaginary;
};

template <class V, class T>
V load(const T* source) {
  V value;
  std::memcpy(&value, source, sizeof(V));
  return value;
}

template <class V, class T>
void store(V value, T* destination) {
  std::memcpy(destination, &value, sizeof(V));
}

/// One pass splits each of `stride` interleaved transforms into Radix shorter ones.
template <class T, int Radix>
class Pass {
 public:
  /// The table holds the Radix roots of unity, and then the twiddle factors of each output but the
  /// first.
  Pass(std::int64_t butterfly_count, const T* table_real, const T* table_imaginary)
      : butterfly_count_(butterfly_count),
        twiddle_real_(table_real + Radix),
        twiddle_imaginary_(table_imaginary + Radix) {
    for (int k = 0; k < Radix; ++k) roots_[k] = {table_real[k], table_imaginary[k]};
  }

  [[gnu::flatten, gnu::noinline]] static void run(Pass pass, std::int64_t stride,
                                                  const T* __restrict x_real,
                                                  const T* __restrict x_imaginary,
                                                  T* __restrict y_real, T* __restrict y_imaginary) {
    using Vector [[gnu::vector_size(vector_bytes)]] = T;
    constexpr std::int64_t lanes = vector_bytes / sizeof(T);
    const std::int64_t count = pass.butterfly_count_;
    const auto run_butterfly = [&]<class V>(V, std::int64_t step, std::int64_t index,
                                            std::int64_t offset) {
      Complex<V> values[Radix];
      for (int k = 0; k < Radix; ++k) {
        const std::int64_t source = offset + step * (index + k * count);
        values[k] = {load<V>(x_real + source), load<V>(x_imaginary + source)};
      }
      pass.transform_points(values);
      for (int k = 0; k < Radix; ++k) {
        const std::int64_t twiddle = (k - 1) * count + index;
        const Complex<V> result = k == 0 ? values[0]
                                         : values[k].multiply(pass.twiddle_real_[twiddle],
                                                              pass.twiddle_imaginary_[twiddle]);
        const std::int64_t destination = offset + step * (Radix * index + k);
        store(result.real, y_real + destination);
        store(result.imaginary, y_imaginary + destination);
      }
    };
    if (stride == 1) {  // The compiler vectorizes across butterflies.
      for (std::int64_t index = 0; index < count; ++index) run_butterfly(T{}, 1, index, 0);
      return;
    }
    for (std::int64_t index = 0; index < count; ++index) {
      std::int64_t offset = 0;
      for (; offset + lanes <= stride; offset += lanes)
        run_butterfly(Vector{}, stride, index, offset);
      for (; offset < stride; ++offset) run_butterfly(T{}, stride, index, offset);
    }
  }

 private:
  /// The transform of length Radix, in place.
  template <class V>
  void transform_points(Complex<V> (&x)[Radix]) const {
    if constexpr (Radix == 2) {
      const Complex<V> difference = x[0] - x[1];
      x[0] = x[0] + x[1];
      x[1] = difference;
    } else if constexpr (Radix == 4) {
      const Complex<V> even_sum = x[0] + x[2];
      const Complex<V> even_difference = x[0] - x[2];
      const Complex<V> odd_sum = x[1] + x[3];
      const Complex<V> odd_difference = (x[1] - x[3]).multiply_by_minus_i();
      x[0] = even_sum + odd_sum;
      x[1] = even_difference + odd_difference;
      x[2] = even_sum - odd_sum;
      x[3] = even_difference - odd_difference;
    } else {
      // Points j and Radix - j have conjugate factors, and so have outputs k and Radix - k.
      constexpr int half = Radix / 2;
      const Complex<V> first = x[0];
      Complex<V> sums[half];
      Complex<V> differences[half];
      for (int j = 1; j <= half; ++j) {
        sums[j - 1] = x[j] + x[Radix - j];
        differences[j - 1] = (x[j] - x[Radix - j]).multiply_by_minus_i();
        x[0] = x[0] + sums[j - 1];
      }
      for (int k = 1; k <= half; ++k) {
        Complex<V> even = first + sums[0].scale(roots_[k].real);
        Complex<V> odd = differences[0].scale(roots_[k].imaginary);
        for (int j = 2; j <= half; ++j) {
          even = even + sums[j - 1].scale(roots_[j * k % Radix].real);
          odd = odd + differences[j - 1].scale(roots_[j * k % Radix].imaginary);
        }
        x[k] = even - odd;
        x[Radix - k] = even + odd;
      }
    }
  }

  std::int64_t butterfly_count_;
  const T* twiddle_real_;
  const T* twiddle_imaginary_;
  std::array<Complex<T>, Radix> roots_;
};

/// Calls `action` with `radix` as a compile-time constant.
template <std::size_t Index = 0, class Action>
void dispatch_radix(int radix, const Action& action) {
  if (radix == supported_radices[Index]) {
    action(std::integral_constant<int, supported_radices[Index]>());
  } else if constexpr (Index + 1 < supported_radices.size()) {
    dispatch_radix<Index + 1>(radix, action);
  }
}

template <class T>
void multiply_elements(SplitArray<T> data, const FactorTable<T>& factors) {
  for (std::size_t i = 0; i < factors.real.size(); ++i) {
    const Complex<T> product =
        Complex<T>{data.real[i], data.imaginary[i]}.multiply(factors.real[i], factors.imaginary[i]);
    data.real[i] = product.real;
    data.imaginary[i] = product.imaginary;
  }
}

}  // namespace

template <class T>
void FactorTable<T>::append_root_of_unity(std::int64_t numerator, std::int64_t denominator) {
  const std::int64_t quarter_turns = (4 * numerator + denominator / 2) / denominator;
  const double angle = std::numbers::pi / 2 *
                       static_cast<double>(4 * numerator - quarter_turns * denominator) /
                       static_cast<double>(denominator);
  Complex<double> root{std::cos(angle), -std::sin(angle)};
  for (int turn = 0; turn < quarter_turns % 4; ++turn) root = root.multiply_by_minus_i();
  real.push_back(static_cast<T>(root.real));
  imaginary.push_back(static_cast<T>(root.imaginary));
}

template <class T>
FftPlan<T>::FftPlan(std::int64_t length)
    : length_(length), buffer_length_(length), radices_(factorize(length, supported_radices)) {
  if (length > 1 && radices_.empty()) {
    buffer_length_ = find_fast_length(2 * length - 1);
    radices_ = factorize(buffer_length_, supported_radices);
  }
  for (std::int64_t remaining = buffer_length_; const int radix : radices_) {
    for (int k = 0; k < radix; ++k) twiddles_.append_root_of_unity(k, radix);
    for (int k = 1; k < radix; ++k) {
      for (std::int64_t index = 0; index < remaining / radix; ++index)
        twiddles_.append_root_of_unity(k * index, remaining);
    }
    remaining /= radix;
  }
  if (buffer_length_ != length_) prepare_convolution();
}

template <class T>
void FftPlan<T>::prepare_convolution() {
  FactorTable<T> spare{std::vector<T>(buffer_length_), std::vector<T>(buffer_length_)};
  filter_ = spare;
  const auto scale = static_cast<T>(1 / static_cast<double>(buffer_length_));
  for (std::int64_t j = 0, square = 0; j < length_;
       square = (square + 2 * j++ + 1) % (2 * length_)) {
    chirp_.append_root_of_unity(square, 2 * length_);
    for (const std::int64_t index : {j, (buffer_length_ - j) % buffer_length_}) {
      filter_.real[index] = chirp_.real[j] * scale;
      filter_.imaginary[index] = -chirp_.imaginary[j] * scale;
    }
  }
  SplitArray<T> data{filter_.real.data(), filter_.imaginary.data()};
  SplitArray<T> work{spare.real.data(), spare.imaginary.data()};
  run_passes(data, work);
  if (data.real == spare.real.data()) filter_ = std::move(spare);
}

template <class T>
void FftPlan<T>::run_passes(SplitArray<T>& data, SplitArray<T>& work) const {
  std::int64_t stride = 1;
  std::int64_t butterfly_count = buffer_length_;
  std::int64_t table_offset = 0;
  for (const int radix : radices_) {
    dispatch_radix(radix, [&]<int Radix>(std::integral_constant<int, Radix>) {
      butterfly_count /= Radix;
      Pass<T, Radix>::run(
          {butterfly_count, &twiddles_.real[table_offset], &twiddles_.imaginary[table_offset]},
          stride, data.real, data.imaginary, work.real, work.imaginary);
    });
    std::swap(data, work);
    stride *= radix;
    table_offset += radix + (radix - 1) * butterfly_count;
  }
}

template <class T>
SplitArray<T> FftPlan<T>::transform(SplitArray<T> data, SplitArray<T> work) const {
  if (buffer_length_ == length_) {
    run_passes(data, work);
    return data;
  }
  multiply_elements(data, chirp_);
  for (T* const part : {data.real, data.imaginary})
    std::fill(part + length_, part + buffer_length_, T{0});
  run_passes(data, work);
  multiply_elements(data, filter_);
  data = data.swap_parts();
  run_passes(data, work);
  multiply_elements(data.swap_parts(), chirp_);
  return data.swap_parts();
}

template struct FactorTable<float>;
template struct FactorTable<double>;
template class FftPlan<float>;
template class FftPlan<double>;

}  // namespace gradgraph::fourier
