// Loads, plans and runs an untrusted file. Any stage may reject it with an ordinary Error. Any
// other exception that escapes is a bug.
#pragma once

#include <gradgraph/gradgraph.h>

namespace fuzz {

enum class Stage : std::uint8_t { loading, planning, running, done };

/// Loads the file as its extension says, and plans and runs what it holds if that is small.
/// `choice` picks the mode, the open sizes, and whether to optimise and differentiate.
/// `enter_stage` is called at the start of each stage.
void load_and_run(const std::filesystem::path& file, std::uint32_t choice,
                  const std::function<void(Stage)>& enter_stage);

}  // namespace fuzz
