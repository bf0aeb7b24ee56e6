#include "interop/stored_tensors.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <cmath>

#include "base/hash_map.h"
#include "graph/graph_data.h"

namespace gradgraph::interop {
namespace {

using enum TensorOrigin;

/// The elements as f32, in rows of the last axis.
class MatrixView {
 public:
  explicit MatrixView(const Tensor& value)
      : tensor_(value.dtype() == DType::f32 ? value : value.cast(DType::f32)),
        elements_(tensor_.values<float>()),
        column_count_(value.shape().rank() == 0 ? 1 : value.shape()[-1].size()) {}

  std::int64_t row_count() const { return std::ssize(elements_) / column_count_; }
  std::int64_t column_count() const { return column_count_; }
  float at(std::int64_t row, std::int64_t column) const {
    return elements_[row * column_count_ + column];
  }
  std::span<const float> row(std::int64_t index) const {
    return elements_.subspan(index * column_count_, column_count_);
  }
  std::span<const float> elements() const { return elements_; }

  /// Whether `predicate(row, column)` holds for every element.
  template <class Predicate>
  bool all_of(const Predicate& predicate) const {
    for (std::int64_t i = 0; i < std::ssize(elements_); ++i) {
      if (!predicate(i / column_count_, i % column_count_)) return false;
    }
    return true;
  }

 private:
  const Tensor tensor_;
  std::span<const float> elements_;
  std::int64_t column_count_;
};

/// Additive masks hold infinities or the lowest float. Weights do not.
bool is_additive_mask(const Tensor& value) {
  if (value.dtype() != DType::f32) return false;
  return std::ranges::any_of(value.values<float>(), [](float x) {
    return std::abs(x) >= std::numeric_limits<float>::max();
  });
}

/// Whether exactly one triangle is zero, as in a causal mask.
bool is_triangular(const MatrixView& matrix) {
  if (matrix.row_count() != matrix.column_count() || matrix.row_count() < 3) return false;
  const bool is_lower = matrix.at(0, 1) == 0;
  return matrix.all_of([&](std::int64_t row, std::int64_t column) {
    return (matrix.at(row, column) == 0) == (is_lower ? column > row : column < row);
  });
}

/// Whether the first rows hold the sines and cosines of 0 and of 1, as in a table of positions.
bool is_sinusoidal(const MatrixView& matrix) {
  const auto has_near_value = [&](float expected) {
    return std::ranges::any_of(matrix.row(1),
                               [&](float x) { return std::abs(x - expected) < 4e-3F; });
  };
  return matrix.row_count() >= 2 && std::ranges::count(matrix.row(0), 1.0F) > 0 &&
         std::ranges::all_of(matrix.row(0), [](float x) { return x == 0 || x == 1; }) &&
         has_near_value(std::sin(1.0F)) && has_near_value(std::cos(1.0F));
}

/// Whether it has the scattered zeros that folding `weight * mask` leaves.
bool is_masked(const MatrixView& matrix) {
  const std::int64_t count = std::ssize(matrix.elements());
  const std::int64_t zero_count = std::ranges::count(matrix.elements(), 0.0F);
  return count >= 16 && zero_count >= count / 8 &&
         zero_count + std::ranges::count(matrix.elements(), 1.0F) < count;
}

/// False for symmetric matrices, which are also equal after the same initialization.
bool is_transposed_copy(const MatrixView& a, const MatrixView& b) {
  if (a.row_count() != b.column_count() || a.column_count() != b.row_count()) return false;
  return a.all_of([&](std::int64_t i, std::int64_t j) { return a.at(i, j) == b.at(j, i); }) &&
         !std::ranges::equal(a.elements(), b.elements());
}

bool is_declared(TensorOrigin origin) { return origin == parameter || origin == frozen_parameter; }

/// Empty if the tensor is plainly the weight of a layer.
std::string_view find_ambiguity(const StoredTensor& tensor, const LayerUsage& usage) {
  if (tensor.statistic.defined()) return "the export merged it with a running statistic";
  if (is_declared(tensor.info.origin)) return {};
  const ParameterUse use = usage.get_use(tensor.variable);
  const bool has_weight_name = is_weight_name(tensor.name);
  const bool is_weight = use == ParameterUse::layer_weight ||
                         (use != ParameterUse::other && has_weight_name) ||
                         (use == ParameterUse::position_table && tensor.info.origin == variable);
  if (!is_weight) return "no layer has it as a weight, so it may be a buffer or a constant";
  const MatrixView matrix(tensor.value);
  if (is_triangular(matrix) || is_sinusoidal(matrix))
    return "its values are those of a causal mask or a table of positions";
  if (tensor.info.origin == folded && is_masked(matrix))
    return "the export may have folded a mask into it";
  return {};
}

}  // namespace

bool is_weight_name(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name.substr(name.find_last_of("./") + 1));
  const std::string_view leaf = lower;
  const std::string_view stem = leaf.substr(0, leaf.find_first_of("_:0123456789"));
  constexpr std::array<std::string_view, 7> stems{"w",    "b",     "weight", "weights",
                                                  "bias", "gamma", "beta"};
  return std::ranges::count(stems, stem) > 0 || leaf.ends_with("proj_weight") ||
         leaf.ends_with("proj_bias");
}

