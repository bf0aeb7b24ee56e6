#include <absl/strings/str_format.h>

#include <array>
#include <numeric>
#include <utility>

#include "graph/convert.h"
#include "graph/printing.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/shaping.h"
#include "training/evaluation/class_names.h"
#include "training/evaluation/metrics.h"
#include "training/validation.h"

namespace gradgraph::metrics {
namespace {

constexpr std::array metric_members{&ClassFigures::precision, &ClassFigures::recall,
                                    &ClassFigures::f1, &ClassFigures::roc_area,
                                    &ClassFigures::pr_area};

/// Whether there is one score per example, that of class 1.
bool is_binary(const Shape& scores) { return scores.rank() == 1 || scores[-1] == 1; }

double safe_divide(std::int64_t numerator, std::int64_t denominator, double fallback = 0) {
  return denominator == 0 ? fallback
                          : static_cast<double>(numerator) / static_cast<double>(denominator);
}

/// Checked probabilities and labels.
class Examples {
 public:
  /// Messages number the examples from `first_index`.
  Examples(const Tensor& probabilities, const Tensor& labels, std::int64_t ignore_index,
           std::int64_t first_index)
      : first_index_(first_index) {
    read_probabilities(probabilities);
    read_labels(labels, probabilities.shape(), ignore_index);
  }

  std::int64_t count() const { return std::ssize(probabilities_) / classes_; }
  std::int64_t classes() const { return classes_; }
  std::int64_t label(std::int64_t example) const { return labels_[example]; }
  /// The indices of those whose label is not ignored.
  const Integers& get_counted() const { return counted_; }
  std::span<const double> row(std::int64_t example) const {
    return std::span(probabilities_).subspan(example * classes_, classes_);
  }

 private:
  void read_probabilities(const Tensor& given) {
    probabilities_ = given.to_vector<double>();
    const auto fail_not_probabilities = [](const auto&... parts) {
      fail(ErrorCode::invalid_argument, parts..., ": classification takes probabilities, so apply ",
           "softmax or sigmoid to logits");
    };
    for (const double value : probabilities_) {
      if (std::isnan(value) || value < 0 || value > 1) fail_not_probabilities("a score is ", value);
    }
    classes_ = is_binary(given.shape()) ? 2 : given.shape()[-1].size();
    if (is_binary(given.shape())) {
      for (const double positive : std::exchange(probabilities_, {}))
        probabilities_.insert(probabilities_.end(), {1 - positive, positive});
    }
    constexpr double sum_tolerance = 0.02;  // Enough for bf16.
    for (std::int64_t i = 0; i < count(); ++i) {
      const double total = std::accumulate(row(i).begin(), row(i).end(), 0.0);
      if (std::abs(total - 1) > sum_tolerance)
        fail_not_probabilities("the scores of example ", first_index_ + i, " add up to ", total);
    }
  }

  void read_labels(const Tensor& given, const Shape& scores, std::int64_t ignore_index) {
    const std::vector<double> values = given.to_vector<double>();
    if (!is_binary(scores) && given.shape() == scores) {
      for (auto first = values.begin(); first != values.end(); first += classes_) {
        const auto label = std::max_element(first, first + classes_);
        if (*label <= 0 || std::isnan(std::reduce(first, first + classes_))) {
          fail(ErrorCode::invalid_argument, "the one-hot label of example ",
               first_index_ + labels_.size(), " has a NaN or no positive element");
        }
        counted_.push_back(std::ssize(labels_));
        labels_.push_back(label - first);
      }
      return;
    }
    if (given.element_count() != count() ||
        (given.shape().rank() > 0 && given.shape()[0] != scores[0])) {
      fail(ErrorCode::shape_mismatch, "the scores ", scores, " are of ", count(),
           " examples, but the labels are ", given.type());
    }
    for (const double label : values) {
      const bool is_counted = label != static_cast<double>(ignore_index);
      if (is_counted) counted_.push_back(std::ssize(labels_));
      if (is_counted &&
          (label != std::floor(label) || label < 0 || label >= static_cast<double>(classes_))) {
        fail(ErrorCode::out_of_range, "the label of example ", first_index_ + labels_.size(),
             " is ", label, ", which is not one of the classes [0, ", classes_, ")");
      }
      labels_.push_back(static_cast<std::int64_t>(label));
    }
  }

