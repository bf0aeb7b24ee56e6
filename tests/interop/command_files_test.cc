// The command's formats of arrays, and the extensions that select them.

#include "workspace.h"

namespace {

TEST_CASE("the command reads and writes tables and archives") {
  Workspace workspace;
  const TemporaryDirectory& directory = workspace.directory;
  write_file(directory / "x.CSV", "1,0\r\n0,1\r\n1,1\r\n");
  write_file(directory / "all.csv",
             "Results;;;\nname;a;\"b, m\";target\nann;1,0;0;2\nbob;0;1;-1\ncy;1;1;1\n");
  write_file(directory / "x.txt", "1\t0\n0\t1\n1\t1\n");
  gg::save_npz({{"x", workspace.read_array("x.npy")}, {"t", workspace.read_array("t.npy")}},
               directory / "d.Npz");
  for (const std::string file :
       {"x.CSV", "x.txt", "d.Npz", "'all.csv:a,\"b, m\"'", "all.csv:a..#3"}) {
    workspace.check_succeeds("rm -f y.csv && gg run m.gg --input x=" + file + " --output y=y.csv");
    CHECK(read_file(directory / "y.csv") == "y\n1.0\n1.0\n2.0\n");
  }
  workspace.check_succeeds("gg run m.gg --input x=x.npy --output x=o.Tsv --output y=./o.Tsv:=y");
  CHECK(read_file(directory / "o.Tsv") ==
        "x[0]\tx[1]\t'=y\n1.0\t0.0\t1.0\n0.0\t1.0\t1.0\n1.0\t1.0\t2.0\n");
  workspace.check_succeeds("gg run m.gg --input x=o.Tsv --output y=o.NPZ --output w=o.NPZ:weights");
  const gg::NamedTensors arrays = gg::load_npz(directory / "o.NPZ");
  check_close(arrays.at("y"), f32({1, 1, 2}));
  check_close(arrays.at("weights"), f32({1, 1}));

  for (const std::string data : {"--input x=all.csv:#2,#3 --input target=all.csv",
                                 "--input x=d.Npz --input target=d.Npz:t"}) {
    workspace.check_succeeds("gg grad m.gg --loss loss --wrt w=dw.csv " + data);
    check_close(gg::load_csv(directory / "dw.csv"), f32({0, 2}, {{2, 1}}), {.absolute = 1e-6});
    workspace.check_succeeds("gg check m.gg --loss loss " + data, "passed");
    workspace.check_succeeds("gg inspect m.gg --plan " + data, "arena");
    workspace.check_succeeds("gg train m.gg --loss loss --save t.gg " + data, "loss 2");
  }
  workspace.check_succeeds("gg train m.gg --input x.CSV --targets y=all.csv:target --save t.gg",
                           "loss 2");
}

TEST_CASE("the command takes class indices or probabilities from a table") {
  Workspace workspace;
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  graph.set_outputs({(x * graph.parameter("w", f32({0, 0}))).named("logits")});
  gg::save(graph, workspace.directory / "c.gg");
  write_file(workspace.directory / "y.csv", "class,p0,p1\n0,1,0\n1,0,1\n0,1,0\n");
  for (const std::string columns : {"class", "p0..p1"}) {
    workspace.check_succeeds("gg grad c.gg --input x.npy --wrt w=dw.npy --labels y.csv:" + columns);
    check_close(workspace.read_array("dw.npy"), f32({-1.0 / 3, 0}), {.absolute = 1e-6});
  }
  workspace.check_fails("gg grad c.gg --input x.npy --labels y.csv", "rows of 3 columns");
}

TEST_CASE("the command reports bad tables, and takes options for ambiguous ones") {
  Workspace workspace;
  const std::string run = "gg run m.gg --output y=y.npy --input x=x.csv ";
  write_file(workspace.directory / "x.csv", "a,b\n1,2\n3,\n");
  workspace.check_fails(run, "row 3, column 2 ('b')");
  write_file(workspace.directory / "x.csv", "9;9\n1;2\n1,000;2\n");
  workspace.check_fails(run, "decimal_separator");
  workspace.check_succeeds(
      run +
      "--csv-decimal-separator . --csv-skip-rows 1 --csv-has-header true --csv-delimiter ';'");
  check_close(workspace.read_array("y.npy"), f32({1002}));
  gg::save_npz({{"other", f32({1})}}, workspace.directory / "d.npz");
  workspace.check_fails("gg run m.gg --output y=y.npy --input x=d.npz",
                        "no array 'x', only [other]");
}

TEST_CASE("the command writes no file in a format that its name contradicts") {
  Workspace workspace;
  const std::string run = "gg run m.gg --input x=x.npy ";
  workspace.check_fails(run + "--output w=w.npy --output y=y.json",
                        "must be .npy, .npz, .csv or .tsv");
  workspace.check_fails(run + "--output w=w.npy --output y=w.npy", "use .npz");
  CHECK(!std::filesystem::exists(workspace.directory / "w.npy"));
  workspace.check_succeeds(run + "--output y=/dev/stdout | cat >y.npy && " + run +
                           "--output y=y && cmp y y.npy");
  workspace.check_succeeds(
      "cp x.npy x.dat && gg run m.gg --output y=y.NPY --input x=x.dat && cmp y y.NPY");
  workspace.check_fails("gg run m.gg --output y=y.npy --input x=m.gg", "its extension is not");
  workspace.check_succeeds(run + "--output x=x.csv");
  workspace.check_fails("gg run m.gg --input x=x.csv --output y=x.csv", "also an input");
  workspace.check_succeeds(
      "gg convert m.gg M.ONNX --keep y && gg convert M.ONNX M.TxtPb && gg convert M.TxtPb M.GG && "
      "gg convert M.GG M.SafeTensors && cp M.ONNX copy.onnx && gg inspect copy.onnx && "
      "gg run M.GG --weights M.SafeTensors --input x.csv",
      "y: f32[3] {1, 1, 2}");
}

}  // namespace
