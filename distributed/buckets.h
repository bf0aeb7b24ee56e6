// Groups values into buckets, each of which is one collective. Not installed.
#pragma once

#include "base/hash_map.h"
#include "distributed/collective_builder.h"
#include "executor/ir/program.h"

namespace gradgraph::distributed {

inline bool is_summable(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

/// Collects the values that the ranks must combine. A full bucket is sent at once, so that its
/// collective overlaps with computation.
class Buckets {
 public:
  /// The arguments are those of `CollectiveBuilder`.
  Buckets(engine::Program& program, std::span<const engine::ValueId> feeds,
          std::uint32_t fingerprint)
      : program_(program), collectives_(program, feeds, fingerprint) {}

  /// `total` will be the sum of the ranks' `local`.
  void add_reduction(engine::ValueId total, engine::ValueId local);
  /// `total` will have each rank's rows of `local`, whose other rows are zeros.
  void add_gather(engine::ValueId total, engine::ValueId local);

  bool is_pending(engine::ValueId total) const { return items_.contains(total); }
  bool has_unsent_reduction(engine::ValueId total) const;
  /// Undoes `add_reduction`, and returns its `local`.
  engine::ValueId cancel_reduction(engine::ValueId total);

  /// Defines these totals in the program.
  void await(const engine::ValueIds& totals);
  void finish() { collectives_.finish(); }

 private:
  struct Item {
    engine::ValueId local;
    Combination combination;
    /// -1 until it is sent.
    int exchange = -1;
  };

  /// Sends those of `unsent_` that satisfy `predicate`, in one exchange for each combination.
  void send(const std::function<bool(engine::ValueId)>& predicate);

  engine::Program& program_;
  CollectiveBuilder collectives_;
  /// By their totals, until those are defined.
  HashMap<engine::ValueId, Item> items_;
  std::vector<engine::ValueId> unsent_;
  std::int64_t unsent_bytes_ = 0;
};

}  // namespace gradgraph::distributed
