"""When a process's window opens and closes. It is told the time and the work, and touches nothing."""

from __future__ import annotations

from typing import NamedTuple

WARM_UP_STEPS = 3
_STEPS_WANTED = WARM_UP_STEPS + 2
_LONGEST_PAUSE_S = 1.0
"""Work that is at most this far apart counts as continuous: the host may be waiting for the GPU."""


class WindowSettings(NamedTuple):
    launched_s: float
    """Unix time."""
    skip_s: float | None
    duration_s: float | None
    on_demand: bool
    max_operators: int
    max_records: int
    steady_s: float
    """How much work past warm-up ends a window."""
    warm_s: float
    """How much work without compiling, graph capture or imports shows that warm-up is over."""


class Policy:
    """One window, and a second only if the program was still warming up when the first had to close.

    A profiler that is restarted can lose kernels, so the first is always kept.
    """

    def __init__(self, settings: WindowSettings) -> None:
        self.settings = settings
        self.windows = 0
        self.opened_s: float | None = None
        self.steps = 0
        self.fullness = 0.0
        """The share of the window's bound on work that is used."""
        self._steady_s = 0.0
        self._steady_fullness = 0.0
        self._last_work_s: float | None = None
        self._steps_at_close = 0
        self._closed_early = False

    @property
    def automatic(self) -> bool:
        return self.settings.skip_s is None and self.settings.duration_s is None and not self.settings.on_demand

    @property
    def finished(self) -> bool:
        """No window is open, and none can follow."""
        if self.opened_s is not None or not self.windows:
            return False
        return self.windows > 1 or not self.automatic or not (self._closed_early or self._steps_at_close == 0)

    @property
    def past_warm_up(self) -> bool:
        if self.steps:
            return self.steps > WARM_UP_STEPS
        return self._steady_s >= self.settings.warm_s or self._steady_fullness >= 0.5

    def observe(self, now_s: float, *, worked: bool, fullness: float, setting_up: bool = False) -> None:
        if setting_up:
            self._steady_s, self._steady_fullness, self._last_work_s = 0.0, 0.0, None
        elif worked:
            if self._last_work_s is not None:
                self._steady_s += min(now_s - self._last_work_s, _LONGEST_PAUSE_S)
            self._steady_fullness += max(fullness - self.fullness, 0)
            self._last_work_s = now_s
        self.fullness = fullness

    def should_open(self, now_s: float, *, demanded: bool) -> bool:
        if self.opened_s is not None or self.finished:
            return False
        if self.windows:
            return self.past_warm_up and (self._closed_early or self.steps > 0)
        if self.settings.on_demand:
            return demanded
        return not self.settings.skip_s or now_s >= self.settings.launched_s + self.settings.skip_s

    def reason_to_close(self, now_s: float) -> str | None:
        if self.opened_s is None:
            return None
        if self.fullness >= 1:
            return "full"
        if self.settings.duration_s is not None:
            return "duration" if now_s - self.opened_s >= self.settings.duration_s else None
        enough = self._steady_s >= self.settings.steady_s and not 0 < self.steps < _STEPS_WANTED
        return "enough" if enough else None

    def opened(self, now_s: float) -> None:
        self.windows += 1
        self.opened_s = now_s
        self.fullness = self._steady_s = self._steady_fullness = 0.0

    def closed(self, *, missed_work: bool = False) -> None:
        self.opened_s = None
        self._closed_early = missed_work or not self.past_warm_up
        self._steps_at_close = self.steps
        self._steady_s = self._steady_fullness = 0.0
