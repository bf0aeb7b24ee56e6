#include "ops/random.h"

#include <absl/cleanup/cleanup.h>

#include <cmath>
#include <numbers>
#include <ranges>

#include "base/random_bits.h"
#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/random_key.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/sorting.h"
#include "ops/state.h"

namespace gradgraph {
namespace {

constexpr std::string_view counter_name = "random/draws";
constexpr std::int64_t max_trials = 1 << 24;

thread_local const ScopedKeyIndex* innermost_key_scope = nullptr;

TensorTypes infer_draw(const Node& node) {
  require_type(node.inputs[0].type(), {DType::u64, {}}, "input", 0);
  return {{DType::u64, {}}};
}

const Shape& get_key_shape(const Node& node) {
  require_type(node.inputs[0].type(), {DType::u64, node.shape(0)}, "input", 0);
  return node.shape(0);
}

TensorTypes infer_mixed_key(const Node& node) {
  require_type(node.inputs[1].type(), {DType::i64, get_key_shape(node)}, "input", 1);
  return {node.inputs[0].type()};
}

TensorTypes infer_uniform(const Node& node) {
  const Shape& key_shape = get_key_shape(node);
  const TensorType type{node.attribute<DType>("dtype"), infer_static_shape(node, 1)};
  if (!is_floating(type.dtype))
    fail(ErrorCode::dtype_mismatch, "it gives floating-point values, not ", type.dtype);
  if (type.shape.is_known() && type.shape.rank() > 0 && type.shape.element_count() > 0 &&
      std::max(type.shape[0].size(), type.shape.element_count() / type.shape[0].size()) >
          std::int64_t{1} << 32)
    fail(ErrorCode::out_of_range, "it draws at most 2^32 rows of 2^32 values");
  if (!key_shape.has_rank() || !type.shape.has_rank()) return {{type.dtype, Shape::unknown()}};
  std::vector<Dim> dims = key_shape.dims();
  dims.insert(dims.end(), type.shape.dims().begin(), type.shape.dims().end());
  return {{type.dtype, dims}};
}

/// Draw nodes are in the outermost graph and are numbered in order.
Variable make_random_key(const Variable& graph_source) {
  GraphData& graph = get_root_graph(GraphData::of(graph_source));
  const Graph handle = graph.handle();
  const Variable counter = handle.contains(counter_name)
                               ? handle[counter_name]
                               : graph.add({.type = TensorType{DType::u64, {}},
                                            .kind = VariableKind::parameter,
                                            .name = std::string(counter_name),
                                            .value = Tensor::zeros({}, DType::u64)});
  const auto nodes = std::views::reverse(graph.nodes);
  const auto last = std::ranges::find(nodes, &op_registry()["draw"], &NodeData::function);
  const std::int64_t stream =
      last == nodes.end() ? 0 : std::get<std::int64_t>(last->attributes[1]) + 1;
  GraphData* const open_body = std::exchange(graph.open_body, nullptr);
  const absl::Cleanup reopen = [&] { graph.open_body = open_body; };
  return make("draw", {counter},
              {{"seed", static_cast<std::int64_t>(graph.seed)}, {"stream", stream}});
}

Variable draw_uniform(const Variable& sizes, DType dtype) {
  return make("random_uniform", {mix_loop_counters(make_random_key(sizes)), sizes},
              {{"dtype", dtype}});
}

/// Narrow floats are drawn and transformed in f32.
Variable draw_uniform(const Like& like) {
  return draw_uniform(like.sizes, is_narrow_float(like.dtype) ? DType::f32 : like.dtype);
}

Variable cast_operand(const Operand& operand, const Variable& like) {
  return cast(operand.resolve(like.graph(), like.dtype()), like.dtype());
}

Variable scale_and_shift(const Like& like, const Variable& standard, const Operand& mean,
                         const Operand& deviation) {
  return full(like,
              cast(standard * cast_operand(deviation, standard) + cast_operand(mean, standard),
                   like.dtype));
}

}  // namespace

void register_random_ops(OpRegistry& registry) {
  using Key = std::uint64_t;
  registry.add({
      .name = "draw",  // (counter): a key. A run that needs it advances the counter.
      .attributes = {{"seed", 0}, {"stream", 0}},
      .infer = infer_draw,
      .kernel =
          [](const KernelCall& call) {
            const Key stream = generate_random_bits(call.attribute<std::int64_t>("seed"),
                                                    call.attribute<std::int64_t>("stream"));
            call.output<Key>()[0] = generate_random_bits(stream, call.input<Key>(0)[0]);
          },
  });
  registry.add({
      .name = "mix_key",  // (keys, indices), of one shape
      .min_inputs = 2,
      .infer = infer_mixed_key,
      .kernel =
          [](const KernelCall& call) {
            std::ranges::transform(call.input<Key>(0), call.input<std::int64_t>(1),
                                   call.output<Key>().begin(), generate_random_bits);
          },
  });
  registry.add({
      .name = "random_uniform",  // (keys, sizes): an array of these sizes for each key.
      .min_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"dtype", DType::f32}},
      .infer = infer_uniform,
  });
}

