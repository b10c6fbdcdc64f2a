// What PyTorch's functions take besides tensors: types, devices, options, scalars and lists.
#pragma once

// Each has its C++ type, its name in C++, a second name, and its name in Python.
#define PERFSCOPE_SCALAR_TYPES(_) \
  _(uint8_t, Byte, UInt8, uint8) \
  _(int8_t, Char, Int8, int8) \
  _(int16_t, Short, Int16, int16) \
  _(int, Int, Int32, int32) \
  _(int64_t, Long, Int64, int64) \
  _(c10::Half, Half, Float16, float16) \
  _(float, Float, Float32, float32) \
  _(double, Double, Float64, float64) \
  _(bool, Bool, Bool8, bool) \
  _(c10::BFloat16, BFloat16, BF16, bfloat16) \
  _(c10::Float8_e4m3fn, Float8_e4m3fn, E4M3, float8_e4m3fn) \
  _(c10::Float8_e5m2, Float8_e5m2, E5M2, float8_e5m2) \
  _(uint16_t, UInt16, U16, uint16) \
  _(uint32_t, UInt32, U32, uint32) \
  _(uint64_t, UInt64, U64, uint64) \
  _(c10::complex<float>, ComplexFloat, Complex64, complex64) \
  _(c10::complex<double>, ComplexDouble, Complex128, complex128)

namespace c10 {
using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;
struct Float8_e4m3fn {
  uint8_t x;
};
struct Float8_e5m2 {
  uint8_t x;
};
template <class T>
struct alignas(2 * sizeof(T)) complex {
  T real_, imag_;
};

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
  std::string msg() const { return what(); }
};
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

#define PERFSCOPE_ENUMERATOR(T, Name, Other, python) Name,
enum class ScalarType : int8_t { PERFSCOPE_SCALAR_TYPES(PERFSCOPE_ENUMERATOR) Undefined };
template <class T>
struct CppTypeToScalarType;
namespace impl {
template <ScalarType>
struct ScalarTypeToCPPType;
}
#define PERFSCOPE_TYPE_NAMES(T, Name, Other, python) \
  constexpr ScalarType k##Name = ScalarType::Name, k##Other = ScalarType::Name; \
  template <> \
  struct CppTypeToScalarType<T> { \
    static constexpr ScalarType value = ScalarType::Name; \
  }; \
  template <> \
  struct impl::ScalarTypeToCPPType<ScalarType::Name> { \
    using type = T; \
  };
PERFSCOPE_SCALAR_TYPES(PERFSCOPE_TYPE_NAMES)
constexpr ScalarType kF16 = kHalf, kF32 = kFloat, kF64 = kDouble, kI32 = kInt, kI64 = kLong, kU8 = kByte, kI8 = kChar;
const char* toString(ScalarType type);
size_t elementSize(ScalarType type);
bool isFloatingType(ScalarType type);
std::ostream& operator<<(std::ostream& out, ScalarType type);

// What Tensor::dtype and Tensor::type return.
struct TypeMeta {
  ScalarType type;
  bool on_gpu = false;
  operator ScalarType() const { return type; }
  ScalarType toScalarType() const { return type; }
  ScalarType scalarType() const { return type; }
  size_t itemsize() const { return elementSize(type); }
  const char* name() const { return toString(type); }
  bool is_cuda() const { return on_gpu; }
};
inline ScalarType typeMetaToScalarType(TypeMeta type) { return type; }

