// The import rules for TensorFlow's ops. Not installed.
#pragma once

#include "interop/importer.h"
#include "ops/extent_forms.h"

namespace gradgraph::interop {

void add_tensorflow_image_rules(RuleTable& table);
void add_tensorflow_layer_rules(RuleTable& table);

/// Reads a matrix with one (before, after) row for each axis.
std::vector<Margins> read_margins(const Variable& matrix);
/// Pads x by such a matrix, in the node's `mode`.
Variable build_mirror_pad(ForeignNode& node, const Variable& x, const Variable& margins);

const ImportRules& get_tensorflow_rules();

/// Converts a TensorFlow DataType code.
DType convert_tensorflow_dtype(std::int64_t code);

}  // namespace gradgraph::interop
