// What the headers declare, and the program's main loop. It is compiled once, and linked with each extension.
#include <cxxabi.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include <set>

#include "standard.h"

template class std::vector<int64_t>;
using namespace perfscope;
using at::Tensor;

struct perfscope::TensorState {
  int64_t handle, offset;
  c10::ScalarType type;
  bool on_gpu;
  c10::IntArrayRef sizes, strides;
  void* address = nullptr;
  // A copy of a CPU tensor's elements, once host code has asked for their address.
  std::optional<std::string> host_bytes;
  ~TensorState();
};

namespace {
// memory.py gives out the GPU's addresses from this range, in which nothing is mapped.
constexpr uintptr_t first_gpu_address = 0x2000ul << 32, gpu_addresses_end = 0x5000ul << 32;
constexpr int touched_gpu_memory = 77;
constexpr size_t most_copied_bytes = 1 << 20;

FILE *from_python, *to_python;
unsigned patience_s;
// Never destroyed, since an extension's static tensors may outlive them.
auto& live_tensors = *new std::map<int64_t, std::weak_ptr<TensorState>>;
auto& released = *new std::set<int64_t>;

bool is_gpu_address(const void* address) {
  return first_gpu_address <= uintptr_t(address) && uintptr_t(address) < gpu_addresses_end;
}

void on_fault(int, siginfo_t* fault, void*) {
  if (is_gpu_address(fault->si_addr)) _exit(touched_gpu_memory);
  signal(SIGSEGV, SIG_DFL);
  raise(SIGSEGV);
}

// Before an extension's static variables are made, since those may ask for tensors.
__attribute__((constructor(101))) void connect() {
  int input, output;
  sscanf(getenv("PERFSCOPE_HOST_PROGRAM"), "%d %d %u", &input, &output, &patience_s);
  from_python = fdopen(input, "r");
  to_python = fdopen(output, "w");
  rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  alarm(patience_s);
}

Value read_value() {
  Value value;
  char kind, word[40];
  if (fscanf(from_python, " %c%39s", &kind, word) != 2) _exit(0);  // the script has ended
  fgetc(from_python);
  value.kind = Value::Kind(kind);
  value.integer = strtoll(word, nullptr, 10);
  value.number = strtod(word, nullptr);
  if (kind == Value::text) {
    value.bytes.resize(value.integer);
    if (fread(value.bytes.data(), 1, value.integer, from_python) != size_t(value.integer)) _exit(0);
  } else if (kind == Value::list || kind == Value::tensor) {
    for (int64_t item = 0; item < value.integer; item++) value.items.push_back(read_value());
  }
  return value;
}

Value exchange(const char* request, const std::string& arguments) {
  Arg handles = std::vector<int64_t>(released.begin(), released.end());
  released.clear();
  alarm(0);
  fflush(stdout);
  fprintf(to_python, "[\"%s\",%s,%s]\n", request, arguments.c_str(), handles.json.c_str());
  fflush(to_python);
  Value answer = read_value();
  alarm(patience_s);
  return answer;
}

TensorState& state_of(const Tensor& tensor) {
  TORCH_CHECK(tensor.defined(), "the tensor is undefined");
  return *tensor.state;
}

#define PERFSCOPE_TYPE_FACTS(T, Name, Other, python) {#Name, #python, sizeof(T)},
const struct {
  const char *name, *python;
  size_t size;
} type_facts[] = {PERFSCOPE_SCALAR_TYPES(PERFSCOPE_TYPE_FACTS){"Undefined", "", 0}};
}  // namespace

// Messages

