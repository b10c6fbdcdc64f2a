"""Fits the constants of a family's physical model."""

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Family, Prior, column
from perfscope.models.runtime.host import HOST_PRIORS, timing_masks, with_host

_EVIDENCE = 600
"""The rows together count as this many independent ones against the priors: rows of one GPU share their errors."""
_TYPICAL_ERROR = 0.15


def priors_of(family: Family) -> dict[str, Prior]:
    return {**HOST_PRIORS, **family.priors}


def fit_constants(family: Family, rows: pd.DataFrame, cards: Cards, weights: Floats) -> dict[str, float]:
    """The constants that best explain the rows' log times, with outliers discounted."""
    from scipy.optimize import least_squares

    priors = priors_of(family)
    start, spread = np.array(list(priors.values())).T
    measured, (queued, timed_alone) = np.log(column(rows, "time_s")), timing_masks(rows)
    scale = np.sqrt(_EVIDENCE * weights / weights.sum())

    def constants_at(steps: Floats) -> dict[str, float]:
        """Each prior moved by so many of its spreads."""
        return dict(zip(priors, (start * np.exp(steps * spread)).tolist(), strict=True))

    def misfit(steps: Floats) -> Floats:
        constants = constants_at(steps)
        time_s = with_host(family.physics(rows, cards, constants).time_s, queued, timed_alone, constants)
        error = (np.log(time_s) - measured) / _TYPICAL_ERROR
        # Squared, this grows only in proportion to a large error. The steps themselves are the priors' misfit.
        discounted = error / (1 + error**2) ** 0.25
        return np.concatenate([scale * discounted, steps])

    return constants_at(least_squares(misfit, np.zeros(len(priors)), bounds=(-5, 5), ftol=1e-3, max_nfev=15).x)
