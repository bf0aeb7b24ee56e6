// A frozen graph for each TensorFlow op that has an import rule.

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "gradgraph/graph_def.pb.h"
#include "interop/tensorflow/rules.h"
#include "seeds.h"

namespace fuzz {
namespace {

namespace schema = gradgraph::tensorflow_schema;

// Each line has ops, and then inputs and attributes. x2,3 is an f32 placeholder of that shape, b2,3
// a bool one, and w2,3 an f32 constant. 2 is an i32 scalar, 2,3 or 2, a list, and m1,1,0,2 a matrix
// of pairs. Ops that are not listed take x2,3 and w2,3.
constexpr std::string_view calls = R"(
LogicalAnd|LogicalOr|LogicalNot b2,3 b3
Select|SelectV2 b2,3 x2,3 w2,3
Cast x2,3 DstT=3
Sum|Mean|Prod|Max|Min x2,3 1, keep_dims=1
Any|All b2,3 1,
ArgMax|ArgMin|Cumsum|Cumprod|ExpandDims|TopKV2|Gather x2,3 1
Einsum x2,3 w3,4 equation=...j,jk->...k
MatMul x2,3 w4,3 transpose_b=1
BatchMatMul|BatchMatMulV2|BatchMatMulV3 x2,2,3 w2,3,4 adj_x=0
Shape|Size x-1,3 out_type=9
Reshape x2,3 3,-1
Squeeze x2,1,3 squeeze_dims=1,
Transpose|ReverseV2 x2,3 1,0
BroadcastTo|Tile x1,3 2,3
Fill 2,3 w
Range 1 9 2
Pack x2,3 w2,3 axis=1
Unpack x2,3 num=3 axis=1
ConcatV2 x2,3 w2,3 1
Split 1 x2,4 num_split=2
SplitV x2,4 1,-1 1 num_split=2
Slice x-1,4 0,1 -1,2
StridedSlice x2,4,3 0,1 1,4 1,2 begin_mask=1 end_mask=2 ellipsis_mask=0 new_axis_mask=0 shrink_axis_mask=1
GatherV2 x2,3 2,0 1
GatherNd x2,3 m1,2,0,0
OneHot 2,0 3 w w axis=0
MatrixBandPart x3,3 1 0
Pad|PadV2 x2,3 m1,1,0,2 w
MirrorPad x2,3 m1,1,0,2 mode=SYMMETRIC
BiasAdd x2,3,4 w3 data_format=NCHW
Conv2D|DepthwiseConv2dNative x-1,5,5,2 w3,3,2,4 strides=1,2,2,1 padding=SAME dilations=1,1,1,1
Conv2D x1,2,5,5 w2,2,2,4 padding=EXPLICIT explicit_paddings=0,0,0,0,1,1,2,0 data_format=NCHW
Conv2DBackpropInput 1,4,4,2 w2,2,2,3 x1,2,2,3 strides=1,2,2,1 padding=VALID
MaxPool|AvgPool x1,4,4,2 ksize=1,3,3,1 strides=1,2,2,1 padding=SAME
FusedBatchNorm|FusedBatchNormV2|FusedBatchNormV3 x2,2,2,3 w3 w3 w3 w3 is_training=0
SpaceToBatchND|BatchToSpaceND x4,2,2,1 2,2 m1,1,0,2
SpaceToDepth|DepthToSpace x1,2,2,4 block_size=2
ResizeBilinear|ResizeNearestNeighbor x1,2,3,2 4,5 align_corners=0 half_pixel_centers=1
Concat 1 x2,3 w2,3
ClipByValue|FakeQuantWithMinMaxVars x2,3 w w
Conv3D x1,3,3,3,2 w2,2,2,2,3 strides=1,1,2,1,1 padding=SAME
Conv3DBackpropInputV2 1,2,2,2,2 w2,2,2,2,3 x1,1,1,1,3 strides=1,2,2,2,1 padding=VALID
MaxPool3D|AvgPool3D x1,3,3,3,2 ksize=1,2,2,2,1 strides=1,2,1,2,1 padding=SAME
MaxPoolGrad x1,2,2,1 x1,1,1,1 x1,1,1,1 ksize=1,2,2,1 strides=1,2,2,1 padding=VALID
LRN x1,2,2,4 depth_radius=1
FusedResizeAndPadConv2D x1,2,3,2 4,5 m0,0,1,1,0,2,0,0 w2,2,2,3 strides=1,1,1,1 padding=SAME mode=REFLECT
BlockLSTM 3 x3,2,4 w2,1 w2,1 w5,4 w1 w1 w1 w4 use_peephole=1
)";

constexpr int float_code = 1;
constexpr int integer_code = 3;
constexpr int bool_code = 10;

std::vector<int> parse_integers(std::string_view list) {
  std::vector<int> numbers;
  for (const std::string_view word : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    if (int number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
  }
  return numbers;
}

void set_attribute(schema::Attribute& attribute, std::string_view value) {
  const std::vector<int> numbers = parse_integers(value);
  if (numbers.empty()) return attribute.set_text(value);
  if (value.find(',') == std::string_view::npos) return attribute.set_integer(numbers[0]);
  attribute.mutable_list()->mutable_integers()->Add(numbers.begin(), numbers.end());
}

void set_shape(schema::Shape& shape, const std::vector<int>& sizes) {
  for (const int size : sizes) shape.add_dims()->set_size(size);
}

void set_leaf(schema::NodeDef& node, std::string_view word) {
  const char kind = word[0];
  const std::vector<int> numbers = parse_integers(word.substr(kind > '9' ? 1 : 0));
  const int count = static_cast<int>(numbers.size());
  auto& attributes = *node.mutable_attributes();
  if (kind == 'x' || kind == 'b') {
    node.set_op("Placeholder");
    attributes["dtype"].set_dtype(kind == 'x' ? float_code : bool_code);
    return set_shape(*attributes["shape"].mutable_shape(), numbers);
  }
  node.set_op("Const");
  schema::Tensor& tensor = *attributes["value"].mutable_tensor();
  tensor.set_dtype(kind == 'w' ? float_code : integer_code);
  if (kind == 'w') {
    tensor.add_floats(0.5);
    return set_shape(*tensor.mutable_shape(), numbers);
  }
  tensor.mutable_narrow_integers()->Add(numbers.begin(), numbers.end());
  if (word.find(',') != std::string_view::npos)
    set_shape(*tensor.mutable_shape(),
              kind == 'm' ? std::vector{count / 2, 2} : std::vector{count});
}

std::string make_graph_def(std::string_view op, std::string_view operands) {
  schema::GraphDef graph;
  schema::NodeDef& node = *graph.add_nodes();
  node.set_name("y");
  node.set_op(op);
  for (const std::string_view word : absl::StrSplit(operands, ' ')) {
    const auto [name, value] =
        std::pair<std::string, std::string_view>(absl::StrSplit(word, absl::MaxSplits('=', 1)));
    if (!value.empty()) {
      set_attribute((*node.mutable_attributes())[name], value);
      continue;
    }
    schema::NodeDef& leaf = *graph.add_nodes();
    leaf.set_name(absl::StrCat("in", node.inputs_size()));
    set_leaf(leaf, word);
    node.add_inputs(leaf.name());
  }
  return graph.SerializeAsString();
}

}  // namespace

std::vector<std::string> make_tensorflow_seeds() {
  std::vector<std::string> seeds;
  std::set<std::string_view> listed;
  for (const std::string_view line : absl::StrSplit(calls, '\n', absl::SkipEmpty())) {
    const std::size_t space = line.find(' ');
    for (const std::string_view op : absl::StrSplit(line.substr(0, space), '|')) {
      seeds.push_back(make_graph_def(op, line.substr(space + 1)));
      listed.insert(op);
    }
  }
  for (const auto& [op, rule] : gradgraph::interop::get_tensorflow_rules()) {
    if (!listed.contains(op)) seeds.push_back(make_graph_def(op, "x2,3 w2,3"));
  }
  return seeds;
}

}  // namespace fuzz
