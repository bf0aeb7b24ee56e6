// With d a 6x6 tile of the input and g a filter, the 4x4 tile of the output is
//
//   A' [(G g G') * (B' d B)] A
//
// where * is element-wise. Summed over channels, each of its 36 elements is a matmul. The weights'
// gradient uses the transposes of the same maps.

#include "executor/backends/cpu/kernels/simd/winograd.h"

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/backends/cpu/kernels/simd/patch_convolution.h"
#include "executor/backends/cpu/kernels/simd/winograd_guards.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/winograd.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/winograd_maps-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// A batch of images, and how far its tiles are offset up and left.
struct Images {
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  std::int64_t top = 0;
  std::int64_t left = 0;
};

/// 36 matrices with rows of full vectors.
struct Planes {
  Planes(std::int64_t rows, std::int64_t columns)
      // An odd number of cache lines apart, so that the 36 do not fall into one cache set.
      : row(round_up(columns, lanes<float>)),
        plane((divide_up(rows * row, cache_line_elements) | 1) * cache_line_elements) {}

  std::int64_t size() const { return planes * plane; }

  static constexpr std::int64_t cache_line_elements = memory_alignment / sizeof(float);
  std::int64_t row;
  std::int64_t plane;
};

/// One tile's square of pixels, which may reach outside its image.
template <int Side>
struct TileWindow {
  TileWindow(const Images& images, std::int64_t image, std::int64_t y, std::int64_t x)
      : origin(((image * images.height + y) * images.width + x) * images.channels),
        row_stride(images.width * images.channels),
        column_stride(images.channels) {
    const auto inside = [](std::int64_t first, std::int64_t size) {
      return ((1U << std::clamp<std::int64_t>(size - first, 0, Side)) - 1) &
             ~((1U << std::clamp<std::int64_t>(-first, 0, Side)) - 1);
    };
    rows = inside(y, images.height);
    columns = inside(x, images.width);
  }

  bool contains(int row, int column) const {
    return ((rows >> row) & 1) != 0 && ((columns >> column) & 1) != 0;
  }
  std::int64_t at(int row, int column) const {
    return origin + row * row_stride + column * column_stride;
  }

  std::int64_t origin;
  std::int64_t row_stride;
  std::int64_t column_stride;
  unsigned rows = 0;
  unsigned columns = 0;
};

/// In bf16, two terms of a matmul's sum share an element: those of neighbouring vectors of
/// channels, or those of neighbouring tiles.
enum class Pairing : std::uint8_t { none, channels, tiles };

/// The index of a channel or a tile along the depth of a matmul, and how it is stored there.
template <bool IsPaired, std::int64_t GroupSize>
struct Term {
  explicit Term(std::int64_t index)
      : position(IsPaired ? index / (2 * GroupSize) * GroupSize + index % GroupSize : index),
        is_second(index / GroupSize % 2 != 0) {}

  static std::int64_t depth(std::int64_t count) {
    return IsPaired
               ? count / (2 * GroupSize) * GroupSize + std::min(count % (2 * GroupSize), GroupSize)
               : count;
  }

  HWY_INLINE void store(V value, float* to) const {
    const Tag<float> d;
    if constexpr (IsPaired) {
      // Veltkamp's split rounds to 8 bits. What overflows in it is recomputed, like any infinity.
      const Tag<std::uint32_t> bits;
      const auto rounded = hn::BitCast(bits, subtract_scaled(scaled(65537, value), 65536, value));
      value = hn::BitCast(
          d, hn::OrAnd(hn::ShiftRightSame(rounded, is_second ? 0 : 16),
                       hn::BitCast(bits, hn::Load(d, to)), hn::Set(bits, is_second ? 0xFFFF : 0)));
    }
    hn::Store(value, d, to);
  }

  std::int64_t position;
  bool is_second;
};

template <Pairing Pairs>
class WinogradKernel final : public Kernel {
  using Channel = Term<Pairs == Pairing::channels, lanes<float>>;
  using Tile = Term<Pairs == Pairing::tiles, 1>;

 public:
  explicit WinogradKernel(const ConvShape& shape)
      : shape_(shape),
        input_{shape.window.axes[1].input, shape.window.axes[2].input, shape.input_channels,
               shape.window.axes[1].pad_before, shape.window.axes[2].pad_before},
        output_{shape.window.axes[1].output, shape.window.axes[2].output, shape.output_channels},
        tile_rows_(divide_up(output_.height, output_side)),
        tile_columns_(divide_up(output_.width, output_side)),
        tile_count_(shape.batch * tile_rows_ * tile_columns_),
        block_size_(divide_up(tile_count_, divide_up(tile_count_, get_block_size(shape)))),
        channel_block_(get_channel_block()),
        filters_(Channel::depth(channel_block_), output_.channels),
        inputs_(Tile::depth(block_size_), Channel::depth(input_.channels)),
        outputs_(Tile::depth(block_size_), output_.channels),
        fallback_(prepare_patch_convolution(shape)) {}

