// The types of PyTorch's C++ interface that reach kernels. NVRTC compiles this for the device, and the virtual GPU
// for an extension's host code, so both sides agree on each layout. It includes nothing, to stay quick.
#pragma once

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_HOST __host__
#define C10_ALWAYS_INLINE inline
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(condition) ((void)0)
#define PERFSCOPE_BOTH __host__ __device__ inline

namespace perfscope {
using Long = decltype((char*)0 - (char*)0);
#ifdef __CUDACC_RTC__
#define PERFSCOPE_CONVERSION(Result, name, result_kind, Source, source_kind, code) \
  PERFSCOPE_BOTH Result name(Source source) { \
    Result result; \
    asm(code : result_kind(result) : source_kind(source)); \
    return result; \
  }
PERFSCOPE_CONVERSION(unsigned short, to_Half, "=h", float, "f", "cvt.rn.f16.f32 %0, %1;")
PERFSCOPE_CONVERSION(float, from_Half, "=f", unsigned short, "h", "cvt.f32.f16 %0, %1;")
#else
unsigned short to_Half(float value);
float from_Half(unsigned short bits);
#endif
#if __CUDA_ARCH__ >= 800
PERFSCOPE_CONVERSION(unsigned short, to_BFloat16, "=h", float, "f", "cvt.rn.bf16.f32 %0, %1;")
#else
PERFSCOPE_BOTH unsigned short to_BFloat16(float value) { return (__builtin_bit_cast(unsigned, value) + 0x8000) >> 16; }
#endif
PERFSCOPE_BOTH float from_BFloat16(unsigned short bits) { return __builtin_bit_cast(float, unsigned(bits) << 16); }
}  // namespace perfscope

// A 16-bit float computes as a float. Beside an integer it keeps its type, and beside a wider float it takes that one.
#define PERFSCOPE_MIXED(Small, op, Other, Result, Wide) \
  PERFSCOPE_BOTH Result operator op(Small a, Other b) { return Wide(a) op Wide(b); } \
  PERFSCOPE_BOTH Result operator op(Other a, Small b) { return Wide(a) op Wide(b); }
#define PERFSCOPE_ARITHMETIC(Small, op) \
  PERFSCOPE_BOTH Small operator op(Small a, Small b) { return float(a) op float(b); } \
  PERFSCOPE_BOTH Small& operator op## = (Small & a, const Small& b) { return a = a op b; } \
  PERFSCOPE_MIXED(Small, op, float, float, float) \
  PERFSCOPE_MIXED(Small, op, double, double, double) \
  PERFSCOPE_MIXED(Small, op, int, Small, float) \
  PERFSCOPE_MIXED(Small, op, long, Small, float) \
  PERFSCOPE_MIXED(Small, op, long long, Small, float)
#define PERFSCOPE_SMALL_FLOAT(Small, conversions) \
  struct Small { \
    unsigned short x; \
    Small() = default; \
    PERFSCOPE_BOTH Small(float value) : x(perfscope::to_##Small(value)) {} \
    PERFSCOPE_BOTH operator float() const { return perfscope::from_##Small(x); } \
    conversions \
  }; \
  PERFSCOPE_BOTH Small operator-(Small a) { return -float(a); } \
  PERFSCOPE_ARITHMETIC(Small, +) \
  PERFSCOPE_ARITHMETIC(Small, -) \
  PERFSCOPE_ARITHMETIC(Small, *) \
  PERFSCOPE_ARITHMETIC(Small, /)
#define PERFSCOPE_SAME_BITS(Small, Cuda) \
  PERFSCOPE_BOTH Small(const Cuda& value) : x(*reinterpret_cast<const unsigned short*>(&value)) {} \
  PERFSCOPE_BOTH operator Cuda() const { return *reinterpret_cast<const Cuda*>(&x); }

namespace c10 {
#ifdef PERFSCOPE_HAS_HALF
PERFSCOPE_SMALL_FLOAT(Half, PERFSCOPE_SAME_BITS(Half, __half))
#else
PERFSCOPE_SMALL_FLOAT(Half, )
#endif
#ifdef PERFSCOPE_HAS_BFLOAT16
PERFSCOPE_SMALL_FLOAT(BFloat16, PERFSCOPE_SAME_BITS(BFloat16, __nv_bfloat16))
#else
PERFSCOPE_SMALL_FLOAT(BFloat16, )
#endif
namespace cuda {}
}  // namespace c10

namespace at {
using namespace c10;
namespace cuda {
using namespace c10::cuda;
}
namespace native {}

template <class T>
struct OpMathType {
  using type = T;
};
template <>
struct OpMathType<Half> {
  using type = float;
};
template <>
struct OpMathType<BFloat16> {
  using type = float;
};
template <class T>
using opmath_type = typename OpMathType<T>::type;

template <class T, bool on_gpu>
struct AccumulateType {
  using type = perfscope::Long;
};
template <bool on_gpu>
struct AccumulateType<Half, on_gpu> {
  using type = float;
};
template <bool on_gpu>
struct AccumulateType<BFloat16, on_gpu> {
  using type = float;
};
template <bool on_gpu>
struct AccumulateType<double, on_gpu> {
  using type = double;
};
template <>
struct AccumulateType<float, true> {
  using type = float;
};
template <>
struct AccumulateType<float, false> {
  using type = double;
};
template <class T, bool on_gpu>
using acc_type = typename AccumulateType<T, on_gpu>::type;

template <class T>
PERFSCOPE_BOTH T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
PERFSCOPE_BOTH T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

template <class T>
struct DefaultPtrTraits {
  using PtrType = T*;
};
template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};

// Indexes a tensor whose sizes and strides are kept elsewhere.
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = perfscope::Long>
struct TensorAccessor {
  T* start;
  const Index *lengths, *steps;
  PERFSCOPE_BOTH T* data() const { return start; }
  PERFSCOPE_BOTH Index size(Index axis) const { return lengths[axis]; }
  PERFSCOPE_BOTH Index stride(Index axis) const { return steps[axis]; }
  PERFSCOPE_BOTH decltype(auto) operator[](Index i) const {
    if constexpr (N == 1)
      return start[i * steps[0]];
    else
      return TensorAccessor<T, N - 1, Traits, Index>{start + i * steps[0], lengths + 1, steps + 1};
  }
};

// Carries its own sizes and strides, so that it can be passed to a kernel.
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = perfscope::Long>
struct GenericPackedTensorAccessor {
  T* start;
  Index lengths[N], steps[N];
  PERFSCOPE_BOTH T* data() const { return start; }
  PERFSCOPE_BOTH Index size(Index axis) const { return lengths[axis]; }
  PERFSCOPE_BOTH Index stride(Index axis) const { return steps[axis]; }
  PERFSCOPE_BOTH decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{start, lengths, steps}[i];
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, perfscope::Long>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = perfscope::Long>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
}  // namespace at

namespace torch {
using namespace at;
}
