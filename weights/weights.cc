#include "weights/weights.h"

#include <absl/strings/match.h>

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "graph/rebuild.h"
#include "weights/conversion.h"
#include "weights/globs.h"
#include "weights/tensor_reader.h"
#include "weights/tensor_writer.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

struct MappedParameter {
  Variable parameter;
  StoredWeight stored;

  Shape get_stored_shape() const {
    return stored.is_transposed ? get_transposed_shape(parameter.shape()) : parameter.shape();
  }
};

/// The parameters that files hold. It calls the user's function, so no lock may be held.
std::vector<MappedParameter> map_parameters(const Graph& graph, const WeightMapping& mapping) {
  std::vector<MappedParameter> mapped;
  for (const Variable& parameter : graph.parameters()) {
    if (is_optimizer_state(parameter)) continue;
    StoredWeight stored = mapping ? mapping(parameter.name()) : StoredWeight{parameter.name()};
    if (stored.name.empty()) continue;
    if (stored.is_transposed && parameter.shape().rank() != 2) {
      fail(ErrorCode::shape_mismatch, "the mapping sets is_transposed for ", parameter,
           ", which is not a matrix");
    }
    mapped.emplace_back(parameter, std::move(stored));
  }
  return mapped;
}

/// Matches a graph's parameters with a file's tensors, and collects every mismatch.
class WeightMatcher {
 public:
  WeightMatcher(const Graph& graph, TensorReader& reader, const LoadWeightsOptions& options)
      : graph_(graph), reader_(reader), options_(options) {
    GraphData& data = GraphData::of(graph);
    for (const NodeData& node : data.nodes) {
      const std::string& op = node.function->name;
      if (op == "identity" && !data.variables[node.first_output].name.empty())
        identity_names_[node.inputs[0]].push_back(data.variables[node.first_output].name);
      if (op == "batch_norm")
        running_statistics_.insert(node.inputs.begin() + 3, node.inputs.end());
    }
  }

  /// The parameters to load, each with the name that the file has. Throws if anything mismatches.
  std::vector<MappedParameter> match_parameters(std::vector<MappedParameter> parameters) {
    std::vector<MappedParameter> matches;
    for (MappedParameter& mapped : parameters) {
      const std::vector<std::string> names = find_stored_names(mapped);
      used_names_.insert(names.begin(), names.end());
      if (names.empty()) {
        record_missing(mapped);
      } else if (std::ranges::all_of(
                     names, [&](const std::string& name) { return check_type(mapped, name); })) {
        check_values(mapped.parameter, names);
        mapped.stored.name = names[0];
        matches.push_back(std::move(mapped));
      }
    }
    for (const auto& [name, entry] : reader_.get_entries()) {
      if (!used_names_.contains(name)) check_unused(name, entry);
    }
    require_no_mismatch();
    return matches;
  }

 private:
  struct Mismatches {
    std::string_view label;
    ErrorCode code;
    std::vector<std::string> descriptions{};
  };

  std::vector<std::string> find_stored_names(const MappedParameter& mapped) {
    std::vector<std::string> candidates{mapped.stored.name};
    std::ranges::copy(mapped.stored.aliases, std::back_inserter(candidates));
    std::ranges::copy(identity_names_[mapped.parameter.index()], std::back_inserter(candidates));
    std::vector<std::string> names;
    const auto add_if_stored = [&](const std::string& name) {
      if (reader_.get_entries().contains(name) && std::ranges::count(names, name) == 0)
        names.push_back(name);
    };
    std::ranges::for_each(candidates, add_if_stored);
    // safetensors' save_model maps each tied name that it omits to the one that it keeps.
    for (const std::string& candidate : candidates) {
      const auto kept = reader_.get_metadata().find(candidate);
      if (names.empty() && kept != reader_.get_metadata().end()) add_if_stored(kept->second);
    }
    return names;
  }

