"""`perfscope doctor`: what works on this machine, and how to fix the rest."""

import os
import shlex
import shutil
import sys
from typing import Literal

import msgspec

from perfscope.collectors.live.driver import ask_driver
from perfscope.collectors.live.nsys_trial import export_problem
from perfscope.collectors.live.nvml import PowerSampler, is_busy
from perfscope.collectors.live.presence import AMD_DEVICE
from perfscope.collectors.live.python_env import PythonEnvironment, cupti_mismatch, inspect_program
from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.ncu import probe
from perfscope.collectors.nsight import INSTALL_COMMAND, find_ncu, find_nsys
from perfscope.core.errors import InputError
from perfscope.core.home import new_run_path, runs_folder
from perfscope.core.run import Device, Run

Status = Literal["ok", "limited", "unavailable", "wrong"]


class SetupCheck(msgspec.Struct, frozen=True):
    name: str
    status: Status
    detail: str
    """What was found and, unless all is well, the next step."""


def examine() -> list[SetupCheck]:
    """Look at everything that `perfscope profile` can use."""
    sampler = PowerSampler()
    sampler.start()
    sensors = sampler.stop()
    driver = _driver()
    has_gpu = driver.status == "ok" or bool(sensors.info.devices)
    pythons = _pythons()
    return [
        driver,
        *(_gpu(device, sensors) for device in sensors.info.devices),
        _power(sensors),
        _needing_gpu(_pytorch(pythons), has_gpu or AMD_DEVICE.exists()),
        _needing_gpu(_cupti(pythons), has_gpu),
        _needing_gpu(_nsys(), has_gpu),
        _counters(has_gpu),
        _virtual(pythons),
        _home(),
    ]


def _driver() -> SetupCheck:
    answer = ask_driver(os.environ)
    if answer.problem is None:
        return SetupCheck("driver", "ok", f"CUDA {answer.cuda_version or 'of an unknown version'}.")
    fix = "Install NVIDIA's driver, or start the container with --gpus all."
    if "CUDA_VISIBLE_DEVICES" in os.environ and "not installed" not in answer.problem:
        fix = f"Check CUDA_VISIBLE_DEVICES, which is {os.environ['CUDA_VISIBLE_DEVICES']!r}."
    if AMD_DEVICE.exists():
        fix = "An AMD GPU is present: PyTorch programs can be traced on it, without power or counters."
    return SetupCheck("driver", "unavailable", f"{answer.problem[0].upper()}{answer.problem[1:]}. {fix}")


def _gpu(device: Device, sensors: Run) -> SetupCheck:
    name, label = f"GPU {device.id}", device.name or "No name"
    samples = sensors.power[sensors.power.device == device.id]
    utilization = samples.utilization.max()
    if is_busy(utilization, samples.memory_bytes.max()):
        return SetupCheck(
            name, "limited", f"{label}, {utilization:.0%} busy. Other work will be in its power and energy."
        )
    if device.gpu is None or device.gpu.source != "catalogue":
        return SetupCheck(
            name, "ok", f"{label}. Its ceilings come from what the device reports, not from the catalogue."
        )
    return SetupCheck(name, "ok", f"{label}, known as {device.gpu.id}.")


def _power(sensors: Run) -> SetupCheck:
    if reason := sensors.info.missing.get("power"):
        return SetupCheck("power", "unavailable", reason)
    answered = sensors.power.groupby("device")[["power_w", "instant_power_w", "energy_j"]].count() > 0
    if not answered.power_w.any():
        return SetupCheck("power", "unavailable", "NVML reports no power, as on many virtual GPUs. Use a physical one.")
    gaps = {
        "power_w": "Some GPUs report no power.",
        "instant_power_w": "There is no instant power, so readings may be one-second averages.",
        "energy_j": "There is no energy counter, so energy is integrated from power.",
    }
    if found := [gap for column, gap in gaps.items() if not answered[column].all()]:
        return SetupCheck("power", "limited", " ".join(found))
    return SetupCheck("power", "ok", "NVML gives instant power and an energy counter.")


