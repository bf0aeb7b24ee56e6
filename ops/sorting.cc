#include "ops/sorting.h"

#include <hwy/contrib/sort/vqsort.h>

#include <bit>

#include "base/thread_scratch.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// An unsigned number that orders as the value does.
template <class T>
auto make_sort_key(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Key sign_bit = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const Key bits = std::bit_cast<Key>(value + T{0});  // Turns -0 into 0.
    const Key flipped = bits ^ (sign_bit | (0 - (bits >> (8 * sizeof(Key) - 1))));
    return std::isnan(value) ? ~Key{0} : flipped;
  } else {
    return static_cast<Key>(convert<Key>(value) ^ (std::is_signed_v<T> ? sign_bit : 0));
  }
}

/// Sorts each key with its index below it, which also breaks ties.
template <class Pair, class T>
void order_by_pairs(std::span<const T> values, bool descending, std::span<std::int64_t> order) {
  const std::span<Pair> pairs = get_thread_scratch_array<Pair>(values.size());
  const auto flip = descending ? ~decltype(make_sort_key(T{})){0} : 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t key = make_sort_key(values[i]) ^ flip;
    if constexpr (std::is_class_v<Pair>) {
      pairs[i] = {.lo = i, .hi = key};
    } else {
      pairs[i] = key << 32 | i;
    }
  }
  if (order.size() < pairs.size())
    hwy::VQSelect(pairs.data(), pairs.size(), order.size(), hwy::SortAscending());
  hwy::VQSort(pairs.data(), order.size(), hwy::SortAscending());
  for (std::size_t i = 0; i < order.size(); ++i) {
    if constexpr (std::is_class_v<Pair>) {
      order[i] = pairs[i].lo;
    } else {
      order[i] = pairs[i] & 0xFFFFFFFF;
    }
  }
}

template <class T>
void order_kernel(const KernelCall& call) {
  const std::span<const T> values = call.input<T>(0);
  const auto order = sizeof(T) < 8 && values.size() >> 32 == 0 ? order_by_pairs<std::uint64_t, T>
                                                               : order_by_pairs<hwy::uint128_t, T>;
  order(values, call.attribute<bool>("descending"), call.output<std::int64_t>());
}

TensorTypes infer_order(const Node& node) {
  if (!node.shape(0).has_rank()) return {{DType::i64, Shape::unknown()}};
  const Dim length = node.shape(0)[-1];
  std::vector<Dim> dims = node.shape(0).dims();
  if (node.inputs.size() > 1) dims.back() = infer_static_size(node, 1);
  if (length.is_known() && dims.back().size() > length.size())
    fail(ErrorCode::out_of_range, "cannot take the top ", dims.back(), " of ", length);
  return {{DType::i64, dims}};
}

/// Several searches at a time and without branches, so that their loads overlap.
template <class T>
void search_kernel(const KernelCall& call) {
  constexpr std::size_t group_size = 16;
  const std::span<const T> sorted = call.input<T>(0);
  const std::span<const T> values = call.input<T>(1);
  const std::span<std::int64_t> indices = call.output<std::int64_t>();
  if (sorted.empty()) return static_cast<void>(std::ranges::fill(indices, 0));
  const auto search = [&](auto precedes) {
    for (std::size_t first = 0; first < values.size(); first += group_size) {
      std::array<T, group_size> keys{};
      std::array<std::size_t, group_size> low{};
      const std::size_t count = std::min(group_size, values.size() - first);
      std::ranges::copy(values.subspan(first, count), keys.begin());
      for (std::size_t remaining = sorted.size(); remaining > 1; remaining -= remaining / 2) {
        for (std::size_t i = 0; i < group_size; ++i)
          low[i] += remaining / 2 * precedes(sorted[low[i] + remaining / 2 - 1], keys[i]);
      }
      for (std::size_t i = 0; i < count; ++i)
        indices[first + i] = low[i] + precedes(sorted[low[i]], keys[i]);
    }
  };
  const auto is_less = [](T a, T b) -> std::size_t {
    return std::isnan(b) ? !std::isnan(a) : a < b;
  };
  call.attribute<bool>("right") ? search([&](T a, T b) { return 1 - is_less(b, a); })
                                : search(is_less);
}

