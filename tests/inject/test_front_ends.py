"""Both tracers through `perfscope profile` and through ``with perfscope.profile()``."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from perfscope.core.runfile import load_run
from tests.inject.environments import CUPTI_PACKAGES, STANDINS
from tests.standins.nvml import Card, Nvml, uuid
from tests.support import PERFSCOPE, perfscope_json


@pytest.fixture
def machine(tmp_path, drivers):
    """Two GPUs, of which programs see the second."""
    env = Nvml(tmp_path, Card(), Card(uuid=uuid(1))).env
    return {**env, "LD_LIBRARY_PATH": f"{drivers}:{env['LD_LIBRARY_PATH']}", "CUDA_VISIBLE_DEVICES": "1"}


def test_the_command_profiles_pytorch(machine, torch_python, tmp_path):
    source = "import torch, fake_cuda, time\nfor _ in range(3): fake_cuda.work(); time.sleep(0.1)\nraise SystemExit(5)"
    path = tmp_path / "run.perfscope"
    report = perfscope_json("profile", "-o", path, "--", torch_python, "-c", source, env=machine, status=5)
    (kernel,) = report["kernels"]
    assert (kernel["name"], kernel["device"], kernel["launches"], kernel["flops"]) == ("sgemm", 1, 3, 3 * 2 * 8**3)
    assert report["totals"]["mean_power_w"] == pytest.approx(70, rel=0.2)
    assert [device.uuid for device in load_run(path).info.devices] == [uuid(1)]


def test_the_command_profiles_other_libraries_through_a_wrapper(machine, cupti_python):
    command = f"{cupti_python} -c 'from fake_library import *; start(); kernel(); kernel()'"
    report = perfscope_json("profile", "--", "sh", "-c", command, env=machine)
    assert [(k["name"], k["device"], k["launches"]) for k in report["kernels"]] == [("work", 1, 2)]


def test_the_program_carries_on_when_the_command_is_killed(machine, cupti_python, tmp_path):
    source = """
from fake_library import *
import os
parent = os.getppid()
start(); print("up", flush=True)
wait_for(lambda: os.getppid() != parent)
kernel(); time.sleep(0.3); print("unharmed")
"""
    command = [*PERFSCOPE, "profile", "--", cupti_python, "-c", source]
    with subprocess.Popen(
        command, env={**os.environ, **machine, "TMPDIR": str(tmp_path)}, stdout=-1, text=True
    ) as ours:
        assert ours.stdout.readline() == "up\n"
        ours.send_signal(signal.SIGKILL)
        assert ours.stdout.read() == "unharmed\n"


def in_process(source, env, *packages):
    """Run the source in our own environment, and return what it prints as JSON."""
    code = "import json, sys\nfrom perfscope.workflows.profiling.in_process import profile\n" + textwrap.dedent(source)
    env = {**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(str, [STANDINS, *packages]))}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_blocks_of_pytorch(machine, tmp_path):
    source = f"""
        import torch
        from fake_cuda import work
        torch.cuda.is_available = lambda: True
        work()
        with profile({str(tmp_path / "block.perfscope")!r}) as first:
            work(); work()
        try:
            with profile() as raising:
                work(); raise KeyError
        except KeyError:
            pass
        with profile() as outer, profile() as inner:
            work()
        with profile() as yielding:
            work()
            with torch.autograd.profiler.profile(use_kineto=True):
                work()
        with profile() as idle:
            pass
        runs = dict(first=first, raising=raising, outer=outer, inner=inner, yielding=yielding, idle=idle)
        summary = lambda run: [len(run.activities), *run.info.missing.values(), *run.info.warnings]
        print(json.dumps({{name: summary(run) for name, run in runs.items()}}))
    """
    seen = in_process(source, machine)
    assert [launches for launches, *_ in seen.values()] == [2, 1, 1, 0, 1, 0]
    assert "Another profiler is running" in str(seen["inner"])
    assert "its own PyTorch profiler" in str(seen["yielding"])
    assert "launched no kernel" in str(seen["idle"])
    saved = load_run(tmp_path / "block.perfscope")
    assert set(saved.activities.device) == set(saved.power.device) == {1}
    assert saved.operators.flops.sum() == 2 * 2 * 8**3


WITHOUT_TORCH = "\n        sys.modules['torch'] = None"


def test_blocks_of_another_library(machine):
    source = """
        from fake_library import *
        make_context(); kernel("before")
        names = []
        for name in ("first", "second"):
            with profile() as run:
                kernel(name)
            names += list(run.kernels.name)
        print(json.dumps(names))
    """
    assert in_process(WITHOUT_TORCH + source, machine, CUPTI_PACKAGES) == ["first", "second"]


def test_a_blocks_energy_leaves_out_the_tracers_start_and_end(machine):
    source = """
        import time
        from perfscope.collectors.live.python_block import BlockTracer
        moments = []
        BlockTracer.start = BlockTracer.stop = lambda self: moments.append(time.time_ns())
        with profile() as run:
            pass
        print(json.dumps([moments[0], int(run.power.time_ns.min()), int(run.power.time_ns.max()), moments[1]]))
    """
    moments = in_process(source, machine)
    assert moments == sorted(moments)


def test_a_block_without_a_tracer_has_power_only(machine):
    source = """
        with profile() as run:
            pass
        print(json.dumps([len(run.power) > 0, run.info.missing["kernels"]]))
    """
    has_power, reason = in_process(WITHOUT_TORCH + source, machine)
    assert has_power and "cupti-python" in reason


def test_a_block_is_refused_when_nothing_can_be_measured(tmp_path):
    source = """
        from perfscope.core.errors import UnavailableError
        try:
            with profile():
                print("ran")
        except UnavailableError as error:
            print(json.dumps(str(error)))
    """
    assert "Nothing can be measured" in in_process(WITHOUT_TORCH + source, Nvml(tmp_path, init_error=9).env)