def _pythons() -> list[PythonEnvironment]:
    """The ``python`` on PATH, which programs would run on, and then perfscope's own."""
    found = [inspect_program(CommandLine([command], dict(os.environ))) for command in ("python", sys.executable)]
    return [python for python in found if python] or [PythonEnvironment(executable=sys.executable)]


def _pytorch(pythons: list[PythonEnvironment]) -> SetupCheck:
    python = max(pythons, key=lambda python: (python.torch_has_cuda, python.has_torch))
    if python.torch_has_cuda:
        return SetupCheck("PyTorch tracing", "ok", f"{python.executable} has a GPU build of PyTorch.")
    found = "a CPU-only PyTorch" if python.has_torch else "no PyTorch"
    detail = f"{python.executable} has {found}. For FLOPs and bytes from shapes, use a Python with a CUDA build."
    return SetupCheck("PyTorch tracing", "unavailable", detail)


def _cupti(pythons: list[PythonEnvironment]) -> SetupCheck:
    python = max(pythons, key=lambda python: python.has_cupti)
    if mismatch := cupti_mismatch(python, os.environ):
        return SetupCheck("CUPTI tracing", "unavailable", mismatch)
    if python.has_cupti:
        return SetupCheck("CUPTI tracing", "ok", f"{python.executable} has cupti-python, for programs without PyTorch.")
    if python.torch_has_cuda:
        detail = "PyTorch does not need cupti-python, which would replace its CUPTI. For others, use --tracer nsys."
        return SetupCheck("CUPTI tracing", "unavailable", detail)
    install = f"{shlex.quote(python.executable)} -m pip install cupti-python"
    return SetupCheck("CUPTI tracing", "unavailable", f"For Python without PyTorch, on CUDA 13: {install}")


def _nsys() -> SetupCheck:
    nsys = find_nsys()
    if nsys is None:
        return SetupCheck("nsys tracing", "unavailable", f"For programs in any language: {INSTALL_COMMAND}")
    if problem := export_problem(nsys):
        return SetupCheck("nsys tracing", "unavailable", problem)
    return SetupCheck("nsys tracing", "ok", f"{nsys} traces programs in any language.")


def _counters(has_gpu: bool) -> SetupCheck:
    if find_ncu() is None:
        return SetupCheck("counters", "unavailable", f"--counters needs Nsight Compute: {INSTALL_COMMAND}")
    if has_gpu and (problem := probe()):
        return SetupCheck("counters", "unavailable", problem)
    return _needing_gpu(SetupCheck("counters", "ok", f"{find_ncu()} reads them for --counters."), has_gpu)


def _virtual(pythons: list[PythonEnvironment]) -> SetupCheck:
    python = max(pythons, key=lambda python: python.has_torch)
    executable = shlex.quote(python.executable)
    if not python.has_torch:
        install = f"{executable} -m pip install torch"
        return SetupCheck("virtual GPU", "unavailable", f"--virtual needs PyTorch, in any build: {install}")
    if python is pythons[0] and shutil.which("python"):
        return SetupCheck("virtual GPU", "ok", "Needs no GPU: perfscope profile --virtual h100 -- python train.py")
    command = f"perfscope profile --virtual h100 -- {executable} train.py"
    return SetupCheck("virtual GPU", "ok", f"No `python` on PATH has PyTorch, so name the one that does: {command}")


def _home() -> SetupCheck:
    try:
        new_run_path("doctor").unlink()
    except InputError as error:
        return SetupCheck("saved runs", "unavailable", str(error))
    return SetupCheck("saved runs", "ok", f"In {runs_folder()}")


def _needing_gpu(check: SetupCheck, has_gpu: bool) -> SetupCheck:
    if check.status == "ok" and not has_gpu:
        return SetupCheck(check.name, "unavailable", "Installed, but there is no GPU to use it on.")
    return check
