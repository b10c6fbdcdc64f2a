"""One process's tracing, from its first use of CUDA to its end: the part that both tracers share."""

from __future__ import annotations

import json
import os
import threading
import time
from abc import ABC, abstractmethod
from types import FrameType
from typing import Any, Callable

from . import exits, folder, main_thread
from .policy import Policy, WindowSettings
from .record import RecordWriter

_TICK_S = 0.1
_SLOW_TICK_S = 0.5
"""After the first window, when only the rare need for a second is left to notice."""
DRAIN_S = 2.0
"""How long a closing window waits for kernels that were launched in it."""
_REACH_S = 2.0
"""How long an exit waits for the thread that has to close the window."""
_SAVE_S = 60.0
_YIELDED = (
    "The program runs its own PyTorch profiler, and a process can have only one, so perfscope stopped tracing there. "
    "Read that profiler's trace with perfscope import, or switch it off."
)


class CaptureSession(ABC):
    """A watcher thread decides when the window opens and closes. `_turn` does it, on a thread that may."""

    def __init__(self, path: str, tracer: str) -> None:
        with open(os.path.join(path, folder.SETTINGS), encoding="ascii") as file:
            self.policy = Policy(WindowSettings(**json.load(file)))
        self.record = RecordWriter(path, tracer)
        self._folder = path
        self._sigterm = exits.Sigterm(self.record.stem + ".sigterm", self._on_sigterm)
        self._lock = threading.RLock()
        self._changing = self._finishing = False
        self._ending: str | None = None
        """Why tracing is over for good."""
        self._from_first_use = False
        self._watching = False
        self._wake = threading.Event()
        self._first_look = threading.Event()

    @abstractmethod
    def _observe(self, now_s: float) -> None:
        """Tell the policy what the program has done since the last tick."""

    @abstractmethod
    def _start(self, path: str) -> None: ...

    @abstractmethod
    def _stop(self, reason: str) -> dict[str, Any]:
        """Stop and save, and return the window's fields for the record, ``end_ns`` among them."""

    def _on_main_thread(self) -> bool:
        """Whether the main thread opens and closes the window. Otherwise the watcher does."""
        return False

    def _safe(self, frame: FrameType | None) -> bool:
        return True

    def _can_wait(self, now_s: float) -> bool:
        """Whether a better moment for a change that is due will come soon."""
        return False

    def begin(self) -> None:
        """Called at the first use of CUDA. Returns with the window open, if it is due."""
        self.record.save()
        exits.before_os_exit(self.finish)
        self._from_first_use = self._due()
        if main_thread.is_current():
            self._main_turn(None)
        self._watching = True
        main_thread.start_beside(self._watch)
        self._first_look.wait(_SAVE_S if self._from_first_use and not self.policy.windows else 0)

    def finish(self, reason: str = "exit") -> None:
        """End tracing for good, and wait until the trace is saved. Any thread may call this."""
        self._ending, self._finishing = self._ending or reason, True
        try:
            if main_thread.is_current():
                self._main_turn(None)
            self._wake.set()
            started_s = time.monotonic()
            while self._watching and time.monotonic() - started_s < self._patience_s():
                time.sleep(0.005)
        finally:
            self._finishing = False
            if self._sigterm.received():
                self._sigterm.die()

    def yield_to(self, profiler: object) -> None:
        self.record.note(_YIELDED)
        self.finish("profiler")

    def abandon_in_child(self) -> None:
        """After a fork. The child has no watcher, and the trace is its parent's to save."""
        self._ending, self._lock = "fork", threading.RLock()
        self._sigterm.release()

    def _patience_s(self) -> float:
        """The main thread may never come, or be the very one that waits here. A save that has begun will end."""
        saving_elsewhere = self._changing and not main_thread.is_current()
        return _SAVE_S if saving_elsewhere or not self._on_main_thread() else _REACH_S

    def _due(self) -> bool:
        if self.policy.opened_s is not None:
            return bool(self._ending or self.policy.reason_to_close(time.time()))
        demanded = self.policy.settings.on_demand and os.path.exists(os.path.join(self._folder, folder.OPEN_NOW))
        return not self._ending and self.policy.should_open(time.time(), demanded=demanded)

    def _over(self) -> bool:
        return self.policy.opened_s is None and not self._changing and bool(self._ending or self.policy.finished)

    def _watch(self) -> None:
        signalled_s = None
        try:
            while not self._over():
                if self._sigterm.received():
                    self._ending, signalled_s = self._ending or "exit", signalled_s or time.monotonic()
                    if time.monotonic() - signalled_s > (_SAVE_S if self._changing else _REACH_S):
                        break
                self._guarded(self._tick)
                self._first_look.set()
                if not self._over():
                    self._wake.wait(_TICK_S if self.policy.opened_s or not self.policy.windows else _SLOW_TICK_S)
                    self._wake.clear()
        finally:
            self._sigterm.release()
            if self._sigterm.received():
                self._sigterm.die()
            self._watching = False
            self._first_look.set()

    def _tick(self) -> None:
        if not os.path.isdir(self._folder):
            self._ending = self._ending or "abandoned"
        if not (self._ending or self._changing):
            self._observe(time.time())
        due = self._due() and not self._changing and bool(self._ending or not self._can_wait(time.time()))
        if due and not self._on_main_thread():
            self._turn(None)
        if (due and self._on_main_thread()) or not (self._sigterm.installed or self._ending):
            main_thread.request_turn(self._main_turn)

    def _main_turn(self, frame: FrameType | None) -> None:
        self._guarded(self._sigterm.install)
        if self._on_main_thread():
            self._guarded(lambda: self._turn(frame))

    def _on_sigterm(self, frame: FrameType | None) -> None:
        self._ending = self._ending or "exit"
        interrupted_us = self._finishing or (self._changing and self._on_main_thread())
        if not self._watching or (not interrupted_us and self._safe(frame)):
            self.finish()
            self._sigterm.die()

    def _turn(self, frame: FrameType | None) -> None:
        with self._lock:
            if self._changing or not self._due() or not self._safe(frame):
                return
            self._changing = True
            try:
                if self.policy.opened_s is None:
                    self._open()
                else:
                    self._close()
            finally:
                self._changing = False

    def _open(self) -> None:
        path = self.record.open_window(time.time_ns())
        try:
            self._start(path)
        except Exception:
            self.record.cancel_window()
            raise
        self.policy.opened(time.time())

    def _close(self) -> None:
        reason = self._ending or self.policy.reason_to_close(time.time()) or "enough"
        whole = reason == "exit" and self._from_first_use and self.policy.windows == 1
        fields = {"reason": reason, "whole": whole, "past_warm_up": self.policy.past_warm_up}
        try:
            fields.update(self._stop(reason))
        finally:
            self.policy.closed(missed_work=bool(fields.get("missed_threads")))
        self.record.close_window(**fields)

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._ending = self._ending or "failure"
            self.record.note(folder.failure_note(error))
