#include "executor/backends/cpu/lowering/scalarizer.h"

#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/passes/unrolling.h"

namespace gradgraph::engine {

using generated::NodeId;
using generated::Operation;

std::vector<ElementIndex> enumerate_unrolled_indices(const ElementIndex& first,
                                                     const Sizes& shape) {
  std::vector<ElementIndex> indices{first};
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (first[axis].loop != unrolled_axis) continue;
    const std::size_t inner_count = indices.size();
    indices.reserve(inner_count * shape[axis]);
    for (std::int64_t offset = 1; offset < shape[axis]; ++offset) {
      for (std::size_t i = 0; i < inner_count; ++i)
        indices.emplace_back(indices[i])[axis].offset = offset;
    }
  }
  return product(shape) > 0 ? indices : std::vector<ElementIndex>();
}

generated::DataflowNode StreamTable::make_access(const View& view, const ElementIndex& index,
                                                 NodeId stored) {
  const bool is_store = stored != generated::no_node;
  const auto [operand, is_new_operand] = operand_indices_.try_emplace(view.buffer, operands.size());
  if (is_new_operand) {
    operands.push_back(view);
    is_written.push_back(false);
  }
  if (is_store) is_written[operand->second] = true;
  std::int64_t offset = view.offset - operands[operand->second].offset;
  Sizes strides(loop_count_);
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::int64_t stride = view.strides[axis] * size_of(view.dtype);
    offset += index[axis].offset * stride;
    if (index[axis].loop != unrolled_axis) strides[index[axis].loop] += stride;
  }
  const auto [stream, is_new_stream] =
      stream_indices_.try_emplace({operand->second, strides}, streams.size());
  if (is_new_stream) streams.push_back({operand->second, strides});
  const bool is_bool = view.dtype == DType::boolean;
  const Operation load = is_bool ? Operation::load_bool : Operation::load;
  const Operation store = is_bool ? Operation::store_bool : Operation::store;
  return {is_store ? store : load,
          {stored, generated::no_node, generated::no_node},
          offset,
          stream->second};
}

Sizes get_order_with_last_axis(int rank, int axis) {
  Sizes order = get_identity_order(rank);
  order.erase(order.begin() + axis);
  order.push_back(axis);
  return order;
}

Scalarizer::Scalarizer(BlockBuilder& builder, const Program& body, std::span<const View> inputs,
                       DType dtype, StreamTable& table)
    : builder_(builder), body_(body), dtype_(dtype), table_(table), dataflow_(dtype) {
  for (std::size_t i = 0; i < inputs.size(); ++i) input_views_[body.inputs[i]] = &inputs[i];
}

NodeId Scalarizer::evaluate(ValueId id, const ElementIndex& index) {
  if (const auto found = elements_.find({id, index}); found != elements_.end())
    return found->second;
  const int producer = body_[id].producer;
  const NodeId node = producer < 0 ? evaluate_source(id, index)
                                   : evaluate_instruction(body_.instructions[producer], index);
  return elements_[{id, index}] = node;
}

View Scalarizer::pack_if_reused(const View& view, const ElementIndex& index) {
  const auto loop_count = static_cast<std::int64_t>(table_.get_loop_count());
  if (loop_count < 2 || view.is_broadcast()) return view;
  const auto axis =
      static_cast<int>(std::ranges::find(index, loop_count - 1, &Coordinate::loop) - index.begin());
  const bool is_reused =
      std::ssize(index) - std::ranges::count(index, unrolled_axis, &Coordinate::loop) < loop_count;
  if (!is_reused || axis == view.rank() || view.strides[axis] == 0 || view.strides[axis] == 1)
    return view;
  const Sizes order = get_order_with_last_axis(view.rank(), axis);
  return get_dense_copy(builder_, view.transposed(order)).transposed(invert_order(order));
}

NodeId Scalarizer::evaluate_source(ValueId id, ElementIndex index) {
  const Value& value = body_[id];
  if (!value.constant.defined()) {
    const View& view = *input_views_.at(id);
    if (view.rank() > value.rank()) index.insert(index.begin(), {.loop = 0});
    return dataflow_.add(table_.make_access(pack_if_reused(view, index), index));
  }
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis].loop != unrolled_axis && value.shape[axis] > 1)
      return dataflow_.add(
          table_.make_access(builder_.constant(value.constant).reshaped(value.shape), index));
    position = position * value.shape[axis] + index[axis].offset;
  }
  const void* const data = value.constant.data();
  if (value.dtype == DType::boolean)
    return dataflow_.add_bool(static_cast<const bool*>(data)[position]);
  return dataflow_.add_number(value.dtype == DType::f64
                                  ? static_cast<const double*>(data)[position]
                                  : static_cast<const float*>(data)[position]);
}

