// Generates random graphs from a seed, one random step at a time.
#pragma once

#include <random>

#include "../support.h"

namespace gradgraph::random_graphs {

/// Each step has a seed of its own, so that it stays the same op when others are dropped.
struct GraphSpec {
  static GraphSpec make_from_seed(std::uint64_t seed);

  std::uint64_t seed = 0;
  std::vector<std::uint64_t> steps{};
  /// The approximate upper bound on a value's element count.
  std::int64_t element_limit = 1;
  /// The float type of the optimised plan.
  DType dtype = DType::f64;
  bool has_empty_sizes = false;
  /// Inputs hold NaN, infinities and zeros, and functions are used outside their domains.
  bool has_special_values = false;
  /// Where the optimized plan runs.
  Device device{};

  /// Whether the two plans' convolutions may differ on padding times a NaN or an infinity.
  bool has_ambiguous_padding() const {
    return (has_special_values || has_empty_sizes) && dtype == DType::f32;
  }
};

class RandomGraph;
using Step = std::function<Variable(RandomGraph&, const Variable& x)>;
/// A step is drawn with a probability proportional to how often it is listed.
using Steps = std::vector<Step>;

Steps get_elementwise_steps();
Steps get_array_steps();
Steps get_network_steps();
Steps get_control_steps();
/// One step, which builds a random OpTestCase on values near its inputs.
Steps get_op_case_steps();

class RandomGraph {
 public:
  /// The steps that every graph draws from, unless it is given others.
  static const Steps& get_all_steps();

  RandomGraph(const GraphSpec& spec, const Steps& steps, DType dtype);

  FedGraph fed;
  /// Placeholders and parameters. The graph's outputs are the loss, its gradient for each of these,
  /// and then some other values.
  Variables differentiated;

  // The interface for steps.

  const GraphSpec& spec() const { return spec_; }
  std::int64_t draw_below(std::int64_t limit) {
    return static_cast<std::int64_t>(engine_() % limit);
  }
  bool draw_one_in(std::int64_t count) { return draw_below(count) == 0; }
  template <class T>
  T draw_choice(std::initializer_list<T> choices) {
    return choices.begin()[draw_below(std::ssize(choices))];
  }
  gg::Integers shuffle_items(gg::Integers items);
  /// A size up to `limit`, often adjacent to a SIMD width or a tile size. It is sometimes 0 if the
  /// spec has empty sizes.
  std::int64_t draw_size(std::int64_t limit);
  gg::Integers draw_shape(std::int64_t rank, std::int64_t element_limit);
  /// An axis of x, which may be negative.
  std::int64_t draw_axis(const Variable& x);
  gg::Integers draw_axes(const Variable& x);

  /// A new placeholder, parameter or constant, or a view of one.
  Variable add_input(const gg::Integers& shape);
  Variable add_input(const Tensor& value);
  Variable add_indices(const gg::Integers& shape, std::int64_t bound);
  Variable draw_earlier_value();
  /// A value of this shape that depends on x.
  Variable resize_to_shape(const Variable& x, const gg::Integers& shape);
  /// A new input, or an earlier value resized to `shape`.
  Variable draw_operand(const gg::Integers& shape);
  /// An operand that broadcasts to the shape.
  Variable draw_broadcast_operand(gg::Integers shape);
  /// x, or in some steps x with a shape that is unknown until planning.
  Variable hide_shape(const Variable& x);
  /// In a loop's or a branch's body: a few steps on the arguments, with a result of this shape.
  Variable build_body(const Variables& arguments, const gg::Integers& shape);
  int depth() const { return depth_; }
  /// A unique variable name.
  std::string make_name() { return "v" + std::to_string(name_count_++); }

 private:
  void append_step(std::uint64_t seed);
  Variable apply_step(const Step& step, const Variable& x);
  Variable normalize_result(Variable y);
  Tensor draw_values(const gg::Integers& shape);
  void add_outputs();

  GraphSpec spec_;
  const Steps& steps_;
  DType dtype_;
  std::mt19937_64 engine_;
  Variables values_;
  std::vector<bool> is_read_;
  Variables inputs_;
  bool hides_shapes_ = false;
  int depth_ = 0;
  int name_count_ = 0;
};

}  // namespace gradgraph::random_graphs
