// A nest grows forward from a seed. Each later instruction joins it, or is moved before it if it
// is independent of it, or else after it.

#include <algorithm>
#include <ranges>
#include <set>

#include "base/hash_map.h"
#include "executor/backends/cpu/kernels/generated/machine_code.h"
#include "executor/backends/cpu/passes/loop_nest.h"
#include "executor/backends/cpu/passes/unrolling.h"

namespace gradgraph::engine {
namespace {

/// The search ends after this many instructions in a row that do not join, which keeps it linear.
constexpr std::size_t max_gap = 256;
/// These bound the size of the code, and the time to generate it.
constexpr std::size_t max_members = 4096;
constexpr std::int64_t max_operations = 8192;
constexpr std::int64_t max_generated_operations = 4 * max_operations;
constexpr std::size_t max_loop_count = 4;
/// Code that runs once in each run amortizes its generation only with this many instructions, or
/// with this many loop indices.
constexpr std::int64_t min_top_level_computations = 12;
constexpr std::int64_t min_top_level_points = 1024;
/// An outer product that would be stored at a larger size is left to a tile loop, which also fuses
/// across reductions.
constexpr std::int64_t max_outer_product_bytes = 256 << 10;
/// Other nests may store intermediate values up to this size, which a tile loop might not need.
constexpr std::int64_t max_intermediate_bytes = 32 << 20;

/// An inner loop adds its terms in sequence, so its rounding error grows with its extent.
std::int64_t get_max_inner_reduced_extent(DType dtype) {
  return dtype == DType::f64 ? 1 << 16 : 1 << 11;
}

std::int64_t count_points(const Program& program, const Instruction& instruction) {
  return instruction.outputs.empty() || instruction.inputs.empty()
             ? 1
             : product(get_long_sizes(get_iteration_shape(program, instruction)));
}

struct Member {
  /// Among the pending instructions.
  std::size_t index;
  /// For each axis of the iteration shape.
  Sizes loop_axes;
  /// Members that are connected by values have one component. Among loops of equal extents, a
  /// component's assignment can still be permuted.
  std::size_t component;
  int depth = 0;
};

struct Nest {
  DType dtype;
  Sizes extents;
  std::vector<Member> members{};
  std::vector<std::size_t> before{};
  std::vector<std::size_t> after{};
};

class NestGrower {
 public:
  NestGrower(const Program& program, const std::deque<Instruction>& pending, DType dtype)
      : program_(program),
        pending_(pending),
        nest_{dtype, get_long_sizes(get_iteration_shape(program, pending[0]))},
        point_count_(product(nest_.extents)) {}

  Nest grow() && {
    std::size_t end = 0;
    for (std::size_t index = 0;
         index < std::min(pending_.size(), end + max_gap) && nest_.members.size() < max_members &&
         cost_.operation_count < max_operations && !pending_[index].primitive->is_barrier;
         ++index) {
      const Instruction& instruction = pending_[index];
      const bool is_blocked = std::ranges::any_of(
          instruction.inputs, [&](ValueId id) { return blocked_.contains(id); });
      const bool is_dependent = std::ranges::any_of(
          instruction.inputs, [&](ValueId id) { return members_.contains(id); });
      if (!is_blocked && (is_dependent || instruction.primitive->view == nullptr) &&
          try_join(index)) {
        end = index + 1;
      } else if (is_blocked || is_dependent || instruction.outputs.empty()) {
        nest_.after.push_back(index);
        blocked_.insert(instruction.outputs.begin(), instruction.outputs.end());
      } else {
        nest_.before.push_back(index);
      }
    }
    for (std::vector<std::size_t>* list : {&nest_.before, &nest_.after})
      std::erase_if(*list, [&](std::size_t index) { return index >= end; });
    return std::move(nest_);
  }

