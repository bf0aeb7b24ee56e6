#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <map>

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/linear_algebra.h"
#include "ops/matrix.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// A letter, or for the axes of an ellipsis a negative number that counts from its end.
using Labels = Integers;

bool contains_label(const Labels& labels, std::int64_t label) {
  return std::ranges::count(labels, label) > 0;
}

Labels concat_labels(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A value with a label on each axis.
struct Term {
  std::int64_t find_axis(std::int64_t label) const {
    return std::ranges::find(labels, label) - labels.begin();
  }
  const Dim& dim(std::int64_t label) const { return value.shape()[find_axis(label)]; }

  Extents sizes(const Labels& selected_labels) const {
    Extents list;
    for (const std::int64_t label : selected_labels)
      list.push_back(contains_label(labels, label) ? extent(value, find_axis(label)) : 1);
    return list;
  }

  /// With its axes in this order, and one of size 1 for each label that it lacks.
  Variable arrange_axes(const Labels& target_labels) const {
    Integers order;
    Integers missing;
    for (std::int64_t i = 0; i < std::ssize(target_labels); ++i)
      contains_label(labels, target_labels[i]) ? order.push_back(find_axis(target_labels[i]))
                                               : missing.push_back(i);
    const Variable transposed = std::ranges::is_sorted(order) ? value : transpose(value, order);
    return missing.empty() ? transposed : expand_dims(transposed, missing);
  }

  /// Takes the diagonal for each label that repeats.
  void take_diagonals() {
    for (std::int64_t i = 0; i < std::ssize(labels); ++i) {
      const std::int64_t label = labels[i];
      const std::int64_t first = find_axis(label);
      if (first == i) continue;
      Integers order = axis_range(0, static_cast<int>(labels.size()));
      std::erase_if(order, [&](std::int64_t axis) { return axis == first || axis == i; });
      Labels others;
      for (const std::int64_t axis : order) others.push_back(labels[axis]);
      const Variable matrices = transpose(value, concat_labels(order, {first, i}));
      merge(matrices.shape()[-1], matrices.shape()[-2], "einsum: the sizes of a repeated letter");
      value = diagonal(reshaped(
          matrices, concat_extents(extents(matrices, 0, static_cast<int>(order.size()) + 1),
                                   {extent(matrices, -2)})));
      labels = concat_labels(others, {label});
      i = 0;
    }
  }

  void sum_all_except(const Labels& kept) {
    Integers axes;
    for (const std::int64_t label : labels) {
      if (!contains_label(kept, label)) axes.push_back(find_axis(label));
    }
    if (!axes.empty()) value = sum(value, axes);
    std::erase_if(labels, [&](std::int64_t label) { return !contains_label(kept, label); });
  }

  Variable value;
  Labels labels;
};

Term contract_pair(const Term& a, const Term& b, const Labels& kept) {
  Labels batch;
  Labels rows;
  Labels summed;
  Labels columns = b.labels;
  for (const std::int64_t label : a.labels)
    (!contains_label(b.labels, label) ? rows
     : contains_label(kept, label)    ? batch
                                      : summed)
        .push_back(label);
  std::erase_if(columns, [&](std::int64_t label) { return contains_label(a.labels, label); });
  const Labels result = concat_labels(concat_labels(batch, rows), columns);
  const bool broadcasts = std::ranges::any_of(
      summed, [&](std::int64_t label) { return (a.dim(label) == 1) != (b.dim(label) == 1); });
  if (summed.empty() || broadcasts) {
    Term product{a.arrange_axes(concat_labels(result, summed)) *
                     b.arrange_axes(concat_labels(result, summed)),
                 concat_labels(result, summed)};
    product.sum_all_except(result);
    return product;
  }
  for (const std::int64_t label : summed)
    merge(a.dim(label), b.dim(label), "the sizes of summed axes");
  const Extent depth = element_count(a.sizes(summed));
  const Variable left =
      reshaped(a.arrange_axes(concat_labels(concat_labels(batch, rows), summed)),
               concat_extents(a.sizes(batch), {element_count(a.sizes(rows)), depth}));
  // The broadcast checks, in a run, that the summed sizes agree one by one.
  const Variable checked = broadcast_to(
      b.arrange_axes(concat_labels(concat_labels(batch, summed), columns)),
      make_size_list(b.value, concat_extents(concat_extents(b.sizes(batch), a.sizes(summed)),
                                             b.sizes(columns))));
  const Variable product = matmul(
      left,
      reshaped(checked, concat_extents(b.sizes(batch), {depth, element_count(b.sizes(columns))})));
  return {reshaped(product, concat_extents(
                                concat_extents(extents(product, 0, static_cast<int>(batch.size())),
                                               a.sizes(rows)),
                                b.sizes(columns))),
          result};
}

/// The labels that the output, or a term other than these two, has.
Labels get_remaining_labels(const std::vector<Term>& terms, std::size_t first, std::size_t second,
                            Labels output) {
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (i != first && i != second) output = concat_labels(std::move(output), terms[i].labels);
  }
  return output;
}

