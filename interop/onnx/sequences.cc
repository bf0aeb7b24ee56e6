#include "interop/onnx/sequences.h"

#include "graph/graph_data.h"
#include "interop/folding.h"
#include "interop/onnx/rules.h"
#include "interop/op_names.h"

namespace gradgraph::interop {
namespace {

/// The budget charged for each element that a split produces.
constexpr std::int64_t bytes_per_chunk = 8 << 10;

std::optional<std::int64_t> find_constant_integer(const Variable& x) {
  return x.kind() == VariableKind::constant ? std::optional(x.value().item<std::int64_t>())
                                            : std::nullopt;
}

/// Converts a position in [-length, length + `extra`) to an index.
std::int64_t normalize_position(std::optional<std::int64_t> position, std::int64_t length,
                                std::int64_t extra = 0) {
  if (!position) fail(ErrorCode::invalid_argument, "the position must be a constant");
  if (*position < -length || *position >= length + extra)
    fail(ErrorCode::out_of_range, "position ", *position,
         " is out of range for a sequence of length ", length);
  return *position < 0 ? *position + length : *position;
}

bool is_constant_true(const Variable& condition) {
  return find_constant_integer(fold_constant(condition)) == 1;
}

}  // namespace

bool SequenceTable::is_handle(const Variable& variable) const {
  return variable.defined() && variable.graph() == importer_->graph() &&
         sequences_.contains(variable.index());
}

void SequenceTable::validate_inputs(const ForeignNode& node) const {
  const bool takes_sequence =
      node.op.starts_with("Optional") ||
      is_one_of(node.op, {"Identity", "SequenceAt", "SequenceLength", "SequenceInsert",
                          "SequenceErase", "ConcatFromSequence"});
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool may_be_sequence = (takes_sequence && i == 0) || (node.op == "Loop" && i > 1);
    if (!may_be_sequence && is_handle(Importer::unwrap_variable(node.inputs[i])))
      fail(ErrorCode::dtype_mismatch, "input ", i,
           " must be a tensor, not a sequence or an empty optional");
  }
}

Variable SequenceTable::make_handle(Sequence sequence) {
  importer_->charge_budget(static_cast<std::int64_t>(sequence.elements.size() * sizeof(Variable)));
  Variable handle = importer_->graph().constant(Tensor::zeros({0}, DType::u64));
  sequences_[handle.index()] = std::move(sequence);
  return handle;
}

const SequenceTable::Sequence& SequenceTable::get_sequence(const Variable& handle) const {
  if (!is_handle(handle) || sequences_.at(handle.index()).is_empty_optional)
    fail(ErrorCode::dtype_mismatch, "input 0 must be a sequence");
  return sequences_.at(handle.index());
}

Extent SequenceTable::get_length(const Sequence& sequence) {
  if (!sequence.source.defined()) return sequence.elements.size();
  return (extent(sequence.source, sequence.axis) + (sequence.chunk_size - 1)) / sequence.chunk_size;
}

Variable SequenceTable::get_chunk(const Sequence& sequence, const Extent& index) {
  const Variable& x = sequence.source;
  // Unlike a slice, a gather accepts an index that changes between the iterations of a loop.
  if (!sequence.keeps_axis) return gather(x, index.scalar(x), sequence.axis);
  const Extent start = index * sequence.chunk_size;
  return slice_axis(x, sequence.axis, start,
                    min_extent(sequence.chunk_size, extent(x, sequence.axis) - start));
}

Variables SequenceTable::get_elements(const Variable& handle) const {
  const Sequence& sequence = get_sequence(handle);
  if (sequence.source.defined())
    fail(ErrorCode::shape_mismatch,
         "the length of the sequence must be known, but depends on the shape of ", sequence.source);
  return sequence.elements;
}

Variable SequenceTable::import_split(ForeignNode& node) {
  const bool keeps_dims = node.flag("keepdims", true);
  Sequence chunks{.source = node[0], .axis = node.integer("axis", 0)};
  if (node.has(1) && node.setting(1).shape().rank() > 0) {
    const Variable list = node.setting(1);
    const std::int64_t count = list.shape().element_count();
    if (count == 0) return make_handle({});
    importer_->charge_budget(std::min(count, max_elements / bytes_per_chunk) * bytes_per_chunk);
    return make_handle(
        {call_op("split", {node[0], list}, {{"axis", chunks.axis}, {"count", count}})});
  }
  if (node.has(1)) chunks.chunk_size = to_extents(node.setting(1))[0];
  if (chunks.chunk_size.known().value_or(1) < 1)
    fail(ErrorCode::invalid_argument, "split must be positive");
  // The standard ignores keepdims if a split is given, but PyTorch's unbind passes a split of 1 and
  // relies on ONNX Runtime to drop the axis.
  chunks.keeps_axis = keeps_dims || chunks.chunk_size.known() != 1;
  const std::optional<std::int64_t> count = get_length(chunks).known();
  if (!count) return make_handle(chunks);
  importer_->charge_budget(std::min(*count, max_elements / bytes_per_chunk) * bytes_per_chunk);
  Variables elements;
  for (std::int64_t i = 0; i < *count; ++i)
    elements.push_back(chunks.keeps_axis ? get_chunk(chunks, i) : select(node[0], chunks.axis, i));
  return make_handle({elements});
}

