// CUDA's keywords and data types, for a compiler that knows only C++.
#pragma once

#define __host__
#define __device__
#define __global__
#define __constant__
#define __managed__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define PERFSCOPE_VECTORS(name, T) \
  struct name##1 { T x; }; \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
PERFSCOPE_VECTORS(char, signed char)
PERFSCOPE_VECTORS(uchar, unsigned char)
PERFSCOPE_VECTORS(short, short)
PERFSCOPE_VECTORS(ushort, unsigned short)
PERFSCOPE_VECTORS(int, int)
PERFSCOPE_VECTORS(uint, unsigned)
PERFSCOPE_VECTORS(long, long)
PERFSCOPE_VECTORS(ulong, unsigned long)
PERFSCOPE_VECTORS(longlong, long long)
PERFSCOPE_VECTORS(ulonglong, unsigned long long)
PERFSCOPE_VECTORS(float, float)
PERFSCOPE_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace perfscope {
unsigned short to_Half(float value);
float from_Half(unsigned short bits);
inline unsigned short to_BFloat16(float value);
inline float from_BFloat16(unsigned short bits);
}  // namespace perfscope

#define PERFSCOPE_CUDA_FLOAT(Name, name, Torch) \
  struct Name { \
    unsigned short bits; \
    Name() = default; \
    Name(float value) : bits(perfscope::to_##Torch(value)) {} \
    operator float() const { return perfscope::from_##Torch(bits); } \
  }; \
  struct alignas(4) Name##2 { Name x, y; }; \
  inline Name __float2##name(float value) { return value; } \
  inline Name __float2##name##_rn(float value) { return value; } \
  inline Name##2 __float2##name##2_rn(float value) { return {value, value}; } \
  inline float __##name##2float(Name value) { return value; }
PERFSCOPE_CUDA_FLOAT(__half, half, Half)
PERFSCOPE_CUDA_FLOAT(__nv_bfloat16, bfloat16, BFloat16)
#define PERFSCOPE_HAS_HALF
#define PERFSCOPE_HAS_BFLOAT16
using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
struct __nv_fp8_e4m3 {
  unsigned char bits;
};
struct __nv_fp8_e5m2 {
  unsigned char bits;
};

// nvcc gives these to host code too.
template <class A, class B, class = decltype(A() + B()), class = std::enable_if_t<!std::is_same_v<A, B>>>
constexpr auto min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B, class = decltype(A() + B()), class = std::enable_if_t<!std::is_same_v<A, B>>>
constexpr auto max(A a, B b) {
  return a < b ? b : a;
}
using std::max;
using std::min;
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// Only kernels use what is in these, but a using-directive may name them.
namespace nvcuda::wmma {}
namespace cooperative_groups {}
namespace cub {}
