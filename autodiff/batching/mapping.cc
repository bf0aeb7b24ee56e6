#include "autodiff/batching/mapping.h"

#include <cmath>
#include <ranges>

#include "autodiff/batching/batch.h"
#include "graph/graph_data.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/shaping.h"
#include "ops/state.h"

namespace gradgraph::batching {
namespace {

/// The intermediate values of a chunk have about this many elements in total. Far fewer are live at
/// once, and a chunk of this size amortizes reading the operands that the examples share.
constexpr double max_chunk_elements = 1 << 24;

/// A number of elements, as a polynomial in the largest dynamic size.
class ElementCount {
 public:
  void add_outputs(const Node& node) {
    for (const Variable& output : node.outputs) {
      if (output.shape().has_rank()) add_shape(output.shape());
    }
    for (const Attribute& attribute : node.attributes) {
      if (!std::holds_alternative<Graph>(attribute)) continue;
      GraphData& body = GraphData::of(std::get<Graph>(attribute));
      for (int index = 0; index < std::ssize(body.nodes); ++index) add_outputs(body.node(index));
    }
  }

  Extent compute_chunk_size(const Variable& graph_source, const Extents& dynamic_sizes) const {
    if (coefficients_.size() == 1)
      return static_cast<std::int64_t>(std::ceil(max_chunk_elements / coefficients_[0]));
    const Variable max_size =
        cast(max(make_size_list(graph_source, concat_extents({1}, dynamic_sizes))), DType::f64);
    Variable total = make_scalar_like(max_size, 0);
    for (const double coefficient : std::views::reverse(coefficients_))
      total = total * max_size + coefficient;
    return Extent(reshape(cast(max_chunk_elements / total, DType::i64) + 1, {1}));
  }

 private:
  void add_shape(const Shape& shape) {
    std::size_t degree = 0;
    double coefficient = 1;
    for (const Dim& dim : shape.dims()) {
      degree += dim.is_known() ? 0 : 1;
      coefficient *= dim.is_known() ? static_cast<double>(dim.size()) : 1;
    }
    coefficients_.resize(std::max(coefficients_.size(), degree + 1));
    coefficients_[degree] += coefficient;
  }

