"""The files that are being joined into one run, and their GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import msgspec

from perfscope.core.run import Device, Run

Role = Literal["trace", "counters", "summary", "log", "nothing"]


@dataclass(frozen=True)
class FileRun:
    """One file's run, and the name by which messages refer to it."""

    name: str
    run: Run

    @property
    def role(self) -> Role:
        """The most that the file can contribute."""
        run = self.run
        if run.activities.start_ns.notna().any():
            return "trace"
        if len(run.counters):
            return "counters"
        if len(run.activities):
            return "summary"
        return "log" if len(run.power) else "nothing"


def with_info(run: Run, **changes: Any) -> Run:
    return replace(run, info=msgspec.structs.replace(run.info, **changes))


def listed(names: Sequence[str], most: int = 5) -> str:
    """A few names for a message, and a count of the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def same_model(one: Device, other: Device) -> bool:
    """True unless something known about both differs."""
    a, b = one.gpu, other.gpu
    if a is None or b is None:
        return True
    if a.source == b.source == "catalogue":
        return a.id == b.id
    for x, y in ((a.vendor, b.vendor), (a.compute_capability, b.compute_capability)):
        if x and y and x != y:
            return False
    return not (a.sm_count and b.sm_count) or abs(a.sm_count / b.sm_count - 1) < 0.1


def models_conflict(one: Run, other: Run) -> bool:
    """Whether the same device number stands for different models in the two runs."""
    pairs = product(used_devices(one), used_devices(other))
    return any(ours.id == theirs.id and not same_model(ours, theirs) for ours, theirs in pairs)


def used_devices(run: Run) -> tuple[Device, ...]:
    """The devices that the tables mention. Some files list every GPU of the machine, and some list none."""
    used = {int(device) for table in (run.activities, run.counters, run.power) for device in table.device.unique()}
    known = {device.id: device for device in run.info.devices}
    return tuple(known.get(device, Device(id=device)) for device in sorted(used))
