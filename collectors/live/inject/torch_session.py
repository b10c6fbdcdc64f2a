"""Tracing a process through PyTorch's profiler.

The profiler sees operators only on the thread that started it. Where the main thread does the work, it opens and
closes the window itself, between optimiser steps if there are any. Other threads can neither be interrupted nor be
relied on to outlive the window, so for them the watcher runs a profiler of all threads.
"""

from __future__ import annotations

import functools
import gc
import sys
import threading
import time
import weakref
from contextlib import suppress
from types import FrameType
from typing import Any

from . import main_thread
from .driver import LoadedDriver
from .kineto import KinetoRecorder, await_launched_work
from .session import DRAIN_S, CaptureSession
from .torch_memory import memory_parts_bytes
from .torch_work import WorkMeter, files_of

_STEP_WAIT_S = 5.0
_STEP_WAIT_FULLNESS = 1.25
_PAUSE_FULLNESS = 2.0
_THREAD_EVIDENCE = 5
"""Ticks of work that show which thread does it."""
_IGNORED_STEPS = 16
_WEIGHED_AT_STEP = 2
"""By then every optimiser has made its state."""
_PROFILER_FILES = ("/torch/autograd/profiler.py", "/torch/profiler/profiler.py")
_BACKWARD_FILES = ("/torch/autograd/__init__.py", "/torch/autograd/graph.py")


