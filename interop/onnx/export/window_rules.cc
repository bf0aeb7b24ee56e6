// Export rules for convolution and pooling.

#include "ops/window_rules.h"
#include "interop/onnx/export/rules.h"
#include "ops/extent.h"
#include "ops/geometry.h"

namespace gradgraph::interop {
namespace {

/// For channels-first images. The padding is omitted unless `includes_pads` is set.
OnnxAttributes make_window_attributes(const ExportedNode& node, const Shape& image,
                                      bool includes_pads = true) {
  const int rank = spatial_rank(image);
  const bool is_pool = node.function->name.find("pool") != std::string::npos;
  OnnxAttributes attributes{
      {"strides", for_each_axis(node.attribute<Integers>("stride"), rank, 1, "stride")},
      {"dilations", for_each_axis(node.attribute<Integers>("dilation"), rank, 1, "dilation")}};
  if (is_pool)
    attributes.emplace_back("kernel_shape",
                            for_each_axis(node.attribute<Integers>("window"), rank, 1, "window"));
  if (!is_pool) attributes.emplace_back("group", node.attribute<std::int64_t>("groups"));
  if (includes_pads && node.attribute<bool>("same_padding"))
    attributes.emplace_back("auto_pad", "SAME_UPPER");
  if (!includes_pads || node.attribute<bool>("same_padding")) return attributes;
  Integers sides(2 * rank);
  for (int axis = 0; axis < rank; ++axis)
    std::tie(sides[axis], sides[axis + rank]) =
        padding_sides(node.attribute<Integers>("padding"), rank)[axis];
  attributes.emplace_back("pads", sides);
  return attributes;
}

/// Computes the unpadded transposed convolution, appends a stride of zeros, and slices out the
/// image.
std::string export_conv_input_gradient(const ExportedNode& node) {
  const Shape& image = node.outputs[0].shape();
  const int rank = spatial_rank(image);
  if (node.attribute<bool>("same_padding"))
    fail(ErrorCode::shape_mismatch, "with this padding, the image's size must be known");
  Integers starts;
  Integers zeros(rank + 4, 0);
  const Integers strides = for_each_axis(node.attribute<Integers>("stride"), rank, 1, "stride");
  for (const auto [before, after] : padding_sides(node.attribute<Integers>("padding"), rank))
    starts.push_back(before);
  zeros.insert(zeros.end(), strides.begin(), strides.end());
  const std::string full_output =
      node.writer.add("Pad", {node.writer.add("ConvTranspose", {node.names[0], node.names[1]},
                                              make_window_attributes(node, image, false)),
                              node.writer.add_constant(zeros)});
  const std::string axes = node.writer.add_constant(axis_range(2, rank + 2));
  return node.writer.add(
      "Slice", {full_output, node.writer.add_constant(starts),
                node.writer.add("Add", {node.writer.add_constant(starts),
                                        node.writer.add("Gather", {node.write_list(2), axes})}),
                axes});
}

}  // namespace

void add_window_export_rules(DirectRules& table) {
  const auto write_max_indices = [](const ExportedNode& node) {
    return node.writer.add("MaxPool", {node.names[0]}, make_window_attributes(node, node.shape(0)),
                           2)[1];
  };
  table["conv"] = [](const ExportedNode& node) {
    return node.writer.add("Conv", node.names, make_window_attributes(node, node.shape(0)));
  };
  table["conv_input_gradient"] = export_conv_input_gradient;
  table["average_pool"] = [](const ExportedNode& node) {
    return node.writer.add("AveragePool", node.names, make_window_attributes(node, node.shape(0)));
  };
  table["max_pool"] = [](const ExportedNode& node) {
    return node.writer.add("MaxPool", node.names, make_window_attributes(node, node.shape(0)));
  };
  table["max_pool_select"] = [=](const ExportedNode& node) {
    return node.writer.add("Gather",
                           {node.writer.add_flatten(node.names[1]), write_max_indices(node)});
  };
  table["max_pool_gradient"] = [=](const ExportedNode& node) {
    const std::string sizes = node.writer.add("Shape", {node.names[0]});
    const std::string zeros = node.writer.add_flatten(node.writer.add(
        "ConstantOfShape", {sizes}, {{"value", Tensor::zeros({1}, node.dtype(0))}}));
    return node.writer.add(
        "Reshape",
        {node.writer.add("ScatterElements",
                         {zeros, node.writer.add_flatten(write_max_indices(node)),
                          node.writer.add_flatten(node.names[1])},
                         {{"reduction", "add"}}),
         sizes},
        {{"allowzero", 1}});
  };
}

}  // namespace gradgraph::interop