  void record_missing(const MappedParameter& mapped) {
    const std::string name = mapped.parameter.name();
    // PyTorch exports non-persistent buffers, such as rotary frequencies, but does not save them.
    const bool may_be_non_persistent = GraphData::get_data(mapped.parameter).is_buffer &&
                                       !running_statistics_.contains(mapped.parameter.index()) &&
                                       !absl::StrContains(name, "running_");
    if (may_be_non_persistent || matches_any_glob(name, options_.allow_missing)) return;
    missing_.descriptions.push_back(absl::StrCat(
        "'", mapped.stored.name, "'",
        name == mapped.stored.name ? "" : absl::StrCat(" (for parameter '", name, "')")));
  }

  bool check_type(const MappedParameter& mapped, const std::string& name) {
    const TensorEntry& entry = reader_.get_entries().at(name);
    const DType dtype = mapped.parameter.dtype();
    const std::optional<DType> stored_dtype = parse_safetensors_dtype(entry.dtype_name);
    const bool is_convertible =
        stored_dtype == dtype || (stored_dtype && is_floating(*stored_dtype) && is_floating(dtype));
    if (!is_convertible) {
      wrong_dtypes_.descriptions.push_back(absl::StrCat(
          "'", name, "' is ", stored_dtype ? to_string(*stored_dtype) : entry.dtype_name,
          ", expected ", dtype));
    }
    const Shape expected_shape = mapped.get_stored_shape();
    if (entry.shape != expected_shape) {
      wrong_shapes_.descriptions.push_back(
          absl::StrCat("'", name, "' is ", entry.shape, ", expected ", expected_shape));
    }
    return is_convertible && entry.shape == expected_shape;
  }

  void check_values(const Variable& parameter, const std::vector<std::string>& names) {
    if (const std::optional<double> value = reader_.find_overflow(names[0], parameter.dtype())) {
      wrong_values_.descriptions.push_back(absl::StrCat("'", names[0], "' has the value ", *value,
                                                        ", which overflows ", parameter.dtype()));
    }
    for (const std::string& name : std::span(names).subspan(1)) {
      if (reader_.has_equal_values(names[0], name)) continue;
      wrong_values_.descriptions.push_back(absl::StrCat("'", name, "' differs from '", names[0],
                                                        "', but both are parameter '",
                                                        parameter.name(), "'"));
    }
  }

  void check_unused(const std::string& name, const TensorEntry& entry) {
    // PyTorch's batch norm stores this counter, on which its outputs do not depend.
    if (name.ends_with("num_batches_tracked") || matches_any_glob(name, options_.allow_unexpected))
      return;
    // An import turns integer buffers and masks into constants.
    if (!graph_.contains(name) || graph_[name].kind() != VariableKind::constant) {
      unexpected_.descriptions.push_back(absl::StrCat("'", name, "'"));
      return;
    }
    const Tensor& constant = GraphData::get_data(graph_[name]).value;
    if (entry.shape == constant.shape() && parse_safetensors_dtype(entry.dtype_name)) {
      const Tensor stored = Tensor::uninitialized(entry.shape, reader_.get_type(name).dtype);
      reader_.read_tensor(name, stored);
      if (has_equal_values(stored, constant)) return;
    }
    wrong_values_.descriptions.push_back(
        absl::StrCat("'", name, "' differs from the graph's constant of that name"));
  }

  void require_no_mismatch() const {
    std::optional<ErrorCode> code;
    std::string message;
    for (const Mismatches* kind :
         {&missing_, &unexpected_, &wrong_shapes_, &wrong_dtypes_, &wrong_values_}) {
      if (kind->descriptions.empty()) continue;
      code = code.value_or(kind->code);
      absl::StrAppend(&message, ". ", kind->label, " (", kind->descriptions.size(),
                      "): ", absl::StrJoin(kind->descriptions, "; "));
    }
    if (code) fail(*code, "it does not match the graph", message);
  }

