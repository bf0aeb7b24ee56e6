// If, Loop and Scan.

#include "interop/branches.h"
#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

/// Splits `list` before index `count`.
std::pair<Variables, Variables> split_at(const Variables& list, std::size_t count) {
  if (count > list.size())
    fail(ErrorCode::invalid_argument, "expected at least ", count, " values for the body, got ",
         list.size());
  const auto middle = list.begin() + static_cast<std::ptrdiff_t>(count);
  return {{list.begin(), middle}, {middle, list.end()}};
}

Variables concat_lists(Variables first, const Variables& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Variables import_if(ForeignNode& node) {
  const auto if_true = node.required<Subgraph>("then_branch");
  const auto if_false = node.required<Subgraph>("else_branch");
  return build_conditional(
      node.setting(0), [&] { return if_true({}); }, [&] { return if_false({}); });
}

/// A while loop finds the trip count. If the body has scan outputs, a scan of that length collects
/// them.
Variables import_loop(ForeignNode& node) {
  const auto body = node.required<Subgraph>("body");
  const Variable zero = node.graph.constant(Tensor::zeros({}, DType::i64));
  const Variables initial = concat_lists(
      {zero, node.has(1) ? get_scalar_setting(node, 1) : node.graph.constant(Tensor::scalar(true))},
      node.all_inputs(2));
  bool has_outputs = false;
  const auto step = [&](const Variables& state) {
    auto [next, outputs] = split_at(concat_lists({state[0] + 1}, body(state)), state.size());
    next[1] = node.has(1) ? reshape(next[1], Shape{}) : state[1];
    has_outputs = !outputs.empty();
    return ScanResult{next, outputs};
  };
  const Variables final_state = while_loop(
      [&](const Variables& state) {
        return node.has(0) ? logical_and(state[1], state[0] < get_scalar_setting(node, 0))
                           : state[1];
      },
      [&](const Variables& state) { return step(state).carries; }, initial);
  if (!has_outputs) return split_at(final_state, 2).second;
  const ScanResult result =
      scan([&](const Variables& state, const Variables&) { return step(state); }, initial,
           {make("iota", {final_state[0]})});
  return concat_lists(split_at(result.carries, 2).second, result.outputs);
}

Variables import_scan(ForeignNode& node) {
  const auto body = node.required<Subgraph>("body");
  const bool has_batch = node.version < 9;
  if (has_batch && node.has(0))
    fail(ErrorCode::invalid_argument, "sequence lengths are not supported");
  const Variables inputs = node.all_inputs(has_batch ? 1 : 0);
  const std::size_t carry_count = inputs.size() - node.required<std::int64_t>("num_scan_inputs");
  const auto get_list_entry = [&](const char* attribute, std::size_t i) {
    const Integers values = node.integers(attribute);
    return i < values.size() ? values[i] : 0;
  };
  const auto build_scan = [&](const Variables& scan_inputs) {
    auto [initial, sequences] = split_at(scan_inputs, carry_count);
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      sequences[i] = move_axis(sequences[i], get_list_entry("scan_input_axes", i), 0);
      if (get_list_entry(has_batch ? "directions" : "scan_input_directions", i) != 0)
        sequences[i] = flip(sequences[i], {0});
    }
    ScanResult result = scan(
        [&](const Variables& state, const Variables& elements) {
          const auto [next, outputs] = split_at(body(concat_lists(state, elements)), carry_count);
          return ScanResult{next, outputs};
        },
        initial, sequences);
    for (std::size_t i = 0; i < result.outputs.size(); ++i) {
      const Variable& stacked = result.outputs[i];
      result.outputs[i] =
          move_axis(get_list_entry("scan_output_directions", i) != 0 ? flip(stacked, {0}) : stacked,
                    0, get_list_entry("scan_output_axes", i));
    }
    return concat_lists(result.carries, result.outputs);
  };
  if (!has_batch) return build_scan(inputs);
  return scan([&](const Variables&,
                  const Variables& example) { return ScanResult{{}, build_scan(example)}; },
              {}, inputs)
      .outputs;
}

}  // namespace

void add_onnx_control_rules(RuleTable& table) {
  table.add("If", import_if);
  table.add("Loop", import_loop);
  table.add("Scan", import_scan);
}

}  // namespace gradgraph::interop
