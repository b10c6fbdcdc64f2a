"""The limits on one call. They hold for its process and all that it starts, which stay in one process group.

They are watched from outside. A limit on address space would not do: a model's weights take addresses, and no memory.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from perfscope.core.errors import InputError

SECONDS_VARIABLE, MEMORY_VARIABLE = "PERFSCOPE_CANDIDATE_SECONDS", "PERFSCOPE_CANDIDATE_MEMORY_GB"
MOST_WRITTEN_BYTES = 1 << 30
_MOST_THREADS = 512
_MOST_SETTING = 1e6
_WALL_PER_SECOND = 20
"""A busy machine may stretch a call this much before it is given up."""
_LONGEST_GAP_S = 1
"""Between two looks. A longer one means that the machine was suspended."""
# Positions in /proc/PID/stat, after the command's name.
_STATE, _CPU_TICKS, _RESIDENT_PAGES = 0, slice(11, 13), 21


class CallLimits(msgspec.Struct, frozen=True):
    seconds: float = 60.0
    """Time on a CPU or asleep. Waiting for a CPU does not count, so that a busy machine fails no candidate."""
    memory_gb: float = 4.0

    @staticmethod
    def from_environment() -> "CallLimits":
        usual = CallLimits()
        return CallLimits(_setting(SECONDS_VARIABLE, usual.seconds), _setting(MEMORY_VARIABLE, usual.memory_gb))


class UsageWatch:
    """What one process group has used."""

    def __init__(self, group: int, limits: CallLimits) -> None:
        self._group, self._limits = group, limits
        self._asleep_s, self._wall_s, self._looked_at = 0.0, 0.0, time.monotonic()
        # By process, so that those that have ended still count.
        self._cpu_s: dict[Path, float] = {}
        self._written_bytes: dict[Path, int] = {}

    def excess(self) -> str | None:
        """Which limit it has passed, if any."""
        threads = resident_bytes = 0
        is_working = False
        for process in self._processes():
            with suppress(OSError):  # it has just ended
                tasks = [_status(task) for task in (process / "task").iterdir()]
                threads += len(tasks)
                is_working |= any(task[_STATE] in "RD" for task in tasks)
                pages = max((int(task[_RESIDENT_PAGES]) for task in tasks), default=0)
                resident_bytes += pages * os.sysconf("SC_PAGE_SIZE")
                ticks = sum(map(int, _status(process)[_CPU_TICKS]))
                self._cpu_s[process] = ticks / os.sysconf("SC_CLK_TCK")
                self._written_bytes[process] = _written_bytes(process)
        now = time.monotonic()
        elapsed_s = min(now - self._looked_at, _LONGEST_GAP_S)
        self._wall_s += elapsed_s
        self._asleep_s += 0 if is_working else elapsed_s
        self._looked_at = now

        limits = self._limits
        if resident_bytes > limits.memory_gb * 1e9:
            return f"it uses over {limits.memory_gb:g} GB of this machine's memory. {MEMORY_VARIABLE} sets that limit"
        if max(sum(self._cpu_s.values()) + self._asleep_s, self._wall_s / _WALL_PER_SECOND) > limits.seconds:
            return f"it runs for over {limits.seconds:g} s here. {SECONDS_VARIABLE} sets that limit"
        if threads > _MOST_THREADS:
            return f"it starts over {_MOST_THREADS} threads and processes"
        if sum(self._written_bytes.values()) > MOST_WRITTEN_BYTES:
            return f"it writes over {MOST_WRITTEN_BYTES >> 30} GB"
        return None

    def _processes(self) -> Iterator[Path]:
        for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208 (thousands, many times a second)
            with suppress(OSError):
                if os.getpgid(int(name)) == self._group:
                    yield Path("/proc", name)


def _status(process: Path) -> list[str]:
    return (process / "stat").read_bytes().rpartition(b")")[2].decode().split()


def _written_bytes(process: Path) -> int:
    """By `write` or through a mapping, with those of the children that it has waited for."""
    counts = dict(line.split(": ") for line in (process / "io").read_text().splitlines())
    return max(int(counts.get("wchar", 0)), int(counts.get("write_bytes", 0)))


def _setting(variable: str, usual: float) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        value = float(text or usual)
    except ValueError:
        value = math.nan
    if not 0 < value <= _MOST_SETTING:
        raise InputError(f"{variable} is {text[:40]!r}. Set it to a number above 0, such as {usual:g}, or unset it.")
    return value
