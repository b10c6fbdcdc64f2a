"""The energy of a moved run: its activities' and, at idle power, that of the gaps between them."""

import math

import numpy as np
import pandas as pd

from perfscope.analysis.spans import Floats
from perfscope.core.estimate import Estimate
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Elementwise
from perfscope.core.tables import make_table
from perfscope.models.forecaster import POWER, Forecaster

_IDLE_FACTOR = 1.4
"""To each end of the interval of idle power."""


def idle_power_w(card: Forecaster) -> float | None:
    """With the clocks running, as between two kernels: what an op with no work draws."""
    watts = float(card.forecast(ops_table([Elementwise(elements=1, dtype="fp32")])).power_w.item())
    return None if np.isnan(watts) else watts


def forecasts_table(rows: pd.DataFrame, own_s: Floats) -> pd.DataFrame:
    """``own_s`` is the time for which each activity pays for the card: less than its length if others overlap it."""
    energy_j = {"energy_j": rows.power_w * own_s}
    for end, sign in (("low", -1), ("high", 1)):
        by_power, by_time = rows[f"power_{end}_w"] / rows.power_w, (rows[f"time_{end}_s"] / rows.time_s).fillna(1)
        energy_j[f"energy_{end}_j"] = energy_j["energy_j"] * np.exp(sign * np.hypot(np.log(by_power), np.log(by_time)))
    return make_table("forecasts", rows[["time_low_s", "time_high_s", *POWER[1:], "extrapolated"]].assign(**energy_j))


def energy_totals(
    rows: pd.DataFrame, own_s: Floats, summed: Estimate, wall: Estimate, idle_s: float, idle_w: float
) -> dict[str, Estimate]:
    """``summed`` is the time of all activities. Errors of power and of time are taken as independent."""
    work_j, low_j, high_j = (float((rows[key] * own_s).sum()) for key in POWER)
    idle_j = idle_s * idle_w
    energy_j = work_j + idle_j
    # The floor is paid for as long as the program lasts, and the rest for as long as its kernels do.
    floor = min((idle_j + idle_w * float(np.nansum(own_s))) / energy_j, 1)

    def factors(end: str, at_power_j: float) -> tuple[float, float]:
        """How far the energy and the mean power may lie towards this end."""
        by_wall, by_kernels = (getattr(time_s, end) / time_s.value for time_s in (wall, summed))
        by_time = floor * by_wall + (1 - floor) * by_kernels
        power_margin = math.log(at_power_j / energy_j)
        energy_margin, mean_margin = (math.hypot(power_margin, math.log(by)) for by in (by_time, by_time / by_wall))
        return math.exp(energy_margin), math.exp(mean_margin)

    less_energy, less_power = factors("low", low_j + idle_j / _IDLE_FACTOR)
    more_energy, more_power = factors("high", high_j + idle_j * _IDLE_FACTOR)
    mean_w = energy_j / wall.value
    return {
        "energy_j": Estimate(energy_j, energy_j / less_energy, energy_j * more_energy),
        "mean_power_w": Estimate(mean_w, mean_w / less_power, mean_w * more_power),
        "idle_energy_j": Estimate(idle_j, idle_j / less_energy, idle_j * more_energy),
    }
