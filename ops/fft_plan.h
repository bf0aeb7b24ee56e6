// The fast Fourier transform of one length. Not installed.
#pragma once

#include <cstdint>
#include <vector>

namespace gradgraph::fourier {

/// Complex values with their parts in separate arrays, which lets loops over them vectorize.
template <class T>
struct SplitArray {
  /// The forward transform between arrays with swapped parts is the inverse transform.
  SplitArray swap_parts() const { return {imaginary, real}; }

  T* real;
  T* imaginary;
};

/// Complex factors, stored like a SplitArray.
template <class T>
struct FactorTable {
  /// Appends exp(-2 pi i numerator / denominator), which is exact at multiples of a quarter turn.
  void append_root_of_unity(std::int64_t numerator, std::int64_t denominator);

  std::vector<T> real;
  std::vector<T> imaginary;
};

/// Stockham's autosort algorithm if the length has only small prime factors. Otherwise Bluestein's
/// algorithm, which is a convolution of a longer length that has.
template <class T>
class FftPlan {
 public:
  explicit FftPlan(std::int64_t length);

  /// The elements that each array given to `transform` must have room for.
  std::int64_t get_buffer_length() const { return buffer_length_; }
  /// The forward transform of `data`. It overwrites both, and returns the one with the result.
  SplitArray<T> transform(SplitArray<T> data, SplitArray<T> work) const;

 private:
  void prepare_convolution();
  /// Transforms `buffer_length_` elements. It swaps the two, so that `data` has the result.
  void run_passes(SplitArray<T>& data, SplitArray<T>& work) const;

  std::int64_t length_;
  std::int64_t buffer_length_;
  std::vector<int> radices_;
  FactorTable<T> twiddles_;
  /// For Bluestein's algorithm: exp(-pi i j^2 / n), and the spectrum of its conjugate.
  FactorTable<T> chirp_;
  FactorTable<T> filter_;
};

}  // namespace gradgraph::fourier
