"""The time, power and energy of a whole: its ops' and, at idle power, that of the gaps between them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perfscope.core.estimate import Estimate
from perfscope.core.sums import sum_estimates
from perfscope.models.power.load import overlapped
from perfscope.models.runtime.cards import Floats

TIME = ("time_s", "time_low_s", "time_high_s")
POWER = ("power_w", "power_low_w", "power_high_w")
ENERGY = ("energy_j", "energy_low_j", "energy_high_j")
ASSUMED_HOST_FACTOR = 2.0
"""How much faster or slower a host may be than is assumed of one that was not traced."""
_IDLE_FACTOR = 1.4
"""To each end of the interval of idle power."""
_NOTABLE_WAIT = 0.001
"""A wait for the host that is a smaller share of a list's time is left out."""


class Totals(NamedTuple):
    """Each is ``None`` if it is unknown for any op."""

    time_s: Estimate | None
    power_w: Estimate | None
    energy_j: Estimate | None
    host_wait_s: float = 0.0
    """The part of the time that is in none of the ops."""


def list_totals(ops: pd.DataFrame, error_kinds: ArrayLike, launching_s: float, idle_w: float | None) -> Totals:
    """``ops`` has the `TIME`, `POWER`, `ENERGY` and ``count`` of each, and ``launching_s`` is the host's time."""

    def total(columns: Sequence[str]) -> Estimate | None:
        values, lows, highs = (ops[column].to_numpy() * ops["count"].to_numpy() for column in columns)
        return None if np.isnan(values).any() else sum_estimates(values, lows, highs, error_kinds)

    summed, spent_s = total(TIME), (ops.time_s * ops["count"]).to_numpy()
    power_w = _mean_power(ops, spent_s)
    if summed is None or overlapped(summed.value, launching_s) <= (1 + _NOTABLE_WAIT) * summed.value:
        return Totals(summed, power_w, total(ENERGY))

    wall = Estimate(
        float(overlapped(summed.value, launching_s)),
        float(overlapped(summed.low, launching_s / ASSUMED_HOST_FACTOR)),
        float(overlapped(summed.high, launching_s * ASSUMED_HOST_FACTOR)),
    )
    wait_s = wall.value - summed.value
    if power_w is None or idle_w is None:
        return Totals(wall, None, None, wait_s)
    with_gaps = energy_totals(ops, spent_s, summed, wall, wait_s, idle_w)
    return Totals(wall, with_gaps["mean_power_w"], with_gaps["energy_j"], wait_s)


def _mean_power(ops: pd.DataFrame, spent_s: Floats) -> Estimate | None:
    """Each op's power and its interval, weighted by the op's time."""
    if not spent_s.sum() > 0 or ops.power_w.isna().any():
        return None
    value, low, high = (float(np.average(ops[column], weights=spent_s)) for column in POWER)
    return Estimate(value, min(low, value), max(high, value))


def energy_totals(
    rows: pd.DataFrame, own_s: Floats, summed: Estimate, wall: Estimate, idle_s: float, idle_w: float
) -> dict[str, Estimate]:
    """``energy_j``, ``mean_power_w`` and ``idle_energy_j``, of rows that draw their `POWER` for ``own_s`` each.

    ``summed`` is the time of all the rows. Errors of power and of time are taken as independent.
    """
    work_j, low_j, high_j = (float((rows[key] * own_s).sum()) for key in POWER)
    idle_j = idle_s * idle_w
    energy_j = work_j + idle_j
    # Idle power is paid for as long as the program lasts, and the rest for as long as its kernels do.
    idle_share = min((idle_j + idle_w * float(np.nansum(own_s))) / energy_j, 1)

    def factors(end: str, at_power_j: float) -> tuple[float, float]:
        """How far the energy and the mean power may lie towards this end."""
        by_wall, by_kernels = (getattr(time_s, end) / time_s.value for time_s in (wall, summed))
        by_time = idle_share * by_wall + (1 - idle_share) * by_kernels
        power_margin = math.log(at_power_j / energy_j)
        energy_margin = math.hypot(power_margin, math.log(by_time))
        mean_margin = math.hypot(power_margin, math.log(by_time / by_wall))
        return math.exp(energy_margin), math.exp(mean_margin)

    less_energy, less_power = factors("low", low_j + idle_j / _IDLE_FACTOR)
    more_energy, more_power = factors("high", high_j + idle_j * _IDLE_FACTOR)
    mean_w = energy_j / wall.value
    return {
        "energy_j": Estimate(energy_j, energy_j / less_energy, energy_j * more_energy),
        "mean_power_w": Estimate(mean_w, mean_w / less_power, mean_w * more_power),
        "idle_energy_j": Estimate(idle_j, idle_j / less_energy, idle_j * more_energy),
    }
