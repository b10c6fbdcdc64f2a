// The helpers that PyTorch's CUDA headers give to kernels. It follows torch_types.h.
#pragma once

// Only host code uses what is in these, but a using-directive or an alias may name them.
namespace pybind11 {}
namespace at::indexing {}
namespace torch::autograd {}
namespace torch::nn::functional {}

#define CUDA_KERNEL_LOOP_TYPE(i, n, Index) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#ifndef PERFSCOPE_OWN_KERNEL_LOOP
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
#endif

#define PERFSCOPE_SMALL_ACCESS(Small, addition) \
  __device__ inline c10::Small atomicAdd(c10::Small* address, c10::Small value) { \
    c10::Small old; \
    asm volatile(addition " %0, [%1], %2;" : "=h"(old.x) : "l"(address), "h"(value.x)); \
    return old; \
  } \
  __device__ inline c10::Small __ldg(const c10::Small* address) { \
    c10::Small value; \
    value.x = __ldg(&address->x); \
    return value; \
  }
PERFSCOPE_SMALL_ACCESS(Half, "atom.add.noftz.f16")
// Before Hopper there is no such instruction for bfloat16. The one for halves moves the same bytes.
PERFSCOPE_SMALL_ACCESS(BFloat16, "atom.add.noftz.f16")

template <class T, class U>
__device__ inline T gpuAtomicAdd(T* address, U value) {
  if constexpr (sizeof(T) == 8 && T(0.5) == T(0))
    return atomicAdd((unsigned long long*)address, value);
  else
    return atomicAdd(address, T(value));
}
template <class U>
__device__ inline c10::Half gpuAtomicAdd(c10::Half* address, U value) {
  return atomicAdd(address, c10::Half(value));
}
template <class U>
__device__ inline c10::BFloat16 gpuAtomicAdd(c10::BFloat16* address, U value) {
  return atomicAdd(address, c10::BFloat16(value));
}
template <class T, class U>
__device__ inline void gpuAtomicAddNoReturn(T* address, U value) {
  gpuAtomicAdd(address, value);
}
