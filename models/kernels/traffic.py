"""What a launch's accesses leave for L2 and DRAM to serve, from its footprints and the caches' sizes.

No cache is simulated. Each level must fetch the distinct bytes once, and fetches a share of the repeats too, which
grows with the bytes that it would have to hold between one use and the next.
"""

import math
from dataclasses import dataclass

from perfscope.collectors.source.counts import MOST_PASSES, Counts
from perfscope.collectors.source.job import Analysis
from perfscope.collectors.source.occupancy import WARP
from perfscope.models.kernels.machine import SECTOR, Machine
from perfscope.models.kernels.scheduled import Scheduled

_LINE_SECTORS = 4
_LEAST_L1_BYTES = 16 << 10
_STACKS_SHARE = 0.5
"""Of L1 and of L2, which the threads' stacks can keep while the kernel's data passes through."""
_TURNAROUND = 0.14
"""What a byte written costs DRAM besides, where it has to turn from reading."""
_EXTRA_STORE_LINE = 2.4
"""Each line of a scattered store is a request of its own to L2, which costs this many sectors' time."""


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """Totals for the launch."""

    spill_requests: float
    local_missing_l1: float
    local_missing_l2: float
    """Shares of all loads from local memory."""
    l1_looked_up_lines: float
    l1_filled_lines: float
    """Of global memory: those that requests touch, and those that arrive from L2."""
    l2_read_sectors: float
    l2_shared_sectors: float
    """Those of the reads that another block of the same wave makes too."""
    l2_sectors: float
    l2_cost_sectors: float
    """``l2_sectors``, with scattered stores and atomics counted at what they cost in time."""
    dram_read_bytes: float
    dram_bytes: float
    dram_cost_bytes: float
    """``dram_bytes``, and the time lost in turning between reads and writes, as bytes."""


def traffic_of(analysis: Analysis, machine: Machine, scheduled: Scheduled, *, warm: bool = False) -> Traffic:
    """With ``warm``, data that fits in L2 is there already."""
    counts, work, occupancy = analysis.counts, analysis.counts.total, analysis.occupancy
    resident_blocks = min(occupancy.blocks_per_sm, math.ceil(counts.blocks / machine.target.sm_count))
    resident_warps = resident_blocks * occupancy.warps_per_block
    l1_bytes = max(machine.l1_and_shared_bytes - occupancy.blocks_per_sm * occupancy.shared_bytes, _LEAST_L1_BYTES)

    # TMA's copies pass L1 by.
    through_l1 = 1 - work.bulk_load_sectors / max(work.global_load_sectors, 1)
    missing_l1, passes = _reads_missing_l1(counts, resident_blocks, resident_warps, l1_bytes)
    reads = through_l1 * missing_l1 + work.bulk_load_sectors
    distinct_share = counts.wave_footprint.read_bytes / max(counts.wave_blocks * counts.block_footprint.read_bytes, 1)

    stacks_bytes = resident_warps * WARP * analysis.resources.stack_bytes
    all_stacks_bytes = stacks_bytes * min(machine.target.sm_count, counts.blocks / resident_blocks)
    local_missing_l1 = _missed(stacks_bytes, _STACKS_SHARE * l1_bytes)
    stacks_missing_l2 = _missed(all_stacks_bytes, _STACKS_SHARE * machine.l2_bytes)
    # A word of every lane fills a line. L1 writes through, so that every spilled word reaches L2.
    local = local_missing_l1 * (work.local_sectors + scheduled.spill_loaded_words * _LINE_SECTORS)
    local += scheduled.spill_stored_words * _LINE_SECTORS
    local_dram_bytes = SECTOR * local * stacks_missing_l2

    stores = (work.global_store_sectors + work.global_store_ideal_sectors) / 2
    extra_store_lines = max(work.global_store_lines - work.global_store_ideal_sectors / _LINE_SECTORS, 0)
    atomics = work.global_atomic_sectors
    l2_sectors = reads + stores + atomics + local

    dram_read, dram_written = _missing_l2(counts, machine, passes, l2_read_bytes=SECTOR * (reads + atomics))
    footprint_bytes = counts.footprint.read_bytes + counts.footprint.written_bytes
    not_cached = _missed(footprint_bytes, machine.l2_bytes) if warm else 1
    dram_bytes = not_cached * (dram_read + dram_written) + local_dram_bytes
    return Traffic(
        spill_requests=scheduled.spill_requests,
        local_missing_l1=local_missing_l1,
        local_missing_l2=local_missing_l1 * stacks_missing_l2,
        l1_looked_up_lines=through_l1 * work.global_load_lines + work.global_store_lines,
        l1_filled_lines=through_l1 * missing_l1 * work.global_load_lines / max(work.global_load_sectors, 1),
        l2_read_sectors=reads,
        l2_shared_sectors=reads * max(1 - distinct_share, 0),
        l2_sectors=l2_sectors,
        l2_cost_sectors=l2_sectors + atomics + _EXTRA_STORE_LINE * extra_store_lines,
        dram_read_bytes=not_cached * dram_read,
        dram_bytes=dram_bytes,
        dram_cost_bytes=dram_bytes + not_cached * _TURNAROUND * min(dram_read, dram_written),
    )


