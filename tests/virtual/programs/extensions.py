"""CUDA extensions, as scripts build and call them."""

import sys
import unittest
from pathlib import Path

import torch
from harness import case, main, mark
from torch.utils.cpp_extension import load, load_inline

N = 1 << 20
raises = unittest.TestCase().assertRaisesRegex

KERNELS = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cub/cub.cuh>
#include <cublas_v2.h>

namespace {
template <typename T> __device__ T twice(T x) { return x + x; }

template <typename T, int STEP>
__global__ void __launch_bounds__(256) scale(const T* __restrict__ x, const T* bias, T* y, T by, int64_t n, float) {
  int64_t i = (blockIdx.x * blockDim.x + threadIdx.x) * STEP;
  if (i < n) y[i] = twice(x[i]) * by + (bias ? bias[i] : T(0));
}
}

using Rows = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;
__global__ void first_half(Rows from, Rows to) {
  for (int column = threadIdx.x; column < from.size(1) / 2; column += blockDim.x)
    to[blockIdx.x][column] = from[blockIdx.x][column];
}

__global__ void fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
__global__ void fill(double* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
#define FILL(x, blocks) fill<<<blocks, 32>>>(x)

torch::Tensor scaled(const torch::Tensor& x, c10::optional<torch::Tensor> bias, double by) {
  TORCH_CHECK(x.dim() == 1, "x has ", x.dim(), " axes: ", x.sizes());
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scaled", [&] {
    scale<scalar_t, 1><<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), bias ? bias->data_ptr<scalar_t>() : nullptr, y.data_ptr<scalar_t>(), by,
        x.numel(), -INFINITY);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

void halves(torch::Tensor from, torch::Tensor to) {
  first_half<<<dim3(from.size(0)), dim3(128)>>>(from.packed_accessor32<float, 2, torch::RestrictPtrTraits>(),
                                                to.packed_accessor32<float, 2, torch::RestrictPtrTraits>());
}

int with_runtime(torch::Tensor x) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  double* scratch;
  cudaMalloc(&scratch, 1 << 20);
  cudaMemsetAsync(scratch, 0, 1 << 20);
  FILL(scratch, card.multiProcessorCount);
  void* arguments[] = {&scratch};
  cudaLaunchKernel((void (*)(double*))fill, 1, 32, arguments);
  size_t needed;
  cub::DeviceReduce::Sum(nullptr, needed, scratch, scratch, 1024);
  cub::DeviceReduce::Sum(x.data_ptr(), needed, scratch, scratch + 1024, 1024);
  cudaMemcpy(x.data_ptr(), scratch, 4096, cudaMemcpyDeviceToDevice);
  cudaFree(scratch);
  int sent[2] = {7, 9}, received[2];
  auto numbers = torch::zeros({2}, x.options().dtype(torch::kInt32));
  cudaMemcpy(numbers.data_ptr<int>(), sent, sizeof sent, cudaMemcpyHostToDevice);
  cudaMemcpy(received, numbers.data_ptr<int>(), sizeof sent, cudaMemcpyDeviceToHost);
  return received[1];
}

torch::Tensor product(torch::Tensor a, torch::Tensor b, bool tf32) {
  int m = a.size(0), k = a.size(1), n = b.size(0);
  auto c = torch::empty({m, n}, a.options());
  float one = 1, zero = 0;
  cublasHandle_t handle;
  cublasCreate(&handle);
  if (tf32) cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
  cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, b.data_ptr<float>(), k, a.data_ptr<float>(), k, &zero,
              c.data_ptr<float>(), n);
  return c;
}

void read_on_host(torch::Tensor x) { printf("%f", x.data_ptr<float>()[0]); }
void hang(torch::Tensor x) { for (volatile bool done = false; !done;) {} }
void too_much_shared(torch::Tensor x) { fill<<<1, 32, 64 << 10>>>(x.data_ptr<float>()); }
"""
BINDINGS = """
torch::Tensor scaled(const torch::Tensor& x, c10::optional<torch::Tensor> bias, double by);
void halves(torch::Tensor, torch::Tensor);
int with_runtime(torch::Tensor);
torch::Tensor product(torch::Tensor, torch::Tensor, bool);
void read_on_host(torch::Tensor), hang(torch::Tensor), too_much_shared(torch::Tensor);

