// Reading and writing several tensors in one CSV file. Not installed.
#pragma once

#include "training/data/csv.h"

namespace gradgraph::csv {

/// A tensor to read.
struct TensorRequest {
  /// As in `CsvOptions::columns`.
  std::vector<std::string> selectors;
  /// The tensor gets the first type whose axes after the first can hold the chosen columns.
  std::vector<TensorType> types;
  /// For messages. Without selectors, the columns that `make_column_names` gives for this name are
  /// chosen if a type holds exactly those, and otherwise all columns are.
  std::string name;
  bool refuses_rounded_integers = false;
};

std::vector<Tensor> read_tensors(const std::filesystem::path& path,
                                 const std::vector<TensorRequest>& requests,
                                 const CsvFormat& format);

/// "y" for a tensor of one column, and otherwise "y[0]", "y[1]" and so on.
std::vector<std::string> make_column_names(const std::string& name, const Tensor& tensor);

/// `save_csv` for tensors of one length, side by side.
void write_tensors(const std::vector<Tensor>& tensors, const std::filesystem::path& path,
                   const std::vector<std::string>& column_names);

}  // namespace gradgraph::csv
