// Ops by name.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "differential_function.h"

namespace gradgraph {

/// Thread-safe. Registered functions have stable addresses.
class OpRegistry {
 public:
  /// An empty registry. Graphs use the global `op_registry()`.
  OpRegistry();
  ~OpRegistry();
  OpRegistry(const OpRegistry&) = delete;
  OpRegistry& operator=(const OpRegistry&) = delete;

  /// Throws if the name is already registered. An op with a decomposition may leave out its shape
  /// rule.
  void add(DifferentialFunction function);
  /// Null if there is no such op.
  const DifferentialFunction* find(std::string_view name) const;
  /// Throws, suggesting similar names, if there is no such op.
  const DifferentialFunction& operator[](std::string_view name) const;
  /// Sorted by name.
  std::vector<const DifferentialFunction*> functions() const;

 private:
  struct Table;
  std::unique_ptr<Table> table_;
};

}  // namespace gradgraph
