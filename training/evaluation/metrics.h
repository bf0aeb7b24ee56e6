// Evaluation metrics. Those that scikit-learn also has follow its definitions.
#pragma once

#include <map>

#include "../../graph/operand.h"
#include "predict.h"

namespace gradgraph::metrics {

struct AccuracyOptions {
  /// Examples with this class index as their label are not counted. Neither are those whose one-hot
  /// label is all zeros.
  std::int64_t ignore_index = -100;
};

/// Ops for the fraction of a batch whose label has the highest score, to give to `fit`: an f32
/// scalar. Labels are as for `classification`. The scores may be logits, and must be if there is
/// one per example. An example with a NaN among its scores or labels counts as wrong.
Variable accuracy(const Input& logits, const Input& labels, AccuracyOptions options = {});

/// One class against all others.
struct ClassFigures {
  /// The examples that have this label.
  std::int64_t support = 0;
  /// Each is 0 where it would be 0 / 0.
  double precision = 0;
  double recall = 0;
  double f1 = 0;
  /// The area under the ROC curve, and the average precision. Both are NaN unless some examples
  /// have the label and some do not.
  double roc_area = 0;
  double pr_area = 0;
};

struct Confusion {
  std::int64_t actual = 0;
  std::int64_t predicted = 0;
  std::int64_t count = 0;
};

/// The examples whose highest probability lies in one range. The means are NaN if there are none.
struct CalibrationBin {
  std::int64_t count = 0;
  double confidence = 0;
  double accuracy = 0;
};

/// The prediction is the class of the highest probability. In a tie, the lower class ranks first.
struct Classification {
  /// The fraction of examples whose label is among the k most probable classes.
  double top_k_accuracy(std::int64_t k) const;
  /// i64 counts, with a row for each label and a column for each prediction.
  Tensor confusion_matrix() const;

  double accuracy = 0;
  std::vector<ClassFigures> classes;
  /// Means over the classes that occur as a label or a prediction: plain, and weighted by support.
  ClassFigures macro;
  ClassFigures weighted;
  /// The cells of the confusion matrix that are not 0, row by row.
  std::vector<Confusion> confusions;
  /// How many examples' labels ranked first, second and so on.
  Integers rank_counts;
  /// Equal ranges of (0, 1].
  std::vector<CalibrationBin> calibration;
  /// The mean gap between confidence and accuracy, weighted by the bins' counts.
  double calibration_error = 0;
};

struct ClassificationOptions {
  std::int64_t calibration_bins = 10;
  /// Examples with this class index as their label, such as padding, are not counted.
  std::int64_t ignore_index = -100;
  /// The areas need every score. Without them they are NaN, and memory does not grow with the data.
  bool compute_areas = true;
};

/// Classes lie along the last axis of `probabilities`; with rank 1 or one column, it holds the
/// probability of class 1 out of two. `labels` are class indices, or one-hot. Throws if a label is
/// outside the classes, or the scores are not probabilities, such as logits.
Classification classification(const Tensor& probabilities, const Tensor& labels,
                              ClassificationOptions options = {});
/// The same for two variables, evaluated on a data set batch by batch.
Classification classification(const Variable& probabilities, const Variable& labels,
                              const Dataset& data, ClassificationOptions options = {},
                              const PredictOptions& run = {});

/// `classification` of all the batches that were added.
class ClassificationAccumulator {
 public:
  explicit ClassificationAccumulator(ClassificationOptions options = {});

  /// Batches may differ in shape, but not in the number of classes.
  void add_batch(const Tensor& probabilities, const Tensor& labels);
  /// Throws if there are no examples. More batches may follow.
  Classification get_result() const;

 private:
  ClassificationOptions options_;
  /// Ignored examples count too.
  std::int64_t example_count_ = 0;
  /// By label and prediction.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> confusion_counts_;
  Integers rank_counts_;
  /// With sums in place of the means.
  std::vector<CalibrationBin> calibration_;
  /// For the areas: each batch's scores as [classes, examples], and all labels.
  std::vector<Tensor> scores_;
  Integers labels_;
};

struct Regression {
  double mean_squared_error = 0;
  double root_mean_squared_error = 0;
  double mean_absolute_error = 0;
  double largest_error = 0;
  /// The mean over the columns of the fraction of their variance that is explained. A constant
  /// column counts as 1 if it is predicted exactly, and otherwise as 0.
  double r_squared = 0;
};

/// Examples lie along the first axis, and the shapes must be equal. A NaN gives NaN.
Regression regression(const Tensor& predictions, const Tensor& targets);
/// The same for two variables, evaluated on a data set batch by batch.
Regression regression(const Variable& predictions, const Variable& targets, const Dataset& data,
                      const PredictOptions& run = {});

/// `regression` of all the batches that were added, in memory that does not grow with their number.
class RegressionAccumulator {
 public:
  /// If batches differ in the shape of a row, there are no columns, and `r_squared` is NaN.
  void add_batch(const Tensor& predictions, const Tensor& targets);
  /// Throws if there are no examples. More batches may follow.
  Regression get_result() const;

 private:
  /// Measured from the first target, a constant column's variance is exactly 0.
  struct Column {
    double first = 0;
    double mean_offset = 0;
    double squared_deviations = 0;
    double squared_errors = 0;
  };

  std::vector<Column> columns_;
  Integers row_sizes_;
  bool is_ragged_ = false;
  std::int64_t row_count_ = 0;
  std::int64_t element_count_ = 0;
  double absolute_errors_ = 0;
  double squared_errors_ = 0;
  double largest_error_ = 0;
};

/// A table with a line for each class, under `class_names` if they are given.
std::string to_string(const Classification& result, ListView<std::string> class_names = {});
/// One line with all the metrics.
std::string to_string(const Regression& result);

}  // namespace gradgraph::metrics
