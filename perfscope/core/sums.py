"""The interval of a sum of forecasts. Every total of times or energies takes its interval from here.

Forecasts of one kind, such as the same matmul in each layer, are wrong by the same factor, so the ends of their
intervals add. Forecasts of different kinds share only a part of their error, that which is due to the card, and the
rest tends to cancel. The interval of a total is therefore narrower than the sum of its parts' intervals. Cancelling
has a limit, since a program can differ from its forecast in ways that touch most of its ops.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from perfscope.core.estimate import Estimate

SHARED_ERROR = 0.25
"""The correlation between the errors of two kinds of op on one card. `benchmarks/fit_shared_error.py` fits it."""
CANCELLING_LIMIT = 1.28
"""Cancelling brings neither end of a total closer to it than this factor. The same script fits it."""


def sum_estimates(
    values: ArrayLike,
    lows: ArrayLike,
    highs: ArrayLike,
    kinds: ArrayLike,
    shared_error: float = SHARED_ERROR,
    cancelling_limit: float = CANCELLING_LIMIT,
) -> Estimate:
    """The sum of the values, with its 90% interval.

    ``kinds`` has a whole number from 0 up for each value, the same for those that err together. A value that is NaN is
    left out, and one whose ends are NaN counts as exact.
    """
    known_values, kind = np.nan_to_num(np.asarray(values, "float64")), np.asarray(kinds, "int64")
    total = float(known_values.sum())
    if not total:
        return Estimate(0.0, 0.0, 0.0)
    kind_totals = np.bincount(kind, known_values)
    present = kind_totals > 0

    def factor_to(ends: ArrayLike) -> float:
        """How many times the total this end lies above or below it. Errors are combined as logarithms."""
        given = np.asarray(ends, "float64")
        kind_ends = np.bincount(kind, np.where(given > 0, given, known_values))
        margins = np.abs(np.log(kind_ends[present] / kind_totals[present]))
        contributions = margins * kind_totals[present] / total
        if_all_shared, if_independent = float(contributions.sum()), float(np.linalg.norm(contributions))
        after_cancelling = math.sqrt(shared_error * if_all_shared**2 + (1 - shared_error) * if_independent**2)
        least = min(if_all_shared, math.log(cancelling_limit))
        return math.exp(max(after_cancelling, least))

    return Estimate(total, total / factor_to(lows), total * factor_to(highs))


def total_energy(energy_j: float, at_low_power_j: float, at_high_power_j: float, time_s: Estimate) -> Estimate:
    """The interval of the energy of ops that take ``time_s`` in all.

    The error of power is mostly the card's, so none of it cancels: ``at_low_power_j`` is the energy if every op draws
    the low end of its power. The errors of power and of time are taken as independent.
    """
    if not (energy_j > 0 and time_s.value > 0):
        return Estimate(energy_j, energy_j, energy_j)

    def factor_to(at_power_j: float, end_s: float) -> float:
        return math.exp(math.hypot(math.log(at_power_j / energy_j), math.log(end_s / time_s.value)))

    less, more = factor_to(at_low_power_j, time_s.low), factor_to(at_high_power_j, time_s.high)
    return Estimate(energy_j, energy_j / less, energy_j * more)