ForeignInput StoredTensors::add(std::string_view name, Tensor value, TensorInfo info) {
  if (!is_floating(value.dtype()) || value.element_count() == 0 ||
      (!is_declared(info.origin) && is_additive_mask(value)))
    info.origin = constant;
  StoredTensor& tensor =
      tensors_.emplace_back(std::string(name), std::move(value), std::move(info));
  return [this, &tensor](Role role) { return get_or_create_variable(tensor, role); };
}

Variable StoredTensors::get_or_create_variable(StoredTensor& tensor, Role role) {
  const TensorOrigin origin = tensor.info.origin;
  const bool is_fixed = origin == constant || origin == buffer || origin == frozen_parameter;
  const bool is_statistic =
      (role == Role::statistic && !is_fixed) ||
      (role == Role::setting && tensor.statistic.defined() && !tensor.variable.defined());
  Variable& result = is_statistic ? tensor.statistic : tensor.variable;
  if (!result.defined()) {
    const bool is_first = !tensor.variable.defined() && !tensor.statistic.defined();
    result = GraphData::of(graph_).add({.type = tensor.value.type(),
                                        .kind = VariableKind::constant,
                                        .value = is_first ? tensor.value : tensor.value.clone()});
  }
  const bool needs_parameter =
      role != Role::setting || tensor.info.is_data_input || is_declared(origin);
  if (origin != constant && needs_parameter) {
    VariableData& data = GraphData::get_data(result);
    data.kind = VariableKind::parameter;
    data.is_buffer |= is_statistic || role == Role::statistic || origin == buffer;
    data.trainable = !is_statistic && !is_fixed;
  }
  return result;
}

/// Exporters fold the transposition of a tied weight into a second tensor.
void StoredTensors::mark_transposed_copies() {
  // The diagonal survives transposition, so its start is the hash key.
  constexpr std::int64_t max_key_length = 64;
  constexpr std::size_t max_candidates = 8;
  HashMap<std::string, std::vector<StoredTensor*>> by_diagonal;
  const auto may_be_copy = [](const StoredTensor& tensor) {
    return tensor.info.origin == unknown || tensor.info.origin == folded;
  };
  for (StoredTensor& tensor : tensors_) {
    if (!tensor.variable.defined() || !tensor.variable.is_trainable() ||
        tensor.value.shape().rank() != 2)
      continue;
    const MatrixView matrix(tensor.value);
    const std::int64_t length = std::min(matrix.row_count(), matrix.column_count());
    if (length < 2) continue;
    std::string key;
    for (std::int64_t i = 0; i < std::min(length, max_key_length); ++i)
      absl::StrAppend(&key, matrix.at(i, i), " ");
    std::vector<StoredTensor*>& candidates = by_diagonal[key];
    for (StoredTensor* other : candidates) {
      if ((may_be_copy(tensor) || may_be_copy(*other)) &&
          is_transposed_copy(matrix, MatrixView(other->value)))
        tensor.info.ambiguity = other->info.ambiguity =
            "one is the transpose of another, so the export may have split a tied weight";
    }
    if (candidates.size() < max_candidates) candidates.push_back(&tensor);
  }
}

const std::deque<StoredTensor>& StoredTensors::finish(const LayerUsage& usage) {
  mark_transposed_copies();
  for (StoredTensor& tensor : tensors_) {
    get_or_create_variable(tensor, Role::setting);
    if (!tensor.variable.defined()) continue;
    VariableData& data = GraphData::get_data(tensor.variable);
    if (data.kind != VariableKind::parameter || data.is_buffer) continue;
    data.ambiguity = tensor.info.ambiguity.empty() ? std::string(find_ambiguity(tensor, usage))
                                                   : tensor.info.ambiguity;
  }
  return tensors_;
}

}  // namespace gradgraph::interop
