// Asking the virtual GPU for something, and reading its answer. process.py describes the messages.
#pragma once

namespace at {
class Tensor;
namespace indexing {
constexpr std::nullopt_t None = std::nullopt;
constexpr const char* Ellipsis = "...";
struct Slice {
  std::optional<int64_t> start, stop, step;
  Slice(std::optional<int64_t> start = {}, std::optional<int64_t> stop = {}, std::optional<int64_t> step = {})
      : start(start), stop(stop), step(step) {}
};
}  // namespace indexing
}  // namespace at

namespace perfscope {
// Any value on its way to Python.
struct Arg {
  std::string json;
  Arg();
  Arg(const Arg&);
  ~Arg();
  Arg(std::nullopt_t);
  Arg(std::initializer_list<Arg> items);
  Arg(const char* text);
  Arg(const std::string& text);
  Arg(const void* address);
  Arg(const at::Tensor& tensor);
  Arg(const at::indexing::Slice& slice);
  Arg(c10::Scalar scalar);
  Arg(c10::ScalarType type);
  Arg(c10::TypeMeta type);
  Arg(c10::Device device);
  Arg(c10::DeviceType device);
  Arg(c10::MemoryFormat format);
  Arg(c10::TensorOptions options);
  Arg(c10::Half number) : Arg(float(number)) {}
  Arg(c10::BFloat16 number) : Arg(float(number)) {}
  template <class T>
    requires std::is_arithmetic_v<T> || (std::is_enum_v<T> && std::is_convertible_v<T, int>)
  Arg(T number) : Arg() {
    if constexpr (std::is_same_v<T, bool>)
      json = number ? "true" : "false";
    else if constexpr (std::is_floating_point_v<T>)
      set_real(number);
    else
      set_whole(number);
  }
  template <class T>
  Arg(const std::optional<T>& value) : Arg(value ? Arg(*value) : Arg()) {}
  template <class T>
  Arg(const std::vector<T>& items) : Arg(list()) {
    for (const T& item : items) append(item);
  }
  template <class T, size_t N>
  Arg(const std::array<T, N>& items) : Arg(std::vector<T>(items.begin(), items.end())) {}
  template <class A, class B>
  Arg(const std::pair<A, B>& pair) : Arg(tagged("tuple", {pair.first, pair.second})) {}
  template <class... T>
  Arg(const std::tuple<T...>& items)
      : Arg(std::apply([](const T&... item) { return tagged("tuple", {Arg(item)...}); }, items)) {}

  static Arg list();
  static Arg tagged(const char* tag, const Arg& contents);
  static Arg bytes(const void* start, size_t size);
  void append(const Arg& item);
  void set_real(double number);
  void set_whole(int64_t number);
};
// The default of a parameter. It is not sent.
extern const Arg absent;

// Any value that came from Python.
struct Value {
  enum Kind : char { none = 'n', whole = 'i', real = 'f', text = 's', list = 'l', tensor = 't' } kind = none;
  int64_t integer = 0;
  double number = 0;
  std::string bytes;
  std::vector<Value> items;
  Value();
  Value(const Value&);
  Value& operator=(const Value&);
  ~Value();
  const Value& operator[](size_t position) const;
  // These throw WrongArgument where pybind11 would refuse the value.
  const Value& expect(Kind wanted) const;
  int64_t to_whole() const;
  double to_real() const;
};
struct WrongArgument {};

// Throws c10::Error if Python raises.
Value ask(const char* request, std::initializer_list<Arg> arguments);

template <class T>
struct Read {
  static T from(const Value& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>)
      return T(value.to_whole());
    else if constexpr (std::is_floating_point_v<T>)
      return value.to_real();
    else if constexpr (std::is_same_v<T, c10::Scalar>)
      return value.kind == Value::whole ? T(value.integer) : T(value.to_real());
    else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, c10::Device>)
      return value.expect(Value::text).bytes;
    else if constexpr (!std::is_void_v<T>)
      return T(value);
  }
};
template <class T>
struct Read<std::optional<T>> {
  static std::optional<T> from(const Value& value) {
    if (value.kind == Value::none) return std::nullopt;
    return Read<T>::from(value);
  }
};
template <class T>
struct Read<std::vector<T>> {
  static std::vector<T> from(const Value& value) {
    std::vector<T> items;
    for (const Value& item : value.expect(Value::list).items) items.push_back(Read<T>::from(item));
    return items;
  }
};
template <class T>
struct Read<c10::ArrayRef<T>> {
  static c10::ArrayRef<T> from(const Value& value) { return Read<std::vector<T>>::from(value); }
};
template <class Fixed, class... T>
struct ReadFixed {
  static Fixed from(const Value& value) {
    if (value.expect(Value::list).items.size() != sizeof...(T)) throw WrongArgument();
    size_t position = 0;
    return Fixed{Read<T>::from(value[position++])...};
  }
};
template <class... T>
struct Read<std::tuple<T...>> : ReadFixed<std::tuple<T...>, T...> {};
template <class A, class B>
struct Read<std::pair<A, B>> : ReadFixed<std::pair<A, B>, A, B> {};
template <class T, size_t N>
struct Read<std::array<T, N>> {
  static std::array<T, N> from(const Value& value) {
    if (value.expect(Value::list).items.size() != N) throw WrongArgument();
    std::array<T, N> items;
    for (size_t position = 0; position < N; position++) items[position] = Read<T>::from(value[position]);
    return items;
  }
};
}  // namespace perfscope
