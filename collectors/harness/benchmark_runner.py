"""The microbenchmarks inside their worker. Each leaves its kernel ready to be looped for power."""

from collections.abc import Callable
from ctypes import c_uint32, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from perfscope.collectors.harness.benchmark_kernels import BLOCK, MEMORY_SOURCE, pipes_of
from perfscope.collectors.harness.card import Card
from perfscope.collectors.harness.wire import CallLoop, loop_for
from perfscope.collectors.source.nvrtc import compile_cuda

_PIECE_BYTES = 16
_DRAM_LOADS, _L2_LOADS = 8, 256
_BLOCKS_PER_SM = 48
"""Whole waves, however many blocks of 256 threads an SM holds."""
_LAUNCH_S = 0.01
_WARM_UP_S = 0.2
_REPEATS = 15
_EMPTY_LAUNCHES = 100


class BenchmarkRunner:
    def __init__(self, device: str, _folder: Path) -> None:
        self._card = Card(device)
        self._card.open()
        seen = self._card.identity().attributes
        self._capability, self._blocks = seen.compute_capability or "", _BLOCKS_PER_SM * (seen.sm_count or 1)
        self._dram_bytes = _power_of_two(min(2**30, (seen.memory_bytes or 0) / 8))
        # Large chips keep a copy in each half of L2.
        self._l2_bytes = _power_of_two((seen.l2_bytes or 0) / 3)
        self._sink = c_uint64(self._card.allocate(8 * BLOCK * self._blocks))

    def verify(self) -> None:
        """No user's code runs here."""

    def dram(self) -> float:
        """Bytes a second: the better of reading, and of copying with both directions counted."""
        blocks = self._dram_bytes // _PIECE_BYTES // BLOCK
        reading = self._read(self._dram_bytes, blocks // _DRAM_LOADS, _DRAM_LOADS)
        target = c_uint64(self._card.allocate(self._dram_bytes))
        copying = 2 * self._dram_bytes / self._time_s(self._kernel("copy", blocks, target, self._source))
        return max(reading, copying)

    def l2(self) -> float:
        return self._read(self._l2_bytes, self._blocks, _L2_LOADS)

    def peak(self, precision: str) -> float:
        """FLOP/s. A short launch first shows how many rounds fill a long one."""
        pipe, card, rounds = pipes_of(self._capability)[precision], self._card, c_uint32(1)
        function = card.function(card.module(compile_cuda(pipe.source(), self._capability).cubin), "arithmetic")
        launch = card.launcher(function, [self._blocks], [BLOCK], 0, [self._sink, rounds, c_uint32(1)])
        launch()
        rounds.value = max(1, round(_LAUNCH_S / card.time_s(launch)))
        return pipe.flops(self._blocks * BLOCK, rounds.value) / self._time_s(launch)

    def launch_costs(self) -> tuple[float, float]:
        """The GPU's time for each of many empty kernels: queued on a stream, and in a graph."""
        empty = self._kernel("empty", 1)

        def queue() -> None:
            for _ in range(_EMPTY_LAUNCHES):
                empty()

        queued, in_graph = self._time_s(queue, hold_ups=10), self._time_s(self._card.graph(queue))
        return queued / _EMPTY_LAUNCHES, in_graph / _EMPTY_LAUNCHES

    def loop(self, seconds: float) -> CallLoop:
        return loop_for(seconds, self._launch, 10, self._card.wait)

    def _read(self, size: int, blocks: int, loads: int) -> float:
        mask = c_uint32(size // _PIECE_BYTES - 1)
        launch = self._kernel("read", blocks, self._sink, self._source, mask, c_uint32(loads))
        return blocks * BLOCK * loads * _PIECE_BYTES / self._time_s(launch)

    def _time_s(self, launch: Callable[[], None], hold_ups: int = 1) -> float:
        self._launch, times = launch, []
        self.loop(_WARM_UP_S)
        for _ in range(_REPEATS):
            for _ in range(hold_ups):
                self._card.hold_up()
            times.append(self._card.time_s(launch))
        return median(times)

    def _kernel(self, name: str, blocks: int, *values: Any) -> Callable[[], None]:
        return self._card.launcher(self._card.function(self._module, name), [blocks], [BLOCK], 0, values)

    @cached_property
    def _module(self) -> c_void_p:
        return self._card.module(compile_cuda(MEMORY_SOURCE, self._capability, "copy").cubin)

    @cached_property
    def _source(self) -> c_uint64:
        address = c_uint64(self._card.allocate(self._dram_bytes))
        self._kernel("scramble", self._dram_bytes // _PIECE_BYTES // BLOCK, address)()
        return address


def _power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 16)
