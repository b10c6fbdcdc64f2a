"""The totals of some of a predicted run's activities, with their intervals."""

import math
from typing import Any

import numpy as np
import pandas as pd

from perfscope.analysis.launches import error_kinds
from perfscope.analysis.spans import Floats
from perfscope.core.run import Run
from perfscope.core.sums import sum_estimates

_SUMMED = (("time", "s"), ("energy", "j"))


def interval_ends(activities: pd.DataFrame) -> dict[str, float]:
    """``time_low_s``, ``time_high_s``, ``energy_low_j`` and ``energy_high_j`` of the sum of these rows.

    The table has those columns, with ``time_s``, ``energy_j`` and each row's ``error_kind``.
    """
    ends: dict[str, float] = {}
    for name, unit in _SUMMED:
        value, low, high = f"{name}_{unit}", f"{name}_low_{unit}", f"{name}_high_{unit}"
        total = sum_estimates(activities[value], activities[low], activities[high], activities.error_kind)
        none_known = len(activities) > 0 and activities[value].isna().all()
        ends |= dict.fromkeys((low, high), math.nan) if none_known else {low: total.low, high: total.high}
    return ends


def interval_ends_by_group(run: Run, activities: pd.DataFrame, groups: Any) -> dict[str, Floats]:
    """As `interval_ends`, for each group of these rows of a run, such as the kernels of one name.

    ``groups`` has each row's group, numbered from 0. The ends are NaN for a group in which no row has any.
    """
    kinds = pd.Series(error_kinds(run), run.activities.index)[activities.index]
    ends: dict[str, Floats] = {}
    for name, unit in _SUMMED:
        value, low, high = f"{name}_{unit}", f"{name}_low_{unit}", f"{name}_high_{unit}"
        exact_if_unknown = {end: activities[end].fillna(activities[value]) for end in (low, high)}
        rows = activities[[value]].assign(**exact_if_unknown, has_ends=activities[low].notna())
        # Within a kind the ends add, so a million launches come down to a few rows at once.
        by_kind = rows.groupby([np.asarray(groups), kinds.to_numpy()]).sum()
        sums = by_kind.to_numpy("float64")
        places = by_kind.groupby(level=0).indices.values()
        ends[low], ends[high] = np.array([_ends_of_kinds(*sums[own].T) for own in places]).reshape(-1, 2).T
    return ends


def _ends_of_kinds(values: Floats, lows: Floats, highs: Floats, rows_with_ends: Floats) -> tuple[float, float]:
    if not rows_with_ends.any():
        return math.nan, math.nan
    total = sum_estimates(values, lows, highs, np.arange(len(values)))
    return total.low, total.high
