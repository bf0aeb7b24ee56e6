#include "executor/backends/cpu/kernels/simd/winograd_guards.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "executor/backends/cpu/kernels/simd/gemm.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/winograd_guards.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/winograd_maps-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

constexpr int tap_count = filter_side * filter_side;
/// Outputs are recomputed in matmuls of this many rows.
constexpr std::int64_t repair_block = 24;

HWY_INLINE float find_max_abs(const float* values, std::int64_t count) {
  const Tag<float> d;
  V largest = hn::Zero(d);
  for_each_group<float>(count, [&]<int Count>(std::int64_t i, auto access) GRADGRAPH_LAMBDA {
    V group = hn::Abs(access.load(d, values + i));
    for (int k = 1; k < Count; ++k)
      group = hn::Max(group, hn::Abs(access.load(d, values + i + k * lanes<float>)));
    largest = hn::Max(largest, group);
  });
  return hn::ReduceMax(d, largest);
}

std::int64_t count_zeros(const float* values, std::int64_t count) {
  const Tag<float> d;
  const Tag<std::int32_t> counts;
  auto total = hn::Zero(counts);
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
    const auto is_zero = hn::Eq(access.pad(access.load(d, values + i), splat<V>(1)), hn::Zero(d));
    total = hn::Sub(total, hn::BitCast(counts, hn::VecFromMask(d, is_zero)));
  });
  return hn::ReduceSum(counts, total);
}

bool check_weights(const ConvShape& shape, const float* weights) {
  const Tag<float> d;
  const std::int64_t filters = shape.output_channels;
  const std::int64_t count = tap_count * shape.input_channels * filters;
  bool has_both_signs = true;
  for_each_vector<float>(filters, [&](std::int64_t filter, auto access) GRADGRAPH_LAMBDA {
    V low = access.pad(hn::Zero(d), splat<V>(-1));
    V high = access.pad(hn::Zero(d), splat<V>(1));
    for (std::int64_t i = filter; i < count; i += filters) {
      low = hn::Min(low, access.load(d, weights + i));
      high = hn::Max(high, access.load(d, weights + i));
      if (hn::AllTrue(d, hn::And(hn::Lt(low, hn::Zero(d)), hn::Gt(high, hn::Zero(d))))) return;
    }
    has_both_signs = false;
  });
  const auto is_coarse = [](float weight) { return std::floor(256 * weight) == 256 * weight; };
  return has_both_signs && !std::all_of(weights, weights + count, is_coarse);
}

class OutputRepair {
 public:
  OutputRepair(const ConvShape& shape, const float* weights, float* scratch)
      : rows_(shape.window.axes[1]),
        columns_(shape.window.axes[2]),
        channels_(shape.input_channels),
        filters_(shape.output_channels),
        weights_(weights),
        patches_(scratch) {}

  void repair_image(const float* image, float* outputs) {
    const float image_max = find_max_abs(image, rows_.input * columns_.input * channels_);
    if (image_max == 0) return;
    for (std::int64_t y = 0; y < rows_.output; y += output_side) {
      for (std::int64_t x = 0; x < columns_.output; x += output_side)
        if (!is_center_large(image, y, x, image_max / max_range)) repair_tile(image, y, x, outputs);
    }
  }

  /// Computes the outputs that are queued.
  void flush() {
    if (queued_ == 0) return;
    const std::int64_t depth = tap_count * channels_;
    float* results = patches_ + repair_block * depth;
    get_gemm(DType::f32)
        .multiply({queued_, filters_, depth, depth, 1, filters_, filters_}, patches_, weights_,
                  nullptr, results);
    for (std::int64_t i = 0; i < queued_; ++i)
      std::copy_n(results + i * filters_, filters_, destinations_[i]);
    queued_ = 0;
  }

 private:
  /// The largest accepted ratio of a tile's largest input to a window's.
  static constexpr float max_range = 64;