  std::vector<double> coefficients_{1};
};

void append_dynamic_sizes(const Variable& x, int first_axis, Extents& sizes) {
  for (int axis = first_axis; x.shape().has_rank() && axis < x.shape().rank(); ++axis) {
    if (!x.shape()[axis].is_known()) sizes.push_back(extent(x, axis));
  }
}

/// `dynamic_sizes` are those of the arguments that no placeholder among the dependencies has.
Extent estimate_chunk_size(const Variables& results, const Variables& arguments,
                           Extents dynamic_sizes) {
  ElementCount element_count;
  for (const Node& node : find_dependent_nodes(results, arguments)) element_count.add_outputs(node);
  for (const Variable& variable : find_local_dependencies(results, arguments)) {
    if (variable.kind() == VariableKind::placeholder)
      append_dynamic_sizes(variable, 0, dynamic_sizes);
  }
  return element_count.compute_chunk_size(arguments[0], dynamic_sizes);
}

Variables map_batch(const Variables& results, const Variables& arguments, const Variables& batches,
                    const Extent& example_count) {
  const Batch batch(example_count);
  return batch.broadcast_all(batch.substitute(results, arguments, BatchedResults(batches)));
}

/// The chunks have one size, so the last one may repeat the last example.
Variables map_chunks(const Variables& results, const Variables& arguments,
                     const Extent& example_count, const Extent& max_chunk_size,
                     const ChunkBuilder& make_chunk) {
  const Variable& graph_source = arguments[0];
  const Extent chunk_count = (example_count + max_chunk_size - 1) / max_chunk_size;
  if (chunk_count.known().value_or(2) <= 1)
    return map_batch(results, arguments, make_chunk(iota(graph_source, example_count)),
                     example_count);
  const Extent nonzero_chunk_count = chunk_count + 1 - min_extent(chunk_count, 1);
  const Extent chunk_size = (example_count + nonzero_chunk_count - 1) / nonzero_chunk_count;
  const Extent padded_count = chunk_count * chunk_size;
  const Variable indices =
      minimum(iota(graph_source, padded_count), (example_count - 1).scalar(graph_source));
  const auto step = [&, call_location = CallSite::current()](const Variables&,
                                                             const Variables& chunk) {
    const LocationScope location(call_location);
    return ScanResult{{}, map_batch(results, arguments, make_chunk(chunk[0]), chunk_size)};
  };
  Variables stacked = scan(step, {}, {reshaped(indices, {chunk_count, chunk_size})}).outputs;
  for (Variable& result : stacked) {
    result = slice_axis(reshaped(result, concat_extents({padded_count}, extents(result, 2))), 0, 0,
                        example_count);
  }
  return stacked;
}

}  // namespace

Variables map_in_bounded_memory(const Variables& results, const Variables& arguments,
                                const Extent& example_count, const ChunkBuilder& make_chunk) {
  Extents dynamic_sizes;
  for (const Variable& argument : arguments) append_dynamic_sizes(argument, 0, dynamic_sizes);
  return map_chunks(results, arguments, example_count,
                    estimate_chunk_size(results, arguments, dynamic_sizes), make_chunk);
}

Examples::Examples(ListView<Variable> batches) : example_count_(extent(batches[0], 0)) {
  // In the innermost open body, so that all that depends on the arguments is in one graph.
  GraphData* graph = &find_innermost_graph(batches);
  while (graph->open_body != nullptr) graph = graph->open_body;
  const Variable misuse_check =
      check_finite(graph->handle().constant(Tensor::scalar(std::nan(""))),
                   "a variable of the function given to vmap was used outside of that function, "
                   "where the function's argument");
  const auto add_batch = [&](const Variable& batch) {
    const Variable zero = graph->handle().constant(Tensor::zeros({}, batch.dtype()));
    batches_.push_back(batch);
    arguments_.push_back(
        with_effects(broadcast_to(zero, make_size_list(batch, extents(batch, 1))), {misuse_check}));
  };
  Dim size = batches[0].shape()[0];
  for (const Variable& batch : batches) {
    size = merge(size, batch.shape()[0], "the sizes of the mapped axes");
    if (size.is_known()) example_count_ = size.size();
  }
  for (const Variable& batch : batches) {
    // The reshape rejects another size in a run, which could otherwise broadcast.
    add_batch(always_equal({size}, {batch.shape()[0]})
                  ? batch
                  : reshaped(batch, concat_extents({example_count_}, extents(batch, 1))));
  }
  add_batch(iota(batches[0], example_count_));
}

Variables Examples::map_all(const Variables& results) const {
  Variables stacked = map_batch(results, arguments_, batches_, example_count_);
  for (Variable& result : stacked) {
    // Restores the name of the mapped axis.
    if (result.shape().has_rank() && result.shape()[0] != batches_[0].shape()[0])
      result = reshaped(result, concat_extents({example_count_}, extents(result, 1)));
  }
  return stacked;
}

Variables Examples::map_in_chunks(const Variables& results, const Extent& max_chunk_size) const {
  return map_chunks(results, arguments_, example_count_,
                    min_extent(max_chunk_size, max_elements / 2), [&](const Variable& indices) {
                      Variables chunk;
                      for (const Variable& batch : batches_)
                        chunk.push_back(gather(batch, indices));
                      return chunk;
                    });
}

Variables Examples::map_in_bounded_memory(const Variables& results) const {
  Extents dynamic_sizes;
  for (const Variable& batch : batches_) append_dynamic_sizes(batch, 1, dynamic_sizes);
  return map_in_chunks(results, estimate_chunk_size(results, arguments_, dynamic_sizes));
}

}  // namespace gradgraph::batching
