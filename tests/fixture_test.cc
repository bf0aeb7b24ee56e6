// The files in fixtures/, which every version must open. See the README there.

#include <iomanip>
#include <map>
#include <set>

#include "op_cases/op_cases.h"
#include "training/references.h"

namespace {

namespace fs = std::filesystem;
using Values = std::map<std::string, Tensor>;

const fs::path directory = SOURCE_DIRECTORY "/tests/fixtures";
constexpr int saved_step = 10;
constexpr int last_step = 20;

/// With the settings of the trajectories that have their names in training/references.py.
std::vector<gg::Optimizer> get_optimizers() {
  return {gg::Sgd{0.05}, gg::Momentum{0.05}, gg::Nesterov{0.05},
          gg::Adam{},    gg::AdamW{},        gg::AmsGrad{0.1, 0.9, 0.8, 0.01},
          gg::AdaMax{},  gg::Nadam{},        gg::AdaBelief{.learning_rate = 0.1, .epsilon = 1e-3},
          gg::AdaGrad{}, gg::AdaDelta{},     gg::RmsProp{},
          gg::NoOp{}};
}

gg::Trainer make_trainer(const Graph& graph, const gg::Optimizer& optimizer) {
  gg::TrainerOptions options;
  if (optimizer.name == "noop") options.clip_value = 0.2;
  return {graph["loss"], optimizer, options};
}

void train_until(int last, gg::Trainer trainer, const Graph& graph) {
  while (trainer.steps_done() < last)
    trainer.step({{graph["step"], Tensor::scalar(static_cast<double>(trainer.steps_done() + 1))}});
}

fs::path get_ops_path(int number) { return directory / ("ops_" + std::to_string(number) + ".gg"); }
fs::path get_optimizer_path(const std::string& name) {
  return directory / ("optimizer_" + name + ".gg");
}

std::vector<fs::path> list_ops_files() {
  std::vector<fs::path> files;
  for (int number = 1; fs::exists(get_ops_path(number)); ++number)
    files.push_back(get_ops_path(number));
  return files;
}

Values read_expected_values(fs::path file) {
  Values values;
  std::istringstream lines(read_file(file.replace_extension(".txt")));
  std::string name;
  for (std::size_t rank = 0; lines >> name >> rank;) {
    gg::Integers sizes(rank);
    for (std::int64_t& size : sizes) lines >> size;
    Tensor& tensor = values[name] = Tensor::uninitialized(sizes, DType::f64);
    for (std::string token; double& value : tensor.mutable_values<double>())
      value = lines >> token ? std::stod(token) : not_a_number;
  }
  return values;
}

void write_fixture(fs::path file, const Graph& graph, const Values& values) {
  REQUIRE(!fs::exists(file));
  gg::save(graph, file);
  std::ostringstream text;
  text << std::setprecision(17);
  for (const auto& [name, tensor] : values) {
    text << name << ' ' << tensor.shape().rank();
    for (const std::int64_t size : tensor.shape().sizes()) text << ' ' << size;
    for (const double value : tensor.to_vector<double>()) text << ' ' << value;
    text << '\n';
  }
  write_file(file.replace_extension(".txt"), text.str());
}

/// The ops that no fixture has a node of, and the dtypes that none has a parameter of.
std::set<std::string> find_missing_fixtures() {
  std::set<std::string> missing;
  for (const gg::DifferentialFunction* function : gg::op_registry().functions())
    missing.insert(function->name);
  for (const gg::DTypeTraits& traits : gg::dtype_traits) missing.insert(to_string(traits.dtype));
  for (const fs::path& file : list_ops_files()) {
    for (const Variable& variable : gg::load(file).variables()) {
      if (const std::optional<gg::Node> node = variable.producer())
        missing.erase(node->function->name);
      if (variable.kind() == gg::VariableKind::parameter)
        missing.erase(to_string(variable.dtype()));
    }
  }
  return missing;
}

/// Builds one ops fixture file.
struct OpsFixtureBuilder {
  void expect(const Variable& result, const Tensor& value) {
    values[outputs.emplace_back(result.named("result")).name()] = value;
  }

  /// The first input is fed if it is a float, and the others are stored.
  void add(const OpTestCase& op_case) {
    const gg::NameScope scope(graph, op_case.op + "_" + std::to_string(outputs.size()));
    Variables inputs;
    for (const Tensor& value : op_case.inputs) {
      const std::string name = std::to_string(inputs.size());
      const bool is_fed = inputs.empty() && is_floating(value.dtype());
      inputs.push_back(is_fed ? graph.placeholder(name, value.dtype(), value.shape())
                       : is_floating(value.dtype()) ? graph.parameter(name, value)
                                                    : graph.constant(value));
      if (is_fed) values[inputs[0].name()] = value;
    }
    expect(op_case.build(inputs), op_case.expected);
  }

