#include "ops/color.h"

#include <array>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

using ColorMatrix = std::array<std::array<double, 3>, 3>;

// Each is the luma, and then multiples of R - Y and B - Y.
constexpr std::array<double, 3> luma{0.299, 0.587, 0.114};
constexpr std::array<double, 3> chroma(double red, double blue) {
  return {red - (red + blue) * luma[0], -(red + blue) * luma[1], blue - (red + blue) * luma[2]};
}
constexpr double u_scale = 0.492111;
constexpr double v_scale = 0.877283;
// I and Q are V and U rotated by 33 degrees.
constexpr double cosine = 0.838670567945424;
constexpr double sine = 0.544639035015027;
constexpr ColorMatrix yuv{luma, chroma(0, u_scale), chroma(v_scale, 0)};
constexpr ColorMatrix yiq{luma, chroma(v_scale* cosine, -u_scale* sine),
                          chroma(v_scale* sine, u_scale* cosine)};

constexpr ColorMatrix invert_matrix(const ColorMatrix& m) {
  const auto cofactor = [&](int i, int j) {
    return m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
           m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
  };
  const double determinant =
      m[0][0] * cofactor(0, 0) + m[0][1] * cofactor(0, 1) + m[0][2] * cofactor(0, 2);
  ColorMatrix result{};
  for (int i = 0; i < 9; ++i) result[i % 3][i / 3] = cofactor(i / 3, i % 3) / determinant;
  return result;
}

Variables split_components(const Variable& x, std::int64_t axis) {
  if (!is_floating(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "colours must be floating point, not ", x);
  merge(x.shape()[axis], 3, "the number of colour components and 3");
  Extents sizes = extents(x);
  sizes[normalize_axis(axis, x.shape().rank())] = 3;
  return unstack(reshaped(x, sizes), axis);
}

Variable apply_color_matrix(const Variable& x, std::int64_t axis, const ColorMatrix& matrix) {
  const Variables from = split_components(x, axis);
  Variables to;
  for (const auto& row : matrix)
    to.push_back(row[0] * from[0] + row[1] * from[1] + row[2] * from[2]);
  return stack(to, axis);
}

Variable fractional_part(const Variable& x) { return x - floor(x); }

Variables convert_to_hsv(const Variables& rgb) {
  const Variable value = maximum_n(rgb);
  const Variable range = value - minimum(minimum(rgb[0], rgb[1]), rgb[2]);
  const Variable sixths =
      where(value == rgb[0], rgb[1] - rgb[2],
            where(value == rgb[1], rgb[2] - rgb[0] + 2 * range, rgb[0] - rgb[1] + 4 * range));
  return {fractional_part(sixths / where(range == 0, 1, 6 * range)),
          range / where(value == 0, 1, value), value};
}

Variables convert_to_rgb(const Variables& hsv) {
  const Variable range = hsv[2] * hsv[1];
  Variables rgb;
  for (const double offset : {5, 3, 1}) {
    const Variable sector = 6 * fractional_part(hsv[0] + offset / 6);
    rgb.push_back(hsv[2] - range * clip(2 - abs(sector - 2), 0, 1));
  }
  return rgb;
}

}  // namespace

Variable rgb_to_hsv(const Input& x, std::int64_t axis) {
  return stack(convert_to_hsv(split_components(x, axis)), axis);
}
Variable hsv_to_rgb(const Input& x, std::int64_t axis) {
  return stack(convert_to_rgb(split_components(x, axis)), axis);
}
Variable rgb_to_yiq(const Input& x, std::int64_t axis) { return apply_color_matrix(x, axis, yiq); }
Variable yiq_to_rgb(const Input& x, std::int64_t axis) {
  return apply_color_matrix(x, axis, invert_matrix(yiq));
}
Variable rgb_to_yuv(const Input& x, std::int64_t axis) { return apply_color_matrix(x, axis, yuv); }
Variable yuv_to_rgb(const Input& x, std::int64_t axis) {
  return apply_color_matrix(x, axis, invert_matrix(yuv));
}

Variable adjust_hue(const Input& x, const Operand& hue_shift, std::int64_t axis) {
  Variables hsv = convert_to_hsv(split_components(x, axis));
  hsv[0] += hue_shift;
  return stack(convert_to_rgb(hsv), axis);
}

Variable adjust_saturation(const Input& x, const Operand& factor, std::int64_t axis) {
  Variables hsv = convert_to_hsv(split_components(x, axis));
  hsv[1] = clip(hsv[1] * factor, 0, 1);
  return stack(convert_to_rgb(hsv), axis);
}

Variable adjust_contrast(const Input& x, const Operand& factor, std::int64_t axis) {
  const int rank = x.shape().rank();
  Integers spatial = axis_range(rank - 3, rank);
  if (rank < 3 || std::erase(spatial, normalize_axis(axis, rank)) == 0)
    fail(ErrorCode::shape_mismatch, "adjust_contrast: axis ", axis,
         " must be one of the last three of ", x);
  const Variable average = mean(x, spatial, {.keep_dims = true});
  return (x - average) * factor + average;
}

}  // namespace gradgraph
