// Calls of the functions in the library of a GraphDef. Not installed.
#pragma once

#include "gradgraph/graph_def.pb.h"
#include "interop/importer.h"

namespace gradgraph::interop {

/// Appends a copy of the function's nodes for each call, under the call's name, and turns the call
/// into an IdentityN of the results.
void inline_function_calls(tensorflow_schema::GraphDef& graph, Importer& importer);

}  // namespace gradgraph::interop