  const Graph& graph_;
  TensorReader& reader_;
  const LoadWeightsOptions& options_;
  /// By variable index. `named` gives a parameter a second name in this way.
  HashMap<int, std::vector<std::string>> identity_names_;
  HashSet<int> running_statistics_;
  HashSet<std::string> used_names_;
  Mismatches missing_{"Missing", ErrorCode::not_found};
  Mismatches unexpected_{"Unexpected", ErrorCode::not_found};
  Mismatches wrong_shapes_{"Wrong shape", ErrorCode::shape_mismatch};
  Mismatches wrong_dtypes_{"Wrong dtype", ErrorCode::dtype_mismatch};
  Mismatches wrong_values_{"Wrong values", ErrorCode::invalid_argument};
};

/// Whether a file would get the same tensor from both.
bool has_equal_stored_values(const OutputTensor& a, const OutputTensor& b) {
  if (a.is_transposed == b.is_transposed)
    return a.value.shape() == b.value.shape() && has_equal_values(a.value, b.value);
  const Tensor& matrix = a.is_transposed ? a.value : b.value;
  const Tensor transposed =
      Tensor::uninitialized(get_transposed_shape(matrix.shape()), matrix.dtype());
  copy_columns_to_rows(matrix, 0, transposed);
  return has_equal_stored_values({a.name, transposed}, a.is_transposed ? b : a);
}

}  // namespace

Variables load_weights(const Graph& graph, const fs::path& path,
                       const LoadWeightsOptions& options) try {
  const std::vector<MappedParameter> parameters = map_parameters(graph, options.mapping);
  TensorReader reader(path);
  Variables loaded;
  with_file_error_context("load", path, [&] {
    std::vector<MappedParameter> matches =
        WeightMatcher(graph, reader, options).match_parameters(parameters);
    for (const MappedParameter& match : matches) loaded.push_back(match.parameter);
    // The order of the file lets the kernel read ahead.
    std::ranges::sort(matches, {}, [&](const MappedParameter& match) {
      const TensorReader::Entry& entry = reader.get_entries().at(match.stored.name);
      return std::pair(entry.shard_index, entry.offset);
    });
    ParameterStorage& storage = GraphData::of(graph).parameters;
    const absl::MutexLock lock(storage.get_mutex());
    for (const auto& [parameter, stored] : matches) {
      const Tensor& value = GraphData::get_data(parameter).value;
      if (ParameterStorage::Parameter* const copies = storage.find_parameter(value))
        storage.record_write({&copies, 1});
      reader.read_tensor(stored.name, value, stored.is_transposed);
    }
  });
  return loaded;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

void save_weights(const Graph& graph, const fs::path& path, const SaveWeightsOptions& options) try {
  const std::vector<MappedParameter> parameters = map_parameters(graph, options.mapping);
  const absl::ReaderMutexLock lock(GraphData::of(graph).parameters.get_mutex());
  std::vector<OutputTensor> tensors;
  HashMap<std::string, std::pair<Variable, OutputTensor>> first_with_name;
  for (const auto& [parameter, stored] : parameters) {
    const OutputTensor tensor{stored.name, read_stored_value(parameter), stored.is_transposed};
    const auto [first, is_new] = first_with_name.try_emplace(stored.name, parameter, tensor);
    if (is_new) {
      tensors.push_back(tensor);
    } else if (!has_equal_stored_values(first->second.second, tensor)) {
      fail(ErrorCode::invalid_argument, "cannot save '", path.string(), "': parameters '",
           first->second.first.name(), "' and '", parameter.name(), "' both map to '", stored.name,
           "', but their values differ");
    }
  }
  SaveSafetensorsOptions file_options;
  file_options.float_type = options.float_type;
  file_options.max_shard_bytes = options.max_shard_bytes;
  write_tensors(tensors, path, file_options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Variables match_weights(const Graph& graph, const std::vector<std::string>& globs) {
  return filter_by_globs(weights_of(graph), globs, "weight");
}

}  // namespace gradgraph
