#include "check_graph.h"
#include "perturb_rounding.h"

#include <cstring>
#include <sstream>

namespace gradgraph::random_graphs {
namespace {

using Tensors = std::vector<Tensor>;

template <class... Parts>
CheckResult make_failure(const Parts&... parts) {
  std::ostringstream text;
  text.precision(12);
  (text << ... << parts);
  return {Verdict::failed, text.str()};
}

/// Runs a graph's outputs, each time from the same state.
class Runner {
 public:
  Runner(Graph graph, const Feeds& feeds, const ExecutorOptions& options, Mode mode)
      : graph_(std::move(graph)), executor_(graph_, options), mode_(mode) {
    for (const Variable& parameter : parameters_) initial_values_.push_back(parameter.value());
    for (const auto& [placeholder, value] : feeds)
      feeds_.push_back({graph_[placeholder.name()], value});
  }

  /// The outputs, and then the parameters' new values.
  Tensors run() {
    Tensors results = executor_.run(graph_.outputs(), feeds_, {mode_});
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      results.push_back(parameters_[i].value());
      parameters_[i].set_value(initial_values_[i]);
    }
    return results;
  }

  /// The same with each of `inputs` moved by `step` times its direction.
  Tensors run_at(const Variables& inputs, const Tensors& directions, double step) {
    const Feeds original = feeds_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto feed = std::ranges::find_if(
          feeds_, [&](const Feed& each) { return each.placeholder.is(inputs[i]); });
      Tensor value = feed == feeds_.end() ? inputs[i].value() : feed->value.clone();
      auto direction = directions[i].values<double>().begin();
      for (double& element : value.mutable_values<double>()) element += step * *direction++;
      if (feed == feeds_.end()) {
        inputs[i].set_value(value);
      } else {
        feed->value = value;
      }
    }
    Tensors results = run();
    feeds_ = original;
    return results;
  }

  std::int64_t arena_bytes() const {
    return executor_.plan(graph_.outputs(), feeds_, {mode_}).arena_bytes;
  }

 private:
  Graph graph_;
  Variables parameters_ = graph_.parameters();
  Tensors initial_values_;
  Feeds feeds_;
  Executor executor_;
  Mode mode_;
};

/// Infinite if just one is finite, or if they are different kinds of not finite.
double get_distance(double a, double b) {
  if (std::isfinite(a) && std::isfinite(b)) return std::abs(a - b);
  return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : inf;
}

class GraphChecker {
 public:
  GraphChecker(const GraphSpec& spec, const Steps& steps)
      : spec_(spec),
        steps_(steps),
        f64_graph_(spec, steps, DType::f64),
        unoptimized_(make_unoptimized_runner(f64_graph_.fed.graph)) {}

  CheckResult check() {
    try {
      expected_ = unoptimized_.run();
    } catch (const Error& error) {
      return {is_value_error(error) ? Verdict::rejected : Verdict::failed, error.what()};
    }
    const RandomGraph typed =
        spec_.dtype == DType::f64 ? f64_graph_ : RandomGraph(spec_, steps_, spec_.dtype);
    ExecutorOptions options{
        .threads = get_thread_count(), .check_memory = true, .device = spec_.device};
    Runner checked(typed.fed.graph, typed.fed.feeds, options, get_mode());
    const Tensors actual = checked.run();
    CheckResult check_result = compare(actual);
    if (check_result.verdict == Verdict::failed) return check_result;

    options.check_memory = false;
    if (!have_same_bits(run_copy(typed, options), actual))
      return make_failure("the saved copy gives different bits");
    if (!have_same_bits(checked.run(), actual))
      return make_failure("a second run gives different bits");
    // Finite differences test the gradient rules, which no device changes.
    if (spec_.device.is_cuda()) return check_result;
    try {
      const CheckResult slope = compare_with_finite_differences();
      return slope.verdict == Verdict::passed ? check_result : slope;
    } catch (const Error& error) {
      return {is_value_error(error) ? Verdict::not_smooth : Verdict::failed, error.what()};
    }
  }

 private:
  bool is_value_error(const Error& error) const {
    return spec_.has_special_values &&
           (error.code() == ErrorCode::not_finite || error.code() == ErrorCode::invalid_argument ||
            error.code() == ErrorCode::out_of_range);
  }

