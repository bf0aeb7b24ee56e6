#include "random_graph.h"

#include <numeric>

namespace gradgraph::random_graphs {

GraphSpec GraphSpec::make_from_seed(std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  GraphSpec spec{.seed = seed};
  for (auto count = 1 + engine() % 9; count > 0; --count) spec.steps.push_back(engine());
  // Tiling starts at a few thousand elements, and multithreading at tens of thousands.
  const auto class_of_size = engine() % 100;
  spec.element_limit = class_of_size < 25   ? 12
                       : class_of_size < 65 ? 400
                       : class_of_size < 94 ? 6000
                       : class_of_size < 99 ? 50'000
                                            : 400'000;
  spec.dtype = engine() % 3 == 0 ? DType::f32 : DType::f64;
  spec.has_empty_sizes = engine() % 8 == 0;
  spec.has_special_values = engine() % 8 == 0;
  return spec;
}

const Steps& RandomGraph::get_all_steps() {
  static const Steps all = [] {
    Steps steps;
    for (const auto list : {get_elementwise_steps, get_array_steps, get_network_steps,
                            get_control_steps, get_op_case_steps})
      std::ranges::move(list(), std::back_inserter(steps));
    return steps;
  }();
  return all;
}

RandomGraph::RandomGraph(const GraphSpec& spec, const Steps& steps, DType dtype)
    : spec_(spec), steps_(steps), dtype_(dtype), engine_(spec.seed) {
  const Tensor first =
      draw_values(draw_shape(draw_choice({0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5}), spec.element_limit));
  values_ = inputs_ = {fed.feed(first.cast(dtype))};
  is_read_ = {false};
  for (const std::uint64_t seed : spec.steps) append_step(seed);
  engine_.seed(~spec.seed);
  add_outputs();
}

gg::Integers RandomGraph::shuffle_items(gg::Integers items) {
  std::ranges::shuffle(items, engine_);
  return items;
}

std::int64_t RandomGraph::draw_size(std::int64_t limit) {
  if (spec_.has_empty_sizes && draw_one_in(6)) return 0;
  limit = std::max<std::int64_t>(limit, 1);
  const std::int64_t size =
      draw_choice({1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 32, 33, 48, 64, 100, 128, 257});
  return size > limit || draw_one_in(5) ? 1 + draw_below(limit) : size;
}

gg::Integers RandomGraph::draw_shape(std::int64_t rank, std::int64_t element_limit) {
  gg::Integers shape;
  for (; rank > 0; --rank) {
    // The last size usually takes the remaining element budget.
    shape.push_back(rank == 1 && !draw_one_in(4) ? element_limit - draw_below(element_limit / 2 + 1)
                                                 : draw_size(element_limit));
    element_limit =
        std::max<std::int64_t>(element_limit / std::max<std::int64_t>(shape.back(), 1), 1);
  }
  return shuffle_items(shape);
}

std::int64_t RandomGraph::draw_axis(const Variable& x) {
  return draw_below(2L * x.shape().rank()) - x.shape().rank();
}

gg::Integers RandomGraph::draw_axes(const Variable& x) {
  gg::Integers chosen;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (draw_one_in(2)) chosen.push_back(draw_one_in(2) ? axis : axis - x.shape().rank());
  }
  return shuffle_items(chosen);
}

Tensor RandomGraph::draw_values(const gg::Integers& shape) {
  Tensor values = make_random_tensor(shape, engine_());
  const std::span elements = values.mutable_values<double>();
  if (spec_.has_special_values && !elements.empty()) {
    for (auto count = draw_below(4); count > 0; --count) {
      const double special = draw_choice({not_a_number, inf, -inf, 0.0, -0.0, 0.0, 1.0, -1.0});
      elements[draw_below(std::ssize(elements))] = special;
    }
  }
  return values;
}

Variable RandomGraph::add_input(const Tensor& value) {
  const Tensor stored = is_floating(value.dtype()) ? value.cast(spec_.dtype).cast(dtype_) : value;
  const auto kind = draw_below(7);
  if (kind == 0) return fed.graph.constant(stored);
  if (!is_floating(stored.dtype())) return fed.feed(stored);
  return inputs_.emplace_back(kind < 4 ? fed.feed(stored)
                                       : fed.graph.parameter(make_name(), stored));
}

Variable RandomGraph::add_input(const gg::Integers& shape) {
  if (shape.empty() || !draw_one_in(4)) return add_input(draw_values(shape));
  const auto axis = draw_below(std::ssize(shape));
  gg::Integers stored = shape;
  switch (draw_below(4)) {
    case 0:
      std::swap(stored[axis], stored.back());
      return gg::swap_axes(add_input(stored), axis, -1);
    case 1: return gg::flip(add_input(stored), {axis});
    case 2: stored[axis] = 1; return gg::broadcast_to(add_input(stored), shape);
    default: {
      const auto step = 1 + draw_below(2);
      stored[axis] = stored[axis] * step + 1;
      return gg::slice(add_input(draw_values(stored)), {.axis = axis, .start = 1, .step = step});
    }
  }
}

Variable RandomGraph::add_indices(const gg::Integers& shape, std::int64_t bound) {
  Tensor values = Tensor::uninitialized(shape, DType::i64);
  for (std::int64_t& index : values.mutable_values<std::int64_t>()) index = draw_below(bound);
  return add_input(values.cast(draw_choice({DType::i64, DType::i64, DType::i32})));
}

Variable RandomGraph::draw_earlier_value() {
  const auto index = draw_one_in(3) ? draw_below(std::ssize(values_)) : std::ssize(values_) - 1;
  is_read_[index] = true;
  return values_[index];
}

