// The gamma distribution, whose draws are differentiated implicitly. See ops/random.h.
#pragma once

#include "../ops/creation.h"

namespace gradgraph {

/// Its mean is concentration / rate. Both broadcast to the shape, and get unbiased gradients. A
/// draw is NaN where either is not positive.
Variable random_gamma(const Like& like, const Operand& concentration, const Operand& rate = 1);

}  // namespace gradgraph
