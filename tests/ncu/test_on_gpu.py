"""The same paths on real hardware. They skip where the counters are denied."""

import os
import subprocess
import sys

import pytest

from perfscope.collectors.live.tracer import CommandLine, TraceRequest, WindowRequest
from perfscope.collectors.ncu import NcuTracer, collect_counters, probe
from perfscope.collectors.ncu.permission import PROBE_PROGRAM

pytestmark = pytest.mark.gpu

MATMULS = """
import torch
a = torch.ones(2048, 2048, device="cuda", dtype=torch.{dtype})
for _ in range(5):
    a @ a
torch.cuda.synchronize()
"""


@pytest.fixture(autouse=True)
def counters_allowed(ncu):
    problem = probe()
    if problem and ("ERR_NVGPUCTRPERM" in problem or "busy" in problem):
        pytest.skip(problem)
    assert problem is None


def run_program(launch):
    return subprocess.run(launch.command, env=launch.env, timeout=600).returncode


def trace_and_count(command, folder):
    program = CommandLine(command, dict(os.environ))
    for name in ("trace", "counters"):
        (folder / name).mkdir()
    tracer = NcuTracer(TraceRequest(program=program, window=WindowRequest(), scratch=folder / "trace"))
    (traced,) = tracer.finish(run_program(tracer.launch()))
    return traced, collect_counters(program, traced, folder / "counters", run_program=run_program)


def test_an_empty_kernel_is_traced_and_counted_as_zero(tmp_path):
    traced, counted = trace_and_count(PROBE_PROGRAM, tmp_path)
    assert traced.activities.name.tolist() == ["perfscope_probe"] and traced.info.devices[0].uuid.startswith("GPU-")
    assert counted.counters.flops_fp32.tolist() == [0] and not counted.info.warnings


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_matrix_product_has_its_closed_form_flops(tmp_path, dtype):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    _, counted = trace_and_count([sys.executable, "-c", MATMULS.format(dtype=dtype)], tmp_path)
    assert counted.counters.filter(like="flops_").sum(axis=1).max() == pytest.approx(2 * 2048**3, rel=0.1)
