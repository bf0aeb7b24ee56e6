// The number of steps is not known when memory is planned, so they cannot all be kept. A stack with
// a fixed number of slots holds some, and the others are recomputed from the nearest one, on
// the binomial schedule, which repeats each step the fewest times. All of it is while loops again,
// so it nests and can be differentiated.

#include "ops/while_gradient.h"

#include <cmath>

#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// With 32 slots, 527 steps are each taken twice and 52,359 four times. Large carries get fewer.
constexpr std::int64_t max_slots = 32;
constexpr std::int64_t min_slots = 8;
constexpr std::int64_t target_stack_elements = 1 << 22;

std::int64_t checkpoint_stride(std::int64_t distance, std::int64_t free_slots) {
  if (distance < -max_elements || distance > max_elements)
    fail(ErrorCode::out_of_range, "a loop cannot take ", distance, " steps");
  if (free_slots <= 1) return distance;
  // With s slots, C(s + r, r) states can be visited backwards while no step is taken over r times.
  const auto slots = static_cast<double>(free_slots);
  double reachable_states = 1;
  double repeats = 0;
  while (reachable_states <= static_cast<double>(distance)) {
    ++repeats;
    reachable_states = reachable_states * (slots + repeats) / repeats;
  }
  const double remaining_states =
      std::min(reachable_states * slots / (slots + repeats), static_cast<double>(distance));
  return std::max<std::int64_t>(distance - (std::llround(remaining_states) - 1), 1);
}

Variables sublist(const Variables& list, std::size_t first, std::size_t count) {
  const auto selected = std::span(list).subspan(first, count);
  return {selected.begin(), selected.end()};
}

Variables concat_lists(std::initializer_list<Variables> lists) {
  Variables all;
  for (const Variables& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// A state is the iteration count followed by the user's carries.
class WhileGradient {
 public:
  explicit WhileGradient(const DiffContext& context)
      : context_(context), state_size_(context.outputs.size() - 1) {
    for (std::size_t i = 0; i < context.inputs.size(); ++i) {
      if (i <= state_size_ ? is_floating(context.dtype(i)) : context.wanted[i])
        targets_.push_back(i);
    }
  }

  Variables build() {
    const Variables initial = sublist(context_.inputs, 1, state_size_);
    Variable elements = make_list_constant(initial[0], {0});
    for (const Variable& value : initial) elements += prod(shape_of(value));
    slots_ = clip(target_stack_elements / elements, min_slots, max_slots);

    Variables carries{context_.outputs[1] - 1, zeros_like(initial[0])};
    for (const Variable& value : initial)
      carries.push_back(broadcast_to(value, concat({slots_, shape_of(value)})));
    for (const std::size_t input : targets_) {
      const bool has_upstream = input <= state_size_ && context_.upstreams[input].defined();
      carries.push_back(has_upstream ? context_.upstreams[input]
                                     : zeros_like(context_.inputs[input]));
    }
    carries = while_loop([&](const Variables& current) { return current[0] >= initial[0]; },
                         [&](const Variables& current) { return step_back(current); }, carries);

    Variables gradients(context_.inputs.size());
    for (std::size_t i = 0; i < targets_.size(); ++i)
      gradients[targets_[i]] = carries[2 + state_size_ + i];
    return gradients;
  }

 private:
  Variables make_body_arguments(const Variables& state) const {
    const Variables outer =
        sublist(context_.inputs, 1 + state_size_, context_.inputs.size() - 1 - state_size_);
    Variables arguments =
        concat_lists({{state[0].graph().constant(Tensor::scalar(true))}, state, outer});
    for (Variable& argument : arguments) argument = identity(argument);
    return arguments;
  }

  Variables forward(const Variables& arguments) const {
    return inline_body(context_.attribute<Graph>("body"), arguments[0].graph(), arguments);
  }

  /// `stack` is the index of the top slot, and then each value's slots.
  Variables read_top_state(const Variables& stack) const {
    Variables state;
    for (const Variable& slots : std::span(stack).subspan(1))
      state.push_back(gather(slots, stack[0]));
    return state;
  }

  /// Advances from the top state toward `target_step`, and pushes the state that it stops at.
  Variables push(const Variables& stack, const Variable& target_step) const {
    const LocationScope location(context_.location);
    const Variables start = read_top_state(stack);
    Variables next{stack[0] + 1};
    const Variable stop = start[0] + make("checkpoint_stride",
                                          {target_step - start[0], squeeze(slots_, 0) - next[0]});
    const Variables state =
        while_loop([&](const Variables& current) { return current[0] < stop; },
                   [&](const Variables& current) {
                     return sublist(forward(make_body_arguments(current)), 1, state_size_);
                   },
                   start);
    for (std::size_t i = 0; i < state_size_; ++i)
      next.push_back(scatter_update(stack[1 + i], next[0], state[i]));
    return next;
  }

  /// The carries are the step to undo, the stack, and the targets' gradients so far.
  Variables step_back(const Variables& carries) const {
    const LocationScope location(context_.location);
    Variables stack = while_loop(
        [&](const Variables& current) { return gather(current[1], current[0]) < carries[0]; },
        [&](const Variables& current) { return push(current, carries[0]); },
        sublist(carries, 1, 1 + state_size_));
    const Variables arguments = make_body_arguments(read_top_state(stack));
    Variables totals = sublist(carries, 2 + state_size_, targets_.size());
    Variables upstreams(1 + state_size_);
    Variables target_arguments;
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      target_arguments.push_back(arguments[targets_[i]]);
      if (targets_[i] <= state_size_) upstreams[targets_[i]] = totals[i];
    }
    const Variables found = fill_undefined_with_zeros(
        context_.differentiate(forward(arguments), upstreams, target_arguments), target_arguments);
    for (std::size_t i = 0; i < targets_.size(); ++i)
      totals[i] = targets_[i] <= state_size_ ? found[i] : totals[i] + found[i];
    stack[0] -= 1;
    return concat_lists({{carries[0] - 1}, stack, totals});
  }

  const DiffContext& context_;
  std::size_t state_size_;
  /// The inputs whose gradients the backward loop carries.
  std::vector<std::size_t> targets_;
  Variable slots_;
};

}  // namespace

Variables differentiate_while(const DiffContext& context) { return WhileGradient(context).build(); }

DifferentialFunction make_checkpoint_stride_op() {
  return {
      .name = "checkpoint_stride",
      .min_inputs = 2,
      .infer =
          [](const Node& node) {
            for (std::size_t i = 0; i < 2; ++i)
              require_type(node.inputs[i].type(), {DType::i64, {}}, "input", i);
            return TensorTypes{{DType::i64, {}}};
          },
      .kernel =
          [](const KernelCall& call) {
            call.output<std::int64_t>()[0] =
                checkpoint_stride(call.input<std::int64_t>(0)[0], call.input<std::int64_t>(1)[0]);
          },
  };
}

}  // namespace gradgraph
