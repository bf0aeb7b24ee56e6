// Copying examples out of tensors. Not installed.
#pragma once

#include "executor/executor.h"

namespace gradgraph {

/// False for a scalar, which is fed unchanged with every batch.
inline bool has_examples(const Feed& feed) { return feed.value.shape().rank() > 0; }

/// Feeds like `tensors` with storage for `count` examples.
Feeds allocate_rows(const Feeds& tensors, std::int64_t count);

/// Copies these rows of each of `tensors` into the first rows of `batch`, on up to `threads`.
void gather_rows(const Feeds& tensors, std::span<const std::int64_t> rows, Feeds& batch,
                 int threads = 1);

/// Copies a row to the start of each axis of a row of `destination`, which is at least as large.
void copy_padded_row(const Tensor& source, std::int64_t source_row, Tensor& destination,
                     std::int64_t destination_row);

}  // namespace gradgraph
