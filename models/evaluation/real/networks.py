"""timm's networks, forecast from virtual runs and set beside timm's own measurements on an RTX 4090."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.datasets import gpu_of, load_table
from perfscope.models.evaluation.real.recordings import recorded_batches
from perfscope.models.evaluation.real.split import ONCE_SEALED_NETWORKS
from perfscope.models.evaluation.real.timm_program import BOUNDARY, FAILURE
from perfscope.models.evaluation.real.totals import ShapesForecast
from perfscope.models.forecaster import Forecaster

GPU = "rtx-4090"
MODES = ("eager", "compiled")


@dataclass(frozen=True)
class NetworkResults:
    totals: pd.DataFrame
    """For each ``model``: a batch's ``measured`` time and the columns of a `ShapesForecast`, NaN if it failed."""
    operators: pd.DataFrame
    """Each operator that a batch ran, with its ``model`` and the same forecast columns."""


def measured_batches(names: Collection[str], mode: str) -> pd.DataFrame:
    """One row for each network, in order of name, at the smallest image size that was measured."""
    rows = load_table("timm", "batches")
    rows = rows[rows.model.isin(names) & (rows["mode"] == mode)]
    return rows.sort_values(["model", "image_size"], kind="stable").drop_duplicates("model", ignore_index=True)


def forecast_networks(names: Collection[str], mode: str) -> NetworkResults:
    """The first call for these networks records them, which takes a second or two for each."""
    batches = measured_batches(names, mode)
    # The once sealed networks are also forecast by themselves, so they have a recording of their own.
    groups = batches.groupby(batches.model.isin(ONCE_SEALED_NETWORKS))
    parts = [_forecast_recording(group.reset_index(drop=True), mode) for _, group in groups]
    return NetworkResults(
        totals=pd.concat(part.totals for part in parts).sort_values("model", ignore_index=True),
        operators=pd.concat((part.operators for part in parts), ignore_index=True),
    )


def _forecast_recording(batches: pd.DataFrame, mode: str) -> NetworkResults:
    gpu = gpu_of(GPU)
    run = recorded_batches(batches[["model", "image_size", "batch"]].to_numpy().tolist(), mode, gpu)
    forecast = ShapesForecast.of(run, Forecaster(gpu))
    boundaries = np.flatnonzero(run.activities.name == BOUNDARY).reshape(len(batches), 2)
    totals, operators = [], []
    for model, (before, after) in zip(batches.model, boundaries, strict=True):
        activities = run.activities.iloc[before + 1 : after]
        total = forecast.total(activities.index)
        failed = (activities.name == FAILURE).any()
        totals.append(dict.fromkeys(total, np.nan) if failed else total)
        operator = activities.operator.dropna().astype(int)
        operators.append(run.operators.iloc[operator].set_axis(operator.index).assign(model=model))
    return NetworkResults(
        totals=batches.rename(columns={"time_s": "measured"}).join(pd.DataFrame(totals)),
        operators=pd.concat(operators).join(forecast.times),
    )