__attribute__((init_priority(102))) const Arg perfscope::absent = [] {
  Arg nothing;
  nothing.json.clear();
  return nothing;
}();
Arg::Arg() : json("null") {}
Arg::Arg(const Arg&) = default;
Arg::~Arg() = default;
Arg::Arg(std::nullopt_t) : Arg() {}
Arg::Arg(std::initializer_list<Arg> items) : json("[]") {
  for (const Arg& item : items) append(item);
}
Arg::Arg(const char* text) : Arg(std::string(text)) {}
Arg::Arg(const std::string& text) : Arg(tagged("text", bytes(text.data(), text.size()))) {}
Arg::Arg(const void* address) : Arg(int64_t(address)) {}
Arg::Arg(const at::indexing::Slice& slice) : Arg(tagged("slice", {slice.start, slice.stop, slice.step})) {}
Arg::Arg(c10::Scalar scalar) : Arg(scalar.is_whole ? Arg(scalar.whole) : Arg(scalar.real)) {}
Arg::Arg(c10::ScalarType type) : Arg(tagged("torch", type_facts[int(type)].python)) {}
Arg::Arg(c10::TypeMeta type) : Arg(type.type) {}
Arg::Arg(c10::Device device) : Arg(tagged("device", device.str())) {}
Arg::Arg(c10::DeviceType device) : Arg(c10::Device(device)) {}
Arg::Arg(c10::TensorOptions options) : Arg(tagged("options", {options.type, options.place, options.format})) {}
Arg::Arg(c10::MemoryFormat format) {
  const char* names[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
  json = tagged("torch", names[int(format)]).json;
}
Arg::Arg(const Tensor& tensor) : Arg() {
  if (!tensor.defined()) return;
  const auto& held = tensor.state->host_bytes;
  json = tagged("tensor", {tensor.state->handle, held ? bytes(held->data(), held->size()) : Arg()}).json;
}
Arg Arg::list() { return Arg(std::initializer_list<Arg>()); }
Arg Arg::tagged(const char* tag, const Arg& contents) {
  Arg value;
  value.json = "{\"" + std::string(tag) + "\":" + contents.json + "}";
  return value;
}
Arg Arg::bytes(const void* start, size_t size) {
  Arg digits;
  digits.json = "\"";
  for (auto byte = (const unsigned char*)start; size--; byte++)
    digits.json += {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15]};
  digits.json += '"';
  return tagged("bytes", digits);
}
void Arg::append(const Arg& item) {
  if (item.json.empty()) return;
  json.pop_back();
  json += (json.size() > 1 ? "," : "") + item.json + "]";
}
void Arg::set_whole(int64_t number) { json = std::to_string(number); }
void Arg::set_real(double number) {
  char digits[40];
  snprintf(digits, sizeof digits, "%.17e", number);
  json = std::isnan(number) ? "NaN" : number == INFINITY ? "Infinity" : number == -INFINITY ? "-Infinity" : digits;
}

Value::Value() = default;
Value::Value(const Value&) = default;
Value& Value::operator=(const Value&) = default;
Value::~Value() = default;
const Value& Value::operator[](size_t position) const { return items.at(position); }
const Value& Value::expect(Kind wanted) const { return kind == wanted ? *this : throw WrongArgument(); }
int64_t Value::to_whole() const { return kind == tensor ? Tensor(*this).item().whole : expect(whole).integer; }
double Value::to_real() const {
  return kind == tensor ? Tensor(*this).item().real : kind == whole ? number : expect(real).number;
}

Value perfscope::ask(const char* request, std::initializer_list<Arg> arguments) {
  Value answer = exchange(request, Arg(arguments).json);
  if (!answer[0].integer) throw c10::Error(answer[1].bytes);
  return answer[1];
}

void perfscope::fail_check(const char* condition, const std::string& message) {
  throw c10::Error(message.empty() ? c10::str("Expected ", condition, " to be true, but got false.") : message);
}
void perfscope::fail_check(const char* condition, const char* message) { fail_check(condition, std::string(message)); }

// Values

