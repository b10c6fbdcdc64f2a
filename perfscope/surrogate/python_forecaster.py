"""A forecaster for Python candidates. It runs one call of each on the virtual GPU, confined."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from perfscope.analysis.units import counted
from perfscope.core.candidate import Candidate
from perfscope.core.errors import UnavailableError
from perfscope.models.calls import CallLaunch
from perfscope.models.forecaster import Forecaster
from perfscope.models.kernels.counters import counters_of
from perfscope.surrogate.forecaster import Z90, Opinions, SearchEvidence
from perfscope.surrogate.python_calls import CandidateCall, candidate_calls
from perfscope.surrogate.verdicts.calls import work_of_calls

_MOST_LAUNCHES_NOTED = 200
_MOST_EXAMPLES = 3
_SEVERAL_PROBLEMS = (
    "The candidates have different references, or inputs of different shapes, so each is judged only against those for "
    "the same problem. The order goes by time alone: across problems, compare speed-ups."
)
_NO_POWER = "The GPU's specification gives no power limit (tdp_w)."


class PythonForecaster:
    """A candidate can import or compile files only from its ``folders``, which go by id."""

    name = "virtual GPU"

    def __init__(self, folders: Mapping[str, Sequence[Path]] | None = None, *, costly: bool = False) -> None:
        self._folders, self.costly = folders or {}, costly

    def forecast(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> Opinions:
        log_cost, spread = np.full(len(candidates), np.nan), np.full(len(candidates), np.nan)
        ours = {position: candidate for position, candidate in enumerate(candidates) if candidate.is_python}
        if not ours or evidence.gpu is None:  # a search on a CPU, or on a card of which the search has warned
            return Opinions(log_cost, spread, absolute=True)
        card = Forecaster.for_user(evidence.gpu)
        try:
            results = candidate_calls(list(ours.values()), evidence.reference, card, self._folders)
        except UnavailableError as error:
            return Opinions(log_cost, spread, absolute=True, warnings=[str(error)])
        calls = dict(zip(ours, results, strict=True))

        notes = {position: _notes(result) for position, result in calls.items()}
        infeasible, unread = {}, {}
        for position, result in calls.items():
            call = result.call
            cost = call.time_s if evidence.objective == "time" else call.energy_j
            if call.failure and call.failure.is_certain:
                infeasible[position] = call.failure.sentence
            elif cost is None:
                unread[ours[position].id] = reason = call.failure.sentence if call.failure else _NO_POWER
                notes[position]["doubts"].insert(0, reason)
            else:
                log_cost[position] = math.log(cost.value)
                spread[position] = math.log(cost.high / cost.low) / (2 * Z90)
        failed_references = {
            ours[position].id: result.reference.failure.sentence
            for position, result in calls.items()
            if result.call.time_s and result.reference and result.reference.failure
        }
        work = dict(zip(ours, work_of_calls(list(ours.values()), results, evidence.reference), strict=True))
        warnings = [
            *_warning(unread, "could not be read on the virtual GPU, and should be measured"),
            *_warning(failed_references, "got no speed-up, since the reference has no time"),
            *([_SEVERAL_PROBLEMS] if len({one.problem for one in work.values()} - {None}) > 1 else []),
            *_idle_params(list(ours.values())),
        ]
        return Opinions(
            log_cost, spread, absolute=True, infeasible=infeasible, notes=notes, warnings=warnings, work=work
        )


def _idle_params(candidates: Sequence[Candidate]) -> list[str]:
    """Warns of parameters that differ among candidates of one source, which never names them."""
    by_source: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        by_source.setdefault(candidate.source or "", []).append(candidate)
    idle = {
        name
        for source, variants in by_source.items()
        for name in {name for variant in variants for name in variant.params}
        if len({variant.params.get(name) for variant in variants}) > 1
        and not re.search(rf"\b{re.escape(name)}\b", source)
    }
    names = ", ".join(sorted(idle)[:_MOST_EXAMPLES])
    return (
        [f"The source never names {names} of params, which then changes nothing. Check the spelling."] if idle else []
    )


def _notes(result: CandidateCall) -> dict[str, Any]:
    """For the candidate's row. ``counters`` and ``bound`` are those of its longest kernel."""
    call, reference = result.call, result.reference
    longest_first = sorted(call.launches, key=lambda launch: -launch.time_s.value if launch.time_s else -math.inf)
    noted = {launch.rows[0] for launch in longest_first[:_MOST_LAUNCHES_NOTED]}
    doubts = list(call.doubts)
    if left_out := len(call.launches) - len(noted):
        doubts.append(f"The {left_out:,} shortest kinds of launch count in the total, and are not listed.")
    notes: dict[str, Any] = {
        "call": {"time_s": call.time_s, "energy_j": call.energy_j},
        "reference": reference and {"time_s": reference.time_s, "energy_j": reference.energy_j},
        "speedup": result.speedup,
        "launches": [_launch_json(launch) for launch in call.launches if launch.rows[0] in noted],
        "doubts": doubts,
    }
    if kernel := next((launch.kernel for launch in longest_first if launch.kernel), None):
        notes |= {"counters": counters_of(kernel.forecast), "bound": kernel.forecast.timing.bound}
    plain: dict[str, Any] = msgspec.to_builtins(notes, enc_hook=lambda numpy_number: numpy_number.item())
    return plain


def _launch_json(launch: CallLaunch) -> dict[str, Any]:
    kernel = launch.kernel
    return {
        "name": launch.name,
        "kind": launch.kind,
        "count": len(launch.rows),
        "shapes": launch.shapes,
        "time_s": launch.time_s,
        "energy_j": launch.energy_j,
        "missing": launch.failure and launch.failure.sentence,
        "grid": kernel and list(kernel.launch.grid),
        "block": kernel and list(kernel.launch.block),
        "bound": kernel and kernel.forecast.timing.bound,
        "counters": kernel and counters_of(kernel.forecast),
    }


def _warning(reasons: Mapping[str, str], what: str) -> list[str]:
    """Counts the candidates, which ``reasons`` has by id, and names the first for each of a few reasons."""
    first_with_reason: dict[str, str] = {}
    for id, reason in reasons.items():
        first_with_reason.setdefault(reason, id)
    examples = [f"{id}: {reason}" for reason, id in first_with_reason.items()][:_MOST_EXAMPLES]
    return [f"{counted(len(reasons), 'candidate')} {what}. {' '.join(examples)}"] if reasons else []