  /// The pixel at (y, x) of the padded image, or null in the padding.
  HWY_INLINE const float* find_pixel(const float* image, std::int64_t y, std::int64_t x) const {
    y -= rows_.pad_before;
    x -= columns_.pad_before;
    const bool is_inside = y >= 0 && y < rows_.input && x >= 0 && x < columns_.input;
    return is_inside ? image + (y * columns_.input + x) * channels_ : nullptr;
  }

  /// A quick sufficient test: each window of a tile contains one of its four central pixels, or the
  /// nearest pixel inside the image.
  HWY_INLINE bool is_center_large(const float* image, std::int64_t y, std::int64_t x,
                                  float threshold) const {
    const Tag<float> d;
    for (int i = 0; i < 4; ++i) {
      const std::int64_t row = std::min(rows_.input_index(y, 2 + i / 2), rows_.input - 1);
      const std::int64_t column = std::min(columns_.input_index(x, 2 + i % 2), columns_.input - 1);
      const float* pixel = image + (row * columns_.input + column) * channels_;
      V largest = hn::Zero(d);
      for_each_vector<float>(channels_, [&](std::int64_t k, auto access) GRADGRAPH_LAMBDA {
        largest = hn::Max(largest, hn::Abs(access.load(d, pixel + k)));
      });
      if (hn::AllFalse(d, hn::Gt(largest, hn::Set(d, threshold)))) return false;
    }
    return true;
  }

  void repair_tile(const float* image, std::int64_t y, std::int64_t x, float* outputs) {
    std::array<float, planes> magnitudes;
    for (int i = 0; i < planes; ++i) {
      const float* pixel = find_pixel(image, y + i / side, x + i % side);
      magnitudes[i] = pixel == nullptr ? 0 : find_max_abs(pixel, channels_);
    }
    const float tile_max = find_max_abs(magnitudes.data(), planes);
    for (int row = 0; row < output_side && y + row < rows_.output; ++row) {
      for (int column = 0; column < output_side && x + column < columns_.output; ++column) {
        float window_max = 0;
        for (int tap = 0; tap < tap_count; ++tap) {
          window_max =
              std::max(window_max,
                       magnitudes[(row + tap / filter_side) * side + column + tap % filter_side]);
        }
        if (window_max * max_range >= tile_max) continue;
        float* output = outputs + ((y + row) * columns_.output + x + column) * filters_;
        if (window_max == 0) {
          std::fill_n(output, filters_, 0.0F);
        } else {
          queue_output(image, y + row, x + column, output);
        }
      }
    }
  }

  void queue_output(const float* image, std::int64_t y, std::int64_t x, float* output) {
    float* patch = patches_ + queued_ * tap_count * channels_;
    for (int tap = 0; tap < tap_count; ++tap) {
      const float* pixel = find_pixel(image, y + tap / filter_side, x + tap % filter_side);
      patch = pixel == nullptr ? std::fill_n(patch, channels_, 0.0F)
                               : std::copy_n(pixel, channels_, patch);
    }
    destinations_[queued_++] = output;
    if (queued_ == repair_block) flush();
  }

  WindowAxis rows_;
  WindowAxis columns_;
  std::int64_t channels_;
  std::int64_t filters_;
  const float* weights_;
  float* patches_;
  std::array<float*, repair_block> destinations_{};
  std::int64_t queued_ = 0;
};

void repair_forward(const ConvShape& shape, const float* images, const float* weights,
                    float* outputs, float* scratch) {
  OutputRepair repair(shape, weights, scratch);
  for (std::int64_t i = 0; i < shape.batch; ++i) {
    repair.repair_image(images + i * shape.window.input_pixels() * shape.input_channels,
                        outputs + i * shape.window.output_pixels() * shape.output_channels);
  }
  repair.flush();
}