 private:
  /// Gives each long axis the first unused loop of its extent. Empty unless all loops are used.
  std::optional<Sizes> assign_loops(const Sizes& shape) const {
    Sizes unused = nest_.extents;
    Sizes axes(shape.size(), unrolled_axis);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] <= max_unrolled_size) continue;
      auto* const found = std::ranges::find(unused, shape[axis]);
      if (found == unused.end()) return std::nullopt;
      axes[axis] = found - unused.begin();
      *found = 0;
    }
    return std::ranges::count(unused, 0) == std::ssize(unused) ? std::optional(axes) : std::nullopt;
  }

  /// The instruction's loop axes, as those of the member that computes its input imply them.
  std::optional<Sizes> propagate_loops(const Instruction& instruction, std::size_t input,
                                       const Member& producer) const {
    Sizes axes(get_iteration_shape(program_, instruction).size(), unrolled_axis);
    for (int axis = 0; axis < std::ssize(producer.loop_axes); ++axis) {
      if (producer.loop_axes[axis] == unrolled_axis) continue;
      const std::optional<int> aligned = find_aligned_axis(program_, instruction, input, axis);
      if (!aligned) return std::nullopt;
      axes[*aligned] = producer.loop_axes[axis];
    }
    return axes;
  }

  /// Renames the loops of a component so that `from` becomes `to`, and merges it into `target`.
  void merge_component(std::size_t component, const Sizes& from, const Sizes& to,
                       std::size_t target) {
    for (Member& member : nest_.members) {
      if (member.component != component) continue;
      member.component = target;
      for (std::int64_t& loop : member.loop_axes) {
        if (loop != unrolled_axis) loop = to[std::ranges::find(from, loop) - from.begin()];
      }
    }
  }

  bool try_join(std::size_t index) {
    const Instruction& instruction = pending_[index];
    const std::optional<DType> dtype = find_unrolled_dtype(program_, instruction, point_count_);
    if (dtype != nest_.dtype && dtype != DType::boolean) return false;
    const Sizes& shape = get_iteration_shape(program_, instruction);
    const std::optional<Sizes> default_axes = assign_loops(shape);
    if (!default_axes) return false;
    // With one loop there is nothing to permute.
    Member member{index, *default_axes, nest_.extents.size() > 1 ? index : 0};
    bool is_connected = false;
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
      const auto found = members_.find(instruction.inputs[i]);
      if (found == members_.end()) continue;
      const Member& producer = nest_.members[found->second];
      const std::optional<Sizes> axes = propagate_loops(instruction, i, producer);
      if (!axes || producer.depth == max_unrolled_depth) return false;
      member.depth = std::max(member.depth, producer.depth + 1);
      if (!std::exchange(is_connected, true)) {
        member.loop_axes = *axes;
        member.component = producer.component;
      } else if (producer.component != member.component) {
        merge_component(producer.component, *axes, member.loop_axes, member.component);
      } else if (*axes != member.loop_axes) {
        return false;
      }
    }
    const ValueId output = instruction.outputs[0];
    if (get_long_sizes(program_[output].shape).size() < nest_.extents.size()) {
      if (nest_.extents.size() > 1 &&
          std::ranges::max(nest_.extents) > get_max_inner_reduced_extent(nest_.dtype))
        return false;
      blocked_.insert(output);  // It is complete only when the loops end.
    } else {
      members_[output] = nest_.members.size();
    }
    nest_.members.push_back(std::move(member));
    cost_.add_instruction(program_, instruction, point_count_);
    return true;
  }

  const Program& program_;
  const std::deque<Instruction>& pending_;
  Nest nest_;
  std::int64_t point_count_;
  UnrollingCost cost_;
  /// The position in `nest_.members` of each value that later members can read.
  HashMap<ValueId, std::size_t> members_;
  HashSet<ValueId> blocked_;
};

