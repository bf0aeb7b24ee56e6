// Safetensors files, and loading and saving a graph's parameters by name.

#include <sys/resource.h>

#include <bit>
#include <cstring>
#include <numeric>

#include "../support.h"

namespace {

namespace fs = std::filesystem;
using gg::ErrorCode;

std::string make_file_bytes(const std::string& header, const std::string& data) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header + data;
}

Tensor transpose_matrix(const Tensor& matrix) {
  const std::int64_t row_count = matrix.shape()[0].size();
  const std::int64_t column_count = matrix.shape()[1].size();
  const Numbers values = matrix.to_vector<double>();
  Numbers transposed(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    transposed[i % column_count * row_count + i / column_count] = values[i];
  return f64(transposed, gg::Shape{column_count, row_count}).cast(matrix.dtype());
}

std::vector<std::string> list_filenames(const fs::path& directory) {
  std::vector<std::string> names;
  for (const fs::path& file : fs::directory_iterator(directory)) names.push_back(file.filename());
  std::ranges::sort(names);
  return names;
}

gg::StoredWeight map_to_transpose(const std::string& name) { return {name, true}; }

TEST_CASE("safetensors files are read and written as the format specifies") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  // Unaligned, out of order, with an escaped name, an unknown field and a bool that is not 0 or 1.
  write_file(path, make_file_bytes(
                       R"({"x\u00e9":{"data_offsets":[2,6],"shape":[1,2],"dtype":"BF16","n":[{}]},)"
                       R"("__metadata__":{"shape":"v"},)"
                       R"("b":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]}} )",
                       std::string("\x07\x00\x80\x3f\x20\xc0", 6)));
  const gg::NamedTensors tensors = gg::load_safetensors(path);
  REQUIRE(tensors.size() == 2);
  CHECK(have_same_bits(tensors.at("xé"), f32({1, -2.5}, {{1, 2}}).cast(DType::bf16)));
  CHECK(have_same_bits(tensors.at("b"), Tensor::from({true, false})));
  const gg::SafetensorsHeader header = gg::load_safetensors_header(path);
  CHECK(header.metadata.at("shape") == "v");
  CHECK(header.types.at("b") == gg::TensorType{DType::boolean, {2}});

  gg::save_safetensors({{"a\"", Tensor::from<std::uint8_t>({9})}, {"b", Tensor::scalar(1.0F)}},
                       path, {.metadata = {}});
  CHECK(read_file(path) ==
        make_file_bytes(R"({"a\"":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                        R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}     )",
                        std::string("\x00\x00\x80\x3f\x09", 5)));
  write_file(path, make_file_bytes(R"({"__metadata__":null})", ""));
  CHECK(gg::load_safetensors(path).empty());
}

TEST_CASE("every dtype survives a safetensors file") {
  const TemporaryDirectory directory;
  gg::NamedTensors tensors{{"", Tensor::zeros({0, 3})}};
  for (const gg::DTypeTraits& traits : gg::dtype_traits)
    tensors[std::string(traits.name)] = f64({0, 1, 2.5}).cast(traits.dtype);
  gg::save_safetensors(tensors, directory / "a.safetensors");
  const gg::NamedTensors loaded = gg::load_safetensors(directory / "a.safetensors");
  REQUIRE(loaded.size() == tensors.size());
  for (const auto& [name, tensor] : tensors) CHECK(have_same_bits(loaded.at(name), tensor));
}