  Mode get_mode() const { return spec_.seed % 5 < 3 ? Mode::training : Mode::inference; }
  int get_thread_count() const {
    return static_cast<int>(1 + spec_.seed / 2 % (spec_.seed % 2 == 0 ? 3 : 16));
  }

  Runner make_unoptimized_runner(const Graph& graph) const {
    return {graph, f64_graph_.fed.feeds, {.threads = 1, .optimize = false}, get_mode()};
  }

  /// Some copies run under a memory limit, which must give bit-identical results.
  Tensors run_copy(const RandomGraph& random, ExecutorOptions options) const {
    const Graph copy = save_and_load(
        random.fed.graph,
        spec_.element_limit < 100 && spec_.seed % 3 == 0 ? FileFormat::text : FileFormat::binary);
    Runner unlimited(copy, random.fed.feeds, options, get_mode());
    if (spec_.seed % 7 != 0 || spec_.element_limit < 1000) return unlimited.run();
    options.memory_limit = unlimited.arena_bytes() * 7 / 8;
    try {
      return Runner(copy, random.fed.feeds, options, get_mode()).run();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      return unlimited.run();
    }
  }

  static bool have_same_bits(const Tensors& a, const Tensors& b) {
    return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
      return x.type() == y.type() && std::memcmp(x.data(), y.data(), x.byte_count()) == 0;
    });
  }

  CheckResult compare(const Tensors& actual) {
    const double tolerance = spec_.dtype == DType::f64 ? 1e-10 : 1e-4;
    CheckResult check_result;
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      if (actual[i].shape() != expected_[i].shape())
        return make_failure("result ", i, " is ", actual[i], ", not ", expected_[i]);
      const Numbers actual_values = actual[i].to_vector<double>();
      const Numbers expected_values = expected_[i].to_vector<double>();
      double scale = 0.1;
      for (const double value : expected_values)
        scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
      double explained = tolerance * scale;
      for (std::size_t k = 0; k < expected_values.size(); ++k) {
        const double error = get_distance(actual_values[k], expected_values[k]);
        if (error <= explained) continue;
        // Rounding decides which near tie wins, so a deviation of any finite element counts.
        const auto get_deviation = [&](const Tensors& results) {
          double largest = 0;
          for (std::size_t j = 0; j < expected_values.size(); ++j) {
            const double deviation =
                get_distance(results[i].values<double>()[j], expected_values[j]);
            if (j == k || deviation < inf) largest = std::max(largest, deviation);
          }
          return largest;
        };
        if (!is_explained_by_rounding(error, get_deviation))
          return make_failure("element ", k, " of result ", i, ", ", actual[i].type(), ", is ",
                              actual_values[k], " and not ", expected_values[k]);
        check_result.verdict = Verdict::ill_conditioned;
        if (error < inf) explained = error;
      }
    }
    return check_result;
  }

  /// Whether the unoptimized plan's results deviate by about `error` under perturbed rounding.
  bool is_explained_by_rounding(double error,
                                const std::function<double(const Tensors&)>& get_deviation) {
    constexpr std::size_t trials = 36;
    for (std::size_t trial = 0; trial < trials; ++trial) {
      if (trial == perturbed_results_.size())
        perturbed_results_.push_back(
            make_unoptimized_runner(perturb_rounding(f64_graph_.fed.graph, spec_.dtype, trial))
                .run());
      if (!std::ranges::equal(perturbed_results_[trial], expected_, {}, &Tensor::type,
                              &Tensor::type) ||
          4 * get_deviation(perturbed_results_[trial]) >= error)
        return true;
    }
    return false;
  }

  /// Along one random direction through all the inputs.
  CheckResult compare_with_finite_differences() {
    const Variables& inputs = f64_graph_.differentiated;
    if (inputs.empty()) return {};
    Tensors directions;
    for (const Variable& input : inputs)
      directions.push_back(make_random_tensor(input.shape(), directions.size()));
    double squares = 0;
    const auto get_directional_derivative = [&](const Tensors& results) {
      double slope = squares = 0;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        auto direction = directions[i].values<double>().begin();
        for (const double gradient : results[1 + i].values<double>()) {
          const double term = gradient * *direction++;
          slope += term;
          squares += term * term;
        }
      }
      return slope;
    };
    const double analytic = get_directional_derivative(expected_);
    const auto loss = expected_[0].item<double>();
    if (!std::isfinite(loss + analytic)) return {Verdict::not_smooth};
    const double scale = std::sqrt(squares);
    Numbers slopes;
    double jump = 0;
    for (const double step : {1e-6, 1e-8, 1e-5}) {
      const Tensors above = unoptimized_.run_at(inputs, directions, step);
      const double up = (above[0].item<double>() - loss) / step;
      const double down =
          (loss - unoptimized_.run_at(inputs, directions, -step)[0].item<double>()) / step;
      const double rounding = 1e-14 * (std::abs(loss) + std::sqrt(spec_.element_limit)) / step;
      if (std::abs((up + down) / 2 - analytic) <= 1e-6 * scale + rounding) return {};
      slopes.insert(slopes.end(), {up, down});
      jump = std::max(jump, get_distance(get_directional_derivative(above), analytic));
    }
    const double error = std::abs(slopes[0] - analytic);
    const auto agrees = [&](double slope) { return std::abs(slope - slopes[0]) < error / 8; };
    // At a tie, or where a comparison with 0 is exact, the gradient differs from nearby gradients.
    if (std::ranges::all_of(slopes, agrees) && jump < error / 2)
      return make_failure("the gradient gives the slope ", analytic, ", and finite differences ",
                          slopes[0]);
    return {Verdict::not_smooth};
  }

  const GraphSpec& spec_;
  const Steps& steps_;
  RandomGraph f64_graph_;
  Runner unoptimized_;
  Tensors expected_;
  std::vector<Tensors> perturbed_results_;
};

