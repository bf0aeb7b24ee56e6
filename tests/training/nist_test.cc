// The minimizers on NIST's Statistical Reference Datasets for nonlinear regression. The data is not
// in the repository: GRADGRAPH_NIST_STRD names a directory with the 27 .dat files.

#include <cstdlib>
#include <map>
#include <numbers>
#include <sstream>

#include "../support.h"

namespace {

using Parameters = const Variables&;
using In = const Variable&;
using Model = std::function<Variable(Parameters b, Parameters x)>;

struct Dataset {
  explicit Dataset(const std::filesystem::path& path) {
    std::istringstream lines(read_file(path));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream fields(line);
      std::string name;
      std::string second;
      if (!columns.empty()) {
        for (Numbers& column : columns)
          if (double value = 0; fields >> value) column.push_back(value);
      } else if (line.starts_with("Residual Sum of Squares:")) {
        certified_loss = std::stod(line.substr(line.find(':') + 1));
      } else if (fields >> name >> second && name == "Data:" && second == "y") {
        for (columns.emplace_back(); fields >> name;) columns.emplace_back();
      } else if (name.starts_with('b') && second == "=") {
        for (Numbers& start : starts) fields >> start.emplace_back();
        fields >> certified_values.emplace_back() >> certified_errors.emplace_back();
      }
    }
  }

  std::array<Numbers, 2> starts;
  /// The response, and then the predictors.
  std::vector<Numbers> columns;
  double certified_loss = 0;
  Numbers certified_values;
  Numbers certified_errors;
};

Variable divide_polynomials(Parameters b, Parameters x) {
  Variable numerator = b[0];
  Variable denominator = gg::ones_like(b[0]);
  for (std::size_t degree = 1; degree <= b.size() / 2; ++degree) {
    numerator += b[degree] * gg::pow(x[0], degree);
    denominator += b[b.size() / 2 + degree] * gg::pow(x[0], degree);
  }
  return numerator / denominator;
}

std::map<std::string, Model> make_models() {
  using gg::exp;
  using gg::pow;
  const Model saturation = [](Parameters b, Parameters x) {
    return b[0] * (1 - exp(-b[1] * x[0]));
  };
  const Model chwirut = [](Parameters b, Parameters x) {
    return exp(-b[0] * x[0]) / (b[1] + b[2] * x[0]);
  };
  const Model gauss = [](Parameters b, Parameters x) {
    return b[0] * exp(-b[1] * x[0]) + b[2] * exp(-gg::square((x[0] - b[3]) / b[4])) +
           b[5] * exp(-gg::square((x[0] - b[6]) / b[7]));
  };
  const Model lanczos = [](Parameters b, Parameters x) {
    return b[0] * exp(-b[1] * x[0]) + b[2] * exp(-b[3] * x[0]) + b[4] * exp(-b[5] * x[0]);
  };
  const Model enso = [](Parameters b, Parameters x) {
    const auto make_cycle = [&](const gg::Operand& period, In cosine, In sine) {
      const Variable angle = 2 * std::numbers::pi * x[0] / period;
      return cosine * gg::cos(angle) + sine * gg::sin(angle);
    };
    return b[0] + make_cycle(12, b[1], b[2]) + make_cycle(b[3], b[4], b[5]) +
           make_cycle(b[6], b[7], b[8]);
  };
  std::map<std::string, Model> models{{"BoxBOD", saturation},
                                      {"Misra1a", saturation},
                                      {"Chwirut1", chwirut},
                                      {"Chwirut2", chwirut},
                                      {"Gauss1", gauss},
                                      {"Gauss2", gauss},
                                      {"Gauss3", gauss},
                                      {"Lanczos1", lanczos},
                                      {"Lanczos2", lanczos},
                                      {"Lanczos3", lanczos},
                                      {"Hahn1", divide_polynomials},
                                      {"Kirby2", divide_polynomials},
                                      {"Thurber", divide_polynomials},
                                      {"ENSO", enso}};
  models["Bennett5"] = [](Parameters b, Parameters x) {
    return b[0] * pow(b[1] + x[0], -1 / b[2]);
  };
  models["DanWood"] = [](Parameters b, Parameters x) { return b[0] * pow(x[0], b[1]); };
  models["Eckerle4"] = [](Parameters b, Parameters x) {
    return b[0] / b[1] * exp(-0.5 * gg::square((x[0] - b[2]) / b[1]));
  };
  models["MGH09"] = [](Parameters b, Parameters x) {
    return b[0] * x[0] * (x[0] + b[1]) / (x[0] * (x[0] + b[2]) + b[3]);
  };
  models["MGH10"] = [](Parameters b, Parameters x) { return b[0] * exp(b[1] / (x[0] + b[2])); };
  models["MGH17"] = [](Parameters b, Parameters x) {
    return b[0] + b[1] * exp(-x[0] * b[3]) + b[2] * exp(-x[0] * b[4]);
  };
  models["Misra1b"] = [](Parameters b, Parameters x) {
    return b[0] * (1 - pow(1 + b[1] * x[0] / 2, -2));
  };
  models["Misra1c"] = [](Parameters b, Parameters x) {
    return b[0] * (1 - gg::rsqrt(1 + 2 * b[1] * x[0]));
  };
  models["Misra1d"] = [](Parameters b, Parameters x) {
    return b[0] * b[1] * x[0] / (1 + b[1] * x[0]);
  };
  models["Nelson"] = [](Parameters b, Parameters x) {
    return b[0] - b[1] * x[0] * exp(-b[2] * x[1]);
  };
  models["Rat42"] = [](Parameters b, Parameters x) { return b[0] / (1 + exp(b[1] - b[2] * x[0])); };
  models["Rat43"] = [](Parameters b, Parameters x) {
    return b[0] / pow(1 + exp(b[1] - b[2] * x[0]), 1 / b[3]);
  };
  models["Roszman1"] = [](Parameters b, Parameters x) {
    return b[0] - b[1] * x[0] - gg::atan(b[2] / (x[0] - b[3])) / std::numbers::pi;
  };
  return models;
}

