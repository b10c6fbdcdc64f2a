// CUB's reductions and scans of a whole array, run as the PyTorch operators that make the same pass over it.
#pragma once

#define PERFSCOPE_CUB_PASS(Name, operator_name) \
  template <class T, class Result> \
  static cudaError_t Name(void* scratch, size_t& scratch_bytes, T* from, Result* to, int64_t count, \
                          cudaStream_t = nullptr) { \
    if (!scratch) return scratch_bytes = 256, cudaSuccess; \
    auto type = c10::CppTypeToScalarType<std::remove_cv_t<T>>::value; \
    return perfscope::ask("whole_pass", {operator_name, type, count, (const void*)from, (const void*)to}), \
           cudaSuccess; \
  }
namespace cub {
struct DeviceReduce {
  PERFSCOPE_CUB_PASS(Sum, "sum")
  PERFSCOPE_CUB_PASS(Max, "amax")
  PERFSCOPE_CUB_PASS(Min, "amin")
};
struct DeviceScan {
  PERFSCOPE_CUB_PASS(InclusiveSum, "cumsum")
  PERFSCOPE_CUB_PASS(ExclusiveSum, "cumsum")
};
}  // namespace cub
