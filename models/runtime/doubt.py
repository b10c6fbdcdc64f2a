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

    laboratory: float
    """On another machine, with other libraries, clocks, cooling and input values."""
    products_in_laboratory: float
    """The same for matrix products, whose kernels differ most between libraries."""
    program: float
    """Among a program's other kernels."""
    launch_in_program: float
    """The same for a kernel that is all launch. It counts in proportion to the launch's share of the time."""


COMMON = HalfWidths(laboratory=0.27, products_in_laboratory=0.28, program=0.2, launch_in_program=0.4)
UNCOMMON = HalfWidths(laboratory=0.27, products_in_laboratory=0.5, program=0.38, launch_in_program=0.6)
"""AMD's cards, and those before Ampere."""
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


def in_program_half_widths(least: HalfWidths, launch_share: Floats) -> Floats:
    return np.maximum(least.program, least.launch_in_program * launch_share)