Variable build_residuals(const std::string& name, const Model& model, const Dataset& dataset,
                         const Numbers& start) {
  Graph graph;
  Variables parameters;
  for (const double value : start)
    parameters.push_back(graph.parameter("b" + std::to_string(parameters.size()), f64({value})));
  Variables predictors;
  for (const Numbers& column : std::span(dataset.columns).subspan(1))
    predictors.push_back(graph.constant(f64(column)));
  const Variable response = graph.constant(f64(dataset.columns[0]));
  return model(parameters, predictors) - (name == "Nelson" ? gg::log(response) : response);
}

bool has_four_digits(const Tensor& actual, double expected) {
  return std::abs(actual.item<double>() - expected) <= 1e-4 * std::abs(expected);
}

}  // namespace

TEST_CASE("minimize_least_squares finds the certified values and errors of the NIST problems") {
  const char* const directory = std::getenv("GRADGRAPH_NIST_STRD");
  if (directory == nullptr) SKIP("GRADGRAPH_NIST_STRD is not set");
  int certified_count = 0;
  for (const auto& [name, model] : make_models()) {
    const Dataset dataset(std::filesystem::path(directory) / (name + ".dat"));
    for (const Numbers& start : dataset.starts) {
      const gg::LeastSquaresResult result =
          gg::minimize_least_squares(build_residuals(name, model, dataset, start));
      INFO(name << " from " << f64(start) << ": " << result);
      bool is_certified = true;
      bool has_certified_errors = true;
      for (std::size_t i = 0; i < start.size(); ++i) {
        is_certified &= has_four_digits(result.parameters[i].value(), dataset.certified_values[i]);
        has_certified_errors &=
            has_four_digits(result.standard_errors[i], dataset.certified_errors[i]);
      }
      CHECK(result.converged() == is_certified);
      // Lanczos1's residuals are of the order of the rounding error.
      CHECK((has_certified_errors || !is_certified || name == "Lanczos1"));
      certified_count += is_certified ? 1 : 0;
    }
  }
  CHECK(certified_count >= 52);
}

TEST_CASE("minimize converges only at the certified minimum of each NIST problem") {
  const char* const directory = std::getenv("GRADGRAPH_NIST_STRD");
  if (directory == nullptr) SKIP("GRADGRAPH_NIST_STRD is not set");
  int converged_count = 0;
  for (const auto& [name, model] : make_models()) {
    const Dataset dataset(std::filesystem::path(directory) / (name + ".dat"));
    REQUIRE(dataset.columns.size() >= 2);
    for (const Numbers& start : dataset.starts) {
      const gg::LbfgsResult result =
          gg::minimize(gg::squared_norm(build_residuals(name, model, dataset, start)));
      INFO(name << " from " << f64(start) << ": " << to_string(result));
      // Lanczos1's certified loss of 1.4e-25 is of the order of the rounding error.
      const bool is_certified_loss =
          std::abs(result.loss - dataset.certified_loss) <= 1e-8 * dataset.certified_loss + 1e-26;
      CHECK(result.converged() == is_certified_loss);
      converged_count += result.converged() ? 1 : 0;
    }
  }
  CHECK(converged_count >= 48);
}