TEST_CASE("a damaged safetensors header is refused") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  const auto check_refused = [&](const std::string& bytes, const std::string& phrase) {
    write_file(path, bytes);
    check_error(ErrorCode::damaged_file, {path.string(), phrase},
                [&] { gg::load_safetensors(path); });
  };
  const auto make_entry = [](const std::string& name, const std::string& shape,
                             const std::string& offsets) {
    return '"' + name + R"(":{"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets +
           "}";
  };
  check_refused("", "only 0 bytes");
  check_refused(std::string(16, '\xff'), "exceeds the limit");
  check_refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
  check_refused(make_file_bytes("{}  ", "").substr(0, 10), "truncated");
  check_refused(make_file_bytes("[]", ""), "expected a JSON object");
  check_refused(make_file_bytes("{} {}", ""), "invalid JSON");
  check_refused(make_file_bytes("{\"\xff\":{}}", ""), "invalid JSON");
  check_refused(make_file_bytes(R"({"a":{"b":)" + std::string(100'000, '['), ""), "nested");
  const std::string valid = make_entry("a", "[2]", "[0,2]");
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("a":1)", "expected an object"},
      {R"("a":{"dtype":"U8"})", "must have a dtype, a shape and data_offsets"},
      {R"("a":{"dtype":["U8"]})", "dtype must be one string"},
      {R"("__metadata__":{"a":1})", "object of strings"},
      {make_entry("a", "[-4]", "[0,4]"), "shape must be one array"},
      {make_entry("a", "[4.5]", "[0,4]"), "shape must be one array"},
      {make_entry("a", "[[4]]", "[0,4]"), "shape must be one array"},
      {make_entry("a", "[4]", "[0,18446744073709551615]"), "data_offsets must be one array"},
      {make_entry("a", "[4294967296,4294967296]", "[0,0]"), "2^48"},
      {make_entry("a", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4]", "[0,4]"), "more than 16"},
      {make_entry("a", "[4]", "[4,0]"), "[begin, end]"},
      {make_entry("a", "[4]", "[0]"), "[begin, end]"},
      {make_entry("a", "[1000000000000]", "[0,1000000000000]"), "may be truncated"},
      {make_entry("a", "[3]", "[0,4]"), "takes 3 bytes"},
      {valid, "cover 2 of its 4"},
      {valid + "," + make_entry("a", "[2]", "[2,4]"), "occurs twice"},
      {valid + "," + make_entry("b", "[3]", "[1,4]"), "must not overlap"},
      {valid + "," + make_entry("b", "[1]", "[3,4]"), "leave gaps"}};
  for (const auto& [entries, phrase] : cases)
    check_refused(make_file_bytes("{" + entries + "}", "1234"), phrase);
}

TEST_CASE("shards are written with an index, and replace those of an earlier save") {
  const TemporaryDirectory directory;
  const fs::path model = directory / "new" / "model";
  const gg::NamedTensors tensors{{"a", f32({1, 2})}, {"b", f32({3})}, {"c", f32({4, 5, 6, 7})}};
  const auto check_contents = [&](const fs::path& path) {
    const gg::NamedTensors loaded = gg::load_safetensors(path);
    REQUIRE(loaded.size() == 3);
    for (const auto& [name, tensor] : tensors) CHECK(have_same_bits(loaded.at(name), tensor));
  };
  gg::save_safetensors(tensors, model, {.max_shard_bytes = 1});
  CHECK(list_filenames(model).size() == 4);
  write_file(model / "config.json", "{}");
  gg::save_safetensors(tensors, model);
  CHECK(list_filenames(model) == std::vector<std::string>{"config.json", "model.safetensors"});
  check_contents(model);
  gg::save_safetensors(tensors, model, {.max_shard_bytes = 12});
  const std::vector<std::string> expected_files{"config.json", "model-00001-of-00002.safetensors",
                                                "model-00002-of-00002.safetensors",
                                                "model.safetensors.index.json"};
  CHECK(list_filenames(model) == expected_files);
  const fs::path index = model / "model.safetensors.index.json";
  CHECK(read_file(index).find(R"("total_size": 28)") != std::string::npos);
  check_contents(index);

  // The second shard fails, and the old files stay.
  check_error(ErrorCode::out_of_range, {"'z' has the value 65520", "overflows f16"}, [&] {
    gg::save_safetensors({{"a", f32({0})}, {"z", f32({65520})}}, model,
                         {.float_type = DType::f16, .max_shard_bytes = 1});
  });
  CHECK(list_filenames(model) == expected_files);
  check_contents(model);

  const auto check_index = [&](const std::string& text, ErrorCode code, const std::string& phrase) {
    write_file(index, text);
    check_error(code, {phrase}, [&] { gg::load_safetensors(model); });
  };
  check_index(R"({"weight_map":{"a":"x/../../a.safetensors"}})", ErrorCode::damaged_file, "within");
  check_index(R"({"weight_map":{"a":"absent.safetensors"}})", ErrorCode::io, "absent.safetensors");
  check_index(R"({"weight_map":{"a":"model-00002-of-00002.safetensors"}})", ErrorCode::damaged_file,
              "which lacks it");
  check_index("{}", ErrorCode::damaged_file, "no weight_map");
  fs::remove(index);
  check_error(ErrorCode::invalid_argument, {"several"}, [&] { gg::load_safetensors(model); });
}

TEST_CASE("what a safetensors file cannot hold is refused") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  const auto check_refused = [&](const std::string& phrase, const gg::NamedTensors& tensors,
                                 const gg::SaveSafetensorsOptions& options = {}) {
    check_error(ErrorCode::invalid_argument, {phrase},
                [&] { gg::save_safetensors(tensors, path, options); });
  };
  check_refused("reserved", {{"__metadata__", f32({1})}});
  check_refused("UTF-8", {{"\xff", f32({1})}});
  check_refused("'a' is undefined", {{"a", Tensor()}});
  check_refused("must be a directory", {}, {.max_shard_bytes = 8});
  check_refused("must be positive", {}, {.max_shard_bytes = 0});
  CHECK(!fs::exists(path));
}

TEST_CASE("weights are converted exactly as Tensor::cast converts") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  const auto check_conversion = [&](const Tensor& stored, DType dtype) {
    CAPTURE(stored.dtype(), dtype);
    gg::save_safetensors({{"w", stored}}, path);
    Graph graph;
    const Variable weight = graph.parameter("w", Tensor::zeros(stored.shape(), dtype));
    gg::load_weights(graph, path);
    CHECK(have_same_bits(weight.value(), stored.cast(dtype)));
    gg::save_safetensors({{"w", stored}}, path, {.float_type = dtype});
    CHECK(have_same_bits(gg::load_safetensors(path).at("w"), stored.cast(dtype)));
  };
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Tensor all_values = Tensor::uninitialized({1 << 16}, dtype);
    std::vector<std::uint16_t> patterns(1 << 16);
    std::iota(patterns.begin(), patterns.end(), 0);
    std::memcpy(all_values.mutable_data(), patterns.data(), all_values.byte_count());
    check_conversion(all_values, DType::f32);
    check_conversion(all_values, DType::f64);

    // Every value, the midpoint to the next, and the neighbors of that midpoint.
    const std::vector<float> values = all_values.to_vector<float>();
    std::vector<float> inputs = values;
    for (std::size_t i = 0; i + 1 < values.size(); ++i) {
      const float midpoint = std::midpoint(values[i], values[i + 1]);
      if (!std::isfinite(midpoint)) continue;
      inputs.insert(inputs.end(), {midpoint, std::nextafter(midpoint, 0.0F),
                                   std::nextafter(midpoint, 2 * midpoint)});
    }
    check_conversion(Tensor::from(inputs), dtype);
  }
  check_conversion(f64({65519, -inf, 0.1}), DType::f16);
  check_conversion(f32({3, 1e-7}).cast(DType::bf16), DType::f16);
}

TEST_CASE("a mapping renames and transposes weights of any size") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  for (const gg::Shape& shape : {gg::Shape{3, 2}, gg::Shape{0, 2}, gg::Shape{131, 1031}}) {
    for (const DType stored_dtype : {DType::f32, DType::bf16}) {
      const Tensor stored = make_random_tensor(shape, 1, stored_dtype);
      gg::save_safetensors({{"model.w", stored}}, path);
      Graph graph;
      const Variable weight = graph.parameter("w", Tensor::zeros({shape[1], shape[0]}));
      graph.state("cache", f32({1}));
      const auto mapping = [](const std::string& name) {
        return name == "cache" ? gg::StoredWeight{} : gg::StoredWeight{"model." + name, true};
      };
      CHECK(gg::load_weights(graph, path, {.mapping = mapping}).size() == 1);
      CHECK(have_same_bits(weight.value(), transpose_matrix(stored).cast(DType::f32)));
      gg::save_weights(graph, directory / "b", {.mapping = mapping, .float_type = stored_dtype});
      CHECK(read_file(directory / "b") == read_file(path));
      check_error(ErrorCode::shape_mismatch, {"cache", "not a matrix"},
                  [&] { gg::save_weights(graph, path, {.mapping = map_to_transpose}); });
    }
  }
}

