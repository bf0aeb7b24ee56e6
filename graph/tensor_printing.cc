#include "graph/tensor_printing.h"

#include <cmath>
#include <numeric>
#include <ostream>
#include <sstream>

#include "graph/convert.h"

namespace gradgraph {
namespace {

// NumPy's defaults.
constexpr std::int64_t max_unabridged_elements = 1000;
constexpr std::int64_t edge_index_count = 3;
constexpr std::size_t line_width = 75;

/// Stands for the omitted indices of an axis.
constexpr std::int64_t omitted = -1;

class TensorPrinter {
 public:
  TensorPrinter(const Tensor& tensor, const std::ostream& format)
      : tensor_(tensor), sizes_(tensor.shape().sizes()) {
    // The classic locale stays, since a decimal comma or digit groups would misalign the columns.
    number_stream_.imbue(std::locale::classic());
    number_stream_.flags(format.flags());
    number_stream_.precision(format.precision());
  }

  std::string format() {
    if (sizes_.empty()) return format_element(0);
    if (tensor_.element_count() == 0) return "[]";
    collect_cells(0, 0);
    align_cells();
    append_axis(0);
    return std::move(text_);
  }

 private:
  std::string format_element(std::int64_t flat_index) {
    number_stream_.str("");
    visit_dtype(tensor_.dtype(), [&]<class T>(T) {
      const T element = static_cast<const T*>(tensor_.data())[flat_index];
      if constexpr (std::is_same_v<T, bool>) {
        number_stream_ << (element ? "True" : "False");
      } else if constexpr (std::is_integral_v<T>) {
        number_stream_ << +element;
      } else {
        const auto number = convert<double>(element);
        number_stream_ << (std::isnan(number) ? std::abs(number) : number);
      }
    });
    return number_stream_.str();
  }

  Integers get_printed_indices(std::size_t axis) const {
    const std::int64_t size = sizes_[axis];
    const bool is_abridged =
        tensor_.element_count() > max_unabridged_elements && size > 2 * edge_index_count;
    Integers indices(is_abridged ? 2 * edge_index_count + 1 : size);
    std::iota(indices.begin(), indices.end(), 0);
    if (is_abridged) {
      indices[edge_index_count] = omitted;
      std::iota(indices.end() - edge_index_count, indices.end(), size - edge_index_count);
    }
    return indices;
  }

  void collect_cells(std::size_t axis, std::int64_t flat_index) {
    if (axis == sizes_.size()) return cells_.push_back(format_element(flat_index));
    for (const std::int64_t index : get_printed_indices(axis)) {
      if (index != omitted) collect_cells(axis + 1, flat_index * sizes_[axis] + index);
    }
  }

  /// Pads the cells to one width, with the decimal points of floats in one column.
  void align_cells() {
    const bool is_float = is_floating(tensor_.dtype());
    std::size_t fraction_width = 0;
    for (std::string& cell : cells_) {
      const std::size_t digits_end = cell.find_first_not_of("+-0123456789");
      if (is_float && (digits_end == std::string::npos || cell[digits_end] == 'e'))
        cell.insert(std::min(digits_end, cell.size()), ".");
      fraction_width = std::max(fraction_width, count_fraction_characters(cell));
    }
    std::size_t width = tensor_.dtype() == DType::boolean ? std::string_view("False").size() : 0;
    for (std::string& cell : cells_) {
      if (const std::size_t count = count_fraction_characters(cell); count > 0)
        cell.append(fraction_width - count, ' ');
      width = std::max(width, cell.size());
    }
    for (std::string& cell : cells_) cell.insert(0, width - cell.size(), ' ');
  }

  /// From the decimal point on.
  static std::size_t count_fraction_characters(const std::string& cell) {
    return cell.size() - std::min(cell.find('.'), cell.size());
  }

  void append_axis(std::size_t axis) {
    const std::size_t inner_axis_count = sizes_.size() - axis - 1;
    text_ += '[';
    for (bool is_first = true; const std::int64_t index : get_printed_indices(axis)) {
      if (inner_axis_count == 0) {
        append_cell(index == omitted ? "..." : cells_[next_cell_++], is_first);
      } else {
        if (!is_first) start_line(inner_axis_count, axis + 1);
        if (index == omitted) {
          text_ += "...";
        } else {
          append_axis(axis + 1);
        }
      }
      is_first = false;
    }
    text_ += ']';
  }

  void append_cell(const std::string& cell, bool is_first) {
    const std::size_t rank = sizes_.size();
    if (!is_first) text_ += ' ';
    // Each line leaves room for all closing brackets.
    if (!is_first && text_.size() - line_start_ + cell.size() + rank > line_width)
      start_line(1, rank);
    text_ += cell;
  }

  void start_line(std::size_t newline_count, std::size_t indentation) {
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(newline_count, '\n');
    line_start_ = text_.size();
    text_.append(indentation, ' ');
  }

  Tensor tensor_;
  Integers sizes_;
  std::ostringstream number_stream_;
  /// The printed elements, in row-major order.
  std::vector<std::string> cells_;
  std::size_t next_cell_ = 0;
  std::string text_;
  std::size_t line_start_ = 0;
};

}  // namespace

std::ostream& print_rows(std::ostream& stream, const Tensor& tensor) {
  return stream << (tensor.defined() ? TensorPrinter(tensor, stream).format() : to_string(tensor));
}

}  // namespace gradgraph
