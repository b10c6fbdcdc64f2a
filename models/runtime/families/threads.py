"""How long a streaming kernel takes, given what its threads do.

Three things can hold it up: the bytes that it moves, the instructions that its SMs must issue, and the trips to memory
that each thread makes one after another. A vectorised kernel is bound by the first. One that loads a value at a time
is bound by the other two, so it costs by the element and not by the byte.
"""

from dataclasses import dataclass

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, cached_share, stream_s
from perfscope.models.runtime.families.throttle import sustained_share
from perfscope.models.runtime.family import Constants, Prior, soft_max

THREAD_PRIORS = STREAMING_PRIORS | {
    "gddr_share": Prior(0.91, 0.03),
    "ecc_share": Prior(0.84, 0.05),
    "amd_dram_share": Prior(0.93, 0.05),
    "split_pipes_gain": Prior(1.8, 0.1),
    # The rest were set from the development traces.
    "l2_bytes_per_sm_cycle": Prior(16, 0.1),
    "launch_cycles": Prior(3300, 0.05),
    "amd_launch_cost": Prior(2.25, 0.05),
    "trip_cycles": Prior(850, 0.1),
    "warm_share": Prior(0.7, 0.2),
}
WARP = 32
_AMD_WARP = 64
_NARROW_SM_LANES, _WIDE_SM_LANES = 64, 128
_FEWEST_THREADS_PER_SLOT = 64
"""An SM holds no more blocks than it would if each had this many threads."""
_PROGRAM_DEMAND, _RECENT_PROCESS_NM, _THROTTLE_EXPONENT = 1.0, 5, 0.6
"""Watts for each SM and GHz: a judgement, a little below what matrix products alone draw."""
_LAST_WAVE = 0.5
"""On average the last wave of blocks is half empty, yet it takes as many trips as a full one."""
_THREAD_OVERLAP, _MEMORY_OVERLAP = 1.3, 4
"""Sharpnesses of `soft_max`. A thread that waits issues nothing, so its two costs nearly add up."""


@dataclass(frozen=True)
class Grid:
    """A kernel's launch, and the work of each of its threads."""

    blocks: Floats
    threads: Floats | float
    """In a block."""
    trips: Floats | float
    """Loads that cannot start until the one before has returned."""
    instructions: Floats | float


@dataclass(frozen=True)
class Limits:
    """How long each of the three would take alone."""

    memory_s: Floats
    issue_s: Floats
    waiting_s: Floats

    @property
    def time_s(self) -> Floats:
        """Without the launch."""
        return soft_max(self.memory_s, soft_max(self.issue_s, self.waiting_s, _THREAD_OVERLAP), _MEMORY_OVERLAP)


def limits_of(grid: Grid, memory_s: Floats, cards: Cards, constants: Constants) -> Limits:
    blocks_per_sm = np.maximum(grid.blocks / cards.sm_count, 1)
    waves = np.maximum(blocks_per_sm / resident_blocks(grid.threads, cards) + _LAST_WAVE, 1)
    issue_cycles = blocks_per_sm * grid.threads * grid.instructions / _issue_lanes(cards, constants)
    # The first trip is part of what an empty launch takes.
    waiting_cycles = np.maximum(waves * grid.trips - 1, 0) * constants["trip_cycles"]
    clock_hz = running_clock_hz(cards)
    return Limits(memory_s, issue_cycles / clock_hz, waiting_cycles / clock_hz)


def resident_blocks(threads: Floats | float, cards: Cards) -> Floats:
    """How many blocks of this size one SM runs at once."""
    return np.maximum(np.floor(cards.threads_per_sm / np.maximum(threads, _FEWEST_THREADS_PER_SLOT)), 1)


def warp_of(cards: Cards) -> Floats:
    return np.where(cards.amd, _AMD_WARP, WARP)


def shortest_kernel_s(cards: Cards, constants: Constants) -> Floats:
    """The time of a kernel that reads and writes one value."""
    return constants["launch_cycles"] * np.where(cards.amd, constants["amd_launch_cost"], 1) / cards.clock_hz


def moving_s(moved_bytes: Floats, cards: Cards, constants: Constants) -> Floats:
    """The time to read or write each of a kernel's bytes once.

    A hot loop finds all that fits in L2. In a program only some of it is there: what the kernels just before wrote.
    That part shrinks gently with size, since the end of a tensor that is too large is still left behind.
    """
    in_loop = cached_share(moved_bytes, cards, constants)
    in_program = constants["warm_share"] * cached_share(moved_bytes, cards, constants, sharpness=2)
    return traffic_s(
        moved_bytes, np.where(cards.in_program, np.minimum(in_program, in_loop), in_loop), cards, constants
    )


def traffic_s(moved_bytes: Floats, cached: Floats | float, cards: Cards, constants: Constants) -> Floats:
    """The time for bytes of which the share ``cached`` comes from L2."""
    return stream_s(moved_bytes, cached, cards, constants) / np.where(cards.amd, constants["amd_dram_share"], 1)


def running_clock_hz(cards: Cards) -> Floats:
    """Alone, these kernels draw too little to slow the clock. In a program they inherit what the products leave."""
    demand = _PROGRAM_DEMAND * np.cbrt(cards.process_nm / _RECENT_PROCESS_NM)
    return cards.clock_hz * np.where(cards.in_program, sustained_share(cards, demand, _THROTTLE_EXPONENT), 1)


def _issue_lanes(cards: Cards, constants: Constants) -> Floats:
    """The instructions that an SM completes in a cycle, over all its threads.

    Volta, Turing and the A100 have few FP32 lanes, but as many again for addresses. AMD's doubled FP32 peak needs
    packed instructions, which these kernels hardly use.
    """
    fp32_lanes = cards.fp32_flops_per_s / (2 * cards.sm_count * cards.clock_hz)
    split_pipes = np.where(cards.compute_capability >= 7, constants["split_pipes_gain"], 1)
    nvidia = np.clip(fp32_lanes * split_pipes, _NARROW_SM_LANES, _WIDE_SM_LANES)
    return np.where(cards.amd, _NARROW_SM_LANES, nvidia)
