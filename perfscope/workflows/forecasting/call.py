"""Forecast one call of a Python candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from perfscope.core.candidate import Candidate
from perfscope.core.errors import InputError
from perfscope.core.estimate import Estimate
from perfscope.models.calls import CallForecast, CallLaunch
from perfscope.models.forecast import ESTIMATE_COLUMNS, Forecast, estimate_columns
from perfscope.models.forecaster import AS_SHIPPED, Forecaster
from perfscope.surrogate.candidates import candidates_of
from perfscope.surrogate.python_calls import candidate_calls
from perfscope.surrogate.verdicts.calls import work_of_calls
from perfscope.surrogate.verdicts.work import Flag
from perfscope.workflows.forecasting.question import Question
from perfscope.workflows.measuring.tasks import read_tasks

_ESTIMATES = [name for names in ESTIMATE_COLUMNS for name in names]
_COLUMNS = ["name", "kind", "count", *_ESTIMATES, "extrapolated", "bound"]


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
    def of_file(path: Path, reference: Path | None = None) -> "CallQuestion":
        """``reference`` gives the inputs, as for a ranking."""
        (task,) = read_tasks([path], reference)
        candidate = replace(task.candidate, reference_source=task.reference.source if reference else None)
        return CallQuestion(candidate, list(map(Path, task.folders)))

    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        if cards[0].setting != AS_SHIPPED:
            raise InputError("A Python candidate is forecast at the GPU's own clock and power limit. Leave those out.")
        candidate = self.candidate
        for card in cards:
            (result,) = candidate_calls([candidate], candidate, card, {candidate.id: self.folders})
            (work,) = work_of_calls([candidate], [result], candidate)
            yield _forecast(card, result.call, work.flags)


def _forecast(card: Forecaster, call: CallForecast, flags: Sequence[Flag]) -> Forecast:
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
        cautions=[*(f"Probably wrong: {flag.reason}." for flag in flags), *call.doubts],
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
        "bound": launch.kernel and launch.kernel.forecast.timing.bound,
    }


def _power(energy_j: Estimate | None, time_s: Estimate | None) -> Estimate | None:
    return _divided(energy_j, time_s.value) if time_s else None


def _divided(estimate: Estimate | None, by: float) -> Estimate | None:
    return estimate and Estimate(estimate.value / by, estimate.low / by, estimate.high / by)
