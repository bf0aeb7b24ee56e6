// Metrics and the report.
#include "references.h"

using gg::ErrorCode;
namespace metrics = gg::metrics;

namespace {

Numbers flatten_metrics(const std::vector<metrics::ClassFigures>& all) {
  Numbers numbers;
  for (const auto& [support, precision, recall, f1, roc_area, pr_area] : all)
    numbers.insert(numbers.end(), {precision, recall, f1, roc_area, pr_area});
  return numbers;
}

}  // namespace

TEST_CASE("classification metrics agree with scikit-learn") {
  for (const std::string name : {"four", "two"}) {
    const Tensor probabilities = reference(name + "/probabilities");
    const Tensor labels = reference(name + "/labels").cast(DType::u8);
    const metrics::Classification result =
        metrics::classification(probabilities, labels, {.calibration_bins = 8});
    check_reference({result.accuracy}, name + "/accuracy");
    check_close(result.confusion_matrix(), reference(name + "/confusion"));
    check_reference(flatten_metrics(result.classes), name + "/classes");
    check_reference(flatten_metrics({result.macro}), name + "/macro");
    check_reference(flatten_metrics({result.weighted}), name + "/weighted");
    Numbers curve;
    for (const auto& [count, confidence, accuracy] : result.calibration) {
      if (count > 0) curve.insert(curve.end(), {accuracy, confidence});
    }
    check_reference(curve, name + "/calibration");

    FedGraph fed;
    const Variable p = fed.graph.placeholder("p", DType::f64, gg::Shape::unknown());
    const Variable y = fed.graph.placeholder("y", DType::u8, {"batch"});
    const gg::Dataset data{{p, probabilities}, {y, labels}};
    CHECK(flatten_metrics(metrics::classification(p, y, data, {}, {.batch_size = 7}).classes) ==
          flatten_metrics(result.classes));
    const Variable scores = fed.feed(probabilities);
    const Variable classes = fed.feed(labels);
    fed.check(metrics::accuracy(scores - 0.5, classes), reference(name + "/accuracy"));
    if (name == "two") continue;
    check_reference({result.top_k_accuracy(2), result.top_k_accuracy(3)}, "four/top_k");
    const Variable one_hot = gg::one_hot(classes, 4);
    fed.check(metrics::accuracy(scores, one_hot), reference("four/accuracy"));
    CHECK(metrics::classification(probabilities, fed.eval(one_hot)).accuracy == result.accuracy);
  }
}

TEST_CASE("a class that never occurs is excluded from the means, and invalid input is reported") {
  const Tensor probabilities = f64({0.9, 0.1, 0, 0.4, 0.6, 0, 0.3, 0.7, 0}, {{3, 3}});
  const metrics::Classification result =
      metrics::classification(probabilities, i64({0, 0, 1}), {2});
  check_numbers(flatten_metrics({result.macro, result.classes[2]}),
                {0.75, 0.75, 2.0 / 3, 1, 1, 0, 0, 0, not_a_number, not_a_number});
  check_numbers({result.calibration_error, result.top_k_accuracy(99)}, {0.2 / 3, 1});
  CHECK(contains_phrase(to_string(result, {"a", "b", "c"}),
                        "   0.5000     1.0000     0.6667     1.0000     1.0000          1  b\n"));

  check_error(ErrorCode::out_of_range, {"example 2 is 3", "[0, 3)"},
              [&] { metrics::classification(probabilities, i64({0, 0, 3})); });
  check_error(ErrorCode::shape_mismatch, {"3 examples", "i64[2]"},
              [&] { metrics::classification(probabilities, i64({0, 0})); });
  check_error(ErrorCode::shape_mismatch, {"[1]", "[3]"}, [&] {
    Graph graph;
    metrics::accuracy(graph.constant(probabilities), graph.constant(i64({0})));
  });
  check_error(ErrorCode::invalid_argument, {"-2", "softmax"},
              [] { metrics::classification(f32({-2}), i64({0})); });
  check_error(ErrorCode::invalid_argument, {"add up to 0.5"},
              [] { metrics::classification(f32({0.25, 0.25}, {{1, 2}}), i64({0})); });
  check_error(ErrorCode::invalid_argument, {"no examples"},
              [] { metrics::classification(f32({}), i64({})); });
  check_error(ErrorCode::invalid_argument, {"3 classes but 1"}, [&] { to_string(result, {"a"}); });
}

