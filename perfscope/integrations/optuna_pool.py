"""The points of an Optuna search space as a surrogate's candidates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from random import Random

from optuna.trial import FrozenTrial, TrialState

from perfscope.core.candidate import Candidate, HistoryRow
from perfscope.integrations.losses import LossSearch
from perfscope.integrations.optuna_space import Point, Space, coarse, draw, grid, neighbour, value_in
from perfscope.surrogate.params import params_from
from perfscope.surrogate.search import Surrogate

_FIRST_SAMPLE = 256
_DRAWN_PER_TRIAL, _NEIGHBOURS_PER_TRIAL = 16, 32
_LEADERS = 3
_FROM_HISTORY = 2_000


class TrialPool:
    """The study is the record, so trials that were enqueued, loaded or run by other processes count too.

    A point has a value for every parameter. A trial of a conditional objective uses only some of them.
    """

    def __init__(
        self, name: str, space: Space, history: Sequence[HistoryRow], valid: Callable[[Point], bool] | None, seed: int
    ) -> None:
        self.study_name, self.space = name, dict(space)
        self._valid, self._random = valid, Random(seed)
        self._points: dict[str, Point] = {}
        self._asked: dict[int, str] = {}
        self._learned: set[int] = set()
        self._branches: dict[tuple[str, ...], set[str]] = {}
        """For each set of parameters that a trial has used, the values that have been tried."""
        whole = grid(space)
        self._sampled = whole is None
        recorded = {name.lower() for row in history for name in row.params}
        self._fine = [name for name in space if self._sampled and name.lower() not in recorded]
        self._keep(self._allowed(whole or [*self._recorded(history), *self._drawn(_FIRST_SAMPLE)]))
        self.search = LossSearch(lambda: Surrogate(self._candidates(self._points), None, history, seed))

    def ask(self, number: int) -> Point:
        """The point for the trial of this number. When all have been tried, any may come again."""
        surrogate = self.search.surrogate
        if self._sampled:
            surrogate.add(self._candidates(self._keep(self._allowed(self._offspring()))))
        while asked := surrogate.ask(1):
            if not self._tried(point := self._points[asked[0].id]):
                self._asked[number] = asked[0].id
                return dict(point)
            surrogate.hold([id for id, other in self._points.items() if self._tried(other)])
        return next(iter(self._allowed(self._drawn(_FIRST_SAMPLE))), {})

    def learn(self, trials: Iterable[FrozenTrial], sign: int) -> None:
        """``sign`` turns a trial's value into a loss. A pruned trial counts as a failure."""
        for trial in trials:
            if trial.number in self._learned or not trial.state.is_finished():
                continue
            self._learned.add(trial.number)
            asked = self._asked.pop(trial.number, None)
            if not trial.params:
                continue
            id = _id(trial.params)
            if asked and trial.params.items() <= self._points[asked].items():
                id = asked
            else:
                self.search.surrogate.add(self._candidates(self._keep([trial.params])))
                self.search.surrogate.release([asked] if asked else [])
            complete = trial.state == TrialState.COMPLETE and trial.value is not None
            self.search.tell(id, sign * (trial.value or 0.0) if complete else None)
            if trial.state != TrialState.FAIL:
                self._branches.setdefault(tuple(sorted(trial.params)), set()).add(_id(trial.params))

    def _tried(self, point: Point) -> bool:
        return any(_id({name: point.get(name) for name in names}) in tried for names, tried in self._branches.items())

    def _keep(self, points: Iterable[Point]) -> list[str]:
        """Returns the ids of the new ones."""
        new = {id: point for point in points if (id := _id(point)) not in self._points}
        self._points |= new
        return list(new)

    def _allowed(self, points: Iterable[Point]) -> Iterable[Point]:
        return filter(self._valid, points) if self._valid else points

    def _candidates(self, ids: Iterable[str]) -> list[Candidate]:
        return [Candidate(id=id, params=params_from(self._as_seen(self._points[id]))) for id in ids]

    def _as_seen(self, point: Point) -> Point:
        return point | {name: coarse(self.space[name], point[name]) for name in self._fine if name in point}

    def _drawn(self, count: int) -> Iterator[Point]:
        return ({name: draw(kind, self._random) for name, kind in self.space.items()} for _ in range(count))

    def _offspring(self) -> Iterator[Point]:
        yield from self._drawn(_DRAWN_PER_TRIAL)
        leaders = sorted((loss, id) for id, loss in self.search.losses.items() if loss is not None)[:_LEADERS]
        for _ in range(_NEIGHBOURS_PER_TRIAL if leaders else 0):
            yield neighbour(self.space, self._points[self._random.choice(leaders)[1]], self._random)

    def _recorded(self, history: Sequence[HistoryRow]) -> Iterator[Point]:
        """The fastest configurations of each GPU in the history, where they lie in the space."""
        by_gpu: dict[str, list[HistoryRow]] = {}
        for row in sorted((row for row in history if row.time_s), key=lambda row: row.time_s or 0):
            by_gpu.setdefault(row.gpu, []).append(row)
        for rows in by_gpu.values():
            for row in rows[: _FROM_HISTORY // len(by_gpu) + 1]:
                known = {name: value for name, kind in self.space.items() for value in value_in(kind, name, row.params)}
                if known:
                    yield next(self._drawn(1)) | known


def _id(point: Point) -> str:
    return blake2b(repr(sorted(point.items())).encode(), digest_size=12).hexdigest()
