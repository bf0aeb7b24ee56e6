#include "samediff/op_factory.h"

#include <algorithm>

#include "base/fail.h"
#include "samediff/catalog.h"

namespace gradgraph {
namespace {

/// `types` starts with the family's own.
DynamicCustomOp create_call(std::string_view name, ListView<OpType> types, ListView<OpInput> inputs,
                            const FactoryOptions& options) {
  DynamicCustomOp op(name);
  if (std::ranges::count(types, op.descriptor().type) == 0)
    fail(ErrorCode::invalid_argument, op.descriptor().name, " is of type ", op.descriptor().type,
         ", not ", types[0]);
  op.inputs.assign(inputs.begin(), inputs.end());
  if (options.y) op.inputs.push_back(*options.y);
  if (options.z.defined()) op.outputs = {options.z};
  op.arguments = {.integers = options.dimensions, .floats = options.extra};
  op.validate();
  return op;
}

}  // namespace

DynamicCustomOp OpFactory::create_transform(std::string_view name, const OpInput& x,
                                            const FactoryOptions& options) {
  using enum OpType;
  // ND4J counts maxout among the transforms, though it reduces.
  if (name == "maxout") return create_accumulation(name, x, options);
  return create_call(name, {same_transform, float_transform, broadcast, gradient}, {x}, options);
}

DynamicCustomOp OpFactory::create_scalar_transform(std::string_view name, const OpInput& x,
                                                   double scalar, FactoryOptions options) {
  options.extra.insert(options.extra.begin(), scalar);
  return create_call(name, {OpType::scalar}, {x}, options);
}

DynamicCustomOp OpFactory::create_broadcast_op(std::string_view name, const OpInput& x,
                                               const OpInput& y, const FactoryOptions& options) {
  return create_call(name, {OpType::broadcast}, {x, y}, options);
}

DynamicCustomOp OpFactory::create_accumulation(std::string_view name, const OpInput& x,
                                               const FactoryOptions& options) {
  return create_call(name, {OpType::accumulation}, {x}, options);
}

DynamicCustomOp OpFactory::create_index_accumulation(std::string_view name, const OpInput& x,
                                                     const FactoryOptions& options) {
  return create_call(name, {OpType::index_accumulation}, {x}, options);
}

DynamicCustomOp OpFactory::create_gradient_op(std::string_view name, const OpInput& x,
                                              const OpInput& gradient,
                                              const FactoryOptions& options) {
  return create_call(name, {OpType::gradient}, {x, gradient}, options);
}

DynamicCustomOp OpFactory::create_shape(std::string_view name, const OpInput& x,
                                        const FactoryOptions& options) {
  return create_call(name, {OpType::shape}, {x}, options);
}

DynamicCustomOp OpFactory::create_loss_function(std::string_view name, ListView<OpInput> inputs,
                                                const FactoryOptions& options) {
  return create_call(name, {OpType::loss}, inputs, options);
}

std::uint32_t OpFactory::op_number(std::string_view name) { return describe_op(name).hash; }

std::optional<std::uint32_t> OpFactory::find_op_number(std::string_view name) {
  const samediff::Entry* entry = samediff::find_entry(name);
  return entry == nullptr ? std::nullopt : std::optional(entry->descriptor.hash);
}

DynamicCustomOp OpFactory::op_by_name(std::string_view name) { return DynamicCustomOp(name); }

DynamicCustomOp OpFactory::op_by_number(std::uint32_t number) {
  for (const OpDescriptor& descriptor : op_descriptors()) {
    if (descriptor.hash == number) return DynamicCustomOp(descriptor.name);
  }
  fail(ErrorCode::not_found, "no op has the number ", number);
}

}  // namespace gradgraph
