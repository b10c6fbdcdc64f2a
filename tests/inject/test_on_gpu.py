"""What the stand-ins cannot show. These need a GPU and a CUDA build of PyTorch."""

import os
import sys

import pytest

from perfscope.collectors.live.driver import ask_driver
from perfscope.collectors.live.python_tracer import WindowLimits
from perfscope.workflows.profiling.in_process import profile
from tests.inject.environments import Capture, require_gpu_torch

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]
PRODUCT_FLOPS = 2 * 1024**3
HEAD = """
import threading, time, torch
product = lambda x: (x @ x).sum().item()
ones = lambda: torch.ones(1024, 1024).cuda()
"""


@pytest.fixture
def torch():
    return require_gpu_torch()


def traced_on_gpu(folder, source, python=sys.executable, **options):
    traced = Capture(folder, python, source, env=os.environ, **options).finish()
    assert traced.status == 0, traced.stderr
    return traced


def products(run):
    return (run.operators.flops == PRODUCT_FLOPS).sum()


@pytest.mark.parametrize("call", ["main()", "threading.Thread(target=main).start()"])
def test_every_product_is_traced_with_its_shapes(torch, tmp_path, call):
    traced = traced_on_gpu(tmp_path, f"{HEAD}def main():\n x = ones()\n for _ in range(10): product(x)\n{call}")
    assert products(traced.run) == 10 and traced.stderr == ""
    assert [device.uuid for device in traced.run.info.devices] == ask_driver(os.environ).uuids[:1]
    assert traced.run.info.windows[0].whole


@pytest.mark.parametrize("call", ["main()", "threading.Thread(target=main).start()"])
def test_no_context_is_made_on_a_gpu_that_the_program_leaves_alone(torch, tmp_path, call):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    source = f"""{HEAD}
def main():
    x, until = torch.ones(1024, 1024).to("cuda:1"), time.time() + 10
    while time.time() < until: product(x)
    print(torch._C._cuda_hasPrimaryContext(0))
{call}
"""
    assert traced_on_gpu(tmp_path, source, duration_s=0.5).stdout == "False\n"


def test_a_long_program_is_bounded_by_its_work(torch, tmp_path):
    source = f"{HEAD}x = ones()\nfor _ in range(30_000): product(x)"
    traced = traced_on_gpu(tmp_path, source, limits=WindowLimits(max_operators=20_000))
    assert 100 < products(traced.run) < 20_000


def test_graph_capture_survives_and_replays_are_traced(torch, tmp_path):
    source = f"""{HEAD}
x = ones(); product(x); graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x @ x; time.sleep(1)
for _ in range(10): graph.replay()
"""
    traced_on_gpu(tmp_path, source, duration_s=0.5)
    assert traced_on_gpu(tmp_path, source).kernels.in_graph.sum() >= 10


def test_cupti_python_traces_the_driver_api(tmp_path, cupti_python):
    source = """
        import ctypes, time, cupti.cupti
        cuda, context, buffer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
        cuda.cuInit(0); time.sleep(3)
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0); cuda.cuCtxSetCurrent(context)
        cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(4096))
        cuda.cuMemcpyHtoD_v2(buffer, bytes(4096), ctypes.c_size_t(4096))
    """
    run = traced_on_gpu(tmp_path, source, cupti_python).run
    assert list(run.activities.bytes) == [4096]
    assert run.activities.start_ns.between(run.info.windows[0].start_ns, run.info.windows[0].end_ns).all()


def test_two_blocks_in_one_process(torch):
    x = torch.ones(1024, 1024, device="cuda")
    for count in (3, 5):
        with profile() as run:
            for _ in range(count):
                x @ x
        assert products(run) == count and len(run.power)