Variable SequenceTable::import_at(ForeignNode& node) const {
  const Sequence& sequence = get_sequence(node[0]);
  const Variable position = get_scalar_setting(node, 1);
  if (sequence.source.defined())
    return get_chunk(sequence, Extent(make("wrap_indices", {reshape(position, {1}),
                                                            get_length(sequence).list(position)})));
  if (position.kind() != VariableKind::constant) return gather(stack(sequence.elements), position);
  return sequence
      .elements[normalize_position(find_constant_integer(position), std::ssize(sequence.elements))];
}

Variable SequenceTable::import_edit(ForeignNode& node) {
  Variables elements = get_elements(node[0]);
  const std::int64_t length = std::ssize(elements);
  const auto get_position = [&](std::size_t input, std::int64_t default_position) {
    return node.has(input) ? find_constant_integer(node.setting(input)) : default_position;
  };
  if (node.op == "SequenceInsert") {
    elements.insert(elements.begin() + normalize_position(get_position(2, length), length, 1),
                    node[1]);
  } else {
    elements.erase(elements.begin() + normalize_position(get_position(1, -1), length));
  }
  return make_handle({elements});
}

/// The carries of a loop in the graph must keep their types, which a sequence does not.
Variables SequenceTable::unroll_loop(ForeignNode& node) const {
  const auto body = node.required<Subgraph>("body");
  const auto require_constant = [](bool is_constant) {
    if (!is_constant)
      fail(ErrorCode::invalid_argument,
           "a loop that carries a sequence needs a constant trip count and a condition that is "
           "always true");
  };
  const std::optional<std::int64_t> trip_count =
      node.has(0) ? find_constant_integer(node.setting(0)) : std::nullopt;
  require_constant(trip_count && (!node.has(1) || is_constant_true(node.setting(1))));
  Variables carries = node.all_inputs(2);
  std::vector<Variables> scan_outputs;
  for (std::int64_t iteration = 0; iteration < trip_count.value_or(0); ++iteration) {
    importer_->charge_budget(bytes_per_chunk);
    Variables arguments{node.graph.constant(Tensor::scalar(iteration)),
                        node.graph.constant(Tensor::scalar(true))};
    arguments.insert(arguments.end(), carries.begin(), carries.end());
    const Variables results = body(arguments);
    if (results.size() <= carries.size())
      fail(ErrorCode::invalid_argument, "expected over ", carries.size(),
           " results from the body, got ", results.size());
    require_constant(!node.has(1) || is_constant_true(results[0]));
    std::copy_n(results.begin() + 1, carries.size(), carries.begin());
    scan_outputs.resize(results.size() - 1 - carries.size());
    for (std::size_t i = 0; i < scan_outputs.size(); ++i)
      scan_outputs[i].push_back(results[1 + carries.size() + i]);
  }
  for (const Variables& steps : scan_outputs) carries.push_back(stack(steps));
  return carries;
}

ImportRules SequenceTable::add_rules(ImportRules rules, Importer& importer) {
  importer_ = &importer;
  RuleTable table{std::move(rules)};
  table.add("SplitToSequence", [this](ForeignNode& node) { return import_split(node); });
  table.add("SequenceAt", [this](ForeignNode& node) { return import_at(node); });
  table.add("SequenceInsert SequenceErase",
            [this](ForeignNode& node) { return import_edit(node); });
  table.add("SequenceEmpty SequenceConstruct", [this](ForeignNode& node) {
    node.ignore({"dtype"});
    return make_handle({node.all_inputs()});
  });
  table.add("SequenceLength", [this](ForeignNode& node) {
    return get_length(get_sequence(node[0])).scalar(node[0]);
  });
  table.add("ConcatFromSequence", [this](ForeignNode& node) {
    const auto axis = node.required<std::int64_t>("axis");
    return node.flag("new_axis") ? stack(get_elements(node[0]), axis)
                                 : concat(get_elements(node[0]), axis);
  });
  const auto has_element = [this](const ForeignNode& node) {
    return node.has(0) && !(is_handle(node[0]) && sequences_.at(node[0].index()).is_empty_optional);
  };
  table.add("Optional", [this](ForeignNode& node) {
    node.ignore({"type"});
    return node.has(0) ? node[0] : make_handle({.is_empty_optional = true});
  });
  table.add("OptionalHasElement", [=](ForeignNode& node) {
    return node.graph.constant(Tensor::scalar(has_element(node)));
  });
  table.add("OptionalGetElement", [=](ForeignNode& node) {
    if (!has_element(node)) fail(ErrorCode::invalid_argument, "the optional is empty");
    return node[0];
  });
  table.add("Loop", [this, import_loop = table.rules.at("Loop")](ForeignNode& node) {
    const bool carries_sequence =
        std::ranges::any_of(node.all_inputs(2), [&](const Variable& x) { return is_handle(x); });
    return carries_sequence ? unroll_loop(node) : import_loop(node);
  });
  return std::move(table.rules);
}

}  // namespace gradgraph::interop
