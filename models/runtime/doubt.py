"""How far a forecast may be off where the training rows cannot tell: in another laboratory, and inside a program.

`benchmarks/fit_doubt.py` derives every figure here, from publishers held out of the fit and from the development
programs. Half-widths are of 90% intervals of log time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from perfscope.models.runtime.cards import Floats

Reasons = npt.NDArray[np.object_]


class HalfWidths(NamedTuple):
    """The least half-widths on one class of cards."""

    loop: float
    """In a hot loop on another machine, with other libraries, clocks, cooling and input values."""
    program: float
    """Inside a program that had no part in the model's design."""
    short_in_program: float
    """The same for a kernel whose time is mostly its launch."""

    def in_program(self, launch_share: Floats) -> Floats:
        return np.interp(launch_share, _LONG_TO_SHORT, (self.program, self.short_in_program))


_LONG_TO_SHORT = (0.5, 0.75)
"""The launch's shares of the time between which a kernel goes over from the one half-width to the other."""
COMMON = HalfWidths(loop=0.32, program=0.28, short_in_program=0.38)
UNCOMMON = HalfWidths(loop=0.32, program=0.4, short_in_program=0.56)
"""AMD's cards, and those before Ampere."""
UNCOMMON_PRODUCTS_HALF_WIDTH = 0.58
"""For matrix products on those cards, whose kernels differ much from one library or version to the next."""
TRACED_GPUS, TRACED_FAMILIES, TRACED_ELEMENT_BYTES = ("h100-sxm", "mi300x"), ("elementwise", "rows"), (2, 4)
"""What the development programs cover beyond the training rows, which for these families are loops in FP32."""
LENT_SHARE = 0.75
"""How much of the residual that was learned from some libraries holds for another, or for a typical one."""


@dataclass(frozen=True)
class Doubt:
    """The 90% intervals of some rows, in logarithms of time."""

    half_width: Floats
    lean: Floats
    """The interval's middle over the forecast. Without measurements, slower is likelier than faster."""
    reasons: Reasons
    """Why a row is an extrapolation, or ``None``."""