  std::vector<double> probabilities_;
  Integers labels_;
  Integers counted_;
  std::int64_t classes_ = 0;
  std::int64_t first_index_;
};

/// The counted examples' scores as [classes, examples]. They take f32 if that loses nothing.
Tensor store_scores(const Examples& examples) {
  const Integers& counted = examples.get_counted();
  Tensor scores = Tensor::uninitialized({examples.classes(), counted.size()}, DType::f64);
  const std::span values = scores.mutable_values<double>();
  for (std::size_t i = 0; i < counted.size(); ++i) {
    std::size_t index = i;
    for (const double score : examples.row(counted[i]))
      values[std::exchange(index, index + counted.size())] = score;
  }
  const auto fits_float = [](double score) { return static_cast<float>(score) == score; };
  return std::ranges::all_of(values, fits_float) ? scores.cast(DType::f32) : scores;
}

/// Sweeps a decision threshold down through the class's distinct probabilities.
void add_areas(const std::vector<Tensor>& scores, const Integers& labels, std::int64_t class_index,
               ClassFigures& class_metrics) {
  const std::int64_t count = std::ssize(labels);
  const std::int64_t negatives = count - class_metrics.support;
  if (scores.empty() || class_metrics.support == 0 || negatives == 0) {
    class_metrics.roc_area = class_metrics.pr_area = std::nan("");
    return;
  }
  std::vector<std::pair<double, bool>> scored;
  scored.reserve(count);
  for (const Tensor& batch : scores) {
    visit_dtype(batch.dtype(), [&]<class T>(T) {
      const std::int64_t size = batch.shape()[1].size();
      for (const T score : batch.values<T>().subspan(class_index * size, size))
        scored.emplace_back(convert<double>(score), labels[scored.size()] == class_index);
    });
  }
  std::ranges::sort(scored, std::greater());
  std::int64_t true_positives = 0;
  for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
    std::int64_t new_true_positives = 0;
    for (; end < count && scored[end].first == scored[begin].first; ++end)
      new_true_positives += scored[end].second ? 1 : 0;
    class_metrics.roc_area +=
        safe_divide(end - begin - new_true_positives, negatives) *
        safe_divide(2 * true_positives + new_true_positives, 2 * class_metrics.support);
    true_positives += new_true_positives;
    class_metrics.pr_area +=
        safe_divide(new_true_positives, class_metrics.support) * safe_divide(true_positives, end);
  }
}

/// Skips NaN values.
ClassFigures average_over_classes(const std::vector<ClassFigures>& classes,
                                  const Integers& weights) {
  ClassFigures mean;
  for (const ClassFigures& class_metrics : classes) mean.support += class_metrics.support;
  for (const auto member : metric_members) {
    double total_weight = 0;
    for (std::size_t i = 0; i < classes.size(); ++i) {
      if (std::isnan(classes[i].*member)) continue;
      mean.*member += classes[i].*member * static_cast<double>(weights[i]);
      total_weight += static_cast<double>(weights[i]);
    }
    mean.*member /= total_weight;
  }
  return mean;
}

void add_class_metrics(const std::vector<Tensor>& scores, const Integers& labels,
                       Classification& result) {
  const std::int64_t class_count = std::ssize(result.rank_counts);
  Integers supports(class_count);
  Integers predictions(class_count);
  Integers true_positives(class_count);
  Integers occurs(class_count);
  for (const auto& [actual, predicted, count] : result.confusions) {
    supports[actual] += count;
    predictions[predicted] += count;
    if (actual == predicted) true_positives[actual] = count;
    occurs[actual] = occurs[predicted] = 1;
  }
  for (std::int64_t i = 0; i < class_count; ++i) {
    add_areas(scores, labels, i,
              result.classes.emplace_back(
                  supports[i], safe_divide(true_positives[i], predictions[i]),
                  safe_divide(true_positives[i], supports[i]),
                  safe_divide(2 * true_positives[i], supports[i] + predictions[i])));
  }
  result.macro = average_over_classes(result.classes, occurs);
  result.weighted = average_over_classes(result.classes, supports);
}

/// Turns each bin's sums into means.
void finish_calibration(std::int64_t example_count, Classification& result) {
  for (CalibrationBin& bin : result.calibration) {
    result.calibration_error +=
        std::abs(bin.confidence - bin.accuracy) / static_cast<double>(example_count);
    bin.confidence /= static_cast<double>(bin.count);
    bin.accuracy /= static_cast<double>(bin.count);
  }
}

}  // namespace

Variable accuracy(const Input& logits, const Input& labels, AccuracyOptions options) {
  const bool has_one_score = is_binary(logits.shape());
  const bool is_one_hot =
      !has_one_score && labels.shape().rank() == logits.shape().rank() && labels.shape()[-1] != 1;
  const Variable predicted = has_one_score ? logits > 0 : argmax(logits);
  // In one shape, so that neither a column of labels nor a single label broadcasts.
  const auto per_example = [&](const Variable& x) { return reshape(x, shape_of(predicted)); };
  const Variable actual = per_example(is_one_hot ? argmax(labels) : Variable(labels));
  const Variable class_index = cast(actual, DType::i64);
  Variable is_correct =
      has_one_score ? predicted == (cast(actual, DType::f32) > 0.5) : predicted == class_index;
  const auto exclude_nan = [&](const Variable& x, bool has_class_axis) {
    if (!is_floating(x.dtype())) return;
    const Variable value = per_example(has_class_axis ? max(x, -1) : x);  // The maximum keeps NaN.
    is_correct = logical_and(is_correct, logical_not(is_nan(value)));
  };
  exclude_nan(logits, !has_one_score);
  exclude_nan(labels, is_one_hot);
  const Variable is_counted =
      is_one_hot ? per_example(any(labels, -1)) : class_index != options.ignore_index;
  return sum(cast(logical_and(is_correct, is_counted), DType::f32)) /
         maximum(sum(cast(is_counted, DType::f32)), 1);
}

