"""How much a PyTorch process is doing, and on which thread, seen from beside it.

The profiler does not say how much it holds, and counting operators in Python would slow them. So the count is
estimated twice, from the GPU allocator's statistics and from the growth of the process, and the larger is used.
"""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from contextlib import suppress
from types import FrameType
from typing import Any, Iterator, NamedTuple

from . import main_thread

_OPERATORS_PER_TENSOR = 4
_OPERATORS_PER_REPLAY = 100
_BYTES_PER_OPERATOR = 500
_MAX_RECORDING_BYTES_PER_S = 400e6
"""Faster growth than this is the program's own: weights or data being loaded."""
_SMALL_GROWTH_BYTES = 1 << 20
_SUSTAINED_SAMPLES = 4
_SET_UP_GROWTH_SHARE = 0.2
_TORCH, _MODULE_CALL, _COMPILER = "/torch/", "/torch/nn/modules/module.py", "/torch/_dynamo/convert_frame.py"


class WorkSample(NamedTuple):
    worked: bool
    setting_up: bool
    off_main_thread: bool


class Growth:
    """Tells the profiler's growth, which is steady, from the bursts of a program that loads cuDNN or its data."""

    def __init__(self) -> None:
        self._rates: deque[float] = deque([0.0], maxlen=_SUSTAINED_SAMPLES)

    def recorded(self, grown_bytes: float, elapsed_s: float) -> float:
        """The part of one sample's growth to put down to the profiler."""
        rate = grown_bytes / max(elapsed_s, 1e-3)
        self._rates.append(rate if rate <= _MAX_RECORDING_BYTES_PER_S else 0)
        sustained_bytes = 2 * min(self._rates) * elapsed_s
        return max(min(grown_bytes, max(sustained_bytes, _SMALL_GROWTH_BYTES)), -_SMALL_GROWTH_BYTES)


class WorkMeter:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.replays = 0
        self.captures = 0
        self.devices: set[int] = set()
        """Those that hold or held a tensor."""
        self._growth = Growth()
        self._counted = self._grown_bytes = 0.0
        self._last = self._read()

    @property
    def operators(self) -> float:
        """Since `reset`."""
        return max(self._counted, self._grown_bytes / _BYTES_PER_OPERATOR)

    def reset(self) -> None:
        self._counted = self._grown_bytes = 0.0
        self._last = self._read()

    def sample(self) -> WorkSample:
        """What happened since the last call."""
        before, now = self._last, self._read()
        self._last = now
        stacks = {thread: set(files_of(frame)) for thread, frame in sys._current_frames().items()}
        compiling = any(_passes(stack, _COMPILER) for stack in stacks.values())
        setting_up = compiling or (now.modules, now.captures) != (before.modules, before.captures)

        counted = max(now.operators - before.operators, 0)  # The program can reset the allocator's statistics.
        self._counted += counted
        growth = self._growth.recorded(now.private_bytes - before.private_bytes, now.time_s - before.time_s)
        self._grown_bytes = max(self._grown_bytes + growth * (_SET_UP_GROWTH_SHARE if setting_up else 1), 0)

        main_stack = stacks.pop(main_thread.ident, set())
        main_idle = now.main_cpu_s - before.main_cpu_s < 0.05 * (now.cpu_s - before.cpu_s)
        model_elsewhere = any(_passes(stack, _MODULE_CALL) for stack in stacks.values())
        off_main_thread = not _passes(main_stack, _TORCH) and (main_idle or model_elsewhere)
        return WorkSample(worked=counted > 0, setting_up=setting_up, off_main_thread=off_main_thread)

    def _read(self) -> _Reading:
        return _Reading(
            time_s=time.monotonic(),
            operators=self.freed_tensors() * _OPERATORS_PER_TENSOR + self.replays * _OPERATORS_PER_REPLAY,
            private_bytes=_private_bytes(),
            modules=len(sys.modules),
            captures=self.captures,
            cpu_s=time.process_time(),
            main_cpu_s=time.clock_gettime(time.pthread_getcpuclockid(main_thread.ident)),
        )

    def freed_tensors(self) -> int:
        """Freed rather than allocated, since loading a model is not work. Also brings `devices` up to date."""
        cuda, freed = self._torch.cuda, 0
        with suppress(RuntimeError, KeyError):
            # Other allocators keep no counts, and ask the driver for what they do report.
            if cuda.is_initialized() and cuda.get_allocator_backend() == "native":
                for device in range(cuda.device_count()):
                    counts = cuda.memory_stats_as_nested_dict(device)["allocation"]["all"]
                    freed += counts["freed"]
                    if counts["allocated"]:
                        self.devices.add(device)
        return freed


class _Reading(NamedTuple):
    time_s: float
    operators: int
    private_bytes: int
    modules: int
    captures: int
    cpu_s: float
    main_cpu_s: float


def files_of(frame: FrameType | None) -> Iterator[str]:
    """The source files on a stack, innermost first."""
    while frame is not None:
        yield frame.f_code.co_filename
        frame = frame.f_back


def _passes(stack: set[str], part: str) -> bool:
    return any(part in file for file in stack)


def _private_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:
            resident, shared = file.read().split()[1:3]
    except OSError:
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
