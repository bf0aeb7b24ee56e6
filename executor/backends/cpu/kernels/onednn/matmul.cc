#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/kernels/onednn/step.h"

namespace gradgraph::engine::onednn {

bool add_matmul(BlockBuilder& builder, const View& a, const View& b, const View& c,
                bool accumulates, bool in_bf16) try {
  if (!is_available() || c.rank() > DNNL_MAX_NDIMS) return false;
  set_thread_count(builder.threads());
  dnnl::primitive_attr options = make_attributes();
  if (accumulates) {
    dnnl::post_ops sum;
    sum.append_sum();
    options.set_post_ops(sum);
  }
  const View left = in_bf16 ? round_to_bf16(builder, a) : a;
  const View right = in_bf16 && !builder.is_reused(b) ? round_to_bf16(builder, b) : b;
  const dnnl::memory::desc b_layout =
      builder.is_reused(b) ? describe_any_layout(describe_view(b).get_dims(), left.dtype)
                           : describe_view(right);
  const dnnl::matmul::primitive_desc matmul(get_cpu_engine(), describe_view(left), b_layout,
                                            describe_view(c), options,
                                            /*allow_empty=*/true);
  if (!is_optimized(matmul)) return false;
  add_step(builder, "matmul", matmul,
           {{DNNL_ARG_SRC, matmul.src_desc(), left},
            {DNNL_ARG_WEIGHTS, matmul.weights_desc(),
             reorder_to_layout(builder, right, matmul.weights_desc())},
            {DNNL_ARG_DST, matmul.dst_desc(), c}});
  return true;
} catch (const dnnl::error&) {
  return false;  // It cannot describe every size that we can.
}

}  // namespace gradgraph::engine::onednn
