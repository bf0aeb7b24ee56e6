// A real signal of even length is transformed as half as many complex values.

#include "ops/fft_kernels.h"

#include <list>
#include <utility>

#include "base/memory.h"
#include "base/thread_scratch.h"
#include "ops/fft_plan.h"

namespace gradgraph::fourier {
namespace {

/// A thread keeps its latest plan, and earlier ones within both of these limits.
constexpr std::size_t max_cached_plans = 32;
constexpr std::int64_t max_cached_length = 1 << 22;

template <class T>
struct CachedPlan {
  CachedPlan(std::int64_t signal_length, bool is_packed_signal)
      : length(signal_length), is_packed(is_packed_signal), plan(length / (is_packed ? 2 : 1)) {
    for (std::int64_t k = 0; is_packed && k < length / 2; ++k)
      odd_sample_factors.append_root_of_unity(k, length);
  }

  std::int64_t length;
  /// Whether pairs of real samples are packed into one complex value.
  bool is_packed;
  FftPlan<T> plan;
  FactorTable<T> odd_sample_factors;
};

/// Valid until the thread's next call. A cache for each thread needs no lock in each call.
template <class T>
const CachedPlan<T>& get_plan(std::int64_t length, bool is_packed) {
  using Plans = std::list<CachedPlan<T>>;
  // A plain pointer, because the main thread's destructors run before those of static objects.
  thread_local Plans* plans = nullptr;
  if (plans == nullptr) {
    struct Releaser {
      ~Releaser() { delete std::exchange(plans, nullptr); }
    };
    thread_local const Releaser releaser;
    plans = new Plans;
  }
  const auto found = std::ranges::find_if(*plans, [&](const CachedPlan<T>& cached) {
    return cached.length == length && cached.is_packed == is_packed;
  });
  if (found != plans->end()) {
    plans->splice(plans->begin(), *plans, found);
    return plans->front();
  }
  std::int64_t total_length = length;
  std::size_t plan_count = 1;
  plans->remove_if([&](const CachedPlan<T>& cached) {
    total_length += cached.length;
    return ++plan_count > max_cached_plans || total_length > max_cached_length;
  });
  return translate_bad_alloc([&] { return std::cref(plans->emplace_front(length, is_packed)); });
}

/// One transform in the thread's scratch memory.
template <class T>
class Transform {
 public:
  Transform(std::int64_t length, bool is_packed) : cached_(get_plan<T>(length, is_packed)) {
    // The gap keeps the arrays of a power-of-two length in different cache sets.
    constexpr std::int64_t gap = 5 * memory_alignment / sizeof(T);
    const std::int64_t stride = round_up(cached_.plan.get_buffer_length(), gap / 5) + gap;
    T* const scratch = get_thread_scratch_array<T>(4 * stride).data();
    input_ = {scratch, scratch + stride};
    work_ = {scratch + 2 * stride, scratch + 3 * stride};
  }

  const SplitArray<T>& get_input() const { return input_; }
  const FactorTable<T>& get_odd_sample_factors() const { return cached_.odd_sample_factors; }

  SplitArray<T> run(bool is_inverse) const {
    return is_inverse ? cached_.plan.transform(input_.swap_parts(), work_).swap_parts()
                      : cached_.plan.transform(input_, work_);
  }

