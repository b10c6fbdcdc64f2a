"""Kernels that use PyTorch's types compile without PyTorch's headers."""

import pytest

from perfscope.collectors.source.compiled import InfeasibleError
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.nvrtc import compile_cuda

pytest.importorskip("cuda.bindings.nvrtc")

GENERIC = """
#include <torch/extension.h>
#include <ATen/cuda/Atomic.cuh>
template <typename T> __global__ void mixed(const T* x, T* y, half* h, int n) {
  using Sum = at::acc_type<T, true>;
  CUDA_KERNEL_LOOP(i, n) {
    T largest = -std::numeric_limits<T>::infinity(), v = __ldg(x + i);
    largest = max(largest, v);
    Sum sum = 0;
    sum += v * 0.5f + exp(v) + std::sqrt(v) + tanhf(v) + abs(v) + __half2float(h[i]);
    v = v > 0 ? v : static_cast<T>(0);
    v /= n;
    gpuAtomicAdd(y + i, T(1) / (1 + v) + sum + largest);
  }
}
"""


@pytest.mark.parametrize(("dtype", "load"), [("float", "32"), ("c10::Half", "16"), ("c10::BFloat16", "16")])
def test_one_template_compiles_for_each_type(dtype, load):
    assert f"ld.global.nc.b{load}" in compile_cuda(GENERIC, "8.0", f"mixed<{dtype}>").ptx.replace(".u", ".b").replace(
        ".f", ".b"
    )


@pytest.mark.parametrize(
    ("body", "failure"),
    [("x[0] = missing;", InfeasibleError), ("x[0] = c10::cuda::compat::exp(1.f);", NotModelledError)],
)
def test_a_gap_in_the_stand_ins_is_not_the_sources_fault(body, failure):
    with pytest.raises(failure):
        compile_cuda(f"#include <torch/extension.h>\n__global__ void k(float* x) {{ {body} }}", "8.0")
