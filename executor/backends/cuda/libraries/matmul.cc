// cuBLASLt is column-major, where a row-major matrix is its own transpose. So c = a * b is computed
// as c^T = b^T * a^T, with b as the library's first operand.
#include "executor/backends/cuda/libraries/matmul.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"
#include "executor/backends/cuda/driver/stream.h"

#define GRADGRAPH_CUBLAS(function) GRADGRAPH_IMPORT(load_cublas(), function)
#define GRADGRAPH_CALL_CUBLAS(function, ...) \
  check_cublas_status(GRADGRAPH_CUBLAS(function)(__VA_ARGS__), #function)

namespace gradgraph::engine::cuda {
namespace {

/// NVIDIA's recommendation for Hopper. Most algorithms use little or none of it.
constexpr std::uint64_t max_workspace_bytes = 32 << 20;

const SharedLibrary& load_cublas() {
  static const SharedLibrary library(absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR),
                                     "cuBLASLt, which matmul on a GPU needs");
  return library;
}

void check_cublas_status(cublasStatus_t status, const char* function_name) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    fail(ErrorCode::out_of_memory, "out of GPU memory in ", function_name);
  fail(ErrorCode::internal, function_name,
       " failed: ", GRADGRAPH_CUBLAS(cublasLtGetStatusString)(status));
}

template <class Handle>
using CublasObject = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t to_cuda_type(DType dtype) {
  switch (dtype) {
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    case DType::f64: return CUDA_R_64F;
    default: fail(ErrorCode::internal, "a cuBLASLt matmul cannot have dtype ", dtype);
  }
}

/// A batch of column-major matrices.
struct MatrixLayout {
  DType dtype;
  /// Whether this is the transpose of the operand that the library multiplies.
  bool is_transposed;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading_dimension;
  std::int64_t batch_stride;
};

/// Empty unless `view` has stride 1 along one matrix axis, and no overlap along the other.
std::optional<MatrixLayout> find_layout(const View& view) {
  if (view.count() == 0 || view.strides[0] < 0) return std::nullopt;
  for (const int inner : {2, 1}) {
    const int outer = 3 - inner;
    const std::int64_t rows = view.shape[inner];
    const std::int64_t leading_dimension = view.shape[outer] == 1 ? rows : view.strides[outer];
    if ((rows == 1 || view.strides[inner] == 1) && leading_dimension >= rows)
      return MatrixLayout{view.dtype,        inner == 1,        rows,
                          view.shape[outer], leading_dimension, view.strides[0]};
  }
  return std::nullopt;
}

CublasObject<cublasLtMatrixLayout_t> create_layout(const MatrixLayout& layout,
                                                   std::int32_t batch_count) {
  cublasLtMatrixLayout_t handle = nullptr;
  GRADGRAPH_CALL_CUBLAS(cublasLtMatrixLayoutCreate, &handle, to_cuda_type(layout.dtype),
                        layout.rows, layout.columns, layout.leading_dimension);
  CublasObject<cublasLtMatrixLayout_t> owner(handle, GRADGRAPH_CUBLAS(cublasLtMatrixLayoutDestroy));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    GRADGRAPH_CALL_CUBLAS(cublasLtMatrixLayoutSetAttribute, handle, attribute, &value,
                          sizeof(value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch_count);
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  return owner;
}

class Matmul : public Operation {
 public:
  Matmul(cublasLtHandle_t handle, const MatrixLayout& a, const MatrixLayout& b,
         const MatrixLayout& c, std::int32_t batch_count, bool has_bias)
      : handle_(handle),
        a_layout_(create_layout(a, batch_count)),
        b_layout_(create_layout(b, batch_count)),
        c_layout_(create_layout(c, batch_count)),
        a_operation_(a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N),
        b_operation_(b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N),
        result_dtype_(c.dtype),
        has_bias_(has_bias) {}

  /// Takes the heuristic's first choice. Returns false if it has none.
  bool select_algorithm(std::uint32_t alignment_bytes) {
    cublasLtMatmulPreference_t handle = nullptr;
    GRADGRAPH_CALL_CUBLAS(cublasLtMatmulPreferenceCreate, &handle);
    const CublasObject<cublasLtMatmulPreference_t> preference(
        handle, GRADGRAPH_CUBLAS(cublasLtMatmulPreferenceDestroy));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      GRADGRAPH_CALL_CUBLAS(cublasLtMatmulPreferenceSetAttribute, handle, attribute, &value,
                            sizeof(value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      set(attribute, alignment_bytes);
    // The other split-K schemes round the partial sums to the result's dtype.
    if (result_dtype_ == DType::bf16)
      set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    // The heuristic reads only the alignment of the bias address.
    const auto descriptor =
        create_descriptor(std::bit_cast<const std::byte*>(std::uintptr_t{alignment_bytes}));
    int count = 0;
    const cublasStatus_t status = GRADGRAPH_CUBLAS(cublasLtMatmulAlgoGetHeuristic)(
        handle_, descriptor.get(), b_layout_.get(), a_layout_.get(), c_layout_.get(),
        c_layout_.get(), handle, 1, &choice_, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
      return false;
    check_cublas_status(status, "cublasLtMatmulAlgoGetHeuristic");
    return count > 0;
  }

  std::int64_t get_workspace_bytes() const { return choice_.workspaceSize; }

  void enqueue(Stream& stream, std::span<std::byte* const> operands) const override {
    const auto& target = static_cast<DriverStream&>(stream);
    const ContextScope scope(target.get_context());
    const auto descriptor = create_descriptor(operands[2]);
    std::byte* const result = operands[has_bias_ ? 3 : 2];
    const auto multiply = [&](auto one, auto zero) {
      GRADGRAPH_CALL_CUBLAS(cublasLtMatmul, handle_, descriptor.get(), &one, operands[1],
                            b_layout_.get(), operands[0], a_layout_.get(), &zero, result,
                            c_layout_.get(), result, c_layout_.get(), &choice_.algo,
                            operands.back(), choice_.workspaceSize, target.get_handle());
    };
    if (result_dtype_ == DType::f64) return multiply(1.0, 0.0);
    multiply(1.0F, 0.0F);
  }

 private:
  /// It holds the address of the bias, so concurrent calls cannot share one.
  CublasObject<cublasLtMatmulDesc_t> create_descriptor(const std::byte* bias) const {
    const bool is_f64 = result_dtype_ == DType::f64;
    cublasLtMatmulDesc_t handle = nullptr;
    GRADGRAPH_CALL_CUBLAS(cublasLtMatmulDescCreate, &handle,
                          is_f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                          is_f64 ? CUDA_R_64F : CUDA_R_32F);
    CublasObject<cublasLtMatmulDesc_t> owner(handle, GRADGRAPH_CUBLAS(cublasLtMatmulDescDestroy));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      GRADGRAPH_CALL_CUBLAS(cublasLtMatmulDescSetAttribute, handle, attribute,
                            static_cast<const void*>(&value), sizeof(value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, b_operation_);
    set(CUBLASLT_MATMUL_DESC_TRANSB, a_operation_);
    if (has_bias_) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return owner;
  }

  cublasLtHandle_t handle_;
  CublasObject<cublasLtMatrixLayout_t> a_layout_;
  CublasObject<cublasLtMatrixLayout_t> b_layout_;
  CublasObject<cublasLtMatrixLayout_t> c_layout_;
  cublasOperation_t a_operation_;
  cublasOperation_t b_operation_;
  DType result_dtype_;
  bool has_bias_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

cublasLtHandle_t CublasLt::get_handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) GRADGRAPH_CALL_CUBLAS(cublasLtCreate, &handle_);
  return handle_;
}

std::optional<LibraryCall> CublasLt::prepare_matmul(const MatmulSpec& spec) {
  const std::optional<MatrixLayout> a = find_layout(spec.a);
  const std::optional<MatrixLayout> b = find_layout(spec.b);
  const std::optional<MatrixLayout> c = find_layout(spec.c);
  const std::int64_t batch_count = spec.c.shape[0];
  if (!a || !b || !c || c->is_transposed || batch_count > std::numeric_limits<std::int32_t>::max())
    return std::nullopt;
  auto matmul = std::make_unique<Matmul>(get_handle(), *a, *b, *c, batch_count, spec.has_bias);
  if (!matmul->select_algorithm(std::min(spec.alignment_bytes, 256))) return std::nullopt;
  const std::int64_t workspace_bytes = matmul->get_workspace_bytes();
  return LibraryCall{std::move(matmul), "cuBLASLt", workspace_bytes};
}

}  // namespace gradgraph::engine::cuda
