#include "ops/arrays.h"

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/extent_forms.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// The index of the element that each of `count` positions from `start` on copies.
Variable compute_source_indices(const Variable& x, int axis, const Extent& start,
                                const Extent& count, PadMode mode) {
  const Variable size = extent(x, axis).scalar(x);
  const Variable position = iota(x, count) + start.scalar(x);
  if (mode == PadMode::edge) return clip(position, 0, size - 1);
  if (mode == PadMode::wrap) return floor_mod(position, maximum(size, 1));
  const Variable period = maximum(mode == PadMode::reflect ? 2 * size - 2 : 2 * size, 1);
  const Variable phase = floor_mod(position, period);
  return where(phase < size, phase, mode == PadMode::reflect ? period - phase : period - 1 - phase);
}

/// `margins` apply to the last axes.
int get_first_padded_axis(const Variable& x, const std::vector<Margins>& margins) {
  if (std::ssize(margins) > x.shape().rank())
    fail(ErrorCode::shape_mismatch, "pad: there are more widths than ", x, " has axes");
  return x.shape().rank() - static_cast<int>(margins.size());
}

Variable pad_with_zeros(const Variable& x, const std::vector<Margins>& widths) {
  const int first = get_first_padded_axis(x, widths);
  Extents sizes = extents(x);
  Extents starts;
  Extents stops;
  for (const auto& [before, after] : widths) {
    Extent& size = sizes[first + starts.size()];
    starts.push_back(before);
    stops.push_back(size + before);
    size = stops.back() + after;
  }
  return make("slice_gradient",
              {x, make_size_list(x, sizes), make_size_list(x, starts), make_size_list(x, stops),
               make_list_constant(x, axis_range(first, x.shape().rank())),
               make_list_constant(x, Integers(widths.size(), 1))});
}

}  // namespace

Variable masked_slice(const Variable& x, const Extents& begins, const Extents& ends,
                      const Extents& strides, const SliceMasks& masks) {
  if (begins.size() != ends.size() || begins.size() != strides.size() ||
      begins.size() > 2 * max_rank)
    fail(ErrorCode::invalid_argument,
         "the begins, ends and strides must have one length, of at most ", 2 * max_rank);
  Variable result = x;
  std::int64_t axis = 0;
  for (std::size_t i = 0; i < begins.size(); ++i) {
    const auto is_set = [&](std::int64_t mask) { return (mask >> i & 1) != 0; };
    if (is_set(masks.ellipsis)) {
      // The entries after the ellipsis apply to the last axes.
      axis = result.shape().rank();
      for (std::size_t later = i + 1; later < begins.size(); ++later)
        axis -= 1 - (masks.new_axis >> later & 1);
    } else if (is_set(masks.new_axis)) {
      result = expand_dims(result, axis++);
    } else if (is_set(masks.single_index)) {
      result = gather(result, begins[i].scalar(x), axis);
    } else {
      const auto make_open_bound = [&](bool is_end) {
        const std::int64_t forward = is_end ? unbounded_stop : -unbounded_stop;
        return strides[i].known()
                   ? make_list_constant(x, {strides[i].known() > 0 ? forward : -forward})
                   : sign(strides[i].list(x)) * forward;
      };
      if (!is_set(masks.from_start) || !is_set(masks.to_end) || strides[i].known() != 1) {
        result = make(
            "slice", {result, is_set(masks.from_start) ? make_open_bound(false) : begins[i].list(x),
                      is_set(masks.to_end) ? make_open_bound(true) : ends[i].list(x),
                      make_list_constant(x, {axis}), strides[i].list(x)});
      }
      ++axis;
    }
  }
  return result;
}

Variable swap_axes(const Input& x, std::int64_t first, std::int64_t second) {
  const int rank = x.shape().rank();
  Integers order = axis_range(0, rank);
  std::swap(order[normalize_axis(first, rank)], order[normalize_axis(second, rank)]);
  return std::ranges::is_sorted(order) ? Variable(x) : transpose(x, order);
}

Variable move_axis(const Input& x, std::int64_t from, std::int64_t to) {
  const int rank = x.shape().rank();
  Integers order = axis_range(0, rank);
  order.erase(order.begin() + normalize_axis(from, rank));
  order.insert(order.begin() + normalize_axis(to, rank), normalize_axis(from, rank));
  return std::ranges::is_sorted(order) ? Variable(x) : transpose(x, order);
}

Variables unstack(const Input& x, std::int64_t axis) {
  if (!x.shape()[axis].is_known())
    fail(ErrorCode::shape_mismatch, "unstack: axis ", axis, " of ", x, " must have a known size");
  if (x.shape()[axis] == 0) return {};
  Variables parts = split(x, x.shape()[axis].size(), axis);
  for (Variable& part : parts) part = squeeze(part, axis);
  return parts;
}

Variable flip(const Input& x, const Integers& axes) {
  const auto each = [&](std::int64_t value) {
    return make_list_constant(x, Integers(axes.size(), value));
  };
  return make("slice", {x, each(unbounded_stop), each(-unbounded_stop), make_list_constant(x, axes),
                        each(-1)});
}

