// PyTorch's checks, and its dispatch on a tensor's type.
#pragma once

namespace perfscope {
[[noreturn]] void fail_check(const char* condition, const std::string& message);
[[noreturn]] void fail_check(const char* condition, const char* message);
inline const char* message(const char* text = "") { return text; }
template <class... Parts>
std::string message(const Parts&... parts)
  requires(sizeof...(Parts) > 1)
{
  return c10::str(parts...);
}
template <class T>
std::string message(const T& part)
  requires(!std::is_array_v<T>)
{
  return c10::str(part);
}
}  // namespace perfscope

#define TORCH_CHECK(condition, ...) \
  if (!(condition)) { \
    ::perfscope::fail_check(#condition, ::perfscope::message(__VA_ARGS__)); \
  }
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_CHECK_NOT_IMPLEMENTED TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) ::perfscope::fail_check("", ::perfscope::message(__VA_ARGS__))
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_CHECK_NE(a, b) TORCH_CHECK((a) != (b))
#define TORCH_CHECK_LE(a, b) TORCH_CHECK((a) <= (b))
#define TORCH_CHECK_LT(a, b) TORCH_CHECK((a) < (b))
#define TORCH_CHECK_GE(a, b) TORCH_CHECK((a) >= (b))
#define TORCH_CHECK_GT(a, b) TORCH_CHECK((a) > (b))
#define TORCH_WARN(...) ((void)0)
#define TORCH_WARN_ONCE(...) ((void)0)
#define C10_CUDA_CHECK(call) \
  do { \
    TORCH_CHECK((call) == 0, "CUDA error in " #call) \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define TORCH_CUDABLAS_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ((void)0)

#define AT_DISPATCH_SWITCH(type, name, ...) \
  [&] { \
    switch (::c10::ScalarType perfscope_type = type) { \
      __VA_ARGS__ \
      default: AT_ERROR('"', name, "\" not implemented for '", perfscope_type, "'"); \
    } \
  }()
#define PERFSCOPE_CASE(kind, alias, ...) \
  case kind: { \
    using alias = typename ::c10::impl::ScalarTypeToCPPType<kind>::type; \
    return __VA_ARGS__(); \
  }
#define AT_DISPATCH_CASE(type, ...) PERFSCOPE_CASE(type, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(::c10::kDouble, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(::c10::kHalf, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
  AT_DISPATCH_CASE(::c10::kByte, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kChar, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kShort, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kInt, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
  AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, \
                     PERFSCOPE_CASE(::c10::kInt, index_t, __VA_ARGS__) \
                         PERFSCOPE_CASE(::c10::kLong, index_t, __VA_ARGS__))

// A family of types, with none to three more.
#define PERFSCOPE_AND0(family, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_##family##_TYPES(__VA_ARGS__))
#define PERFSCOPE_AND1(family, a, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_##family##_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define PERFSCOPE_AND2(family, a, b, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, \
                     AT_DISPATCH_CASE_##family##_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) \
                         AT_DISPATCH_CASE(b, __VA_ARGS__))
#define PERFSCOPE_AND3(family, a, b, c, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, \
                     AT_DISPATCH_CASE_##family##_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) \
                         AT_DISPATCH_CASE(b, __VA_ARGS__) AT_DISPATCH_CASE(c, __VA_ARGS__))
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(...) PERFSCOPE_AND0(REDUCED_FLOATING, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) PERFSCOPE_AND1(FLOATING, ::c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(...) PERFSCOPE_AND0(FLOATING, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) PERFSCOPE_AND1(FLOATING, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) PERFSCOPE_AND2(FLOATING, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND3(...) PERFSCOPE_AND3(FLOATING, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) PERFSCOPE_AND0(INTEGRAL, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(...) PERFSCOPE_AND1(INTEGRAL, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND2(...) PERFSCOPE_AND2(INTEGRAL, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND3(...) PERFSCOPE_AND3(INTEGRAL, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) PERFSCOPE_AND0(ALL, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) PERFSCOPE_AND1(ALL, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) PERFSCOPE_AND2(ALL, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(...) PERFSCOPE_AND3(ALL, __VA_ARGS__)
