// A run that is interrupted anywhere, even by SIGKILL, resumes to an identical file.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "references.h"

using gg::Progress;

namespace {

Graph make_stochastic_model(std::int64_t padding_size = 1) {
  Graph graph(7);
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 4, 2});
  const Variable y = graph.placeholder("y", DType::i64, {"batch"});
  const Variable features = gg::layers::lstm("memory", x, 3).hidden;
  const Variable hidden = gg::layers::dropout(gg::layers::batch_norm("norm", features), 0.25);
  const Variable logits = gg::layers::dense("logits", hidden, 2);
  gg::softmax_cross_entropy(logits, y).named("loss");
  gg::metrics::accuracy(logits, y).named("accuracy");
  graph.state("padding", Tensor::zeros({padding_size}));
  return graph;
}

gg::Trainer make_trainer(const Graph& graph) {
  const gg::Schedule rate =
      gg::schedule::warm_up(3, gg::schedule::by_epoch(gg::schedule::exponential(0.5, 0.9)));
  return {graph["loss"],
          gg::AdamW{rate},
          {.executor = {.threads = 1}, .clip_norm = 1, .accumulate = 2}};
}

/// Five batches an epoch. The validation labels are the opposite ones, so it stops early.
void fit_model(gg::Trainer trainer, const Graph& graph, std::vector<gg::Listener> listeners = {}) {
  const Tensor x = make_random_tensor({22, 4, 2}, 1, DType::f32);
  const Variable last = gg::select(gg::flatten(Graph().constant(x)), 1, 7);
  const auto labeled = [&](const Variable& label) {
    return gg::Dataset{{graph["x"], x}, {graph["y"], gg::eval(gg::cast(label, DType::i64))}};
  };
  trainer.fit(labeled(last > 0), {.batch_size = 5,
                                  .until_epoch = 20,
                                  .validation = labeled(last < 0),
                                  .metrics = {graph["accuracy"]},
                                  .early_stopping = gg::EarlyStopping{.patience = 3},
                                  .listeners = std::move(listeners),
                                  .progress = Progress::silent});
}

}  // namespace

TEST_CASE("a run that is saved at any point and resumed ends in the same file") {
  const Graph uninterrupted = make_stochastic_model();
  std::vector<Graph> saved;
  const auto save = [&](const gg::FitStatus& status) {
    saved.push_back(save_and_load(
        status.graph, saved.size() % 4 == 0 ? gg::FileFormat::text : gg::FileFormat::binary));
  };
  fit_model(make_trainer(uninterrupted), uninterrupted,
            {{.after_batch = save, .after_epoch = save}});
  const gg::History history = gg::Trainer::resume(uninterrupted).history();
  CHECK(history.best_epoch == std::ssize(history.losses) - 3);
  CHECK(saved.size() == 6 * history.losses.size());

  const std::string expected = serialize_graph(uninterrupted);
  for (std::size_t i = 0; i < saved.size(); ++i) {
    CAPTURE(i);
    fit_model(i % 5 % 2 == 0 ? make_trainer(saved[i]) : gg::Trainer::resume(saved[i], "", {1}),
              saved[i]);
    CHECK((serialize_graph(saved[i]) == expected));
  }

  // The same with a stop after every batch, and nothing saved.
  const Graph interrupted = make_stochastic_model();
  for (std::size_t i = 0; i <= 5 * history.losses.size(); ++i)
    fit_model(make_trainer(interrupted), interrupted, {{.after_batch = &gg::FitStatus::stop}});
  CHECK((serialize_graph(interrupted) == expected));
}

TEST_CASE("a process that is killed while it saves leaves a checkpoint that resumes exactly") {
  constexpr std::int64_t padding_size = 1 << 20;
  const TemporaryDirectory directory;
  const gg::Listener checkpoint_listener =
      gg::checkpoints(directory / "run", {.every_batches = 1, .keep = 2});
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    // The limit on a file's size kills it in the middle of the ninth save.
    const auto limit_file_size = [](const gg::FitStatus& status) {
      const rlimit none{0, 0};
      const rlimit half{2 * padding_size, 2 * padding_size};
      ::setrlimit(RLIMIT_CORE, &none);
      if (status.epoch == 2 && status.batch == 3) ::setrlimit(RLIMIT_FSIZE, &half);
    };
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    const Graph graph = make_stochastic_model(padding_size);
    try {
      fit_model(make_trainer(graph), graph,
                {{.after_batch = limit_file_size}, checkpoint_listener});
    } catch (...) {
      std::_Exit(2);
    }
    std::_Exit(1);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  REQUIRE(WIFSIGNALED(status));
  CHECK(WTERMSIG(status) == SIGKILL);

  const std::filesystem::path latest = gg::latest_checkpoint(directory / "run").value_or("");
  CHECK(latest.filename() == "checkpoint-000008.gg");
  const Graph resumed = gg::load(latest);
  fit_model(gg::Trainer::resume(resumed, "", {.threads = 1}), resumed);
  const Graph uninterrupted = make_stochastic_model(padding_size);
  fit_model(make_trainer(uninterrupted), uninterrupted);
  CHECK((serialize_graph(resumed) == serialize_graph(uninterrupted)));
}
