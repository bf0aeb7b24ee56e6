#include "executor/backends/cuda/codegen/task_emitter.h"

#include "base/fail.h"
#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/backends/cuda/codegen/thread_layout.h"

namespace gradgraph::engine::cuda {
namespace {

/// One thread adds more terms than this in f64, so that the error does not grow with the length.
constexpr std::int64_t max_f32_terms = 512;
/// Beyond this many waves, threads loop instead.
constexpr std::int64_t max_waves = 16;

std::string format_constant(const Expression& constant) {
  if (constant.dtype == DType::f32) return absl::StrCat("__uint_as_float(", constant.number, "u)");
  const std::string bits = absl::StrCat(static_cast<std::uint64_t>(constant.number), "ull");
  if (constant.dtype == DType::f64) return absl::StrCat("__longlong_as_double(", bits, ")");
  return is_narrow_float(constant.dtype) ? absl::StrCat(constant.dtype, "{", bits, "}")
                                         : absl::StrCat(constant.dtype, "(", bits, ")");
}

std::string format_combiner(ElementwiseOp op) {
  return absl::StrCat("[](auto a, auto b) { return op_", get_name(op), "(a, b); }");
}

/// The index of axis k is the variable ik. On the partition axis, `local` is the index in the tile.
class TaskEmitter {
 public:
  TaskEmitter(const Task& task, int partition_axis, const EmitterScope& scope)
      : partition_axis_(partition_axis),
        task_(coalesce_axes(task, partition_axis_)),
        scope_(scope),
        extents_(task_.shape) {
    if (partition_axis_ >= 0)
      extents_[partition_axis_] = extents_[partition_axis_] / scope.unit_count * scope.tile_size;
    layout_ = choose_thread_layout(
        task_, extents_, std::max<std::int64_t>(scope.grid_thread_count, scope.block_size),
        scope.block_size);
  }

  EmittedStep emit() {
    const std::int64_t span = layout_.lane_stride * layout_.lane_count;
    const std::int64_t total =
        round_up(layout_.item_count, layout_.lane_stride) * layout_.lane_count;
    const bool is_grid = scope_.grid_thread_count > 0;
    const std::int64_t blocks =
        is_grid
            ? divide_up(std::min(total, max_waves * scope_.grid_thread_count), scope_.block_size)
            : 1;
    add_line("{ using I = ", needs_wide_indices(total) ? "i64" : "i32", ";");
    const auto is_guarded = [&](const Task::Store& store) {
      return scope_.get_symbol(store.destination.buffer).is_guarded;
    };
    if (std::ranges::any_of(task_.stores, is_guarded))
      add_line("const bool may_commit = !has_failed(", get_flag(), ");");
    // The trip count is the same for a whole block, whose threads may meet in a reduction.
    add_line("for (I first = ", is_grid ? absl::StrCat("I(block) * ", scope_.block_size) : "0",
             "; first < ", total, "; first += ", blocks * scope_.block_size, ") {");
    add_line("const I thread = first + threadIdx.x, item = thread / ", span, " * ",
             layout_.lane_stride, " + thread % ", layout_.lane_stride, ", lane = thread / ",
             layout_.lane_stride, " % ", layout_.lane_count, ";");
    emit_indices("item", 0, task_.output_rank);
    add_line("const bool is_active = item < ", layout_.item_count,
             scope_.unit_count % scope_.tile_size != 0
                 ? absl::StrCat(" && i", partition_axis_, " < ", task_.shape[partition_axis_])
                 : "",
             ";");
    emit_reductions();
    add_line("if (is_active && lane == 0) {");
    emit_stores();
    add_line("}}}");
    return {std::move(code_), blocks, span > 32};
  }

 private:
  template <class... Parts>
  void add_line(const Parts&... parts) {
    absl::StrAppend(&code_, parts..., "\n");
  }

  std::string get_flag() const { return scope_.get_symbol(Resources::failure_flag).pointer; }

  bool needs_wide_indices(std::int64_t thread_total) const {
    std::int64_t reach =
        std::max(thread_total, product(absl::MakeSpan(task_.shape).subspan(task_.output_rank)));
    const auto add_view = [&](const View& view, std::int64_t extra) {
      for (int axis = 0; axis < view.rank(); ++axis)
        extra += std::abs(view.strides[axis]) * view.shape[axis];
      reach = std::max(reach, extra + std::abs(view.offset));
    };
    visit_nodes(task_, [&](const Expr& node) {
      add_view(node->view, node->kind == ExpressionKind::constant ? 0 : node->number);
      return true;
    });
    for (const Task::Store& store : task_.stores) add_view(store.destination, 0);
    return reach >= 1 << 30;
  }

