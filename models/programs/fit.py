"""Fitting the constants for whole programs. Nothing that was measured on a `HELD_OUT` card takes part."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from msgspec.structs import replace

from perfscope.datasets import gpu_of
from perfscope.models.programs import cases
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.programs.transfer import carry, unlikeness
from perfscope.models.runtime import RuntimeModel

COVERAGE = 0.9
EFFORT = 0.05
ROWS_PER_SETTING = 1000
_OTHER_LABORATORY = "kernelbench"
_WELL_TIMED_S = 1e-4
_AS_GOOD = 1.03
_SHARES = np.linspace(0, 1, 21).round(2).tolist()


def fit_programs() -> ProgramModel:
    """It trains small operator models of its own, each without the rows on which it is then judged."""
    rows = cases.operator_rows(ROWS_PER_SETTING)
    runtime = RuntimeModel.fit(rows[rows.source != _OTHER_LABORATORY], effort=EFFORT)
    model = _fit_known(runtime, rows[rows.source == _OTHER_LABORATORY])
    return replace(model, unknown_margin=_unknown_margin(runtime, model))


def _fit_known(runtime: RuntimeModel, rows: pd.DataFrame) -> ProgramModel:
    """On ops that the models have not seen in this form, as a user's are. The measurement has the benefit of doubt."""
    rows, keys = rows[rows.time_s > _WELL_TIMED_S], ["op", "variant", "shape_order"]
    forecasts = pd.concat(
        own.assign(time_s=runtime.forecast(own, gpu_of(str(gpu))).time_s) for gpu, own in rows.groupby("gpu")
    )
    pairs, models = cases.pairs_of(rows, keys), cases.pairs_of(forecasts, keys)
    unlike = np.array([unlikeness(gpu_of(a), gpu_of(b)) for a, b in zip(pairs.source, pairs.gpu, strict=True)])
    measured_s, source_s, target_s = (
        column.to_numpy() for column in (pairs.source_s, models.source_s, models.measured)
    )
    moved = {share: carry(measured_s, source_s, target_s, 1 - unlike * (1 - share)) for share in _SHARES}
    errors = {share: np.abs(np.log(time_s / pairs.measured)) for share, time_s in moved.items()}
    least = min(error.mean() for error in errors.values())
    carried = max(share for share, error in errors.items() if error.mean() <= _AS_GOOD * least)
    return ProgramModel(carried=carried, known_margin=round(float(np.quantile(errors[carried] / unlike, COVERAGE)), 3))


def _unknown_margin(runtime: RuntimeModel, model: ProgramModel) -> float:
    pairs = cases.problem_pairs()
    pairs = pairs[~pairs.source.isin(cases.HELD_OUT) & ~pairs.gpu.isin(cases.HELD_OUT)]

    def coverage(margin: float) -> float:
        moved = cases.moved_blind(pairs, runtime, replace(model, unknown_margin=margin))
        return float(moved.measured.between(moved.low, moved.high).mean())

    # It is never surer of a kernel for knowing less about it.
    return _least_that_covers(coverage, model.known_margin, 2.0)


def _least_that_covers(coverage: Callable[[float], float], low: float, high: float) -> float:
    """The least constant between the two at which the intervals reach `COVERAGE`, by bisection."""
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (low, middle) if coverage(middle) >= COVERAGE else (middle, high)
    return round(high, 3)