TEST_CASE("one error lists all mismatches, and no weight has changed") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  Graph graph;
  for (const char* name : {"good", "absent1", "absent2", "long", "integer"})
    graph.parameter(name, f32({1}));
  graph.parameter("large", f32({1}).cast(DType::f16));
  graph.constant(i64({0, 1})).named("same_ids");
  graph.constant(i64({0, 1})).named("other_ids");
  gg::save_safetensors({{"good", f32({2})},
                        {"long", f32({2, 2})},
                        {"integer", i64({2})},
                        {"large", f32({1e5})},
                        {"same_ids", i64({0, 1})},
                        {"other_ids", i64({1, 0})},
                        {"extra1", f32({2})},
                        {"extra2", f32({2})},
                        {"norm.num_batches_tracked", i64({2})}},
                       path);
  check_error(ErrorCode::not_found,
              {"Missing (2): 'absent1'; 'absent2'", "Unexpected (2): 'extra1'; 'extra2'",
               "'long' is [2], expected [1]", "'integer' is i64, expected f32", "Wrong values (2)",
               "'large' has the value 100000, which overflows f16", "'other_ids' differs"},
              [&] { gg::load_weights(graph, path); });
  for (const Variable& parameter : graph.parameters()) CHECK(parameter.value().item<double>() == 1);

  write_file(path, make_file_bytes(R"({"good":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},)"
                                   R"("q":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[4,5]}})",
                                   std::string("\0\0\0\x40q", 5)));
  check_error(ErrorCode::dtype_mismatch, {"'q'", "F8_E4M3"}, [&] { gg::load_safetensors(path); });
  const Variables loaded =
      gg::load_weights(graph, path, {.allow_unexpected = {"q*"}, .allow_missing = {"*"}});
  REQUIRE(loaded.size() == 1);
  check_close(loaded[0].value(), f32({2}));
}

