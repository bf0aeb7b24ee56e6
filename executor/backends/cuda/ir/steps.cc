#include "executor/backends/cuda/ir/steps.h"

#include <numeric>

namespace gradgraph::engine::cuda {

int Resources::add_buffer(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<int>(buffers.size() - 1);
}

int Resources::get_root(int buffer) const {
  while (buffers[buffer].kind == BufferKind::loop_slice) buffer = buffers[buffer].index;
  return buffer;
}

std::int64_t Resources::get_alignment(int buffer) const {
  const Buffer& data = buffers[buffer];
  return data.kind == BufferKind::loop_slice
             ? std::gcd(get_alignment(data.index), data.iteration_stride)
             : 256;
}

std::vector<Access> list_accesses(const Step& step, const Resources& resources) {
  std::vector<Access> accesses;
  const auto add = [&](const View& view, AccessKind kind) {
    const int root = resources.get_root(view.buffer);
    accesses.push_back({root, kind});
    if (kind == AccessKind::write && resources.buffers[root].kind == BufferKind::parameter &&
        !resources.checks.empty())
      accesses.push_back({Resources::failure_flag, AccessKind::read});
  };
  const auto add_report = [&] {
    accesses.push_back({Resources::failure_flag, AccessKind::report});
  };
  visit_steps(step, [&](const Step& each) {
    if (const auto* task = std::get_if<Task>(&each)) {
      visit_nodes(*task, [&](const Expr& node) {
        if (node->kind == ExpressionKind::load) add(node->view, AccessKind::read);
        return true;
      });
      for (const Task::Store& store : task->stores) add(store.destination, AccessKind::write);
      if (!task->checks.empty()) add_report();
    } else if (const auto* scatter = std::get_if<Scatter>(&each)) {
      for (const View* view : {&scatter->table, &scatter->indices, &scatter->updates})
        add(*view, AccessKind::read);
      add(scatter->table, AccessKind::write);
    } else if (const auto* call = std::get_if<Call>(&each)) {
      for (const View& view : call->reads) add(view, AccessKind::read);
      for (const View& view : call->writes) add(view, AccessKind::write);
      if (call->host_executable) add_report();
    } else {
      const auto& flow = std::get<ControlFlow>(each);
      if (flow.opcode != Opcode::scan) add(flow.condition, AccessKind::read);
      if (flow.opcode == Opcode::while_loop) add_report();
    }
  });
  std::ranges::sort(accesses);
  accesses.erase(std::ranges::unique(accesses).begin(), accesses.end());
  return accesses;
}

void visit_nodes(const Task& task, absl::FunctionRef<bool(const Expr&)> visit) {
  Expression roots{ExpressionKind::apply, DType::boolean};
  for (const Task::Store& store : task.stores) roots.operands.push_back(store.value);
  for (const Task::Check& check : task.checks)
    roots.operands.insert(roots.operands.end(), {check.has_failed, check.value});
  visit_nodes(make_expression(std::move(roots)), visit);
}

void visit_steps(const Step& step, absl::FunctionRef<void(const Step&)> visit) {
  visit(step);
  const auto* flow = std::get_if<ControlFlow>(&step);
  if (flow == nullptr) return;
  for (const Steps& body : flow->bodies) {
    for (const Step& inner : body) visit_steps(inner, visit);
  }
}

std::optional<Task> transform_task(const Task& task, Sizes shape, int output_rank,
                                   ViewTransform transform) {
  // One root keeps the nodes that stores share, such as a reduction, shared.
  Expression roots{ExpressionKind::apply, DType::boolean};
  for (const Task::Store& store : task.stores)
    roots.operands.insert(roots.operands.end(), {make_load(store.destination), store.value});
  for (const Task::Check& check : task.checks)
    roots.operands.insert(roots.operands.end(), {check.has_failed, check.value});
  const Expr transformed = transform_views(make_expression(std::move(roots)), transform);
  if (!transformed) return std::nullopt;
  Task result{.shape = std::move(shape), .output_rank = output_rank, .is_update = task.is_update};
  const Expr* pair = transformed->operands.data();
  for (std::size_t i = 0; i < task.stores.size(); ++i, pair += 2)
    result.stores.push_back({pair[0]->view, pair[1]});
  for (std::size_t i = 0; i < task.checks.size(); ++i, pair += 2)
    result.checks.push_back({pair[0], pair[1], task.checks[i].record});
  return result;
}

Task coalesce_axes(const Task& task, int& partition_axis) {
  std::vector<const View*> views;
  for (const Task::Store& store : task.stores) views.push_back(&store.destination);
  visit_nodes(task, [&](const Expr& node) {
    if (!node->view.shape.empty()) views.insert(views.end(), {&node->view, &node->get_footprint()});
    return true;
  });
  Sizes shape;
  int output_rank = 0;
  const int barrier = partition_axis;
  for (int axis = 0, previous = -1; axis < std::ssize(task.shape); ++axis) {
    const std::int64_t size = task.shape[axis];
    if (size == 1) continue;
    const bool is_output = axis < task.output_rank;
    const bool joins = previous >= 0 && axis != barrier &&
                       is_output == (previous < task.output_rank) &&
                       std::ranges::all_of(views, [&](const View* view) {
                         return view->strides[previous] == view->strides[axis] * size;
                       });
    if (axis == barrier) partition_axis = output_rank;
    if (!joins) shape.push_back(1);
    shape.back() *= size;
    output_rank += !joins && is_output ? 1 : 0;
    previous = axis;
  }
  return transform_task(task, shape, output_rank,
                        [&](const View& view) { return view.reshaped(shape); })
      .value_or(task);
}

}  // namespace gradgraph::engine::cuda