def _reads_missing_l1(counts: Counts, blocks: int, warps: int, l1_bytes: float) -> tuple[float, float]:
    """The sectors that loads ask of L2, and how many separate passes a block makes over its data.

    So many ``blocks`` and ``warps`` share an L1.
    """
    work = counts.total
    asked = work.global_load_sectors
    compulsory = min(counts.blocks * counts.block_footprint.read_bytes / SECTOR, asked)
    reads_per_byte = work.global_load_ideal_sectors / compulsory if compulsory else 1

    # A reduction between two readings of a row, as in a softmax, keeps them a whole footprint apart.
    reduces = bool(work.barriers + work.shuffles)
    has_separate_passes = reduces and 1 < reads_per_byte <= MOST_PASSES
    passes = reads_per_byte if has_separate_passes else 1
    distant_rereads = (passes if has_separate_passes else min(max(reads_per_byte, 1), 2)) - 1
    footprints_bytes = blocks * counts.block_footprint.read_bytes
    reads = compulsory * (1 + distant_rereads * _missed(footprints_bytes, l1_bytes))

    # All other reuse needs only that L1 keep the lines that the warps are reading at the moment.
    open_lines = warps * work.global_load_lines / max(work.global_load_requests, 1)
    open_bytes = min(open_lines * _LINE_SECTORS * SECTOR, _LINE_SECTORS * footprints_bytes)
    return reads + (asked - reads) * _missed(open_bytes, l1_bytes), passes


def _missing_l2(counts: Counts, machine: Machine, passes: float, l2_read_bytes: float) -> tuple[float, float]:
    """The bytes read from DRAM and written to it: the footprint, and what L2 loses from one wave to the next."""
    launch, wave = counts.footprint, counts.wave_footprint
    waves = max(counts.blocks / counts.wave_blocks, 1)
    lost_share = _missed(wave.read_bytes + wave.written_bytes, machine.l2_bytes)
    # Warps that share a small vector make no second pass over the matrix beside it.
    passes = min(passes, counts.wave_passes)
    read_again = max(min(waves * wave.read_bytes * passes, l2_read_bytes) - launch.read_bytes, 0)
    written_again = max(waves * wave.written_bytes - launch.written_bytes, 0)
    return launch.read_bytes + read_again * lost_share, launch.written_bytes + written_again * lost_share


def _missed(working_bytes: float, cache_bytes: float) -> float:
    """The share of reuse that a cache loses: none while it is half empty, and all at one and a half times its size."""
    return min(max(working_bytes / cache_bytes - 0.5, 0), 1)
