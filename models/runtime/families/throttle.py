"""The clock that a card sustains under its power limit."""

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats


def watts_per_sm_ghz(cards: Cards) -> Floats:
    """The power budget of one SM at the boost clock. Cards far below their data sheet have little: 0.6 on an L4."""
    return cards.power_limit_w / (cards.sm_count * cards.clock_hz / 1e9)


def sustained_share(cards: Cards, demand: Floats | float, exponent: float) -> Floats:
    """The share of the boost clock that is left when the work would draw ``demand`` watts per SM and GHz."""
    share: Floats = (1 + (demand / watts_per_sm_ghz(cards)) ** 4) ** (-exponent / 4)
    return np.maximum(share, 0.1)
