// The table that a Builder finds equal instructions in.
#pragma once

#include <bit>
#include <vector>

namespace gradgraph::engine {

/// Maps each hash to the first index inserted with it. It uses open addressing, since every pass
/// fills one, and a HashMap's node allocations would take a quarter of the planning time of a large
/// graph.
class HashIndex {
 public:
  explicit HashIndex(std::size_t expected_count) : slots_(std::bit_ceil(2 * expected_count + 2)) {}

  /// Returns the index stored for `hash`, after inserting `index` if there is none.
  int find_or_add(std::size_t hash, int index) {
    if (2 * used_count_ >= slots_.size()) grow();
    std::size_t position = hash;
    for (;; ++position) {
      position &= slots_.size() - 1;
      if (slots_[position].index < 0) break;
      if (slots_[position].hash == hash) return slots_[position].index;
    }
    slots_[position] = {hash, index};
    ++used_count_;
    return index;
  }

 private:
  struct Slot {
    std::size_t hash = 0;
    int index = -1;
  };

  void grow() {
    HashIndex larger(used_count_);
    for (const Slot& slot : slots_) {
      if (slot.index >= 0) larger.find_or_add(slot.hash, slot.index);
    }
    *this = std::move(larger);
  }

  std::vector<Slot> slots_;
  std::size_t used_count_ = 0;
};

}  // namespace gradgraph::engine
