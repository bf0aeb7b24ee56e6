// Saving and loading adapters in PEFT's layout.

#include <absl/strings/str_replace.h>

#include <ostream>

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "graph/editing.h"
#include "graph/rebuild.h"
#include "weights/adapters.h"
#include "weights/peft_config.h"
#include "weights/tensor_reader.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view key_prefix = "base_model.model.";

/// By parameter name. A parameter that is not listed is not stored.
using StoredWeights = HashMap<std::string, StoredWeight>;

WeightMapping make_mapping(const StoredWeights& weights) {
  return [&weights](const std::string& name) {
    const auto found = weights.find(name);
    return found == weights.end() ? StoredWeight{} : found->second;
  };
}

StoredWeight map_weight(const WeightMapping& mapping, const Variable& weight) {
  return mapping ? mapping(weight.name()) : StoredWeight{weight.name()};
}

/// "a/b/weight" gives "a.b" and "weight".
std::pair<std::string, std::string> split_stored_name(const std::string& stored_name) {
  const std::string name = absl::StrReplaceAll(stored_name, {{"/", "."}});
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos) return {"", name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

/// The module whose main weight this is. Any other matrix counts as a module of its own.
std::string get_module_path(const std::string& stored_name) {
  const auto [parent, leaf] = split_stored_name(stored_name);
  if (parent.empty()) return leaf;
  const bool is_main_weight = leaf == "weight" || leaf == "weights" || leaf == "table";
  return is_main_weight ? parent : absl::StrCat(parent, ".", leaf);
}

/// The keys of A and B.
std::pair<std::string, std::string> get_adapter_keys(const std::string& module_path,
                                                     bool is_embedding) {
  const std::string prefix = absl::StrCat(key_prefix, module_path, ".lora_");
  if (is_embedding) return {prefix + "embedding_A", prefix + "embedding_B"};
  return {prefix + "A.weight", prefix + "B.weight"};
}

/// The key of a base parameter. PEFT wraps an adapted module, which becomes its "base_layer".
std::string get_parameter_key(const std::string& stored_name, bool is_module_adapted) {
  const auto [parent, leaf] = split_stored_name(stored_name);
  return absl::StrCat(key_prefix, parent, parent.empty() ? "" : ".",
                      is_module_adapted ? "base_layer." : "", leaf);
}

[[noreturn]] void fail_tied(const Variable& weight) {
  fail(ErrorCode::invalid_argument, "the weight '", weight.name(),
       "' is both an embedding table and a matmul operand, which PEFT changes separately but the "
       "graph cannot");
}

/// The parameters and the configuration that `save_lora` writes.
class AdapterExport {
 public:
  AdapterExport(const Graph& graph, const SaveLoraOptions& options) : options_(options) {
    const HashMap<int, WeightUses> all_uses = find_weight_uses(graph);
    for (const Adapter& adapter : find_adapters(graph))
      add_adapter(adapter, all_uses.at(adapter.weight.index()));
    if (modules_.empty()) fail(ErrorCode::not_found, "the graph has no adapters");
    add_trained_parameters(graph);
  }

  const StoredWeights& get_weights() const { return weights_; }
  std::string format_config() const {
    return format_peft_config(modules_, required_fan_in_fan_out_.value_or(has_in_out_weight_),
                              options_);
  }

 private:
  void add_adapter(const Adapter& adapter, const WeightUses& uses) {
    if (uses.is_tied()) fail_tied(adapter.weight);
    const StoredWeight stored = map_weight(options_.mapping, adapter.weight);
    const std::string path = get_module_path(stored.name);
    if (path.empty() || !module_paths_.insert(path).second) {
      fail(ErrorCode::invalid_argument, "the adapted weight '", adapter.weight.name(),
           "' maps to the module '", path, "', which must be unique and not empty");
    }
    modules_.emplace_back(path, adapter.get_rank(), adapter.alpha.value().item<double>());
    const auto [a_key, b_key] = get_adapter_keys(path, uses.is_table);
    weights_.emplace(adapter.a.name(), StoredWeight{a_key});
    weights_.emplace(adapter.b.name(), StoredWeight{b_key});

    const bool is_stored_in_out = (adapter.layout == WeightLayout::in_out) != stored.is_transposed;
    has_in_out_weight_ |= is_stored_in_out && !uses.is_table;
    // Loading takes a layout from the configuration if no op shows it.
    if (uses.layout) return;
    if (required_fan_in_fan_out_.value_or(is_stored_in_out) != is_stored_in_out) {
      fail(ErrorCode::invalid_argument, "no op shows the layout of '", adapter.weight.name(),
           "', and fan_in_fan_out cannot describe both it and the weights before it");
    }
    required_fan_in_fan_out_ = is_stored_in_out;
  }

  /// The trainable base weights, and the running statistics of their modules.
  void add_trained_parameters(const Graph& graph) {
    HashSet<std::string> trained_modules;
    HashSet<int> frozen_indices;
    for (const Variable& weight : get_base_weights(graph)) {
      if (weight.is_trainable())
        trained_modules.insert(split_stored_name(weight.name()).first);
      else
        frozen_indices.insert(weight.index());
    }
    for (const Variable& parameter : graph.parameters()) {
      if (weights_.contains(parameter.name()) || frozen_indices.contains(parameter.index()) ||
          is_optimizer_state(parameter) ||
          !trained_modules.contains(split_stored_name(parameter.name()).first))
        continue;
      StoredWeight stored = map_weight(options_.mapping, parameter);
      if (stored.name.empty()) continue;
      stored.name = get_parameter_key(stored.name,
                                      module_paths_.contains(split_stored_name(stored.name).first));
      weights_.emplace(parameter.name(), std::move(stored));
    }
  }

  const SaveLoraOptions& options_;
  StoredWeights weights_;
  std::vector<PeftModule> modules_;
  HashSet<std::string> module_paths_;
  bool has_in_out_weight_ = false;
  std::optional<bool> required_fan_in_fan_out_;
};

/// The adapters that a file holds for a graph, and the keys of all parameters to load.
class AdapterImport {
 public:
  AdapterImport(const Graph& graph, const PeftConfig& config, const TensorReader& reader,
                const WeightMapping& mapping)
      : config_(config), entries_(reader.get_entries()) {
    const HashMap<int, WeightUses> all_uses = find_weight_uses(graph);
    HashSet<int> adapter_indices;
    for (const Variable& part : get_lora_parameters(graph)) adapter_indices.insert(part.index());
    for (const Variable& parameter : graph.parameters()) {
      if (is_optimizer_state(parameter) || adapter_indices.contains(parameter.index())) continue;
      const StoredWeight stored = map_weight(mapping, parameter);
      if (stored.name.empty()) continue;
      std::vector<std::string> names{stored.name};
      std::ranges::copy(stored.aliases, std::back_inserter(names));
      const WeightUses& uses = all_uses.at(parameter.index());
      match_parameter(parameter, uses, names, stored.is_transposed);
      if (is_adaptable(parameter, uses))
        match_adapter(parameter, uses, names, stored.is_transposed);
    }
  }

  const std::vector<AdapterSpecification>& get_specifications() const { return specifications_; }
  const StoredWeights& get_weights() const { return weights_; }

 private:
  void match_parameter(const Variable& parameter, const WeightUses& uses,
                       const std::vector<std::string>& names, bool is_transposed) {
    std::vector<std::string> keys;
    for (const std::string& name : names) {
      for (const bool is_module_adapted : {false, true}) {
        const std::string key = get_parameter_key(name, is_module_adapted);
        if (entries_.contains(key)) keys.push_back(key);
      }
    }
    if (keys.empty()) return;
    if (uses.is_tied() && config_.has_modules_to_save() && keys.size() == 1) fail_tied(parameter);
    weights_.emplace(parameter.name(), StoredWeight{keys[0], is_transposed, keys});
  }

  void match_adapter(const Variable& weight, const WeightUses& uses,
                     const std::vector<std::string>& names, bool is_transposed) {
    for (const std::string& name : names) {
      for (const bool is_embedding : {false, true}) {
        const std::string path = get_module_path(name);
        const auto [a_key, b_key] = get_adapter_keys(path, is_embedding);
        if (!entries_.contains(a_key)) continue;
        if (uses.is_tied()) fail_tied(weight);
        const bool is_stored_in_out = is_embedding || config_.is_fan_in_fan_out();
        const WeightLayout stored_layout =
            is_stored_in_out != is_transposed ? WeightLayout::in_out : WeightLayout::out_in;
        const WeightLayout layout =
            is_embedding && !uses.is_filter ? stored_layout : uses.layout.value_or(stored_layout);
        const std::int64_t rank = get_rank(a_key, weight, layout);
        specifications_.emplace_back(weight.name(), layout, rank, config_.get_alpha(path, rank));
        weights_.emplace(get_a_name(weight.name()), StoredWeight{a_key});
        weights_.emplace(get_b_name(weight.name()), StoredWeight{b_key});
        return;
      }
    }
  }

  /// If A does not fit the weight, loading will report that. The rank is then bounded, since the
  /// file does not hold the elements that it implies.
  std::int64_t get_rank(const std::string& a_key, const Variable& weight,
                        WeightLayout layout) const {
    const TensorEntry& entry = entries_.at(a_key);
    const std::int64_t rank =
        entry.shape.rank() > 0 ? std::max<std::int64_t>(entry.shape[0].size(), 1) : 1;
    const auto [a_shape, b_shape] = get_adapter_shapes(weight.shape(), layout, 1);
    const std::int64_t max_rank = std::min(a_shape.element_count(), b_shape.element_count());
    const bool fits = parse_safetensors_dtype(entry.dtype_name) &&
                      entry.shape.element_count() / a_shape.element_count() == rank;
    return fits ? rank : std::min(rank, max_rank);
  }

  const PeftConfig& config_;
  const std::map<std::string, TensorReader::Entry>& entries_;
  std::vector<AdapterSpecification> specifications_;
  StoredWeights weights_;
};

}  // namespace

