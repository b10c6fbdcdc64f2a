"""Whether measurements improve a family's forecasts, judged on measurements that were held out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.core.ops import Timing
from perfscope.models.runtime.adjustment import spread_over_time
from perfscope.models.runtime.model import RuntimeModel, family_rows

MIN_SHAPES = 3
_FOLDS = 8


@dataclass(frozen=True)
class Check:
    family: str
    rows: pd.DataFrame
    error_before: float
    error_after: float | None
    """Mean errors as fractions. ``None`` if there are too few rows to hold any out."""

    @property
    def helps(self) -> bool:
        return self.error_after is not None and self.error_after < self.error_before


def check_families(model: RuntimeModel, measurements: pd.DataFrame, gpu: Gpu) -> Iterator[Check]:
    """``measurements`` has one row for each op."""
    for family, positions in family_rows(measurements):
        # They come in order of time, so each fold spans the whole range.
        rows = spread_over_time(measurements.iloc[positions])
        after = _mean_error(_held_out(model, rows, gpu), rows) if len(rows) >= MIN_SHAPES else None
        yield Check(family.name, rows, _mean_error(model.forecast(rows, gpu), rows), after)


def with_likelier_timing(model: RuntimeModel, rows: pd.DataFrame, gpu: Gpu, unknown: "pd.Series[bool]") -> pd.DataFrame:
    """The measurements, with the ``unknown`` ones marked ``loop`` if they follow its forecasts better than a program's.

    A slow card slows every shape alike, whereas a program slows the small ones most. So the timing to take is the one
    under which the errors vary least from shape to shape.
    """

    def scatter(timing: Timing) -> float:
        timed = rows[unknown].assign(timing=timing)
        errors = np.log(timed.time_s / model.forecast(timed, gpu).time_s)
        return float(np.abs(errors - np.median(errors)).mean())

    if unknown.any() and scatter("loop") < scatter("device"):
        return rows.assign(timing=rows.timing.mask(unknown, "loop"))
    return rows


def _held_out(model: RuntimeModel, rows: pd.DataFrame, gpu: Gpu) -> pd.DataFrame:
    fold = np.arange(len(rows)) % _FOLDS
    return pd.concat(
        model.forecast(rows[fold == number], gpu, model.adjustments(rows[fold != number], gpu))
        for number in np.unique(fold)
    )


def _mean_error(forecasts: pd.DataFrame, rows: pd.DataFrame) -> float:
    return float((forecasts.time_s / rows.time_s - 1).abs().mean())