unsigned short perfscope::to_Half(float value) {
  unsigned short sign = std::signbit(value) << 15;
  if (!(fabsf(value) < 65520)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  int exponent = std::max(value ? ilogbf(value) : -14, -14);
  return sign | (((exponent + 14) << 10) + lrintf(ldexpf(fabsf(value), 10 - exponent)));
}
float perfscope::from_Half(unsigned short bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
}

namespace c10 {
const char* toString(ScalarType type) { return type_facts[int(type)].name; }
size_t elementSize(ScalarType type) { return type_facts[int(type)].size; }
bool isFloatingType(ScalarType type) { return strstr(type_facts[int(type)].python, "float"); }
std::ostream& operator<<(std::ostream& out, ScalarType type) { return out << toString(type); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << device.str(); }
std::ostream& operator<<(std::ostream& out, const IntArrayRef& sizes) { return out << Arg(sizes).json; }
TensorOptions TensorOptions::dtype(ScalarType chosen) const {
  auto copy = *this;
  return copy.type = chosen, copy;
}
TensorOptions TensorOptions::device(Device chosen, int) const {
  auto copy = *this;
  return copy.place = chosen.kind, copy;
}
TensorOptions TensorOptions::memory_format(MemoryFormat chosen) const {
  auto copy = *this;
  return copy.format = chosen, copy;
}
int64_t maybe_wrap_dim(int64_t axis, int64_t axes, bool wrap_scalar) {
  axes = std::max<int64_t>(axes, wrap_scalar);
  TORCH_CHECK(-axes <= axis && axis < axes, "Dimension ", axis, " is out of range for a tensor of ", axes);
  return axis < 0 ? axis + axes : axis;
}
int64_t multiply_integers(const std::vector<int64_t>& factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t(1), std::multiplies<>());
}
std::vector<int64_t> irange(int64_t first, int64_t end) {
  std::vector<int64_t> numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}
}  // namespace c10

// Tensors

TensorState::~TensorState() {
  live_tensors.erase(handle);
  released.insert(handle);
}
TensorOrPair::TensorOrPair(const Value& value) {
  if (value.kind == Value::list)
    std::get<0>(*this) = Tensor(value[0]), std::get<1>(*this) = Tensor(value[1]);
  else
    state = Tensor(value).state;
}

namespace at {
Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor::~Tensor() = default;
Tensor& Tensor::operator=(const Tensor&) & = default;
void Tensor::operator=(const Tensor& source) && { copy_(source); }
void Tensor::operator=(Scalar value) && { fill_(value); }
Tensor::Tensor(const Value& value) {
  int64_t handle = value.expect(Value::tensor)[0].integer;
  if (!(state = live_tensors[handle].lock())) live_tensors[handle] = state = std::make_shared<TensorState>();
  released.erase(handle);
  state->handle = handle;
  state->type = Read<ScalarType>::from(value[1]);
  state->on_gpu = value[2].integer;
  state->sizes = Read<IntArrayRef>::from(value[3]);
  state->strides = Read<IntArrayRef>::from(value[4]);
  state->offset = value[5].integer;
  state->address = nullptr;
}
bool Tensor::defined() const { return bool(state); }
const IntArrayRef& Tensor::sizes() const {
  static const IntArrayRef undefined{0};
  return state ? state->sizes : undefined;
}
const IntArrayRef& Tensor::strides() const { return state_of(*this).strides; }
int64_t Tensor::size(int64_t axis) const { return sizes()[maybe_wrap_dim(axis, dim(), false)]; }
int64_t Tensor::stride(int64_t axis) const { return strides()[maybe_wrap_dim(axis, dim(), false)]; }
int64_t Tensor::storage_offset() const { return state_of(*this).offset; }
int64_t Tensor::dim() const { return sizes().size(); }
int64_t Tensor::numel() const { return multiply_integers(sizes()); }
ScalarType Tensor::scalar_type() const { return state ? state->type : ScalarType::Undefined; }
bool Tensor::is_cuda() const { return state && state->on_gpu; }
bool Tensor::is_same(const Tensor& other) const { return state == other.state; }
bool Tensor::requires_grad() const { return ask("requires_grad", {*this}).integer; }
TensorOptions Tensor::options() const { return TensorOptions(scalar_type()).device(device()); }
bool Tensor::is_contiguous(MemoryFormat format) const {
  return !state || ask("is_contiguous", {*this, format}).integer;
}
MemoryFormat Tensor::suggest_memory_format() const {
  for (auto format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d})
    if (is_contiguous(format)) return format;
  return MemoryFormat::Contiguous;
}
void* Tensor::data_ptr() const {
  TensorState& own = state_of(*this);
  if (!numel()) return nullptr;
  if (own.address) return own.address;
  if (own.on_gpu) return own.address = (void*)ask("address", {*this}).integer;
  const std::string elements = ask("host_bytes", {*this}).bytes;
  own.host_bytes = elements;  // a copy, which keeps the address that was given out before
  return own.address = own.host_bytes->data();
}
void* Tensor::checked_data(ScalarType expected) const {
  TORCH_CHECK(scalar_type() == expected, "expected scalar type ", expected, " but found ", scalar_type());
  return data_ptr();
}
void Tensor::check_axes(size_t expected) const {
  TORCH_CHECK(size_t(dim()) == expected, "the accessor expected ", expected, " dimensions, and the tensor has ", dim());
}
Scalar Tensor::item() const { return Read<Scalar>::from(ask("item", {*this})); }
Tensor Tensor::to(const Arg& where, const Arg& b, const Arg& c, const Arg& d, const Arg& e) const {
  return Tensor(ask("to", {*this, where, b, c, d, e}));
}
Tensor Tensor::operator[](const Arg& position) const { return index({position}); }
Tensor Tensor::index(const Arg& positions) const { return Tensor(ask("index", {*this, positions})); }
Tensor Tensor::index_put_(const Arg& positions, const Arg& values) const {
  return ask("index_put", {*this, positions, values}), *this;
}
std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << "Tensor" << tensor.sizes(); }

