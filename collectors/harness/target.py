"""The device that is measured on."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from perfscope.collectors.harness.card import Identity
from perfscope.collectors.harness.wire import CandidateError
from perfscope.collectors.harness.worker import Worker
from perfscope.core.describe import describe
from perfscope.core.errors import UnavailableError
from perfscope.core.gpu import Gpu

CUDA_RUNNER = f"{__package__}.cuda_runner:CudaRunner"
TORCH_RUNNER = f"{__package__}.torch_runner:TorchRunner"
CPU_PREFIX = "cpu: "


class MeasuredDevice(NamedTuple):
    device: str
    label: str
    """The model. Times with the same label are comparable, and a CPU's is no GPU's name."""
    gpu: Gpu | None = None
    identity: Identity | None = None


def find_target(device: str) -> MeasuredDevice:
    """The driver is asked in a worker, since this process must stay free to start others."""
    if device == "cpu":
        return MeasuredDevice(device, CPU_PREFIX + _cpu_name())
    return _gpu_target(device, tuple(sorted(item for item in os.environ.items() if "CUDA" in item[0])))


@cache
def _gpu_target(device: str, _environment: object) -> MeasuredDevice:
    try:
        with Worker(f"{__package__}.card:Card", device, 120) as worker:
            identity = worker.call("identity", Identity)
    except CandidateError as failure:
        raise UnavailableError(f"{device} does not answer: {failure}. Check that `nvidia-smi` works.") from failure
    gpu = describe(identity.attributes)
    return MeasuredDevice(device, gpu.id if gpu else "unnamed", gpu, identity)


def _cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return " ".join(named[1].split())
    return platform.machine()