  /// Defines the indices of the axes [first, last) from a row-major position among their items.
  void emit_indices(std::string_view position, int first, int last) {
    std::int64_t divisor = 1;
    for (int axis = last - 1; axis >= first; --axis) {
      const std::int64_t count = extents_[axis] / layout_.unroll[axis];
      const std::string index = absl::StrCat(
          "I(", divisor == 1 ? std::string(position) : absl::StrCat(position, " / ", divisor),
          axis == first ? "" : absl::StrCat(" % ", count), ") * ", layout_.unroll[axis]);
      if (axis == partition_axis_)
        add_line("const I local = ", index, ", i", axis, " = I(block) * ", extents_[axis],
                 " + local;");
      else
        add_line("const I i", axis, " = ", index, ";");
      divisor *= count;
    }
  }

  /// Calls `visit` with `offsets_` at each unrolled element of the axes [first, last).
  void for_each_element(int first, int last, absl::FunctionRef<void()> visit) {
    if (first == last) {
      element_values_.clear();
      return visit();
    }
    for (offsets_[first] = 0; offsets_[first] < layout_.unroll[first]; ++offsets_[first])
      for_each_element(first + 1, last, visit);
    offsets_[first] = 0;
  }

  std::string get_accumulator(const Expression* reduction) const {
    return absl::StrCat("sum", reduction_numbers_.at(reduction), "_",
                        absl::StrJoin(absl::MakeSpan(offsets_).first(task_.output_rank), "_"));
  }

  void emit_reductions() {
    std::vector<const Expression*> reductions;
    visit_nodes(task_, [&](const Expr& node) {
      if (node->kind == ExpressionKind::reduction)
        reduction_numbers_[reductions.emplace_back(node.get())] = reduction_numbers_.size();
      return true;
    });
    if (reductions.empty()) return;
    const int rank = static_cast<int>(extents_.size());
    const std::int64_t length = product(absl::MakeSpan(extents_).subspan(task_.output_rank));
    const auto get_dtype = [&](const Expression* reduction) {
      const bool is_long = !layout_.is_matmul && length > max_f32_terms * layout_.lane_count;
      return is_long && reduction->dtype == DType::f32 && reduction->op == ElementwiseOp::add
                 ? DType::f64
                 : reduction->dtype;
    };
    const auto for_each_accumulator =
        [&](absl::FunctionRef<void(const Expression*, const std::string&)> visit) {
          for_each_element(0, task_.output_rank, [&] {
            for (const Expression* reduction : reductions)
              visit(reduction, get_accumulator(reduction));
          });
        };
    for_each_accumulator([&](const Expression* reduction, const std::string& name) {
      add_line(get_dtype(reduction), " ", name, " = ",
               format_constant(*make_constant(make_identity(reduction->op, get_dtype(reduction)))),
               ";");
    });
    const std::int64_t step_count = task_.has_reduction() ? length / layout_.unroll.back() : 1;
    add_line("if (is_active) {\n#pragma unroll ",
             product(layout_.unroll) * std::ssize(reductions) > 16 ? 2 : 4);
    add_line("for (I step = lane; step < ", step_count, "; step += ", layout_.lane_count, ") {");
    emit_indices("step", task_.output_rank, rank);
    for_each_element(task_.output_rank, rank, [&] {
      for_each_accumulator([&](const Expression* reduction, const std::string& name) {
        add_line(name, " = op_", get_name(reduction->op), "<", get_dtype(reduction), ">(", name,
                 ", ", emit_value(reduction->operands[0]), ");");
      });
    });
    add_line("}}");
    variables_.clear();
    if (layout_.lane_count == 1) return;
    for_each_accumulator([&](const Expression* reduction, const std::string& name) {
      add_line(name, " = reduce_lanes<", layout_.lane_stride, ", ", layout_.lane_count, ">(", name,
               ", shared_memory, ", format_combiner(reduction->op), ");");
    });
  }

  /// All values are computed before the first store.
  void emit_stores() {
    std::string stores;
    for_each_element(0, task_.output_rank, [&] {
      for (const Task::Check& check : task_.checks) {
        const std::string has_failed = emit_value(check.has_failed);
        absl::StrAppend(&stores, "if (", has_failed, ") report_failure(", get_flag(), ", ",
                        scope_.get_symbol(check.record).pointer, ", ", emit_value(check.value),
                        ");\n");
      }
      for (std::size_t i = 0; i < task_.stores.size(); ++i) {
        const auto& [destination, value] = task_.stores[i];
        const BufferSymbol symbol = scope_.get_symbol(destination.buffer);
        const int axis = find_vector_axis(*make_load(destination), symbol);
        std::string& lanes = pending_lanes_[i];
        absl::StrAppend(&lanes, emit_value(value), ",");
        // Only the innermost unrolled axis has its elements in sequence.
        const bool is_vector = axis >= 0 && axis == task_.output_rank - 1;
        if (is_vector && offsets_[axis] + 1 < layout_.unroll[axis]) continue;
        const std::string type =
            is_vector ? format_vector_type(destination.dtype, axis) : to_string(destination.dtype);
        absl::StrAppend(&stores, symbol.is_guarded ? "if (may_commit) " : "", "*(", type, "*)",
                        format_address(destination, destination, symbol, is_vector ? axis : -1, ""),
                        " = ", type, is_vector ? "{{" : "(", lanes.substr(0, lanes.size() - 1),
                        is_vector ? "}};\n" : ");\n");
        lanes.clear();
      }
    });
    code_ += stores;
  }

