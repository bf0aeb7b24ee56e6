#include "executor/backends/cpu/passes/blocked_matmul.h"

#include <ranges>

#include "executor/backends/cpu/kernels/cache_sizes.h"
#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {
namespace {

/// Packing b in each call must be spread over this many rows.
constexpr std::int64_t min_blocked_rows = 64;
/// Blocks need this many columns to reuse a.
constexpr std::int64_t min_blocked_columns = 64;
/// A longer epilogue is faster as a chain, which keeps its values in registers.
constexpr std::size_t max_epilogue_stages = 5;
/// Bounds the search for a result's reader, which keeps the pass linear.
constexpr std::size_t max_search_distance = 24;

/// With AVX-512, oneDNN's f32 matmul runs near the peak rate. With AVX2 it reaches 50% to 75%, its
/// sgemm 35% to 90% depending on the shape, and our blocked kernel 80% to 90%.
bool is_blocked_gemm_candidate(const MatmulSizes& sizes) {
  return sizes.columns >= min_blocked_columns &&
         (sizes.dtype == DType::f64 || (sizes.dtype == DType::f32 && !onednn::has_avx512() &&
                                        sizes.depth <= max_sequential_matmul_depth));
}

std::optional<MatmulSizes> get_matmul_sizes(const Program& program, const Instruction& matmul) {
  if (!matmul.is(primitives::matmul)) return std::nullopt;
  const Value& b = program[matmul.inputs[1]];
  if (b.rank() != 2 || b.count() == 0) return std::nullopt;
  return MatmulSizes{b.dtype, program[matmul.inputs[0]].count() / b.shape[0], b.shape[0],
                     b.shape[1]};
}

std::vector<bool> find_run_invariant_values(const Program& program, const CompileOptions& options) {
  std::vector<bool> is_invariant(program.values.size(), true);
  for (std::size_t i = 0; i < program.inputs.size(); ++i)
    is_invariant[program.inputs[i]] = options.inputs[i].feed < 0;
  for (const Instruction& instruction : program.instructions) {
    const bool has_invariant_inputs =
        std::ranges::all_of(instruction.inputs, [&](ValueId id) { return is_invariant[id]; });
    for (const ValueId output : instruction.outputs) is_invariant[output] = has_invariant_inputs;
  }
  return is_invariant;
}

ValueId skip_views(const Program& program, ValueId id) {
  while (program[id].producer >= 0 &&
         program.instructions[program[id].producer].primitive->view != nullptr)
    id = program.instructions[program[id].producer].inputs[0];
  return id;
}

class EpilogueFuser {
 public:
  EpilogueFuser(const Program& program, std::deque<Instruction>& pending, std::span<const int> uses)
      : program_(program), pending_(pending), uses_(uses), result_(pending[0].outputs[0]) {}

  void run(bool packs_weights) {
    matmul_.packs_weights = packs_weights;
    fused_.inputs = {pending_[0].inputs[0], pending_[0].inputs[1]};
    if (pending_[0].inputs.size() > 2) {
      fused_.inputs.push_back(pending_[0].inputs[2]);
      matmul_.epilogue.push_back({ElementwiseOp::add, {BlockedMatmul::previous_result, 2}, false});
    }
    std::vector<std::size_t> members{0};
    // The fused instruction takes the position of its last member.
    for (std::size_t index = 1; index < std::min(pending_.size(), max_search_distance) &&
                                matmul_.epilogue.size() < max_epilogue_stages;
         ++index) {
      const Instruction& next = pending_[index];
      if (next.primitive->is_barrier || next.primitive->multiply_adds != nullptr || next.loop ||
          std::ranges::find_first_of(next.inputs, fused_.outputs) != next.inputs.end())
        break;
      if (std::ranges::count(next.inputs, result_) == 0) continue;
      if (!try_add_stage(next)) break;
      members.push_back(index);
    }
    fused_.outputs.push_back(result_);
    fused_.attributes = matmul_.pack();
    pending_[members.back()] = std::move(fused_);
    members.pop_back();
    for (const std::size_t member : std::views::reverse(members))
      pending_.erase(pending_.begin() + static_cast<std::ptrdiff_t>(member));
  }