  std::int64_t scratch_bytes() const {
    return std::max({(filters_.size() + inputs_.size() + outputs_.size()) * size_of(DType::f32),
                     filters_.plane * size_of(DType::f32) + get_repair_scratch_bytes(shape_),
                     fallback_.scratch_bytes});
  }

  void run(Pointers operands) const override {
    auto* filters = as<float>(operands[3]);
    const Scratch scratch{filters, filters + filters_.size(),
                          filters + filters_.size() + inputs_.size()};
    auto direction = &WinogradKernel::forward;
    if (shape_.direction != ConvDirection::forward) direction = &WinogradKernel::weight_gradient;
    if (!(this->*direction)(as<float>(operands[0]), as<float>(operands[1]), as<float>(operands[2]),
                            scratch))
      fallback_.kernel->run(operands);
  }

 private:
  struct Scratch {
    float* filters;
    float* inputs;
    float* outputs;
  };

  /// More tiles reuse the filters better, and fewer keep the planes in cache.
  static std::int64_t get_block_size(const ConvShape& shape) {
    return std::clamp<std::int64_t>(std::min(shape.input_channels, shape.output_channels), 16, 48) *
           (Pairs == Pairing::tiles ? 2 : 1);
  }

  /// Transformed filters that only one block of tiles reads are used while they are in cache.
  std::int64_t get_channel_block() const {
    constexpr std::int64_t cached_channels = 32;
    return shape_.direction == ConvDirection::forward && tile_count_ == block_size_
               ? std::min(cached_channels, input_.channels)
               : input_.channels;
  }

  /// A sum of results is finite only if each of them is.
  static HWY_INLINE bool is_finite(V sum) { return hn::AllTrue(Tag<float>(), hn::IsFinite(sum)); }

  /// Calls `visit(index in the block, square)` for `count` tiles.
  template <int Side, class Visit>
  HWY_INLINE void for_each_tile(const Images& images, std::int64_t first, std::int64_t count,
                                const Visit& visit) const {
    std::int64_t x = first % tile_columns_;
    std::int64_t y = first / tile_columns_ % tile_rows_;
    std::int64_t image = first / tile_columns_ / tile_rows_;
    for (std::int64_t tile = 0; tile < count; ++tile) {
      visit(tile, TileWindow<Side>(images, image, y * output_side - images.top,
                                   x * output_side - images.left));
      if (++x < tile_columns_) continue;
      x = 0;
      y = y + 1 < tile_rows_ ? y + 1 : 0;
      image += y == 0 ? 1 : 0;
    }
  }

  template <class Map>
  HWY_NOINLINE void transform_to_planes(const Images& images, const float* pixels,
                                        std::int64_t first, std::int64_t count, const Planes layout,
                                        float* to) const {
    const Tag<float> d;
    for_each_tile<Map::inputs>(
        images, first, count, [&](std::int64_t tile, const auto window) GRADGRAPH_LAMBDA {
          for_each_vector<float>(
              window.column_stride, [&](std::int64_t channel, auto access) GRADGRAPH_LAMBDA {
                // The next row of tiles may have to come from memory, in more streams than
                // prefetchers follow.
                HWY_UNROLL(16)
                for (int i = 0; i < output_side * output_side; ++i)
                  __builtin_prefetch(
                      pixels + window.at(Map::inputs + i / output_side, i % output_side) + channel,
                      0, 2);
                const Tile row_term(tile);
                const Channel column_term(channel);
                float* next = to + row_term.position * layout.row + column_term.position;
                transform<Map>(
                    [&](int row, int column) GRADGRAPH_LAMBDA {
                      return window.contains(row, column)
                                 ? access.load(d, pixels + window.at(row, column) + channel)
                                 : hn::Zero(d);
                    },
                    [&](int, int, V value) GRADGRAPH_LAMBDA {
                      float* position = std::exchange(next, next + layout.plane);
                      Pairs == Pairing::tiles ? row_term.store(value, position)
                                              : column_term.store(value, position);
                    });
              });
        });
  }