#define PERFSCOPE_DEFINE_OPERATOR(op) \
  Tensor operator op(const Tensor& a, const Tensor& b) { return Tensor(ask("operator", {#op, a, b})); } \
  Tensor operator op(const Tensor& a, Scalar b) { return Tensor(ask("operator", {#op, a, b})); } \
  Tensor operator op(Scalar a, const Tensor& b) { return Tensor(ask("operator", {#op, a, b})); }
PERFSCOPE_OPERATORS(PERFSCOPE_DEFINE_OPERATOR)
#define PERFSCOPE_DEFINE_UPDATE(op) \
  Tensor operator op(const Tensor& a, const Arg& b) { return Tensor(ask("operator", {#op, a, b})); }
PERFSCOPE_UPDATES(PERFSCOPE_DEFINE_UPDATE)
Tensor operator-(const Tensor& tensor) { return tensor.neg(); }
Tensor operator~(const Tensor& tensor) { return tensor.bitwise_not(); }

NoGradGuard::NoGradGuard() : was_enabled(ask("set_grad_enabled", {false}).integer) {}
NoGradGuard::~NoGradGuard() { ask("set_grad_enabled", {was_enabled}); }

Tensor tensor(const Arg& values, TensorOptions options) { return Tensor(ask("tensor", {values, options})); }
Tensor from_blob(const void* start, IntArrayRef sizes, TensorOptions options) {
  ScalarType type = options.dtype();
  if (is_gpu_address(start)) return Tensor(ask("view", {start, type, sizes}));
  Tensor copy = empty(sizes, type);
  if (copy.numel()) memcpy(copy.data_ptr(), start, copy.nbytes());
  return copy;
}
}  // namespace at

// CUDA and cuBLAS

cudaDeviceProp* at::cuda::getCurrentDeviceProperties() {
#define PERFSCOPE_FILL(T, field, attribute, setting) .field = T(ask("card_property", {#setting}).integer),
  static cudaDeviceProp properties = {PERFSCOPE_PROPERTIES(PERFSCOPE_FILL)};
  return &properties;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return *properties = *at::cuda::getCurrentDeviceProperties(), cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
#define PERFSCOPE_LIST(T, field, attribute, setting) int(card.field),
  const cudaDeviceProp& card = *at::cuda::getCurrentDeviceProperties();
  int values[] = {card.maxThreadsDim[0],
                  card.maxThreadsDim[1],
                  card.maxThreadsDim[2],
                  card.maxGridSize[0],
                  card.maxGridSize[1],
                  card.maxGridSize[2],
                  PERFSCOPE_PROPERTIES(PERFSCOPE_LIST)};
  return *value = values[attribute], cudaSuccess;
}
cudaError_t cudaMalloc(void** address, size_t size) {
  return *address = (void*)ask("malloc", {size}).integer, cudaSuccess;
}
cudaError_t cudaFree(const void* address) { return ask("free", {address}), cudaSuccess; }
cudaError_t cudaMemset(void* address, int byte, size_t size, cudaStream_t) {
  return ask("memset", {address, byte, size}), cudaSuccess;
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t) {
  if (is_gpu_address(to)) {
    bool sends_contents = !is_gpu_address(from) && size <= most_copied_bytes;
    ask("copy_to_gpu", {to, from, size, sends_contents ? Arg::bytes(from, size) : Arg()});
  } else if (is_gpu_address(from)) {
    std::string contents = ask("copy_to_host", {from, size, size <= most_copied_bytes}).bytes;
    memcpy(to, contents.data(), std::min(size, contents.size()));
  } else if (size) {
    memmove(to, from, size);
  }
  return cudaSuccess;
}

namespace {
__attribute__((init_priority(102))) Arg captured;
}  // namespace
void perfscope::capture(int source, const std::type_info& type_local_to_kernel, std::initializer_list<Arg> arguments) {
  std::unique_ptr<char, decltype(&free)> name(abi::__cxa_demangle(type_local_to_kernel.name(), 0, 0, 0), free);
  captured.json = Arg{source, name ? name.get() : type_local_to_kernel.name(), Arg(arguments)}.json;
}
void perfscope::launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t, std::optional<dim3> cluster) {
  auto sides = [](dim3 shape) { return Arg{shape.x, shape.y, shape.z}; };
  ask("launch", {captured, sides(grid), sides(block), shared_bytes, cluster ? sides(*cluster) : Arg()});
}

cublasHandle_t at::cuda::getCurrentCUDABlasHandle() {
  static cublasContext shared;
  shared.tensor_cores = ask("allows_tf32", {}).integer;
  return &shared;
}
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m,
                                          int n, int k, const void*, const void* a, cudaDataType a_type, int lda,
                                          long long a_step, const void* b, cudaDataType b_type, int ldb,
                                          long long b_step, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_step, int batch, int compute, cublasGemmAlgo_t) {
  size_t beta_size = compute == CUDA_R_16F || compute == CUBLAS_COMPUTE_16F ? 2 : c_type == CUDA_R_64F ? 8 : 4;
  const char zero[8] = {};
  bool adds = is_gpu_address(beta) || memcmp(beta, zero, beta_size);
  bool tensor_cores = handle->tensor_cores || compute >= CUBLAS_COMPUTE_32F_FAST_16F;
  Value valid = ask("gemm", {{a, c10::ScalarType(a_type), m, k, lda, a_step, ta != CUBLAS_OP_N},
                             {b, c10::ScalarType(b_type), k, n, ldb, b_step, tb != CUBLAS_OP_N},
                             {c, c10::ScalarType(c_type), m, n, ldc, c_step, false},
                             batch,
                             adds,
                             tensor_cores});
  return valid.integer ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// The module

namespace {
struct BoundFunction {
  std::string name;
  size_t parameters;
  void (*function)();
  Arg (*caller)(void (*)(), const Value&);
  Arg keywords = Arg::list();
};
std::vector<BoundFunction> functions;
}  // namespace

std::string& pybind11::module_::doc() {
  static std::string text;
  return text;
}
void pybind11::module_::add(const char* name, size_t parameters, void (*function)(), Caller caller) {
  functions.push_back({name, parameters, function, caller});
}
void pybind11::module_::describe(const arg& parameter) {
  Arg default_value;
  default_value.json = parameter.default_json;
  functions.back().keywords.append({parameter.name, default_value});
}

int main() {
  pybind11::module_ module;
  perfscope_bind_module(module);
  Arg signatures = Arg::list();
  for (const BoundFunction& one : functions) signatures.append({one.name, one.parameters, one.keywords});
  const char* outcome = "returned";
  std::string result = signatures.json;
  while (true) {
    Value call = exchange(outcome, result);
    const BoundFunction& chosen = functions[call[0].integer];
    try {
      result = chosen.caller(chosen.function, call[1]).json, outcome = "returned";
    } catch (const WrongArgument&) {
      result = "null", outcome = "refused";
    } catch (const std::exception& error) {
      result = Arg(error.what()).json, outcome = "raised";
    }
  }
}