 private:
  bool try_add_stage(const Instruction& map) {
    if (!map.is(primitives::map)) return false;
    const Value& product = program_[result_];
    const Value& output = program_[map.outputs[0]];
    // Each operand must be a matrix of the product's shape, one row, or a scalar.
    const auto is_addressable = [&](ValueId id) {
      const Value& input = program_[id];
      return input.count() == product.count() || input.count() == 1 ||
             (input.count() == product.shape.back() && input.count() == input.shape.back());
    };
    if (output.dtype != product.dtype || output.shape != product.shape ||
        simd::find_map(map.function, product.dtype) == nullptr ||
        !std::ranges::all_of(map.inputs, is_addressable))
      return false;
    BlockedMatmul::Stage stage{
        map.function, {}, uses_[result_] > std::ranges::count(map.inputs, result_)};
    for (const ValueId input : map.inputs) {
      stage.operands.push_back(input == result_ ? BlockedMatmul::previous_result
                                                : std::ssize(fused_.inputs));
      if (input != result_) fused_.inputs.push_back(input);
    }
    if (stage.stores_previous_result) fused_.outputs.push_back(result_);
    matmul_.epilogue.push_back(std::move(stage));
    result_ = map.outputs[0];
    return true;
  }

  const Program& program_;
  std::deque<Instruction>& pending_;
  std::span<const int> uses_;
  ValueId result_;
  BlockedMatmul matmul_;
  Instruction fused_{&blocked_matmul, {}};
};

}  // namespace

constexpr Primitive blocked_matmul{
    .opcode = Opcode::matmul,
    .name = "blocked_matmul",
    .multiply_adds = [](const Program& program, const Instruction& instruction) {
      return primitives::matmul.multiply_adds(program, instruction);
    }};

BlockedMatmul BlockedMatmul::unpack(const Sizes& attributes) {
  BlockedMatmul matmul{attributes[0] != 0};
  for (const auto* next = attributes.begin() + 1; next != attributes.end(); next += 3 + next[2])
    matmul.epilogue.push_back(
        {static_cast<ElementwiseOp>(next[0]), Sizes(next + 3, next + 3 + next[2]), next[1] != 0});
  return matmul;
}

Sizes BlockedMatmul::pack() const {
  Sizes attributes{packs_weights ? 1 : 0};
  for (const Stage& stage : epilogue) {
    attributes.insert(attributes.end(),
                      {static_cast<std::int64_t>(stage.function),
                       stage.stores_previous_result ? 1 : 0, std::ssize(stage.operands)});
    attributes.insert(attributes.end(), stage.operands.begin(), stage.operands.end());
  }
  return attributes;
}

bool is_blocked_gemm_profitable(const MatmulSizes& sizes) {
  return is_blocked_gemm_candidate(sizes) && sizes.rows >= min_blocked_rows &&
         sizes.rows * sizes.depth * sizes.columns >= min_large_matmul_multiply_adds;
}

bool is_packed_gemm_profitable(const MatmulSizes& sizes) {
  // Smaller weights stay in the cache, where tiles are faster.
  return is_blocked_gemm_candidate(sizes) &&
         sizes.depth * sizes.columns * size_of(sizes.dtype) > get_l2_cache_bytes() * 3 / 8;
}

HashSet<ValueId> select_packed_weights(const Program& program, const CompileOptions& options) {
  HashSet<ValueId> weights;
  if (!options.updated_inputs.empty()) return weights;
  for (const Instruction& instruction : program.instructions) {
    const std::optional<MatmulSizes> sizes = get_matmul_sizes(program, instruction);
    if (sizes && is_packed_gemm_profitable(*sizes)) weights.insert(instruction.inputs[1]);
  }
  if (weights.empty()) return weights;
  HashMap<ValueId, std::int64_t> packed_counts;
  for (const ValueId id : weights) packed_counts[skip_views(program, id)] += program[id].count();
  const std::vector<bool> is_invariant = find_run_invariant_values(program, options);
  erase_if(weights, [&](ValueId id) {
    const ValueId source = skip_views(program, id);
    return !is_invariant[id] || packed_counts.at(source) > program[source].count();
  });
  return weights;
}

bool try_fuse_blocked_matmul(const Program& program, std::deque<Instruction>& pending,
                             std::span<const int> uses, bool packs_weights) {
  const std::optional<MatmulSizes> sizes = get_matmul_sizes(program, pending[0]);
  if (!sizes || !(packs_weights || is_blocked_gemm_profitable(*sizes))) return false;
  EpilogueFuser(program, pending, uses).run(packs_weights);
  return true;
}

}  // namespace gradgraph::engine
