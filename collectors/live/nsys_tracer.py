"""Tracing any program with Nsight Systems."""

import threading
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import msgspec

from perfscope.collectors.live.nsys_trial import choose_session, take_trace
from perfscope.collectors.live.tracer import CommandLine, TraceRequest
from perfscope.core.errors import PerfscopeError
from perfscope.core.run import Run, RunInfo, Window

WINDOW_S = 20.0
"""A program that ends sooner is traced whole. Time is the only bound on a window's size that nsys offers."""
_WARM_UP_WINDOWS = 3


class NsysTracer:
    """A `Tracer`. A thread of its own opens and closes the windows, since nsys takes seconds over each."""

    def __init__(self, request: TraceRequest, nsys: Path) -> None:
        self._request = request
        self._session = choose_session(nsys, request.program, request.scratch)
        self._traces: deque[Run] = deque()
        self._opened_ns: int | None = None
        self._windows = 0
        self._found_kernels = False
        self._problem: str | None = None
        self._ended, self._woken = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="perfscope-nsys", daemon=True)

    def launch(self) -> CommandLine:
        window = self._request.window
        tracing = not (window.skip_s or window.on_demand)
        try:
            launch = self._session.open(tracing=tracing)
        except BaseException:
            self._session.close()
            raise
        self._opened_ns = time.time_ns() if tracing else None
        self._thread.start()
        return launch

    def open_window(self) -> None:
        self._woken.set()

    def poll(self) -> list[Run]:
        return [self._traces.popleft() for _ in range(len(self._traces))]

    def finish(self, exit_status: int) -> list[Run]:
        self._ended.set()
        self._woken.set()
        self._thread.join()
        self._session.close()
        if not self._found_kernels:
            self._traces.append(Run(info=RunInfo(missing={"kernels": self._why_no_kernels(exit_status)})))
        elif self._problem:
            self._traces.append(Run(info=RunInfo(warnings=(f"A later window was lost: {self._problem}",))))
        if self._session.caveat:
            self._traces.append(Run(info=RunInfo(warnings=(self._session.caveat,))))
        return self.poll()

    def _work(self) -> None:
        window = self._request.window
        length_s = window.duration_s or WINDOW_S
        try:
            if window.on_demand:
                self._woken.wait()
                if not self._ended.is_set():
                    self._trace_for(length_s)
            elif window.skip_s is None and window.duration_s is None:
                self._trace_past_warm_up()
            elif self._opened_ns or not self._ended.wait(window.skip_s):
                self._trace_for(length_s)
        except (PerfscopeError, OSError) as error:
            self._problem = str(error)

    def _trace_past_warm_up(self) -> None:
        """nsys shows nothing until it stops, so a window that caught only loading is followed by another."""
        windows_with_kernels = 0
        while windows_with_kernels < _WARM_UP_WINDOWS:
            starts = self._trace_for(WINDOW_S).activities.query("kind == 'kernel'").start_ns
            windows_with_kernels += not starts.empty
            busy_tenths = (starts // int(WINDOW_S * 1e8)).nunique()
            if busy_tenths >= 5 or self._ended.is_set():
                return

    def _trace_for(self, length_s: float) -> Run:
        from_the_start = self._opened_ns is not None
        if not from_the_start:
            self._session.start()
        start_ns = self._opened_ns or time.time_ns()
        to_the_end = self._ended.wait(length_s)
        end_ns, self._opened_ns = time.time_ns(), None
        trace = take_trace(self._session)
        self._windows += 1
        if len(trace.activities):
            self._found_kernels |= bool((trace.activities.kind == "kernel").any())
            self._traces.append(_as_window(trace, start_ns, end_ns, whole=from_the_start and to_the_end))
        return trace

    def _why_no_kernels(self, exit_status: int) -> str:
        window = self._request.window
        if self._problem:
            return self._problem
        if not self._windows and window.on_demand:
            return "The program ended before a window was opened. Send the signal while it runs."
        if not self._windows:
            return f"The program ended within the {window.skip_s:g} s that --skip left out. Skip less."
        if window.on_demand or window.skip_s or window.duration_s:
            return "No kernel ran in the window. Move it with --skip and --duration."
        if exit_status:
            return "The program failed before nsys saw a kernel. Check that it runs without perfscope."
        return (
            "nsys saw no kernel. The program may not use CUDA, may use it only in a process forked without exec, or "
            "may need an nsys as new as the driver. `perfscope doctor --self-test` checks the last."
        )


def _as_window(trace: Run, start_ns: int, end_ns: int, *, whole: bool) -> Run:
    """Tracing begins a little before `nsys start` returns and ends a little after `nsys stop` is called."""
    rows = trace.activities
    start_ns = min(start_ns, int(rows.start_ns.min()))
    end_ns = max(end_ns, int((rows.start_ns + (rows.time_s * 1e9).round().astype("Int64")).max()))
    ranks = sorted(map(int, rows["rank"].unique()))
    windows = tuple(Window(start_ns=start_ns, end_ns=end_ns, rank=rank, whole=whole) for rank in ranks)
    missing = {"shapes": "nsys sees kernels but not operators.", "counters": "Add --counters to measure their work."}
    info = msgspec.structs.replace(
        trace.info, windows=windows, missing=missing, sources=(), command=(), started_ns=None, ended_ns=None
    )
    return replace(trace, info=info)
