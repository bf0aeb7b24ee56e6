// The implicit conversions of an op's operands. Not installed.
//
// A Tensor operand is a constant of a detached graph, and is copied into the graph of the others.
// A weak variable is one whose dtype comes from plain numbers alone: `Graph::constant(number)`,
// `where` of two numbers, and floats computed from only such. It takes the other operands' dtype.
#pragma once

#include <functional>

#include "graph/node.h"
#include "graph/operand.h"

namespace gradgraph {

/// `add_node`, with both conversions. A weak input is converted only if the op rejects its dtype.
Variables add_node_with_conversions(const DifferentialFunction& function, ListView<Variable> inputs,
                                    ListView<NamedAttribute> attributes);

bool is_weak(const Variable& x);
/// The value of the weak float x in `dtype`, as `cast` converts. Unless that is a narrower float,
/// it is computed again from the plain numbers, so that it has no rounding error of x's dtype. It
/// is not weak.
Variable convert_weak_float(const Variable& x, DType dtype);
/// The same for any weak x. If `dtype` is not floating point, only a constant or a `where` of two
/// is converted, and a number that it cannot hold throws.
Variable convert_weak(const Variable& x, DType dtype);

/// The operand's variable, or its number as a constant of `graph` with the dtype of `like`.
Variable resolve_like(const Operand& operand, const Variable& like, const Graph& graph);

/// Gives a scalar the shape that it needs beside the variable `like`.
using NumberBroadcaster = std::function<Variable(const Variable& number, const Variable& like)>;
/// Gives numbers the dtype of the first variable in the list.
Variables resolve_list(OperandList list, const NumberBroadcaster& broadcast_number = {});

}  // namespace gradgraph