/// Converts the scan if its whole body can be unrolled, and that is faster.
void select_scalar_scan(Instruction& scan) {
  const Program& body = scan.loop->bodies[0];
  std::set<DType> dtypes{DType::boolean};
  UnrollingCost cost;
  std::vector<int> depths(body.values.size());
  for (const Instruction& instruction : body.instructions) {
    const std::optional<DType> dtype = find_unrolled_dtype(body, instruction, 1);
    if (!dtype) return;
    dtypes.insert(*dtype);
    cost.add_instruction(body, instruction, 1);
    int& depth = depths[instruction.outputs[0]];
    for (const ValueId input : instruction.inputs) depth = std::max(depth, depths[input] + 1);
    if (depth > max_unrolled_depth) return;
  }
  for (const ValueId output : body.outputs) {
    dtypes.insert(body[output].dtype);
    cost.add_operand(body[output], 1, /*is_intermediate=*/false);
  }
  if (dtypes.size() == 2 && (dtypes.contains(DType::f32) || dtypes.contains(DType::f64)) &&
      scan.loop->count > 0 && cost.operation_count < max_operations &&
      cost.generated_cycles < cost.separate_cycles)
    scan.primitive = &scalar_scan;
}

class NestFuser {
 public:
  NestFuser(Program& program, bool is_loop_body, bool has_large_product)
      : program_(program),
        is_loop_body_(is_loop_body),
        has_large_product_(has_large_product),
        uses_(program.count_uses()),
        is_rejected_(program.values.size()),
        is_stored_anyway_(program.values.size()) {
    find_intermediates();
    for (const ValueId output : program.outputs) is_stored_anyway_[output] = true;
    for (const Instruction& instruction : std::views::reverse(program.instructions)) {
      const std::int64_t point_count = count_points(program, instruction);
      const bool can_fuse =
          find_unrolled_dtype(program, instruction, point_count) &&
          (instruction.primitive->view == nullptr || !is_stored_anyway_[instruction.outputs[0]]);
      is_stencil_loop_ |= is_loop_body && can_fuse && instruction.is(primitives::pad_with_zeros) &&
                          get_long_sizes(program[instruction.outputs[0]].shape).size() > 1;
      for (const ValueId input : instruction.inputs) {
        if (!can_fuse || product(get_long_sizes(program[input].shape)) != point_count)
          is_stored_anyway_[input] = true;
      }
    }
    pending_ = std::exchange(program.instructions, {});
  }

  void run() {
    // Parameter updates are left to kernels that work in place.
    bool has_committed = false;
    while (!pending_.empty()) {
      has_committed |= pending_[0].is(primitives::commit);
      if (!has_committed && try_fuse_nest()) continue;
      program_.append(std::move(pending_.front()));
      pending_.pop_front();
    }
  }

 private:
  void find_intermediates() {
    is_intermediate_.resize(program_.values.size());
    for (const Instruction& instruction : program_.instructions) {
      for (const ValueId output : instruction.outputs)
        is_intermediate_[output] =
            instruction.primitive->view == nullptr
                ? instruction.primitive->splits != nullptr
                : is_intermediate_[instruction.inputs[0]] && !instruction.is(primitives::broadcast);
    }
    for (ValueId id : program_.outputs) {
      for (is_intermediate_[id] = false; program_[id].producer >= 0;) {
        const Instruction& producer = program_.instructions[program_[id].producer];
        if (producer.primitive->view == nullptr) break;
        id = producer.inputs[0];
        is_intermediate_[id] = false;
      }
    }
  }

  bool try_fuse_nest() {
    const Instruction& seed = pending_[0];
    const std::optional<DType> dtype =
        find_unrolled_dtype(program_, seed, count_points(program_, seed));
    if (!dtype || *dtype == DType::boolean || seed.primitive->view != nullptr ||
        is_rejected_[seed.outputs[0]] ||
        get_long_sizes(get_iteration_shape(program_, seed)).size() > max_loop_count)
      return false;
    Nest nest = NestGrower(program_, pending_, *dtype).grow();
    if (nest.members.empty()) return false;
    const std::size_t end = nest.members.back().index + 1;
    evict_premature_members(nest);
    std::optional<Instruction> fused = make_instruction(nest);
    if (!fused) {
      for (const Member& member : nest.members)
        is_rejected_[pending_[member.index].outputs[0]] = true;
      return false;
    }
    std::vector<Instruction> next;
    for (const std::size_t index : nest.before) next.push_back(std::move(pending_[index]));
    next.push_back(std::move(*fused));
    std::ranges::sort(nest.after);
    for (const std::size_t index : nest.after) next.push_back(std::move(pending_[index]));
    pending_.erase(pending_.begin(), pending_.begin() + static_cast<std::ptrdiff_t>(end));
    pending_.insert(pending_.begin(), std::make_move_iterator(next.begin()),
                    std::make_move_iterator(next.end()));
    return true;
  }

