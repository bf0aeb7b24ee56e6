// Pooling and its gradients, vectorised over channels.

#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/kernels/window_iterator.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/pool.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// Longer sums are halved, so that their rounding error grows with the logarithm of the length.
constexpr std::int64_t max_sequential_taps = 128;

/// One vector of channels of the pixels under a window.
template <class T, class Access>
struct Taps {
  using V = Vector<T>;

  /// Calls `visit(offset into an image)` for each tap that is not in the padding.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    for (std::int64_t tap = 0; tap < count; ++tap) {
      if (offsets[tap] != WindowIterator::padding) visit(origin + offsets[tap] * channels);
    }
  }

  HWY_INLINE V load(const T* offset) const { return access.load(Tag<T>(), offset); }
  HWY_INLINE void add_to(T* offset, V value) const {
    access.store(is_disjoint ? value : hn::Add(load(offset), value), offset);
  }

  HWY_INLINE V count_valid_taps() const {
    return splat<V>(
        static_cast<double>(count - std::count(offsets, offsets + count, WindowIterator::padding)));
  }

  HWY_INLINE V sum_in_sequence(const T* image) const {
    V sum = splat<V>(0);
    for_each([&](std::int64_t offset)
                 GRADGRAPH_LAMBDA { sum = hn::Add(sum, load(image + offset)); });
    return sum;
  }

  static HWY_NOINLINE V sum_pairwise(const T* image, Taps taps) {
    if (taps.count <= max_sequential_taps) return taps.sum_in_sequence(image);
    Taps rest = taps;
    taps.count /= 2;
    rest.offsets += taps.count;
    rest.count -= taps.count;
    return hn::Add(sum_pairwise(image, taps), sum_pairwise(image, rest));
  }

  HWY_INLINE V find_maximum(const T* image) const {
    V best = splat<V>(-infinity<T>);
    for_each([&](std::int64_t offset)
                 GRADGRAPH_LAMBDA { best = maximum(best, load(image + offset)); });
    return best;
  }

  /// Calls `visit(offset, lanes)` with the lanes in which that tap is the first NaN or maximum.
  template <class Visit>
  HWY_INLINE void for_each_argmax(const T* image, const Visit& visit) const {
    const V best = find_maximum(image);
    auto undecided = hn::Eq(splat<V>(0), splat<V>(0));
    for_each([&](std::int64_t offset) GRADGRAPH_LAMBDA {
      const V value = load(image + offset);
      const auto chosen = hn::And(undecided, hn::Or(hn::Eq(value, best), hn::IsNaN(value)));
      undecided = hn::AndNot(chosen, undecided);
      visit(offset, chosen);
    });
  }

  const std::int64_t* offsets;
  std::int64_t count;
  std::int64_t origin;
  std::int64_t channels;
  /// Whether every pixel is under exactly one window.
  bool is_disjoint;
  Access access;
};

bool partitions_image(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.stride == axis.size && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.output * axis.size == axis.input;
  });
}

/// Calls `body(operands, taps, offset of the output pixel)` for each vector of each window. If it
/// `Scatters`, it adds to an image, which is operand `Inputs`.
template <class T, std::size_t Inputs, bool Scatters, class Body>
KernelPtr make_pool_kernel(const Window& window, std::int64_t batch, std::int64_t channels, Body) {
  return make_kernel([windows = WindowIterator(window), batch, channels,
                      is_disjoint = partitions_image(window)](Pointers operands) HWY_ATTR {
    T* const arrays[] = {as<T>(operands[0]), as<T>(operands[1]), as<T>(operands[Inputs])};
    const std::int64_t input_pixels = windows.window().input_pixels();
    const std::int64_t output_pixels = windows.window().output_pixels();
    const std::int64_t taps = windows.window().taps();
    const std::int64_t width = channels;
    const bool disjoint = is_disjoint;
    for (std::int64_t image = 0; image < batch; ++image) {
      if (Scatters && !disjoint)
        std::fill_n(arrays[Inputs] + image * input_pixels * width, input_pixels * width, T{0});
      windows.for_each(
          as<std::int64_t>(operands[Inputs + 1]),
          [&](std::int64_t pixel, std::int64_t origin, const std::int64_t* offsets) HWY_ATTR {
            for_each_vector<T>(width, [&](std::int64_t channel, auto access) GRADGRAPH_LAMBDA {
              const Taps<T, decltype(access)> window_taps{
                  offsets, taps,     (image * input_pixels + origin) * width + channel,
                  width,   disjoint, access};
              Body()(arrays, window_taps, (image * output_pixels + pixel) * width + channel);
            });
          });
    }
  });
}