  /// One tensor that is stored inline, and one that is streamed.
  void add(DType dtype) {
    const bool is_signed = get_traits(dtype).is_signed;
    const Tensor inline_values =
        f64(dtype == DType::boolean ? Numbers{1, 0, 1} : Numbers{is_signed ? -3.0 : 3.0, 0, 100});
    for (const Tensor& value : {inline_values, stack_copies(inline_values, 6)}) {
      const gg::NameScope scope(graph, to_string(dtype) + "_" + std::to_string(outputs.size()));
      expect(graph.state("stored", value.cast(dtype)), value);
    }
  }

  void write() {
    graph.set_outputs(outputs);
    if (!outputs.empty())
      write_fixture(get_ops_path(static_cast<int>(list_ops_files().size()) + 1), graph, values);
  }

  Graph graph;
  Variables outputs;
  Values values;
};

void write_optimizer_fixture(const gg::Optimizer& optimizer) {
  // The problem of `trajectory` in training/references.py.
  Graph graph;
  const Variable a = graph.parameter("a", f64({1, -2}));
  const Variable b = graph.parameter("b", f64({0.5}));
  const Variable step = graph.placeholder("step", DType::f64, {});
  (gg::sum(gg::square(a * b - gg::sin(step))) * (1 + 20 / (step * step)) / 8).named("loss");
  train_until(saved_step, make_trainer(graph, optimizer), graph);
  const Numbers last = reference("trajectory/" + optimizer.name).rows(3, 4).to_vector<double>();
  write_fixture(get_optimizer_path(optimizer.name), graph,
                {{"a", f64({last[0], last[1]})}, {"b", f64({last[2]})}});
}

}  // namespace

TEST_CASE("saved ops and tensors still give their values") {
  REQUIRE(!list_ops_files().empty());
  for (const fs::path& file : list_ops_files()) {
    const Values values = read_expected_values(file);
    const Graph graph = gg::load(file);
    gg::Feeds feeds;
    for (const Variable& input : graph.placeholders())
      feeds.push_back({input, values.at(input.name()).cast(input.dtype())});
    const Variables outputs = graph.outputs();
    REQUIRE(feeds.size() + outputs.size() == values.size());
    const std::vector<Tensor> results = gg::Executor(graph).run(outputs, feeds);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      INFO(file.filename() << ": " << outputs[i].name());
      check_close(results[i], values.at(outputs[i].name()), {.relative = 1e-12, .absolute = 1e-14});
    }
  }
}

TEST_CASE("saved training runs still continue, with the saved update or a new trainer") {
  for (const gg::Optimizer& optimizer : get_optimizers()) {
    for (const bool resumes : {true, false}) {
      CAPTURE(optimizer.name, resumes);
      const Graph graph = gg::load(get_optimizer_path(optimizer.name));
      gg::Trainer trainer = resumes ? gg::Trainer::resume(graph) : make_trainer(graph, optimizer);
      REQUIRE(trainer.steps_done() == saved_step);
      train_until(last_step, std::move(trainer), graph);
      const Values values = read_expected_values(get_optimizer_path(optimizer.name));
      for (const char* name : {"a", "b"})
        check_close(graph[name].value(), values.at(name), {.relative = 1e-10});
    }
  }
}

TEST_CASE("every op, dtype and optimizer is in a fixture") {
  const std::set<std::string> missing = find_missing_fixtures();
  CAPTURE(missing);
  CHECK(missing.empty());

  const std::string header = read_file(SOURCE_DIRECTORY "/training/optimizers/optimizer.h");
  const std::string marker = "string_view name = \"";
  std::set<std::string> declared;
  for (std::size_t at = 0; (at = header.find(marker, at)) != std::string::npos;) {
    at += marker.size();
    declared.insert(header.substr(at, header.find('"', at) - at));
  }
  std::set<std::string> saved;
  for (const gg::Optimizer& optimizer : get_optimizers()) saved.insert(optimizer.name);
  CHECK(declared == saved);
}

TEST_CASE("add the fixtures that are missing", "[.fixtures]") {
  const std::set<std::string> missing = find_missing_fixtures();
  OpsFixtureBuilder builder;
  for (const OpTestCase& op_case : get_all_op_cases()) {
    if (missing.contains(op_case.op)) builder.add(op_case);
  }
  for (const std::string& name : missing) {
    if (const std::optional<DType> dtype = gg::parse_dtype(name)) builder.add(*dtype);
  }
  builder.write();
  for (const gg::Optimizer& optimizer : get_optimizers()) {
    if (!fs::exists(get_optimizer_path(optimizer.name))) write_optimizer_fixture(optimizer);
  }
}
