"""The clock that a card sustains under its power limit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Cards, Floats

_ABOVE_BOOST = 1.1
"""A gaming or workstation card with power to spare runs about this far above its rated boost clock."""
_FP16_SWITCHING = 1.06
"""FP16 multiplies 11 bits for bfloat16's 8. A judgement."""
_ZEROS_SWITCHING = 0.65
"""A judgement too: zeros flip no bits in the multipliers, but the clock and the instructions draw as ever."""


def switching_of(ops: pd.DataFrame) -> Floats:
    """The power that each row's values draw, where real ones in most types draw 1."""
    switching = np.where(ops.dtype.isin(["fp16"]), _FP16_SWITCHING, 1)
    if "source" not in ops:
        return switching
    were_zeros = ops.source.isin(["neusight"]) & ops.op.isin(["conv2d"])
    return np.where(were_zeros, _ZEROS_SWITCHING, switching)


def at_top_clock(cards: Cards) -> Cards:
    """The cards at the highest clock that they reach, from which the power limit takes its share."""
    gain = np.where(cards.above_boost, _ABOVE_BOOST, 1)
    scaled = ("clock_hz", "fp32_flops_per_s", "tensor_flops_per_s", "peak_flops_per_s")
    return replace(cards, **{name: getattr(cards, name) * gain for name in scaled})


def watts_per_sm_ghz(cards: Cards) -> Floats:
    """The power budget of one SM at the boost clock. Cards far below their data sheet have little: 0.6 on an L4."""
    return cards.power_limit_w / (cards.sm_count * cards.clock_hz / 1e9)


def sustained_share(cards: Cards, demand: Floats | float, exponent: float) -> Floats:
    """The share of the boost clock that is left when the work would draw ``demand`` watts per SM and GHz."""
    share: Floats = (1 + (demand / watts_per_sm_ghz(cards)) ** 4) ** (-exponent / 4)
    return np.maximum(share, 0.1)
