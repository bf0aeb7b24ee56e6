#include "formats.h"

#include <absl/crc/crc32c.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "base/error.h"
#include "gradgraph/graph_def.pb.h"
#include "interop/onnx/tensors.h"
#include "proto/messages.h"

namespace fuzz {
namespace {

namespace gg = gradgraph;
using google::protobuf::DynamicCastMessage;
using google::protobuf::RepeatedField;
using google::protobuf::TextFormat;

constexpr std::int64_t max_repaired_elements = 512;

/// Empty if a size is negative or the element count exceeds `max_repaired_elements`.
template <class Sizes>
std::optional<int> count_small_tensor_elements(const Sizes& sizes) {
  double count = 1;
  for (const auto size : sizes) count *= size < 0 ? max_repaired_elements + 1.0 : 1.0 * size;
  return count <= max_repaired_elements ? std::optional(static_cast<int>(count)) : std::nullopt;
}

/// Moves the elements of all the lists into `destination`, and repeats them until there are
/// `count`.
template <class T, class... Others>
void refill(int count, RepeatedField<T>& destination, Others&... lists) {
  if (destination.size() == count) return;
  std::vector<double> values;
  (..., (values.insert(values.end(), lists.begin(), lists.end()), lists.Clear()));
  if (values.empty()) values.push_back(1);
  const std::vector<T> converted = gg::Tensor::from(values).to_vector<T>();
  for (int i = 0; i < count; ++i) destination.Add(converted[i % converted.size()]);
}

void refill(std::size_t size, std::string& bytes) {
  while (!bytes.empty() && bytes.size() < size) bytes += bytes;
  bytes.resize(size);
}

void repair_tensor(gg::schema::Tensor& tensor) {
  const std::optional<int> count = count_small_tensor_elements(tensor.sizes());
  const std::optional<gg::DType> dtype = gg::parse_dtype(tensor.dtype());
  if (!count || !dtype || tensor.streamed()) return;
  const auto fill = [&](auto* destination) {
    refill(*count, *destination, *tensor.mutable_floats(), *tensor.mutable_doubles(),
           *tensor.mutable_integers());
  };
  if (*dtype == gg::DType::f64) return fill(tensor.mutable_doubles());
  is_floating(*dtype) ? fill(tensor.mutable_floats()) : fill(tensor.mutable_integers());
}

/// Turns each leaf that is too large to store or feed into a broadcast, so that it is still
/// planned.
void broadcast_large_leaves(gg::schema::Graph& graph) {
  for (int i = 0; i < graph.nodes_size(); ++i) {
    gg::schema::Node& leaf = *graph.mutable_nodes(i);
    RepeatedField<std::int64_t> sizes(leaf.parameter().sizes().begin(),
                                      leaf.parameter().sizes().end());
    for (const auto& dim : leaf.placeholder().dims())
      sizes.Add(static_cast<std::int64_t>(dim.size()));
    if (count_small_tensor_elements(sizes) || leaf.names_size() != 1) continue;
    const std::string name(leaf.names(0));
    gg::schema::Node& list = *graph.add_nodes();
    list.add_names(name + "_sizes");
    list.mutable_constant()->set_dtype("i64");
    list.mutable_constant()->add_sizes(sizes.size());
    *list.mutable_constant()->mutable_integers() = sizes;
    gg::schema::Node& broadcast_node = *graph.add_nodes();
    broadcast_node.add_names(name);
    broadcast_node.mutable_op()->set_name("broadcast_to");
    broadcast_node.mutable_op()->add_inputs(name + "_element");
    broadcast_node.mutable_op()->add_inputs(list.names(0));
    const std::string dtype(leaf.has_parameter() ? leaf.parameter().dtype()
                                                 : leaf.placeholder().dtype());
    leaf.set_names(0, name + "_element");
    leaf.mutable_placeholder()->clear_dims();
    leaf.mutable_placeholder()->set_dtype(dtype);
    auto& nodes = *graph.mutable_nodes();
    std::rotate(nodes.pointer_begin() + i + 1, nodes.pointer_end() - 2, nodes.pointer_end());
  }
}

void repair_native_message(Message& message) {
  if (auto* tensor = DynamicCastMessage<gg::schema::Tensor>(&message)) repair_tensor(*tensor);
  auto* file = DynamicCastMessage<gg::schema::File>(&message);
  if (file == nullptr) return;
  broadcast_large_leaves(*file->mutable_graph());
  try {
    const std::vector<gg::TensorType> types = gg::list_streamed_types(file->graph());
    const int count = static_cast<int>(types.size());
    while (file->data_size() > count) file->mutable_data()->RemoveLast();
    while (file->data_size() < count) file->add_data();
    for (int i = 0; i < count; ++i) {
      if (const std::optional<int> elements = count_small_tensor_elements(types[i].shape.sizes()))
        refill(*elements * size_of(types[i].dtype), *file->mutable_data(i));
    }
    file->mutable_closing()->set_tensor_count(count);
  } catch (const gg::Error&) {  // NOLINT(bugprone-empty-catch): the reader reports it too.
  }
}

void repair_onnx_message(Message& message) {
  auto* tensor = DynamicCastMessage<onnx::TensorProto>(&message);
  const std::optional<int> count =
      tensor != nullptr ? count_small_tensor_elements(tensor->dims()) : std::nullopt;
  if (!count) return;
  try {
    const gg::DType dtype = gg::interop::from_onnx(tensor->data_type());
    const auto fill = [&](auto* destination) {
      refill(*count, *destination, *tensor->mutable_float_data(), *tensor->mutable_int32_data(),
             *tensor->mutable_int64_data());
    };
    if (tensor->has_raw_data()) return refill(*count * size_of(dtype), *tensor->mutable_raw_data());
    if (dtype == gg::DType::f32) return fill(tensor->mutable_float_data());
    dtype == gg::DType::i64 ? fill(tensor->mutable_int64_data())
                            : fill(tensor->mutable_int32_data());
  } catch (const gg::Error&) {  // NOLINT(bugprone-empty-catch): the reader reports it too.
  }
}

std::string serialize_message(const Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    static_cast<void>(message.SerializePartialToCodedStream(&coded));
  }
  return bytes;
}

std::string serialize_with_checksums(gg::schema::File file) {
  const auto checksum = [](const Message& part) {
    return static_cast<std::uint32_t>(absl::ComputeCrc32c(serialize_message(part)));
  };
  gg::schema::File checksummed;
  checksummed.set_format_version(file.format_version());
  checksummed.mutable_graph()->Swap(file.mutable_graph());
  checksummed.set_graph_checksum(checksum(checksummed));
  checksummed.mutable_data()->Swap(file.mutable_data());
  gg::schema::Closing closing;
  closing.set_tensor_count(file.closing().tensor_count());
  for (const std::string& chunk : checksummed.data())
    closing.set_data_bytes(closing.data_bytes() + chunk.size());
  closing.set_checksum(checksum(checksummed));
  *checksummed.mutable_closing() = closing;
  return serialize_message(checksummed);
}

struct SilentErrorCollector : google::protobuf::io::ErrorCollector {
  void RecordError(int, google::protobuf::io::ColumnNumber, std::string_view) override {}
};

}  // namespace

