"""Probes: quick runs of a few threads in each of thousands of blocks, which go through each loop only once.

They tell `sampling` which blocks take the same path, and `footprint` how far apart the blocks of a wave work.
"""

from collections.abc import Sequence

import numpy as np

from perfscope.collectors.source.ptx.accesses import MemoryAccess
from perfscope.collectors.source.ptx.bulk_copies import Box
from perfscope.collectors.source.ptx.flow import Loop
from perfscope.collectors.source.ptx.interpreter import Interpreter
from perfscope.collectors.source.ptx.loop_skipping import Iteration
from perfscope.collectors.source.ptx.memory import MemoryObserver
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.registers import Registers, address_in, joined
from perfscope.collectors.source.ptx.values import WARP, Array

FirstAddresses = dict[MemoryAccess, tuple[Array, Array]]
"""The first addresses of each access that may be global, and the lanes that made it."""
_HASH_FACTOR = 1_000_003


def first_addresses(program: PtxProgram, blocks: Array) -> FirstAddresses:
    observer = _FirstAddressObserver()
    _Probe(program, blocks, observer).run()
    return observer.first


def paths_of(program: PtxProgram, blocks: Array) -> Array:
    """A number for each block, the same where the probes reach the same instructions and part at the same ones."""
    paths = np.zeros(len(blocks), "i8")
    branches_on_block_index = any(name.startswith(("%ctaid", "%cluster")) for name in program.needed_for_branches)
    if not branches_on_block_index:
        return paths
    probe = _Probe(program, blocks, memory=None)
    probe.run()
    for tally in probe.tallies.values():
        for times in (tally.warps, tally.divergent):
            differs_by_block = len(times) > 1
            if differs_by_block:
                paths = paths * _HASH_FACTOR + (times[:, 0] > 0)
    return paths


class _FirstAddressObserver:
    def __init__(self) -> None:
        self.first: FirstAddresses = {}

    def access(
        self, access: MemoryAccess, registers: Registers, mask: Array, weight: Array, iterations: Sequence[Iteration]
    ) -> None:
        if access.may_be_global:
            self.first.setdefault(access, (address_in(registers, access.base, access.offset), mask))

    def copy(self, access: MemoryAccess, box: Box, mask: Array, weight: Array, iterations: Sequence[Iteration]) -> None:
        if access.may_be_global:
            self.first.setdefault(access, (box.start, mask))


class _Probe(Interpreter):
    def __init__(self, program: PtxProgram, blocks: Array, memory: MemoryObserver | None) -> None:
        (x, y, z), threads = program.launch.block, program.launch.threads
        first, last = 0, threads - 1
        central = (z // 2 * y + y // 2) * x + x // 2
        in_first_row = min(x - 1, threads // 3)
        chosen = [first, central, last, in_first_row]
        if program.has_bulk_copies:  # The first lane of any warp may be the one that copies.
            chosen = [*range(0, threads, WARP), last][: WARP - 1]
        super().__init__(program, blocks, np.array([chosen]), memory, max_steps=0)

    def _run_loop(self, loop: Loop) -> None:
        """Run one iteration, and send the lanes that would go on out through the last exit."""
        self._trips[loop] = 1
        self._run_body(loop.body)
        if (mask := self._waiting.pop(loop.header, None)) is not None and loop.exits:
            after = next(block for block in loop.exits[-1].successors if block not in loop.blocks)
            self._waiting[after] = joined(self._waiting.get(after), mask)
