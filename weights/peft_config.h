// PEFT's adapter_config.json. Not installed.
#pragma once

#include <filesystem>

#include "base/hash_map.h"
#include "weights/lora.h"

namespace gradgraph {

/// The fields that affect what a stored adapter computes. Ranks follow from the tensors' shapes.
class PeftConfig {
 public:
  /// Throws for a variant of LoRA that we would compute differently.
  explicit PeftConfig(const std::filesystem::path& path);

  /// The alpha for which the module's scale is alpha / rank.
  double get_alpha(const std::string& module_path, std::int64_t rank) const;
  /// Whether weights are stored as [in, out].
  bool is_fan_in_fan_out() const { return is_fan_in_fan_out_; }
  /// Whether PEFT has replaced modules with trained copies, which unties their weights.
  bool has_modules_to_save() const { return has_modules_to_save_; }

 private:
  /// PEFT's default.
  double alpha_ = 8;
  /// For each key of alpha_pattern, without its escapes: its index, and its alpha.
  HashMap<std::string, std::pair<std::size_t, double>> alpha_pattern_;
  bool uses_rslora_ = false;
  bool is_fan_in_fan_out_ = false;
  bool has_modules_to_save_ = false;
};

struct PeftModule {
  std::string path;
  std::int64_t rank;
  double alpha;
};

/// `modules` is not empty.
std::string format_peft_config(const std::vector<PeftModule>& modules, bool is_fan_in_fan_out,
                               const SaveLoraOptions& options);

}  // namespace gradgraph