std::tuple<torch::Tensor, std::vector<torch::Tensor>, int64_t> with_aten(torch::Tensor x, std::vector<int64_t> shape) {
  using namespace torch::indexing;
  auto image = x.view(shape).permute({0, 3, 1, 2}).contiguous();
  auto weight = torch::empty({8, image.size(1), 3, 3}, image.options());
  namespace F = torch::nn::functional;
  auto features = F::avg_pool2d(at::conv2d(image, weight, {}, 1, {1, 1}),
                                F::AvgPool2dFuncOptions(3).stride({1, 1}).padding(1));
  auto [largest, places] = features.max(1);
  auto result = torch::empty_like(largest);
  at::cumsum_out(result, 2 * largest, -1);
  auto lengths = torch::tensor({3, 4}, torch::kLong);
  lengths.data_ptr<int64_t>()[0] += 10;
  return {result.index({Slice(0, 1), Ellipsis}).to(torch::kHalf), places.slice(1, 0, 4).chunk(2),
          lengths.sum().item<int64_t>()};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scaled", &scaled, "Scales.", py::arg("x"), py::arg("bias") = py::none(), py::arg("by") = 2.0);
  m.def("halves", &halves).def("with_runtime", &with_runtime).def("product", &product).def("with_aten", &with_aten);
  m.def("read_on_host", &read_on_host).def("hang", &hang).def("too_much_shared", &too_much_shared);
}
"""
module = load_inline("mine", BINDINGS, KERNELS)


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


@case
def dispatch():
    x = empty(N, dtype=torch.float16)
    assert module.scaled(x).dtype == torch.float16
    module.scaled(empty(N), by=3, bias=empty(N))


@case
def accessors():
    module.halves(empty(512, 1024), empty(512, 1024))


@case
def runtime():
    assert module.with_runtime(empty(N)) == 9


@case
def blas():
    for tf32 in (False, True):
        assert module.product(empty(256, 512), empty(1024, 512), tf32).shape == (256, 1024)


@case
def aten():
    result, parts, total = module.with_aten(empty(2 * 16 * 16 * 4), [2, 16, 16, 4])
    assert (result.shape, result.dtype, result.is_cuda) == ((1, 16, 16), torch.float16, True)
    assert [part.dtype for part in parts] == [torch.int64] * 2
    assert total == 17


@case
def errors():
    with raises(RuntimeError, r"x has 2 axes: \[2, ?3\]"):
        module.scaled(empty(2, 3))
    with raises(RuntimeError, "not implemented for 'Long'"):
        module.scaled(empty(2, dtype=torch.int64))
    with raises(RuntimeError, "invalid for input of size"):
        module.with_aten(empty(5), [2, 2])
    with raises(TypeError, "incompatible function arguments"):
        module.halves(empty(2, 3), None)
    assert not hasattr(module, "missing")
    module.too_much_shared(empty(N))


@case
def crashes():
    sys.modules["_perfscope_virtual.host_programs.process"].PATIENCE_S = 1
    module.read_on_host(empty(N))
    module.hang(empty(N))
    sys.modules["_perfscope_virtual.host_programs.process"].PATIENCE_S = 10
    module.with_runtime(empty(N))


@case
def files():
    folder = Path(sys.argv[1]).parent
    (folder / "threads.h").write_text("#pragma once\nconstexpr int THREADS = WARPS * 32;")
    (folder / "clear.cu").write_text(
        '#include <torch/extension.h>\n#include "threads.h"\n'
        "__global__ void clear(float* x) { x[blockIdx.x * THREADS + threadIdx.x] = 0; }\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("clear", [](at::Tensor x) {\n'
        "  clear<<<x.numel() / THREADS, THREADS>>>(x.data_ptr<float>()); }); }"
    )
    built = load("files", [folder / "clear.cu"], extra_cuda_cflags=["-DWARPS=2", "--use_fast_math"])
    mark()
    built.clear(empty(N))


main()