  /// Whether readers outside the nest compute the value again, instead of loading it: a view, or a
  /// sum or product of far smaller operands, such as the differences of all pairs.
  bool is_recomputed(const Instruction& instruction) const {
    using enum ElementwiseOp;
    if (instruction.primitive->view != nullptr) return true;
    const ValueId output = instruction.outputs[0];
    return instruction.is(primitives::map) && !is_stored_anyway_[output] &&
           (instruction.function == add || instruction.function == subtract ||
            instruction.function == multiply) &&
           is_outer_product(program_, instruction);
  }

  /// Leaves a value that only a later nest reads to that nest, which saves storing it. A recomputed
  /// value that no member reads is evicted too.
  void evict_premature_members(Nest& nest) const {
    const std::size_t first_excluded = nest.after.empty() ? pending_.size() : nest.after[0];
    HashSet<ValueId> read_values;
    std::vector<Member> kept;
    for (Member& member : std::views::reverse(nest.members)) {
      const Instruction& instruction = pending_[member.index];
      const ValueId output = instruction.outputs[0];
      const bool is_premature = member.index > first_excluded && !is_stored_anyway_[output] &&
                                !nest.extents.empty() && !instruction.is(primitives::reduce);
      if (!read_values.contains(output) && (is_premature || is_recomputed(instruction))) {
        nest.after.push_back(member.index);
        continue;
      }
      read_values.insert(instruction.inputs.begin(), instruction.inputs.end());
      kept.push_back(std::move(member));
    }
    nest.members.assign(kept.rbegin(), kept.rend());
  }

  /// Empty if the nest is not worth generating. Otherwise it adds to `nest.after` the recomputed
  /// values that are also read outside.
  std::optional<Instruction> make_instruction(Nest& nest) {
    // The uses of each value that move into the body.
    HashMap<ValueId, int> moved_uses;
    std::vector<std::size_t> duplicates;
    for (const Member& member : std::views::reverse(nest.members)) {
      const Instruction& instruction = pending_[member.index];
      const ValueId output = instruction.outputs[0];
      if (is_recomputed(instruction) && uses_[output] > moved_uses[output]) {
        duplicates.push_back(member.index);
        continue;
      }
      for (const ValueId input : instruction.inputs) ++moved_uses[input];
    }

    Instruction fused{&loop_nest, {}};
    Program body;
    LoopNestLayout layout{nest.extents, {}};
    UnrollingCost cost;
    const std::int64_t point_count = product(nest.extents);
    std::vector<std::set<std::int64_t>> boundaries(nest.extents.size(), {0});
    HashMap<ValueId, ValueId> inner;
    const auto get_inner = [&](ValueId id) {
      const auto [entry, added] = inner.try_emplace(id);
      if (!added) return entry->second;
      const Value& value = program_[id];
      entry->second = body.add_value(value.dtype, value.shape);
      body.values.back().constant = value.constant;
      cost.add_operand(value, point_count, is_intermediate_[id]);
      if (!value.constant.defined()) {
        body.inputs.push_back(entry->second);
        fused.inputs.push_back(id);
      }
      return entry->second;
    };
    for (const Member& member : nest.members) {
      Instruction instruction = pending_[member.index];
      const ValueId output = instruction.outputs[0];
      cost.add_instruction(program_, instruction, point_count);
      for (ValueId& input : instruction.inputs) input = get_inner(input);
      const ValueId id = inner[output] =
          body.add_value(program_[output].dtype, program_[output].shape);
      instruction.outputs = {id};
      const bool is_stored =
          !is_recomputed(pending_[member.index]) && uses_[output] > moved_uses[output];
      if (is_stored) {
        body.outputs.push_back(id);
        fused.outputs.push_back(output);
        cost.add_operand(program_[output], point_count, is_intermediate_[output]);
      }
      bool has_boundaries = false;
      for (int axis = 0; axis < std::ssize(member.loop_axes); ++axis) {
        if (member.loop_axes[axis] == unrolled_axis) continue;
        const Sizes indices = get_boundaries(body, instruction, axis);
        boundaries[member.loop_axes[axis]].insert(indices.begin(), indices.end());
        has_boundaries |= !indices.empty();
      }
      cost.has_boundaries |= has_boundaries;
      if (is_stored || has_boundaries) layout.loop_axes.emplace_back(id, member.loop_axes);
      body.append(std::move(instruction));
    }
    for (const std::set<std::int64_t>& indices : boundaries)
      cost.operation_count *= std::ssize(indices);
    if (fused.outputs.empty() || !is_profitable(cost, point_count)) return std::nullopt;

    for (const auto& [id, count] : moved_uses) uses_[id] -= count;
    for (const ValueId input : fused.inputs) ++uses_[input];
    nest.after.insert(nest.after.end(), duplicates.begin(), duplicates.end());
    fused.attributes = layout.pack();
    Loop loop{.bodies = {},
              .count = 1,
              .input_axes = std::vector(fused.inputs.size(), unsplit_axis),
              .output_axes = std::vector(fused.outputs.size(), unsplit_axis)};
    loop.bodies.push_back(std::move(body));
    fused.loop = std::make_shared<const Loop>(std::move(loop));
    return fused;
  }

