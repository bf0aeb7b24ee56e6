// Register allocation, and the loops around it.

#include "executor/backends/cpu/kernels/generated/machine_code.h"

#include "base/fail.h"

#ifdef __x86_64__

#include <algorithm>
#include <map>

#include "base/memory.h"
#include "executor/backends/cpu/kernels/generated/x86_assembler.h"

namespace gradgraph::engine::generated {
namespace {

/// Emits straight-line code. When registers run out, it evicts the value whose next use is last.
/// Constants and loads are emitted at their first use, and again instead of being spilled.
class BlockEmitter {
 public:
  BlockEmitter(X86Assembler& assembler, const std::vector<DataflowNode>& nodes)
      : assembler_(assembler), nodes_(nodes), states_(nodes.size()) {
    owners_.fill(no_node);
    for (auto id = static_cast<NodeId>(nodes.size()); id-- > 0;) {
      for (const NodeId argument : nodes[id].arguments) {
        if (argument != no_node) states_[argument].pending_uses.push_back(id);
      }
    }
  }

  void run() {
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].operation == Operation::call) {
        id = emit_calls(id);
      } else if (!is_reloadable(id)) {
        emit_node(id);
      }
    }
  }

 private:
  struct State {
    /// The next use is last.
    absl::InlinedVector<NodeId, 4> pending_uses;
    int register_index = -1;
    /// Where the scratch area holds it, or -1.
    std::int64_t offset = -1;
    bool owns_spill_slot = false;
  };

  bool is_reloadable(NodeId id) const { return nodes_[id].arguments[0] == no_node; }

  void evict(int register_index) {
    const NodeId id = std::exchange(owners_[register_index], no_node);
    if (id == no_node) return;
    State& state = states_[id];
    state.register_index = -1;
    if (is_reloadable(id) || state.offset >= 0) return;
    if (free_slots_.empty()) {
      const std::int64_t first = assembler_.allocate_scratch(vector_bytes);
      for (std::int64_t offset = 0; offset < vector_bytes; offset += assembler_.get_value_bytes())
        free_slots_.push_back(first + offset);
    }
    state.offset = free_slots_.back();
    state.owns_spill_slot = true;
    free_slots_.pop_back();
    assembler_.emit_scratch_store(state.offset, register_index);
  }

  /// Never evicts one of `pinned`.
  int assign_register(NodeId id, const std::array<NodeId, 3>& pinned) {
    const auto get_eviction_rank = [&](NodeId owner) {
      if (owner == no_node) return std::numeric_limits<NodeId>::max();
      return std::ranges::count(pinned, owner) > 0 ? -1 : states_[owner].pending_uses.back();
    };
    const auto index = static_cast<int>(std::ranges::max_element(owners_, {}, get_eviction_rank) -
                                        owners_.begin());
    evict(index);
    owners_[index] = id;
    return states_[id].register_index = index;
  }

  int ensure_in_register(NodeId id, const std::array<NodeId, 3>& pinned) {
    if (states_[id].register_index >= 0) return states_[id].register_index;
    const int index = assign_register(id, pinned);
    is_reloadable(id) ? assembler_.emit_load(index, nodes_[id])
                      : assembler_.emit_scratch_load(index, states_[id].offset);
    return index;
  }

  /// Returns the register that this frees, or -1.
  int consume_use(NodeId id) {
    State& state = states_[id];
    state.pending_uses.pop_back();
    if (!state.pending_uses.empty()) return -1;
    if (state.owns_spill_slot) free_slots_.push_back(state.offset);
    owners_[state.register_index] = no_node;
    return state.register_index;
  }

  void emit_node(NodeId id) {
    const DataflowNode& node = nodes_[id];
    const auto arity = node.arguments.size() - std::ranges::count(node.arguments, no_node);
    std::array<int, 3> registers{};
    for (std::size_t i = 0; i < arity; ++i)
      registers[i] = ensure_in_register(node.arguments[i], node.arguments);
    int destination = -1;
    for (std::size_t i = 0; i < arity; ++i)
      destination = std::max(destination, consume_use(node.arguments[i]));
    if (node.is_store()) return assembler_.emit_store(node, registers[0]);
    if (destination < 0) destination = assign_register(id, node.arguments);
    owners_[destination] = id;
    states_[id].register_index = destination;
    assembler_.emit_operation(node.operation, destination, registers);
  }

  /// Emits one call for the independent calls of one function from `first` on. Returns the last.
  NodeId emit_calls(NodeId first) {
    const DataflowNode& call = nodes_[first];
    NodeId end = first + 1;
    while (end < std::ssize(nodes_) && nodes_[end].operation == Operation::call &&
           nodes_[end].immediate == call.immediate &&
           std::ranges::max(nodes_[end].arguments) < first)
      ++end;
    const std::int64_t value_bytes = assembler_.get_value_bytes();
    const std::int64_t bytes = round_up((end - first) * value_bytes, vector_bytes);
    std::vector<std::int64_t> arrays{assembler_.allocate_scratch(bytes)};
    for (const NodeId argument : call.arguments) {
      if (argument != no_node) arrays.push_back(assembler_.allocate_scratch(bytes));
    }
    for (NodeId id = first; id < end; ++id) {
      const std::int64_t offset = (id - first) * value_bytes;
      for (std::size_t i = 0; i + 1 < arrays.size(); ++i) {
        const int source = ensure_in_register(nodes_[id].arguments[i], nodes_[id].arguments);
        // The unused lanes get a valid argument, which cannot select a kernel's slow path.
        value_bytes < vector_bytes&& offset % vector_bytes == 0
            ? assembler_.emit_scratch_fill(arrays[i] + offset, source)
            : assembler_.emit_scratch_store(arrays[i] + offset, source);
        consume_use(nodes_[id].arguments[i]);
      }
      states_[id].offset = arrays.back() + offset;
    }
    for (int index = 0; index < X86Assembler::register_count; ++index) evict(index);
    assembler_.emit_call(static_cast<ElementwiseOp>(call.immediate), arrays, bytes);
    return end - 1;
  }

  X86Assembler& assembler_;
  const std::vector<DataflowNode>& nodes_;
  std::vector<State> states_;
  std::array<NodeId, X86Assembler::register_count> owners_{};
  std::vector<std::int64_t> free_slots_;
};

