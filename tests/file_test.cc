// Saving and loading.

#include <iomanip>
#include <sstream>

#include "support.h"

using gg::ErrorCode;

namespace {

Graph make_small_model() {
  Graph graph(7);
  const Variable x = graph.placeholder("x", DType::f32, {"batch", -1});
  const Variable w = graph.parameter("w", Tensor::scalar(3.0F));
  graph.state("table \"ü\"\n", make_random_tensor({5, 4}, 1));
  graph.set_outputs({gg::sum(gg::square(w * x)).named("loss")});
  return graph;
}

}  // namespace

TEST_CASE("a loaded graph can be run, extended, differentiated and trained") {
  const TemporaryDirectory directory;
  for (const char* name : {"model.gg", "model.txtpb"}) {
    for (const bool has_gradients : {false, true}) {
      const Graph graph = make_small_model();
      if (has_gradients) gg::gradients(graph["loss"], {graph["w"]})[0].named("saved");
      gg::save(graph, directory / name);
      const Graph loaded = gg::load(directory / name);
      gg::save(loaded, directory / name);
      CHECK(serialize_graph(gg::load(directory / name)) == serialize_graph(graph));
      CHECK(loaded.seed() == 7);
      CHECK(to_string(loaded["x"]) == "x: f32[batch, ?]");
      CHECK((loaded["w"].is_trainable() && !loaded["table \"ü\"\n"].is_trainable()));

      const gg::Feeds feeds{{loaded["x"], f32({2}, {{1, 1}})}};
      check_value(loaded.outputs().at(0) + 1, Tensor::scalar(37.0), feeds);
      check_value(has_gradients ? loaded["saved"] : gg::gradients(loaded["loss"], {loaded["w"]})[0],
                  Tensor::scalar(24.0), feeds);
      gg::Trainer(loaded["loss"], gg::Sgd{.learning_rate = 0.1}).step(feeds);
      check_close(loaded["w"].value(), Tensor::scalar(0.6));
    }
  }
}

TEST_CASE("tensors of every dtype and size round-trip exactly") {
  Graph graph;
  const Numbers values{0, -0.0, 1, -1, 0.1, 1e-40, 1e19, 2e19, -1e19, inf, -inf, not_a_number};
  for (const gg::DTypeTraits& traits : gg::dtype_traits) {
    for (const int copies : {0, 1, 3})
      graph.constant(stack_copies(f64(values), copies).cast(traits.dtype));
  }
  const auto same_bytes = [](const Variable& a, const Variable& b) {
    const auto bytes = [](const Tensor& tensor) {
      return std::string(static_cast<const char*>(tensor.data()), tensor.byte_count());
    };
    return a.type() == b.type() && bytes(a.value()) == bytes(b.value());
  };
  CHECK(std::ranges::equal(save_and_load(graph, gg::FileFormat::text).variables(),
                           graph.variables(), same_bytes));
  graph.parameter("several chunks", make_random_tensor({9'000'001}, 1, DType::f32));
  CHECK(std::ranges::equal(save_and_load(graph).variables(), graph.variables(), same_bytes));
}

TEST_CASE("graphs can follow one another in a stream") {
  std::istringstream stream(serialize_graph(make_small_model()) + serialize_graph(Graph(5)));
  CHECK(gg::load(stream).seed() == 7);
  CHECK(gg::load(stream).seed() == 5);
}

TEST_CASE("protoc decodes a saved file, and its text loads") {
  const TemporaryDirectory directory;
  gg::save(make_small_model(), directory / "model.gg");
  std::ostringstream command;
  command << std::quoted(PROTOC) << " --decode=gradgraph.schema.File -I "
          << std::quoted(SOURCE_DIRECTORY "/proto") << " graph.proto < " << directory / "model.gg"
          << " > " << directory / "decoded.txtpb";
  REQUIRE(std::system(command.str().c_str()) == 0);
  CHECK(serialize_graph(gg::load(directory / "decoded.txtpb")) ==
        serialize_graph(make_small_model()));
}

