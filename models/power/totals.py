"""The time, power and energy of a whole: its ops' and, at idle power, that of the gaps between them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perfscope.core.estimate import Estimate
from perfscope.core.sums import sum_estimates, total_energy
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
    """``ops`` has the `TIME`, `POWER` and ``count`` of each, and ``launching_s`` is the host's time."""
    spent_s, lows_s, highs_s = (ops[column].to_numpy() * ops["count"].to_numpy() for column in TIME)
    if np.isnan(spent_s).any():
        return Totals(None, None, None)
    summed, power_w = sum_estimates(spent_s, lows_s, highs_s, error_kinds), _mean_power(ops, spent_s)
    if overlapped(summed.value, launching_s) <= (1 + _NOTABLE_WAIT) * summed.value:
        return Totals(summed, power_w, ops_energy(ops, spent_s, summed))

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


def ops_energy(ops: pd.DataFrame, spent_s: Floats, summed: Estimate) -> Estimate | None:
    """Of ops that draw their `POWER` for ``spent_s`` each, and ``summed`` in all. ``None`` if any power is unknown."""
    energy_j, at_low_power_j, at_high_power_j = (float(ops[column].to_numpy() @ spent_s) for column in POWER)
    return None if np.isnan(energy_j) else total_energy(energy_j, at_low_power_j, at_high_power_j, summed)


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

    ``summed`` is the time of all the rows. With no idle time, the energy is that of `ops_energy`.
    """
    work_j, low_j, high_j = (float((rows[key] * own_s).sum()) for key in POWER)
    idle_j = idle_s * idle_w
    energy_j = work_j + idle_j
    # Idle power is paid for as long as the program lasts, and the rest for as long as its kernels do.
    idle_share = min((idle_j + idle_w * float(np.nansum(own_s))) / energy_j, 1)
    low_stretch, high_stretch = (
        idle_share * wall_end_s / wall.value + (1 - idle_share) * summed_end_s / summed.value
        for wall_end_s, summed_end_s in ((wall.low, summed.low), (wall.high, summed.high))
    )
    at_power_ends_j = (low_j + idle_j / _IDLE_FACTOR, high_j + idle_j * _IDLE_FACTOR)
    energy = total_energy(energy_j, *at_power_ends_j, Estimate(1.0, min(low_stretch, 1), max(high_stretch, 1)))
    # The mean power moves only by as much as the energy fails to follow the wall time.
    beyond_wall = (low_stretch * wall.value / wall.low, high_stretch * wall.value / wall.high)
    less, more = (max(ratio, 1 / ratio) for ratio in beyond_wall)
    mean_power = total_energy(energy_j, *at_power_ends_j, Estimate(1.0, 1 / less, more)).scaled(1 / wall.value)
    return {"energy_j": energy, "mean_power_w": mean_power, "idle_energy_j": energy.scaled(idle_j / energy_j)}
