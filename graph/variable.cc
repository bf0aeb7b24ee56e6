#include "graph/variable.h"

#include "base/fail.h"
#include "graph/graph_data.h"
#include "graph/names.h"

namespace gradgraph {

Graph Variable::graph() const { return GraphData::of(*this).handle(); }
VariableKind Variable::kind() const { return GraphData::get_data(*this).kind; }
const TensorType& Variable::type() const { return GraphData::get_data(*this).type; }
bool Variable::is_trainable() const { return GraphData::get_data(*this).trainable; }
bool Variable::has_name() const { return !GraphData::get_data(*this).name.empty(); }

std::optional<Node> Variable::producer() const {
  const int node = GraphData::get_data(*this).node;
  if (node < 0) return std::nullopt;
  return graph_->node(node);
}

std::string Variable::name() const {
  return has_name() ? GraphData::get_data(*this).name : unnamed_prefix + std::to_string(index_);
}

Variable Variable::named(std::string_view name) const {
  check_name(name);
  const std::string full_name = absl::StrCat(GraphData::of(*this).scope, name);
  if (GraphData::get_data(*this).name == full_name) return *this;
  Variable target = has_name() ? add_node(get_identity_function(), {*this})[0] : *this;
  graph_->register_name(target.index(), full_name);
  GraphData::get_data(target).name = full_name;
  return target;
}

Tensor Variable::value() const {
  const Tensor& value = GraphData::get_data(*this).value;
  if (!value.defined()) {
    fail(ErrorCode::invalid_argument, *this,
         " has no stored value: compute it with eval or an Executor");
  }
  const absl::ReaderMutexLock lock(graph_->parameters.get_mutex());
  return read_stored_value(*this).clone();
}

void Variable::set_value(const Tensor& value) const {
  if (kind() != VariableKind::parameter)
    fail(ErrorCode::invalid_argument, *this, " is not a parameter");
  if (value.type() != type()) {
    fail(value.dtype() == dtype() ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
         "cannot set ", *this, " to a value of type ", value.type());
  }
  const absl::MutexLock lock(graph_->parameters.get_mutex());
  overwrite_parameter(*this, value);
}

std::string to_string(const Variable& variable) {
  return variable.defined() ? absl::StrCat(variable.name(), ": ", variable.type()) : "undefined";
}

}  // namespace gradgraph
