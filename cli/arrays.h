// Arrays, which the command's arguments give as NAME=FILE.
#pragma once

#include "cli/array_files.h"

namespace gradgraph::cli {

/// Each text is NAME=FILE, and either may contain "=" too. A bare FILE is bound to `defaults`, if
/// that is one variable.
std::vector<Binding> parse_bindings(const Graph& graph, const std::vector<std::string>& texts,
                                    ListView<Variable> defaults);

/// The array in the placeholder's dtype. Throws if a value would change by more than rounding.
Feed make_feed(const Binding& input, const Tensor& array);

/// Reads the arrays of --input. Throws, listing the model's inputs, if one that `targets` need is
/// missing.
Feeds read_feeds(const Arguments& arguments, ListView<Variable> targets);

/// Zeros for each placeholder, with 1 for each dynamic size. They take no memory until they are
/// read.
class ZeroFeeds {
 public:
  explicit ZeroFeeds(ListView<Variable> placeholders);
  const Feeds& feeds() const { return feeds_; }

 private:
  std::vector<std::shared_ptr<void>> memory_;
  Feeds feeds_;
};

}  // namespace gradgraph::cli