class TorchSession(CaptureSession):
    def __init__(self, path: str, torch: Any) -> None:
        super().__init__(path, "kineto")
        self._torch = torch
        self._meter = WorkMeter(torch)
        self._recorder: KinetoRecorder | None = None
        self._spoiled = self._paused = False
        self._capturing = 0
        self._main_works = main_thread.is_current()
        self._off_main_ticks = 0
        self._main_worked_s = 0.0
        self._optimizer: int | None = None
        self._other_steps = self._steps_seen = 0
        self._step_ends_ns: list[int] = []
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._memory_parts_bytes: dict[str, int] = {}
        self._due_since_s: float | None = None
        self._open_ranges: weakref.WeakSet[Any] = weakref.WeakSet()

    def begin(self) -> None:
        self._follow_graphs()
        self._follow_steps()
        super().begin()

    def yield_to(self, profiler: object) -> None:
        if self._recorder is None or profiler is not self._recorder.profiler:
            super().yield_to(profiler)
            self._spoiled = self._recorder is not None  # Still running: exporting it now would crash.

    def _on_main_thread(self) -> bool:
        return self._main_works

    def _safe(self, frame: FrameType | None) -> bool:
        if self._capturing and not (self._ending and frame is None):
            return False
        files = list(files_of(frame))
        # Backward swaps the thread's profiler state out for as long as it calls into Python.
        if any(file.endswith(_BACKWARD_FILES) for file in files[1:]) or any(f.endswith(_PROFILER_FILES) for f in files):
            return False
        # A range from the first window that ended during the second would write to freed memory.
        return self._recorder is not None or not self._open_ranges

    def _can_wait(self, now_s: float) -> bool:
        self._due_since_s = self._due_since_s or now_s
        in_time = now_s - self._due_since_s < _STEP_WAIT_S
        stepping = bool(self._step_ends_ns) and now_s - self._step_ends_ns[-1] / 1e9 < _STEP_WAIT_S
        return self._main_works and stepping and in_time and self.policy.fullness < _STEP_WAIT_FULLNESS

    def _observe(self, now_s: float) -> None:
        main_thread.hide_from_dynamo()
        with self._lock:
            sample = self._meter.sample()
            worked = sample.worked or self.policy.steps > self._steps_seen
            self._steps_seen = self.policy.steps
            fullness = self._meter.operators / self.policy.settings.max_operators if self._recorder else 0.0
            self.policy.observe(now_s, worked=worked, fullness=fullness, setting_up=sample.setting_up)
            if worked and sample.off_main_thread:
                self._off_main_ticks = min(self._off_main_ticks + 1, 2 * _THREAD_EVIDENCE)
            elif worked:
                self._off_main_ticks, self._main_worked_s = max(self._off_main_ticks - 1, 0), now_s
            if self._recorder is None:
                self._main_works = self._expect_work_on_main(now_s)
            elif fullness > _PAUSE_FULLNESS and not (self._paused or self._capturing):
                self._paused = True  # The main thread is out of reach, but the bound must hold.
                self._recorder.pause(self._devices())

    def _devices(self) -> list[int]:
        """Those in use. Only PyTorch's default allocator counts its tensors, so otherwise the driver is asked."""
        self._meter.freed_tensors()
        driver = LoadedDriver.loaded()
        return sorted(self._meter.devices) or (driver.devices_in_use() if driver else [])

    def _expect_work_on_main(self, now_s: float) -> bool:
        if not main_thread.reachable() or (self._from_first_use and not self.policy.windows):
            return False
        seen_working = now_s - self._main_worked_s < _STEP_WAIT_S and not self._off_main_ticks
        return seen_working or threading.active_count() == 1

    def _start(self, path: str) -> None:
        self._meter.reset()
        self._step_ends_ns = self._step_ends_ns[-1:] if self._at_step_end() else []
        self._due_since_s = None
        self._recorder = KinetoRecorder(self._torch, path, all_threads=not self._main_works)
        try:
            self._recorder.start()
        except Exception:
            self._recorder = None
            raise

    def _at_step_end(self) -> bool:
        return bool(self._step_ends_ns) and time.time_ns() - self._step_ends_ns[-1] < 0.05e9

    def _stop(self, reason: str) -> dict[str, Any]:
        recorder = self._recorder
        assert recorder
        devices: list[int] = []
        try:
            devices = self._devices()
            if not self._capturing:
                await_launched_work(self._torch, devices, DRAIN_S)
        finally:
            end_ns, self._recorder, self._due_since_s = time.time_ns(), None, None
            recorder.stop(devices, save=not self._spoiled)
        if not self._ending:
            ranges = self._torch.autograd.profiler.record_function
            self._open_ranges.update(found for found in gc.get_referrers(ranges) if _is_open_range(found, ranges))
        off_main = self._off_main_ticks >= _THREAD_EVIDENCE or not self._main_works
        return {
            "end_ns": end_ns,
            "step_ends_ns": [end for end in self._step_ends_ns if end <= end_ns],
            "memory_parts_bytes": self._memory_parts_bytes,
            "missed_threads": off_main and not recorder.all_threads,
        }

    def _follow_steps(self) -> None:
        on_step = main_thread.uncompiled(lambda optimizer: self._guarded(lambda: self._on_step(optimizer)))
        is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", bool)

        def hook(optimizer: object, arguments: object, options: object) -> None:
            if not is_compiling():
                on_step(optimizer)

        register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
        if register:
            register(hook)

    def _on_step(self, optimizer: object) -> None:
        if self._ending or self._capturing or self.policy.finished:
            return
        if self.policy.steps < _WEIGHED_AT_STEP:
            self._optimizers.add(optimizer)
        # With several optimisers, one of them marks the steps, for as long as it keeps stepping.
        if self._optimizer not in (None, id(optimizer)) and self._other_steps < _IGNORED_STEPS:
            self._other_steps += 1
            return
        self._optimizer, self._other_steps = id(optimizer), 0
        self.policy.steps += 1
        if self.policy.steps == _WEIGHED_AT_STEP:
            with suppress(Exception):  # An unusual optimiser or tensor must not cost the trace.
                self._memory_parts_bytes = memory_parts_bytes(self._torch, self._optimizers)
        if self._recorder is None:
            self._step_ends_ns.clear()
        self._step_ends_ns.append(time.time_ns())
        if self._main_works and main_thread.is_current() and self._due_since_s:
            self._turn(sys._getframe())

    def _follow_graphs(self) -> None:
        graph = self._torch.cuda.CUDAGraph
        begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

        def count_capture(change: int) -> None:
            with self._lock:  # A capture waits for a window that is opening or closing.
                self._capturing = max(self._capturing + change, 0)
                self._meter.captures += 1

        @functools.wraps(begin)
        def capture_begin(*arguments: Any, **options: Any) -> Any:
            count_capture(+1)
            try:
                return begin(*arguments, **options)
            except BaseException:
                count_capture(-1)
                raise

        @functools.wraps(end)
        def capture_end(*arguments: Any, **options: Any) -> Any:
            try:
                return end(*arguments, **options)
            finally:
                count_capture(-1)

        @functools.wraps(replay)
        def counted_replay(*arguments: Any, **options: Any) -> Any:
            self._meter.replays += 1
            return replay(*arguments, **options)

        graph.capture_begin, graph.capture_end, graph.replay = capture_begin, capture_end, counted_replay


def _is_open_range(found: Any, ranges: type) -> bool:
    return type(found) is ranges and getattr(found, "record", None) is not None
