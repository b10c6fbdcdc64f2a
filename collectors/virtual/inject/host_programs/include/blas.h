// cuBLAS's products and its commonest vector routines. blas.py runs each as the matching PyTorch operator.
#pragma once

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS,
  CUBLAS_STATUS_NOT_INITIALIZED,
  CUBLAS_STATUS_ALLOC_FAILED,
  CUBLAS_STATUS_INVALID_VALUE,
  CUBLAS_STATUS_ARCH_MISMATCH,
  CUBLAS_STATUS_MAPPING_ERROR,
  CUBLAS_STATUS_EXECUTION_FAILED,
  CUBLAS_STATUS_INTERNAL_ERROR,
  CUBLAS_STATUS_NOT_SUPPORTED
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasSideMode_t { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER };
enum cublasDiagType_t { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t {
  CUBLAS_GEMM_DEFAULT,
  CUBLAS_GEMM_DFALT = 0,
  CUBLAS_GEMM_DEFAULT_TENSOR_OP,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 1
};
enum cudaDataType_t {
  CUDA_R_16F = int(c10::kHalf),
  CUDA_R_16BF = int(c10::kBFloat16),
  CUDA_R_32F = int(c10::kFloat),
  CUDA_R_64F = int(c10::kDouble),
  CUDA_R_8I = int(c10::kChar),
  CUDA_R_32I = int(c10::kInt)
};
using cudaDataType = cudaDataType_t;
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F,
  CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_32I,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32  // on tensor cores
};
struct cublasContext {
  bool tensor_cores = false;
};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t) { return CUBLAS_STATUS_SUCCESS; }
inline const char* cublasGetStatusString(cublasStatus_t) { return "CUBLAS_STATUS_SUCCESS"; }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->tensor_cores = mode == CUBLAS_TENSOR_OP_MATH || mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}
namespace at::cuda {
cublasHandle_t getCurrentCUDABlasHandle();
}

// Every product comes here.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType, int lda, long long a_step,
                                          const void* b, cudaDataType, int ldb, long long b_step, const void* beta,
                                          void* c, cudaDataType, int ldc, long long c_step, int batch, int compute,
                                          cublasGemmAlgo_t);

inline cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m, int n,
                                   int k, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                                   cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type,
                                   int ldc, int compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                    c_type, ldc, 0, 1, compute, algorithm);
}

#define PERFSCOPE_BLAS(S, T, type) \
  inline cublasStatus_t cublas##S##gemmStridedBatched( \
      cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m, int n, int k, const T* alpha, \
      const T* a, int lda, long long a_step, const T* b, int ldb, long long b_step, const T* beta, T* c, int ldc, \
      long long c_step, int batch) { \
    return cublasGemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, a, type, lda, a_step, b, type, ldb, b_step, \
                                      beta, c, type, ldc, c_step, batch, type, CUBLAS_GEMM_DEFAULT); \
  } \
  inline cublasStatus_t cublas##S##gemm(cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m, \
                                        int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb, \
                                        const T* beta, T* c, int ldc) { \
    return cublas##S##gemmStridedBatched(handle, ta, tb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
  } \
  inline cublasStatus_t cublas##S##symm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t, int m, int n, \
                                        const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta, T* c, \
                                        int ldc) { \
    if (side == CUBLAS_SIDE_RIGHT) std::swap(a, b), std::swap(lda, ldb); \
    int k = side == CUBLAS_SIDE_RIGHT ? n : m; \
    return cublas##S##gemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); \
  } \
  inline cublasStatus_t cublas##S##gemv(cublasHandle_t handle, cublasOperation_t ta, int m, int n, const T* alpha, \
                                        const T* a, int lda, const T* x, int, const T* beta, T* y, int) { \
    if (ta != CUBLAS_OP_N) std::swap(m, n); \
    return cublas##S##gemm(handle, ta, CUBLAS_OP_N, m, 1, n, alpha, a, lda, x, n, beta, y, m); \
  } \
  inline cublasStatus_t cublas##S##axpy(cublasHandle_t, int n, const T*, const T* x, int, T* y, int) { \
    return perfscope::ask("axpy", {c10::ScalarType(type), n, (const void*)x, (const void*)y}), CUBLAS_STATUS_SUCCESS; \
  } \
  inline cublasStatus_t cublas##S##scal(cublasHandle_t, int n, const T*, T* x, int) { \
    return perfscope::ask("scal", {c10::ScalarType(type), n, (const void*)x}), CUBLAS_STATUS_SUCCESS; \
  }
PERFSCOPE_BLAS(H, __half, CUDA_R_16F)
PERFSCOPE_BLAS(S, float, CUDA_R_32F)
PERFSCOPE_BLAS(D, double, CUDA_R_64F)
#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasSgemm_v2 cublasSgemm
