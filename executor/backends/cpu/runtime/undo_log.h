// Restoring the rows of parameters that a run overwrote before it failed.
#pragma once

#include "executor/backends/cpu/kernels/grid.h"
#include "executor/backends/cpu/kernels/kernel.h"

namespace gradgraph::engine {

/// The log of one run, on the thread that calls its top-level steps. The destructor restores the
/// rows that were saved and not discarded.
class UndoLog {
 public:
  UndoLog();
  ~UndoLog();
  UndoLog(const UndoLog&) = delete;
  UndoLog& operator=(const UndoLog&) = delete;

  /// Operands: a dense table, i64 indices, and the record, which must stay live until it is
  /// discarded.
  static KernelWithScratch prepare_save(const RowSelection& selection, std::int64_t element_bytes);
  static void discard_records();

 private:
  struct Record;

  UndoLog* outer_;
  Record* last_ = nullptr;
};

}  // namespace gradgraph::engine
