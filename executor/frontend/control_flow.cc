#include "executor/frontend/control_flow.h"

#include "base/fail.h"
#include "base/hash_map.h"
#include "graph/body.h"
#include "ops/scan_node.h"

namespace gradgraph::engine {
namespace {

/// Only the thread count depends on it.
constexpr std::int64_t estimated_while_iterations = 4;

Program check_carry_types(SpecializedBody body, const Node& node, std::size_t carries) {
  for (std::size_t i = 0; i < carries; ++i) {
    if (body.results[i] != node.inputs[i].type())
      fail(ErrorCode::shape_mismatch, node, ": the carry ", node.inputs[i].type(), " becomes ",
           body.results[i]);
  }
  return std::move(body.program);
}

ValueIds translate_scan(Builder& builder, const Node& node, const ValueIds& inputs,
                        BodyMaker make_body) {
  const ScanNode scan(node);
  Loop loop{.bodies = {},
            .count = scan.sequences > 0 ? node.shape(scan.carries)[0].size() : scan.length,
            .carries = scan.carries,
            .reverse = scan.reverse};
  TensorTypes arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    arguments.push_back(scan.is_sequence(i) ? element_type(node.inputs[i]) : node.inputs[i].type());
    loop.input_axes.push_back(scan.is_sequence(i) ? 0 : unsplit_axis);
  }
  Program& body = loop.bodies.emplace_back(check_carry_types(
      make_body(scan.body, arguments, scan.carries + scan.sequences), node, scan.carries));

  // Maps a body value to the outer value that stacks it over all steps. A sequence is the stack of
  // its elements.
  HashMap<ValueId, ValueId> stacks;
  for (std::size_t i = scan.carries; scan.is_sequence(i); ++i) stacks[body.inputs[i]] = inputs[i];
  const std::vector<ValueId> results = std::exchange(body.outputs, {});
  std::vector<Value> outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (i >= scan.carries && !stacks.emplace(results[i], -1).second) continue;
    body.outputs.push_back(results[i]);
    loop.output_axes.push_back(i < scan.carries ? unsplit_axis : 0);
    Sizes& shape =
        outputs.emplace_back(Value{body[results[i]].dtype, body[results[i]].shape}).shape;
    if (i >= scan.carries) shape.insert(shape.begin(), loop.count);
  }
  const std::vector<ValueId> stacked = body.outputs;
  ValueIds values = builder.add({.primitive = &primitives::scan,
                                 .inputs = inputs,
                                 .loop = std::make_shared<const Loop>(std::move(loop))},
                                outputs);
  for (std::size_t i = scan.carries; i < values.size(); ++i) stacks[stacked[i]] = values[i];
  values.resize(scan.carries);
  for (std::size_t i = scan.carries; i < results.size(); ++i) values.push_back(stacks[results[i]]);
  return values;
}

/// Adds an instruction whose bodies take all of its inputs and return all of its outputs unsplit.
ValueIds add_unsplit_instruction(Builder& builder, const Primitive& primitive,
                                 const ValueIds& inputs, Loop loop) {
  const Program& body = loop.bodies[0];
  std::vector<Value> outputs;
  for (const ValueId result : body.outputs)
    outputs.push_back({body[result].dtype, body[result].shape});
  loop.input_axes.assign(inputs.size(), unsplit_axis);
  loop.output_axes.assign(outputs.size(), unsplit_axis);
  return builder.add({.primitive = &primitive,
                      .inputs = inputs,
                      .loop = std::make_shared<const Loop>(std::move(loop))},
                     outputs);
}

ValueIds translate_while(Builder& builder, const Node& node, const ValueIds& inputs,
                         BodyMaker make_body) {
  const std::size_t carries = node.outputs.size();
  Program body = check_carry_types(
      make_body(node.attribute<Graph>("body"), get_types(node.inputs), carries), node, carries);
  return add_unsplit_instruction(
      builder, primitives::while_loop, inputs,
      {.bodies = {std::move(body)}, .count = estimated_while_iterations, .carries = carries});
}

ValueIds translate_cond(Builder& builder, const Node& node, const ValueIds& inputs,
                        BodyMaker make_body) {
  SpecializedBody true_branch =
      make_body(node.attribute<Graph>("if_true"), get_types(node.inputs), 0);
  SpecializedBody false_branch =
      make_body(node.attribute<Graph>("if_false"), get_types(node.inputs), 0);
  if (true_branch.results != false_branch.results)
    fail(ErrorCode::shape_mismatch, node,
         ": the branches have different result types: ", format_list(true_branch.results), " and ",
         format_list(false_branch.results));
  return add_unsplit_instruction(
      builder, primitives::conditional, inputs,
      {.bodies = {std::move(true_branch.program), std::move(false_branch.program)}, .count = 1});
}

}  // namespace

std::optional<ValueIds> translate_control_flow(Builder& builder, const Node& node,
                                               const ValueIds& inputs, BodyMaker make_body) {
  const std::string& name = node.function->name;
  if (name == "scan") return translate_scan(builder, node, inputs, make_body);
  if (name == "while_loop") return translate_while(builder, node, inputs, make_body);
  if (name == "cond") return translate_cond(builder, node, inputs, make_body);
  return std::nullopt;
}

}  // namespace gradgraph::engine