template <class T>
KernelPtr pool_as(const Window& window, std::int64_t batch, std::int64_t channels) {
  using V = Vector<T>;
  using Arrays = T* const*;
  if (window.pool_kind == PoolKind::max_pool) {
    return make_pool_kernel<T, 1, false>(
        window, batch, channels,
        [](Arrays arrays, const auto& taps, std::int64_t out)
            GRADGRAPH_LAMBDA { taps.access.store(taps.find_maximum(arrays[0]), arrays[1] + out); });
  }
  if (window.pool_kind == PoolKind::max_pool_gradient) {
    return make_pool_kernel<T, 2, true>(
        window, batch, channels,
        [](Arrays arrays, const auto& taps, std::int64_t out) GRADGRAPH_LAMBDA {
          const V gradient = taps.load(arrays[1] + out);
          taps.for_each_argmax(arrays[0], [&](std::int64_t offset, auto chosen) GRADGRAPH_LAMBDA {
            taps.add_to(arrays[2] + offset, hn::IfThenElseZero(chosen, gradient));
          });
        });
  }
  if (window.pool_kind == PoolKind::max_pool_select) {
    return make_pool_kernel<T, 2, false>(
        window, batch, channels,
        [](Arrays arrays, const auto& taps, std::int64_t out) GRADGRAPH_LAMBDA {
          V value = splat<V>(0);
          taps.for_each_argmax(arrays[0], [&](std::int64_t offset, auto chosen) GRADGRAPH_LAMBDA {
            value = hn::IfThenElse(chosen, taps.load(arrays[1] + offset), value);
          });
          taps.access.store(value, arrays[2] + out);
        });
  }
  if (window.pool_kind == PoolKind::average_pool) {
    return make_pool_kernel<T, 1, false>(
        window, batch, channels,
        [](Arrays arrays, const auto& taps, std::int64_t out) GRADGRAPH_LAMBDA {
          const V sum = taps.count <= max_sequential_taps ? taps.sum_in_sequence(arrays[0])
                                                          : taps.sum_pairwise(arrays[0], taps);
          taps.access.store(hn::Div(sum, taps.count_valid_taps()), arrays[1] + out);
        });
  }
  return make_pool_kernel<T, 1, true>(
      window, batch, channels,
      [](Arrays arrays, const auto& taps, std::int64_t out) GRADGRAPH_LAMBDA {
        const V tap_gradient = hn::Div(taps.load(arrays[0] + out), taps.count_valid_taps());
        taps.for_each([&](std::int64_t offset)
                          GRADGRAPH_LAMBDA { taps.add_to(arrays[1] + offset, tap_gradient); });
      });
}

KernelPtr pool(DType dtype, const Window& window, std::int64_t batch, std::int64_t channels) {
  return dtype == DType::f32 ? pool_as<float>(window, batch, channels)
                             : pool_as<double>(window, batch, channels);
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(pool);

KernelPtr prepare_pool(DType dtype, const Window& window, std::int64_t batch,
                       std::int64_t channels) {
  return HWY_DYNAMIC_DISPATCH(pool)(dtype, window, batch, channels);
}

}  // namespace gradgraph::engine::simd
#endif
