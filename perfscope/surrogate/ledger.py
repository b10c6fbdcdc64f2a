"""A stored search is its settings and a list of events. The ledger is what those add up to."""

from collections.abc import Iterator
from typing import Any

import msgspec

from perfscope.core.candidate import Candidate, HistoryRow, Objective, Outcome
from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu


class SearchSettings(msgspec.Struct, frozen=True, kw_only=True):
    gpu: Gpu | str | None
    """Text for a GPU of which only the name is known."""
    objective: Objective
    seed: int
    digest: str
    """A hash of all that the search began with. It shows when a request to create the search is a repeat."""
    created_ns: int

    @property
    def gpu_name(self) -> str | None:
        return self.gpu.id if isinstance(self.gpu, Gpu) else self.gpu


class CandidatesAdded(msgspec.Struct, frozen=True, tag="add"):
    candidates: list[Candidate]


class CandidatesAsked(msgspec.Struct, frozen=True, tag="ask"):
    forecasts: dict[str, Estimate | None]
    """The chosen candidates in order, each with its time or energy as forecast before anyone measured it."""
    weights: dict[str, float]
    request_id: str | None = None


class OutcomeTold(msgspec.Struct, frozen=True, tag="tell"):
    id: str
    outcome: Outcome


class CandidatesReleased(msgspec.Struct, frozen=True, tag="release"):
    ids: list[str]


Event = CandidatesAdded | CandidatesAsked | OutcomeTold | CandidatesReleased


class SearchLedger:
    def __init__(self, settings: SearchSettings) -> None:
        self.settings = settings
        self.events: list[Event] = []
        self.candidates: dict[str, Candidate] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.in_flight: dict[str, None] = {}
        self.answers: dict[str, list[str]] = {}
        """The candidates that each ask with a request id got."""
        self.weights: dict[str, float] = {}
        self.best: str | None = None
        self._asks: dict[str, CandidatesAsked] = {}

    def apply(self, event: Event) -> None:
        match event:
            case CandidatesAdded(candidates):
                self.candidates |= {candidate.id: candidate for candidate in candidates}
            case CandidatesAsked(forecasts, weights, request_id):
                self.in_flight |= dict.fromkeys(forecasts)
                self._asks |= dict.fromkeys(forecasts, event)
                self.weights = weights
                if request_id is not None:
                    self.answers[request_id] = list(forecasts)
            case OutcomeTold(id, outcome):
                self.in_flight.pop(id, None)
                self.outcomes[id] = outcome
                self.best = self._better(self.best, id)
            case CandidatesReleased(ids):
                for id in ids:
                    self.in_flight.pop(id, None)
        self.events.append(event)

    def summary(self) -> dict[str, Any]:
        best = None
        if self.best is not None:
            outcome, params = self.outcomes[self.best], self.candidates[self.best].params
            best = {"id": self.best, "params": params, "time_s": outcome.time_s, "energy_j": outcome.energy_j}
        return {
            "gpu": self.settings.gpu_name,
            "objective": self.settings.objective,
            "seed": self.settings.seed,
            "candidates": len(self.candidates),
            "measurements": len(self.outcomes),
            "in_flight": list(self.in_flight),
            "best": best,
        }

    def trace(self) -> Iterator[dict[str, Any]]:
        """Each measurement in order, with the forecast and weights from when it was asked for, and the best so far."""
        best = None
        for id, outcome in self.outcomes.items():
            best, ask = self._better(best, id), self._asks.get(id)
            leader = Outcome() if best is None else self.outcomes[best]
            forecast = msgspec.to_builtins(ask.forecasts[id]) if ask else None
            yield {
                "id": id,
                **msgspec.structs.asdict(outcome),
                "forecast_time_s": forecast if self.settings.objective == "time" else None,
                "forecast_energy_j": forecast if self.settings.objective == "energy" else None,
                "weights": ask.weights if ask else {},
                "best_time_s": leader.time_s,
                "best_energy_j": leader.energy_j,
            }

    def history(self) -> list[HistoryRow]:
        """The measurements, for a later search. Candidates with no parameters have nothing to be matched by."""
        gpu = self.settings.gpu_name or f"search {self.settings.digest[:8]}"
        rows = []
        for id, outcome in self.outcomes.items():
            if params := self.candidates[id].params:
                measured = Outcome() if outcome.failed else outcome
                rows.append(HistoryRow(params=params, gpu=gpu, time_s=measured.time_s, energy_j=measured.energy_j))
        return rows

    def _better(self, best: str | None, other: str) -> str | None:
        """The id of the cheaper of two measured candidates. A failure never wins, and a tie goes to ``best``."""
        objective = self.settings.objective
        cost = self.outcomes[other].cost(objective)
        if cost is None:
            return best
        least = None if best is None else self.outcomes[best].cost(objective)
        return other if least is None or cost < least else best
