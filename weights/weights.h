// Loading and saving a graph's parameters by name. Paths are as in safetensors.h.
#pragma once

#include <functional>

#include "../graph/graph.h"
#include "safetensors.h"

namespace gradgraph {

/// How a file stores one parameter.
struct StoredWeight {
  /// If it is empty, the parameter is neither loaded nor saved.
  std::string name;
  /// Whether the file has the transpose of the parameter, which must be a matrix.
  bool is_transposed = false;
  /// Other names that a file may use instead or as well, as for tied weights. Those that a file
  /// has must hold equal values. They are not saved.
  std::vector<std::string> aliases{};
};

/// From a parameter's name. If it is empty, each parameter is stored as it is, under its own name.
/// Several parameters may map to one name: they load the same tensor, and must be equal to be
/// saved.
using WeightMapping = std::function<StoredWeight(const std::string& parameter_name)>;

struct LoadWeightsOptions {
  WeightMapping mapping{};
  /// Globs of stored names that no parameter needs to match, such as "*.attn.bias".
  std::vector<std::string> allow_unexpected{};
  /// Globs of the names of parameters that keep their values if the file lacks them.
  std::vector<std::string> allow_missing{};
};

/// Overwrites the graph's parameters and state, except optimizer state, and returns those that it
/// wrote. Floats are converted to the parameter's dtype. One error lists every missing, unexpected
/// and misshapen name, and then nothing has changed. The update is atomic with respect to runs.
Variables load_weights(const Graph& graph, const std::filesystem::path& path,
                       const LoadWeightsOptions& options = {});

struct SaveWeightsOptions {
  WeightMapping mapping{};
  /// As in `SaveSafetensorsOptions`.
  std::optional<DType> float_type{};
  std::optional<std::int64_t> max_shard_bytes{};
};

/// Saves the graph's parameters and state, except optimizer state, as `save_safetensors` does.
void save_weights(const Graph& graph, const std::filesystem::path& path,
                  const SaveWeightsOptions& options = {});

/// The `weights_of` the graph whose names match one of the globs, in the graph's order. In a glob,
/// `*` also matches '/' and '.'. Throws if a glob matches none.
Variables match_weights(const Graph& graph, const std::vector<std::string>& globs);

}  // namespace gradgraph
