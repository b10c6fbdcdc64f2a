"""The energy of each activity of a moved run."""

import numpy as np
import pandas as pd

from perfscope.analysis.spans import Floats
from perfscope.core.tables import make_table
from perfscope.models.forecaster import POWER


def forecasts_table(rows: pd.DataFrame, own_s: Floats) -> pd.DataFrame:
    """``own_s`` is the time for which each activity pays for the card: less than its length if others overlap it."""
    energy_j = {"energy_j": rows.power_w * own_s}
    for end, sign in (("low", -1), ("high", 1)):
        by_power, by_time = rows[f"power_{end}_w"] / rows.power_w, (rows[f"time_{end}_s"] / rows.time_s).fillna(1)
        energy_j[f"energy_{end}_j"] = energy_j["energy_j"] * np.exp(sign * np.hypot(np.log(by_power), np.log(by_time)))
    return make_table("forecasts", rows[["time_low_s", "time_high_s", *POWER[1:], "extrapolated"]].assign(**energy_j))
