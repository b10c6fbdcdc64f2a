// A tensor that lives in Python. Its layout is known here, and every operator on it is a request.
// declarations.py writes aten_methods.h and aten_functions.h from the operators of the installed PyTorch.
#pragma once

namespace perfscope {
struct TensorState;
struct TensorOrPair;
}  // namespace perfscope

namespace at {
using perfscope::Arg;
using TensorList = ArrayRef<Tensor>;

class Tensor {
 public:
  Tensor();
  Tensor(const Tensor&);
  explicit Tensor(const perfscope::Value& value);
  ~Tensor();
  Tensor& operator=(const Tensor&) &;
  // Assigning to a view, as in `x[0] = 1`, writes its elements.
  void operator=(const Tensor& source) &&;
  void operator=(Scalar value) &&;

  bool defined() const;
  const IntArrayRef& sizes() const;
  const IntArrayRef& strides() const;
  int64_t size(int64_t axis) const;
  int64_t stride(int64_t axis) const;
  int64_t storage_offset() const;
  int64_t dim() const;
  int64_t ndimension() const { return dim(); }
  int64_t numel() const;
  int64_t element_size() const { return elementSize(scalar_type()); }
  size_t itemsize() const { return element_size(); }
  size_t nbytes() const { return numel() * element_size(); }
  ScalarType scalar_type() const;
  TypeMeta dtype() const { return {scalar_type(), is_cuda()}; }
  TypeMeta type() const { return dtype(); }
  bool is_floating_point() const { return isFloatingType(scalar_type()); }
  Device device() const { return is_cuda() ? kCUDA : kCPU; }
  DeviceIndex get_device() const { return device().index(); }
  bool is_cuda() const;
  bool is_cpu() const { return !is_cuda(); }
  bool is_sparse() const { return false; }
  Layout layout() const { return kStrided; }
  TensorOptions options() const;
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  MemoryFormat suggest_memory_format() const;
  bool is_same(const Tensor& other) const;
  bool requires_grad() const;

  void* data_ptr() const;
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }
  template <class T>
  T* data_ptr() const {
    return (T*)checked_data(CppTypeToScalarType<std::remove_cv_t<T>>::value);
  }
  template <class T>
  T* data() const {
    return data_ptr<T>();
  }
  template <class T>
  T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<T>();
  }
  Tensor data() const { return *this; }
  Scalar item() const;
  template <class T>
  T item() const {
    return item().to<T>();
  }

  template <class T, size_t N>
  TensorAccessor<T, N> accessor() const {
    check_axes(N);
    return {data_ptr<T>(), sizes().data(), strides().data()};
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
  GenericPackedTensorAccessor<T, N, Traits, Index> packed_accessor() const {
    check_axes(N);
    GenericPackedTensorAccessor<T, N, Traits, Index> packed{data_ptr<T>()};
    for (size_t axis = 0; axis < N; axis++) packed.lengths[axis] = size(axis), packed.steps[axis] = stride(axis);
    return packed;
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor32() const {
    return packed_accessor<T, N, Traits, int>();
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor64() const {
    return packed_accessor<T, N, Traits, int64_t>();
  }

  Tensor to(const Arg& where, const Arg& = perfscope::absent, const Arg& = perfscope::absent,
            const Arg& = perfscope::absent, const Arg& = perfscope::absent) const;
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor cpu() const { return to(kCPU); }
  Tensor cuda() const { return to(kCUDA); }
  Tensor operator[](const Arg& position) const;
  Tensor index(const Arg& positions) const;
  Tensor index_put_(const Arg& positions, const Arg& values) const;
#include "aten_methods.h"

  std::shared_ptr<perfscope::TensorState> state;

 private:
  void* checked_data(ScalarType expected) const;
  void check_axes(size_t expected) const;
};
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
}  // namespace at

// The result of an operator such as max, whose overloads of one length give a tensor or a pair.
struct perfscope::TensorOrPair : at::Tensor, std::tuple<at::Tensor, at::Tensor> {
  explicit TensorOrPair(const Value& value);
};
template <>
struct std::tuple_size<perfscope::TensorOrPair> : std::integral_constant<size_t, 2> {};
template <size_t N>
struct std::tuple_element<N, perfscope::TensorOrPair> {
  using type = at::Tensor;
};
namespace perfscope {
using std::get;
}

namespace at {
#include "aten_functions.h"

#define PERFSCOPE_OPERATOR(op) \
  Tensor operator op(const Tensor&, const Tensor&); \
  Tensor operator op(const Tensor&, Scalar); \
  Tensor operator op(Scalar, const Tensor&);
#define PERFSCOPE_OPERATORS(_) \
  _(+) \
  _(-) \
  _(*) \
  _(/) \
  _(%) \
  _(&) \
  _(|) \
  _(^) \
  _(<) \
  _(<=) \
  _(>) \
  _(>=) \
  _(==) \
  _(!=)
PERFSCOPE_OPERATORS(PERFSCOPE_OPERATOR)
#define PERFSCOPE_UPDATE(op) Tensor operator op(const Tensor&, const Arg&);
#define PERFSCOPE_UPDATES(_) \
  _(+=) \
  _(-=) \
  _(*=) \
  _(/=)
PERFSCOPE_UPDATES(PERFSCOPE_UPDATE)
Tensor operator-(const Tensor&);
Tensor operator~(const Tensor&);

Tensor tensor(const Arg& values, TensorOptions options = {});
Tensor from_blob(const void* start, IntArrayRef sizes, TensorOptions options = {});
inline optional<Device> device_of(const Tensor& tensor) { return tensor.device(); }
inline int64_t numel(const Tensor& tensor) { return tensor.numel(); }
inline bool is_floating_point(const Tensor& tensor) { return tensor.is_floating_point(); }
namespace native {
using namespace at;
}
namespace Reduction {
enum Reduction { None, Mean, Sum };
}

struct NoGradGuard {
  bool was_enabled;
  NoGradGuard();
  ~NoGradGuard();
};
// There is only one device.
struct DeviceGuard {
  template <class... Any>
  DeviceGuard(const Any&...) {}
  void set_index(int) {}
  void set_device(Device) {}
};
using OptionalDeviceGuard = DeviceGuard;
}  // namespace at

namespace c10 {
using at::DeviceGuard;
using at::OptionalDeviceGuard;
}  // namespace c10
namespace torch {
using Dtype = ScalarType;
}
namespace caffe2 {
using c10::TypeMeta;
}