void nonzero_kernel(const KernelCall& call) {
  const std::span<const bool> flags = call.input<bool>(0);
  const std::span<std::int64_t> indices = call.output<std::int64_t>();
  if (std::ranges::count(flags, true) != std::ssize(indices))
    fail(ErrorCode::shape_mismatch, "the output size ", indices.size(), " differs from the mask's ",
         std::ranges::count(flags, true), " true elements");
  for (std::size_t i = 0, found = 0; found < indices.size(); found += flags[i++] ? 1 : 0)
    indices[found] = static_cast<std::int64_t>(i);
}

Variable order_along(Variables inputs, std::int64_t axis, bool descending) {
  inputs[0] = swap_axes(inputs[0], axis, -1);
  return swap_axes(make("argsort", inputs, {{"descending", descending}}), axis, -1);
}

}  // namespace

void register_sorting_ops(OpRegistry& registry) {
  registry.add({
      .name = "argsort",  // (x, [k]), along the last axis
      .max_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"descending", false}},
      .infer = infer_order,
      .kernel = for_any_dtype([]<class T>(const KernelCall& call, T) { order_kernel<T>(call); }),
      .batch_rank = make_batch_rank_rule(1),
      .type = OpType::index_accumulation,
  });
  registry.add({
      .name = "search_sorted",
      .min_inputs = 2,
      .attributes = {{"right", false}},
      .infer =
          [](const Node& node) {
            common_dtype(node, Accepts::anything);
            require_dims(node, 0, 1, "the sorted list");
            return TensorTypes{{DType::i64, node.shape(1)}};
          },
      .kernel = for_any_dtype([]<class T>(const KernelCall& call, T) { search_kernel<T>(call); }),
      .type = OpType::index_accumulation,
  });
  registry.add({
      .name = "flat_nonzero",  // (flags, count of true flags)
      .min_inputs = 2,
      .first_static_input = 1,
      .infer =
          [](const Node& node) {
            common_dtype(node, Accepts::booleans, 0, 1);
            return TensorTypes{{DType::i64, {infer_static_size(node, 1)}}};
          },
      .kernel = nonzero_kernel,
      .type = OpType::index_accumulation,
  });
}

Variable sort(const Input& x, SortOptions options) {
  return take_along_axis(x, argsort(x, options), options.axis);
}
Variable argsort(const Input& x, SortOptions options) {
  return order_along({x}, options.axis, options.descending);
}

Selection top_k(const Input& x, std::int64_t k, TopKOptions options) {
  const Variable indices =
      order_along({x, make_list_constant(x, {k})}, options.axis, !options.smallest);
  return {take_along_axis(x, indices, options.axis), indices};
}

Variable search_sorted(const Input& sorted, const Input& values, Side side) {
  return make("search_sorted", {sorted, values}, {{"right", side == Side::right}});
}

Variable is_in(const Input& x, const Input& members) {
  const Variable sorted = sort(reshape(members, {-1}));
  const Variable index = search_sorted(sorted, x);
  const Variable found = gather(concat({sorted, make_filled(sorted, {1}, 0)}), index);
  return logical_and(found == x, index < extent(sorted, 0).scalar(x));
}

Variable flat_nonzero(const Input& x) {
  const Variable flags = cast(x, DType::boolean);
  return make("flat_nonzero", {flags, sum(cast(flags, DType::i64))});
}

Variable compress(const Input& x, const Input& keep, std::int64_t axis) {
  return gather(x, flat_nonzero(reshaped(keep, {extent(x, axis)})), axis);
}

Selection list_difference(const Input& x, const Input& y) {
  const Variable indices = flat_nonzero(logical_not(is_in(x, y)));
  return {gather(reshape(x, {-1}), indices), indices};
}

}  // namespace gradgraph
