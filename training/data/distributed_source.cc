#include "training/data/distributed_source.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "training/data/gather_rows.h"

namespace gradgraph {
namespace {

/// What one rank has read: the feeds for these rows of a batch.
struct BatchPart {
  Integers rows;
  Feeds feeds;
};

/// A part is a sequence of fields, each after its length: the rows, and then the name, the dtype
/// with the sizes, and the elements of each feed.
void append_field(std::string& message, const void* data, std::size_t byte_count) {
  message.append(reinterpret_cast<const char*>(&byte_count), sizeof(byte_count));
  if (byte_count > 0) message.append(static_cast<const char*>(data), byte_count);
}

void append_integers(std::string& message, const Integers& values) {
  append_field(message, values.data(), values.size() * sizeof(std::int64_t));
}

std::string_view consume_field(std::string_view& message) {
  std::size_t byte_count = 0;
  std::ranges::copy(message.substr(0, sizeof(byte_count)), reinterpret_cast<char*>(&byte_count));
  const std::string_view field = message.substr(sizeof(byte_count), byte_count);
  message.remove_prefix(sizeof(byte_count) + byte_count);
  return field;
}

Integers consume_integers(std::string_view& message) {
  const std::string_view field = consume_field(message);
  Integers values(field.size() / sizeof(std::int64_t));
  std::ranges::copy(field, reinterpret_cast<char*>(values.data()));
  return values;
}

std::string serialize_part(const BatchPart& part, const Graph& graph) {
  std::string message;
  append_integers(message, part.rows);
  for (const auto& [placeholder, value] : part.feeds) {
    if (placeholder.graph() != graph || placeholder.kind() != VariableKind::placeholder) {
      fail(ErrorCode::invalid_argument, "the batch source feeds ", placeholder,
           ", which is not a placeholder of the graph that is run");
    }
    const std::string name = placeholder.name();
    Integers type = value.shape().sizes();
    type.push_back(static_cast<std::int64_t>(value.dtype()));
    append_field(message, name.data(), name.size());
    append_integers(message, type);
    append_field(message, value.data(), value.byte_count());
  }
  return message;
}

BatchPart parse_part(std::string_view message, const Graph& graph) {
  BatchPart part{consume_integers(message), {}};
  while (!message.empty()) {
    const Variable placeholder = graph[consume_field(message)];
    Integers sizes = consume_integers(message);
    const auto dtype = static_cast<DType>(sizes.back());
    sizes.pop_back();
    Tensor value = Tensor::uninitialized(sizes, dtype);
    std::ranges::copy(consume_field(message), static_cast<char*>(value.mutable_data()));
    part.feeds.push_back({placeholder, value});
  }
  return part;
}

/// The part's value for the placeholder of `first`, whose dtype and rank it must have.
const Tensor& get_matching_value(const BatchPart& part, const Feed& first) {
  const std::string name = first.placeholder.name();
  const auto found = std::ranges::find_if(
      part.feeds, [&](const Feed& feed) { return feed.placeholder.is(first.placeholder); });
  if (found == part.feeds.end())
    fail(ErrorCode::not_found, "the batch source feeds '", name, "' on only some of the ranks");
  const Tensor& value = found->value;
  if (value.dtype() != first.value.dtype() || value.shape().rank() != first.value.shape().rank()) {
    fail(ErrorCode::shape_mismatch, "the batch source feeds '", name, "' with ", first.value.type(),
         " on one rank and ", value.type(), " on another");
  }
  if (has_examples(first) && value.shape()[0] != std::ssize(part.rows)) {
    fail(ErrorCode::shape_mismatch, "a batch source with an owner must feed one row per example, ",
         "but '", name, "' is ", value.type(), " for ", part.rows.size(), " examples");
  }
  if (!has_examples(first) &&
      std::memcmp(value.data(), first.value.data(), value.byte_count()) != 0) {
    fail(ErrorCode::invalid_argument, "the batch source feeds the scalar '", name, "' with ",
         first.value, " on one rank and ", value, " on another");
  }
  return value;
}

/// The value of the placeholder of `first` for the whole batch.
Tensor merge_values(const std::vector<BatchPart>& parts, const Feed& first, std::int64_t row_count,
                    const SourceOptions& options) {
  const std::string name = first.placeholder.name();
  const auto padding = std::ranges::find(options.padding, name, &FeedPadding::placeholder);
  Integers sizes = first.value.shape().sizes();
  std::vector<Tensor> values;
  for (const BatchPart& part : parts) {
    const Tensor& value = values.emplace_back(get_matching_value(part, first));
    for (int axis = 1; axis < std::ssize(sizes); ++axis) {
      const std::int64_t size = value.shape()[axis].size();
      if (size != sizes[axis] && padding == options.padding.end()) {
        fail(ErrorCode::shape_mismatch, "the batch source feeds '", name, "' with ",
             first.value.type(), " on one rank and ", value.type(),
             " on another: give its padding value in SourceOptions::padding");
      }
      sizes[axis] = std::max(sizes[axis], size);
    }
  }
  if (!has_examples(first)) return first.value;
  sizes[0] = row_count;
  Tensor merged = padding == options.padding.end()
                      ? Tensor::uninitialized(sizes, first.value.dtype())
                      : Tensor::full(sizes, padding->value, first.value.dtype());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (std::int64_t row = 0; row < std::ssize(parts[i].rows); ++row)
      copy_padded_row(values[i], row, merged, parts[i].rows[row]);
  }
  return merged;
}

void require_one_owner(const std::vector<BatchPart>& parts, const BatchRequest& request) {
  std::vector<int> owner_counts(request.examples.size());
  for (const BatchPart& part : parts) {
    for (const std::int64_t row : part.rows) ++owner_counts.at(row);
  }
  for (std::size_t row = 0; row < owner_counts.size(); ++row) {
    if (owner_counts[row] == 1) continue;
    fail(ErrorCode::invalid_argument, "SourceOptions::owner must be the same on all ranks, but ",
         owner_counts[row], " ranks own example ", request.examples[row]);
  }
}

}  // namespace