Variable RandomGraph::resize_to_shape(const Variable& x, const gg::Integers& shape) {
  if (x.shape() == gg::Shape(shape)) return x;
  const std::int64_t source_count = x.shape().element_count();
  const std::int64_t target_count = gg::Shape(shape).element_count();
  if (source_count == target_count) return gg::reshape(x, shape);
  if (source_count == 0) return add_input(shape) + gg::sum(x);
  Variable list = gg::reshape(x, {source_count});
  if (source_count < target_count)
    list = gg::tile(list, {(target_count + source_count - 1) / source_count});
  const Variable part = gg::reshape(gg::slice(list, {.stop = target_count}), shape);
  return source_count < target_count ? part + add_input(shape) : part;
}

Variable RandomGraph::draw_operand(const gg::Integers& shape) {
  const Variable other = values_[draw_below(std::ssize(values_))];
  const bool is_taken = other.shape() == gg::Shape(shape) ? !draw_one_in(4) : draw_one_in(4);
  return hide_shape(is_taken ? resize_to_shape(other, shape) : add_input(shape));
}

Variable RandomGraph::draw_broadcast_operand(gg::Integers shape) {
  if (draw_one_in(2)) {
    shape.erase(shape.begin(), shape.begin() + draw_below(std::ssize(shape) + 1));
    for (std::int64_t& size : shape) size = draw_one_in(3) ? 1 : size;
  }
  return draw_operand(shape);
}

Variable RandomGraph::hide_shape(const Variable& x) {
  if (!hides_shapes_ || x.shape().rank() == 0) return x;
  return gg::reshape(x, fed.graph.constant(Tensor::from(x.shape().sizes())) * 1);
}

Variable RandomGraph::build_body(const Variables& arguments, const gg::Integers& shape) {
  const std::size_t outer = values_.size();
  const bool hid_shapes_outside = hides_shapes_;
  const std::int64_t outer_element_limit = std::exchange(
      spec_.element_limit,
      std::clamp<std::int64_t>(gg::Shape(shape).element_count(), 4, spec_.element_limit));
  values_.insert(values_.end(), arguments.begin(), arguments.end());
  is_read_.resize(values_.size());
  ++depth_;
  for (auto count = draw_below(3); count > 0; --count) append_step(engine_());
  --depth_;
  const Variable result = resize_to_shape(values_.back(), shape);
  values_.resize(outer);
  is_read_.resize(outer);
  spec_.element_limit = outer_element_limit;
  hides_shapes_ = hid_shapes_outside;
  return result;
}

/// Some steps run on operands with hidden shapes. A first application gives the result's shape.
Variable RandomGraph::apply_step(const Step& step, const Variable& x) {
  const bool may_hide_shapes = draw_one_in(6);
  const std::mt19937_64 start = engine_;
  hides_shapes_ = false;
  Variable plain = step(*this, x);
  if (!may_hide_shapes || !plain.shape().is_known()) return plain;
  engine_ = start;
  hides_shapes_ = true;
  const Variable result = step(*this, x);
  hides_shapes_ = false;
  if (!compatible(result.shape(), plain.shape())) return plain;
  return result.shape().is_known() ? result : gg::reshape(result, plain.shape());
}

/// Makes y a float of known shape with at most twice the element limit.
Variable RandomGraph::normalize_result(Variable y) {
  if (y.dtype() != dtype_) y = gg::cast(y, dtype_);
  if (!y.shape().is_known()) return gg::sum(gg::tanh(y));
  while (y.shape().element_count() > 2 * spec_.element_limit) {
    const gg::Integers shape = y.shape().sizes();
    const auto largest = std::ranges::max_element(shape);
    y = gg::slice(y, {.axis = largest - shape.begin(), .stop = *largest / 2});
  }
  return y.shape().rank() > 6 ? gg::flatten(y, 3) : y;
}

void RandomGraph::append_step(std::uint64_t seed) {
  engine_.seed(seed);
  const Step& step = steps_[draw_below(std::ssize(steps_))];
  values_.push_back(normalize_result(apply_step(step, draw_earlier_value())));
  is_read_.push_back(false);
}

void RandomGraph::add_outputs() {
  Variables terms;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (is_read_[i]) continue;
    const Variable weighted = values_[i] * draw_broadcast_operand(values_[i].shape().sizes());
    terms.push_back(draw_one_in(2) ? gg::sum(weighted) : gg::sum(gg::tanh(weighted)));
  }
  Variables outputs{gg::add_n(terms)};
  for (const Variable& input : inputs_) {
    if (!draw_one_in(5)) differentiated.push_back(input);
  }
  const Variables gradients = gg::gradients(outputs[0], differentiated);
  outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  for (auto count = draw_below(3); count > 0; --count) outputs.push_back(draw_earlier_value());

  // A training step fetches the loss alone, and updates in place.
  if (draw_one_in(3)) {
    const bool has_momentum = draw_one_in(2);
    Variables updates;
    for (std::size_t i = 0; i < differentiated.size(); ++i) {
      const Variable& weight = differentiated[i];
      if (weight.kind() != gg::VariableKind::parameter) continue;
      Variable move = gradients[i];
      if (has_momentum) {
        const Variable velocity =
            fed.graph.state(make_name(), Tensor::ones(weight.shape(), dtype_));
        move = gg::assign(velocity, velocity * 0.5 + move);
      }
      updates.push_back(gg::assign(weight, weight - move * 0.125));
    }
    if (!updates.empty()) {
      outputs = {outputs[0], gg::with_effects(outputs[0], updates)};
      differentiated.clear();
    }
  }
  fed.graph.set_outputs(outputs);
}

}  // namespace gradgraph::random_graphs
