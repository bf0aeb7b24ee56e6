#include "executor/backends/cpu/kernels/parallel_winograd.h"

#include <cstring>
#include <numeric>

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/winograd.h"

namespace gradgraph::engine {
namespace {

/// Each slice transforms the images again, which costs as much as about six filters do.
constexpr std::int64_t max_slice_width = 64;
constexpr std::int64_t slice_alignment = 16;
/// Each range of pixels transforms the filters again, which costs as much as about six tiles do.
constexpr std::int64_t min_range_tiles = 12;
constexpr std::int64_t tile_side = 4;
constexpr std::int64_t element_bytes = sizeof(float);

class ParallelWinogradKernel final : public Kernel {
 public:
  ParallelWinogradKernel(const ConvShape& shape, const WinogradPartition& partition, bool in_bf16,
                         int threads)
      : output_pixel_bytes_(shape.output_channels * element_bytes) {
    for (const Range pixels : partition.pixel_ranges) {
      for (const Range slice : partition.slices) add_part(shape, pixels, slice, in_bf16);
    }
    threads_ = static_cast<int>(std::min<std::int64_t>(threads, std::ssize(parts_)));
  }

  std::int64_t scratch_bytes() const { return threads_ * (staging_bytes_ + kernel_bytes_); }

  void run(Pointers operands) const override {
    run_in_parallel(threads_, [&](int thread) {
      std::byte* staging = operands[3] + thread * (staging_bytes_ + kernel_bytes_);
      const auto [first, last] = get_partition_range(std::ssize(parts_), thread, threads_);
      for (const Part& part : std::span(parts_).subspan(first, last - first)) {
        const bool is_staged = part.pixel_bytes < output_pixel_bytes_;
        std::byte* output = operands[2] + part.output_offset;
        const std::array pointers{operands[0] + part.input_offset, operands[1] + part.weight_offset,
                                  is_staged ? staging : output, staging + staging_bytes_};
        part.kernel->run(pointers.data());
        for (std::int64_t pixel = 0; is_staged && pixel < part.pixel_count; ++pixel) {
          std::memcpy(output + pixel * output_pixel_bytes_, staging + pixel * part.pixel_bytes,
                      part.pixel_bytes);
        }
      }
    });
  }

 private:
  struct Part {
    KernelPtr kernel;
    std::int64_t input_offset;
    std::int64_t weight_offset;
    std::int64_t output_offset;
    std::int64_t pixel_count;
    std::int64_t pixel_bytes;
  };

  void add_part(ConvShape shape, Range pixels, Range slice, bool in_bf16) {
    auto& [depth, height, width] = shape.window.axes;
    std::int64_t first_input = pixels.begin * shape.window.input_pixels();
    std::int64_t first_output = pixels.begin * shape.window.output_pixels();
    if (shape.batch > 1) {
      shape.batch = pixels.end - pixels.begin;
    } else {
      first_input = restrict_to_outputs(height, pixels).begin * width.input;
      first_output = pixels.begin * width.output;
    }
    shape.output_channels = slice.end - slice.begin;
    KernelWithScratch prepared = simd::prepare_winograd(shape, in_bf16);
    const Part& part = parts_.emplace_back(Part{
        .kernel = std::move(prepared.kernel),
        .input_offset = first_input * shape.input_channels * element_bytes,
        .weight_offset = slice.begin * shape.window.taps() * shape.input_channels * element_bytes,
        .output_offset = first_output * output_pixel_bytes_ + slice.begin * element_bytes,
        .pixel_count = shape.batch * shape.window.output_pixels(),
        .pixel_bytes = shape.output_channels * element_bytes});
    kernel_bytes_ = std::max(kernel_bytes_, round_up(prepared.scratch_bytes, memory_alignment));
    if (part.pixel_bytes < output_pixel_bytes_) {
      staging_bytes_ =
          std::max(staging_bytes_, round_up(part.pixel_count * part.pixel_bytes, memory_alignment));
    }
  }

  std::int64_t output_pixel_bytes_;
  std::vector<Part> parts_;
  int threads_ = 1;
  std::int64_t staging_bytes_ = 0;
  std::int64_t kernel_bytes_ = 0;
};

/// Up to `part_count` ranges that cover [0, count), and begin at multiples of `alignment`.
std::vector<Range> split_range(std::int64_t count, std::int64_t alignment,
                               std::int64_t part_count) {
  const std::int64_t units = divide_up(count, alignment);
  part_count = std::clamp<std::int64_t>(part_count, 1, units);
  std::vector<Range> ranges;
  for (std::int64_t part = 0; part < part_count; ++part) {
    const auto [begin, end] = get_partition_range(units, part, part_count);
    ranges.push_back({begin * alignment, std::min(end * alignment, count)});
  }
  return ranges;
}

}  // namespace

std::optional<WinogradPartition> partition_winograd(const ConvShape& shape, int threads) {
  const auto& [depth, height, width] = shape.window.axes;
  const std::int64_t tile_count =
      shape.batch * divide_up(height.output, tile_side) * divide_up(width.output, tile_side);
  WinogradPartition partition;
  partition.slices = split_range(shape.output_channels, slice_alignment,
                                 divide_up(shape.output_channels, max_slice_width));
  const std::int64_t slice_count = std::ssize(partition.slices);
  const std::int64_t range_count = std::min(threads / std::gcd<std::int64_t>(threads, slice_count),
                                            tile_count / min_range_tiles);
  partition.pixel_ranges = shape.batch > 1 ? split_range(shape.batch, 1, range_count)
                                           : split_range(height.output, tile_side, range_count);
  // Winograd is about twice as fast as oneDNN's direct convolution, which uses every thread.
  if (2 * slice_count * std::ssize(partition.pixel_ranges) <= threads) return std::nullopt;
  return partition;
}

KernelWithScratch prepare_parallel_winograd(const ConvShape& shape,
                                            const WinogradPartition& partition, bool in_bf16,
                                            int threads) {
  return with_scratch(std::make_unique<ParallelWinogradKernel>(shape, partition, in_bf16, threads));
}

Range restrict_to_outputs(WindowAxis& axis, Range outputs) {
  const Range padded{axis.input_index(outputs.begin, 0),
                     axis.input_index(outputs.end - 1, axis.size - 1) + 1};
  const Range inputs{std::max<std::int64_t>(padded.begin, 0), std::min(padded.end, axis.input)};
  axis.input = inputs.end - inputs.begin;
  axis.output = outputs.end - outputs.begin;
  axis.pad_before = inputs.begin - padded.begin;
  axis.pad_after = padded.end - inputs.end;
  return inputs;
}

}  // namespace gradgraph::engine
