// The image example, on files that Pillow wrote.
#include <gradgraph/onnx.h>

#include <sstream>

#include "../support.h"
#include "examples/image_classifier/finetune.h"
#include "examples/image_classifier/jpeg.h"

namespace fs = std::filesystem;

namespace {

fs::path get_fixture(const std::string& name) {
  return SOURCE_DIRECTORY "/tests/image_classifier/fixtures/" + name + ".jpg";
}

/// The colors at the centers of the four quadrants.
Tensor read_quadrants(const std::string& name, int min_side, int expected_width) {
  const image_classifier::Image image = image_classifier::read_jpeg(get_fixture(name), min_side);
  REQUIRE((image.width == expected_width && image.height == expected_width * 2 / 3));
  Numbers colors;
  for (const int row : {image.height / 4, image.height * 3 / 4}) {
    for (const int column : {image.width / 4, image.width * 3 / 4})
      std::copy_n(&image.pixels[3 * (row * image.width + column)], 3, std::back_inserter(colors));
  }
  return f64(colors);
}

}  // namespace

TEST_CASE("the image example decodes a JPEG file as a viewer shows it") {
  const Tensor expected = f64({200, 0, 0, 0, 200, 0, 0, 0, 200, 200, 200, 100});
  std::vector<std::string> names{"progressive", "cmyk"};
  for (int orientation = 1; orientation <= 8; ++orientation)
    names.push_back("orientation_" + std::to_string(orientation));
  for (const std::string& name : names) {
    INFO(name);
    check_close(read_quadrants(name, 32, 48), expected, {.absolute = 12});
  }
  check_close(read_quadrants("orientation_6", 16, 24), expected, {.absolute = 12});
  // Luma is 0.299 R + 0.587 G + 0.114 B.
  check_close(read_quadrants("gray", 32, 48),
              f64({60, 60, 60, 117, 117, 117, 23, 23, 23, 189, 189, 189}), {.absolute = 3});
}

TEST_CASE("the image example fine-tunes on a directory with stray files") {
  const TemporaryDirectory directory;
  for (const char* name : {"color/nested", "gray", "empty", ".cache"})
    fs::create_directories(directory / "images" / name);
  for (int i = 0; i < 10; ++i) {
    const std::string name = std::to_string(i) + (i % 2 == 0 ? ".JPG" : ".jpeg");
    fs::copy_file(get_fixture(i < 5 ? "cmyk" : "orientation_6"),
                  directory / (i < 5 ? "images/color" : "images/color/nested") / name);
    fs::copy_file(get_fixture("gray"), directory / "images/gray" / name);
  }
  const std::string bytes = read_file(get_fixture("gray"));
  write_file(directory / "images/gray/truncated.jpg", bytes.substr(0, bytes.size() - 30));
  write_file(directory / "images/.cache/a.jpg", bytes);
  for (const char* name : {"README", "gray/Thumbs.db", "gray/._0.JPG", "gray/text.jpg"})
    write_file(directory / "images" / name, "not an image");

  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 3, 8, 8});
  const Variable features = gg::mean(gg::relu(gg::layers::conv("conv", x, 32)), {2, 3});
  graph.set_outputs({gg::layers::dense("logits", features, 7)});
  gg::save_onnx(graph, directory / "pretrained.onnx");
  std::ostringstream log;
  const gg::metrics::Classification result =
      image_classifier::finetune({.model = directory / "pretrained.onnx",
                                  .image_directory = directory / "images",
                                  .output_directory = directory / "tuned",
                                  .head_epochs = 10,
                                  .epochs = 10,
                                  .batch_size = 4,
                                  .learning_rate = 0.02,
                                  .validation_fraction = 0.4},
                                 log);
  INFO(log.str());
  CHECK(result.accuracy == 1);
  for (const char* phrase : {"truncated.jpg", "text.jpg", "empty', which", "skipped 2 files",
                             "12 images to train on and 8"})
    CHECK(log.str().find(phrase) != std::string::npos);
  CHECK(read_file(directory / "tuned/classes.txt") == "color\ngray\n");

  const Graph tuned = gg::load_onnx(directory / "tuned/model.onnx");
  const image_classifier::ImageDirectory samples{
      {}, {get_fixture("gray"), get_fixture("progressive")}, {}};
  const Tensor images = image_classifier::load_images(samples, gg::Integers{0, 1}, 8, {});
  check_value(gg::argmax(tuned.outputs()[0]), i64({1, 0}), {{tuned["x"], images}});
  // The first pixel of the second image has a red of 200.
  check_close(images.reshaped({2 * 3 * 64}).rows(3 * 64, 3 * 64 + 1),
              f64({(200.0 / 255 - 0.485) / 0.229}), {.absolute = 0.2});
}
