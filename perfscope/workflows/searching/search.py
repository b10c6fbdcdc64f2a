"""A search that lives in a file, shared safely by threads and processes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from perfscope.core.candidate import Candidate
from perfscope.core.errors import InputError
from perfscope.surrogate.candidates import MAX_CANDIDATES, candidates_of
from perfscope.surrogate.forecaster import CandidateForecaster
from perfscope.surrogate.inputs import outcome_of
from perfscope.surrogate.ledger import (
    CandidatesAdded,
    CandidatesAsked,
    CandidatesReleased,
    Event,
    OutcomeTold,
    SearchLedger,
)
from perfscope.surrogate.store import SearchFile

if TYPE_CHECKING:
    from perfscope.surrogate.ranked import RankedCandidate
    from perfscope.surrogate.search import Surrogate


class ConflictError(InputError):
    """A request contradicts what the search already holds."""


class Search:
    """Each change is on disk before its method returns, and repeating one changes nothing.

    `tell`, `release`, `summary` and `status` use only the file, so they never wait for a forecast, and watching a
    search builds no model. Whoever opens it says whether its Python candidates may be run: the file does not.
    """

    def __init__(
        self,
        path: Path,
        forecasters: Sequence[CandidateForecaster] = (),
        notes: Sequence[str] = (),
        *,
        run_python: bool = False,
    ) -> None:
        self.path, self.name = path, path.stem
        self._forecasters, self._notes, self._run_python = forecasters, notes, run_python
        self._file, self._file_lock = SearchFile(path), Lock()
        self.settings = self._file.ledger.settings
        self._surrogate: Surrogate | None = None
        self._surrogate_lock = Lock()
        self._replayed = self._history_rows = 0

    def add(self, candidates: Iterable[Mapping[str, Any] | Candidate]) -> int:
        """Returns how many were new."""
        given = candidates_of(candidates)

        def event(ledger: SearchLedger) -> CandidatesAdded | None:
            if changed := next((one for one in given if ledger.candidates.get(one.id, one) != one), None):
                raise ConflictError(f"The search has another candidate called {changed.id[:80]!r}. Use a new id.")
            new = [one for one in given if one.id not in ledger.candidates]
            if len(ledger.candidates) + len(new) > MAX_CANDIDATES:
                raise InputError(f"A search holds at most {MAX_CANDIDATES:,} candidates. Start another.")
            if any(one.reference for one in new) and any(one.reference for one in ledger.candidates.values()):
                raise ConflictError("The search has a reference already. Leave reference out of later candidates.")
            return CandidatesAdded(new) if new else None

        added = self._change(event)
        return len(added.candidates) if isinstance(added, CandidatesAdded) else 0

    def ask(self, n: int = 1, request_id: str | None = None) -> list[Candidate]:
        """What to measure next. An ask that repeats a ``request_id`` gets the same candidates again."""
        while True:
            with self._model() as surrogate:
                with self._ledger() as ledger:
                    if request_id is not None and request_id in ledger.answers:
                        return [ledger.candidates[id] for id in ledger.answers[request_id]]
                if not (chosen := surrogate.ask(n)):
                    return []
                # Only stored events change the model, so that it is the same after a restart.
                surrogate.release([candidate.id for candidate in chosen])
                forecasts = {candidate.id: surrogate.forecast(candidate.id) for candidate in chosen}
                asked = CandidatesAsked(forecasts, surrogate.weights(), request_id)
                if self._change(partial(_if_still_open, asked)):
                    return chosen

    def tell(
        self, id: str, time_s: float | None = None, *, energy_j: float | None = None, failed: str | bool | None = None
    ) -> bool:
        """Returns false if the search already had this measurement."""
        outcome = outcome_of(id, self.settings.objective, time_s, energy_j, failed)

        def event(ledger: SearchLedger) -> OutcomeTold | None:
            _check_known(ledger, [id])
            if ledger.outcomes.get(id, outcome) != outcome:
                raise ConflictError(
                    f"{id[:80]!r} was told already, with another result, which stands. Tell each candidate once."
                )
            return None if id in ledger.outcomes else OutcomeTold(id, outcome)

        return self._change(event) is not None

    def release(self, ids: Sequence[str] | None = None) -> list[str]:
        """Let candidates that were asked for but never told be asked for again: these, or all. Returns their ids."""

        def event(ledger: SearchLedger) -> CandidatesReleased | None:
            _check_known(ledger, ids or ())
            freed = [id for id in dict.fromkeys(ledger.in_flight if ids is None else ids) if id in ledger.in_flight]
            return CandidatesReleased(freed) if freed else None

        released = self._change(event)
        return released.ids if isinstance(released, CandidatesReleased) else []

    def rank(self) -> list["RankedCandidate"]:
        with self._model() as surrogate:
            return surrogate.rank()

    def should_stop(self) -> bool:
        with self._model() as surrogate:
            return surrogate.should_stop()

    @property
    def warnings(self) -> list[str]:
        """What the forecasters have said in this process."""
        surrogate = self._surrogate
        return list(dict.fromkeys([*self._notes, *(surrogate.warnings if surrogate else ())]))

    @property
    def rows_held(self) -> int:
        """How many candidates and rows of history are in memory."""
        return len(self._file.ledger.candidates) + self._history_rows

    @property
    def candidates(self) -> list[Candidate]:
        with self._ledger() as ledger:
            return list(ledger.candidates.values())

    def summary(self) -> dict[str, Any]:
        """JSON: id, gpu, objective, seed, the counts of candidates and measurements, in_flight and best."""
        with self._ledger() as ledger:
            return {"id": self.name, **ledger.summary()}

    def status(self) -> dict[str, Any]:
        """The summary, the forecasters' ``weights`` at the last ask, and `SearchLedger.trace` as ``trace``."""
        with self._ledger() as ledger:
            return {"id": self.name, **ledger.summary(), "weights": ledger.weights, "trace": list(ledger.trace())}

    @contextmanager
    def _ledger(self) -> Iterator[SearchLedger]:
        with self._file_lock:
            self._file.refresh()
            yield self._file.ledger

    def _change(self, event_for: Callable[[SearchLedger], Event | None]) -> Event | None:
        """Store the event that fits the latest state, if any."""
        while True:
            with self._ledger() as ledger:
                event = event_for(ledger)
                if event is None or self._file.append(event):
                    return event

    @contextmanager
    def _model(self) -> Iterator["Surrogate"]:
        """The surrogate, with every stored event replayed."""
        with self._surrogate_lock:
            surrogate, self._surrogate = self._surrogate, None
            if surrogate is None:
                surrogate, self._replayed = self._new_surrogate(), 0
            with self._ledger() as ledger:
                events = ledger.events[self._replayed :]
            for event in events:
                _replay(event, surrogate)
            self._surrogate, self._replayed = surrogate, self._replayed + len(events)
            yield surrogate

    def _new_surrogate(self) -> "Surrogate":
        from perfscope.surrogate.search import Surrogate

        with self._file_lock:
            history = self._file.history()
        settings, self._history_rows = self.settings, len(history)
        return Surrogate(
            (),
            settings.gpu,
            history,
            settings.seed,
            objective=settings.objective,
            forecasters=self._forecasters,
            run_python=self._run_python,
        )


def _replay(event: Event, surrogate: "Surrogate") -> None:
    match event:
        case CandidatesAdded(candidates):
            surrogate.add(candidates)
        case CandidatesAsked(forecasts):
            surrogate.hold(list(forecasts))
        case OutcomeTold(id, outcome):
            surrogate.tell(id, outcome.time_s, energy_j=outcome.energy_j, failed=outcome.failed)
        case CandidatesReleased(ids):
            surrogate.release(ids)


def _if_still_open(asked: CandidatesAsked, ledger: SearchLedger) -> CandidatesAsked | None:
    """Someone else may have taken these candidates, or answered this request, while they were being chosen."""
    taken = any(id in ledger.in_flight or id in ledger.outcomes for id in asked.forecasts)
    return None if taken or asked.request_id in ledger.answers else asked


def _check_known(ledger: SearchLedger, ids: Iterable[str]) -> None:
    for id in ids:
        if id not in ledger.candidates:
            raise InputError(f"The search has no candidate {id!r:.80}. Check the id, or add the candidate first.")
