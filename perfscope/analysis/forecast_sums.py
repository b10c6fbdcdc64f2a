"""The totals of some of a predicted run's activities, with their intervals."""

import math

import pandas as pd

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
