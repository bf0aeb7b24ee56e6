#include "executor/backends/cpu/runtime/undo_log.h"

#include <cstring>
#include <memory>
#include <span>
#include <utility>

namespace gradgraph::engine {
namespace {

thread_local UndoLog* current_log = nullptr;

}  // namespace

/// The indices follow it in memory, and then the saved rows.
struct UndoLog::Record {
  std::span<std::int64_t> get_indices() {
    return {reinterpret_cast<std::int64_t*>(this + 1), static_cast<std::size_t>(selection.count)};
  }

  /// Calls `visit(row in the table, saved row)` for each selected row.
  template <class Visit>
  void for_each_row(const Visit& visit) {
    auto* saved = reinterpret_cast<std::byte*>(get_indices().data() + selection.count);
    for (std::int64_t part = 0; part < selection.outer; ++part) {
      for (const std::int64_t index : get_indices()) {
        visit(table + (part * selection.rows + index) * row_bytes, saved);
        saved += row_bytes;
      }
    }
  }

  Record* previous;
  std::byte* table;
  RowSelection selection;
  std::int64_t row_bytes;
};

UndoLog::UndoLog() : outer_(std::exchange(current_log, this)) {}

UndoLog::~UndoLog() {
  for (Record* record = last_; record != nullptr; record = record->previous) {
    record->for_each_row(
        [&](std::byte* row, std::byte* saved) { std::memcpy(row, saved, record->row_bytes); });
  }
  current_log = outer_;
}

KernelWithScratch UndoLog::prepare_save(const RowSelection& selection, std::int64_t element_bytes) {
  const std::int64_t row_bytes = selection.inner * element_bytes;
  KernelPtr kernel = make_kernel([selection, row_bytes](Pointers operands) {
    Record* record = std::construct_at(
        as<Record>(operands[2]), Record{current_log->last_, operands[0], selection, row_bytes});
    std::memcpy(record->get_indices().data(), operands[1], record->get_indices().size_bytes());
    record->for_each_row(
        [&](std::byte* row, std::byte* saved) { std::memcpy(saved, row, row_bytes); });
    current_log->last_ = record;
  });
  const std::size_t header_bytes = sizeof(Record) + selection.count * sizeof(std::int64_t);
  return {std::move(kernel),
          static_cast<std::int64_t>(header_bytes) + selection.outer * selection.count * row_bytes};
}

void UndoLog::discard_records() { current_log->last_ = nullptr; }

}  // namespace gradgraph::engine
