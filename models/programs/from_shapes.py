"""A measured run forecast from its operators' shapes, and how that forecast compares with what was measured."""

import numpy as np
import pandas as pd

from perfscope.analysis.launches import error_kinds
from perfscope.core.estimate import Estimate
from perfscope.core.run import Run
from perfscope.core.sums import sum_estimates
from perfscope.models.forecast_parts import CheckedOperator, Comparison, ShapesCheck
from perfscope.models.forecaster import TIME, Forecaster
from perfscope.models.programs.work import RunWork

_TIMES = list(TIME)
_LEAST_WEIGHT_S = 1e-12
"""Kernels that were measured at no time at all still share their operator's forecast."""


def forecast_known_work(activities: pd.DataFrame, work: RunWork, card: Forecaster) -> pd.DataFrame:
    """The forecasts of the activities whose work is known and can run on the card, by their rows.

    The kernels of one call share its forecast as they shared its measured time, so their sum owes nothing to it.
    """
    launches = np.maximum(activities.launches.to_numpy(), 1)
    weight = np.nan_to_num(activities.time_s.to_numpy()) / launches + _LEAST_WEIGHT_S
    share_of_call = weight / np.bincount(work.execution, weight)[work.execution]
    rows = work.forecast(card)
    rows[_TIMES] = rows[_TIMES].mul(share_of_call * launches, axis="index")
    return rows[work.is_known & ~work.unknown_arithmetic & rows.time_s.notna()]


def check_shapes(measured: Run, predicted: Run, rows: "pd.Index[int]", *, on_same_card: bool) -> ShapesCheck:
    """``rows`` are the activities that were forecast from their work. The others cannot be wrong, so none counts."""
    activities = measured.activities
    is_kernel = activities.kind == "kernel"
    kernels = (
        predicted.forecasts[_TIMES[1:]]
        .assign(time_s=predicted.activities.time_s, measured_s=activities.time_s, error_kind=error_kinds(predicted))
        .loc[is_kernel & activities.index.isin(rows)]
    )
    share = float(kernels.measured_s.sum() / activities.time_s[is_kernel].sum())
    if not on_same_card or not share > 0:
        return ShapesCheck(share=share)

    # A predicted run has an operator for each kernel that only counters describe, too.
    operator = predicted.activities.operator[kernels.index].astype("int64")
    calls = kernels.drop(columns="error_kind").groupby(operator).sum()
    calls["inside"] = calls.measured_s.between(calls.time_low_s, calls.time_high_s)
    total = sum_estimates(kernels.time_s, kernels.time_low_s, kernels.time_high_s, kernels.error_kind)
    return ShapesCheck(
        share=share,
        total=Comparison.of(total, float(kernels.measured_s.sum())),
        calls_inside=float(calls.inside.mean()),
        operators=_by_operator(calls.join(predicted.operators[["name", "shapes"]])),
    )


def _by_operator(calls: pd.DataFrame) -> list[CheckedOperator]:
    """Calls with the same shapes err together, so the ends of their intervals add."""
    groups = calls.assign(calls=1).groupby(["name", "shapes"], observed=True, dropna=False)
    sums = groups.sum().sort_values("measured_s", ascending=False).reset_index()
    return [
        CheckedOperator.of(
            Estimate(row["time_s"], min(row["time_low_s"], row["time_s"]), max(row["time_high_s"], row["time_s"])),
            row["measured_s"],
            name=str(row["name"]),
            shapes=row["shapes"] if isinstance(row["shapes"], str) else None,
            calls=row["calls"],
        )
        for row in sums.to_dict("records")
    ]
