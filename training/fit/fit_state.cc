#include "training/fit/fit_state.h"

#include <absl/strings/str_split.h>

#include <bit>
#include <cmath>

#include "base/fail.h"
#include "graph/graph_data.h"

namespace gradgraph {
namespace {

constexpr char name_terminator = '\xff';
/// The numbers of a position that come before its totals.
constexpr std::int64_t position_field_count = 4;

Tensor make_empty_tensor(DType dtype, int rank = 1) {
  return Tensor::zeros(Integers(rank, 0), dtype);
}

Variable get_or_add_part(const TrainingStep& step, std::string_view name, DType dtype,
                         int rank = 1) {
  const Graph graph = step.loss.graph();
  const std::string full_name = absl::StrCat(step.scope, name);
  if (!graph.contains(full_name)) {
    const Tensor value = make_empty_tensor(dtype, rank);
    return GraphData::of(graph).add(
        {.type = value.type(), .kind = VariableKind::constant, .name = full_name, .value = value});
  }
  Variable found = graph[full_name];
  if (found.kind() != VariableKind::constant || found.dtype() != dtype ||
      found.shape().rank() != rank) {
    fail(ErrorCode::damaged_file, found, " is not part of a trainer's fit state");
  }
  return found;
}

const Tensor& read_part(const Variable& part) { return GraphData::get_data(part).value; }

void replace_part(const Variable& part, Tensor value) {
  const absl::MutexLock lock(GraphData::of(part).parameters.get_mutex());
  GraphData::get_data(part).type = value.type();
  GraphData::get_data(part).value = std::move(value);
}

std::optional<std::int64_t> read_optional(const Variable& part) {
  const std::span values = read_part(part).values<std::int64_t>();
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

void replace_optional(const Variable& part, std::optional<std::int64_t> value) {
  replace_part(part, value ? Tensor::from({*value}) : make_empty_tensor(DType::i64));
}

}  // namespace

FitState::FitState(const TrainingStep& step)
    : epochs_(step.epochs),
      columns_(get_or_add_part(step, "columns", DType::u8)),
      history_(get_or_add_part(step, "history", DType::i64, 2)),
      position_(get_or_add_part(step, "position", DType::i64)),
      best_epoch_(get_or_add_part(step, "best_epoch", DType::i64)),
      best_weights_(get_or_add_part(step, "best_weights", DType::u8)),
      position_fingerprints_(get_or_add_part(step, "position_fingerprints", DType::i64)),
      best_fingerprint_(get_or_add_part(step, "best_fingerprint", DType::i64)) {
  const auto require_within = [&](std::string_view field, std::int64_t value, std::int64_t min,
                                  std::int64_t max) {
    if (value >= min && value <= max) return;
    fail(ErrorCode::damaged_file, "corrupt fit state in scope '", step.scope, "': ", field,
         " must be in [", min, ", ", max, "], got ", value);
  };
  const EpochPosition saved = position();
  const std::int64_t column_count = std::ssize(get_column_names());
  require_within("the history's column count", history_.shape()[1].size(), column_count,
                 column_count);
  if (column_count == 0) require_within("the epoch count", epochs_done(), 0, 0);
  require_within("examples_done", saved.examples_done, 0, saved.example_count);
  require_within("batches_done", saved.batches_done, 0, saved.examples_done);
  if (const std::optional<std::int64_t> best = best_epoch())
    require_within("best_epoch", *best, 1, epochs_done());
}

std::int64_t FitState::epochs_done() const { return history_.shape()[0].size(); }

std::vector<std::string> FitState::get_column_names() const {
  const Tensor& bytes = read_part(columns_);
  return absl::StrSplit(
      std::string_view(static_cast<const char*>(bytes.data()), bytes.byte_count()), name_terminator,
      absl::SkipEmpty());
}

void FitState::add_epoch(const std::vector<std::string>& names, std::span<const double> values) {
  std::vector<std::string> columns = get_column_names();
  const std::int64_t old_width = std::ssize(columns);
  for (const std::string& name : names) {
    if (std::ranges::count(columns, name) == 0) columns.push_back(name);
  }
  const std::int64_t width = std::ssize(columns);
  const std::int64_t rows = epochs_done();
  const Tensor old = read_part(history_);
  if (!history_storage_.defined() || history_storage_.data() != old.data() ||
      history_storage_.shape()[0] == rows || width != old_width) {
    history_storage_ = Tensor::uninitialized({2 * rows + 1, width}, DType::i64);
    const std::span cells = history_storage_.mutable_values<std::int64_t>();
    std::ranges::fill(cells, std::bit_cast<std::int64_t>(std::nan("")));
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(&old.values<std::int64_t>()[row * old_width], old_width, &cells[row * width]);
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::int64_t column = std::ranges::find(columns, names[i]) - columns.begin();
    history_storage_.mutable_values<std::int64_t>()[rows * width + column] =
        std::bit_cast<std::int64_t>(values[i]);
  }
  if (width != old_width) {
    const std::string joined =
        absl::StrJoin(columns, std::string(1, name_terminator)) + name_terminator;
    replace_part(columns_, Tensor::from(std::vector<std::uint8_t>(joined.begin(), joined.end())));
  }
  replace_part(history_, history_storage_.rows(0, rows + 1));
  set_position({});
  epochs_.set_value(Tensor::scalar(rows + 1));
}

History FitState::history() const {
  History history;
  history.best_epoch = best_epoch();
  const std::vector<std::string> names = get_column_names();
  const std::span cells = read_part(history_).values<std::int64_t>();
  for (std::size_t column = 0; column < names.size(); ++column) {
    std::vector<double>& values = names[column] == "loss"
                                      ? history.losses
                                      : history.curves.emplace_back(names[column]).values;
    for (std::size_t cell = column; cell < cells.size(); cell += names.size())
      values.push_back(std::bit_cast<double>(cells[cell]));
  }
  return history;
}

double FitState::get_metric(std::string_view name, std::int64_t epoch) const {
  const std::vector<std::string> names = get_column_names();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nan("");
  const std::int64_t cell = (epoch - 1) * std::ssize(names) + (found - names.begin());
  return std::bit_cast<double>(read_part(history_).values<std::int64_t>()[cell]);
}

EpochPosition FitState::position() const {
  const std::span numbers = read_part(position_).values<std::int64_t>();
  if (std::ssize(numbers) < position_field_count) return {};
  EpochPosition position{numbers[0], numbers[1] != 0, numbers[2], numbers[3]};
  for (const std::int64_t bits : numbers.subspan(position_field_count))
    position.totals.push_back(std::bit_cast<double>(bits));
  if (const std::span hashes = read_part(position_fingerprints_).values<std::int64_t>();
      hashes.size() == 2)
    position.fingerprints.emplace(hashes[0], hashes[1]);
  return position;
}

void FitState::set_position(const EpochPosition& position) {
  Integers numbers;
  if (position.examples_done > 0) {
    numbers = {position.example_count, position.shuffle ? 1 : 0, position.batches_done,
               position.examples_done};
    for (const double total : position.totals)
      numbers.push_back(std::bit_cast<std::int64_t>(total));
  }
  if (numbers.empty() && read_part(position_).element_count() == 0) return;
  Integers hashes;
  if (!numbers.empty() && position.fingerprints)
    hashes = {position.fingerprints->first, position.fingerprints->second};
  if (!std::ranges::equal(hashes, read_part(position_fingerprints_).values<std::int64_t>()))
    replace_part(position_fingerprints_, Tensor::from(hashes));
  replace_part(position_, Tensor::from(numbers));
}

std::optional<std::int64_t> FitState::best_epoch() const { return read_optional(best_epoch_); }

std::optional<std::int64_t> FitState::best_fingerprint() const {
  return read_optional(best_fingerprint_);
}

Tensor FitState::best_weights() const { return read_part(best_weights_); }

void FitState::set_best(std::optional<std::int64_t> epoch, Tensor weights,
                        std::optional<std::int64_t> fingerprint) {
  replace_optional(best_epoch_, epoch);
  replace_optional(best_fingerprint_, fingerprint);
  replace_part(best_weights_,
               weights.defined() ? std::move(weights) : make_empty_tensor(DType::u8));
}

void FitState::clear() {
  replace_part(columns_, make_empty_tensor(DType::u8));
  replace_part(history_, make_empty_tensor(DType::i64, 2));
  set_position({});
  set_best(std::nullopt);
}

}  // namespace gradgraph
