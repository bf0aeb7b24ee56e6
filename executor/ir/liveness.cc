#include "executor/ir/liveness.h"

#include "base/hash_map.h"
#include "executor/ir/dead_code.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {
namespace {

class LivenessFinder {
 public:
  void find(const Program& program, Liveness& liveness) {
    Scope& root = add_scope(program, liveness, nullptr, 0);
    for (const ValueId output : program.outputs) mark_value(root, output);
    while (!pending_.empty()) {
      const auto [scope, id] = pending_.back();
      pending_.pop_back();
      const auto [instruction, position] = scope->sources[id];
      if (instruction >= 0) {
        mark_output(*scope, instruction, position);
      } else if (position >= 0 && scope->outer != nullptr) {
        mark_input(*scope->outer, scope->owner, position);
      }
    }
  }

 private:
  /// The definition of a value: an instruction's output, a program input (`instruction` is -1) or a
  /// constant (both are -1).
  struct Source {
    int instruction = -1;
    int position = -1;
  };

  /// The program, or a body of the instruction `owner` of another scope.
  struct Scope {
    const Program* program;
    Liveness* liveness;
    Scope* outer;
    int owner;
    std::vector<Source> sources;
    HashMap<int, std::vector<Scope*>> bodies{};
  };

  Scope& add_scope(const Program& program, Liveness& liveness, Scope* outer, int owner) {
    liveness.values.resize(program.values.size());
    liveness.instructions.resize(program.instructions.size());
    Scope& scope = scopes_.emplace_back(
        Scope{&program, &liveness, outer, owner, std::vector<Source>(program.values.size())});
    for (int i = 0; i < std::ssize(program.inputs); ++i)
      scope.sources[program.inputs[i]].position = i;
    for (int index = 0; index < std::ssize(program.instructions); ++index) {
      const Instruction& instruction = program.instructions[index];
      for (int i = 0; i < std::ssize(instruction.outputs); ++i)
        scope.sources[instruction.outputs[i]] = {index, i};
      if (has_effect(instruction)) mark_instruction(scope, index);
    }
    return scope;
  }

  void mark_value(Scope& scope, ValueId id) {
    if (scope.liveness->values[id]) return;
    scope.liveness->values[id] = true;
    pending_.emplace_back(&scope, id);
  }

  void mark_instruction(Scope& scope, int index) {
    if (scope.liveness->instructions[index]) return;
    scope.liveness->instructions[index] = true;
    const Instruction& instruction = scope.program->instructions[index];
    if (!instruction.loop || instruction.primitive->opcode == Opcode::tile_loop) {
      for (const ValueId input : instruction.inputs) mark_value(scope, input);
      return;
    }
    const std::vector<Program>& programs = instruction.loop->bodies;
    std::vector<Liveness>& bodies = scope.liveness->bodies[index];
    bodies.resize(programs.size());
    for (std::size_t i = 0; i < programs.size(); ++i)
      scope.bodies[index].push_back(&add_scope(programs[i], bodies[i], &scope, index));
    if (!instruction.is(primitives::scan)) mark_input(scope, index, 0);  // The condition.
  }

  void mark_output(Scope& scope, int index, int position) {
    mark_instruction(scope, index);
    const auto bodies = scope.bodies.find(index);
    if (bodies == scope.bodies.end()) return;
    for (Scope* body : bodies->second) mark_value(*body, body->program->outputs[position]);
    if (std::cmp_less(position, scope.program->instructions[index].loop->carries))
      mark_input(scope, index, position);
  }

  /// Of a live loop or conditional.
  void mark_input(Scope& scope, int index, int position) {
    const Instruction& owner = scope.program->instructions[index];
    mark_value(scope, owner.inputs[position]);
    for (Scope* body : scope.bodies[index]) mark_value(*body, body->program->inputs[position]);
    if (std::cmp_less(position, owner.loop->carries)) mark_value(scope, owner.outputs[position]);
  }

  std::deque<Scope> scopes_;
  /// Live values whose sources are still to be marked.
  std::vector<std::pair<Scope*, ValueId>> pending_;
};

}  // namespace

Liveness find_liveness(const Program& program) {
  Liveness liveness;
  LivenessFinder().find(program, liveness);
  return liveness;
}

}  // namespace gradgraph::engine