void list_nodes(const Variables& outputs, const std::string& indent, std::string& text) {
  for (const Variable& variable : dependencies(outputs)) {
    const std::optional<Node> node = variable.producer();
    if (variable.kind() == VariableKind::constant && variable.shape().element_count() < 5)
      text += indent + variable.name() + " = " + to_string(variable.value()) + '\n';
    if (!node) continue;
    text += indent + variable.name() + " = " + to_string(*node) + '\n';
    for (const Attribute& attribute : node->attributes) {
      if (const auto* body = std::get_if<Graph>(&attribute))
        list_nodes(body->outputs(), indent + "    ", text);
    }
  }
}

/// Variants of `spec` with one simplification each.
std::vector<GraphSpec> get_simpler_specs(const GraphSpec& spec) {
  std::vector<GraphSpec> all;
  for (std::ptrdiff_t i = std::ssize(spec.steps) - 1; i >= 0; --i) {
    std::vector<std::uint64_t>& steps = all.emplace_back(spec).steps;
    steps.erase(steps.begin() + i);
  }
  for (std::int64_t element_limit = 4; element_limit < spec.element_limit; element_limit *= 2)
    all.emplace_back(spec).element_limit = element_limit;
  if (spec.has_special_values) all.emplace_back(spec).has_special_values = false;
  if (spec.has_empty_sizes) all.emplace_back(spec).has_empty_sizes = false;
  if (spec.dtype != DType::f64) all.emplace_back(spec).dtype = DType::f64;
  // Dropping a step changes the shapes and the operands of the others, so try other inputs too.
  const std::size_t count = all.size();
  all.reserve(4 * count);
  for (std::size_t i = 0; i < 3 * count; ++i) all.emplace_back(all[i]).seed += 0x100000000;
  return all;
}

}  // namespace

CheckResult check_graph(const GraphSpec& spec, const Steps& steps) {
  try {
    return GraphChecker(spec, steps).check();
  } catch (const std::exception& error) {
    return make_failure(error.what());
  }
}

GraphSpec shrink_spec(GraphSpec spec, const Steps& steps) {
  const auto fails = [&](const GraphSpec& each) {
    return check_graph(each, steps).verdict == Verdict::failed;
  };
  while (true) {
    const std::vector<GraphSpec> candidates = get_simpler_specs(spec);
    const auto found = std::ranges::find_if(candidates, fails);
    if (found == candidates.end()) return spec;
    spec = *found;
  }
}

std::string describe_failure(const GraphSpec& spec, const Steps& steps) {
  std::string text = check_graph(spec, steps).description + '\n';
  try {
    const RandomGraph random(spec, steps, spec.dtype);
    list_nodes({random.fed.graph.outputs()[0]}, "  ", text);
  } catch (const Error&) {
    text += "  The graph cannot be built.\n";
  }
  return text;
}

}  // namespace gradgraph::random_graphs
