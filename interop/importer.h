// Logic common to the importers: rules, names, the memory budget and errors. Not installed.
#pragma once

#include "interop/foreign_node.h"
#include "interop/stored_tensors.h"
#include "ops/extent.h"
#include "ops/rules.h"

namespace gradgraph::interop {

/// Collects an importer's built-in rules.
struct RuleTable {
  /// `ops` is a space-separated list of op names.
  void add(std::string_view ops, const std::function<Results(ForeignNode&)>& rule);

  ImportRules rules;
};

/// The rules for the ops without attributes that have the same name in ONNX and TensorFlow.
void add_common_rules(RuleTable& table);

/// The state of one import.
class Importer {
 public:
  Importer(const ImportRules& built_in_rules, const ImportOptions& options, std::size_t file_bytes);

  Graph graph() const { return graph_; }
  const ImportRule* find_rule(const std::string& op) const;

  /// Records an op that has no rule, so that one error can list all of them.
  void record_unsupported(const std::string& op, std::string_view node) {
    unsupported_[op].emplace_back(node);
  }
  void require_all_supported() const;

  /// Functions, shared tensors and repeated values let a small file expand without bound, so
  /// allocations are charged to a byte budget that grows with the size of the files read.
  void extend_budget(std::uintmax_t bytes);
  bool fits_budget(std::int64_t bytes) const { return bytes <= budget_bytes_; }
  void charge_budget(std::int64_t bytes);

  ForeignInput add_stored_tensor(std::string_view name, Tensor value, TensorInfo info) {
    return stored_tensors_.add(name, std::move(value), std::move(info));
  }
  static ForeignInput wrap_variable(Variable variable);
  /// Undefined for a stored tensor and for an omitted input.
  static Variable unwrap_variable(const ForeignInput& input);
  /// Whether the options replace the default value of this input by a placeholder.
  bool is_fed(std::string_view input) const;

  /// Runs a rule. Its results are folded if they are small constants, and errors name the node.
  Variables apply_rule(const ImportRule& rule, ForeignNode& node);

  /// Names a variable, or an alias of it if it already has a name, and returns the named one.
  Variable assign_name(const Variable& variable, std::string_view name);
  /// Call it after the last node. Classifies and names the stored tensors.
  void finish();

 private:
  const ImportRules& built_in_rules_;
  const ImportOptions& options_;
  Graph graph_;
  std::int64_t budget_bytes_;
  StoredTensors stored_tensors_;
  LayerUsage layer_usage_;
  bool has_mode_dependent_node_ = false;
  std::map<std::string, std::vector<std::string>> unsupported_;
};

/// Escapes the prefix that is reserved for unnamed variables.
std::string escape_name(std::string_view name);

/// Decodes little-endian bytes. Throws before allocating if their count does not match `type`.
Tensor decode_bytes(const TensorType& type, std::string_view bytes);

/// Narrows `integers` to `type`. For f16 and bf16 they are bit patterns.
Tensor decode_integers(const TensorType& type, const Tensor& integers);

/// One extent for each element of an integer list, whose length must be known.
Extents to_extents(const Variable& list);

}  // namespace gradgraph::interop
