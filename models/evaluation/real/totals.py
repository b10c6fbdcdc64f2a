"""A run's forecast, and the totals of its parts, made as users get them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.analysis.launches import error_kinds
from perfscope.core.gpu import Gpu
from perfscope.core.run import Run
from perfscope.core.sums import sum_estimates
from perfscope.models.forecaster import Forecaster
from perfscope.models.roofline import operator_times_s
from perfscope.models.run_forecast import forecast_run

BASELINE = "baseline:derated roofline"
_NO_OPERATOR = -1


@dataclass(frozen=True)
class ShapesForecast:
    """The times of a run's activities, from their operators' shapes alone."""

    times: pd.DataFrame
    """For each activity: ``forecast``, ``low``, ``high`` and `BASELINE`, in seconds. NaN where its work is unknown."""
    error_kinds: "pd.Series[int]"
    """For each activity, a number that it shares with those whose forecasts err with it."""

    @staticmethod
    def of(run: Run, forecaster: Forecaster) -> "ShapesForecast":
        """Each operator of the run must belong to one activity."""
        timed = forecast_run(run, forecaster)
        times = {
            "forecast": timed.activities.time_s,
            "low": timed.forecasts.time_low_s,
            "high": timed.forecasts.time_high_s,
            BASELINE: _roofline_s(run, forecaster.gpu),
        }
        return ShapesForecast(pd.DataFrame(times), pd.Series(error_kinds(run)))

    def total(self, activities: "pd.Index[int]") -> dict[str, float]:
        """The columns of ``times`` for these activities together. The interval is that of a forecast program."""
        times = self.times.loc[activities]
        total = sum_estimates(times.forecast, times.low, times.high, self.error_kinds.loc[activities])
        return {"forecast": total.value, "low": total.low, "high": total.high, BASELINE: float(times[BASELINE].sum())}


def _roofline_s(run: Run, gpu: Gpu) -> "pd.Series[float]":
    by_operator = pd.Series(operator_times_s(run.operators, gpu))
    operator = run.activities.operator.to_numpy(np.int64, na_value=_NO_OPERATOR)
    return by_operator.reindex(operator).set_axis(run.activities.index)
