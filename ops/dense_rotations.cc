#include "ops/dense_rotations.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/kernel_threads.h"
#include "base/memory.h"
#include "base/vectorized.h"

namespace gradgraph::dense {
namespace {

constexpr std::int64_t panel_vectors = 4;
constexpr std::int64_t panel_rows = panel_vectors * lane_count;
constexpr std::int64_t columns_per_group = 96;
constexpr std::int64_t max_pending_shears = 8192;
/// A smaller cosine is replaced by this one, which is far below the rounding error.
constexpr double min_cosine = 1e-30;
/// A scale below the first is multiplied into its column after a batch, and one below the second
/// ends the batch. So no stored element overflows.
constexpr double small_scale = 1e-60;
constexpr double min_scale = 1e-120;

/// In a sweep, each shear's second column is the next one's first, and stays in registers.
void shear_panel(std::span<const RotationProduct::Shear> shears, StoredVector* panel) {
  for (auto shear = shears.begin(); shear != shears.end();) {
    std::int32_t column = shear->first;
    StoredVector* first = panel + column * panel_vectors;
    Vector carried[panel_vectors];
    for (int k = 0; k < panel_vectors; ++k) carried[k] = first[k].value;
    for (; shear != shears.end() && shear->first == column; ++shear) {
      const double first_factor = shear->first_factor;
      const double second_factor = shear->second_factor;
      column = shear->second;
      StoredVector* const second = panel + column * panel_vectors;
#pragma GCC unroll 4
      for (int k = 0; k < panel_vectors; ++k) {
        const Vector other = second[k].value;
        first[k].value = carried[k] + first_factor * other;
        carried[k] = other + second_factor * carried[k];
      }
      first = second;
    }
    for (int k = 0; k < panel_vectors; ++k) first[k].value = carried[k];
  }
}

}  // namespace

RotationProduct::RotationProduct(std::int64_t size)
    : size_(size),
      storage_(round_up(size, panel_rows) * size + memory_alignment / sizeof(double)),
      scales_(size, 1),
      groups_(divide_up(size, columns_per_group)),
      last_groups_(size) {
  const auto address = std::bit_cast<std::int64_t>(storage_.data());
  panels_ = &storage_[(round_up(address, memory_alignment) - address) / sizeof(double)];
  for (std::int64_t i = 0; i < size; ++i) get_element(i, i) = 1;
}

double& RotationProduct::get_element(std::int64_t row, std::int64_t column) {
  return panels_[(row / panel_rows * size_ + column) * panel_rows + row % panel_rows];
}

void RotationProduct::append(const Rotation& rotation) {
  const auto [first, second, cosine, sine] = rotation;
  const double bounded_cosine = std::copysign(std::max(std::abs(cosine), min_cosine), cosine);
  const double tangent = sine / bounded_cosine;
  const double ratio = scales_[second] / scales_[first];
  const std::int64_t group =
      std::max({first / columns_per_group, last_groups_[first], last_groups_[second]});
  last_groups_[first] = last_groups_[second] = group;
  groups_[group].push_back({static_cast<std::int32_t>(first), static_cast<std::int32_t>(second),
                            tangent * ratio, -tangent / ratio});
  scales_[first] *= bounded_cosine;
  scales_[second] *= bounded_cosine;
  if (++pending_count_ == max_pending_shears ||
      std::min(std::abs(scales_[first]), std::abs(scales_[second])) < min_scale)
    apply_pending();
}

void RotationProduct::apply_pending() {
  // Appending to memory that other cores have read would stall on each cache line.
  batch_.clear();
  for (const std::vector<Shear>& group : groups_)
    batch_.insert(batch_.end(), group.begin(), group.end());
  const std::int64_t panel_count = divide_up(size_, panel_rows);
  const int part_count = ScopedKernelThreads::choose_part_count(2 * size_ * pending_count_);
  ScopedKernelThreads::run_parts(part_count, [&](int part) {
    for (std::int64_t panel = part; panel < panel_count; panel += part_count) {
      auto* const vectors = reinterpret_cast<StoredVector*>(&get_element(panel * panel_rows, 0));
      run_vectorized([&] {
        shear_panel(batch_, vectors);
        for (std::int64_t column = 0; column < size_; ++column) {
          for (int k = 0; k < panel_vectors && std::abs(scales_[column]) < small_scale; ++k)
            vectors[column * panel_vectors + k].value *= scales_[column];
        }
      });
    }
  });
  std::ranges::replace_if(scales_, [](double scale) { return std::abs(scale) < small_scale; }, 1.0);
  for (std::vector<Shear>& group : groups_) group.clear();
  std::ranges::fill(last_groups_, 0);
  pending_count_ = 0;
}

void RotationProduct::copy_columns(std::span<const std::int64_t> order,
                                   const MatrixView& destination) {
  apply_pending();
  for (std::int64_t i = 0; i < size_; ++i) {
    for (std::int64_t j = 0; j < size_; ++j)
      destination(i, j) = get_element(i, order[j]) * scales_[order[j]];
  }
}

}  // namespace gradgraph::dense