Variable reverse_sequence(const Input& x, const Input& lengths, std::int64_t time_axis,
                          std::int64_t batch_axis) {
  const int rank = x.shape().rank();
  get_axis_mask({time_axis, batch_axis}, rank);
  const Variable valid =
      make("wrap_indices",
           {reshaped(lengths, {extent(x, batch_axis)}), (extent(x, time_axis) + 1).list(x)},
           {{"from_end", false}});
  const Variable length = expand_dims(valid, 1);
  const Variable time = iota(x, extent(x, time_axis));
  // With the batch and time axes first, one gather moves contiguous rows.
  Integers order{normalize_axis(batch_axis, rank), normalize_axis(time_axis, rank)};
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  const Variable rows =
      reshaped(transpose(x, order), concat_extents({extent(x, batch_axis) * extent(x, time_axis)},
                                                   extents(transpose(x, order), 2)));
  const Variable source = where(time < length, length - 1 - time, time) +
                          positions(length, 0) * extent(x, time_axis).scalar(x);
  return make("transpose", {gather(rows, source), make_list_constant(x, order)},
              {{"inverse", true}});
}

Variable roll(const Input& x, std::int64_t shift, std::int64_t axis) {
  const Extent size = extent(x, axis);
  const Extent offset =
      size.known()
          ? Extent(size.known() == 0 ? 0 : (shift % *size.known() + *size.known()) % *size.known())
          : Extent(floor_mod(shift, maximum(size.list(x), 1)));
  return reshape(
      concat({slice_axis(x, axis, size - offset, offset), slice_axis(x, axis, 0, size - offset)},
             axis),
      shape_of(x));
}

Variable tile(const Input& x, const Integers& counts) {
  return tile_by_extents(x, {counts.begin(), counts.end()});
}

Variable tile_by_extents(const Variable& x, const Extents& counts) {
  const int rank = std::max(x.shape().rank(), static_cast<int>(counts.size()));
  Extents expanded_sizes;
  Extents broadcast_sizes;
  Extents result;
  for (int axis = -rank; axis < 0; ++axis) {
    const Extent size = -axis > x.shape().rank() ? 1 : extent(x, axis);
    const Extent count = -axis > std::ssize(counts) ? 1 : counts[counts.size() + axis];
    if (count.known() != 1) {
      expanded_sizes.emplace_back(1);
      broadcast_sizes.emplace_back(count);
    }
    expanded_sizes.push_back(size);
    broadcast_sizes.push_back(size);
    result.push_back(size * count);
  }
  return reshaped(broadcast_to(reshaped(x, expanded_sizes), make_size_list(x, broadcast_sizes)),
                  result);
}

Variable repeat(const Input& x, std::int64_t count, std::int64_t axis) {
  const int along_axis = normalize_axis(axis, x.shape().rank());
  Extents sizes = extents(x);
  const Extents broadcast_sizes = concat_extents(
      concat_extents(extents(x, 0, along_axis + 1), {count}), extents(x, along_axis + 1));
  sizes[along_axis] = sizes[along_axis] * count;
  return reshaped(broadcast_to(expand_dims(x, along_axis + 1), make_size_list(x, broadcast_sizes)),
                  sizes);
}

Variable pad(const Input& x, const std::vector<PadWidth>& widths, PadOptions options) {
  std::vector<Margins> margins;
  for (const auto [before, after] : widths) {
    if (std::min(before, after) < 0)
      fail(ErrorCode::invalid_argument, "pad: a width cannot be ", std::min(before, after));
    margins.push_back({before, after});
  }
  if (options.mode != PadMode::constant) return pad_from_interior(x, margins, options.mode);
  return pad_with_value(x, margins, Operand(options.value).resolve(x.graph(), x.dtype()));
}

Variable pad_with_value(const Variable& x, const std::vector<Margins>& margins,
                        const Variable& value) {
  if (value.kind() == VariableKind::constant && value.value().item<double>() == 0)
    return pad_with_zeros(x, margins);
  const Variable ones =
      cast(make_filled(x, extents(x, get_first_padded_axis(x, margins)), 1), DType::boolean);
  return where(pad_with_zeros(ones, margins), pad_with_zeros(x, margins), value);
}

Variable pad_from_interior(const Variable& x, const std::vector<Margins>& margins, PadMode mode) {
  const int first = get_first_padded_axis(x, margins);
  Variable result = x;
  for (int axis = x.shape().rank() - 1; axis >= first; --axis) {
    const auto& [before, after] = margins[axis - first];
    const auto margin = [&](const Extent& start, const Extent& count) {
      return gather(result, compute_source_indices(x, axis, start, count, mode), axis);
    };
    Variables parts{result};
    if (before.known() != 0) parts.insert(parts.begin(), margin(0 - before, before));
    if (after.known() != 0) parts.push_back(margin(extent(x, axis), after));
    if (parts.size() > 1) result = concat(parts, axis);
  }
  return result;
}

}  // namespace gradgraph