TEST_CASE("tied weights load from any of their names, and are saved once") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  Graph graph;
  const Variable table = graph.parameter("table", f32({0, 0}, {{1, 2}}));
  table.named("head");
  const auto add_alias = [](const std::string& name) {
    return gg::StoredWeight{.name = name, .aliases = {"model." + name}};
  };
  double next_value = 0;
  for (const std::vector<std::string>& names :
       {std::vector<std::string>{"head"}, {"model.table"}, {"table", "head"}, {"kept"}}) {
    const Tensor value = Tensor::full({1, 2}, ++next_value);
    gg::NamedTensors tensors;
    for (const std::string& name : names) tensors[name] = value;
    gg::save_safetensors(tensors, path, {.metadata = {{"table", "kept"}}});
    gg::load_weights(graph, path, {.mapping = add_alias});
    check_close(table.value(), value);
  }
  gg::save_safetensors({{"table", Tensor::ones({1, 2})}, {"head", Tensor::zeros({1, 2})}}, path);
  check_error(ErrorCode::invalid_argument, {"'head' differs from 'table'"},
              [&] { gg::load_weights(graph, path); });

  const Variable copy = graph.parameter("copy", f32({0, 0}, {{2, 1}}));
  const auto tie = [](const std::string& name) {
    return gg::StoredWeight{"table", name == "copy"};
  };
  check_error(ErrorCode::invalid_argument, {"'table' and 'copy' both map to 'table'"},
              [&] { gg::save_weights(graph, path, {.mapping = tie}); });
  gg::save_safetensors({{"table", f32({5, 6}, {{1, 2}})}}, path);
  gg::load_weights(graph, path, {.mapping = tie});
  check_close(copy.value(), f32({5, 6}, {{2, 1}}));
  gg::save_weights(graph, directory / "b", {.mapping = tie});
  CHECK(read_file(directory / "b") == read_file(path));
}

TEST_CASE("weights include running statistics but no optimizer state, and plans see a load") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {8, 64});
  const Variable y = gg::layers::batch_norm("norm", gg::layers::dense("fc", x, 64));
  const gg::Feeds feeds{{x, make_random_tensor({8, 64}, 1, DType::f32)}};
  gg::Trainer trainer(gg::sum(gg::exp(y)), gg::Adam{.learning_rate = 0.1});
  const gg::Executor executor(graph);
  trainer.step(feeds);
  gg::save_weights(graph, path);
  CHECK(gg::load_safetensors_header(path).types.size() == 6);
  const Tensor saved_output = executor.run({y}, feeds)[0];
  trainer.step(feeds);
  CHECK(!have_same_bits(executor.run({y}, feeds)[0], saved_output));
  gg::load_weights(graph, path);
  CHECK(have_same_bits(executor.run({y}, feeds)[0], saved_output));

  CHECK(gg::match_weights(graph, {"*/bias", "norm*"}).size() == 3);
  check_error(ErrorCode::not_found, {"'fc' matches no weight"},
              [&] { gg::match_weights(graph, {"fc"}); });
}

TEST_CASE("loading and saving make no second copy of a weight") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "a.safetensors";
  const auto get_peak_kibibytes = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  Graph graph;
  graph.parameter("w", Tensor::ones({4096, 4096}));
  const auto initial_peak = get_peak_kibibytes();
  gg::save_weights(graph, path, {.mapping = map_to_transpose, .float_type = DType::bf16});
  gg::load_weights(graph, path, {.mapping = map_to_transpose});
  // The weight has 64 MiB, and the file 32 MiB.
  CHECK(get_peak_kibibytes() - initial_peak < 24 << 10);
}

}  // namespace
