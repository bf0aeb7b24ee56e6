// Ops in the forms that importers need: with sizes that may be variables. Not installed.
#pragma once

#include "ops/arrays.h"
#include "ops/extent.h"

namespace gradgraph {

/// In a reshape's sizes, -1 is inferred, and `first_axis_code - i` is the size of the input's axis
/// i.
inline constexpr std::int64_t first_axis_code = -2;

Variable tile_by_extents(const Variable& x, const Extents& counts);

struct Margins {
  Extent before;
  Extent after;
};
/// The margins apply to the last axes. `value` is a scalar.
Variable pad_with_value(const Variable& x, const std::vector<Margins>& margins,
                        const Variable& value);
/// For any mode but `constant`.
Variable pad_from_interior(const Variable& x, const std::vector<Margins>& margins, PadMode mode);

/// The scatter op of this name, where `gather_nd` would have read.
Variable scatter_at_coordinates(std::string_view op, const Variable& base,
                                const Variable& coordinates, const Variable& updates);

/// Bit i of each says how entry i of a strided slice is read.
struct SliceMasks {
  std::int64_t from_start;
  std::int64_t ellipsis;
  std::int64_t to_end;
  std::int64_t new_axis;
  std::int64_t single_index;
};
/// The strided slice of TensorFlow and ND4J.
Variable masked_slice(const Variable& x, const Extents& begins, const Extents& ends,
                      const Extents& strides, const SliceMasks& masks);

}  // namespace gradgraph
