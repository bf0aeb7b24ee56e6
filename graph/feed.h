// Values for placeholders.
#pragma once

#include <vector>

#include "variable.h"

namespace gradgraph {

/// A placeholder's value for one run. It is read in place, and never written.
struct Feed {
  Variable placeholder;
  Tensor value;
};
using Feeds = std::vector<Feed>;

}  // namespace gradgraph