 private:
  const CachedPlan<T>& cached_;
  SplitArray<T> input_;
  SplitArray<T> work_;
};

template <class T>
void deinterleave(std::span<const T> pairs, SplitArray<T> parts) {
  for (std::size_t i = 0; i < pairs.size() / 2; ++i) {
    parts.real[i] = pairs[2 * i];
    parts.imaginary[i] = pairs[2 * i + 1];
  }
}

template <class T>
void interleave(SplitArray<T> parts, std::span<T> pairs) {
  for (std::size_t i = 0; i < pairs.size() / 2; ++i) {
    pairs[2 * i] = parts.real[i];
    pairs[2 * i + 1] = parts.imaginary[i];
  }
}

template <class T>
void compute_real_spectrum(std::span<const T> signal, std::span<T> spectrum) {
  const std::int64_t half = std::ssize(signal) / 2;
  const bool is_packed = signal.size() % 2 == 0;
  const Transform<T> transform(std::ssize(signal), is_packed);
  if (!is_packed) {
    std::ranges::copy(signal, transform.get_input().real);
    std::fill_n(transform.get_input().imaginary, signal.size(), T{0});
    interleave(transform.run(false), spectrum);
    spectrum[1] = 0;
    return;
  }
  deinterleave(signal, transform.get_input());
  const SplitArray<T> z = transform.run(false);
  const T* const w_real = transform.get_odd_sample_factors().real.data();
  const T* const w_imaginary = transform.get_odd_sample_factors().imaginary.data();
  // z[k] + conj(z[half - k]) is twice the even samples' spectrum, and the difference 2i times the
  // odd samples'.
  for (std::int64_t k = 1; k < half; ++k) {
    const T odd_real = z.imaginary[k] + z.imaginary[half - k];
    const T odd_imaginary = z.real[half - k] - z.real[k];
    spectrum[2 * k] = T{0.5} * (z.real[k] + z.real[half - k] + w_real[k] * odd_real -
                                w_imaginary[k] * odd_imaginary);
    spectrum[2 * k + 1] = T{0.5} * (z.imaginary[k] - z.imaginary[half - k] +
                                    w_real[k] * odd_imaginary + w_imaginary[k] * odd_real);
  }
  spectrum[0] = z.real[0] + z.imaginary[0];
  spectrum[2 * half] = z.real[0] - z.imaginary[0];
  spectrum[1] = spectrum[2 * half + 1] = 0;
}

template <class T>
void compute_real_adjoint(std::span<const T> spectrum, std::span<T> signal) {
  const std::int64_t half = std::ssize(signal) / 2;
  const bool is_packed = signal.size() % 2 == 0;
  const Transform<T> transform(std::ssize(signal), is_packed);
  const SplitArray<T> z = transform.get_input();
  if (!is_packed) {
    deinterleave(spectrum, z);
    z.imaginary[0] = 0;
    for (T* const part : {z.real, z.imaginary}) std::fill_n(part + half + 1, half, T{0});
    std::copy_n(transform.run(true).real, signal.size(), signal.begin());
    return;
  }
  const T* const w_real = transform.get_odd_sample_factors().real.data();
  const T* const w_imaginary = transform.get_odd_sample_factors().imaginary.data();
  for (std::int64_t k = 1; k < half; ++k) {
    const std::int64_t mirror = 2 * (half - k);
    const T odd_real = spectrum[2 * k] - spectrum[mirror];
    const T odd_imaginary = spectrum[2 * k + 1] + spectrum[mirror + 1];
    z.real[k] = T{0.5} * (spectrum[2 * k] + spectrum[mirror] + w_imaginary[k] * odd_real -
                          w_real[k] * odd_imaginary);
    z.imaginary[k] = T{0.5} * (spectrum[2 * k + 1] - spectrum[mirror + 1] + w_real[k] * odd_real +
                               w_imaginary[k] * odd_imaginary);
  }
  z.real[0] = spectrum[0] + spectrum[2 * half];
  z.imaginary[0] = spectrum[0] - spectrum[2 * half];
  interleave(transform.run(true), signal);
}

}  // namespace

void transform_complex(const KernelCall& call) {
  for_floats([]<class T>(const KernelCall& typed, T) {
    const Transform<T> transform(typed.inputs[0].sizes[0], false);
    deinterleave(typed.input<T>(0), transform.get_input());
    interleave(transform.run(typed.attribute<bool>("inverse")), typed.output<T>());
  })(call);
}

void transform_real(const KernelCall& call) {
  for_floats([]<class T>(const KernelCall& typed, T) {
    compute_real_spectrum(typed.input<T>(0), typed.output<T>());
  })(call);
}

void transform_real_adjoint(const KernelCall& call) {
  for_floats([]<class T>(const KernelCall& typed, T) {
    compute_real_adjoint(typed.input<T>(0), typed.output<T>());
  })(call);
}

}  // namespace gradgraph::fourier
