#include "ops/pooling.h"

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/window_rules.h"

namespace gradgraph {
namespace {

std::vector<NamedAttribute> pool_attributes(const PoolOptions& options) {
  const PerAxis& stride = options.stride.values.empty() ? options.window : options.stride;
  std::vector<NamedAttribute> attributes =
      window_attributes(stride, options.padding, options.dilation, options.layout);
  attributes.push_back({"window", options.window.values});
  return attributes;
}

Shape infer_pool_shape(const Node& node, const Shape& image) {
  if (!image.has_rank()) return image;
  spatial_rank(image);
  return infer_windowed_shape(node, image, node.attribute<Integers>("window"),
                              get_channel_dim(node, image));
}

/// `value_inputs` floats, then static ones.
DifferentialFunction make_pooling_op(std::string name, int value_inputs, int inputs,
                                     Shape (*shape)(const Node&), DiffRule do_diff) {
  return {
      .name = std::move(name),
      .min_inputs = inputs,
      .first_static_input = value_inputs,
      .attributes = pool_attributes({}),
      .infer =
          [=](const Node& node) {
            return TensorTypes{{common_dtype(node, Accepts::floats, 0, value_inputs), shape(node)}};
          },
      .do_diff = std::move(do_diff),
      .type = inputs > 1 ? OpType::gradient : OpType::custom,
  };
}

/// Applies the op `name` with the same choice of maxima to the upstream gradient, for `input`.
DiffRule make_max_pool_rule(std::string name, std::size_t input) {
  return [name = std::move(name), input](const DiffContext& context) {
    Variables gradients(input + 1);
    gradients[input] =
        make(name, {context.inputs[0], context.upstream()}, context.named_attributes());
    return gradients;
  };
}

Shape infer_output_shape(const Node& node) { return infer_pool_shape(node, node.shape(0)); }

}  // namespace

void register_pooling_ops(OpRegistry& registry) {
  registry.add(make_pooling_op("max_pool", 1, 1, infer_output_shape,
                               make_max_pool_rule("max_pool_gradient", 0)));
  registry.add(make_pooling_op(
      "max_pool_gradient", 2, 2,  // (x, g): each g goes to where its window of x is largest.
      [](const Node& node) {
        require_shape(node, 1, infer_output_shape(node), "the output's gradient");
        return node.shape(0);
      },
      make_max_pool_rule("max_pool_select", 1)));
  registry.add(make_pooling_op(
      "max_pool_select", 2, 2,  // (x, v): v at the position where each window of x is largest.
      [](const Node& node) {
        require_shape(node, 1, node.shape(0), "the values");
        return infer_output_shape(node);
      },
      make_max_pool_rule("max_pool_gradient", 1)));

  registry.add(
      make_pooling_op("average_pool", 1, 1, infer_output_shape, [](const DiffContext& context) {
        return call_op("average_pool_gradient", {context.upstream(), shape_of(context.inputs[0])},
                       context.named_attributes());
      }));
  registry.add(make_pooling_op(
      "average_pool_gradient", 1, 2,  // (g, shape of x)
      [](const Node& node) {
        require_shape(node, 0, infer_pool_shape(node, infer_static_shape(node, 1)),
                      "the output's gradient");
        return infer_static_shape(node, 1);
      },
      [](const DiffContext& context) {
        return call_op("average_pool", {context.upstream()}, context.named_attributes());
      }));
}

Variable max_pool(const Input& x, const PoolOptions& options) {
  return make("max_pool", {x}, pool_attributes(options));
}
Variable average_pool(const Input& x, const PoolOptions& options) {
  return make("average_pool", {x}, pool_attributes(options));
}

MaxPoolResult max_pool_with_indices(const Input& x, const PoolOptions& options) {
  // One coordinate at a time, which f32 holds exactly.
  const Variable wide = cast(x, is_narrow_float(x.dtype()) ? DType::f32 : x.dtype());
  const int first = first_spatial_axis(options.layout);
  Variable indices;
  for (int axis = first; axis < first + spatial_rank(x.shape()); ++axis) {
    const Variable coordinates = broadcast_like(cast(positions(x, axis), wide.dtype()), x);
    const Variable selected =
        cast(make("max_pool_select", {wide, coordinates}, pool_attributes(options)), DType::i64);
    indices = axis == first ? selected : indices * extent(x, axis).scalar(x) + selected;
  }
  return {max_pool(x, options), indices};
}

}  // namespace gradgraph
