"""What a GPU programmer would try first, judged by the parameters' names and values alone.

These rules order a search's early picks. They give no forecast, and back a skip only where measurements bear them out.
The names are Triton's and Kernel Tuner's usual ones, in upper or lower case.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perfscope.surrogate.forecaster import Floats

WARP = 32
_USUAL_THREADS = (128, 256)
"""Enough warps to fill an SM's four schedulers, and few enough for several blocks to share it."""
_USUAL_OUTPUTS_PER_THREAD = (16, 128)
"""With fewer, little that is loaded is used twice. More accumulators do not fit a thread's 255 registers."""
_USUAL_TILE_SIDE = (64, 128)
_USUAL_TILE_DEPTH = (32, 64)
_USUAL_STAGES = (3, 5)
"""A pipeline needs about three buffers to hide a load, and each further one takes shared memory."""
_STRONG, _FIRM, _MILD = 2.0, 1.0, 0.5
"""How much it counts against a candidate to break a rule, or to be a factor of two outside a usual range."""

_TILE = r"(block|tile)_?(size)?_?"
_THREADS_ALONG_A_SIDE = r"block_?(size|dim)_?[xyz]"


class Shapes:
    """The sizes that the rules speak of. Each is an array over the candidates, with NaN where one does not say."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], size: int) -> None:
        self._columns, self._size = columns, size
        block_sides = self._named(_THREADS_ALONG_A_SIDE)
        self._block_sides = [] if self._named("num_warps") else block_sides
        self._threads = np.prod(self._block_sides, 0) if self._block_sides else WARP * self._first("num_warps")
        self._tile_sides = [self._first(f"{_TILE}m"), self._first(f"{_TILE}n")]
        self.outputs_per_thread: Floats = np.prod(self._tile_sides, 0) / self._threads

    def oddness(self) -> Floats:
        """How far each candidate is from the usual choices. The most usual one has 0."""
        fewest_outputs, most_outputs = _USUAL_OUTPUTS_PER_THREAD
        counts_against = [
            _STRONG * (self._threads % WARP > 0),
            _MILD * _doublings_outside(self._threads, *_USUAL_THREADS),
            *(_FIRM * (np.log2(side) % 1 > 0) for side in self._block_sides),
            _STRONG * _doublings_outside(self.outputs_per_thread, 0, most_outputs),
            _MILD * _doublings_outside(self.outputs_per_thread, fewest_outputs, np.inf),
            *(_MILD * _doublings_outside(side, *_USUAL_TILE_SIDE) for side in self._tile_sides),
            _MILD * _doublings_outside(self._first(f"{_TILE}k"), *_USUAL_TILE_DEPTH),
            _MILD * _doublings_outside(self._first("num_stages"), *_USUAL_STAGES),
        ]
        total: Floats = np.sum(counts_against, 0)
        total -= total.min()
        return total

    def _named(self, pattern: str) -> list[Floats]:
        names = [name for name in self._columns if re.fullmatch(pattern, name, re.IGNORECASE)]
        return [np.array([_size_or_nan(value) for value in self._columns[name]]) for name in names]

    def _first(self, pattern: str) -> Floats:
        return next(iter(self._named(pattern)), np.full(self._size, np.nan))


def _size_or_nan(value: Any) -> float:
    return float(value) if isinstance(value, int | float) and 1 <= value < 2**31 else np.nan


def _doublings_outside(sizes: Floats, low: float, high: float) -> Floats:
    return np.nan_to_num(np.abs(np.log2(sizes / np.clip(sizes, low, high))))
