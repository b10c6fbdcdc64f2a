"""perfscope predict kernel."""

import pytest

from perfscope.collectors.source.nvrtc import compile_cuda
from perfscope.core.errors import InputError
from perfscope.workflows.forecasting.kernel import KernelQuestion
from perfscope.workflows.forecasting.kernel_launch import launch_of_words
from perfscope.workflows.forecasting.question import ask
from tests.support import ROOT, perfscope, perfscope_json

EXAMPLE = ROOT / "examples" / "transpose.cu"
LAUNCH = ("--grid", "256,256", "--block", "32,8", "--args", "ptr,ptr,8192")
REQUESTS = 8192**2 // 32


def forecasts(file, *more, gpu="a100"):
    return perfscope_json("predict", "kernel", file, "--gpu", gpu, *LAUNCH, *more)["forecasts"]


def test_bank_conflicts_are_counted_found_by_line_and_saved(tmp_path):
    (conflicted,) = forecasts(EXAMPLE, "-o", tmp_path / "kernel.perfscope")
    (padded,) = forecasts(EXAMPLE, "-D", "PAD=1")
    assert [one["counters"]["shared_wavefronts"] for one in (conflicted, padded)] == [33 * REQUESTS, 2 * REQUESTS]
    assert conflicted["time_s"]["value"] > 1.3 * padded["time_s"]["value"]
    assert padded["bound"] == "dram"
    (finding,) = (one for one in conflicted["findings"] if one["kind"] == "bank_conflicts")
    assert "tile[x][y]" in EXAMPLE.read_text().splitlines()[finding["lines"][0] - 1]

    report = perfscope_json("report", tmp_path / "kernel.perfscope")
    assert report["origin"] == "predicted"
    saved = report["kernels"][0]["intervals"]["time_s"]
    assert saved == pytest.approx([conflicted["time_s"][end] for end in ("low", "high")], rel=1e-12)


@pytest.mark.parametrize(("clock_mhz", "used_mhz"), [(100, 169.2), (1000, 1000), (5000, 1903.5)])
def test_a_clock_that_the_card_lacks_gives_way_to_its_nearest(clock_mhz, used_mhz):
    answer = perfscope_json("predict", "kernel", EXAMPLE, "--gpu", "a100", *LAUNCH, "--grid", "4", "--clock", clock_mhz)
    assert answer["forecasts"][0]["sustained_clock_hz"] == pytest.approx(used_mhz * 1e6)
    assert any("nearest clock" in warning for warning in answer["warnings"]) == (clock_mhz != used_mhz)


def test_ptx_gives_the_counters_of_its_source(tmp_path):
    (tmp_path / "kernel.ptx").write_text(compile_cuda(EXAMPLE.read_text(), "8.0").ptx)
    fast, slow = forecasts(tmp_path / "kernel.ptx", gpu="h100,l4")
    assert fast["counters"]["global_load_requests"] == slow["counters"]["global_load_requests"] == REQUESTS
    assert fast["time_s"]["high"] < slow["time_s"]["low"]


def test_a_whole_program_with_a_header_and_a_template_is_read(tmp_path):
    (tmp_path / "scale.cuh").write_text("template <class T> __device__ T twice(T x) { return x + x; }\n")
    program = """#include <iostream>
#include <vector>
#include <cuda_runtime.h>
#include "scale.cuh"
template <class T> __global__ void scale(T* out, const T* in, int n) { out[threadIdx.x] = twice(in[threadIdx.x]); }
int main() { std::vector<double> v(8); scale<double><<<1, 8>>>(0, 0, 8); std::cout << v[0]; }
"""
    (tmp_path / "main.cu").write_text(program, encoding="utf-16", newline="\r\n")
    (forecast,) = forecasts(tmp_path / "main.cu", "--kernel", "scale<double>")
    assert forecast["counters"]["flops_fp64"] == 256 * 256 * 32 * 8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--args", "ptr,ptr"), "--args"),
        (("--args", "ptr,ptr,n"), "neither a number nor ptr"),
        (("--grid", "0"), "not a shape"),
        (("-D", "1=2"), "not a definition"),
    ],
)
def test_a_bad_launch_is_refused(options, words):
    done = perfscope("predict", "kernel", EXAMPLE, "--gpu", "a100", *LAUNCH, *options)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("kernel.cu", "\n", "is empty"),
        ("kernel.py", "import triton", "is Python"),
        ("kernel.cu", "template <int N> __global__ void fill(int* x) { *x = N; }", "'fill<...>'"),
    ],
)
def test_a_file_with_no_kernel_to_launch_is_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=words):
        ask(KernelQuestion(launch_of_words(tmp_path / name, grid="1", block="32", args="ptr")), "a100")
