#include "references.h"

#include <cmath>

namespace references {

Sample make_floats(const Shape& small, const std::optional<Shape>& large, double low, double high) {
  return [=](Size size, std::uint64_t seed) {
    if (size == Size::large && !large) return Tensor();
    return init::uniform(low, high)(
               {DType::f32, size == Size::large ? large.value_or(small) : small}, seed)
        .cast(DType::f64);
  };
}

Sample make_integers(const Shape& small, const std::optional<Shape>& large, std::int64_t low,
                     std::int64_t high, std::int64_t large_high) {
  return [=](Size size, std::uint64_t seed) {
    Tensor values = make_floats(small, large, 0, 1)(size, seed);
    if (!values.defined()) return values;
    const auto count =
        static_cast<double>((size == Size::large && large_high != 0 ? large_high : high) - low);
    for (double& value : values.mutable_values<double>())
      value = static_cast<double>(low) + std::min(std::floor(value * count), count - 1);
    return values.cast(DType::i64);
  };
}

Sample make_fixed(const Tensor& value) {
  return [=](Size size, std::uint64_t) { return size == Size::small ? value : Tensor(); };
}

Sample make_cast(DType dtype, Sample sample) {
  return [dtype, sample = std::move(sample)](Size size, std::uint64_t seed) {
    const Tensor values = sample(size, seed);
    return values.defined() ? values.cast(dtype) : values;
  };
}

Sample make_well_conditioned(const Shape& small, const Shape& large) {
  return [=](Size size, std::uint64_t seed) {
    const std::int64_t side = (size == Size::large ? large : small)[-1].size();
    const double spread = 1 / std::sqrt(static_cast<double>(side));
    Tensor matrices = make_floats(small, large, -spread, spread)(size, seed);
    for (std::int64_t row = 0; row < matrices.element_count() / side; ++row)
      matrices.mutable_values<double>()[row * side + row % side] +=
          1.25 + static_cast<double>(row % side % 3) / 2;
    return matrices.cast(DType::f32).cast(DType::f64);
  };
}

Variable flatten_and_concat(const Variables& results) {
  if (results.size() == 1) return results[0];
  Variables lists;
  for (const Variable& result : results)
    lists.push_back(reshape(cast(result, results[0].dtype()), {-1}));
  return concat(lists);
}

std::vector<Tensor> Reference::inputs(Size size) const {
  std::vector<Tensor> values;
  for (const Sample& sample : samples) {
    if (!values.emplace_back(sample(size, values.size() + 1)).defined()) return {};
  }
  return values;
}

Variable Reference::operator()(const Variables& variables) const {
  if (const auto* arguments = std::get_if<OpArguments>(&build)) {
    DynamicCustomOp call = DynamicCustomOp::builder(op).inputs(variables).build();
    call.arguments = *arguments;
    return flatten_and_concat(call.add_to_graph());
  }
  Inputs inputs_by_letter;
  std::ranges::copy(variables, inputs_by_letter.begin());
  return std::get<Build>(build)(inputs_by_letter);
}

References all_references() {
  References all;
  for (const auto list : {get_elementwise_references, get_array_references, get_algebra_references,
                          get_network_references, get_nd4j_references, get_science_references})
    std::ranges::move(list(), std::back_inserter(all));
  return all;
}

}  // namespace references
