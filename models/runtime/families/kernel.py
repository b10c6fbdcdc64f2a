"""Any other kernel, from its FLOPs, its bytes and its launch shape."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Kernel
from perfscope.models.runtime.cards import Cards
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, stream_s
from perfscope.models.runtime.families.throttle import sustained_share
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max

_WARP = 32
_USUAL_THREADS = 256
_MOST_BLOCKS_PER_SM = 32


class KernelFamily:
    """Its bytes are DRAM traffic, as a profiler counts them, so none of them come from L2."""

    name = "kernel"
    kinds = (Kernel,)
    sizes = ("work_flops", "bytes")
    unmeasured_range = (0.8, 25.0)
    priors = STREAMING_PRIORS | {
        "launch_s": Prior(2.5e-6),
        "peak_share": Prior(0.6),
        "saturating_threads": Prior(256),
        "wave_cycles": Prior(1000),
        "demand": Prior(1.5),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return np.ones(len(measurements), bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        blocks, threads = column(ops, "blocks"), column(ops, "threads")
        shaped, threads = blocks > 0, np.where(threads > 0, np.ceil(threads / _WARP) * _WARP, _USUAL_THREADS)
        waves = blocks / (cards.sm_count * np.clip(cards.threads_per_sm // threads, 1, _MOST_BLOCKS_PER_SM))
        # Few blocks leave SMs idle, and few threads on an SM cannot hide each other's waits.
        per_sm = np.maximum(blocks / cards.sm_count, 1)
        filled = np.minimum(per_sm * threads / constants["saturating_threads"], 1)
        busy = np.where(shaped, np.minimum(blocks / cards.sm_count, 1) * filled, 1)
        share = sustained_share(cards, constants["demand"] * busy, 0.6)
        compute_s = column(ops, "flops") / (cards.peak_flops_per_s * constants["peak_share"] * share * busy)
        moved = column(ops, "dram_bytes")
        pull_s = moved / (busy * cards.sm_count * cards.clock_hz * constants["sm_bytes_per_cycle"])
        memory_s = np.maximum(stream_s(moved, 0, cards, constants), pull_s)
        turnover_s = waves * constants["wave_cycles"] / cards.clock_hz
        launch_s = np.full(len(ops), constants["launch_s"])
        return Physics(
            time_s=launch_s + soft_max(soft_max(compute_s, memory_s, 2), turnover_s, 2),
            launch_s=launch_s,
            features=lambda: {"busy": np.log(busy), "balance": np.log((compute_s + 1e-9) / (memory_s + 1e-9))},
            waves=np.where(shaped, waves, np.nan),
            sustained_clock_hz=share * cards.clock_hz,
        )
