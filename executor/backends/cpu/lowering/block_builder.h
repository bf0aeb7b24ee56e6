// Collects steps on symbolic buffers, and then gives the buffers addresses.
#pragma once

#include <absl/functional/function_ref.h>

#include "base/hash_map.h"
#include "executor/backends/cpu/runtime/block.h"
#include "executor/ir/view.h"
#include "executor/memory/step_list.h"
#include "executor/runtime/plan_memory.h"
#include "graph/tensor.h"

namespace gradgraph::engine {

using Views = absl::InlinedVector<View, 3>;

struct StepSpec {
  StepLabel label;
  KernelPtr kernel;
  Views reads;
  Views writes;
  /// The reads whose memory the first write may reuse, if this step is their last use.
  absl::InlinedVector<int, 4> reusable_reads{};
  /// A copy is dropped if its source and its destination share memory.
  bool is_copy = false;
  /// The reads that it also writes.
  absl::InlinedVector<int, 4> modified_read_indices{};
  bool is_repeatable = true;
};

/// Options for all blocks of a plan.
struct LoweringOptions {
  /// Whether f32 matmuls and convolutions may round their operands to bf16.
  bool uses_bf16 = false;
  /// As `rematerialize` takes it.
  double rematerialization_fraction = 0;
  bool checks_memory = false;
};

/// The byte strides by which a body's view of an outer buffer advances.
struct LoopStrides {
  std::int64_t per_iteration = 0;
  std::int64_t per_segment = 0;
  std::int64_t per_thread = 0;

  friend bool operator==(const LoopStrides&, const LoopStrides&) = default;
};

/// What a slot is bound to: for a loop's body a buffer outside it, for a plan a tensor.
struct Binding {
  int outer_buffer = -1;
  LoopStrides strides{};
  bool is_written = false;
  /// Null for a feed or a result, which each run supplies.
  std::byte* address = nullptr;
  /// Keeps a constant alive.
  Tensor constant{};
  /// For a result of the initialization block: its identity and size.
  ValueKey key{};
  std::int64_t bytes = -1;
};

/// The data flow of one step of the initialization block, by which only stale values are computed.
struct InitializationStep {
  struct Use {
    int buffer;
    std::int64_t slot;
    bool is_written;
  };

  absl::InlinedVector<Use, 4> uses;
  /// False for a copy that was dropped from the block.
  bool is_in_block;
};

struct Schedule {
  /// The steps that depend only on run-invariant buffers. They run again only when one of them has
  /// changed.
  Block initialization_block;
  Block main;
  /// For slots 1 and up.
  std::vector<Binding> bindings;
  std::int64_t arena_bytes = 0;
  std::int64_t peak_live_bytes = 0;
  std::vector<InitializationStep> initialization_steps{};
  /// The size of the results of the initialization block, which lie outside the arena.
  std::int64_t invariant_bytes = 0;
};

class BlockBuilder {
 public:
  explicit BlockBuilder(int threads, const LoweringOptions& options = {})
      : threads_(threads), options_(options) {}
  /// For a loop's body, where `outer` builds the block around it.
  BlockBuilder(int threads, BlockBuilder* outer, bool is_tile)
      : threads_(threads), options_(outer->options_), outer_(outer), is_tile_(is_tile) {}

  bool uses_bf16() const { return options_.uses_bf16; }
  /// Whether a faster schedule has exceeded the memory limit.
  bool saves_memory() const { return options_.rematerialization_fraction > 0; }

  /// How many threads a step may use.
  int threads() const { return threads_; }
  /// How many threads the plan has, all of which may run this block at once.
  int team_size() const { return outer_ != nullptr ? outer_->team_size() : threads_; }
  /// Whether the block is the body of a tile loop, and so works on what fits a cache.
  bool is_tile() const { return is_tile_; }

  View allocate(DType dtype, const Sizes& shape);
  View scratch(std::int64_t bytes) { return allocate(DType::u8, {bytes}); }
  /// One area for each thread, which all parallel loops share, so that it stays in that core's
  /// cache.
  View get_thread_scratch(int thread, std::int64_t bytes);
  View constant(const Tensor& tensor);
  /// A new slot of a plan. A run-invariant one rarely changes between runs.
  View bind(DType dtype, const Sizes& shape, std::byte* address, bool is_run_invariant);
  /// Makes a view of the outer block visible in this body.
  View import(View outer, const LoopStrides& strides, bool is_written);

  void add(StepSpec spec);

  /// A rearranged copy of `source`, which `make` adds the steps for. It is made once for each tag,
  /// outside every loop in which the source is invariant, and in the initialization block if the
  /// source is run-invariant.
  View get_or_create_packed_copy(const View& source, std::string_view tag,
                                 absl::FunctionRef<View(BlockBuilder&, const View&)> make);
  /// Records that the view's buffer holds a new value, which invalidates its packed copies.
  void record_overwrite(const View& view) { ++overwrite_counts_[view.buffer]; }
  /// Whether a packed copy of this view would be used by many iterations or many runs.
  bool is_reused(const View& view) const {
    return is_run_invariant(view) || is_loop_invariant(view);
  }

  bool is_run_invariant(const View& view) const {
    return list_.buffers[view.buffer].is_run_invariant;
  }
  /// A body has none, though a step in it may read nothing that changes.
  bool has_initialization_block() const { return outer_ == nullptr; }
  /// While set, steps go to the initialization block and new buffers are run-invariant. Returns the
  /// previous setting.
  bool set_in_initialization(bool in_initialization) {
    return std::exchange(in_initialization_, in_initialization);
  }

  /// Identifies the contents of a run-invariant view across plans.
  ValueKey get_value_key(const View& view);
  void set_value_key(const View& view, ValueKey key) { value_keys_[view.buffer] = key; }

  Schedule finish();

 private:
  int add_slot(Binding binding, bool is_run_invariant);
  bool is_loop_invariant(const View& view) const;
  bool fills_arena_buffer(const View& view) const;

  int threads_;
  LoweringOptions options_;
  BlockBuilder* outer_ = nullptr;
  bool is_tile_ = false;
  bool in_initialization_ = false;
  StepList list_;
  std::deque<LabeledKernel> kernels_;
  HashMap<int, int> overwrite_counts_;
  std::vector<Binding> bindings_;
  /// By whether it is for the initialization block, and by thread.
  HashMap<std::pair<bool, int>, int> thread_scratch_;
  HashMap<int, ValueKey> value_keys_;
  HashMap<const void*, int> constants_;
  HashMap<std::pair<int, std::int64_t>, int> imports_;
  HashMap<std::pair<View, std::string>, View> packed_copies_;
};

}  // namespace gradgraph::engine