  /// The name of a constant with this value. Equal definitions share one.
  std::string define_variable(const std::string& definition) {
    const auto [entry, added] = variables_.try_emplace(definition);
    if (added)
      add_line("const auto ", entry->second = absl::StrCat("v", variable_count_++), " = ",
               definition, ";");
    return entry->second;
  }

  std::string emit_value(const Expr& node) {
    if (const auto found = element_values_.find(node.get()); found != element_values_.end())
      return found->second;
    return element_values_[node.get()] = emit_new_value(*node);
  }

  std::string emit_new_value(const Expression& node) {
    switch (node.kind) {
      case ExpressionKind::constant: return define_variable(format_constant(node));
      case ExpressionKind::index:
        return define_variable(absl::StrCat(node.dtype, "(", format_offset(node.view, -1), ")"));
      case ExpressionKind::in_range:
        return define_variable(absl::StrCat(needs_wide_indices(0) ? "u64(" : "u32(",
                                            format_offset(node.view, find_uniform_axis(node)),
                                            ") < ", node.number));
      case ExpressionKind::load: return emit_load(node);
      case ExpressionKind::reduction:
        return absl::StrCat(node.dtype, "(", get_accumulator(&node), ")");
      case ExpressionKind::apply: break;
    }
    const std::string operands = absl::StrJoin(
        node.operands, ", ",
        [&](std::string* text, const Expr& operand) { *text += emit_value(operand); });
    if (node.op == ElementwiseOp::cast)
      return define_variable(absl::StrCat("convert<", node.dtype, ">(", operands, ")"));
    return define_variable(
        absl::StrCat("op_", get_name(node.op), node.is_rounded ? "_rounded(" : "(", operands, ")"));
  }

  /// An unrolled axis along which the view has stride 1 and each item starts at a multiple of the
  /// unroll factor, or -1.
  int find_aligned_axis(const View& view, absl::Span<const std::int64_t> other_terms) const {
    for (int axis = view.rank() - 1; axis >= 0; --axis) {
      const std::int64_t factor = layout_.unroll[axis];
      const auto is_multiple = [&](std::int64_t term) { return term % factor == 0; };
      if (factor > 1 && view.strides[axis] == 1 && is_multiple(view.offset / size_of(view.dtype)) &&
          std::ranges::count_if(view.strides, is_multiple) == view.rank() - 1 &&
          std::ranges::all_of(other_terms, is_multiple))
        return axis;
    }
    return -1;
  }

  /// An axis along which a range test has one result for a whole item, or -1.
  int find_uniform_axis(const Expression& in_range) const {
    return find_aligned_axis(in_range.view, {in_range.number});
  }

  int find_vector_axis(const Expression& load, const BufferSymbol& symbol) const {
    Sizes terms = load.scales;
    terms.push_back(symbol.alignment / size_of(load.dtype));
    terms.push_back(symbol.period / scope_.unit_count * scope_.tile_size);
    const int axis = find_aligned_axis(load.view, terms);
    bool is_uniform = axis >= 0;
    for (const Expr& operand : load.operands) {
      visit_nodes(operand, [&](const Expr& node) {
        if (is_uniform && !node->view.strides.empty() && node->view.strides[axis] != 0)
          is_uniform = node->kind == ExpressionKind::in_range && find_uniform_axis(*node) == axis;
        is_uniform &= node->kind != ExpressionKind::reduction;
        return is_uniform;
      });
    }
    return is_uniform ? axis : -1;
  }

  std::string format_vector_type(DType dtype, int axis) const {
    return absl::StrCat("Vector<", dtype, ", ", layout_.unroll[axis], ">");
  }

  /// In elements, at the current element, or at the first one along `vector_axis`.
  std::string format_offset(const View& view, int vector_axis, bool is_local = false) const {
    std::string text;
    std::int64_t constant = view.offset / size_of(view.dtype);
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.strides[axis] == 0) continue;
      absl::StrAppend(&text,
                      is_local && axis == partition_axis_ ? "local" : absl::StrCat("i", axis),
                      " * ", view.strides[axis], " + ");
      if (axis != vector_axis) constant += offsets_[axis] * view.strides[axis];
    }
    return absl::StrCat(text, constant);
  }

