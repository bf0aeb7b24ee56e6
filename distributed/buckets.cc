#include "distributed/buckets.h"

namespace gradgraph::distributed {
namespace {

using engine::ValueId;
using engine::ValueIds;

/// Smaller buckets leave less to wait for at the end, but each one ends a tile loop. On shared
/// memory, the gpt benchmark takes the same time within 3% from 256 KB to 8 MB.
constexpr std::int64_t bucket_bytes = 1 << 20;
/// A value this small joins any exchange that is awaited, which saves a separate collective.
constexpr std::int64_t max_piggyback_bytes = 4 << 10;

}  // namespace

void Buckets::add_reduction(ValueId total, ValueId local) {
  const bool is_f32 = program_[total].dtype == DType::f32;
  items_[total] = {local, is_f32 ? Combination::sum_f32 : Combination::sum_f64};
  unsent_bytes_ += program_[unsent_.emplace_back(total)].bytes();
  if (unsent_bytes_ >= bucket_bytes) send([](ValueId) { return true; });
}

void Buckets::add_gather(ValueId total, ValueId local) {
  items_[total] = {local, Combination::bits};
  unsent_bytes_ += program_[unsent_.emplace_back(total)].bytes();
}

bool Buckets::has_unsent_reduction(ValueId total) const {
  const auto found = items_.find(total);
  return found != items_.end() && found->second.exchange < 0 &&
         found->second.combination != Combination::bits;
}

ValueId Buckets::cancel_reduction(ValueId total) {
  std::erase(unsent_, total);
  unsent_bytes_ -= program_[total].bytes();
  return items_.extract(total).mapped().local;
}

void Buckets::await(const ValueIds& totals) {
  ValueIds sorted = totals;
  std::ranges::sort(sorted);
  if (std::ranges::any_of(sorted, [&](ValueId total) { return items_.at(total).exchange < 0; })) {
    send([&](ValueId total) {
      return program_[total].bytes() <= max_piggyback_bytes ||
             std::ranges::binary_search(sorted, total);
    });
  }
  for (const ValueId total : sorted) {
    if (!is_pending(total)) continue;
    for (const ValueId defined : collectives_.wait(items_.at(total).exchange))
      items_.erase(defined);
  }
}

void Buckets::send(const std::function<bool(ValueId)>& predicate) {
  for (const Combination combination :
       {Combination::sum_f32, Combination::sum_f64, Combination::bits}) {
    ValueIds local;
    ValueIds totals;
    for (const ValueId total : unsent_) {
      const Item& item = items_.at(total);
      if (item.combination != combination || !predicate(total)) continue;
      local.push_back(item.local);
      unsent_bytes_ -= program_[totals.emplace_back(total)].bytes();
    }
    if (totals.empty()) continue;
    const int exchange = collectives_.start(combination, local, totals);
    for (const ValueId total : totals) items_.at(total).exchange = exchange;
  }
  std::erase_if(unsent_, [&](ValueId total) { return items_.at(total).exchange >= 0; });
}

}  // namespace gradgraph::distributed