Variables get_random_keys(const Graph& graph) {
  GraphData& data = GraphData::of(graph);
  Variables keys;
  for (const NodeData& node : data.nodes) {
    if (node.function->name == "draw") keys.push_back(data.variable(node.first_output));
  }
  return keys;
}

ScopedKeyIndex::ScopedKeyIndex(Variable index)
    : index_(std::move(index)), outer_scope_(std::exchange(innermost_key_scope, this)) {}

ScopedKeyIndex::~ScopedKeyIndex() { innermost_key_scope = outer_scope_; }

Variable ScopedKeyIndex::mix_indices(Variable key) {
  for (const auto* scope = innermost_key_scope; scope != nullptr; scope = scope->outer_scope_) {
    if (&get_root_graph(GraphData::of(scope->index_)) == &get_root_graph(GraphData::of(key)))
      key = make("mix_key", {key, scope->index_});
  }
  return key;
}

Variable mix_loop_counters(Variable key) {
  for (GraphData* body = get_root_graph(GraphData::of(key)).open_body; body != nullptr;
       body = body->open_body) {
    if (body->step_argument >= 0) key = make("mix_key", {key, body->variable(body->step_argument)});
  }
  return ScopedKeyIndex::mix_indices(std::move(key));
}

Variable random_uniform(const Like& like, const Operand& low, const Operand& high) {
  const Variable uniform = draw_uniform(like);
  return scale_and_shift(like, uniform, low,
                         cast_operand(high, uniform) - cast_operand(low, uniform));
}

Variable random_normal(const Like& like, const Operand& mean, const Operand& deviation) {
  const Variable radius = sqrt(-2 * log(1 - draw_uniform(like)));
  return scale_and_shift(like, radius * cos(2 * std::numbers::pi * draw_uniform(like)), mean,
                         deviation);
}

Variable random_truncated_normal(const Like& like, const Operand& mean, const Operand& deviation) {
  // Newton's method on erf(x) = target, from a start that is within 2% of the root.
  const Variable target = (2 * draw_uniform(like) - 1) * std::erf(std::numbers::sqrt2);
  const Variable logarithm = -log1p(-square(target));
  Variable x = sign(target) * sqrt(logarithm * (std::numbers::pi / 4 + 0.014 * logarithm));
  for (int i = 0; i < (like.dtype == DType::f64 ? 4 : 2); ++i)
    x -= (erf(x) - target) * exp(square(x)) * (0.5 / std::numbers::inv_sqrtpi);
  return scale_and_shift(like, clip(x * std::numbers::sqrt2, -2, 2), mean, deviation);
}

Variable random_log_normal(const Like& like, const Operand& mean, const Operand& deviation) {
  return exp(random_normal(like, mean, deviation));
}

