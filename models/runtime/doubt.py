"""How far a forecast may be off where the training rows cannot tell: in another laboratory, and inside a program.

`benchmarks/fit_doubt.py` derives the figures here from held-out publishers and development programs.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from perfscope.models.runtime.cards import Floats

Reasons = npt.NDArray[np.object_]

LABORATORY_HALF_WIDTH = 0.22
"""Between laboratories, on one card: their libraries, clocks, cooling and input values differ."""
PROGRAM_HALF_WIDTH = 0.2
LAUNCH_SLACK_S = 3e-6
_LENT_SHARES: dict[str, float] = {}


@dataclass(frozen=True)
class Doubt:
    """The 90% intervals of some rows, in logarithms of time."""

    half_width: Floats
    lean: Floats
    """The interval's middle over the forecast. Without measurements, slower is likelier than faster."""
    reasons: Reasons
    """Why a row is an extrapolation, or ``None``."""


def lent_share(family: str) -> float:
    """How much of what was learned from some libraries holds for another one, or for a typical one."""
    return _LENT_SHARES.get(family, 0.5)


def in_program_half_widths(loop_half_widths: Floats, launch_share: Floats, uncommon: bool) -> Floats:
    return np.maximum(loop_half_widths, PROGRAM_HALF_WIDTH)