double estimate_result_size(const Term& a, const Term& b, const Labels& kept) {
  constexpr double assumed_dynamic_size = 64;
  double size = 1;
  for (const Term* term : {&a, &b}) {
    for (const std::int64_t label : term->labels) {
      if (contains_label(kept, label) && (term == &a || !contains_label(a.labels, label)))
        size *= term->dim(label).is_known() ? static_cast<double>(term->dim(label).size())
                                            : assumed_dynamic_size;
    }
  }
  return size;
}

Variable contract_all(std::vector<Term> terms, const Labels& output) {
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i].take_diagonals();
    terms[i].sum_all_except(get_remaining_labels(terms, i, i, output));
  }
  while (terms.size() > 1) {
    std::tuple<double, std::size_t, std::size_t> best{std::numeric_limits<double>::infinity(), 0,
                                                      1};
    for (std::size_t j = 1; j < terms.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i)
        best = std::min(best, {estimate_result_size(terms[i], terms[j],
                                                    get_remaining_labels(terms, i, j, output)),
                               i, j});
    }
    const auto [size, first, second] = best;
    terms[first] = contract_pair(terms[first], terms[second],
                                 get_remaining_labels(terms, first, second, output));
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(second));
  }
  return terms[0].arrange_axes(output);
}

/// `text` has a single '.' for an ellipsis, which stands for `ellipsis_rank` axes.
Labels parse_labels(std::string_view text, int ellipsis_rank) {
  Labels labels;
  for (const char letter : text)
    labels = concat_labels(std::move(labels),
                           letter == '.' ? axis_range(-ellipsis_rank, 0) : Labels{letter});
  return labels;
}

}  // namespace

Variable einsum(std::string_view equation, OperandList inputs, const CallSite&) {
  const Variables operands = resolve_list(inputs);
  constexpr std::size_t max_operands = 32;
  const auto fail_equation = [&](const auto&... reason) {
    fail(ErrorCode::invalid_argument, "einsum '", equation, "': ", reason...);
  };
  const auto validate_term = [&](std::string_view written) {
    std::string text = absl::StrReplaceAll(written, {{"...", "."}});
    const auto dots = std::ranges::count(text, '.');
    if (dots > 1 || std::ssize(written) - std::ssize(text) != 2 * dots ||
        std::ranges::count_if(text, absl::ascii_isalpha) + dots != std::ssize(text))
      fail_equation("'", written, "' must be letters and at most one ellipsis");
    return text;
  };
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(equation, {{" ", ""}}), absl::MaxSplits("->", 1));
  const std::vector<std::string_view> input_terms = absl::StrSplit(sides[0], ',');
  if (input_terms.size() != operands.size())
    fail_equation("it has ", input_terms.size(), " terms for ", operands.size(), " operands");
  if (input_terms.size() > max_operands) fail_equation("it has over ", max_operands, " operands");

  std::vector<Term> terms;
  std::map<std::int64_t, int> counts;
  int max_ellipsis_rank = 0;
  for (const Variable& operand : operands) {
    const std::string text = validate_term(input_terms[terms.size()]);
    const int ellipsis_rank =
        std::max(operand.shape().rank() - static_cast<int>(text.size()) + 1, 0);
    const Labels labels = parse_labels(text, ellipsis_rank);
    if (std::ssize(labels) != operand.shape().rank())
      fail_equation("'", input_terms[terms.size()], "' does not match the axes of ", operand);
    for (const std::int64_t label : labels) {
      ++counts[label];
      max_ellipsis_rank = std::max(max_ellipsis_rank, static_cast<int>(-label));
    }
    terms.push_back({operand, labels});
  }

  Labels output;
  for (const auto [label, count] : counts) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  if (sides.size() > 1) output = parse_labels(validate_term(sides[1]), max_ellipsis_rank);
  for (const std::int64_t label : output) {
    if (!counts.contains(label) || std::ranges::count(output, label) > 1)
      fail_equation("each letter of the output must be in an input, and be there once");
  }
  return contract_all(std::move(terms), output);
}

Variable tensordot(const Input& a, const Input& b, const Integers& a_axes, const Integers& b_axes) {
  if (a_axes.size() != b_axes.size())
    fail(ErrorCode::invalid_argument, "tensordot: the axes ", format_list(a_axes), " and ",
         format_list(b_axes), " do not pair up");
  const Term left{a, axis_range(0, a.shape().rank())};
  Term right{b, axis_range(max_rank, max_rank + b.shape().rank())};
  get_axis_mask(a_axes, a.shape().rank());
  get_axis_mask(b_axes, b.shape().rank());
  for (std::size_t i = 0; i < a_axes.size(); ++i) {
    merge(a.shape()[a_axes[i]], b.shape()[b_axes[i]], "tensordot: the sizes of paired axes");
    right.labels[normalize_axis(b_axes[i], b.shape().rank())] =
        normalize_axis(a_axes[i], a.shape().rank());
  }
  return contract_pair(left, right, {}).value;
}

}  // namespace gradgraph
