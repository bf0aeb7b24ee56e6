// Splitting a scan along its batch axis, so that each thread runs every step on its own part.
#pragma once

#include "executor/ir/partition.h"

namespace gradgraph::engine {

/// One for each axis of the first carry along which no step mixes elements.
Splits get_scan_splits(const Program& program, const Instruction& scan);

/// The scan's loop for one part of `split`.
Loop partition_scan(const Instruction& scan, const Split& split, Partition partition);

}  // namespace gradgraph::engine