TEST_CASE("a text file written by hand loads") {
  const TemporaryDirectory directory;
  const std::string text =
      "\xEF\xBB\xBF# Saved by a Windows editor.\r\nformat_version: 1\r\ngraph {\r\n"
      "nodes { names: 'w' parameter { dtype: 'f32' sizes: 2 floats: [1, 2.5] } }\r\n"
      "nodes { names: 'y' op { name: 'sum' inputs: 'w' } }\r\n}";
  write_file(directory / "hand.txtpb", text);
  check_value(gg::load(directory / "hand.txtpb")["y"], Tensor::scalar(3.5));

  const auto check_edit_fails = [&](const std::string& from, const std::string& to, ErrorCode code,
                                    const std::string& phrase) {
    write_file(directory / "hand.txtpb",
               std::string(text).replace(text.find(from), from.size(), to));
    check_error(code, {"hand.txtpb", phrase}, [&] { gg::load(directory / "hand.txtpb"); });
  };
  check_edit_fails("sizes", "size", ErrorCode::damaged_file, "line 4");
  check_edit_fails("'sum'", "'summ'", ErrorCode::not_found, "summ");
  check_edit_fails("inputs: 'w'", "inputs: 'v'", ErrorCode::damaged_file, "'v'");
  check_edit_fails("sizes: 2", "sizes: 3", ErrorCode::shape_mismatch, "takes 3 values");
}

TEST_CASE("a newer format is rejected with the version it needs, whatever else has changed") {
  const TemporaryDirectory directory;
  write_file(directory / "newer.gg", "\x08\x07 and fields of another kind");
  write_file(directory / "newer.txtpb", "graph { novelty { size: 1 } }\nformat_version: 7\n");
  for (const char* name : {"newer.gg", "newer.txtpb"})
    check_error(ErrorCode::damaged_file, {name, "reads format version 7"},
                [&] { gg::load(directory / name); });
}

TEST_CASE("every truncation and every flipped bit is rejected") {
  const TemporaryDirectory directory;
  const std::string intact = serialize_graph(make_small_model());
  const auto check_rejected = [&](const std::string& bytes) {
    write_file(directory / "damaged.gg", bytes);
    check_error(ErrorCode::damaged_file, {"damaged.gg"},
                [&] { gg::load(directory / "damaged.gg"); });
  };
  check_rejected(intact + '\0');
  for (std::size_t size = 0; size < intact.size(); ++size) check_rejected(intact.substr(0, size));
  for (std::size_t bit = 0; bit < 8 * intact.size(); ++bit) {
    std::string bytes = intact;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
    check_rejected(bytes);
  }

  gg::save(make_small_model(), directory / "cut.txtpb");
  const std::string text = read_file(directory / "cut.txtpb");
  for (std::size_t size = 0; size + 1 < text.size(); ++size) {
    write_file(directory / "cut.txtpb", text.substr(0, size));
    check_error(ErrorCode::damaged_file, {"cut.txtpb"}, [&] { gg::load(directory / "cut.txtpb"); });
  }
}

TEST_CASE("file errors name the path, and a save keeps links and permissions") {
  namespace fs = std::filesystem;
  const TemporaryDirectory directory;
  check_error(ErrorCode::io, {"missing.gg", "No such file"},
              [&] { gg::load(directory / "missing.gg"); });
  check_error(ErrorCode::io, {"nowhere/model.gg", "No such file"},
              [&] { gg::save(Graph(), directory / "nowhere/model.gg"); });
  check_error(ErrorCode::invalid_argument, {"model.bin", ".gg or .txtpb"},
              [&] { gg::save(Graph(), directory / "model.bin"); });

  check_error(ErrorCode::invalid_argument, {"save_onnx"},
              [&] { gg::save(Graph(), directory / "model.onnx"); });

  gg::save(Graph(1), directory / "model.gg");
  fs::permissions(directory / "model.gg", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("model.gg", directory / "latest.gg");
  gg::save(Graph(2), directory / "latest.gg");
  CHECK(gg::load(directory / "model.gg").seed() == 2);
  CHECK(fs::status(directory / "model.gg").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(directory / ""), fs::directory_iterator()) == 2);
}
