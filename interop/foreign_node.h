// The argument of an import rule: one node of an ONNX model or a TensorFlow graph.
#pragma once

#include <map>
#include <set>

#include "../graph/node.h"

namespace gradgraph {

/// How a node uses a stored float tensor, which determines the kind of its variable unless the file
/// declares that.
enum class Role : std::uint8_t {
  weight,     ///< A trainable parameter.
  statistic,  ///< State.
  setting,    ///< A constant.
};
using ForeignInput = std::function<Variable(Role)>;

/// Adds a subgraph's nodes for these arguments, and returns its results.
using Subgraph = std::function<Variables(const Variables& arguments)>;
using ForeignAttribute =
    std::variant<std::int64_t, double, std::string, Integers, std::vector<double>,
                 std::vector<std::string>, Tensor, Subgraph>;

class ForeignNode {
 public:
  /// False for an omitted optional input, which may precede other inputs.
  bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  /// These throw if the input is omitted.
  Variable input(std::size_t index, Role role = Role::weight) const;
  Variable operator[](std::size_t index) const { return input(index); }
  Variable setting(std::size_t index) const { return input(index, Role::setting); }
  /// The values of an integer input that must be a constant.
  Integers numbers(std::size_t index) const;
  Variables all_inputs(std::size_t first = 0) const;

  /// An attribute that no rule reads is an error, so that none is ignored by accident.
  template <class T>
  std::optional<T> find(const std::string& attribute) {
    const ForeignAttribute* value = read_attribute(attribute);
    if (value == nullptr) return std::nullopt;
    if (!std::holds_alternative<T>(*value)) reject_attribute(attribute, "has the wrong type");
    return std::get<T>(*value);
  }
  template <class T>
  T required(const std::string& attribute) {
    std::optional<T> value = find<T>(attribute);
    if (!value) reject_attribute(attribute, "is missing");
    return *std::move(value);
  }
  std::int64_t integer(const std::string& attribute, std::int64_t default_value) {
    return find<std::int64_t>(attribute).value_or(default_value);
  }
  double real(const std::string& attribute, double default_value) {
    return find<double>(attribute).value_or(default_value);
  }
  Integers integers(const std::string& attribute, const Integers& default_value = {}) {
    return find<Integers>(attribute).value_or(default_value);
  }
  /// Throws unless it is 0 or 1.
  bool flag(const std::string& attribute, bool default_value = false);
  /// Throws unless it is one of `allowed`, the first of which is the default.
  std::string choice(const std::string& attribute, ListView<std::string_view> allowed);
  /// For attributes that cannot change a result.
  void ignore(ListView<std::string> names) { read_attributes_.insert(names.begin(), names.end()); }
  void require_all_read() const;

  std::string op;
  std::string name;
  /// ONNX's opset, or TensorFlow's producer version.
  std::int64_t version = 0;
  Graph graph;
  std::vector<ForeignInput> inputs;
  /// Counts up to the last output that the model uses.
  std::size_t output_count = 1;
  std::map<std::string, ForeignAttribute> attributes;
  bool follows_run_mode = false;

 private:
  const ForeignAttribute* read_attribute(const std::string& attribute);
  [[noreturn]] static void reject_attribute(const std::string& attribute,
                                            const std::string& reason);

  std::set<std::string> read_attributes_;
};

/// Adds the ops that implement a foreign node, and returns its outputs.
using ImportRule = std::function<Variables(ForeignNode&)>;
using ImportRules = std::map<std::string, ImportRule>;

struct ImportOptions {
  /// These override the built-in rules. An ONNX op of another domain is "domain.Op".
  ImportRules rules{};
  /// Makes batch norm and dropout follow the mode of each run instead of the mode of the export. An
  /// error if the model has neither.
  bool follow_run_mode = false;
  /// An input that has a default value becomes a placeholder if its name is listed, and otherwise
  /// holds that value. Other names in the list have no effect.
  std::vector<std::string> fed_inputs{};
};

}  // namespace gradgraph
