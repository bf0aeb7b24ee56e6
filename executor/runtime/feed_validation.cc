#include "executor/runtime/feed_validation.h"

#include "base/fail.h"
#include "base/hash_map.h"

namespace gradgraph::engine {
void check_feeds(ListView<Feed> feeds) {
  HashSet<int> seen;
  HashMap<std::string_view, std::pair<std::int64_t, const Feed*>> named_sizes;
  for (const Feed& feed : feeds) {
    const auto& [placeholder, value] = feed;
    if (placeholder.kind() != VariableKind::placeholder)
      fail(ErrorCode::invalid_argument, "only placeholders can be fed, and ", placeholder,
           " is not one");
    if (!seen.insert(placeholder.index()).second)
      fail(ErrorCode::invalid_argument, "the placeholder ", placeholder, " is fed twice");
    if (value.dtype() != placeholder.dtype() || !compatible(value.shape(), placeholder.shape())) {
      const bool is_dtype = value.dtype() != placeholder.dtype();
      fail(is_dtype ? ErrorCode::dtype_mismatch : ErrorCode::shape_mismatch, "the placeholder '",
           placeholder.name(), "' takes ", placeholder.type(), ", but was fed ", value.type(),
           is_dtype ? ": convert it with Tensor::cast" : "");
    }
    for (int axis = 0; placeholder.shape().has_rank() && axis < value.shape().rank(); ++axis) {
      const Dim& dim = placeholder.shape()[axis];
      if (!dim.is_named()) continue;
      const std::int64_t size = value.shape()[axis].size();
      const auto [earlier_size, earlier] =
          named_sizes.try_emplace(dim.name(), size, &feed).first->second;
      if (earlier_size != size) {
        fail(ErrorCode::shape_mismatch, "the dimension '", dim, "' is ", earlier_size,
             " in the feed for '", earlier->placeholder.name(), "' but ", size,
             " in the feed for '", placeholder.name(), "'");
      }
    }
  }
}

void check_results(ListView<Tensor> results, std::span<const TensorType> types,
                   ListView<Variable> fetches, ListView<Feed> feeds) {
  if (results.size() != types.size())
    fail(ErrorCode::invalid_argument, "there are ", types.size(), " fetches but ", results.size(),
         " tensors for their results");
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    if (result.type() != types[i]) {
      fail(result.dtype() == types[i].dtype ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
           "the tensor for '", fetches[i].name(), "' must be ", types[i], ", not ", result.type());
    }
    if (!result.is_writable())
      fail(ErrorCode::invalid_argument, "the tensor for '", fetches[i].name(),
           "' borrows const memory");
    const auto overlaps = [&](const Tensor& other) { return result.overlaps(other); };
    if (std::ranges::any_of(results.first(i), overlaps) ||
        std::ranges::any_of(feeds, overlaps, &Feed::value)) {
      fail(ErrorCode::invalid_argument, "the tensor for '", fetches[i].name(),
           "' shares memory with a feed or another result");
    }
  }
}

}  // namespace gradgraph::engine
