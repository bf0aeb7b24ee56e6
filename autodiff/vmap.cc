#include "autodiff/vmap.h"

#include "autodiff/batching/mapping.h"
#include "ops/arrays.h"
#include "ops/random_key.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

void check_axis_count(std::string_view option, std::size_t axis_count, std::size_t value_count) {
  if (axis_count != 0 && axis_count != value_count)
    fail(ErrorCode::invalid_argument, "vmap: ", option, " has ", axis_count, " entries, expected ",
         value_count);
}

}  // namespace

Variables vmap(const std::function<Variables(const Variables&)>& function,
               ListView<Variable> inputs, const VmapOptions& options, const CallSite&) {
  check_axis_count("input_axes", options.input_axes.size(), inputs.size());
  if (options.chunk_size.value_or(1) < 1)
    fail(ErrorCode::invalid_argument, "vmap: chunk_size must be at least 1, not ",
         options.chunk_size.value_or(1));
  Variables batches;
  std::vector<std::size_t> mapped_inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::int64_t> axis = options.input_axes.empty() ? 0 : options.input_axes[i];
    if (!axis) continue;
    const Shape& shape = inputs[i].shape();
    if (!shape.has_rank() || *axis < -shape.rank() || *axis >= shape.rank())
      fail(ErrorCode::shape_mismatch, "vmap: input ", inputs[i], " has no axis ", *axis, " to map");
    batches.push_back(*axis == 0 ? inputs[i] : move_axis(inputs[i], *axis, 0));
    mapped_inputs.push_back(i);
  }
  if (batches.empty()) fail(ErrorCode::invalid_argument, "vmap needs at least one mapped input");

  const batching::Examples examples(batches);
  Variables arguments(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < mapped_inputs.size(); ++i)
    arguments[mapped_inputs[i]] = examples.get_argument(i);
  Variables results;
  {
    const ScopedKeyIndex key_index(examples.get_index());
    results = call_user_function(function, arguments);
  }
  check_axis_count("output_axes", options.output_axes.size(), results.size());
  results = options.chunk_size ? examples.map_in_chunks(results, *options.chunk_size)
                               : examples.map_all(results);
  for (std::size_t i = 0; i < options.output_axes.size(); ++i)
    results[i] = move_axis(results[i], 0, options.output_axes[i]);
  return results;
}

}  // namespace gradgraph
