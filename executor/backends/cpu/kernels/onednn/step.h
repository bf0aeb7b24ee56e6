// Turning a oneDNN primitive into a step.
#pragma once

#include <dnnl.hpp>
#include <dnnl_threadpool.hpp>

#include "executor/backends/cpu/lowering/block_builder.h"

namespace gradgraph::engine::onednn {

/// False once the process has begun to exit, when no primitive can be created any more.
bool is_available();

const dnnl::engine& get_cpu_engine();

/// Sets the thread count of the primitives that this thread describes or executes from now on.
void set_thread_count(int threads);

/// Runs oneDNN's parallel loops with `run_in_parallel`.
dnnl::threadpool_interop::threadpool_iface* get_thread_pool();

/// Selects a user scratchpad, without which a primitive cannot run on two threads at once.
dnnl::primitive_attr make_attributes();

dnnl::memory::desc describe_view(const View& view);
/// Leaves the layout to the primitive.
dnnl::memory::desc describe_any_layout(const dnnl::memory::dims& sizes, DType dtype);
dnnl::memory::data_type to_onednn_type(DType dtype);

/// A copy in bf16, with its axes in the same order in memory. It is cached as a packed copy.
View round_to_bf16(BlockBuilder& builder, const View& view);

/// Whether there is a primitive, and not a reference implementation.
bool is_optimized(const dnnl::primitive_desc_base& description);

struct Argument {
  /// Such as DNNL_ARG_SRC.
  int role;
  dnnl::memory::desc layout;
  View view;
};

/// The last argument is written. The description must have been made after `set_thread_count` with
/// the builder's threads.
void add_step(BlockBuilder& builder, std::string name, const dnnl::primitive_desc_base& description,
              const std::vector<Argument>& arguments);

void add_reorder(BlockBuilder& builder, const dnnl::memory::desc& from_layout, const View& from,
                 const dnnl::memory::desc& to_layout, const View& to);

/// The view in the layout that a primitive chose, cached as a packed copy.
View reorder_to_layout(BlockBuilder& builder, const View& view, const dnnl::memory::desc& layout);

}  // namespace gradgraph::engine::onednn
