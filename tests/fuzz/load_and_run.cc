#include "load_and_run.h"

#include <gradgraph/onnx.h>
#include <gradgraph/tensorflow.h>

namespace fuzz {
namespace {

using namespace gradgraph;

constexpr std::int64_t max_run_elements = 1 << 16;
constexpr std::int64_t max_arena_bytes = 4 << 20;

/// Reads a number as mixed-radix digits.
class Choices {
 public:
  explicit Choices(std::uint32_t number) : remaining_digits_(number) {}
  std::uint32_t draw_below(std::uint32_t count) {
    return std::exchange(remaining_digits_, remaining_digits_ / count) % count;
  }

 private:
  std::uint32_t remaining_digits_;
};

/// A parameter for each tensor, loaded with transposition and conversion where those apply.
Graph load_safetensors_as_graph(const std::filesystem::path& file) {
  Graph graph;
  std::map<std::string, StoredWeight> stored_weights;
  for (const auto& [name, tensor] : load_safetensors(file)) {
    const std::string parameter_name = "p" + std::to_string(stored_weights.size());
    const Shape& shape = tensor.shape();
    const bool is_transposed = shape.rank() == 2;
    const Variable parameter = graph.state(
        parameter_name, Tensor::zeros(is_transposed ? Shape{shape[1], shape[0]} : shape,
                                      is_floating(tensor.dtype()) ? DType::f32 : tensor.dtype()));
    cast(parameter, DType::f64);
    stored_weights[parameter_name] = StoredWeight{name, is_transposed};
  }
  load_weights(graph, file,
               {.mapping = [&](const std::string& name) { return stored_weights.at(name); }});
  return graph;
}

NamedTensors load_arrays(const std::filesystem::path& file) {
  if (file.extension() == ".npz") return load_npz(file);
  if (file.extension() == ".npy") return {{"", load_npy(file)}};
  const DType dtype = dtype_traits[std::filesystem::file_size(file) % dtype_traits.size()].dtype;
  return {{"", load_csv(file, {.dtype = dtype})}};
}

Graph load_by_extension(const std::filesystem::path& file) {
  if (file.extension() == ".onnx") return load_onnx(file);
  if (file.extension() == ".pb") return load_tensorflow(file);
  if (file.extension() == ".safetensors") return load_safetensors_as_graph(file);
  if (file.extension() == ".gg" || file.extension() == ".txtpb") return load(file);
  Graph graph;
  for (const auto& [name, array] : load_arrays(file)) cast(graph.constant(array), DType::f32);
  return graph;
}

/// The declared outputs, and the results that nothing reads.
Variables get_fetches(const Graph& graph) {
  const Variables variables = graph.variables();
  std::vector<bool> is_read(variables.size());
  Variables fetches = graph.outputs();
  for (const Variable& output : fetches) is_read[output.index()] = true;
  for (auto i = std::ssize(variables) - 1; i >= 0; --i) {
    const std::optional<Node> node = variables[i].producer();
    if (!node) continue;
    std::ranges::copy_if(node->outputs, std::back_inserter(fetches),
                         [&](const Variable& output) { return !is_read[output.index()]; });
    i = node->outputs[0].index();
    for (const Variable& input : node->inputs) is_read[input.index()] = true;
  }
  return fetches;
}

void add_gradients(const Graph& graph, Variables& fetches) {
  Variables sources = graph.placeholders();
  std::ranges::copy(graph.parameters(), std::back_inserter(sources));
  std::erase_if(sources, [](const Variable& x) { return !is_floating(x.dtype()); });
  if (fetches.empty() || !is_floating(fetches[0].dtype())) return;
  std::ranges::copy(gradients(sum(fetches[0]), sources), std::back_inserter(fetches));
}

bool is_large(const Variable& variable) {
  return variable.shape().is_known() && variable.shape().element_count() > max_run_elements;
}

/// A large placeholder is left out, which a plan that needs it refuses.
Feeds make_feeds(const Graph& graph, std::int64_t open_size) {
  Feeds feeds;
  for (const Variable& placeholder : graph.placeholders()) {
    std::vector<Dim> dims =
        placeholder.shape().has_rank() ? placeholder.shape().dims() : std::vector<Dim>(2);
    std::ranges::replace_if(dims, std::not_fn(&Dim::is_known), open_size);
    if (Shape(dims).element_count() > max_run_elements) continue;
    const Tensor values = init::uniform(0, 2)({DType::f32, dims}, feeds.size());
    feeds.push_back({placeholder, values.cast(placeholder.dtype())});
  }
  return feeds;
}

}  // namespace

void load_and_run(const std::filesystem::path& file, std::uint32_t choice,
                  const std::function<void(Stage)>& enter_stage) {
  Choices choices(choice);
  bool is_loaded = false;
  try {
    enter_stage(Stage::loading);
    const Graph graph = load_by_extension(file);
    is_loaded = true;

    enter_stage(Stage::planning);
    Variables fetches = get_fetches(graph);
    if (choices.draw_below(4) == 1) add_gradients(graph, fetches);
    constexpr std::array open_sizes{2, 3, 1, 0};
    const Feeds feeds = make_feeds(graph, open_sizes.at(choices.draw_below(open_sizes.size())));
    const Executor executor(graph, {.threads = 1,
                                    .optimize = choices.draw_below(4) != 1,
                                    .check_memory = choices.draw_below(2) == 0});
    const RunOptions options{.mode = choices.draw_below(2) == 1 ? Mode::training : Mode::inference};
    if (executor.plan(fetches, feeds, options).arena_bytes > max_arena_bytes ||
        std::ranges::any_of(graph.variables(), is_large))
      return;

    enter_stage(Stage::running);
    const CancelScope timeout({.seconds = 0.5});
    executor.run(fetches, feeds, options);
    enter_stage(Stage::done);
  } catch (const Error& error) {
    const bool names_file = std::string_view(error.what()).find(file.string()) != std::string::npos;
    if (error.code() == ErrorCode::internal ||
        (!is_loaded && (error.code() == ErrorCode::out_of_memory || !names_file)))
      throw;
  }
}

}  // namespace fuzz
