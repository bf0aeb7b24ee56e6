// Running the command in a temporary directory.
#pragma once

#include <sys/wait.h>

#include "../support.h"

/// A directory with y = x w, its squared error against `target`, and data for which w is [2, -1].
class Workspace {
 public:
  Workspace() {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
    const Variable target = graph.placeholder("target", DType::i64, {"batch"});
    const Variable y = gg::matmul(x, graph.parameter("w", f32({1, 1}))).named("y");
    gg::mean_squared_error(y, gg::cast(target, DType::f32)).named("loss");
    gg::save(graph, directory / "m.gg");
    gg::save_npy(f64({1, 0, 0, 1, 1, 1}, {{3, 2}}), directory / "x.npy");
    gg::save_npy(Tensor::from({2, -1, 1}), directory / "t.npy");
  }

  /// Runs shell code in which `gg` is the command and $data its two inputs. Returns the exit
  /// status.
  int run_shell(const std::string& code) {
    write_file(directory / "script",
               "cd " + (directory / "").string() +
                   "\ngg() { " COMMAND_PATH
                   " \"$@\"; }\ndata='--input x=x.npy --input target=t.npy'\n{\n" +
                   code + "\n} >out 2>err");
    const int status = std::system(("bash " + (directory / "script").string()).c_str());
    out = read_file(directory / "out");
    err = read_file(directory / "err");
    return WEXITSTATUS(status);
  }

  void check_succeeds(const std::string& code, const std::string& expected_output = "") {
    const int status = run_shell(code);
    CAPTURE(code, out, err);
    CHECK((status == 0 && out.find(expected_output) != std::string::npos));
  }

  void check_fails(const std::string& code, const std::string& phrase) {
    const int status = run_shell(code);
    CAPTURE(code, out, err);
    CHECK((status != 0 && out.empty() && err.starts_with("gradgraph: ") &&
           std::ranges::count(err, '\n') == 1 && err.find(phrase) != std::string::npos));
  }

  Tensor read_array(const std::string& name) const { return gg::load_npy(directory / name); }

  TemporaryDirectory directory;
  std::string out;
  std::string err;
};
