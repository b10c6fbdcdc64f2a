"""A card's links to the host and to its peers, inferred from its class: a specification states neither."""

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Mask


def tensor_flops_per_sm_cycle(cards: Cards) -> Floats:
    """Doubles with each data-centre generation: 1,024 on Volta, 2,048 on Ampere, 4,096 on Hopper."""
    return cards.tensor_flops_per_s / (cards.sm_count * cards.clock_hz)


def on_fabric(cards: Cards) -> Mask:
    """Whether the card is a socketed module. Those have stacked memory, and more power than a slot can cool."""
    socketed = np.where(
        cards.amd, cards.power_limit_w >= 500, cards.power_limit_w >= np.maximum(300, 3.5 * cards.sm_count)
    )
    return (cards.hbm > 0) & socketed


def peer_bytes_per_s(cards: Cards, gpus: Floats) -> Floats:
    """What one of ``gpus`` cards can send to the rest, at the data sheet's rate."""
    # AMD's modules are wired pair by pair, with no switch.
    mesh = 64e9 * np.minimum(gpus - 1, 7)
    return np.where(on_fabric(cards), np.where(cards.amd, mesh, cards.nvlink_bytes_per_s), cards.pcie_bytes_per_s)
