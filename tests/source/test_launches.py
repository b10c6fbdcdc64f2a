"""Launches that look mistaken, and what reaches DRAM."""

import pytest

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import KernelLaunch
from perfscope.workflows.forecasting.kernel import KernelQuestion
from perfscope.workflows.forecasting.question import ask

SOURCE = """
__global__ void reverse(float* x, int n) {
    extern __shared__ float tile[];
    x += blockIdx.x * (size_t)blockDim.x;
    if (threadIdx.x < n) tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    if (threadIdx.x < n) x[threadIdx.x] = tile[n - 1 - threadIdx.x];
}
__device__ float warp_sum(float sum) {
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return sum;
}
__global__ void by_vector(const float* matrix, const float* vector, float* out, int n) {
    const size_t row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    float sum = 0;
    for (int at = threadIdx.x % 32; at < n; at += 32) sum += matrix[row * n + at] * vector[at];
    out[row] = warp_sum(sum);
}
__global__ void normalise(const float* matrix, float* out, int n) {
    const size_t row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    float sum = 0;
    for (int at = threadIdx.x % 32; at < n; at += 32) sum += matrix[row * n + at];
    sum = warp_sum(sum);
    for (int at = threadIdx.x % 32; at < n; at += 32) out[row * n + at] = matrix[row * n + at] / sum;
}"""


def forecast(kernel, *args, blocks=1024, threads=256, shared_bytes=0):
    shape = {"grid": (blocks,), "block": (threads,), "shared_bytes": shared_bytes}
    prediction = ask(KernelQuestion(KernelLaunch(source=SourceText(SOURCE), kernel=kernel, args=args, **shape)), "t4")
    return prediction.forecasts[0].to_json(), prediction.warnings


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        (("ptr", 200), {"shared_bytes": 799}, "reaches byte 800 of shared memory, and is given 799"),
        ((4096, 200), {"shared_bytes": 800}, "in no buffer"),
        (("ptr", 0), {}, "No thread reads or writes"),
        (("ptr", 256), {"shared_bytes": 1024, "blocks": 20_000_000}, "20.5 GB, more than t4 has"),
    ],
)
def test_a_mistaken_launch_is_a_warning(args, options, words):
    (warning,) = forecast("reverse", *args, **options)[1]
    assert words in warning


def test_idle_lanes_reach_no_shared_memory():
    assert forecast("reverse", "ptr", 200, shared_bytes=800)[1] == []


@pytest.mark.parametrize("threads", [64, 256])
def test_sharing_a_vector_is_no_second_pass_over_the_matrix(threads):
    n, shape = 8192, {"blocks": 8192 * 32 // threads, "threads": threads}
    product = forecast("by_vector", "ptr", "ptr", "ptr", n, **shape)[0]
    assert product["counters"]["dram_bytes"] == pytest.approx(4 * n * n, rel=0.02)
    twice_read = forecast("normalise", "ptr", "ptr", n, **shape)[0]
    assert twice_read["counters"]["dram_bytes"] == pytest.approx(3 * 4 * n * n, rel=0.02)
