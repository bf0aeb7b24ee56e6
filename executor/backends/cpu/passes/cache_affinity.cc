#include "executor/backends/cpu/passes/cache_affinity.h"

namespace gradgraph::engine {

CacheAffinity::CacheAffinity(const Program& program) : program_(program) {
  for (const Instruction& instruction : program.instructions) {
    if (instruction.is(primitives::transpose))
      transposes_[instruction.outputs[0]] = {instruction.inputs[0], instruction.attributes};
    if (instruction.is(primitives::scatter_add)) scattered_.insert(instruction.inputs[0]);
  }
}

std::pair<ValueId, int> CacheAffinity::resolve_transpose(ValueId id, int axis) const {
  const auto found = transposes_.find(id);
  if (found == transposes_.end()) return {id, axis};
  return {found->second.first, static_cast<int>(found->second.second[axis])};
}

void CacheAffinity::record_split(const Instruction& instruction, const Split& split) {
  const auto record_axes = [&](const ValueIds& ids, absl::Span<const int> axes) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (axes[i] == unsplit_axis) continue;
      const auto [source, axis] = resolve_transpose(ids[i], axes[i]);
      axes_[source] = axis;
    }
  };
  record_axes(instruction.inputs, split.inputs);
  record_axes(instruction.outputs, split.outputs);
}

std::int64_t CacheAffinity::get_contiguous_bytes(ValueId id, int axis) const {
  const auto [source, source_axis] = resolve_transpose(id, axis);
  return product(absl::MakeSpan(program_[source].shape).subspan(source_axis)) *
         size_of(program_[source].dtype);
}

int CacheAffinity::get_axis_affinity(ValueId id, int axis) const {
  const auto [source, source_axis] = resolve_transpose(id, axis);
  const auto found = axes_.find(source);
  if (found == axes_.end()) return 0;
  return found->second == source_axis ? 1 : -1;
}

}  // namespace gradgraph::engine