Variable random_exponential(const Like& like, const Operand& rate) {
  const Variable standard = -log1p(-draw_uniform(like));
  return scale_and_shift(like, standard, 0, reciprocal(cast_operand(rate, standard)));
}

Variable random_bernoulli(const Like& like, const Operand& probability) {
  const Variable uniform =
      draw_uniform(like.sizes, like.dtype == DType::f64 ? DType::f64 : DType::f32);
  if (probability.is_number())
    require_fraction("a probability",
                     probability.resolve(Graph(), DType::f64).value().item<double>());
  return full(like, cast(uniform < cast_operand(probability, uniform), like.dtype));
}

Variable random_binomial(const Like& like, std::int64_t trials, double probability) {
  require_fraction("a probability", probability);
  if (trials < 0 || trials > max_trials)
    fail(ErrorCode::out_of_range, "the trials must be from 0 to ", max_trials, ", not ", trials);
  // The distribution function at each count below `trials`, inverted by a search.
  std::vector<double> table(trials);
  const auto count = static_cast<double>(trials);
  double log_binomial_coefficient = 0;
  double total = 0;
  for (std::int64_t i = 0; i < trials; ++i) {
    const auto successes = static_cast<double>(i);
    table[i] = total +=
        std::exp(log_binomial_coefficient + (i == 0 ? 0 : successes * std::log(probability)) +
                 (count - successes) * std::log1p(-probability));
    log_binomial_coefficient += std::log((count - successes) / (successes + 1));
  }
  return cast(search_sorted(like.sizes.graph().constant(Tensor::from(table)),
                            draw_uniform(like.sizes, DType::f64), Side::right),
              like.dtype);
}

Variable random_integers(const Like& like, const Operand& low, const Operand& high) {
  const Variable uniform = draw_uniform(like.sizes, DType::f64);
  const Variable first = cast(low.resolve(uniform.graph(), DType::i64), DType::i64);
  const Variable end = cast_operand(high, first);
  if (low.is_number() && high.is_number() &&
      end.value().item<std::int64_t>() <= first.value().item<std::int64_t>())
    fail(ErrorCode::invalid_argument, "random_integers: the range from ",
         first.value().item<std::int64_t>(), " up to ", end.value().item<std::int64_t>(),
         " is empty");
  const Variable count = end - first;
  return full(like,
              cast(first + minimum(cast(uniform * cast(count, DType::f64), DType::i64), count - 1),
                   like.dtype));
}

Variable random_categorical(const Input& logits) {
  // The Gumbel-max trick. Half a step keeps the uniform value above 0.
  const Variable uniform = draw_uniform(Like(logits));
  const double half_step = uniform.dtype() == DType::f32 ? 0x1p-24 : 0x1p-53;
  return argmax(cast(logits, uniform.dtype()) - log(-log(uniform + half_step)));
}

Variable random_crop(const Input& x, const Integers& sizes) {
  Variable block = x;
  for (std::int64_t axis = -std::ssize(sizes); axis < 0; ++axis) {
    const std::int64_t size = sizes[sizes.size() + axis];
    const Extent max_start = extent(x, axis) - size;
    if (max_start.known().value_or(0) < 0)
      fail(ErrorCode::shape_mismatch, "random_crop: ", format_list(sizes), " does not fit in ", x);
    if (max_start.known() == 0) continue;
    const Variable start =
        random_integers({x.graph(), Shape{}, DType::i64}, 0, maximum((max_start + 1).scalar(x), 1));
    block = gather(block, iota(x, size) + start, axis);
  }
  return block;
}

Variable dropout(const Input& x, double rate) {
  require_fraction("dropout: the rate", rate);
  if (!is_floating(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "dropout takes floating-point values, not ", x);
  if (rate == 0) return x;
  const Variable uniform = draw_uniform(Like(x));
  return if_training(where(uniform < rate, 0, rate == 1 ? Variable(x) : x * (1 / (1 - rate))), x);
}

}  // namespace gradgraph
