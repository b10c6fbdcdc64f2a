"""The forecasters of a search, and all that they have said."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import CandidateForecaster, Floats, SearchEvidence
from perfscope.surrogate.space import Rows
from perfscope.surrogate.verdicts.search_verdicts import Verdicts

_MOST_RELATIVE = 12
"""A log cost further above a forecaster's favourite than this counts as this."""
_MOST_LOG_COST = 100
"""An opinion further from 0 than this is taken for an abstention."""
_SPREAD_BOUNDS = (0.01, 5)


@dataclass(frozen=True)
class Advice:
    """The opinions of the forecasters that have any. Matrices are forecasters x candidates."""

    names: Sequence[str]
    log_cost: Floats
    """NaN abstains, and infinity expects a failure."""
    spread: Floats
    absolute: NDArray[np.bool_]
    """For each forecaster, whether its level holds for this GPU."""
    costly: NDArray[np.bool_]

    @staticmethod
    def none(size: int) -> "Advice":
        return Advice([], np.zeros((0, size)), np.zeros((0, size)), np.zeros(0, bool), np.zeros(0, bool))

    @cached_property
    def has_figure(self) -> NDArray[np.bool_]:
        """Where a forecaster neither abstains nor expects a failure."""
        return np.isfinite(self.log_cost)

    @cached_property
    def relative(self) -> NDArray[np.float32]:
        """Log cost above the forecaster's favourite. Where it has no figure, its median stands in."""
        relative = np.zeros(self.log_cost.shape, np.float32)
        for forecaster, (costs, has_figure) in enumerate(zip(self.log_cost, self.has_figure, strict=True)):
            if has_figure.any():
                filled = np.where(has_figure, costs, np.median(costs[has_figure]))
                relative[forecaster] = np.minimum(filled - costs[has_figure].min(), _MOST_RELATIVE)
        return relative

    @cached_property
    def typical_spread(self) -> Floats:
        """The median spread that each forecaster claims."""
        rows = zip(self.spread, self.has_figure, strict=True)
        return np.array([np.median(spread[has_figure]) if has_figure.any() else 1.0 for spread, has_figure in rows])

    @cached_property
    def failure_votes(self) -> NDArray[np.float32]:
        """For each candidate, the share of the forecasters with a view of it that expect it to fail."""
        voters = np.maximum((~np.isnan(self.log_cost)).sum(0), 1)
        return np.asarray(np.isposinf(self.log_cost).sum(0) / voters, np.float32)


@dataclass
class _Seat:
    """One forecaster, and its answers by row."""

    forecaster: CandidateForecaster
    log_cost: Floats = field(default_factory=lambda: np.zeros(0))
    spread: Floats = field(default_factory=lambda: np.zeros(0))
    asked: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    absolute: bool = True

    def grow(self, size: int) -> None:
        """Makes room for candidates that have been added."""
        if added := size - len(self.asked):
            self.asked = np.pad(self.asked, (0, added))
            self.log_cost = np.pad(self.log_cost, (0, added), constant_values=np.nan)
            self.spread = np.pad(self.spread, (0, added), constant_values=np.nan)


class Panel:
    """Asks each forecaster about each candidate at most once, and keeps the answers."""

    def __init__(self, forecasters: Sequence[CandidateForecaster]) -> None:
        self._seats = [_Seat(forecaster) for forecaster in forecasters]
        self._advice: Advice | None = None
        self._size = 0
        self.infeasible: dict[int, str] = {}
        self.notes: dict[str, dict[str, Any]] = {}
        self.warnings: list[str] = []
        self.verdicts = Verdicts()
        self._has_worked: Collection[int] = ()

    @property
    def costly_names(self) -> list[str]:
        return [seat.forecaster.name for seat in self._seats if seat.forecaster.costly]

    def add(self, forecaster: CandidateForecaster) -> None:
        """Adds a forecaster, unless one of that name is there. It is asked first, so the others see its notes."""
        if all(seat.forecaster.name != forecaster.name for seat in self._seats):
            self._seats.insert(0, _Seat(forecaster))

    def consult(self, candidates: Sequence[Candidate], rows: Rows, evidence: SearchEvidence, *, costly: bool) -> bool:
        """Asks the cheap or the costly forecasters about those of ``rows`` that are new to them. True if any were."""
        if self._size != len(candidates):
            self._size, self._advice = len(candidates), None
        asked = False
        for seat in self._seats:
            seat.grow(self._size)
            if seat.forecaster.costly != costly:
                continue
            new = rows[~seat.asked[rows]]
            if costly:
                new = new[~np.isin(new, list(self.infeasible))]
            if len(new):
                notes = self.notes_with_verdicts(candidates, evidence)
                self._ask(seat, [candidates[row] for row in new.tolist()], new, replace(evidence, notes=notes))
                self.overrule_flags(self._has_worked)
                asked = True
                self._advice = None
        return asked

    def overrule_flags(self, has_worked: Collection[int]) -> None:
        """``has_worked`` is every row that was measured and did not fail."""
        self._has_worked = has_worked
        if self.verdicts.overrule(has_worked):
            self._advice = None

    @property
    def advice(self) -> Advice:
        """All abstain on a flagged candidate, whose speed must set no standard for the others."""
        if self._advice is None:
            is_flagged = np.zeros(self._size, bool)
            is_flagged[list(self.verdicts.flags)] = True
            seats = [seat for seat in self._seats if not np.isnan(seat.log_cost).all()]
            seats = [seat for seat in seats if not np.isnan(seat.log_cost[~is_flagged]).all()]
            log_cost = np.array([seat.log_cost for seat in seats]).reshape(len(seats), self._size)
            log_cost[:, is_flagged] = np.nan
            self._advice = Advice(
                [seat.forecaster.name for seat in seats],
                log_cost,
                np.array([seat.spread for seat in seats]).reshape(len(seats), self._size),
                np.array([seat.absolute for seat in seats], bool),
                np.array([seat.forecaster.costly for seat in seats], bool),
            )
        return self._advice

    def notes_with_verdicts(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> dict[str, Any]:
        """By id, all that the next forecaster is told of each candidate."""
        verdicts, notes = self.verdicts, dict(self.notes)
        leader = verdicts.first_sound(verdicts.cheapest_first(evidence.objective))
        for row in verdicts.work:
            id = candidates[row].id
            notes[id] = notes.get(id, {}) | verdicts.notes(row, leader, evidence.objective)
        return notes

    def _ask(self, seat: _Seat, candidates: Sequence[Candidate], rows: Rows, evidence: SearchEvidence) -> None:
        opinions = seat.forecaster.forecast(candidates, evidence)
        costs, spread = np.asarray(opinions.log_cost, np.float64), np.asarray(opinions.spread, np.float64)
        seat.asked[rows] = True
        usable = (np.abs(costs) < _MOST_LOG_COST) | np.isposinf(costs)
        seat.log_cost[rows] = np.where(usable, costs, np.nan)
        seat.spread[rows] = np.clip(np.nan_to_num(spread, nan=1.0), *_SPREAD_BOUNDS)
        if np.isfinite(costs).any():
            seat.absolute &= opinions.absolute
        for position, reason in opinions.infeasible.items():
            self.infeasible.setdefault(int(rows[position]), reason)
        for position, notes in opinions.notes.items():
            self.notes.setdefault(candidates[position].id, {}).update(notes)
        self.verdicts.add({int(rows[position]): work for position, work in opinions.work.items()})
        self.warnings += [warning for warning in dict.fromkeys(opinions.warnings) if warning not in self.warnings]