/// One operand of the weight gradient. Its pixel (y, x) multiplies the other's (y, x) + origin +
/// step * tap, which describes both the input and the upstream gradient.
struct GradientOperand {
  const float* values;
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  std::int64_t origin_y;
  std::int64_t origin_x;
  std::int64_t step;
  /// Of one channel, in the result and in the error scales.
  std::int64_t result_stride;
  std::int64_t scale_stride;
  /// For each channel, the number of its gradients that are far below their scale.
  float* small_counts;
};

class GradientRepair {
 public:
  GradientRepair(const ConvShape& shape, const float* images, const float* upstream,
                 ErrorScales scales, float* gradient, float* scratch)
      : batch_(shape.batch), scales_(scales.values), gradient_(gradient) {
    const WindowAxis& rows = shape.window.axes[1];
    const WindowAxis& columns = shape.window.axes[2];
    input_ = {images,
              rows.input,
              columns.input,
              shape.input_channels,
              rows.pad_before,
              columns.pad_before,
              -1,
              shape.output_channels,
              scales.row_stride,
              scratch};
    upstream_ = {upstream,
                 rows.output,
                 columns.output,
                 shape.output_channels,
                 -rows.pad_before,
                 -columns.pad_before,
                 1,
                 1,
                 1,
                 scratch + shape.input_channels};
    sums_ = upstream_.small_counts + shape.output_channels;
  }

  void run() {
    // The least accurate channels come first. They are usually sparse and so cheap to recompute,
    // and they account for the small gradients of the channels that they are paired with.
    count_small_gradients();
    for (const float max_small_fraction : {1.0F / 2, 1.0F / 4, 1.0F / 16}) {
      if (recompute_channels(input_, upstream_, max_small_fraction)) count_small_gradients();
      if (recompute_channels(upstream_, input_, max_small_fraction)) count_small_gradients();
    }
  }

 private:
  /// As fractions of the error scale. Below the first a gradient has lost ten bits, and the second
  /// bounds the rounding error.
  static constexpr double small_fraction = 0x1p-10;
  static constexpr double noise_fraction = 0x1p-18;

