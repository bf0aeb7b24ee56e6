// The families that ops fall into, and the rule that each puts on dtypes.
#pragma once

#include <span>

#include "dtype.h"

namespace gradgraph {

enum class OpType : std::uint8_t {
  same_transform,      ///< The inputs and the result have one dtype.
  float_transform,     ///< The same, and it is a float.
  scalar,              ///< As broadcast, with one number as the second operand.
  broadcast,           ///< The inputs have one dtype, and the result has it too or is bool.
  accumulation,        ///< The result has the first input's dtype, or is bool, or is an i64 count.
  index_accumulation,  ///< The result is an integer.
  shape,               ///< The results have the first input's dtype.
  loss,                ///< The result is a float of the dtype that the float inputs share.
  gradient,            ///< As float_transform.
  custom,              ///< Whatever the op's own shape rule says.
};

/// The enumerator's name.
std::string to_string(OpType type);

/// Whether ops of this type give a result like their first input, and so may reuse its buffer.
constexpr bool may_run_in_place(OpType type) {
  return type == OpType::same_transform || type == OpType::float_transform ||
         type == OpType::scalar || type == OpType::broadcast;
}

/// Throws unless the dtypes obey the type's rule. `inputs` leaves out the static ones.
void check_dtypes(OpType type, std::span<const DType> inputs, std::span<const DType> results);

}  // namespace gradgraph
