#include "samediff/dynamic_custom_op.h"

#include <absl/container/inlined_vector.h>

#include <cstring>

#include "graph/body.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/state.h"
#include "samediff/call_cache.h"
#include "samediff/catalog.h"

namespace gradgraph {
namespace {

const TensorType& get_input_type(const OpInput& input) {
  return std::visit([](const auto& value) -> const TensorType& { return value.type(); }, input);
}

void require_in_place(const OpDescriptor& op) {
  if (!op.in_place)
    fail(ErrorCode::invalid_argument, op.name, " cannot run in place: it is of type ", op.type);
}

/// Builds the call in a scratch graph. Tensors and constants keep their values.
Variables build_in_scratch_graph(const samediff::Entry& entry, const std::vector<OpInput>& inputs,
                                 const TensorTypes& types, const OpArguments& arguments) {
  Variables placeholders = make_scratch_placeholders(types);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto* variable = std::get_if<Variable>(&inputs[i]);
    if (variable != nullptr && variable->kind() == VariableKind::placeholder) continue;
    VariableData& data = GraphData::get_data(placeholders[i]);
    data.kind = variable != nullptr ? variable->kind() : VariableKind::constant;
    data.value =
        variable != nullptr ? GraphData::get_data(*variable).value : std::get<Tensor>(inputs[i]);
    if (!data.value.defined()) data.kind = VariableKind::placeholder;
  }
  return entry.build({placeholders, arguments});
}

/// The shape in a run with these feeds, if they determine it.
std::optional<Shape> resolve_shape(const Variable& variable, ListView<Feed> feeds) {
  if (variable.shape().is_known()) return variable.shape();
  try {
    return Shape(eval(shape_of(variable), feeds).to_vector<std::int64_t>());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    return std::nullopt;
  }
}

}  // namespace

DynamicCustomOp::Builder DynamicCustomOp::builder(std::string_view name) { return Builder(name); }

DynamicCustomOp::Builder& DynamicCustomOp::Builder::in_place() {
  require_in_place(op_.descriptor());
  op_.in_place = true;
  return *this;
}

DynamicCustomOp::DynamicCustomOp(std::string_view name) : entry_(&samediff::get_entry(name)) {}

const OpDescriptor& DynamicCustomOp::descriptor() const { return entry_->descriptor; }

const samediff::Entry& DynamicCustomOp::checked_entry() const {
  const samediff::Entry& entry = samediff::select_overload(*entry_, inputs.size(), arguments);
  if (!in_place) return entry;
  require_in_place(entry.descriptor);
  if (!std::holds_alternative<Tensor>(inputs[0]) || !outputs.empty())
    fail(ErrorCode::invalid_argument, entry.descriptor.name,
         ": in place, the first input must be a tensor, and is the only output");
  return entry;
}

void DynamicCustomOp::check_results(const TensorTypes& types) const {
  const auto check = [&](std::size_t count, std::string_view what, const auto& type_at) {
    if (count != 0 && count != types.size())
      fail(ErrorCode::invalid_argument, descriptor().name, " gives ", types.size(),
           " results, but was given ", count, " of ", what);
    for (std::size_t i = 0; i < count; ++i) {
      if (type_at(i) != types[i])
        require_type(type_at(i), types[i], absl::StrCat(descriptor().name, ": ", what), i);
    }
  };
  check(declared_types.size(), "declared type",
        [&](std::size_t i) -> const TensorType& { return declared_types[i]; });
  check(outputs.size(), "output",
        [&](std::size_t i) -> const TensorType& { return outputs[i].type(); });
  check(in_place ? 1 : 0, "in place, input",
        [&](std::size_t) -> const TensorType& { return get_input_type(inputs[0]); });
}

void DynamicCustomOp::validate() const {
  TensorTypes types;
  for (const OpInput& input : inputs) types.push_back(get_input_type(input));
  check_results(get_types(build_in_scratch_graph(checked_entry(), inputs, types, arguments)));
}