  /// Also sets the gradients that are noise to 0.
  HWY_NOINLINE void count_small_gradients() const {
    const Tag<float> d;
    const std::int64_t filters = upstream_.channels;
    const std::int64_t tap_stride = input_.channels * filters;
    float* const filter_counts = upstream_.small_counts;
    std::fill_n(filter_counts, filters, 0.0F);
    for (std::int64_t channel = 0; channel < input_.channels; ++channel) {
      float* const row = gradient_ + channel * filters;
      const float* const scales = scales_ + channel * input_.scale_stride;
      V channel_count = hn::Zero(d);
      for_each_vector<float>(filters, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
        const V scale = access.load(d, scales + i);
        const V small = scaled(small_fraction, scale);
        V smallest = hn::Abs(access.load(d, row + i));
        HWY_UNROLL(8)
        for (int tap = 1; tap < tap_count; ++tap)
          smallest = hn::Min(smallest, hn::Abs(access.load(d, row + tap * tap_stride + i)));
        if (hn::AllFalse(d, hn::Lt(smallest, small))) return;
        V count = hn::Zero(d);
        for (int tap = 0; tap < tap_count; ++tap) {
          const V value = access.load(d, row + tap * tap_stride + i);
          count = hn::Add(count, hn::IfThenElseZero(hn::Lt(hn::Abs(value), small), splat<V>(1)));
          access.store(
              hn::IfThenZeroElse(hn::Lt(hn::Abs(value), scaled(noise_fraction, scale)), value),
              row + tap * tap_stride + i);
        }
        channel_count = hn::Add(channel_count, count);
        access.store(hn::Add(access.load(d, filter_counts + i), count), filter_counts + i);
      });
      input_.small_counts[channel] = hn::ReduceSum(d, channel_count);
    }
  }

  /// Returns whether it recomputed any channel of `own`.
  bool recompute_channels(const GradientOperand& own, const GradientOperand& other,
                          float max_small_fraction) const {
    const float max_count = max_small_fraction * static_cast<float>(tap_count * other.channels);
    bool has_recomputed = false;
    for (std::int64_t channel = 0; channel < own.channels; ++channel) {
      if (own.small_counts[channel] <= max_count) continue;
      has_recomputed = true;
      sum_channel(own, other, channel);
      for (std::int64_t i = 0; i < other.channels; ++i) {
        scales_[channel * own.scale_stride + i * other.scale_stride] = 0;
        float* result = gradient_ + channel * own.result_stride + i * other.result_stride;
        for (int tap = 0; tap < tap_count; ++tap)
          result[tap * own.channels * other.channels] = sums_[tap * other.channels + i];
      }
    }
    return has_recomputed;
  }

  /// Writes the [tap, other's channel] gradients of one channel to `sums_`, skipping its zeros.
  void sum_channel(const GradientOperand& own, const GradientOperand& other,
                   std::int64_t channel) const {
    std::fill_n(sums_, tap_count * other.channels, 0.0F);
    const float* value = own.values + channel;
    for (std::int64_t image = 0; image < batch_; ++image) {
      const float* pixels = other.values + image * other.height * other.width * other.channels;
      for (std::int64_t y = 0; y < own.height; ++y) {
        for (std::int64_t x = 0; x < own.width; ++x, value += own.channels)
          if (*value != 0)
            add_window(*value, other, pixels, y + own.origin_y, x + own.origin_x, own.step);
      }
    }
  }

  HWY_INLINE void add_window(float factor, const GradientOperand& other, const float* pixels,
                             std::int64_t y, std::int64_t x, std::int64_t step) const {
    const Tag<float> d;
    for (int tap = 0; tap < tap_count; ++tap) {
      const std::int64_t row = y + step * (tap / filter_side);
      const std::int64_t column = x + step * (tap % filter_side);
      if (row < 0 || row >= other.height || column < 0 || column >= other.width) continue;
      const float* pixel = pixels + (row * other.width + column) * other.channels;
      float* sum = sums_ + tap * other.channels;
      for_each_vector<float>(other.channels, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
        access.store(add_scaled(access.load(d, sum + i), factor, access.load(d, pixel + i)),
                     sum + i);
      });
    }
  }

  std::int64_t batch_;
  float* scales_;
  float* gradient_;
  GradientOperand input_{};
  GradientOperand upstream_{};
  float* sums_ = nullptr;
};

void repair_gradient(const ConvShape& shape, const float* images, const float* upstream,
                     ErrorScales scales, float* gradient, float* scratch) {
  GradientRepair(shape, images, upstream, scales, gradient, scratch).run();
}

std::int64_t count_scratch_elements(const ConvShape& shape) {
  return shape.direction == ConvDirection::forward
             ? repair_block * (tap_count * shape.input_channels + shape.output_channels)
             : (tap_count + 1) * (shape.input_channels + shape.output_channels);
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(check_weights);
HWY_EXPORT(count_zeros);
HWY_EXPORT(count_scratch_elements);
HWY_EXPORT(repair_forward);
HWY_EXPORT(repair_gradient);

std::int64_t count_zero_weights(const float* weights, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(count_zeros)(weights, count);
}

bool may_weights_be_generic(const ConvShape& shape, const float* weights) {
  return HWY_DYNAMIC_DISPATCH(check_weights)(shape, weights);
}

std::int64_t get_repair_scratch_bytes(const ConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(count_scratch_elements)(shape) * size_of(DType::f32);
}

void repair_outputs(const ConvShape& shape, const float* images, const float* weights,
                    float* outputs, float* scratch) {
  HWY_DYNAMIC_DISPATCH(repair_forward)(shape, images, weights, outputs, scratch);
}

void repair_weight_gradient(const ConvShape& shape, const float* images, const float* upstream,
                            ErrorScales scales, float* gradient, float* scratch) {
  HWY_DYNAMIC_DISPATCH(repair_gradient)(shape, images, upstream, scales, gradient, scratch);
}

}  // namespace gradgraph::engine::simd
#endif
