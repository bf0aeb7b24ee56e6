#include "executor/backends/cpu/kernels/simd/patch_convolution.h"

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/patch_convolution.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// The scratch area holds a WindowIterator's offsets, and then a block of patches, one per row.
struct PatchLayout {
  explicit PatchLayout(const ConvShape& shape)
      : channels(shape.input_channels / shape.window.groups),
        patch(shape.window.taps() * channels),
        offset_bytes(round_up(shape.window.taps() * size_of(DType::i64), memory_alignment)) {}

  static constexpr std::int64_t block = 96;
  std::int64_t channels;
  std::int64_t patch;
  std::int64_t offset_bytes;
};

template <class T>
class PatchKernel final : public Kernel {
 public:
  explicit PatchKernel(const ConvShape& shape)
      : shape_(shape), layout_(shape), windows_(shape.window) {}

  std::int64_t scratch_bytes() const {
    return layout_.offset_bytes + PatchLayout::block * layout_.patch * size_of(shape_.dtype);
  }

  void run(Pointers operands) const override {
    const ConvDirection direction = shape_.direction;
    const std::int64_t image_size = shape_.window.input_pixels() * shape_.input_channels;
    const std::int64_t result_size = shape_.window.output_pixels() * shape_.output_channels;
    const std::int64_t filters = shape_.output_channels / shape_.window.groups;
    T* images = as<T>(operands[direction == ConvDirection::input_gradient ? 2 : 0]);
    T* weights = as<T>(operands[direction == ConvDirection::weight_gradient ? 2 : 1]);
    T* results = as<T>(operands[direction == ConvDirection::forward          ? 2
                                : direction == ConvDirection::input_gradient ? 0
                                                                             : 1]);
    if (direction == ConvDirection::weight_gradient)
      std::fill_n(weights, layout_.patch * shape_.output_channels, T{0});
    for (std::int64_t image = 0; image < shape_.batch; ++image) {
      if (direction == ConvDirection::input_gradient)
        std::fill_n(images + image * image_size, image_size, T{0});
      for (std::int64_t group = 0; group < shape_.window.groups; ++group) {
        const std::int64_t first_weight =
            group * filters * (direction == ConvDirection::input_gradient ? layout_.patch : 1);
        run_group(images + image * image_size + group * layout_.channels, weights + first_weight,
                  results + image * result_size + group * filters, operands[3]);
      }
    }
  }

 private:
  void run_group(T* image, T* weights, T* results, std::byte* scratch) const {
    const std::int64_t filters = shape_.output_channels / shape_.window.groups;
    const std::int64_t width = shape_.output_channels;
    const std::int64_t pixels = shape_.window.output_pixels();
    const std::int64_t patch = layout_.patch;
    T* patches = as<T>(scratch + layout_.offset_bytes);
    windows_.for_each(as<std::int64_t>(scratch), [&](std::int64_t pixel, std::int64_t origin,
                                                     const std::int64_t* offsets) HWY_ATTR {
      const std::int64_t row = pixel % PatchLayout::block;
      const std::int64_t rows = std::min(PatchLayout::block, pixels - (pixel - row));
      T* block = results + (pixel - row) * width;
      if (shape_.direction == ConvDirection::input_gradient) {
        if (row == 0)
          gemm_.multiply({rows, patch, filters, width, 1, patch, patch}, block, weights, nullptr,
                         patches);
        return transfer_patch<true>(image, origin, offsets, patches + row * patch);
      }
      transfer_patch<false>(image, origin, offsets, patches + row * patch);
      if (row + 1 < rows) return;
      if (shape_.direction == ConvDirection::forward) {
        gemm_.multiply({rows, filters, patch, patch, 1, width, width}, patches, weights, nullptr,
                       block);
      } else {
        gemm_.multiply({patch, filters, rows, 1, patch, width, width, width}, patches, block,
                       weights, weights);
      }
    });
  }

  /// Reads the pixels under a window into a patch, or adds a patch to them.
  template <bool ToImage>
  HWY_INLINE void transfer_patch(T* image, std::int64_t origin, const std::int64_t* offsets,
                                 T* patch) const {
    const Tag<T> d;
    const std::int64_t channels = layout_.channels;
    const std::int64_t width = shape_.input_channels;
    for (const std::int64_t* end = offsets + taps_; offsets < end; ++offsets, patch += channels) {
      const bool is_padding = *offsets == WindowIterator::padding;
      if (ToImage && is_padding) continue;
      T* pixel = is_padding ? nullptr : image + (origin + *offsets) * width;
      for_each_vector<T>(channels, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
        const Vector<T> value = is_padding ? hn::Zero(d) : access.load(d, pixel + i);
        ToImage ? access.store(hn::Add(value, access.load(d, patch + i)), pixel + i)
                : access.store(value, patch + i);
      });
    }
  }

  ConvShape shape_;
  PatchLayout layout_;
  WindowIterator windows_;
  std::int64_t taps_ = shape_.window.taps();
  Gemm gemm_ = get_gemm(dtype_of<T>());
};

KernelWithScratch patch_convolution(const ConvShape& shape) {
  if (shape.dtype == DType::f32) return with_scratch(std::make_unique<PatchKernel<float>>(shape));
  return with_scratch(std::make_unique<PatchKernel<double>>(shape));
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(patch_convolution);

KernelWithScratch prepare_patch_convolution(const ConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(patch_convolution)(shape);
}

}  // namespace gradgraph::engine::simd
#endif
