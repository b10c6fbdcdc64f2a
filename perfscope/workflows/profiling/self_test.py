"""`perfscope doctor --self-test`: profile kernels of known work through each collector, and check the answers."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from perfscope.collectors.live import known_kernels
from perfscope.collectors.live.driver import ask_driver
from perfscope.collectors.live.nsys_session import WrappedSession
from perfscope.collectors.live.python_env import PythonEnvironment, cupti_mismatch, inspect_program
from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.ncu import probe
from perfscope.collectors.nsight import INSTALL_COMMAND, find_nsys
from perfscope.core.errors import UnavailableError
from perfscope.core.run import Run
from perfscope.workflows.profiling.doctor import SetupCheck
from perfscope.workflows.profiling.known_answers import (
    Comparison,
    compare_counters,
    compare_matmul,
    compare_power,
    compare_trace,
)
from perfscope.workflows.profiling.profile import ProfileRequest, profile_program
from perfscope.workflows.profiling.recorder import Notify


class Trial(NamedTuple):
    name: str
    workload: str
    tracer: str
    gives: str
    """The key in ``info.missing`` that explains an empty result."""
    compare: Callable[[Run, Mapping[str, float]], list[Comparison]]


POWER = Trial("power", "load", "none", "power", compare_power)
PYTORCH = Trial("PyTorch tracing", "torch", "python", "kernels", compare_matmul)
CUPTI = Trial("CUPTI tracing", "cupti", "python", "kernels", compare_trace)
NSYS = Trial("nsys tracing", "ptx", "nsys", "kernels", compare_trace)
COUNTERS = Trial("counters", "ptx", "ncu", "counters", compare_counters)


def self_test(notify: Notify) -> list[SetupCheck]:
    """One check for each collector. Those that this machine lacks are ``unavailable``, which is not a wrong answer."""
    if problem := ask_driver(os.environ).problem:
        raise UnavailableError(f"The self-test needs an NVIDIA GPU, and {problem}. `perfscope doctor` says more.")
    checks = []
    for trial, obstacle in _obstacles().items():
        if obstacle:
            checks.append(SetupCheck(trial.name, "unavailable", obstacle))
        else:
            notify(f"Testing {trial.name}.")
            checks.append(run_trial(trial))
    return checks


def run_trial(trial: Trial) -> SetupCheck:
    """Profile the trial's workload exactly as `perfscope profile` would."""
    with tempfile.TemporaryDirectory(prefix="perfscope-") as folder:
        times = Path(folder) / "times.json"
        request = ProfileRequest(
            command=[sys.executable, "-P", "-m", known_kernels.__name__, trial.workload, str(times)],
            output=Path(folder) / "run.perfscope",
            tracer=trial.tracer,
            counters=trial is COUNTERS,
            stdout_to_stderr=True,
        )
        profiled = profile_program(request, notify=lambda _: None)
        run = profiled.run
        if profiled.interrupted:
            raise KeyboardInterrupt
        if status := run.info.program_exit_status:
            detail = f"The test program failed with status {status}. It needs 1 GiB of free GPU memory."
            return SetupCheck(trial.name, "wrong", detail)
        comparisons = trial.compare(run, json.loads(times.read_text()))
    reason = run.info.missing.get(trial.gives)
    if trial is POWER and (reason or not comparisons):
        return SetupCheck(
            trial.name, "unavailable", reason or "This GPU has no limit or energy counter to check against."
        )
    if wrong := [comparison for comparison in comparisons if not comparison.agrees]:
        advice = reason or " ".join(run.info.warnings) or "If the GPU was otherwise idle, please report this."
        return SetupCheck(trial.name, "wrong", f"{'; '.join(map(str, wrong))}. {advice}")
    detail = f"{'; '.join(map(str, comparisons))}."
    if WrappedSession.caveat in run.info.warnings:
        return SetupCheck(trial.name, "limited", f"{detail} {WrappedSession.caveat}")
    return SetupCheck(trial.name, "ok", detail)


def _obstacles() -> dict[Trial, str | None]:
    python = inspect_program(CommandLine([sys.executable], dict(os.environ))) or PythonEnvironment(
        executable=sys.executable
    )
    return {
        POWER: None,
        PYTORCH: None if python.torch_has_cuda else "perfscope's own Python has no CUDA build of PyTorch.",
        CUPTI: cupti_mismatch(python, os.environ)
        if python.has_cupti
        else "perfscope's own Python has no cupti-python.",
        NSYS: None if find_nsys() else f"nsys is not installed: {INSTALL_COMMAND}",
        COUNTERS: probe(),
    }
