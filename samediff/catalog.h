// The table behind the descriptors: how each name turns into nodes. Not installed.
//
// A name that ND4J also has follows the source of its release 1.0.0-M2.1. docs/samediff.md lists
// the exceptions.
#pragma once

#include "ops/axes.h"
#include "ops/rules.h"
#include "samediff/op_descriptor.h"

namespace gradgraph::samediff {

inline constexpr int unlimited = DifferentialFunction::any_number;

/// A call whose counts have been checked.
struct Call {
  const Variable& operator[](std::size_t input) const { return inputs[input]; }
  bool has_input(std::size_t input) const { return input < inputs.size(); }

  std::int64_t get_integer(std::size_t index, std::int64_t default_value = 0) const {
    return index < arguments.integers.size() ? arguments.integers[index] : default_value;
  }
  double get_float(std::size_t index, double default_value = 0) const {
    return index < arguments.floats.size() ? arguments.floats[index] : default_value;
  }
  bool get_flag(std::size_t index, bool default_value = false) const {
    return index < arguments.flags.size() ? arguments.flags[index] : default_value;
  }
  /// The integer arguments from `first` on.
  Integers get_integers(std::size_t first = 0, std::size_t count = SIZE_MAX) const;

  /// Whether the input's value is available while building: it is a tensor or a constant.
  bool can_read(std::size_t input) const;
  /// The value of an input that determines the graph's structure. Throws unless `can_read`.
  Tensor read_value(std::size_t input) const;
  Integers read_integers(std::size_t input) const;
  /// Throws unless the input holds exactly one integer.
  std::int64_t read_axis(std::size_t input) const;
  /// The input's values if it is given, and else the integer arguments from `first` on.
  Integers get_list(std::size_t input, std::size_t first = 0) const {
    return has_input(input) ? read_integers(input) : get_integers(first);
  }
  /// The same as a list of axes of input 0. An empty list means all axes.
  Integers get_axis_list(std::size_t input, std::size_t first = 0) const;
  /// The same for functions that can do without input 0's rank.
  Axes get_axes(std::size_t input) const;

  Variables inputs;
  const OpArguments& arguments;
  /// For a call on tensors: the value of an input.
  std::function<Tensor(std::size_t input)> read_tensor{};
};

struct Entry {
  /// Adds the nodes, and checks the type's rule.
  Variables build(const Call& call) const;

  OpDescriptor descriptor;
  std::function<Results(const Call&)> rule;
  /// The registered op of the same name. It takes the calls that do not fit `descriptor`.
  const Entry* registered = nullptr;
};

/// Entries keep their addresses.
const Entry* find_entry(std::string_view name);
const Entry& get_entry(std::string_view name);
/// `entry` or its registered op. Throws, naming the wrong count, if neither takes the call.
const Entry& select_overload(const Entry& entry, std::size_t inputs, const OpArguments& arguments);

struct Counts {
  Count inputs{1};
  Count integers{};
  Count floats{};
  Count flags{};
  Count outputs{1};
};

/// Collects the names that are not registered ops, or whose arguments differ from the op's.
class EntryTable {
 public:
  /// `names` is the name and its aliases, separated by spaces.
  Entry& add(std::string_view names, OpType type, Counts counts, std::string_view arguments,
             std::function<Results(const Call&)> rule);

  std::vector<Entry> entries;
};

/// Functions with their names and aliases.
template <class Function>
using NamedFunctions = std::initializer_list<std::pair<std::string_view, Function>>;

void add_elementwise_entries(EntryTable& table);
void add_reduction_entries(EntryTable& table);
void add_array_entries(EntryTable& table);
void add_indexing_entries(EntryTable& table);
void add_linear_algebra_entries(EntryTable& table);
void add_window_entries(EntryTable& table);
void add_network_entries(EntryTable& table);

/// The entry of `forward`'s name followed by `backward_suffix`.
inline constexpr std::string_view backward_suffix = "_bp";
Entry make_backward_entry(const Entry& forward);

OpDescriptor make_descriptor(std::string name, OpType type, const Counts& counts,
                             std::string arguments);

/// Converts ND4J's integer code for a data type.
DType get_dtype_from_code(std::int64_t code);

}  // namespace gradgraph::samediff
