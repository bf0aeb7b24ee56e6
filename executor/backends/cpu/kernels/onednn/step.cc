#include "executor/backends/cpu/kernels/onednn/step.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "base/fail.h"
#include "base/memory_headroom.h"
#include "base/object_pool.h"
#include "executor/backends/cpu/kernels/onednn/onednn.h"

namespace gradgraph::engine::onednn {
namespace {

dnnl::primitive create_primitive(const dnnl::primitive_desc_base& description) {
  // If an allocation failed in here, oneDNN 3.13's cache would keep a key to freed memory.
  check_memory_headroom();
  return {description.get()};
}

class PrimitiveKernel final : public Kernel {
 public:
  PrimitiveKernel(const dnnl::primitive_desc_base& description, std::vector<Argument> arguments,
                  int threads, int caller_count)
      : primitive_(create_primitive(description)),
        arguments_(std::move(arguments)),
        threads_(threads) {
    for (int i = 0; i < caller_count; ++i) calls_.add_idle(create_call());
  }

  void run(Pointers operands) const override try {
    const auto call = calls_.acquire([&] { return create_call(); });
    for (std::size_t i = 0; i < arguments_.size(); ++i)
      call->memories[i].set_data_handle(operands[i]);
    set_thread_count(threads_);
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), call->stream.get(),
                               static_cast<int>(call->arguments.size()), call->arguments.data()),
        "a oneDNN primitive failed");
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? ErrorCode::out_of_memory : ErrorCode::internal,
         error.what());
  }

 private:
  /// What one thread needs to execute the primitive.
  struct Call {
    dnnl::stream stream =
        dnnl::threadpool_interop::make_stream(get_cpu_engine(), get_thread_pool());
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  std::unique_ptr<Call> create_call() const {
    check_memory_headroom();
    auto call = std::make_unique<Call>();
    for (const Argument& argument : arguments_) {
      call->arguments.push_back(
          {argument.role,
           call->memories.emplace_back(argument.layout, get_cpu_engine(), nullptr).get()});
    }
    return call;
  }

  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;
  int threads_;
  mutable ObjectPool<Call> calls_;
};

/// Each instruction set's number has the bits of those that it includes.
bool is_isa_enabled(dnnl::cpu_isa set) {
  const auto needed = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

View allocate(BlockBuilder& builder, const dnnl::memory::desc& layout) {
  return builder.scratch(static_cast<std::int64_t>(layout.get_size()));
}

/// The same for equal blocked layouts, unlike their blobs, which hold uninitialised bytes.
std::string format_layout(const dnnl::memory::desc& layout) {
  std::string name = absl::StrCat(static_cast<int>(layout.get_data_type()));
  for (const dnnl::memory::dims& list : {layout.get_padded_dims(), layout.get_strides(),
                                         layout.get_inner_blks(), layout.get_inner_idxs()})
    absl::StrAppend(&name, ";", absl::StrJoin(list, ","));
  return name;
}

}  // namespace

const dnnl::engine& get_cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr make_attributes() {
  check_memory_headroom();  // Describing a primitive crashes if an allocation fails.
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

dnnl::memory::desc describe_view(const View& view) {
  // oneDNN recognises layouts by their strides, also those of axes of size 1.
  dnnl::memory::dims strides(view.strides.begin(), view.strides.end());
  std::int64_t extent = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, strides[axis] * view.shape[axis]);
  }
  return {{view.shape.begin(), view.shape.end()}, to_onednn_type(view.dtype), strides};
}

dnnl::memory::desc describe_any_layout(const dnnl::memory::dims& sizes, DType dtype) {
  return {sizes, to_onednn_type(dtype), dnnl::memory::format_tag::any};
}

dnnl::memory::data_type to_onednn_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

bool has_avx512() { return is_isa_enabled(dnnl::cpu_isa::avx512_core); }
bool has_bf16() { return is_isa_enabled(dnnl::cpu_isa::avx512_core_bf16); }
bool has_amx() { return is_isa_enabled(dnnl::cpu_isa::avx512_core_amx); }

View round_to_bf16(BlockBuilder& builder, const View& view) {
  // A matrix and its transpose share one copy.
  const Sizes order = view.get_memory_order();
  const auto round = [](BlockBuilder& owner, const View& source) {
    View copy = owner.allocate(DType::bf16, source.shape);
    add_reorder(owner, describe_view(source), source, describe_view(copy), copy);
    return copy;
  };
  return builder.get_or_create_packed_copy(view.transposed(order), "bf16", round)
      .transposed(invert_order(order));
}

bool is_optimized(const dnnl::primitive_desc_base& description) {
  return description &&
         std::string_view(description.impl_info_str()).find("ref") == std::string_view::npos;
}

void add_step(BlockBuilder& builder, std::string name, const dnnl::primitive_desc_base& description,
              const std::vector<Argument>& arguments) {
  std::vector<Argument> all = arguments;
  all.push_back({DNNL_ARG_SCRATCHPAD, description.scratchpad_desc(),
                 allocate(builder, description.scratchpad_desc())});
  if (arguments[0].layout.get_data_type() == dnnl::memory::data_type::bf16) name += " in bf16";
  StepSpec step{
      {std::move(name), std::string("oneDNN ") + description.impl_info_str()}, nullptr, {}, {}};
  for (std::size_t i = 0; i < all.size(); ++i)
    (i + 1 < arguments.size() ? step.reads : step.writes).push_back(all[i].view);
  step.kernel = std::make_unique<PrimitiveKernel>(description, std::move(all), builder.threads(),
                                                  builder.is_tile() ? builder.team_size() : 1);
  builder.add(std::move(step));
}

void add_reorder(BlockBuilder& builder, const dnnl::memory::desc& from_layout, const View& from,
                 const dnnl::memory::desc& to_layout, const View& to) {
  set_thread_count(builder.threads());
  add_step(builder, "reorder",
           dnnl::reorder::primitive_desc(get_cpu_engine(), from_layout, get_cpu_engine(), to_layout,
                                         make_attributes()),
           {{DNNL_ARG_FROM, from_layout, from}, {DNNL_ARG_TO, to_layout, to}});
}

View reorder_to_layout(BlockBuilder& builder, const View& view, const dnnl::memory::desc& layout) {
  if (describe_view(view) == layout) return view;
  return builder.get_or_create_packed_copy(
      view, format_layout(layout), [&](BlockBuilder& owner, const View& source) {
        View packed = allocate(owner, layout);
        add_reorder(owner, describe_view(source), source, layout, packed);
        return packed;
      });
}

}  // namespace gradgraph::engine::onednn