std::optional<TensorTypes> DynamicCustomOp::output_types(ListView<Feed> feeds) const {
  validate();
  if (!declared_types.empty()) return declared_types;
  TensorTypes types;
  for (const OpInput& input : inputs) {
    TensorType& type = types.emplace_back(get_input_type(input));
    if (const auto* variable = std::get_if<Variable>(&input); variable != nullptr && !feeds.empty())
      type.shape = resolve_shape(*variable, feeds).value_or(type.shape);
  }
  // A fed input may itself be a shape.
  std::vector<OpInput> known = inputs;
  for (OpInput& input : known) {
    const auto* variable = std::get_if<Variable>(&input);
    const auto fed = std::ranges::find_if(feeds, [&](const Feed& feed) {
      return variable != nullptr && feed.placeholder.is(*variable);
    });
    if (fed != feeds.end()) input = fed->value;
  }
  TensorTypes results;
  for (const Variable& result : build_in_scratch_graph(checked_entry(), known, types, arguments)) {
    const std::optional<Shape> shape = resolve_shape(result, {});
    if (!shape) return std::nullopt;
    results.push_back({result.dtype(), *shape});
  }
  return results;
}

Variables DynamicCustomOp::add_to_graph(const CallSite&) const {
  const samediff::Entry& entry = checked_entry();
  const auto first = std::ranges::find_if(
      inputs, [](const OpInput& input) { return std::holds_alternative<Variable>(input); });
  if (first == inputs.end() || in_place || !outputs.empty())
    fail(ErrorCode::invalid_argument, descriptor().name,
         ": in a graph it needs a variable among its inputs, and cannot write into tensors");
  Variables variables;
  for (const OpInput& input : inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    variables.push_back(tensor != nullptr ? std::get<Variable>(*first).graph().constant(*tensor)
                                          : std::get<Variable>(input));
  }
  Variables results = entry.build({variables, arguments});
  check_results(get_types(results));
  for (std::size_t i = 0; i < declared_types.size(); ++i) {
    const Shape& shape = declared_types[i].shape;
    // Only an equal shape both fills the declared one and broadcasts to it.
    if (shape.is_known() && !results[i].shape().is_known())
      results[i] = with_effects(reshape(results[i], shape), {broadcast_to(results[i], shape)});
  }
  return results;
}

std::vector<Tensor> DynamicCustomOp::run(ListView<Feed> feeds) const {
  const samediff::Entry& entry = checked_entry();
  absl::InlinedVector<Tensor, 4> values;
  for (const OpInput& input : inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    values.push_back(tensor != nullptr ? *tensor : eval(std::get<Variable>(input), feeds));
  }
  const std::shared_ptr<const samediff::PreparedCall> call =
      samediff::get_prepared_call(entry, values, arguments);
  check_results(call->types);
  absl::InlinedVector<Feed, 4> fed;
  for (std::size_t i = 0; i < values.size(); ++i) fed.push_back({call->inputs[i], values[i]});
  constexpr RunOptions training{.mode = Mode::training};

  std::vector<Tensor> destinations = in_place ? std::vector{values[0]} : outputs;
  const auto is_input = [&](const Tensor& output) {
    return std::ranges::any_of(values, [&](const Tensor& input) { return input.overlaps(output); });
  };
  if (!destinations.empty() && std::ranges::none_of(destinations, is_input)) {
    call->executor.run_into(destinations, call->results, fed, training);
    return destinations;
  }
  std::vector<Tensor> results = call->executor.run(call->results, fed, training);
  if (destinations.empty() && declared_types.empty()) return results;
  TensorTypes types;
  for (const Tensor& result : results) types.push_back(result.type());
  check_results(types);
  if (destinations.empty()) return results;
  for (std::size_t i = 0; i < results.size(); ++i)
    std::memcpy(destinations[i].mutable_data(), results[i].data(), results[i].byte_count());
  return destinations;
}

}  // namespace gradgraph
