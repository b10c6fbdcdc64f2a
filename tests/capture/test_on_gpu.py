"""Live capture on real hardware. The GPU should be otherwise idle."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from perfscope.collectors.live.known_kernels import FMA
from perfscope.collectors.live.nsys_session import JoinedSession, WrappedSession
from perfscope.collectors.live.nsys_trial import take_trace
from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.ncu.permission import PROBE_PROGRAM
from tests.capture.programs import KNOWN_KERNELS
from tests.inject.environments import require_gpu_torch
from tests.support import ROOT, perfscope, perfscope_json

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def test_every_installed_collector_gives_the_known_answers():
    done = perfscope("doctor", "--self-test", timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_example_trains_and_its_work_is_known():
    require_gpu_torch()
    report = perfscope_json("profile", "--", sys.executable, ROOT / "examples" / "train.py")
    assert sum(kernel["flops"] or 0 for kernel in report["kernels"]) > 1e13
    assert report["totals"]["energy_j"] > 0


@pytest.mark.parametrize("kind", [JoinedSession, WrappedSession])
def test_each_kind_of_nsys_session_captures_a_kernel(nsys, tmp_path, kind):
    with closing(kind(nsys, CommandLine(PROBE_PROGRAM, dict(os.environ)), tmp_path)) as session:
        launch = session.open(tracing=True)
        subprocess.run(launch.command, env=launch.env, check=True, timeout=120)
        assert list(take_trace(session).activities.name) == ["perfscope_probe"]


def test_an_nsys_window_opens_and_closes_in_a_running_program(nsys, tmp_path):
    window = ["--tracer", "nsys", "--skip", 1, "--duration", 1]
    report = perfscope_json("profile", *window, "--", *KNOWN_KERNELS, "load", tmp_path / "times")
    assert [kernel["name"] for kernel in report["kernels"]] == [FMA.name]
    assert report["totals"]["energy_j"] > 0
