"""How long scoring a 4096^3 tiled matrix product from its source takes, compile included.

python benchmarks/score_source.py

Every run has an empty cache. CPU time counts the child that compiles, and holds on a busy machine.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from perfscope.collectors.source.job import Job
from perfscope.collectors.source.workers import Workers
from perfscope.core.catalogue import find_gpus
from perfscope.models.kernels.forecast import forecast_kernels
from perfscope.models.kernels.machine import Machine
from perfscope.workflows.forecasting.kernel_launch import launch_of_words

TARGET_S, REPEATS = 1.0, 5
SOURCE = Path(str(files("perfscope.models.evaluation.textbook") / "tiled_product.cu"))
WORDS = {"grid": "128,128", "block": "32,32", "args": "ptr,ptr,ptr,4096", "shared_bytes": 8192}
GPU = "rtx-3080"


def in_this_process() -> None:
    machine, workers = Machine.of(find_gpus(GPU)[0]), Workers()
    analyses = workers.start([Job(launch_of_words(SOURCE, **WORDS), machine.target)])()
    assert forecast_kernels(analyses, machine)[0].time_s.value > 0
    workers.close()


def as_a_command() -> None:
    options = [f"--{name.replace('_', '-')}={value}" for name, value in WORDS.items()]
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "perfscope", "predict", "kernel", SOURCE, "--gpu", GPU, *options]
        subprocess.run(command, env=os.environ | {"PERFSCOPE_HOME": home}, capture_output=True, check=True)


def seconds(action: Callable[[], None]) -> tuple[float, float]:
    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + time.process_time()

    wall, cpu = time.perf_counter(), cpu_s()
    action()
    return time.perf_counter() - wall, cpu_s() - cpu


if __name__ == "__main__":
    for name, action, note in (
        ("scoring, with a new child process", in_this_process, f"  (target {TARGET_S:g} s)"),
        ("the whole command, with its imports", as_a_command, ""),
    ):
        wall_s, cpu_s = map(statistics.median, zip(*(seconds(action) for _ in range(REPEATS)), strict=True))
        print(f"{name:<38}{wall_s:5.2f} s, {cpu_s:5.2f} s of CPU{note}")