NodeId Scalarizer::evaluate_broadcast(ValueId id, const ElementIndex& index) {
  const Sizes& shape = body_[id].shape;
  ElementIndex source(index.end() - std::ssize(shape), index.end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) source[axis] = {};
  }
  return evaluate(id, source);
}

NodeId Scalarizer::evaluate_reshape(const Instruction& reshape, const ElementIndex& index) {
  const Sizes& from = body_[reshape.inputs[0]].shape;
  const Sizes& to = body_[reshape.outputs[0]].shape;
  ElementIndex source(from.size());
  std::int64_t position = 0;
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    position = position * to[axis] + index[axis].offset;
    if (const std::optional<int> aligned = find_reshaped_axis(to, axis, from);
        aligned && index[axis].loop != unrolled_axis)
      source[*aligned].loop = index[axis].loop;
  }
  for (std::size_t axis = from.size(); axis-- > 0; position /= from[axis])
    source[axis].offset = position % from[axis];
  return evaluate(reshape.inputs[0], source);
}

NodeId Scalarizer::evaluate_pad(const Instruction& pad, ElementIndex index) {
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::int64_t distance = index[axis].offset - pad.attributes[2 * axis];
    const std::int64_t step = pad.attributes[2 * axis + 1];
    index[axis].offset = distance / step;
    if (distance % step != 0 || index[axis].offset < 0 ||
        index[axis].offset >= body_[pad.inputs[0]].shape[axis])
      return dataflow_.add_number(0);
  }
  return evaluate(pad.inputs[0], index);
}

NodeId Scalarizer::evaluate_reduction(const Instruction& reduction, const ElementIndex& index) {
  Sizes reduced_shape = body_[reduction.inputs[0]].shape;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (body_[reduction.outputs[0]].shape[axis] > 1) reduced_shape[axis] = 1;
  }
  std::vector<NodeId> terms;
  for (const ElementIndex& term : enumerate_unrolled_indices(index, reduced_shape))
    terms.push_back(evaluate(reduction.inputs[0], term));
  return dataflow_.add_reduction(reduction.function, terms);
}

NodeId Scalarizer::evaluate_matmul(const Instruction& matmul, const ElementIndex& index) {
  ElementIndex left = index;
  ElementIndex right = index;
  NodeId sum = dataflow_.add_number(0);
  for (std::int64_t k = 0; k < body_[matmul.inputs[0]].shape.back(); ++k) {
    left.back() = right[right.size() - 2] = {k};
    const NodeId term =
        dataflow_.add_map(ElementwiseOp::multiply, dtype_,
                          {evaluate_broadcast(matmul.inputs[0], left),
                           evaluate_broadcast(matmul.inputs[1], right), generated::no_node});
    sum = dataflow_.add_map(ElementwiseOp::add, dtype_, {sum, term, generated::no_node});
  }
  return sum;
}

NodeId Scalarizer::evaluate_instruction(const Instruction& instruction, ElementIndex index) {
  const ValueIds& inputs = instruction.inputs;
  const Sizes& attributes = instruction.attributes;
  switch (instruction.primitive->opcode) {
    case Opcode::reshape: return evaluate_reshape(instruction, index);
    case Opcode::broadcast: return evaluate_broadcast(inputs[0], index);
    case Opcode::pad_with_zeros: return evaluate_pad(instruction, std::move(index));
    case Opcode::reduce: return evaluate_reduction(instruction, index);
    case Opcode::matmul: return evaluate_matmul(instruction, index);
    case Opcode::transpose: {
      ElementIndex source(index.size());
      for (std::size_t axis = 0; axis < index.size(); ++axis)
        source[attributes[axis]] = index[axis];
      return evaluate(inputs[0], source);
    }
    case Opcode::slice:
      for (std::size_t axis = 0; axis < index.size(); ++axis)
        index[axis].offset = attributes[2 * axis] + index[axis].offset * attributes[2 * axis + 1];
      return evaluate(inputs[0], index);
    case Opcode::concat: {
      const auto* part = inputs.begin();
      std::int64_t& offset = index[attributes[0]].offset;
      for (; offset >= body_[*part].shape[attributes[0]]; ++part)
        offset -= body_[*part].shape[attributes[0]];
      return evaluate(*part, index);
    }
    default: {
      std::array arguments{generated::no_node, generated::no_node, generated::no_node};
      for (std::size_t i = 0; i < inputs.size(); ++i)
        arguments[i] = evaluate_broadcast(inputs[i], index);
      return dataflow_.add_map(instruction.function, body_[inputs.back()].dtype, arguments);
    }
  }
}

}  // namespace gradgraph::engine