enum class DeviceType : int8_t { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
using DeviceIndex = int8_t;
struct Device {
  DeviceType kind;
  Device(DeviceType kind, int = 0) : kind(kind) {}
  Device(const std::string& name) : kind(name == "cpu" ? kCPU : kCUDA) {}
  Device(const char* name) : Device(std::string(name)) {}
  DeviceType type() const { return kind; }
  DeviceIndex index() const { return is_cuda() ? 0 : -1; }
  bool has_index() const { return is_cuda(); }
  bool is_cuda() const { return kind == kCUDA; }
  bool is_cpu() const { return kind == kCPU; }
  std::string str() const { return is_cuda() ? "cuda:0" : "cpu"; }
  bool operator==(const Device& other) const { return kind == other.kind; }
};
std::ostream& operator<<(std::ostream& out, Device device);

enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
enum class Layout : int8_t { Strided };
constexpr Layout kStrided = Layout::Strided;

struct TensorOptions {
  optional<ScalarType> type;
  optional<DeviceType> place;
  optional<MemoryFormat> format;
  TensorOptions() = default;
  TensorOptions(ScalarType type) : type(type) {}
  TensorOptions(TypeMeta type) : type(type.type) {}
  TensorOptions(Device device) : place(device.kind) {}
  TensorOptions(DeviceType place) : place(place) {}
  TensorOptions dtype(ScalarType chosen) const;
  template <class T>
  TensorOptions dtype() const {
    return dtype(CppTypeToScalarType<T>::value);
  }
  TensorOptions device(Device chosen, int index = 0) const;
  TensorOptions memory_format(MemoryFormat chosen) const;
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions requires_grad(bool) const { return *this; }
  TensorOptions pinned_memory(bool) const { return *this; }
  TypeMeta dtype() const { return {type.value_or(kFloat)}; }
  Device device() const { return place.value_or(kCPU); }
};
inline TensorOptions dtype(ScalarType type) { return type; }
template <class T>
TensorOptions dtype() {
  return CppTypeToScalarType<T>::value;
}
inline TensorOptions device(Device device) { return device; }
inline TensorOptions requires_grad(bool = true) { return {}; }

struct Scalar {
  double real = 0;
  int64_t whole = 0;
  bool is_whole = true;
  Scalar() = default;
  template <class T>
    requires std::is_convertible_v<T, double>
  Scalar(T value) : real(value), whole(value), is_whole(std::is_integral_v<T>) {}
  template <class T>
  T to() const {
    if constexpr (std::is_integral_v<T>)
      return whole;
    else
      return real;
  }
  double toDouble() const { return real; }
  float toFloat() const { return real; }
  int toInt() const { return whole; }
  int64_t toLong() const { return whole; }
  bool toBool() const { return real; }
  bool isFloatingPoint() const { return !is_whole; }
};

// Unlike PyTorch's, it owns its elements, so that it never outlives them.
template <class T>
struct ArrayRef : std::vector<T> {
  ArrayRef() = default;
  ArrayRef(const T& only) : std::vector<T>(1, only) {}
  ArrayRef(std::initializer_list<T> items) : std::vector<T>(items) {}
  ArrayRef(const std::vector<T>& items) : std::vector<T>(items) {}
  ArrayRef(const T* first, size_t count) : std::vector<T>(first, first + count) {}
  template <size_t N>
  ArrayRef(const std::array<T, N>& items) : ArrayRef(items.data(), N) {}
  template <size_t N>
  ArrayRef(const T (&items)[N]) : ArrayRef(items, N) {}
  std::vector<T> vec() const { return *this; }
  bool equals(const ArrayRef& other) const { return vec() == other.vec(); }
  ArrayRef slice(size_t first, size_t count) const { return ArrayRef(this->data() + first, count); }
  ArrayRef slice(size_t first) const { return slice(first, this->size() - first); }
};
using IntArrayRef = ArrayRef<int64_t>;
using OptionalIntArrayRef = optional<IntArrayRef>;
std::ostream& operator<<(std::ostream& out, const IntArrayRef& sizes);
int64_t maybe_wrap_dim(int64_t axis, int64_t axes, bool wrap_scalar = true);
int64_t multiply_integers(const std::vector<int64_t>& factors);
std::vector<int64_t> irange(int64_t first, int64_t end);
inline std::vector<int64_t> irange(int64_t end) { return irange(0, end); }
}  // namespace c10

extern template class std::vector<int64_t>;

#define PERFSCOPE_LIMITS(Small, largest, smallest, step) \
  template <> \
  struct std::numeric_limits<c10::Small> { \
    static c10::Small infinity() { return INFINITY; } \
    static c10::Small max() { return largest; } \
    static c10::Small lowest() { return -largest; } \
    static c10::Small min() { return smallest; } \
    static c10::Small epsilon() { return step; } \
  };
PERFSCOPE_LIMITS(Half, 65504.0f, 0x1p-14f, 0x1p-10f)
PERFSCOPE_LIMITS(BFloat16, 0x1.fep127f, 0x1p-126f, 0x1p-7f)
