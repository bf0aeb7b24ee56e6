// The listener that writes event files. tests/interop/tensorboard_events.py reads them with
// TensorBoard.

#include <bit>

#include "../support.h"

namespace {

namespace fs = std::filesystem;

std::vector<std::string> read_event_files(const fs::path& directory) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (entry.path().filename().string().starts_with("events.out.tfevents."))
      files.push_back(read_file(entry.path()));
  }
  return files;
}

/// Protobuf's encoding of a summary value: field 1 is the tag, and field 2 is a float.
std::string encode_scalar(const std::string& tag, float value) {
  const auto bytes = std::bit_cast<std::array<char, 4>>(value);
  return std::string{'\x0a', static_cast<char>(tag.size())} + tag + '\x15' +
         std::string(bytes.begin(), bytes.end());
}

TEST_CASE("the TensorBoard listener has written each scalar when its callback returns") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable w = graph.parameter("w", Tensor::scalar(9.0F));
  gg::Trainer trainer(gg::mean(w * x), gg::Sgd{1}, {.accumulate = 2});
  const gg::Dataset data{{x, Tensor::ones({4})}};
  const TemporaryDirectory temporary;
  const fs::path directory = temporary / "logs" / "run";
  const gg::Listener listener = gg::tensorboard(directory, {.every_steps = 2});
  trainer.fit(data, {.epochs = 2,
                     .batch_size = 1,
                     .validation = data,
                     .listeners = {listener},
                     .progress = gg::Progress::silent});

  // The four updates see w = 9, 8, 7 and 6.
  const std::vector<std::string> epochs = read_event_files(directory);
  REQUIRE(epochs.size() == 1);
  for (const std::string& scalar : {encode_scalar("loss", 8.5), encode_scalar("loss", 6.5),
                                    encode_scalar("validation_loss", 5)})
    CHECK(epochs[0].find(scalar) != std::string::npos);
  const std::string steps = read_event_files(directory / "steps").at(0);
  for (const float loss : {9.0F, 8.0F, 7.0F, 6.0F})
    CHECK((steps.find(encode_scalar("step_loss", loss)) != std::string::npos) ==
          (loss == 8 || loss == 6));
}

TEST_CASE("only rank 0 writes event files, and an unusable directory is an error") {
  const TemporaryDirectory temporary;
  const gg::Listener listener = gg::tensorboard(temporary / "run", {.every_steps = 1});
  gg::FitStatus status{
      .graph = Graph(), .epoch = 1, .rank = 1, .steps_done = 1, .has_updated = true};
  listener.after_batch(status);
  listener.after_epoch(status);
  CHECK(fs::is_empty(temporary / "run"));

  write_file(temporary / "file", "text");
  check_error(gg::ErrorCode::io, {"cannot create"}, [&] { gg::tensorboard(temporary / "file"); });
  check_error(gg::ErrorCode::invalid_argument, {"every_steps"},
              [&] { gg::tensorboard(temporary / "run", {.every_steps = -1}); });
}

}  // namespace
