// TensorFlow's conditionals and assertions. Not installed.
//
// A Switch node makes one of its outputs dead, a node with a dead input is dead, and a Merge node
// forwards its live input. The importer adds both sides of a conditional, and selects at the Merge.
#pragma once

#include "interop/foreign_node.h"

namespace gradgraph::interop {

/// When a value is computed, and which assertions have then been checked.
class Liveness {
 public:
  /// Whether it is never computed.
  bool is_dead() const { return is_dead_; }

  /// Makes it live only if `other` is, and adds the assertions of `other`.
  void add_dependency(const Liveness& other);
  /// Makes it live only if the bool `predicate` has `value`.
  void add_condition(const Variable& predicate, bool value);
  /// Fails a run in which it is live and `condition` is false.
  void add_assertion(const Variable& condition, std::string_view node_name);

  /// x, as a value that checks the assertions when it is computed.
  Variable attach_assertions(const Variable& x) const;

  /// Makes it live if either it or `other` was. Returns a bool scalar for whether `other` is the
  /// live one. Throws unless the two are on different sides of a conditional.
  Variable merge(const Liveness& other);

 private:
  struct Condition {
    Variable predicate;
    bool value;
  };

  static Variable evaluate(const Condition& condition);
  bool has_condition(const Variable& predicate, bool value) const;
  void add_check(const Variable& check);

  bool is_dead_ = false;
  std::vector<Condition> conditions_;
  /// If it is defined, computing it checks the assertions.
  Variable check_;
};

}  // namespace gradgraph::interop
