// The gradgraph command, as a process.

#include <sys/wait.h>

#include <csignal>

#include "workspace.h"

namespace {

TEST_CASE("the command runs, differentiates, checks, converts and inspects") {
  Workspace workspace;
  workspace.check_succeeds("gg run m.gg --input x=x.npy --output y=a=b.npy --output w=w.npy");
  check_close(workspace.read_array("a=b.npy"), f32({1, 1, 2}));
  check_close(workspace.read_array("w.npy"), f32({1, 1}));
  workspace.check_succeeds("gg run $data m.gg", "loss: f32[] {2}");
  workspace.check_succeeds(
      "gg grad m.gg --loss y --input x=x.npy --wrt w=dw.npy && gg grad m.gg --loss loss $data "
      "--wrt y=dy.npy");
  check_close(workspace.read_array("dw.npy"), f32({2, 2}));
  check_close(workspace.read_array("dy.npy"), f32({-2.0 / 3, 4.0 / 3, 2.0 / 3}));
  workspace.check_succeeds("gg check m.gg --loss loss $data", "passed");
  workspace.check_succeeds(
      "gg convert m.gg m.onnx --keep y && gg convert m.onnx m.txtpb && gg run m.txtpb --input "
      "x=x.npy",
      "y: f32[3] {1, 1, 2}");
  workspace.check_succeeds("gg inspect m.onnx", "trainable: 2 values");
  workspace.check_succeeds("gg inspect m.gg --dot", "digraph");
  workspace.check_succeeds("gg inspect m.gg --plan", "arena");
  workspace.check_succeeds("gg bench m.gg $data --loss loss --optimizer sgd --json",
                           R"({"step_us": )");
  workspace.check_succeeds("gg ops --json", R"({"name": "matmul", "aliases": ["mmul")");
  workspace.check_succeeds("gg train --help", "Example:");
}

TEST_CASE("the command loads and writes safetensors") {
  Workspace workspace;
  workspace.check_succeeds("gg convert m.gg m.safetensors");
  const gg::NamedTensors saved = gg::load_safetensors(workspace.directory / "m.safetensors");
  REQUIRE(saved.size() == 1);
  check_close(saved.at("w"), f32({1, 1}));
  gg::save_safetensors({{"model.w", f32({2, -1})}, {"mask", f32({0})}},
                       workspace.directory / "shards",
                       {.float_type = DType::bf16, .max_shard_bytes = 1});
  const std::string run = "gg run m.gg $data --weights shards ";
  workspace.check_fails(run, "Missing (1): 'w'. Unexpected (2): 'mask'; 'model.w'");
  workspace.check_succeeds(run + "--weights-prefix =model. --allow-unexpected mask", "{0}");
  workspace.check_succeeds(run + "--allow-missing w --allow-unexpected '*'", "{2}");
  workspace.check_fails(run + "--weights-prefix model.", "expected PREFIX=STORED");
  workspace.check_fails("gg run m.gg $data --weights ''", "the path is empty");
  workspace.check_fails("gg inspect m.safetensors", "pass it to --weights");
}

TEST_CASE("the command freezes weights and trains adapters") {
  Workspace workspace;
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  graph.set_outputs({gg::layers::dense("head", gg::layers::dense("body", x, 3), 1)});
  gg::save(graph, workspace.directory / "two.gg");
  const auto list_changed_weights = [&](const std::string& filename) {
    std::string names;
    for (const auto& [name, tensor] : gg::load_safetensors(workspace.directory / filename)) {
      if (tensor.to_vector<float>() != graph[name].value().to_vector<float>()) names += name + " ";
    }
    return names;
  };
  const std::string options = " --input x.npy --targets t.npy --learning-rate 0.05 --epochs ";
  const std::string train = "gg train two.gg" + options;
  workspace.check_succeeds(train +
                           "1 --freeze 'body*' --save f.gg && gg convert f.gg a.safetensors");
  CHECK(list_changed_weights("a.safetensors") == "head/bias head/weights ");
  workspace.check_succeeds("gg train f.gg" + options +
                           "1 --unfreeze '*/bias' --save a.safetensors");
  CHECK(list_changed_weights("a.safetensors") == "body/bias head/bias head/weights ");
  workspace.check_succeeds(train + "1 --lora 'body*' --parameters head/bias --save a.safetensors");
  CHECK(list_changed_weights("a.safetensors") == "body/weights head/bias ");

  // Every output format computes the same, and a resumed run continues exactly.
  const std::string lora = " --lora 'body*' --lora-rank 1 --lora-alpha 2 --save ";
  workspace.check_succeeds(train + "300" + lora + "adapter/");
  workspace.check_succeeds(train + "100" + lora + "l.gg && gg train l.gg" + options +
                           "200 --save l.gg");
  workspace.check_succeeds(
      "gg convert l.gg l.onnx && gg convert l.gg l.safetensors && gg convert l.gg resumed/ && "
      "gg convert l.gg merged.gg --merge-lora && diff -r adapter resumed");
  for (const char* model : {"l.gg", "merged.gg", "l.onnx", "two.gg --adapter adapter",
                            "two.gg --weights l.safetensors"}) {
    workspace.check_succeeds("gg run " + std::string(model) + " --input x=x.npy --output y.npy");
    check_close(workspace.read_array("y.npy"), f32({2, -1, 1}, {{3, 1}}), {.absolute = 1e-3});
  }
  workspace.check_fails(train + "1 --save none/", "no adapters");
  workspace.check_fails(train + "1 --freeze tail --save o.gg", "'tail' matches no weight");
  workspace.check_fails(train + "1 --lora '*bias' --save o.gg", "matches no weight matrix");
  workspace.check_fails(train + "1 --lora-rank 2 --save o.gg", "--lora");
  workspace.check_fails(train + "1 --loss %3" + lora + "o.gg", "needs a named value");
  workspace.check_fails("gg train l.gg" + options + "1" + lora + "o.gg", "already has an adapter");
}

TEST_CASE("the command trains, and resumes from the file") {
  Workspace workspace;
  const std::string options =
      " --loss loss $data --optimizer adam --learning-rate 0.05 --batch-size 2";
  workspace.check_succeeds("gg train m.gg" + options + " --seed 3 --epochs 300 --save whole.gg",
                           "loss");
  workspace.check_succeeds("gg train m.gg" + options +
                           " --seed 3 --epochs 7 --save part.gg && gg train part.gg" + options +
                           " --epochs 293 --save part.gg");
  const Tensor weights = gg::load(workspace.directory / "whole.gg")["w"].value();
  check_close(weights, f32({2, -1}), {.relative = 1e-3});
  check_close(gg::load(workspace.directory / "part.gg")["w"].value(), weights, {.relative = 0});

  // The signal is sent once an epoch has been reported.
  const std::string endless =
      COMMAND_PATH " train m.gg" + options + " --epochs 2000000000 --save stopped.gg";
  CHECK(workspace.run_shell(
            endless + " 2>log & until [ -s log ]; do sleep 0.01; done; kill -INT $!; wait $!") ==
        130);
  CHECK(gg::Trainer::resume(gg::load(workspace.directory / "stopped.gg")).steps_done() > 0);
}

TEST_CASE("the command infers an unambiguous name, and runs in batches") {
  Workspace workspace;
  workspace.check_succeeds(
      "gg convert m.gg y.gg --keep y && gg run y.gg --input x.npy --output o.npy");
  check_close(workspace.read_array("o.npy"), f32({1, 1, 2}));
  workspace.check_succeeds("gg run y.gg --input x.npy --batch-size 2", "y: f32[3] {1, 1, 2}");
  workspace.check_fails("gg run m.gg $data --batch-size 2", "needs a row for each");
}

TEST_CASE("the command adds a loss to a model that has none") {
  Workspace workspace;
  workspace.check_succeeds("gg convert m.gg y.onnx --keep y");
  workspace.check_fails("gg train y.onnx --input x.npy --save o.gg", "--labels or --targets");
  workspace.check_succeeds("gg grad y.onnx --input x.npy --targets t.npy --wrt y=dy.npy");
  check_close(workspace.read_array("dy.npy"), f32({-2.0 / 3, 4.0 / 3, 2.0 / 3}));
  const std::string options = " --input x.npy --targets t.npy --learning-rate 0.05 --epochs 200";
  workspace.check_succeeds("gg train y.onnx" + options + " --save o.gg && gg train o.gg" + options +
                           " --save o.onnx && gg run o.onnx --input x.npy --output y.npy");
  check_close(workspace.read_array("y.npy"), f32({2, -1, 1}), {.relative = 1e-3});

  // One logit per example is that of class 1.
  gg::save_npy(i64({1, 0, 1}, {{3, 1}}), workspace.directory / "column.npy");
  workspace.check_succeeds("gg grad y.onnx --input x.npy --labels column.npy --wrt y=dy.npy");
  const auto sigmoid = [](double logit) { return 1 / (1 + std::exp(-logit)); };
  check_close(workspace.read_array("dy.npy"),
              f32({(sigmoid(1) - 1) / 3, sigmoid(1) / 3, (sigmoid(2) - 1) / 3}));

  // The rows of x serve as logits, with class indices and then with one-hot labels.
  gg::save_npy(f64({0, 0, 1}), workspace.directory / "classes.npy");
  gg::save_npy(i64({1, 0, 1, 0, 0, 1}, {{3, 2}}), workspace.directory / "one_hot.npy");
  for (const std::string file : {"classes.npy", "one_hot.npy"}) {
    workspace.check_succeeds("gg grad m.gg --input x.npy --labels x=" + file + " --wrt x=dx.npy");
    check_close(
        workspace.read_array("dx.npy"),
        f32({-sigmoid(-1) / 3, sigmoid(-1) / 3, -sigmoid(1) / 3, sigmoid(1) / 3, 0.5 / 3, -0.5 / 3},
            {{3, 2}}));
  }
  workspace.check_succeeds("gg check m.gg $data --loss loss --labels x=classes.npy --elements 3",
                           "Up to 3");
  workspace.check_fails("gg grad m.gg --input x.npy --labels x=t.npy --wrt x=dx.npy",
                        "is outside [0, 2)");
  workspace.check_fails("gg bench m.gg $data --optimizer sgd", "--optimizer requires");
}

TEST_CASE("the command ignores the label -100, and refuses labels that are not probabilities") {
  Workspace workspace;
  const auto sigmoid = [](double logit) { return 1 / (1 + std::exp(-logit)); };
  gg::save_npy(i64({0, -100, 1}), workspace.directory / "padded.npy");
  workspace.check_succeeds("gg grad m.gg --input x.npy --labels x=padded.npy --wrt x=dx.npy");
  check_close(workspace.read_array("dx.npy"),
              f32({-sigmoid(-1) / 2, sigmoid(-1) / 2, 0, 0, 0.25, -0.25}, {{3, 2}}));
  workspace.check_succeeds("gg grad m.gg --input x.npy --labels y=padded.npy --wrt y=dy.npy");
  check_close(workspace.read_array("dy.npy"), f32({sigmoid(1) / 2, 0, (sigmoid(2) - 1) / 2}));

  for (const Numbers& labels : {Numbers{-1, 1, 1}, Numbers{1, 2, 1}, Numbers{0, 1, not_a_number}}) {
    gg::save_npy(f64(labels), workspace.directory / "bad.npy");
    workspace.check_fails("gg train m.gg --input x.npy --labels y=bad.npy --save o.gg",
                          "the classes 0 and 1");
  }
  gg::save_npy(f64({1, 0, 0, 1, 0, 100}, {{3, 2}}), workspace.directory / "bad.npy");
  workspace.check_fails("gg grad m.gg --input x.npy --labels x=bad.npy", "probabilities in [0, 1]");
}

TEST_CASE("the command saves the last good state when training fails or is hung up") {
  Workspace workspace;
  // Each epoch lowers w by 1, and the square root is NaN in epoch 31.
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  const Variable w = graph.parameter("w", f32({29.5}));
  (w + gg::stop_gradient(gg::mean(x * gg::sqrt(w)))).named("loss");
  gg::save(graph, workspace.directory / "root.gg");
  CHECK(workspace.run_shell("gg train root.gg --loss loss --input x.npy --optimizer sgd "
                            "--learning-rate 1 --epochs 50 --save good.gg") == 1);
  CHECK(workspace.err.find("in epoch 31") != std::string::npos);
  check_close(gg::load(workspace.directory / "good.gg")["w"].value(), f32({-0.5}));

  const std::string endless = "env --default-signal " COMMAND_PATH
                              " train m.gg --loss loss $data --epochs 2000000000 --save ";
  CHECK(workspace.run_shell(
            endless +
            "hup.gg 2>log & until [ -s log ]; do sleep 0.01; done; kill -HUP $!; wait $!") ==
        128 + SIGHUP);
  CHECK(workspace.run_shell("set -o pipefail; " + endless + "pipe.gg 2>&1 | head -1") != 0);
  for (const char* name : {"hup.gg", "pipe.gg"})
    CHECK(gg::Trainer::resume(gg::load(workspace.directory / name)).steps_done() > 0);
}

TEST_CASE("the command trains the parameters that match a glob, and its file does not grow") {
  Workspace workspace;
  Graph graph;
  Variable y = gg::sum(graph.placeholder("x", DType::f32, {"batch", 2}), 1);
  for (const char* name : {"head.weight", "head.bias", "body[0]", "body[1]"})
    y += graph.parameter(name, f32({0}));
  y.named("y");
  gg::save(graph, workspace.directory / "o.gg");
  const std::string train =
      "gg train o.gg --input x.npy --targets t.npy --optimizer sgd --parameters 'head.*' "
      "--parameters 'body[1]' --save o.gg --learning-rate ";
  workspace.check_succeeds(train + "0.75");  // The mean error is 2/3.
  const Graph trained = gg::load(workspace.directory / "o.gg");
  check_value(gg::concat({trained["head.weight"], trained["head.bias"], trained["body[0]"],
                          trained["body[1]"]}),
              f64({-1, -1, 0, -1}));

  const auto first_size = std::filesystem::file_size(workspace.directory / "o.gg");
  workspace.check_succeeds("for i in 1 2 3 4 5 6; do " + train + "0.0$i --epochs 0; done");
  CHECK(std::filesystem::file_size(workspace.directory / "o.gg") < first_size + first_size / 20);
  workspace.check_fails(train + "1 --parameters 'tail*'", "'tail*' matches no trainable parameter");
}

TEST_CASE(
    "the command appends to redirected output, and refuses a read-only file before it trains") {
  Workspace workspace;
  workspace.check_succeeds(
      "echo earlier >log && gg run m.gg --input x.npy --output y=y.npy && "
      "gg run m.gg --input x.npy --output y=/dev/stdout >>log");
  CHECK(read_file(workspace.directory / "log") ==
        "earlier\n" + read_file(workspace.directory / "y.npy"));
  workspace.check_fails("chmod a-w m.gg && gg train m.gg --loss loss $data --save m.gg",
                        "read-only");
}

TEST_CASE("the command shows a plan without long computation or allocating its inputs") {
  Workspace workspace;
  Graph large;
  Variables inputs;
  for (int i = 0; i < 400; ++i)
    inputs.push_back(large.placeholder("x" + std::to_string(i), DType::f32, {1 << 26}));
  large.set_outputs({gg::add_n(inputs)});
  gg::save(large, workspace.directory / "large.gg");
  workspace.check_succeeds("gg inspect large.gg --plan", "arena");

  Graph endless;
  const Variable size = endless.placeholder("size", DType::i64, {1});
  const Variables sizes = gg::while_loop([](const Variables& now) { return gg::sum(now[0]) == 0; },
                                         [](const Variables& now) { return now; }, {size});
  endless.set_outputs({gg::full({sizes[0], DType::f32}, 1)});
  gg::save(endless, workspace.directory / "endless.gg");
  workspace.check_fails("gg inspect endless.gg --plan", "more work than planning allows");
}

TEST_CASE("the command fails with one message and writes nothing") {
  Workspace workspace;
  gg::save_npy(f64({0.5, 1, 2}), workspace.directory / "halves.npy");
  workspace.check_fails(
      "gg run m.gg --input x=x.npy --output loss=o.npy",
      "--input target=FILE is missing. The model's inputs are x: f32[batch, 2], target: "
      "i64[batch]");
  workspace.check_fails("gg run m.gg $data --output y=o.npy --output z=p.npy",
                        "no variable named 'z'");
  workspace.check_fails("gg run m.gg $data --output y=o.npy --output loss=nowhere/p.npy",
                        "cannot save 'nowhere/p.npy'");
  workspace.check_fails("gg run m.gg --input x=x.npy --input target=halves.npy --output loss=o.npy",
                        "do not fit target");
  workspace.check_fails("gg run m.gg --input x=t.npy --output y=o.npy", "takes f32[batch, 2]");
  workspace.check_fails("gg run m.gg --input x.npy", "NAME=FILE");
  workspace.check_fails("gg run m.h5", ".onnx or .pb");
  workspace.check_fails("gg run missing.onnx", "cannot load 'missing.onnx'");
  workspace.check_fails("gg train m.gg --loss loss $data --save o.npy", "the extension must be");
  workspace.check_fails("gg train m.gg --loss loss $data --learning-rate -1 --save o.gg",
                        "learning rate");
  workspace.check_fails("gg train m.gg --loss loss $data --optimizer newton --save o.gg", "adam");
  workspace.check_fails("gg", "subcommand");
  workspace.check_fails("gg predict m.gg", "'predict' is not a subcommand");
  Tensor late = Tensor::zeros({5000, 2}, DType::f64);
  late.mutable_values<double>().back() = 1e300;
  gg::save_npy(late, workspace.directory / "late.npy");
  workspace.check_fails("gg run m.gg --input x=late.npy --output y=o.npy", "do not fit x");
  CHECK((!std::filesystem::exists(workspace.directory / "o.npy") &&
         !std::filesystem::exists(workspace.directory / "o.gg")));
}

}  // namespace