  HWY_NOINLINE bool transform_from_planes(const float* from, std::int64_t first, std::int64_t count,
                                          float* pixels) const {
    const Tag<float> d;
    const Planes layout = outputs_;
    V total = hn::Zero(d);
    for_each_tile<output_side>(
        output_, first, count, [&](std::int64_t tile, const auto window) GRADGRAPH_LAMBDA {
          for_each_vector<float>(
              window.column_stride, [&](std::int64_t channel, auto access) GRADGRAPH_LAMBDA {
                const float* origin = from + tile * layout.row + channel;
                V sum = hn::Zero(d);
                transform<Collect<output_side>>(
                    [&](int row, int column) GRADGRAPH_LAMBDA {
                      return hn::Load(d, origin + (row * side + column) * layout.plane);
                    },
                    [&](int row, int column, V value) GRADGRAPH_LAMBDA {
                      sum = hn::Add(sum, value);
                      if (window.contains(row, column))
                        access.store(value, pixels + window.at(row, column) + channel);
                    });
                total = hn::Add(total, sum);
              });
        });
    return is_finite(total);
  }

  /// Calls `visit(offset in a tap of the weights, offset in a plane, channel, access)` for each
  /// vector.
  template <class Visit>
  HWY_INLINE void for_each_filter(std::int64_t channel_count, const Visit& visit) const {
    for (std::int64_t channel = 0; channel < channel_count; ++channel) {
      for_each_vector<float>(output_.channels, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
        const Channel term(channel);
        visit(channel * output_.channels + i, term.position * filters_.row + i, term, access);
      });
    }
  }

  HWY_NOINLINE void transform_filters(const float* weights, std::int64_t channel_count,
                                      float* filters) const {
    const Tag<float> d;
    const std::int64_t tap = input_.channels * output_.channels;
    const std::int64_t plane = filters_.plane;
    for_each_filter(channel_count, [&](std::int64_t from, std::int64_t to, Channel term,
                                       auto access) GRADGRAPH_LAMBDA {
      transform<Evaluate<filter_side>>(
          [&](int row, int column) GRADGRAPH_LAMBDA {
            return access.load(d, weights + (row * filter_side + column) * tap + from);
          },
          [&](int row, int column, V value) GRADGRAPH_LAMBDA {
            term.store(scaled(filter_scale(row, column), value),
                       filters + (row * side + column) * plane + to);
          });
    });
  }

  bool forward(const float* image, const float* weights, float* result,
               const Scratch& scratch) const {
    if (!may_weights_be_generic(shape_, weights)) return false;
    const std::int64_t tap_size = input_.channels * output_.channels;
    std::int64_t zero_count = 0;
    for (std::int64_t first = 0; first < tile_count_; first += block_size_) {
      const std::int64_t count = std::min(block_size_, tile_count_ - first);
      transform_to_planes<FromInput>(input_, image, first, count, inputs_, scratch.inputs);
      for (std::int64_t channel = 0; channel < input_.channels; channel += channel_block_) {
        const std::int64_t channel_count = std::min(channel_block_, input_.channels - channel);
        const float* block = weights + channel * output_.channels;
        const std::int64_t block_size = channel_count * output_.channels;
        if (first == 0) {
          for (int tap = 0; tap < filter_side * filter_side; ++tap)
            zero_count += count_zero_weights(block + tap * tap_size, block_size);
          if (zero_count > get_max_generic_zero_count(shape_)) return false;
          transform_filters(block, channel_count, scratch.filters);
        }
        const GemmShape gemm_shape{
            count,        outputs_.row, Channel::depth(channel_count), inputs_.row, 1, filters_.row,
            outputs_.row, outputs_.row};
        for (int i = 0; i < planes; ++i) {
          // Each matmul prefetches a quarter of one tap of the next block of weights.
          if (channel + 2 * channel_block_ <= input_.channels) {
            const float* next = block + block_size + i / 4 * tap_size + i % 4 * (block_size / 4);
            for (std::int64_t k = 0; k < block_size / 4; k += Planes::cache_line_elements)
              __builtin_prefetch(next + k, 0, 2);
          }
          float* sum = scratch.outputs + i * outputs_.plane;
          gemm_.multiply(gemm_shape, scratch.inputs + i * inputs_.plane + Channel::depth(channel),
                         scratch.filters + i * filters_.plane, channel > 0 ? sum : nullptr, sum);
        }
      }
      if (!transform_from_planes(scratch.outputs, first, count, result)) return false;
    }
    repair_outputs(shape_, image, weights, result, scratch.filters);
    return true;
  }

  bool weight_gradient(const float* image, const float* gradient, float* result,
                       const Scratch& scratch) const {
    const std::int64_t plane = filters_.plane;
    for (std::int64_t first = 0; first < tile_count_; first += block_size_) {
      const std::int64_t count = std::min(block_size_, tile_count_ - first);
      transform_to_planes<FromInput>(input_, image, first, count, inputs_, scratch.inputs);
      transform_to_planes<Evaluate<output_side>>(output_, gradient, first, count, outputs_,
                                                 scratch.outputs);
      const GemmShape gemm_shape{input_.channels, outputs_.row, Tile::depth(count), 1,
                                 inputs_.row,     outputs_.row, filters_.row,       filters_.row};
      for (int i = 0; i < planes; ++i) {
        float* sum = scratch.filters + i * plane;
        gemm_.multiply(gemm_shape, scratch.inputs + i * inputs_.plane,
                       scratch.outputs + i * outputs_.plane, first > 0 ? sum : nullptr, sum);
      }
    }
    const Tag<float> d;
    const std::int64_t tap = input_.channels * output_.channels;
    V total = hn::Zero(d);
    for_each_filter(input_.channels, [&](std::int64_t to, std::int64_t from, Channel,
                                         auto access) GRADGRAPH_LAMBDA {
      V error_scale = hn::Zero(d);
      transform<Collect<filter_side>>(
          [&](int row, int column) GRADGRAPH_LAMBDA {
            const V sum =
                scaled(filter_scale(row, column),
                       hn::Load(d, scratch.filters + (row * side + column) * plane + from));
            error_scale = hn::Max(error_scale, hn::Abs(sum));
            return sum;
          },
          [&](int row, int column, V value) GRADGRAPH_LAMBDA {
            total = hn::Add(total, value);
            access.store(value, result + (row * filter_side + column) * tap + to);
          });
      hn::Store(error_scale, d, scratch.filters + from);  // The first plane has been read.
    });
    if (!is_finite(total)) return false;
    repair_weight_gradient(shape_, image, gradient, {scratch.filters, filters_.row}, result,
                           scratch.filters + plane);
    return true;
  }

  ConvShape shape_;
  Images input_;
  Images output_;
  std::int64_t tile_rows_;
  std::int64_t tile_columns_;
  std::int64_t tile_count_;
  std::int64_t block_size_;
  std::int64_t channel_block_;
  Planes filters_;
  Planes inputs_;
  Planes outputs_;
  KernelWithScratch fallback_;
  Gemm gemm_ = get_gemm(Pairs == Pairing::none ? DType::f32 : DType::bf16);
};

