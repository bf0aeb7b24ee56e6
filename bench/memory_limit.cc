// Prints what a training step costs in time under decreasing memory limits.

#include <absl/strings/str_format.h>

#include <iostream>

#include "deep_models.h"
#include "timing.h"

namespace {

namespace gg = gradgraph;

void print_costs(std::string_view name, const gg::Variable& loss, const gg::Feeds& feeds,
                 const std::vector<double>& limit_fractions) {
  gg::Trainer unlimited(loss, gg::Adam{.learning_rate = 1e-5});
  const auto unlimited_bytes = static_cast<double>(unlimited.plan(feeds).arena_bytes);
  double weights = 0;
  for (const gg::Variable& weight : loss.graph().parameters())
    weights += weight.is_trainable() ? static_cast<double>(weight.value().byte_count()) : 0;
  absl::PrintF("%s: %.1f MB of weights, and %.1f MB for a step\n", name, weights / 1e6,
               unlimited_bytes / 1e6);
  for (const double limit_fraction : limit_fractions) {
    const bench::Stopwatch planning;
    gg::Trainer limited(loss, gg::Adam{.learning_rate = 1e-5},
                        {.executor = {.memory_limit = static_cast<std::int64_t>(unlimited_bytes *
                                                                                limit_fraction)}});
    try {
      const auto bytes = static_cast<double>(limited.plan(feeds).arena_bytes);
      const double planned = planning.seconds();
      const double before = bench::measure_seconds_per_call([&] { unlimited.step(feeds); });
      const double after = bench::measure_seconds_per_call([&] { limited.step(feeds); });
      absl::PrintF("  %.1f MB (%.1f%%): %.0f ms for %.0f (%+.0f%%), planned in %.1f s\n",
                   bytes / 1e6, 100 * bytes / unlimited_bytes, after * 1e3, before * 1e3,
                   100 * (after / before - 1), planned);
    } catch (const gg::Error& error) {
      std::cout << "  " << error.what() << '\n';
    }
  }
}

}  // namespace

int main() try {
  for (const auto& [width, limit_fractions] :
       {std::pair(256, std::vector{1.0 / 3, 0.2, 1e-6}), {128, {0.45, 1e-6}}}) {
    const gg::Variable ids = gg::Graph().placeholder("ids", gg::DType::i64, {"batch", "time"});
    const gg::Tensor text = gg::init::uniform(0, 64)({gg::DType::i64, {16, 128}}, 1);
    print_costs("24-layer transformer of width " + std::to_string(width),
                bench::transformer_loss(ids, ids, 24, width), {{ids, text}}, limit_fractions);
  }

  const gg::Variable x = gg::Graph().placeholder("x", gg::DType::f32, {"time", 16, 8});
  const gg::Tensor signal = gg::init::normal()({gg::DType::f32, {10'000, 16, 8}}, 1);
  print_costs("LSTM over 10,000 steps", bench::sequence_loss(x, 64), {{x, signal}}, {0.03, 1e-6});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
