// What a fragment in the manual may use without declaring it. Nothing here is defined, since the
// fragments are only compiled.
#pragma once

#include <gradgraph/gradgraph.h>

#include <fstream>
#include <iostream>

namespace gg = gradgraph;

namespace assumed {

extern gg::Graph graph;
extern gg::Variable a, b, w, x, y, logits, loss;
extern gg::Variable initial, sequence, real, fake, critic_loss, generator_loss;
extern gg::Tensor images, labels, batch, batch_labels, inputs, targets, predictions, matrix;
extern gg::Feeds feeds;
extern gg::Dataset data, train, validation, test;
extern gg::Executor executor;
extern gg::Trainer trainer;
extern gg::metrics::Classification result;
extern std::vector<std::string> class_names;
extern std::int64_t example_count;

gg::Graph build_model();
gg::Variable critic(const gg::Variable& x);
gg::Tensor read_images(std::span<const std::int64_t> examples, std::uint64_t seed);
gg::Tensor read_labels(std::span<const std::int64_t> examples);

}  // namespace assumed
