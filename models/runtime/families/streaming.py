"""How long it takes to stream bytes through a GPU: from DRAM or L2, and through as many SMs as are busy."""

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Constants, Prior, soft_max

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


def stream_through_s(moved_bytes: Floats, blocks: Floats, cards: Cards, constants: Constants) -> Floats:
    """The time for ``blocks`` blocks to move bytes once. One SM can pull only so much, so a few blocks are slow."""
    pull = np.minimum(blocks, cards.sm_count) * cards.clock_hz * constants["sm_bytes_per_cycle"]
    everywhere_s = stream_s(moved_bytes, cached_share(moved_bytes, cards, constants), cards, constants)
    return soft_max(everywhere_s, moved_bytes / pull, 6)
