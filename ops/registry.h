// Every op, by name.
#pragma once

#include "../graph/op_registry.h"
#include "../graph/operand.h"

namespace gradgraph {

/// The process's registry, which starts with the built-in ops.
OpRegistry& op_registry();

/// Adds a node of the registered op `name`, and returns its outputs.
Variables call_op(std::string_view name, ListView<Variable> inputs,
                  ListView<NamedAttribute> attributes = {}, const CallSite& site = {});

}  // namespace gradgraph