  std::string format_address(View view, const View& footprint, const BufferSymbol& symbol,
                             int vector_axis, std::string_view indirect_terms) const {
    if (symbol.period != 0) {
      // Each period of the buffer shrinks to the block's tile of it.
      const std::int64_t removed =
          symbol.period - symbol.period / scope_.unit_count * scope_.tile_size;
      view.offset -=
          footprint.offset / size_of(view.dtype) / symbol.period * removed * size_of(view.dtype);
      for (int axis = 0; axis < view.rank(); ++axis) {
        if (footprint.strides[axis] % symbol.period == 0)
          view.strides[axis] -= footprint.strides[axis] / symbol.period * removed;
      }
    }
    return absl::StrCat("((", view.dtype, "*)", symbol.pointer, " + (",
                        format_offset(view, vector_axis, symbol.period != 0), indirect_terms, "))");
  }

  std::string emit_load(const Expression& load) {
    const BufferSymbol symbol = scope_.get_symbol(load.view.buffer);
    const int axis = find_vector_axis(load, symbol);
    std::string indirect_terms;
    for (std::size_t i = 0; i < load.scales.size(); ++i)
      absl::StrAppend(&indirect_terms, " + I(", emit_value(load.operands[i + 1]), ") * ",
                      load.scales[i]);
    const std::string type =
        axis >= 0 ? format_vector_type(load.dtype, axis) : to_string(load.dtype);
    std::string text = absl::StrCat(
        symbol.is_read_only ? "load_read_only(" : "*(", "(const ", type, "*)",
        format_address(load.view, load.get_footprint(), symbol, axis, indirect_terms), ")");
    if (!load.operands.empty() && load.operands[0])
      text = absl::StrCat(emit_value(load.operands[0]), " ? ", text, " : ", type, "()");
    const std::string variable = define_variable(text);
    return axis >= 0 ? absl::StrCat(variable, ".lanes[", offsets_[axis], "]") : variable;
  }

  int partition_axis_;
  Task task_;
  const EmitterScope& scope_;
  /// The shape of one block's part.
  Sizes extents_;
  ThreadLayout layout_;
  std::string code_;
  /// The current element's position within its item.
  Sizes offsets_ = Sizes(task_.shape.size());
  HashMap<const Expression*, std::string> element_values_;
  /// Names by definition, in the current scope of the code.
  HashMap<std::string, std::string> variables_;
  int variable_count_ = 0;
  HashMap<const Expression*, std::size_t> reduction_numbers_;
  /// By store: the values of a vector that is not complete yet.
  HashMap<std::size_t, std::string> pending_lanes_;
};

}  // namespace

EmittedStep emit_task(const Task& task, int partition_axis, const EmitterScope& scope) {
  return TaskEmitter(task, partition_axis, scope).emit();
}

EmittedStep emit_scatter(const Scatter& scatter, const EmitterScope& scope) {
  const Sizes& shape = scatter.table.shape;
  const DType dtype = scatter.table.dtype;
  const std::int64_t count = scatter.indices.count();
  const std::int64_t warps_per_block = scope.block_size / 32;
  const std::int64_t max_warps = std::max(scope.grid_thread_count / 32, warps_per_block);
  const std::int64_t strips = shape[0] * divide_up(shape[2], 32);
  // Every owner reads every index.
  const std::int64_t owners = std::min({shape[1], count, divide_up(max_warps, strips)});
  const std::int64_t blocks = divide_up(std::min(strips * owners, max_warps), warps_per_block);
  const bool is_float_sum = scatter.op == ElementwiseOp::add && is_floating(dtype);
  const auto format_pointer = [&](const View& view) {
    return absl::StrCat("(", view.dtype, "*)(", scope.get_symbol(view.buffer).pointer, " + ",
                        view.offset, "), ");
  };
  std::string code = scope.get_symbol(scatter.table.buffer).is_guarded
                         ? absl::StrCat("if (!has_failed(",
                                        scope.get_symbol(Resources::failure_flag).pointer, ")) ")
                         : "";
  absl::StrAppend(&code, "scatter_rows<", is_float_sum ? DType::f64 : dtype, ", ",
                  absl::StrJoin(shape, ", "), ", ", count, ", ", owners, ">(");
  for (const View* view : {&scatter.table, &scatter.indices, &scatter.updates})
    code += format_pointer(*view);
  absl::StrAppend(
      &code, "block * ", warps_per_block, " + threadIdx.x / 32, ", blocks * warps_per_block, ", ",
      is_float_sum ? absl::StrCat("[](f64 a, f64 b) { return a + b * ",
                                  format_constant(*make_constant(scatter.scale, DType::f64)), "; }")
                   : format_combiner(scatter.op),
      ");\n");
  return {std::move(code), blocks};
}

}  // namespace gradgraph::engine::cuda