TEST_CASE("regression metrics agree with scikit-learn") {
  const auto numbers = [](const metrics::Regression& result) {
    const auto& [squared, root, absolute, largest, r_squared] = result;
    return Numbers{squared, root, absolute, largest, r_squared};
  };
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3});
  const Variable y = graph.placeholder("y", DType::f64, {"batch", 3});
  check_reference(
      numbers(metrics::regression(
          x, y, {{x, reference("regression/predictions")}, {y, reference("regression/targets")}})),
      "regression/figures");
  check_numbers(numbers(metrics::regression(f64({not_a_number, 1}), f64({1, 2}))),
                Numbers(5, not_a_number));
  check_error(ErrorCode::shape_mismatch, {"f32[2, 1]", "f32[2]"},
              [] { metrics::regression(Tensor::ones({2, 1}), Tensor::ones({2})); });
}

TEST_CASE("regression accumulates each column separately over many rows") {
  constexpr int rows = 3000;
  Numbers predictions;
  Numbers targets;
  // Each column alternates by its scale around its mean, and each prediction has error 1.
  for (int row = 0; row < rows; ++row) {
    for (const double scale : {1, 2, 4}) {
      targets.push_back(scale * (row % 2 == 0 ? 11 : 9));
      predictions.push_back(targets.back() + 1);
    }
  }
  const gg::metrics::Regression result =
      gg::metrics::regression(f32(predictions, {{rows, 3}}), f64(targets, {{rows, 3}}));
  check_close(f64({result.mean_squared_error, result.largest_error, result.r_squared}),
              f64({1, 1, 1 - (1 + 1.0 / 4 + 1.0 / 16) / 3}), {.relative = 1e-10});
}

TEST_CASE("a report contains every section and escapes names") {
  const std::string name = R"("><script>&')";
  const std::string escaped = "&quot;&gt;&lt;script&gt;&amp;&#39;";
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {name});
  const Variable loss = gg::mean(x * graph.parameter(name + "w", f32({1}))).named(name);
  gg::Trainer trainer(loss, gg::Sgd{});
  const gg::Feeds data{{x, f32({1, 2})}};
  trainer.fit(
      data, {.epochs = 3, .validation = data, .metrics = {loss}, .progress = gg::Progress::silent});
  const TemporaryDirectory directory;
  gg::save_report({name,
                   graph,
                   trainer.history(),
                   metrics::classification(f32({0.2, 0.9, 0.8}), i64({0, 0, 1})),
                   {name + "0", name + "1"},
                   metrics::regression(f32({1}), f32({3})),
                   trainer.rehearse(data)},
                  directory / "report.html");
  const std::string html = read_file(directory / "report.html");
  for (const std::string& phrase : std::vector<std::string>{
           "<h1>" + escaped, "<b>" + escaped + "</b>", escaped + "w", escaped + "1", ">validation<",
           "Confusion matrix", "66.67%", "Largest error", " in all"}) {
    INFO(phrase);
    CHECK(contains_phrase(html, phrase));
  }
  for (const char* phrase : {"<script", "src=", "href=", "url(", "nan"})
    CHECK_FALSE(contains_phrase(html, phrase));

  for (const Numbers& losses :
       {Numbers{}, Numbers{0}, Numbers{5, 5}, Numbers{not_a_number}, Numbers{1e-320, 2e-320},
        Numbers{1, inf, 1e-200, -1e308}, Numbers{1e-30, 1e30}, Numbers(100'000, 1)}) {
    const std::string page = to_html(gg::Report{.history = {losses}});
    CHECK((page.size() < 20'000 && !contains_phrase(page, "nan") && !contains_phrase(page, "inf")));
  }
  const Variable labels = graph.constant(i64({0, 49}));
  const std::string many = to_html(gg::Report{
      .classification = metrics::classification(gg::eval(gg::one_hot(labels, 50)), i64({0, 48}))});
  CHECK(contains_phrase(many, "<td>48</td><td>49</td><td>1</td>"));
}
