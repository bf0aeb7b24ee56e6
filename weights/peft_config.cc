#include "weights/peft_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <cmath>

#include "base/fail.h"
#include "weights/json.h"

namespace gradgraph {
namespace {

/// The characters with a meaning in Python's regular expressions, in which patterns are written.
constexpr std::string_view regex_characters = R"(\^$.|?*+()[]{})";

/// Fields that change the computation, or the model's structure, unless they are null or false.
constexpr std::array<std::string_view, 11> unsupported_fields{"alora_invocation_tokens",
                                                              "arrow_config",
                                                              "kasa_config",
                                                              "layer_replication",
                                                              "lora_bias",
                                                              "monteclora_config",
                                                              "target_parameters",
                                                              "trainable_token_indices",
                                                              "use_bdlora",
                                                              "use_dora",
                                                              "use_qalora"};

/// The values of init_lora_weights that leave the base weights unchanged.
constexpr std::array<std::string_view, 3> plain_initializations{"eva", "gaussian", "orthogonal"};

/// A pattern that matches only this module.
std::string make_pattern(std::string_view module_path) {
  std::string pattern = "^";
  for (const char character : module_path) {
    if (absl::StrContains(regex_characters, character)) pattern += '\\';
    pattern += character;
  }
  return pattern;
}

/// The path or suffix that a pattern spells, with its leading '^' if it has one.
std::string unescape_pattern(std::string_view pattern) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '\\' && i + 1 < pattern.size() && !absl::ascii_isalnum(pattern[i + 1])) {
      ++i;
    } else if (absl::StrContains(regex_characters, pattern[i]) && pattern[i] != '.' &&
               (pattern[i] != '^' || i > 0)) {
      fail(ErrorCode::invalid_argument, "the alpha_pattern key '", pattern,
           "' is a regular expression; only module paths and their suffixes are supported");
    }
    text += pattern[i];
  }
  return text;
}

double get_number(const std::string& field, const Json& value) {
  if (!value.is_number())
    fail(ErrorCode::damaged_file, field, " must be a number, got ", value.type_name());
  return value.get<double>();
}

void require_supported(std::span<const std::string> keys, const Json& value) {
  const std::string& field = keys[0];
  // An empty list is harmless, and any other is refused at its first element.
  const bool is_set = !value.is_null() && value != false && !value.is_array();
  if (is_set && std::ranges::count(unsupported_fields, field) > 0)
    fail(ErrorCode::invalid_argument, "adapters with ", field, " are not supported");
  if (field == "init_lora_weights" && value.is_string() &&
      std::ranges::count(plain_initializations, value.get<std::string>()) == 0) {
    fail(ErrorCode::invalid_argument, "init_lora_weights is ", format_json(value),
         ", which may change the base weights; have PEFT convert the adapter to plain LoRA");
  }
}

/// PEFT declares alpha as an integer, but accepts any number.
Json make_json_number(double value) {
  const bool is_integer = std::abs(value) < 0x1p53 && value == std::trunc(value);
  return is_integer ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

}  // namespace

PeftConfig::PeftConfig(const std::filesystem::path& path) {
  bool is_lora = false;
  visit_json_file(path, [&](std::span<const std::string> keys, const Json& value) {
    require_supported(keys, value);
    const std::string& field = keys[0];
    if (field == "peft_type") is_lora = value == "LORA";
    if (field == "lora_alpha") alpha_ = get_number(field, value);
    if (field == "use_rslora") uses_rslora_ = value == true;
    if (field == "fan_in_fan_out") is_fan_in_fan_out_ = value == true;
    if (field == "modules_to_save") has_modules_to_save_ = keys.size() > 1;
    if (field == "alpha_pattern" && keys.size() > 1) {
      alpha_pattern_.try_emplace(unescape_pattern(keys[1]), alpha_pattern_.size(),
                                 get_number(field, value));
    }
  });
  if (!is_lora) {
    fail(ErrorCode::invalid_argument, "cannot load '", path.string(),
         "': peft_type must be \"LORA\"");
  }
}

double PeftConfig::get_alpha(const std::string& module_path, std::int64_t rank) const {
  std::vector<std::string> keys{"^" + module_path, module_path};
  for (std::size_t i = 0; i < module_path.size(); ++i) {
    if (module_path[i] == '.') keys.push_back(module_path.substr(i + 1));
  }
  // The first pattern that matches applies.
  std::pair first_match{alpha_pattern_.size(), alpha_};
  for (const std::string& key : keys) {
    if (const auto match = alpha_pattern_.find(key); match != alpha_pattern_.end())
      first_match = std::min(first_match, match->second);
  }
  // Rank-stabilized LoRA scales by alpha / sqrt(rank).
  return first_match.second * (uses_rslora_ ? std::sqrt(static_cast<double>(rank)) : 1);
}

std::string format_peft_config(const std::vector<PeftModule>& modules, bool is_fan_in_fan_out,
                               const SaveLoraOptions& options) {
  const auto make_optional_string = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  Json config;
  config["peft_type"] = "LORA";
  config["base_model_name_or_path"] = make_optional_string(options.base_model);
  config["task_type"] = make_optional_string(options.task_type);
  config["fan_in_fan_out"] = is_fan_in_fan_out;
  config["r"] = modules[0].rank;
  config["lora_alpha"] = make_json_number(modules[0].alpha);
  config["lora_dropout"] = 0.0;
  config["bias"] = "none";
  for (const auto& [path, rank, alpha] : modules) {
    config["target_modules"].push_back(path);
    if (rank != modules[0].rank) config["rank_pattern"][make_pattern(path)] = rank;
    if (alpha != modules[0].alpha)
      config["alpha_pattern"][make_pattern(path)] = make_json_number(alpha);
  }
  return format_json(config, 2) + '\n';
}

}  // namespace gradgraph
