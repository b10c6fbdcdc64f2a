"""Noticing that an optimiser's steps repeat, so that running more of them would teach nothing."""

from __future__ import annotations

_CHEAP_LAUNCHES = 10_000
"""A script this short takes seconds, so it may run on to whatever follows its training."""
_STEPS_OF_VARYING_SHAPES = 20
"""Where batches differ in shape, this many steps show the typical one."""


class Repetition:
    def __init__(self) -> None:
        self.steps = 0
        self.has_settled = False
        self._ended_at = 0
        self._last: list[int] = []
        self._alike_in_length = 0

    def end_step(self, history: list[int]) -> None:
        """``history`` numbers all the launches so far, with equal numbers for equal work."""
        step = history[self._ended_at :]
        self._alike_in_length += len(step) == len(self._last)
        repeats = step == self._last or self._alike_in_length >= _STEPS_OF_VARYING_SHAPES
        self.has_settled = repeats and len(history) >= _CHEAP_LAUNCHES
        self.steps, self._last, self._ended_at = self.steps + 1, step, len(history)
