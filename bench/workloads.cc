#include "workloads.h"

namespace bench {
namespace {

namespace gg = gradgraph;
using gg::Variable;

class Model {
 public:
  explicit Model(Problem& problem) : problem_(problem) {
    for (auto& [name, value] : problem.params) graph_.parameter(name, std::move(value));
    for (const auto& [name, value] : problem.batch)
      feeds_.push_back({graph_.placeholder("batch/" + name, value.dtype(), value.shape()), value});
  }

  Variable operator[](const std::string& parameter) const { return graph_[parameter]; }
  bool has(const std::string& parameter) const { return graph_.contains(parameter); }
  Variable input(const std::string& name) const { return graph_["batch/" + name]; }
  std::int64_t setting(const std::string& name) const {
    return problem_.settings.at(name).item<std::int64_t>();
  }
  double learning_rate() const { return problem_.settings.at("learning_rate").item<double>(); }
  const gg::Feeds& feeds() const { return feeds_; }

  Variable dense(const std::string& name, const Variable& x) const {
    return gg::matmul(x, graph_[name + "_w"]) + graph_[name + "_b"];
  }

  /// The dense layers l0, l1, ..., with the activation between them.
  Variable stack(Variable x, Variable (*activation)(const gg::Input&)) const {
    x = dense("l0", x);
    for (int i = 1; has("l" + std::to_string(i) + "_w"); ++i)
      x = dense("l" + std::to_string(i), activation(x));
    return x;
  }