KernelWithScratch winograd(const ConvShape& shape, [[maybe_unused]] bool in_bf16) {
#if HWY_TARGET == HWY_AVX3
  if (in_bf16 && shape.direction == ConvDirection::forward)
    return with_scratch(std::make_unique<WinogradKernel<Pairing::channels>>(shape));
  if (in_bf16) return with_scratch(std::make_unique<WinogradKernel<Pairing::tiles>>(shape));
#endif
  return with_scratch(std::make_unique<WinogradKernel<Pairing::none>>(shape));
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(winograd);

bool is_winograd_profitable(const ConvShape& shape) {
  const auto& [depth, height, width] = shape.window.axes;
  const auto is_supported = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 && axis.pad_before <= 2 &&
           axis.pad_after <= 2;
  };
  if (shape.dtype != DType::f32 || shape.window.groups != 1 || depth != WindowAxis() ||
      !is_supported(height) || !is_supported(width))
    return false;
  // The transforms must be shared by enough channels and tiles, and the tiles be over half full.
  const std::int64_t tiles = divide_up(height.output, 4) * divide_up(width.output, 4);
  const std::int64_t min_channels = std::min(shape.input_channels, shape.output_channels);
  if (min_channels < 8 || shape.window.output_pixels() <= 8 * tiles) return false;
  if (shape.input_channels * shape.output_channels <= 256 * 256) return shape.batch * tiles >= 12;
  // For large weights the choice ignores the batch, so that all plans share one packed copy. Their
  // gradient would need 36 sums for each pair of channels in memory at once.
  return shape.direction != ConvDirection::weight_gradient && tiles >= 4;
}

bool is_bf16_winograd_profitable(const ConvShape& shape) {
  // Pairs of channels take two vectors of them.
  constexpr std::int64_t min_channels = 24;
  return get_gemm(DType::bf16).multiply != nullptr &&
         (shape.direction == ConvDirection::weight_gradient ||
          shape.input_channels >= min_channels);
}

KernelWithScratch prepare_winograd(const ConvShape& shape, bool in_bf16) {
  return HWY_DYNAMIC_DISPATCH(winograd)(shape, in_bf16);
}

}  // namespace gradgraph::engine::simd
#endif
