#include "executor/runtime/plan.h"

#include "executor/passes/pipeline.h"
#include "executor/runtime/cancellation.h"

namespace gradgraph::engine {

class Plan::Context final : public SpecializationContext {
 public:
  Context(Plan& plan, const Graph& graph, const PlanRequest& request,
          const ExecutorOptions& options)
      : limit(graph, request.feeds, request.work_limit_factor),
        plan_(plan),
        graph_(graph),
        request_(request),

        options_(options) {}

  void begin_node() override {
    check_cancellation();
    limit.add_node();
  }

  void optimize_body(Program& body) const override {
    if (options_.optimize) run_body_passes(body);
  }

  Tensor evaluate(const Program& program, std::span<const Tensor> inputs,
                  const Node& node) override {
    return limit.evaluate(program, inputs, [&] { return to_string(node); });
  }

  Tensor evaluate_guard(Specialized specialized, const Node& node) override {
    Guard& guard = plan_.guards_.emplace_back(std::move(specialized), to_string(node));
    const auto evaluate_last = [&](ShapeWorkLimit* guard_limit) {
      return plan_.guard_values_.emplace_back(
          plan_.evaluate_guard(plan_.guards_.size() - 1, request_.feeds, guard_limit));
    };
    // Under the limit, a guard is compiled only once its work is known to be within it.
    const Tensor limited = request_.limits_guards ? evaluate_last(&limit) : Tensor();
    ExecutorOptions local_options = options_;
    local_options.ranks = nullptr;
    guard.program = std::make_unique<const BoundProgram>(
        graph_, guard.specialized, request_.feeds, get_cpu_backend(),
        std::make_shared<PlanMemory>(), local_options);
    return limited.defined() ? limited : evaluate_last(nullptr);
  }

  ShapeWorkLimit limit;

 private:
  Plan& plan_;
  const Graph& graph_;
  const PlanRequest& request_;

  const ExecutorOptions& options_;
};

Plan::Plan(const Graph& graph, const PlanRequest& request, Backend& backend,
           std::shared_ptr<PlanMemory> memory, const ExecutorOptions& options) {
  Context context(*this, graph, request, options);
  program_ = std::make_unique<const BoundProgram>(
      graph, specialize(request.fetches, request.feeds, request.mode, context), request.feeds,
      backend, std::move(memory), options);
  required_factor_ = context.limit.get_required_factor();
}

Tensor Plan::evaluate_guard(std::size_t index, ListView<Feed> feeds, ShapeWorkLimit* limit) const {
  const Guard& guard = guards_[index];
  if (limit == nullptr) return guard.program->run(feeds)[0];
  std::vector<Tensor> inputs;
  for (const Variable& input : guard.specialized.inputs) {
    const auto feed = std::ranges::find(feeds, input.index(),
                                        [](const Feed& each) { return each.placeholder.index(); });
    inputs.push_back(feed == feeds.end() ? input.value() : feed->value);
  }
  return limit->evaluate(guard.specialized.program, inputs, [&] { return guard.description; });
}

}  // namespace gradgraph::engine
