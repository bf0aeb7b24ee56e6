#include "executor/passes/pipeline.h"

#include <cstdlib>
#include <iostream>

#include "base/fail.h"
#include "executor/ir/printer.h"
#include "executor/ir/verifier.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

void inspect_program(std::string_view pass_name, const Program& program) {
  static const bool dumps = std::getenv("GRADGRAPH_DUMP_IR") != nullptr;
  static const bool verifies = std::getenv("GRADGRAPH_VERIFY_IR") != nullptr;
  if (dumps) std::cerr << absl::StrCat("// after ", pass_name, "\n", to_string(program));
  try {
    if (verifies) verify_program(program);
  } catch (const Error& error) {
    fail(error.code(), "after the pass ", pass_name, ": ", error.what());
  }
}

}  // namespace

void run_common_passes(Program& program, const PipelineOptions& options) {
  const bool is_distributed = options.ranks != nullptr;
  const auto partition = [&](Program& each) {
    options.ranks->partition_data_parallel(each, options.feeds);
  };
  inspect_program("specialize", program);
  run_passes({Pass{"hoist_from_scans", options.optimize, hoist_from_scans},
              Pass{"simplify", options.optimize, simplify},
              // Partitioning would undo the order of the chunks.
              Pass{"chunk_long_scans", options.optimize && !is_distributed, chunk_long_scans},
              Pass{"partition_data_parallel", is_distributed, partition},
              Pass{"insert_commit", true, insert_commit},
              Pass{"choose_layouts", options.optimize, choose_layouts}},
             program);
}

void run_body_passes(Program& body) {
  run_passes({Pass{"simplify", true, simplify}, Pass{"choose_layouts", true, choose_layouts}},
             body);
}

void run_passes(ListView<Pass> passes, Program& program) {
  for (const Pass& pass : passes) {
    if (!pass.is_enabled) continue;
    pass.run(program);
    inspect_program(pass.name, program);
  }
}

}  // namespace gradgraph::engine
