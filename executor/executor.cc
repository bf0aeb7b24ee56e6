#include "executor/executor.h"

#include "base/memory.h"
#include "executor/runtime/feed_validation.h"
#include "executor/runtime/plan_cache.h"

namespace gradgraph {

Executor::Executor(Graph graph, const ExecutorOptions& options)
    : cache_(std::make_unique<engine::PlanCache>(std::move(graph), options)) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

std::vector<Tensor> Executor::run(ListView<Variable> fetches, ListView<Feed> feeds,
                                  RunOptions options) const {
  return translate_bad_alloc(
      [&] { return cache_->get_plan(fetches, feeds, options)->get_program().run(feeds); });
}

void Executor::run_into(ListView<Tensor> results, ListView<Variable> fetches, ListView<Feed> feeds,
                        RunOptions options) const {
  translate_bad_alloc([&] {
    const auto plan = cache_->get_plan(fetches, feeds, options);
    engine::check_results(results, plan->get_program().get_result_types(), fetches, feeds);
    plan->get_program().run_into(results, feeds);
  });
}

PlanSummary Executor::plan(ListView<Variable> fetches, ListView<Feed> feeds,
                           RunOptions options) const {
  return translate_bad_alloc([&] {
    return cache_->get_plan(fetches, feeds, options, /*will_run=*/false)
        ->get_program()
        .get_summary();
  });
}

Profile Executor::profile(ListView<Variable> fetches, ListView<Feed> feeds,
                          RunOptions options) const {
  return translate_bad_alloc([&] {
    Profile profile;
    cache_->get_plan(fetches, feeds, options)->get_program().run(feeds, &profile);
    return profile;
  });
}

Tensor eval(const Variable& variable, ListView<Feed> feeds, RunOptions options) {
  return Executor(variable.graph()).run({variable}, feeds, options)[0];
}

}  // namespace gradgraph