  bool is_profitable(const UnrollingCost& cost, std::int64_t point_count) const {
    if (cost.operation_count > max_generated_operations) return false;
    // Between stencils, any other kernel would divide the grid among the threads differently.
    if (point_count > 1 && is_stencil_loop_ && !has_large_product_) return true;
    if (cost.computation_count < 2 || cost.generated_cycles >= cost.separate_cycles) return false;
    const bool amortizes_generation =
        is_loop_body_ || cost.computation_count >= min_top_level_computations;
    if (point_count == 1) return amortizes_generation;
    // Chains in a tile loop compute other work as fast, and store less of it.
    if (!cost.is_irregular &&
        (!cost.has_outer_product || cost.max_intermediate_bytes > max_outer_product_bytes))
      return false;
    return (amortizes_generation || point_count >= min_top_level_points) &&
           (cost.has_boundaries || cost.max_intermediate_bytes <= max_intermediate_bytes);
  }

  Program& program_;
  bool is_loop_body_;
  bool has_large_product_;
  bool is_stencil_loop_ = false;
  std::vector<int> uses_;
  /// The members of rejected nests. Searching from them again would take quadratic time.
  std::vector<bool> is_rejected_;
  /// The values that some reader cannot compute inside its own nest.
  std::vector<bool> is_stored_anyway_;
  /// The values of which a tile loop could keep only one tile in memory.
  std::vector<bool> is_intermediate_;
  std::deque<Instruction> pending_;
};

}  // namespace

void fuse_loop_nests(Program& program, bool is_loop_body) {
  if (!generated::can_generate_code()) return;
  // A nest would split the tile loop around large matmuls and convolutions. In f32 those are neural
  // networks, for which that loop is faster.
  bool has_large_product = false;
  bool has_large_f32_product = false;
  for (Instruction& instruction : program.instructions) {
    if (instruction.is(primitives::scan)) select_scalar_scan(instruction);
    if (is_generated(instruction) || count_multiply_adds(program, instruction) == 0 ||
        find_unrolled_dtype(program, instruction, count_points(program, instruction)))
      continue;
    has_large_product = true;
    has_large_f32_product |= std::ranges::any_of(
        instruction.outputs, [&](ValueId id) { return program[id].dtype == DType::f32; });
  }
  if (!has_large_f32_product) NestFuser(program, is_loop_body, has_large_product).run();
}

}  // namespace gradgraph::engine