std::unique_ptr<Message> Format::parse(std::string_view bytes) const {
  if (prototype == nullptr) return nullptr;
  std::unique_ptr<Message> message(prototype->New());
  SilentErrorCollector silent;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&silent);
  parser.SetRecursionLimit(100);
  const bool is_parsed = reader == "txtpb" ? parser.ParseFromString(bytes, message.get())
                                           : message->ParseFromString(bytes);
  return is_parsed ? std::move(message) : nullptr;
}

std::string Format::print(const Message& message) const {
  if (reader == "gg")
    return serialize_with_checksums(DynamicCastMessage<gg::schema::File>(message));
  if (reader != "txtpb") return serialize_message(message);
  std::string text;
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  return printer.PrintToString(message, &text) ? text : "";
}

std::span<const Format> get_formats() {
  const auto make_native_format = [](std::string_view reader, std::string_view extension) {
    return Format{reader,
                  extension,
                  &gg::schema::File::default_instance(),
                  {"Node.names"},
                  {"Op.inputs", "Graph.outputs"},
                  repair_native_message};
  };
  static const std::vector<Format> all{
      make_native_format("gg", ".gg"),
      make_native_format("txtpb", ".txtpb"),
      {"npy", ".npy"},
      {"npz", ".npz"},
      {"csv", ".csv"},
      {"safetensors", ".safetensors"},
      {"onnx",
       ".onnx",
       &onnx::ModelProto::default_instance(),
       {"NodeProto.output", "TensorProto.name", "ValueInfoProto.name", "FunctionProto.input"},
       {"NodeProto.input", "FunctionProto.output"},
       repair_onnx_message},
      {"tensorflow",
       ".pb",
       &gg::tensorflow_schema::GraphDef::default_instance(),
       {"NodeDef.name"},
       {"NodeDef.inputs"}}};
  return all;
}

const Format& get_format(std::string_view reader) {
  const auto found = std::ranges::find(get_formats(), reader, &Format::reader);
  if (found == get_formats().end())
    throw std::invalid_argument("there is no reader '" + std::string(reader) + "'");
  return *found;
}

}  // namespace fuzz