void require_peft_compatible(const Graph& graph) { AdapterExport(graph, {}).format_config(); }

void save_lora(const Graph& graph, const fs::path& directory, const SaveLoraOptions& options) try {
  std::string config;
  StoredWeights weights;
  with_file_error_context("save", directory, [&] {
    const AdapterExport adapters(graph, options);
    config = adapters.format_config();
    weights = adapters.get_weights();
    fs::create_directories(directory);
  });
  require_writable(directory / peft_config_filename);
  save_weights(graph, directory / peft_tensors_filename, {.mapping = make_mapping(weights)});
  write_file_atomically(directory / peft_config_filename,
                        [&](std::ostream& stream) { stream << config; });
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a moved handle must not outlive the call.
Graph load_lora(Graph graph, const fs::path& directory, const LoadLoraOptions& options) try {
  const bool moves_parameters = is_last_handle(graph);
  const PeftConfig config(directory / peft_config_filename);
  const TensorReader reader(directory / peft_tensors_filename);
  Graph adapted;
  StoredWeights weights;
  with_file_error_context("load", directory, [&] {
    if (reader.get_entries().empty())
      fail(ErrorCode::not_found, peft_tensors_filename, " is empty");
    const AdapterImport adapters(graph, config, reader, options.mapping);
    adapted = add_adapters(graph, adapters.get_specifications(), moves_parameters);
    weights = adapters.get_weights();
  });
  load_weights(adapted, directory / peft_tensors_filename, {.mapping = make_mapping(weights)});
  // The base weights that the file has were trained, and `save_lora` must save them again.
  Variables trained = weights_of(adapted);
  std::erase_if(trained, [&](const Variable& x) { return !weights.contains(x.name()); });
  unfreeze(trained);
  return adapted;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace gradgraph