 private:
  const Problem& problem_;
  gg::Graph graph_;
  gg::Feeds feeds_;
};

Variable tiny_mlp(const Model& model) {
  return gg::mean_squared_error(model.stack(model.input("x"), gg::tanh), model.input("y"));
}

Variable mlp(const Model& model) {
  return gg::softmax_cross_entropy(model.stack(model.input("x"), gg::relu), model.input("y"));
}

Variable cnn(const Model& model) {
  Variable x = model.input("x");
  for (const std::string name : {"c1", "c2"})
    x = gg::max_pool(gg::relu(gg::conv(x, model[name], model[name + "_b"], {.padding = 1})));
  return gg::softmax_cross_entropy(
      model.stack(gg::flatten(gg::transpose(x, {0, 2, 3, 1})), gg::relu), model.input("y"));
}

Variable resnet(const Model& model) {
  const auto conv_norm = [&](const std::string& name, const Variable& x, int stride) {
    return gg::batch_norm(gg::conv(x, model[name], {.stride = stride, .padding = 1}),
                          model[name + "_g"], model[name + "_b"]);
  };
  const auto block_name = [](int stage, int block) {
    return "s" + std::to_string(stage) + "b" + std::to_string(block);
  };
  Variable x = gg::relu(conv_norm("stem", model.input("x"), 1));
  for (int stage = 0; model.has(block_name(stage, 0) + "a"); ++stage) {
    for (int block = 0; model.has(block_name(stage, block) + "a"); ++block) {
      const std::string name = block_name(stage, block);
      const bool shrinks = model.has(name + "p");
      const Variable y =
          conv_norm(name + "z", gg::relu(conv_norm(name + "a", x, shrinks ? 2 : 1)), 1);
      x = gg::relu(y + (shrinks ? gg::conv(x, model[name + "p"], {.stride = 2}) : x));
    }
  }
  return gg::softmax_cross_entropy(model.dense("head", gg::mean(x, {2, 3})), model.input("y"));
}

Variable gpt(const Model& model) {
  const auto norm = [&](const std::string& name, const Variable& x) {
    return gg::layer_norm(x, model[name + "_g"], model[name + "_b"]);
  };
  Variable x = gg::embedding(model["tok"], model.input("x")) + model["pos"];
  const gg::Shape shape = x.shape();
  for (int layer = 0; model.has("qkv" + std::to_string(layer) + "_w"); ++layer) {
    const std::string i = std::to_string(layer);
    const Variable projected = model.dense("qkv" + i, norm("n" + i + "a", x));
    gg::Variables qkv = gg::split(projected, 3, -1);
    for (Variable& part : qkv)
      part = gg::transpose(gg::reshape(part, {shape[0], shape[1], model.setting("heads"), -1}),
                           {0, 2, 1, 3});
    const Variable attended = gg::attention(qkv[0], qkv[1], qkv[2], {.causal = true});
    x += model.dense("out" + i, gg::reshape(gg::transpose(attended, {0, 2, 1, 3}), shape));
    x += model.dense("down" + i, gg::gelu(model.dense("up" + i, norm("n" + i + "m", x))));
  }
  return gg::softmax_cross_entropy(model.dense("head", norm("final", x)), model.input("y"));
}

Variable lstm(const Model& model) {
  const Variable last = gg::lstm(model.input("x"), model["wx"], model["wh"], model["b"]).hidden;
  return gg::softmax_cross_entropy(model.dense("head", last), model.input("y"));
}

Variable pinn(const Model& model) {
  const Variable points = model.input("xt");
  const Variable u = gg::select(model.stack(points, gg::tanh), 1, 0);
  const Variable first = gg::gradients(u, {points})[0];
  const Variable u_x = gg::select(first, 1, 0);
  const Variable u_xx = gg::select(gg::gradients(u_x, {points})[0], 1, 0);
  return gg::mean(gg::square(gg::select(first, 1, 1) + u * u_x - 0.01 * u_xx));
}

Variable factorization(const Model& model) {
  const Variable score = gg::sum(gg::embedding(model["users"], model.input("u")) *
                                     gg::embedding(model["items"], model.input("i")),
                                 1);
  return gg::mean_squared_error(score, model.input("r"));
}

Variable mixture(const Model& model) {
  const Variable z =
      (gg::expand_dims(model.input("x"), 1) - model["mean"]) * gg::exp(-model["log_std"]);
  const Variable log_weight = model["logit"] - gg::logsumexp(model["logit"]);
  return -gg::mean(gg::logsumexp(log_weight - model["log_std"] - 0.5 * z * z, 1));
}

Variable pendulum(const Model& model) {
  const auto advance = [&](const gg::Variables& state, const gg::Variables&) {
    const Variable speed =
        state[1] - 0.01 * (model["gravity"] * gg::sin(state[0]) + model["drag"] * state[1]);
    return gg::ScanResult{.carries = {state[0] + 0.01 * speed, speed}};
  };
  const gg::Variables last = gg::scan(advance, {model.input("angle"), model.input("speed")}, {},
                                      {.length = model.setting("steps")})
                                 .carries;
  return gg::mean(gg::square(last[0]) + gg::square(last[1]));
}

template <class Optimizer>
Training train(Variable (*loss)(const Model&), Problem& problem,
               const gg::ExecutorOptions& options) {
  const Model model(problem);
  return {gg::Trainer(loss(model), Optimizer{.learning_rate = model.learning_rate()},
                      {.executor = options}),
          model.feeds()};
}

Arrays read_arrays(const std::filesystem::path& directory) {
  Arrays arrays;
  for (const auto& entry : std::filesystem::directory_iterator(directory))
    arrays[entry.path().stem()] = gg::load_npy(entry.path());
  return arrays;
}

}  // namespace

Problem read_problem(const std::filesystem::path& directory) {
  Problem problem{read_arrays(directory / "params"), read_arrays(directory / "batch"),
                  read_arrays(directory / "settings")};
  for (auto& [name, value] : problem.params) {
    if (name.ends_with("_w") || name == "wx" || name == "wh")
      value = gg::eval(gg::transpose(gg::Graph().constant(value)));
  }
  return problem;
}

Training build_workload(const std::string& name, Problem problem,
                        const gg::ExecutorOptions& options) {
  if (name == "tiny_mlp") return train<gg::Adam>(tiny_mlp, problem, options);
  if (name == "mlp") return train<gg::Adam>(mlp, problem, options);
  if (name == "cnn") return train<gg::Adam>(cnn, problem, options);
  if (name == "resnet") return train<gg::Momentum>(resnet, problem, options);
  if (name == "gpt") return train<gg::Adam>(gpt, problem, options);
  if (name == "lstm") return train<gg::Adam>(lstm, problem, options);
  if (name == "pinn") return train<gg::Adam>(pinn, problem, options);
  if (name == "factorization") return train<gg::Sgd>(factorization, problem, options);
  if (name == "mixture") return train<gg::Sgd>(mixture, problem, options);
  if (name == "pendulum") return train<gg::Sgd>(pendulum, problem, options);
  throw std::runtime_error("there is no workload named " + name);
}

}  // namespace bench
