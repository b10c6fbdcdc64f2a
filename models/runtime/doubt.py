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
    launch_in_program: float
    """The same for a kernel that is all launch. It counts in proportion to the launch's share of the time."""

    def in_program(self, launch_share: Floats) -> Floats:
        return np.maximum(self.program, self.launch_in_program * launch_share)


COMMON = HalfWidths(loop=0.3, program=0.28, launch_in_program=0.35)
UNCOMMON = HalfWidths(loop=0.3, program=0.4, launch_in_program=0.6)
"""AMD's cards, and those before Ampere."""
UNCOMMON_PRODUCTS_HALF_WIDTH = 0.55
"""For matrix products on those cards, whose kernels differ much from one library or version to the next."""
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
