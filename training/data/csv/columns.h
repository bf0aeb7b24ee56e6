// Choosing the columns of a table by name or position. Not installed.
#pragma once

#include <string>
#include <vector>

#include "graph/shape.h"

namespace gradgraph::csv {

/// The indices that `selectors`, as in `CsvOptions::columns`, choose among `column_count` columns.
/// `names` is empty without a header.
Integers find_columns(const std::vector<std::string>& selectors,
                      const std::vector<std::string>& names, std::int64_t column_count);

/// Whether a selector needs a header, and could not match a cell of a row of numbers.
bool has_column_name(const std::vector<std::string>& selectors);

}  // namespace gradgraph::csv
