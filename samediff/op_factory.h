// ND4J's way to make a call: by family and name.
#pragma once

#include "dynamic_custom_op.h"

namespace gradgraph {

struct FactoryOptions {
  /// The second input, for ops that have one.
  std::optional<OpInput> y{};
  /// Where the result goes. It may be x.
  Tensor z{};
  /// The float arguments.
  std::vector<double> extra{};
  /// The integer arguments: axes, an order, sizes or a reduction.
  Integers dimensions{};
};

/// Each method throws if the op is of another family, or if the call is not valid.
struct OpFactory {
  /// An element-wise function of x.
  static DynamicCustomOp create_transform(std::string_view name, const OpInput& x,
                                          const FactoryOptions& options = {});
  /// An element-wise function of x and one number.
  static DynamicCustomOp create_scalar_transform(std::string_view name, const OpInput& x,
                                                 double scalar, FactoryOptions options = {});
  /// `dimensions` are the axes of x that y has.
  static DynamicCustomOp create_broadcast_op(std::string_view name, const OpInput& x,
                                             const OpInput& y, const FactoryOptions& options = {});
  /// A reduction over `dimensions`, or without them over all axes: to values, and to indices.
  static DynamicCustomOp create_accumulation(std::string_view name, const OpInput& x,
                                             const FactoryOptions& options = {});
  static DynamicCustomOp create_index_accumulation(std::string_view name, const OpInput& x,
                                                   const FactoryOptions& options = {});
  /// x's gradient, given that of the op's result.
  static DynamicCustomOp create_gradient_op(std::string_view name, const OpInput& x,
                                            const OpInput& gradient,
                                            const FactoryOptions& options = {});
  /// A rearrangement of x, with `dimensions` as its order or sizes.
  static DynamicCustomOp create_shape(std::string_view name, const OpInput& x,
                                      const FactoryOptions& options = {});
  /// The inputs come in the op's own order.
  static DynamicCustomOp create_loss_function(std::string_view name, ListView<OpInput> inputs,
                                              const FactoryOptions& options = {});

  /// An op's number is its descriptor's hash. For an unknown name, the first throws and the second
  /// is empty.
  static std::uint32_t op_number(std::string_view name);
  static std::optional<std::uint32_t> find_op_number(std::string_view name);
  /// A call without inputs or arguments. Both throw if there is no such op.
  static DynamicCustomOp op_by_name(std::string_view name);
  static DynamicCustomOp op_by_number(std::uint32_t number);
};

}  // namespace gradgraph
