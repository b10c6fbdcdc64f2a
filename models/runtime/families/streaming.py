"""How long it takes to stream bytes through a GPU, from DRAM or from L2."""

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Constants, Mask, Prior

STREAMING_PRIORS = {
    "hbm_share": Prior(0.88, 0.05),
    "gddr_share": Prior(0.88, 0.05),
    "ecc_share": Prior(0.87, 0.05),
    "l2_bytes_per_sm_cycle": Prior(18, 0.3),
    "l2_usable_share": Prior(0.8, 0.2),
    "sm_bytes_per_cycle": Prior(40, 0.4),
}
_FIRST_HBM_SHARE = 0.8
"""NVIDIA gives 76% as the P100's use of its DRAM, against 95% for its successor."""
_WELL_TIMED_BYTES = 2**25


def cached_share(footprint_bytes: Floats, cards: Cards, constants: Constants, sharpness: float = 6) -> Floats:
    """The share of the traffic that L2 serves when the same buffers were in use just before."""
    share: Floats = 1 / (1 + (footprint_bytes / (cards.l2_bytes * constants["l2_usable_share"])) ** sharpness)
    return share


def stream_s(moved_bytes: Floats, cached: Floats | float, cards: Cards, constants: Constants) -> Floats:
    """The time to move bytes with every SM busy."""
    gddr_share = constants["gddr_share"] * np.where(cards.ecc_in_band, constants["ecc_share"], 1)
    hbm_share = constants["hbm_share"] * np.where(cards.compute_capability < 7, _FIRST_HBM_SHARE, 1)
    dram = cards.dram_bytes_per_s * np.where(cards.hbm, hbm_share, gddr_share)
    l2 = np.maximum(cards.sm_count * cards.clock_hz * constants["l2_bytes_per_sm_cycle"], dram)
    time_s: Floats = moved_bytes * (cached / l2 + (1 - cached) / dram)
    return time_s


def is_well_timed(measurements: pd.DataFrame) -> Mask:
    """Not the small tensors of two sources, whose times are mostly those of the host and of the timer."""
    small = measurements.source.isin(("kernelbench", "liger")) & (measurements.dram_bytes < _WELL_TIMED_BYTES)
    return ~small.to_numpy(dtype=bool)
