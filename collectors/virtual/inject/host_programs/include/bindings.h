// The part of pybind11 that gives functions to Python.
#pragma once

namespace pybind11 {
struct arg {
  const char* name;
  std::string default_json;
  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg& operator=(const T& value) {
    return default_json = perfscope::Arg(value).json, *this;
  }
  arg& noconvert(bool = true) { return *this; }
};
inline std::nullopt_t none() { return std::nullopt; }
struct gil_scoped_release {};
template <class...>
struct call_guard {};

class module_ {
 public:
  template <class Function, class... Extra>
  module_& def(const char* name, Function function, const Extra&... extra) {
    if constexpr (std::is_pointer_v<Function>)
      bind(name, function);
    else
      bind(name, +function);
    (describe(extra), ...);
    return *this;
  }
  std::string& doc();

 private:
  using Caller = perfscope::Arg (*)(void (*function)(), const perfscope::Value& arguments);
  void add(const char* name, size_t parameters, void (*function)(), Caller caller);
  void describe(const arg& parameter);
  template <class Other>
  void describe(const Other&) {}
  template <class T>
  static T& as_lvalue(T&& value) {
    return value;
  }

  template <class Result, class... Parameters>
  void bind(const char* name, Result (*function)(Parameters...)) {
    add(name, sizeof...(Parameters), (void (*)())function, [](void (*erased)(), const perfscope::Value& arguments) {
      return call((Result (*)(Parameters...))erased, arguments, std::index_sequence_for<Parameters...>());
    });
  }
  template <class Result, class... Parameters, size_t... position>
  static perfscope::Arg call(Result (*function)(Parameters...), const perfscope::Value& arguments,
                             std::index_sequence<position...>) {
#define PERFSCOPE_CALL function(as_lvalue(perfscope::Read<std::decay_t<Parameters>>::from(arguments[position]))...)
    if constexpr (std::is_void_v<Result>)
      return PERFSCOPE_CALL, perfscope::Arg();
    else
      return PERFSCOPE_CALL;
  }
};
using module = module_;
}  // namespace pybind11
namespace py = pybind11;

void perfscope_bind_module(pybind11::module_&);
#define PYBIND11_MODULE(name, variable) void perfscope_bind_module(pybind11::module_& variable)
namespace torch {
template <class Function>
Function wrap_pybind_function(Function function) {
  return function;
}
}  // namespace torch
