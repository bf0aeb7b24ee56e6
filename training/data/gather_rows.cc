#include "training/data/gather_rows.h"

#include <cstring>

#include "base/memory.h"
#include "executor/runtime/threads.h"
#include "training/data/mapped_file.h"

namespace gradgraph {
namespace {

template <class Size>
void copy_rows(const std::byte* source_bytes, std::span<const std::int64_t> rows, Size bytes,
               std::byte* destination) {
  // The hardware prefetcher follows a long row, but cannot predict where the next rows start.
  constexpr std::size_t prefetch_distance = 2;
  const std::int64_t prefetch_bytes =
      bytes > memory_alignment ? std::min<std::int64_t>(bytes, 1024) : 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::int64_t offset = 0; offset < prefetch_bytes && i + prefetch_distance < rows.size();
         offset += memory_alignment)
      __builtin_prefetch(source_bytes + rows[i + prefetch_distance] * bytes + offset, 0, 2);
    std::memcpy(destination, source_bytes + rows[i] * bytes, bytes);
    destination += bytes;
  }
}

/// A memcpy of a compile-time size is one instruction; a library call costs several times more.
template <std::int64_t Bytes = 1>
void copy_rows_by_size(const std::byte* source_bytes, std::span<const std::int64_t> rows,
                       std::int64_t bytes, std::byte* destination) {
  if constexpr (Bytes > 64) {
    copy_rows(source_bytes, rows, bytes, destination);
  } else if (bytes == Bytes) {
    copy_rows(source_bytes, rows, std::integral_constant<std::int64_t, Bytes>(), destination);
  } else {
    copy_rows_by_size<2 * Bytes>(source_bytes, rows, bytes, destination);
  }
}

/// Consecutive rows take one read.
void read_mapped_rows(const MappedFile& file, const std::byte* source_bytes,
                      std::span<const std::int64_t> rows, std::int64_t bytes,
                      std::byte* destination) {
  for (std::size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
    for (++end; end < rows.size() && rows[end] == rows[end - 1] + 1;) ++end;
    file.copy_bytes({source_bytes + rows[begin] * bytes, (end - begin) * bytes},
                    destination + begin * bytes);
  }
  file.require_unmodified();
}

}  // namespace

Feeds allocate_rows(const Feeds& tensors, std::int64_t count) {
  Feeds batch = tensors;
  for (Feed& feed : batch) {
    if (!has_examples(feed)) continue;
    Integers sizes = feed.value.shape().sizes();
    sizes[0] = count;
    feed.value = Tensor::uninitialized(sizes, feed.value.dtype());
  }
  return batch;
}

void gather_rows(const Feeds& tensors, std::span<const std::int64_t> rows, Feeds& batch,
                 int threads) {
  constexpr std::int64_t bytes_per_cycle = 4;  // From main memory.
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& source = tensors[i].value;
    if (!has_examples(tensors[i]) || source.byte_count() == 0) continue;
    const std::int64_t bytes = source.byte_count() / source.shape().dims()[0].size();
    const auto* source_bytes = static_cast<const std::byte*>(source.data());
    auto* destination = static_cast<std::byte*>(batch[i].value.mutable_data());
    if (const MappedFile* const file = MappedFile::find(source)) {
      read_mapped_rows(*file, source_bytes, rows, bytes, destination);
      continue;
    }
    const int thread_count =
        engine::choose_thread_count(threads, bytes * std::ssize(rows) / bytes_per_cycle);
    engine::run_in_parallel(thread_count, [&](int thread_index) {
      const auto [begin, end] =
          engine::get_partition_range(std::ssize(rows), thread_index, thread_count);
      copy_rows_by_size(source_bytes, rows.subspan(begin, end - begin), bytes,
                        destination + begin * bytes);
    });
  }
}

void copy_padded_row(const Tensor& source, std::int64_t source_row, Tensor& destination,
                     std::int64_t destination_row) {
  if (source.element_count() == 0) return;
  const Integers from = source.shape().sizes();
  const Integers to = destination.shape().sizes();
  // The axes from `contiguous_axis` on are one run of bytes in both tensors.
  std::size_t contiguous_axis = from.size();
  std::int64_t run_bytes = source.byte_count() / source.element_count();
  std::int64_t padded_run_bytes = run_bytes;
  while (contiguous_axis > 1 && run_bytes == padded_run_bytes) {
    run_bytes *= from[--contiguous_axis];
    padded_run_bytes *= to[contiguous_axis];
  }
  const std::int64_t row_bytes = source.byte_count() / from[0];
  const auto* input = static_cast<const std::byte*>(source.data()) + source_row * row_bytes;
  auto* output = static_cast<std::byte*>(destination.mutable_data()) +
                 destination_row * (destination.byte_count() / to[0]);
  for (std::int64_t run = 0; run < row_bytes / run_bytes; ++run) {
    std::int64_t offset = 0;
    std::int64_t stride = padded_run_bytes;
    std::int64_t remaining = run;
    for (std::size_t axis = contiguous_axis - 1; axis > 0; --axis) {
      offset += remaining % from[axis] * stride;
      remaining /= from[axis];
      stride *= to[axis];
    }
    std::memcpy(output + offset, input + run * run_bytes, run_bytes);
  }
}

}  // namespace gradgraph
