#include "executor/backends/cpu/lowering/block_builder.h"

#include <absl/strings/str_cat.h>

#include "executor/backends/cpu/lowering/memory_checks.h"
#include "executor/ir/program.h"
#include "executor/memory/live_ranges.h"
#include "executor/memory/rematerialization.h"

namespace gradgraph::engine {

View BlockBuilder::allocate(DType dtype, const Sizes& shape) {
  list_.buffers.push_back(
      {.bytes = product(shape) * size_of(dtype), .is_run_invariant = in_initialization_});
  return View::dense(static_cast<int>(list_.buffers.size() - 1), dtype, shape);
}

View BlockBuilder::get_thread_scratch(int thread, std::int64_t bytes) {
  const auto [entry, added] =
      thread_scratch_.try_emplace({in_initialization_, thread}, list_.buffers.size());
  if (added) list_.buffers.push_back({.is_shared_scratch = true});
  StepList::Buffer& buffer = list_.buffers[entry->second];
  buffer.bytes = std::max(buffer.bytes, bytes);
  return View::dense(entry->second, DType::u8, {bytes});
}

ValueKey BlockBuilder::get_value_key(const View& view) {
  // Each plan makes its own small constants.
  constexpr std::int64_t max_compared_bytes = 4096;
  const auto [entry, added] = value_keys_.try_emplace(view.buffer);
  if (const std::int64_t slot = list_.buffers[view.buffer].slot; added && slot == arena_slot) {
    entry->second = make_unique_value_key();
  } else if (added) {
    const Binding& binding = bindings_[slot - 1];
    entry->second =
        binding.constant.defined() && binding.constant.byte_count() <= max_compared_bytes
            ? make_value_key(std::string_view(static_cast<const char*>(binding.constant.data()),
                                              binding.constant.byte_count()))
            : make_value_key(binding.address);
  }
  return make_value_key(entry->second, view.dtype, view.offset, view.shape, view.strides);
}

int BlockBuilder::add_slot(Binding binding, bool is_run_invariant) {
  bindings_.push_back(std::move(binding));
  list_.buffers.push_back({.slot = std::ssize(bindings_), .is_run_invariant = is_run_invariant});
  return static_cast<int>(list_.buffers.size() - 1);
}

View BlockBuilder::constant(const Tensor& tensor) {
  if (outer_ != nullptr) return import(outer_->constant(tensor), {}, false);
  const auto [entry, added] = constants_.try_emplace(tensor.data());
  if (added) entry->second = add_slot({.address = get_address(tensor), .constant = tensor}, true);
  return View::dense(entry->second, tensor.dtype(), to_sizes(tensor.shape()));
}

View BlockBuilder::bind(DType dtype, const Sizes& shape, std::byte* address,
                        bool is_run_invariant) {
  return View::dense(add_slot({.address = address}, is_run_invariant), dtype, shape);
}

View BlockBuilder::import(View outer, const LoopStrides& strides, bool is_written) {
  const auto [entry, added] = imports_.try_emplace({outer.buffer, strides.per_iteration});
  if (added) entry->second = add_slot({.outer_buffer = outer.buffer, .strides = strides}, false);
  bindings_[list_.buffers[entry->second].slot - 1].is_written |= is_written;
  outer.buffer = entry->second;
  return outer;
}

bool BlockBuilder::is_loop_invariant(const View& view) const {
  const std::int64_t slot = list_.buffers[view.buffer].slot;
  return outer_ != nullptr && slot != arena_slot && bindings_[slot - 1].strides == LoopStrides() &&
         !bindings_[slot - 1].is_written;
}

bool BlockBuilder::fills_arena_buffer(const View& view) const {
  const StepList::Buffer& buffer = list_.buffers[view.buffer];
  return buffer.slot == arena_slot && buffer.bytes == view.bytes() && view.is_dense();
}

void BlockBuilder::add(StepSpec spec) {
  StepList::Step step{.kernel = kernels_.size(),
                      .in_initialization = in_initialization_,
                      .is_repeatable = spec.is_repeatable};
  for (const View& view : spec.reads) step.operands.push_back({view.buffer, view.offset});
  for (const View& view : spec.writes) {
    step.operands.push_back({view.buffer, view.offset});
    if (!list_.buffers[view.buffer].is_shared_scratch) step.written.push_back(view.buffer);
  }
  for (const int read : spec.modified_read_indices) step.written.push_back(spec.reads[read].buffer);
  if (!spec.writes.empty() && spec.label.bodies.empty())
    spec.label.result = to_string(spec.writes[0]);
  if (!spec.reusable_reads.empty() && fills_arena_buffer(spec.writes[0])) {
    for (const int candidate : spec.reusable_reads) {
      const View& read = spec.reads[candidate];
      bool is_safe = fills_arena_buffer(read) && read.dtype == spec.writes[0].dtype &&
                     read.count() == spec.writes[0].count();
      for (int i = 0; i < std::ssize(spec.reads); ++i) {
        if (spec.reads[i].buffer == read.buffer)
          is_safe &= spec.reads[i] == read && std::ranges::count(spec.reusable_reads, i) > 0;
      }
      if (is_safe) step.reusable.push_back(read.buffer);
    }
  }
  list_.steps.push_back(std::move(step));
  kernels_.push_back({std::move(spec.label), std::move(spec.kernel), spec.is_copy});
}

View BlockBuilder::get_or_create_packed_copy(
    const View& source, std::string_view tag,
    absl::FunctionRef<View(BlockBuilder&, const View&)> make) {
  // Under a tight memory limit, each tile packs its weights anew.
  constexpr std::int64_t min_repacked_bytes = 16 << 10;
  const bool packs_per_tile = options_.rematerialization_fraction > 0.5 && is_tile_ &&
                              outer_->outer_ == nullptr && source.bytes() >= min_repacked_bytes;
  if (is_loop_invariant(source) && !packs_per_tile) {
    View outer = source;
    outer.buffer = bindings_[list_.buffers[source.buffer].slot - 1].outer_buffer;
    return import(outer_->get_or_create_packed_copy(outer, tag, make), {}, false);
  }
  std::pair<View, std::string> key(source,
                                   absl::StrCat(tag, "/", overwrite_counts_[source.buffer]));
  if (const auto found = packed_copies_.find(key); found != packed_copies_.end())
    return found->second;
  const bool was_in_initialization = set_in_initialization(is_run_invariant(source));
  View result = make(*this, source);
  if (in_initialization_)
    set_value_key(result, make_value_key(get_value_key(source), tag, result.shape));
  set_in_initialization(was_in_initialization);
  packed_copies_.emplace(std::move(key), result);
  return result;
}

Schedule BlockBuilder::finish() {
  std::ranges::stable_partition(list_.steps, &StepList::Step::in_initialization);
  std::int64_t invariant_bytes = 0;
  for (const auto& [buffer, bytes] : extract_persistent_buffers(list_, std::ssize(bindings_) + 1)) {
    const auto key = value_keys_.find(buffer);
    bindings_.push_back(
        {.key = key == value_keys_.end() ? make_unique_value_key() : key->second, .bytes = bytes});
    invariant_bytes += bytes;
  }
  if (options_.rematerialization_fraction > 0)
    rematerialize(list_, options_.rematerialization_fraction);
  auto [ranges, alias_roots] = find_live_ranges(list_);
  if (options_.checks_memory) add_memory_checks(list_, kernels_, ranges);
  const ArenaLayout layout = plan_arena(ranges);
  Schedule schedule{.initialization_block = Block{},
                    .main = Block{},
                    .bindings = std::move(bindings_),
                    .arena_bytes = layout.bytes,
                    .peak_live_bytes = layout.peak_live_bytes,
                    .invariant_bytes = invariant_bytes};
  schedule.initialization_block.slot_count = schedule.main.slot_count =
      schedule.bindings.size() + 1;
  for (; !list_.steps.empty(); list_.steps.pop_front()) {
    StepList::Step& step = list_.steps.front();
    const LabeledKernel& kernel = kernels_[step.kernel];
    const bool is_dropped = kernel.is_copy && !step.reusable.empty() &&
                            alias_roots[step.written[0]] == alias_roots[step.reusable[0]];
    if (step.in_initialization) {
      InitializationStep& flow =
          schedule.initialization_steps.emplace_back(InitializationStep{{}, !is_dropped});
      for (const StepList::Operand& operand : step.operands)
        flow.uses.push_back({operand.buffer, list_.buffers[operand.buffer].slot,
                             std::ranges::count(step.written, operand.buffer) > 0});
    }
    if (is_dropped) continue;
    Block& block = step.in_initialization ? schedule.initialization_block : schedule.main;
    for (const StepList::Operand& operand : step.operands) {
      block.addresses.push_back({list_.buffers[operand.buffer].slot,
                                 layout.offsets[alias_roots[operand.buffer]] + operand.offset});
    }
    block.is_repeatable &= step.is_repeatable;
    block.max_operand_count = std::max(block.max_operand_count, step.operands.size());
    block.steps.push_back({kernel.kernel, step.operands.size()});
    block.labels.push_back(kernel.label);
    if (step.is_rematerialized) block.labels.back().name += ", again";
  }
  return schedule;
}

}  // namespace gradgraph::engine
