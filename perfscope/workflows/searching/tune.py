"""Ask, measure and tell until the search is done, in a stored search that survives a kill."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock, Timeout

from perfscope.analysis.units import counted
from perfscope.core.candidate import HistoryRow, Objective, Outcome
from perfscope.core.errors import InputError, os_reason
from perfscope.surrogate.forecaster import CandidateForecaster
from perfscope.surrogate.inputs import target_of
from perfscope.surrogate.store import SUFFIX
from perfscope.workflows.searching.benches import Bench, Reading
from perfscope.workflows.searching.search import ConflictError, Search
from perfscope.workflows.searching.searches import NAME, create_search, open_search, searches_folder

Ending = Literal["converged", "budget", "exhausted"]
_CRASH = Reading(Outcome(failed="crash: every worker that took it died"))


@dataclass(frozen=True)
class TuningPlan:
    history: Sequence[HistoryRow] = ()
    objective: Objective = "time"
    seed: int = 0
    budget: int | None = None
    """Counts the measurements of earlier runs of the same search."""
    stop: bool = True
    """Whether to end when the surrogate advises it."""
    search: str | None = None
    """A name or a path. By default the name follows from all that is searched, so the same command resumes."""
    forecasters: Sequence[CandidateForecaster] = ()


@dataclass(frozen=True)
class Step:
    """What a progress display is told."""

    count: int
    id: str
    outcome: Outcome
    best: bool


@dataclass(frozen=True)
class Watcher:
    note: Callable[[str], None] = lambda message: None
    step: Callable[[Step], None] = lambda step: None


@dataclass(frozen=True)
class Tuning:
    summary: dict[str, Any]
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return self.summary


def tune(bench: Bench, plan: TuningPlan, watcher: Watcher | None = None) -> Tuning:
    watcher, path = watcher or Watcher(), _path(bench, plan)
    with _alone(path, watcher):
        search = _opened(path, bench, plan)
        search.release()
        resumed = search.summary()["measurements"]
        name = search.name if path.parent == searches_folder() else path
        watcher.note(f"Resuming {name} after {counted(resumed, 'measurement')}." if resumed else f"Starting {name}.")
        ending, noted = _run(search, bench, plan, watcher)
    status = search.status()
    summary = {
        "best": status["best"],
        "measurements": status["measurements"],
        **{key: status[key] for key in ("gpu", "objective", "seed", "candidates")},
        "failed": sum(bool(row["failed"]) for row in status["trace"]),
        "resumed": resumed,
        "ended": ending,
        "search": search.name,
        "file": str(path),
        **bench.appraise(status),
        "trace": [{key: row[key] for key in ("id", "time_s", "energy_j", "failed")} for row in status["trace"]],
    }
    # A name that the catalogue lacks, like a CPU's, is no mistake unless the user gave it, and then the bench says so.
    expected = target_of(bench.gpu)[2]
    doubts = [warning for warning in search.warnings if warning not in expected]
    return Tuning(summary, list(dict.fromkeys([*bench.warnings, *noted, *bench.pool.warnings, *doubts])))


def _run(search: Search, bench: Bench, plan: TuningPlan, watcher: Watcher) -> tuple[Ending, list[str]]:
    """Why it ended, and the measurements' warnings."""
    pool, budget = bench.pool, plan.budget or len(bench.candidates)
    count, warnings = search.summary()["measurements"], list[str]()
    if bench.reference and not count:
        pool.start(bench.reference.id, bench.job(bench.reference))
    while True:
        room = 0 if bench.reference and not count else min(pool.room, budget - count - pool.busy)
        converged = room > 0 and plan.stop and search.should_stop()
        for candidate in search.ask(room) if room > 0 and not converged else ():
            pool.start(candidate.id, bench.job(candidate))
        if not pool.busy:
            break
        for id, reading in pool.finished().items():
            outcome, noted, _ = reading or _CRASH
            if not outcome.failed and outcome.cost(plan.objective) is None:
                outcome = Outcome(failed=f"no {plan.objective} reading")
            search.tell(id, outcome.time_s, energy_j=outcome.energy_j, failed=outcome.failed)
            count, best = count + 1, search.summary()["best"]
            warnings += noted
            watcher.step(Step(count, id, outcome, bool(best) and best["id"] == id))
    if budget <= count < len(bench.candidates):
        return "budget", warnings
    return "converged" if converged and count < len(bench.candidates) else "exhausted", warnings


def _path(bench: Bench, plan: TuningPlan) -> Path:
    if plan.search is not None:
        named = re.fullmatch(NAME, plan.search) and not plan.search.endswith(SUFFIX)
        return searches_folder() / f"{plan.search}{SUFFIX}" if named else Path(plan.search).absolute()
    # A replay costs nothing, so it is resumed only by the very same command, and gives what that would have given.
    limits = (plan.budget, plan.stop, bench.pool.room) if bench.recorded else ()
    names = [forecaster.name for forecaster in plan.forecasters]
    inputs = (bench.candidates, bench.gpu_name, bench.settings, plan.history, plan.objective, plan.seed, names, limits)
    digest = hashlib.sha256(msgspec.json.encode(inputs, order="deterministic")).hexdigest()[:10]
    stem = re.sub(r"[^A-Za-z0-9]+", "-", bench.name).strip("-")[:40] or "tune"
    return searches_folder() / f"{stem}-{digest}{SUFFIX}"


def _opened(path: Path, bench: Bench, plan: TuningPlan) -> Search:
    try:
        search = create_search(
            bench.candidates,
            bench.gpu,
            plan.history,
            name=path,
            objective=plan.objective,
            seed=plan.seed,
            forecasters=[*bench.forecasters, *plan.forecasters],
        )
    except ConflictError:
        raise _conflict(open_search(path), bench, plan) from None
    if bench.recorded:
        for row in search.status()["trace"]:
            if not row["failed"] and row["time_s"] != bench.recorded[row["id"]].time_s:
                raise InputError(f"The search {path.stem} has other timings than this table. Choose another --search.")
    return search


def _conflict(search: Search, bench: Bench, plan: TuningPlan) -> InputError:
    began = search.settings
    differences = {
        f"on {began.gpu_name}, and this is {bench.gpu_name}": began.gpu_name != bench.gpu_name,
        "with other candidates": search.candidates != bench.candidates,
        f"with --objective {began.objective}": began.objective != plan.objective,
        f"with --seed {began.seed}": began.seed != plan.seed,
    }
    how = next((how for how, differs in differences.items() if differs), "with another history or GPU specification")
    return InputError(
        f"The search {search.name} began {how}, so it cannot resume. "
        f"Choose another --search; to build on this one, add --history {search.path}"
    )


@contextmanager
def _alone(path: Path, watcher: Watcher) -> Iterator[None]:
    """A second run of one search would take the first's candidates in flight for a killed run's."""
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    lock = FileLock(searches_folder() / "locks" / name)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            watcher.note(f"Waiting for another process, which is tuning {path.stem}.")
            lock.acquire()
    except OSError as error:
        raise InputError(
            f"{searches_folder()}: cannot keep searches there: {os_reason(error)}. Set PERFSCOPE_HOME elsewhere."
        ) from error
    try:
        yield
    finally:
        lock.release()
