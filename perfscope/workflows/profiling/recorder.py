"""Gathering samples and traces while the program runs, and keeping the run file up to date."""

import shlex
import threading
import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

import msgspec

from perfscope.collectors.live.nvml import PowerSampler
from perfscope.collectors.live.tracer import Tracer
from perfscope.collectors.live.used_gpus import UsedGpus, keep_devices
from perfscope.core.combine import combine
from perfscope.core.errors import InputError
from perfscope.core.home import run_reference
from perfscope.core.run import Run, RunInfo
from perfscope.core.runfile import RunWriter

Notify = Callable[[str], None]
"""Tells the user something now. It must not raise."""

_POLL_S = 0.2
_WRITE_S = 1.0
_PARTS_PER_STACK = 60


class Recorder:
    """Works on a thread of its own, so that neither a slow disk nor a large trace delays a signal to the program.

    Everything is also kept in memory: the file is only for a kill, and a full disk loses nothing.
    """

    def __init__(
        self, path: Path, info: RunInfo, *, sampler: PowerSampler, gpus: UsedGpus, tracer: Tracer, notify: Notify
    ) -> None:
        self._info, self._sampler, self._gpus, self._tracer, self._notify = info, sampler, gpus, tracer, notify
        self._stacked_power: list[Run] = []
        self._recent_power: list[Run] = []
        self._traces: list[Run] = []
        self._unwritten: list[Run] = []
        self._path = path
        self._writer: RunWriter | None = None
        self._written_gpus = set(gpus.visible)
        self._window_requests: SimpleQueue[None] = SimpleQueue()
        self._window_opened = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="perfscope-recorder", daemon=True)

    def start(self) -> None:
        try:
            self._writer = RunWriter(self._path, _while_unfinished(self._info, len(self._gpus.visible)))
        except InputError as error:
            self._stop_writing(error)
        self._take_power(self._sampler.drain())
        self._write()
        self._thread.start()

    def request_window(self) -> None:
        """Safe to call from a signal handler."""
        self._window_requests.put(None)

    def finish(self, exit_status: int) -> Run:
        """The whole run, once the program has ended. The time that a tracer then takes is not the program's."""
        ended_ns, last_power = time.time_ns(), self._sampler.stop()
        self._stop_thread()
        self._take_power(last_power)
        self._write()
        self._traces += map(self._gpus.renumber, self._tracer.finish(exit_status))
        run = self._gpus.join(combine(self._stacked_power + self._recent_power), self._traces)
        # A tracer that wraps the program knows its status better than the wrapper's own tells it.
        status = run.info.program_exit_status
        missing = run.info.missing
        if (run.activities.kind == "kernel").any():
            missing = {kind: reason for kind, reason in missing.items() if kind != "kernels"}
        run.info = msgspec.structs.replace(
            run.info,
            command=self._info.command,
            sources=(),
            clock="unix",
            started_ns=self._info.started_ns,
            ended_ns=ended_ns,
            program_exit_status=exit_status if status is None else status,
            warnings=self._info.warnings + run.info.warnings,
            missing=missing,
        )
        return run

    def close(self) -> None:
        self._stop_thread()
        if self._writer:
            self._writer.close()

    def _stop_thread(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        due = time.monotonic() + _WRITE_S
        while not self._stopping.wait(_POLL_S):
            while not self._window_requests.empty():
                self._window_requests.get()
                self._open_window()
            traces = [self._gpus.renumber(trace) for trace in self._tracer.poll()]
            if not traces and time.monotonic() < due:
                continue
            due = time.monotonic() + _WRITE_S
            self._take_traces(traces)
            self._take_power(self._sampler.drain())
            if self._write() and any(len(trace.activities) and not _is_whole(trace) for trace in traces):
                reference = shlex.quote(run_reference(self._path))
                self._notify(f"Saved a window; the program runs on. To see it now: perfscope report {reference}")

    def _open_window(self) -> None:
        if self._window_opened:
            self._notify("A capture has one window, and it has been opened. Profile again for another.")
            return
        self._window_opened = True
        self._notify("Opening the window.")
        self._tracer.open_window()

    def _take_traces(self, traces: list[Run]) -> None:
        self._traces += traces
        # A script that sets CUDA_VISIBLE_DEVICES itself can use a GPU whose samples were not being written.
        if found := {device.id for trace in traces for device in trace.info.devices} - self._written_gpus:
            self._unwritten += [keep_devices(part, found) for part in self._stacked_power + self._recent_power]
            self._written_gpus |= found
        self._unwritten += traces

    def _take_power(self, part: Run) -> None:
        self._unwritten.append(keep_devices(part, self._written_gpus))
        self._recent_power.append(part)
        # A table of one second's samples is mostly overhead, which would add up over a day.
        if len(self._recent_power) == _PARTS_PER_STACK:
            self._stacked_power.append(combine(self._recent_power))
            self._recent_power = []

    def _write(self) -> bool:
        parts, self._unwritten = self._unwritten, []
        if self._writer is None:
            return False
        try:
            for part in parts:
                self._writer.append(part)
        except InputError as error:
            self._writer.close()
            self._stop_writing(error)
        return self._writer is not None

    def _stop_writing(self, error: InputError) -> None:
        """For good: the program needs what space is left more than we do."""
        self._writer = None
        self._notify(f"{error} The program runs on, and the run is kept in memory until it ends.")


def _while_unfinished(info: RunInfo, visible_gpus: int) -> RunInfo:
    if visible_gpus <= 1:
        return info
    warning = (
        f"Until the capture finishes, power and energy cover all {visible_gpus} GPUs that the program can see, used "
        "or not. Set CUDA_VISIBLE_DEVICES to narrow that."
    )
    return msgspec.structs.replace(info, warnings=(*info.warnings, warning))


def _is_whole(trace: Run) -> bool:
    return all(window.whole for window in trace.info.windows)
