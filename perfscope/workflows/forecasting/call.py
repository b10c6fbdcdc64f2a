"""Forecast one call of a Python candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from perfscope.core.candidate import Candidate
from perfscope.core.errors import InputError
from perfscope.core.estimate import Estimate
from perfscope.core.text import read_text
from perfscope.models.calls import CallForecast, CallLaunch, forecast_calls
from perfscope.models.forecast import ESTIMATE_COLUMNS, Forecast, estimate_columns
from perfscope.models.forecaster import AS_SHIPPED, Forecaster
from perfscope.surrogate.candidates import MAX_SOURCE_BYTES, candidates_of
from perfscope.surrogate.python_calls import requests_of
from perfscope.workflows.forecasting.question import Question

_COLUMNS = ["name", "kind", "count", *(name for names in ESTIMATE_COLUMNS for name in names), "extrapolated"]


@dataclass(frozen=True)
class CallQuestion(Question):
    """It runs the candidate's code, confined."""

    candidate: Candidate
    folders: Sequence[Path] = ()
    """Where it may import or compile from."""

    @staticmethod
    def of(what: Candidate | Mapping[str, Any]) -> "CallQuestion":
        return CallQuestion(candidates_of([what if isinstance(what, Candidate) else {"id": "call", **what}])[0])

    @staticmethod
    def of_file(path: Path) -> "CallQuestion":
        source = read_text(path, "Python file", MAX_SOURCE_BYTES)
        return CallQuestion(Candidate(id=path.name, source=source, language="python"), [path.absolute().parent])

    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        if cards[0].setting != AS_SHIPPED:
            raise InputError("A Python candidate is forecast at the GPU's own clock and power limit. Leave those out.")
        request, _ = requests_of(self.candidate, self.candidate, self.folders)
        for card in cards:
            yield _forecast(card, forecast_calls([request], card)[0])


def _forecast(card: Forecaster, call: CallForecast) -> Forecast:
    reason = call.failure and call.failure.sentence
    rows = [_row(launch, call) for launch in call.launches]
    return Forecast.on(
        card,
        time_s=call.time_s,
        power_w=_power(call.energy_j, call.time_s),
        energy_j=call.energy_j,
        extrapolated=any(row["extrapolated"] for row in rows),
        infeasible=reason if call.failure and call.failure.is_certain else None,
        why_missing=dict.fromkeys(("time_s", "power_w", "energy_j"), reason) if reason else None,
        predicted_run=None if reason else call.run,
        cautions=list(call.doubts),
        ops=pd.DataFrame(rows, columns=_COLUMNS),
    )


def _row(launch: CallLaunch, call: CallForecast) -> dict[str, Any]:
    """A row of a forecast is for one execution."""
    assert call.run is not None
    count = len(launch.rows)
    time_s, energy_j = _divided(launch.time_s, count), _divided(launch.energy_j, count)
    return {
        "name": launch.name,
        "kind": "copy" if launch.kind == "copy" else "kernel",
        "count": count,
        **estimate_columns(time_s, _power(energy_j, time_s), energy_j),
        "extrapolated": bool(call.run.forecasts.extrapolated.iloc[launch.rows[0]]),
    }


def _power(energy_j: Estimate | None, time_s: Estimate | None) -> Estimate | None:
    return _divided(energy_j, time_s.value) if time_s else None


def _divided(estimate: Estimate | None, by: float) -> Estimate | None:
    return estimate and Estimate(estimate.value / by, estimate.low / by, estimate.high / by)
