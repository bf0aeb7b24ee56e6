#include "executor/backends/cpu/kernels/contiguous_loops.h"

#include <algorithm>
#include <cstring>

namespace gradgraph::engine {
namespace {

constexpr std::int64_t broadcast_length = 512;
constexpr std::size_t max_input_count = 3;
using BroadcastBuffer = std::array<std::uint64_t, broadcast_length>;

std::byte* fill_broadcast_buffer(std::byte* element, std::int64_t size, std::int64_t count,
                                 BroadcastBuffer& buffer) {
  std::uint64_t word = 0;
  auto* bytes = reinterpret_cast<std::byte*>(&word);
  for (std::int64_t i = 0; i < 8; ++i) bytes[i] = element[i & (size - 1)];
  std::fill_n(buffer.data(), (count * size + 7) / 8, word);
  return reinterpret_cast<std::byte*>(buffer.data());
}

}  // namespace

KernelPtr make_contiguous_map_kernel(ContiguousLoop run, const Grid& grid,
                                     std::span<const DType> inputs) {
  // For each input that must be broadcast, its element's size.
  std::array<std::int64_t, max_input_count + 1> broadcast_sizes{};
  for (std::size_t i = 0; i < inputs.size(); ++i)
    broadcast_sizes.at(i) =
        grid.column_strides[i] == 0 && grid.columns > 1 ? size_of(inputs[i]) : 0;
  const std::int64_t length = std::ranges::max(broadcast_sizes) > 0
                                  ? std::min(broadcast_length, grid.columns)
                                  : grid.columns;
  return make_kernel([=, count = inputs.size() + 1](Pointers operands) {
    alignas(64) std::array<BroadcastBuffer, max_input_count> buffers;
    std::array<std::byte*, max_input_count + 1> pointers{};
    for (std::int64_t row = 0; row < grid.rows; ++row) {
      for (std::size_t i = 0; i < count; ++i) {
        std::byte* start = operands[i] + row * grid.row_strides[i];
        if (broadcast_sizes[i] == 0) {
          pointers[i] = start;
        } else if (row == 0 || grid.row_strides[i] != 0) {
          pointers[i] = fill_broadcast_buffer(start, broadcast_sizes[i], length, buffers[i]);
        }
      }
      for (std::int64_t remaining = grid.columns; remaining > 0; remaining -= length) {
        run(pointers.data(), std::min(remaining, length));
        for (std::size_t i = 0; i < count; ++i) pointers[i] += length * grid.column_strides[i];
      }
    }
  });
}

KernelPtr make_contiguous_reduce_kernel(Combiner combiner, const Reducer& reducer,
                                        const Grid& grid) {
  return make_kernel(
      [=, along_rows = reducer.along_rows, size = size_of(reducer.dtype)](Pointers operands) {
        for (std::int64_t row = 0; row < grid.rows; ++row) {
          std::byte* values = operands[0] + row * grid.row_strides[0];
          if (along_rows) {
            combiner.fold(std::array{values, operands[1] + row * grid.row_strides[1]}.data(),
                          grid.columns);
          } else if (row == 0) {
            std::memcpy(operands[1], values, grid.columns * size);
          } else {
            combiner.pairs(std::array{operands[1], values, operands[1]}.data(), grid.columns);
          }
        }
      });
}

}  // namespace gradgraph::engine