DistributedSource::DistributedSource(std::shared_ptr<Ranks> ranks, Graph graph, BatchSource source,
                                     SourceOptions options)
    : ranks_(std::move(ranks)),
      graph_(std::move(graph)),
      source_(std::move(source)),
      options_(std::move(options)) {}

Integers DistributedSource::select_rows(const BatchRequest& request) const {
  Integers rows(request.examples.size());
  std::iota(rows.begin(), rows.end(), 0);
  if (!options_.owner) return rows;
  std::erase_if(rows, [&](std::int64_t row) {
    const std::int64_t owner = options_.owner(request.examples[row]);
    if (owner < 0 || owner >= ranks_->count()) {
      fail(ErrorCode::out_of_range, "the owner of example ", request.examples[row], " is ", owner,
           ", which is outside [0, ", ranks_->count(), ")");
    }
    return owner != ranks_->rank();
  });
  return rows;
}

Feeds DistributedSource::read_part(const BatchRequest& request) const {
  Integers examples = select_rows(request);
  for (std::int64_t& example : examples) example = request.examples[example];
  return examples.empty() ? Feeds() : source_({examples, request.seed});
}

Feeds DistributedSource::assemble_batch(std::int64_t index, const BatchRequest& request,
                                        const std::function<Feeds()>& get_part) const {
  const auto serialize = [&] {
    if (index % get_stride() != get_first_index()) return std::string();
    const BatchPart part{.rows = select_rows(request), .feeds = get_part()};
    return part.rows.empty() ? std::string() : serialize_part(part, graph_);
  };
  std::vector<BatchPart> parts;
  for (const std::string_view message : ranks_->all_gather(serialize)) {
    if (!message.empty()) parts.push_back(parse_part(message, graph_));
  }
  require_one_owner(parts, request);
  if (parts.size() == 1) return parts[0].feeds;
  Feeds batch = std::ranges::max_element(parts, {}, [](const BatchPart& part) {
                  return part.feeds.size();
                })->feeds;
  for (Feed& feed : batch)
    feed.value = merge_values(parts, feed, std::ssize(request.examples), options_);
  return batch;
}

}  // namespace gradgraph