ClassificationAccumulator::ClassificationAccumulator(ClassificationOptions options)
    : options_(options) {
  require_at_least("the number of calibration bins", options.calibration_bins, 1);
  calibration_.resize(options.calibration_bins);
}

void ClassificationAccumulator::add_batch(const Tensor& probabilities, const Tensor& labels) {
  if (probabilities.element_count() == 0 && labels.element_count() == 0) return;
  if (probabilities.shape().rank() == 0 || probabilities.element_count() == 0)
    fail(ErrorCode::invalid_argument, "there are no examples in ", probabilities.type());
  const Examples examples(probabilities, labels, options_.ignore_index, example_count_);
  if (example_count_ > 0 && examples.classes() != std::ssize(rank_counts_)) {
    fail(ErrorCode::shape_mismatch, "the scores ", probabilities.shape(), " are of ",
         examples.classes(), " classes, but earlier ones were of ", rank_counts_.size());
  }
  rank_counts_.resize(examples.classes());
  if (options_.compute_areas) scores_.push_back(store_scores(examples));
  example_count_ += examples.count();
  for (const std::int64_t example : examples.get_counted()) {
    const std::span row = examples.row(example);
    const std::int64_t label = examples.label(example);
    const std::int64_t predicted = std::ranges::max_element(row) - row.begin();
    if (options_.compute_areas) labels_.push_back(label);
    ++confusion_counts_[{label, predicted}];
    ++rank_counts_[std::ranges::count_if(row, [&](double p) { return p > row[label]; }) +
                   std::ranges::count(row.first(label), row[label])];
    const double bin_number =
        std::ceil(row[predicted] * static_cast<double>(options_.calibration_bins));
    CalibrationBin& bin = calibration_[static_cast<std::size_t>(bin_number) - 1];
    ++bin.count;
    bin.confidence += row[predicted];
    bin.accuracy += predicted == label ? 1 : 0;
  }
}

Classification ClassificationAccumulator::get_result() const {
  if (confusion_counts_.empty()) fail(ErrorCode::invalid_argument, "there are no examples");
  Classification result;
  result.rank_counts = rank_counts_;
  result.calibration = calibration_;
  for (const auto& [cell, count] : confusion_counts_)
    result.confusions.push_back({cell.first, cell.second, count});
  result.accuracy = result.top_k_accuracy(1);
  add_class_metrics(scores_, labels_, result);
  finish_calibration(std::reduce(rank_counts_.begin(), rank_counts_.end()), result);
  return result;
}

Classification classification(const Tensor& probabilities, const Tensor& labels,
                              ClassificationOptions options) {
  ClassificationAccumulator accumulator(options);
  accumulator.add_batch(probabilities, labels);
  return accumulator.get_result();
}

Classification classification(const Variable& probabilities, const Variable& labels,
                              const Dataset& data, ClassificationOptions options,
                              const PredictOptions& run) {
  ClassificationAccumulator accumulator(options);
  predict_batches(
      {probabilities, labels}, data,
      [&](const std::vector<Tensor>& values) { accumulator.add_batch(values[0], values[1]); }, run);
  return accumulator.get_result();
}

double Classification::top_k_accuracy(std::int64_t k) const {
  require_at_least("k", k, 1);
  const auto count_top_ranks = [&](std::int64_t ranks) {
    return std::reduce(rank_counts.begin(),
                       rank_counts.begin() + std::min(ranks, std::ssize(rank_counts)));
  };
  return safe_divide(count_top_ranks(k), count_top_ranks(std::ssize(rank_counts)));
}

Tensor Classification::confusion_matrix() const {
  Tensor matrix = Tensor::zeros({classes.size(), classes.size()}, DType::i64);
  for (const auto& [actual, predicted, count] : confusions)
    matrix.mutable_values<std::int64_t>()[actual * std::ssize(classes) + predicted] = count;
  return matrix;
}

std::string to_string(const Classification& result, ListView<std::string> class_names) {
  // The name comes last, so that the columns line up whatever its width on screen.
  std::string text = "precision     recall         F1   ROC area    PR area    support\n";
  const auto add_line = [&](std::string_view name, const ClassFigures& class_metrics) {
    for (const auto member : metric_members)
      absl::StrAppendFormat(&text, "%9.4f  ", class_metrics.*member);
    absl::StrAppendFormat(&text, "%9d  %s\n", class_metrics.support, printable(name));
  };
  const std::vector<std::string> names = get_class_names(result, class_names);
  for (std::size_t i = 0; i < names.size(); ++i) add_line(names[i], result.classes[i]);
  add_line("(macro mean)", result.macro);
  add_line("(weighted mean)", result.weighted);
  absl::StrAppendFormat(&text, "accuracy %.4f, calibration error %.4f\n", result.accuracy,
                        result.calibration_error);
  return text;
}

}  // namespace gradgraph::metrics
