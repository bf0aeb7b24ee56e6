// What can be called by name: every registered op, and ND4J's names for common ones.
#pragma once

#include <utility>

#include "../graph/differential_function.h"

namespace gradgraph {

/// An inclusive range of allowed counts.
struct Count {
  int least = 0;
  int most = least;  ///< `DifferentialFunction::any_number` if there is no limit.

  /// Whether `count` lies from `least` to `most`.
  bool allows(std::size_t count) const {
    return std::cmp_less_equal(least, count) && std::cmp_less_equal(count, most);
  }
};

struct OpDescriptor {
  std::string name;
  /// The CRC32C of the name, so it is the same in every process and version.
  std::uint32_t hash = 0;
  OpType type = OpType::custom;
  Count inputs;
  Count outputs;
  Count integers;
  Count floats;
  Count flags;
  /// Whether the result may be written over the first input.
  bool in_place = false;
  /// The positional arguments in words, with brackets around optional ones.
  std::string arguments;
  std::vector<std::string> aliases{};
};

/// Looks for the exact name, and then for it in lower case. A name with "_bp" after it takes the
/// op's inputs and then its result's gradient, and gives the gradients of the float inputs. Throws,
/// suggesting similar names, if there is no such op.
const OpDescriptor& describe_op(std::string_view name);

/// Sorted by name, without the "_bp" forms.
std::vector<OpDescriptor> op_descriptors();

/// A call's positional arguments. For a registered op they fill the attributes in order, and
/// integers that are left over become its static input.
struct OpArguments {
  Integers integers{};
  std::vector<double> floats{};
  std::vector<bool> flags{};
  /// A registered op's attributes, for those that have no positional form.
  std::vector<NamedAttribute> attributes{};
};

}  // namespace gradgraph
