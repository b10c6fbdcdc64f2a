"""What the traced processes report, and the `Run` that one of their windows makes."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from perfscope.collectors.live.cupti_trace import read_cupti_trace
from perfscope.collectors.readers import kineto
from perfscope.collectors.readers.source import Source
from perfscope.core.describe import DeviceAttributes, describe
from perfscope.core.run import Device, Run, Window
from perfscope.core.tables import make_table, stack_tables


class DeviceRecord(msgspec.Struct, frozen=True):
    uuid: str | None
    attributes: DeviceAttributes


class WindowRecord(msgspec.Struct, frozen=True, kw_only=True):
    file: str
    start_ns: int
    end_ns: int | None = None
    """``None`` until the trace is saved."""
    reason: str | None = None
    """Why it closed: exit, enough, duration, full, profiler or failure."""
    whole: bool = False
    past_warm_up: bool = True
    missed_threads: bool = False
    step_ends_ns: tuple[int, ...] = ()
    memory_parts_bytes: dict[str, float] = {}


class ProcessRecord(msgspec.Struct, frozen=True, kw_only=True):
    pid: int
    tracer: Literal["kineto", "cupti"]
    rank: int | None = None
    devices: tuple[DeviceRecord, ...] = ()
    windows: tuple[WindowRecord, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank} (process {self.pid})"


def read_window(folder: Path, process: ProcessRecord, window: WindowRecord, rank: int) -> Run:
    """The window's trace, with what the trace itself does not hold: GPU UUIDs, the rank, the span and the steps."""
    path = folder / window.file
    run = kineto.read(Source(path)) if process.tracer == "kineto" else read_cupti_trace(path)
    steps = _steps(window)
    calls = stack_tables("calls", [run.calls[run.calls.kind != "step"], steps]) if len(steps) else run.calls
    span = Window(
        start_ns=window.start_ns,
        end_ns=window.end_ns or _last_end_ns(run.activities, window.start_ns),
        rank=rank,
        whole=window.whole,
        steps=len(steps) or None,
    )
    info = msgspec.structs.replace(
        run.info,
        sources=(),
        clock="unix",
        started_ns=None,
        ended_ns=None,
        devices=_devices(run, process),
        windows=(span,),
        memory_parts_bytes=window.memory_parts_bytes,
    )
    rank_id = np.int32(rank)
    return replace(run, info=info, activities=run.activities.assign(rank=rank_id), calls=calls.assign(rank=rank_id))


def _steps(window: WindowRecord) -> pd.DataFrame:
    """Each runs from the end of one optimiser step, or the start of the window, to the end of the next."""
    edges = np.array([window.start_ns, *(end for end in window.step_ends_ns if end > window.start_ns)])
    return make_table("calls", {"start_ns": edges[:-1], "time_s": np.diff(edges) / 1e9, "kind": "step", "name": "step"})


def _last_end_ns(activities: pd.DataFrame, start_ns: int) -> int:
    if activities.empty:
        return start_ns
    return int((activities.start_ns + (activities.time_s * 1e9).round().astype("int64")).max())


def _devices(run: Run, process: ProcessRecord) -> tuple[Device, ...]:
    """Only those that did something: a process sees every GPU, and uses few."""
    in_trace = {device.id: device for device in run.info.devices}
    devices = []
    for number in sorted(int(number) for number in run.activities.device.unique()):
        device = in_trace.get(number, Device(id=number))
        if 0 <= number < len(process.devices):
            seen = process.devices[number]
            name, gpu = seen.attributes.name or device.name, describe(seen.attributes) or device.gpu
            device = Device(id=number, name=name, uuid=seen.uuid, gpu=gpu)
        devices.append(device)
    return tuple(devices)