/// What a list of statements uses, at any depth.
struct Usage {
  explicit Usage(std::span<const Statement> statements) { add_statements(statements); }

  void add_statements(std::span<const Statement> statements) {
    for (const Statement& statement : statements) {
      for (const DataflowNode& node : statement.nodes) {
        if (node.stream >= 0) ++access_counts[node.stream];
        has_calls |= node.operation == Operation::call;
      }
      add_statements(statement.body);
    }
  }

  /// By stream.
  std::map<int, std::int64_t> access_counts;
  bool has_calls = false;
};

void emit_statements(X86Assembler& assembler, std::span<const Stream> streams,
                     std::span<const Statement> statements) {
  for (const Statement& statement : statements) {
    if (statement.body.empty()) {
      assembler.set_vectorized(statement.is_vectorized);
      BlockEmitter(assembler, statement.nodes).run();
      continue;
    }
    const bool is_outermost = statement.axis == 0;
    if (!is_outermost && statement.count == 1) {
      emit_statements(assembler, streams, statement.body);
      continue;
    }
    const Usage usage(statement.body);
    const auto advance_streams = [&](std::int64_t index_count) {
      for (const auto& [stream, access_count] : usage.access_counts)
        assembler.emit_advance(stream, index_count * streams[stream].strides[statement.axis]);
    };
    assembler.emit_loop(is_outermost ? std::nullopt : std::optional(statement.count), [&] {
      emit_statements(assembler, streams, statement.body);
      advance_streams(statement.step);
    });
    if (!is_outermost) advance_streams(-statement.count * statement.step);
  }
}

void emit_function(X86Assembler& assembler, std::span<const Stream> streams,
                   std::span<const Statement> statements) {
  const Usage usage(statements);
  std::vector<int> ranked_streams;
  for (const auto& [stream, access_count] : usage.access_counts) ranked_streams.push_back(stream);
  // A pointer in memory costs most if the innermost loop advances it.
  std::ranges::sort(ranked_streams, std::greater(), [&](int stream) {
    const Sizes& strides = streams[stream].strides;
    return std::tuple(!strides.empty() && strides.back() != 0, usage.access_counts.at(stream),
                      stream);
  });
  assembler.emit_prologue(ranked_streams, usage.has_calls);
  emit_statements(assembler, streams, statements);
  assembler.emit_epilogue();
}

}  // namespace

MachineCode generate_code(DType dtype, std::span<const Stream> streams,
                          std::span<const std::vector<Statement>> functions) try {
  const auto assembler = std::make_shared<X86Assembler>(dtype, streams);
  std::vector<std::size_t> entries;
  for (const std::vector<Statement>& statements : functions) {
    entries.push_back(assembler->getSize());
    emit_function(*assembler, streams, statements);
  }
  assembler->finish();
  MachineCode code{{}, assembler->get_scratch_bytes(), assembler};
  for (const std::size_t entry : entries)
    code.functions.push_back(
        reinterpret_cast<MachineCode::Function>(assembler->getCode<std::uint8_t*>() + entry));
  return code;
} catch (const Xbyak::Error& error) {
  rethrow_assembler_error(error);
}

}  // namespace gradgraph::engine::generated

#else

namespace gradgraph::engine::generated {

MachineCode generate_code(DType, std::span<const Stream>, std::span<const std::vector<Statement>>) {
  fail(ErrorCode::internal, "there is no code generator for this CPU");
}

}  // namespace gradgraph::engine::generated

#endif
