// CUDA's runtime, and PyTorch's wrappers of it. Streams and events order nothing, and no call fails.
#pragma once

enum cudaError { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInvalidConfiguration = 9 };
using cudaError_t = cudaError;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
constexpr cudaStream_t cudaStreamLegacy = nullptr, cudaStreamPerThread = nullptr;
#define cudaStreamDefault 0
enum { cudaStreamNonBlocking = 1, cudaEventDefault = 0, cudaEventDisableTiming = 2, cudaHostAllocDefault = 0 };
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout,
  cudaFuncAttributeNonPortableClusterSizeAllowed
};
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100 };
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual
};

// Each has its type, its field, its attribute, and its name in the virtual card's settings.
#define PERFSCOPE_PROPERTIES(_) \
  _(int, major, ComputeCapabilityMajor, major) \
  _(int, minor, ComputeCapabilityMinor, minor) \
  _(int, multiProcessorCount, MultiProcessorCount, multi_processor_count) \
  _(int, maxThreadsPerBlock, MaxThreadsPerBlock, max_threads_per_block) \
  _(int, maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, max_threads_per_multi_processor) \
  _(int, warpSize, WarpSize, warp_size) \
  _(int, l2CacheSize, L2CacheSize, L2_cache_size) \
  _(int, regsPerBlock, MaxRegistersPerBlock, regs_per_multiprocessor) \
  _(int, regsPerMultiprocessor, MaxRegistersPerMultiprocessor, regs_per_multiprocessor) \
  _(int, clockRate, ClockRate, clock_rate) \
  _(int, memoryClockRate, MemoryClockRate, memory_clock_rate) \
  _(int, memoryBusWidth, GlobalMemoryBusWidth, memory_bus_width) \
  _(size_t, totalGlobalMem, TotalGlobalMemory, total_memory) \
  _(size_t, sharedMemPerBlock, MaxSharedMemoryPerBlock, shared_memory_per_block) \
  _(size_t, sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin, shared_memory_per_block_optin) \
  _(size_t, sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, shared_memory_per_multiprocessor)
#define PERFSCOPE_FIELD(T, field, attribute, setting) T field;
#define PERFSCOPE_ATTRIBUTE(T, field, attribute, setting) cudaDevAttr##attribute,
struct cudaDeviceProp {
  PERFSCOPE_PROPERTIES(PERFSCOPE_FIELD)
  char name[256] = "virtual GPU";
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535}, cooperativeLaunch = 1;
};
enum cudaDeviceAttr {
  cudaDevAttrMaxBlockDimX,
  cudaDevAttrMaxBlockDimY,
  cudaDevAttrMaxBlockDimZ,
  cudaDevAttrMaxGridDimX,
  cudaDevAttrMaxGridDimY,
  cudaDevAttrMaxGridDimZ,
  PERFSCOPE_PROPERTIES(PERFSCOPE_ATTRIBUTE)
};
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "error" : "no error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }

#define PERFSCOPE_SUCCEEDS(name) \
  template <class... Any> \
  cudaError_t name(const Any&...) { \
    return cudaSuccess; \
  }
PERFSCOPE_SUCCEEDS(cudaGetLastError)
PERFSCOPE_SUCCEEDS(cudaPeekAtLastError)
PERFSCOPE_SUCCEEDS(cudaSetDevice)
PERFSCOPE_SUCCEEDS(cudaDeviceSynchronize)
PERFSCOPE_SUCCEEDS(cudaStreamSynchronize)
PERFSCOPE_SUCCEEDS(cudaStreamCreate)
PERFSCOPE_SUCCEEDS(cudaStreamCreateWithFlags)
PERFSCOPE_SUCCEEDS(cudaStreamDestroy)
PERFSCOPE_SUCCEEDS(cudaStreamCreateWithPriority)
PERFSCOPE_SUCCEEDS(cudaStreamWaitEvent)
PERFSCOPE_SUCCEEDS(cudaEventCreate)
PERFSCOPE_SUCCEEDS(cudaEventCreateWithFlags)
PERFSCOPE_SUCCEEDS(cudaEventDestroy)
PERFSCOPE_SUCCEEDS(cudaEventRecord)
PERFSCOPE_SUCCEEDS(cudaEventSynchronize)
PERFSCOPE_SUCCEEDS(cudaFuncSetCacheConfig)
PERFSCOPE_SUCCEEDS(cudaDeviceSetCacheConfig)
inline cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) { return *ms = 1, cudaSuccess; }

