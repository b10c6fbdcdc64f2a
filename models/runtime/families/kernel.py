"""Any other kernel, from its FLOPs, its bytes and its launch shape."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Kernel
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, cached_share, stream_s
from perfscope.models.runtime.families.throttle import sustained_share
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max

_WARP = 32
_USUAL_THREADS = 256
_MOST_BLOCKS_PER_SM = 32
_RANGE_OF_METHOD = {"unknown": (0.8, 25.0), "fixed": (0.5, 2.5), "adaptive": (0.25, 6.0)}
"""Judgements, not fits. Anyone's kernel may be written badly, while a library's is near what its algorithm allows."""


class KernelFamily:
    """Its bytes are DRAM traffic, as a profiler counts them, unless it says how many of them are distinct."""

    name = "kernel"
    kinds = (Kernel,)
    sizes = ("work_flops", "bytes")
    unmeasured_range = _RANGE_OF_METHOD["unknown"]
    priors = STREAMING_PRIORS | {
        "launch_s": Prior(2.5e-6),
        "peak_share": Prior(0.6),
        "saturating_threads": Prior(256),
        "wave_cycles": Prior(1000),
        "demand": Prior(1.5),
        # An SM issues 128 instructions a cycle, and turning an index into an address takes most of a hundred.
        # Checked against the lookups in the development traces.
        "access_cycles": Prior(0.7),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return np.ones(len(measurements), bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        blocks, threads = column(ops, "blocks"), column(ops, "threads")
        has_shape = blocks > 0
        threads = np.where(threads > 0, np.ceil(threads / _WARP) * _WARP, _USUAL_THREADS)
        waves = blocks / (cards.sm_count * np.clip(cards.threads_per_sm // threads, 1, _MOST_BLOCKS_PER_SM))
        busy = np.where(has_shape, _busy_share(blocks, threads, cards, constants), 1)
        busy_cycles_per_s = busy * cards.sm_count * cards.clock_hz

        clock_share = sustained_share(cards, constants["demand"] * busy, 0.6)
        arithmetic_s = column(ops, "flops") / (cards.peak_flops_per_s * constants["peak_share"] * clock_share * busy)
        compute_s = arithmetic_s + column(ops, "accesses") * constants["access_cycles"] / busy_cycles_per_s
        pull_s = column(ops, "dram_bytes") / (busy_cycles_per_s * constants["sm_bytes_per_cycle"])
        memory_s = np.maximum(_traffic_s(ops, cards, constants), pull_s)
        turnover_s = waves * constants["wave_cycles"] / cards.clock_hz
        launch_s = column(ops, "stages") * constants["launch_s"]
        waiting_s = launch_s + column(ops, "serial_cycles") / cards.clock_hz
        low, high = np.array([_RANGE_OF_METHOD[method] for method in ops.method]).T
        return Physics(
            time_s=waiting_s + soft_max(soft_max(compute_s, memory_s, 2), turnover_s, 2),
            launch_s=waiting_s,
            features=lambda: {"busy": np.log(busy), "balance": np.log((compute_s + 1e-9) / (memory_s + 1e-9))},
            waves=np.where(has_shape, waves, np.nan),
            sustained_clock_hz=clock_share * cards.clock_hz,
            unmeasured_range=(low, high),
        )


def _busy_share(blocks: Floats, threads: Floats, cards: Cards, constants: Constants) -> Floats:
    """Few blocks leave SMs idle, and few threads on an SM cannot hide each other's waits."""
    blocks_per_sm = blocks / cards.sm_count
    filled = np.minimum(np.maximum(blocks_per_sm, 1) * threads / constants["saturating_threads"], 1)
    share: Floats = np.minimum(blocks_per_sm, 1) * filled
    return share


def _traffic_s(ops: pd.DataFrame, cards: Cards, constants: Constants) -> Floats:
    """Each byte comes from DRAM the first time, and afterwards from L2 if all of them fit there."""
    moved, distinct = column(ops, "dram_bytes"), column(ops, "distinct_bytes")
    repeated_share = np.where(distinct > 0, 1 - distinct / np.maximum(moved, np.maximum(distinct, 1)), 0)
    return stream_s(moved, repeated_share * cached_share(distinct, cards, constants), cards, constants)