cudaError_t cudaMalloc(void** address, size_t size);
template <class T>
cudaError_t cudaMalloc(T** address, size_t size) {
  return cudaMalloc((void**)address, size);
}
template <class T>
cudaError_t cudaMallocAsync(T** address, size_t size, cudaStream_t) {
  return cudaMalloc(address, size);
}
template <class T>
cudaError_t cudaMallocHost(T** address, size_t size, int = 0) {
  return *address = (T*)calloc(size, 1), cudaSuccess;
}
#define cudaHostAlloc cudaMallocHost
inline cudaError_t cudaFreeHost(void* address) { return free(address), cudaSuccess; }
cudaError_t cudaFree(const void* address);
inline cudaError_t cudaFreeAsync(const void* address, cudaStream_t) { return cudaFree(address); }
cudaError_t cudaMemset(void* address, int byte, size_t size, cudaStream_t = nullptr);
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t = nullptr);
#define cudaMemsetAsync cudaMemset
#define cudaMemcpyAsync cudaMemcpy
template <class T>
cudaError_t cudaMemcpyToSymbol(const T&, const void* from, size_t size, size_t = 0, int = 0, cudaStream_t = nullptr) {
  return perfscope::ask("copy_to_symbol", {from, size}), cudaSuccess;
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T&, size_t size, size_t = 0, int = 0, cudaStream_t = nullptr) {
  return memset(to, 0, size), perfscope::ask("copy_from_symbol", {size}), cudaSuccess;
}
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol
#define cudaMemcpyFromSymbolAsync cudaMemcpyFromSymbol

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) perfscope::ask("allow_shared_bytes", {value});
  return cudaSuccess;
}
// The kernel's registers are not known yet, so these two answer as if it had few.
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads, size_t shared_bytes) {
  return *blocks = perfscope::ask("resident_blocks", {threads, shared_bytes}).integer, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel kernel, size_t shared_bytes = 0,
                                               int most = 0) {
  int sms, blocks;
  *block = most ? most : 1024;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, *block, shared_bytes);
  return *grid = sms * blocks, cudaSuccess;
}

namespace perfscope {
// `kernel<<<grid, block>>>(x)` is compiled as `kernel(x), launch(grid, block)`, and the kernel's body calls `capture`.
void launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr, std::optional<dim3> cluster = {});
void capture(int source, const std::type_info& type_local_to_kernel, std::initializer_list<Arg> arguments);
template <class T>
Arg parameter(T value) {
  if constexpr (std::is_arithmetic_v<T>)
    return value;
  else if constexpr (std::is_enum_v<T>)
    return int64_t(value);
  else if constexpr (std::is_pointer_v<T>)
    return Arg::tagged("pointer", (const void*)value);
  else {
#if __has_builtin(__builtin_clear_padding)
    if constexpr (std::is_trivially_copyable_v<T>) __builtin_clear_padding(&value);
#endif
    return Arg::bytes(&value, sizeof value);
  }
}
}  // namespace perfscope

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes = 0, cudaStream_t = nullptr) {
  std::apply(kernel, std::tuple<Parameters...>{*(Parameters*)*arguments++...});
  return perfscope::launch(grid, block, shared_bytes), cudaSuccess;
}
#define cudaLaunchCooperativeKernel cudaLaunchKernel

enum cudaLaunchAttributeID {
  cudaLaunchAttributeClusterDimension = 1,
  cudaLaunchAttributeCooperative,
  cudaLaunchAttributeProgrammaticStreamSerialization
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union {
    uint3 clusterDim;
    int cooperative, programmaticStreamSerializationAllowed;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  std::optional<dim3> cluster;
  for (auto* attribute = launch->attrs; attribute != launch->attrs + launch->numAttrs; attribute++) {
    const uint3& sides = attribute->val.clusterDim;
    if (attribute->id == cudaLaunchAttributeClusterDimension) cluster = dim3(sides.x, sides.y, sides.z);
  }
  kernel(arguments...);
  return perfscope::launch(launch->gridDim, launch->blockDim, launch->dynamicSmemBytes, nullptr, cluster), cudaSuccess;
}

namespace c10::cuda {
struct CUDAStream {
  operator cudaStream_t() const { return nullptr; }
  cudaStream_t stream() const { return nullptr; }
  void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(int = 0) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = 0) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, int = 0) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}
inline DeviceIndex current_device() { return 0; }
inline void set_device(int) {}
inline void device_synchronize() {}
using CUDAGuard = DeviceGuard;
using OptionalCUDAGuard = DeviceGuard;
using CUDAStreamGuard = DeviceGuard;
}  // namespace c10::cuda

namespace at::cuda {
cudaDeviceProp* getCurrentDeviceProperties();
inline cudaDeviceProp* getDeviceProperties(int) { return getCurrentDeviceProperties(); }
inline int warp_size() { return 32; }
inline bool is_available() { return true; }
inline void synchronize(int = 0) {}
template <class T>
T ATenCeilDiv(T a, T b) {
  return ceil_div(a, b);
}
}  // namespace at::cuda
