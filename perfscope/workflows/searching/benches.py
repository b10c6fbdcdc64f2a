"""What a search measures with: the harness or a recorded table, here or on a cluster."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from perfscope.core.candidate import Candidate, Objective, Outcome
from perfscope.core.catalogue import match_name
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.surrogate.forecaster import CandidateForecaster
from perfscope.surrogate.history import Table, read_table
from perfscope.surrogate.inputs import target_of
from perfscope.workflows.searching.fleet import WorkerGpu, open_fleet


class Reading(NamedTuple):
    outcome: Outcome
    warnings: Sequence[str] = ()
    speedup: float | None = None
    """Over the reference that was timed beside it."""


Job = Callable[[], Reading]
Json = Mapping[str, Any]


class JobRunner(Protocol):
    """Runs jobs. See `Fleet`."""

    model: str

    @property
    def busy(self) -> int: ...
    @property
    def room(self) -> int: ...
    @property
    def warnings(self) -> list[str]: ...
    def start(self, key: str, work: Job) -> None: ...
    def finished(self) -> dict[str, Reading | None]: ...


@dataclass(frozen=True, kw_only=True)
class Bench:
    name: str
    candidates: list[Candidate]
    gpu: Gpu | str
    pool: JobRunner
    job: Callable[[Candidate], Job]
    settings: Any
    """Whatever else decides the outcomes. Searches that differ in it do not resume each other."""
    appraise: Callable[[Json], Json]
    """From a search's status, what this bench adds to the result."""
    reference: Candidate | None = None
    """Measured first and alone, since all others are checked against it."""
    recorded: Mapping[str, Outcome] | None = None
    forecasters: Sequence[CandidateForecaster] = ()
    warnings: list[str] = field(default_factory=list)

    @property
    def gpu_name(self) -> str:
        return self.gpu if isinstance(self.gpu, str) else self.gpu.id


class _Here:
    """One job at a time, in this process."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.warnings: list[str] = []
        self._jobs: dict[str, Job] = {}

    @property
    def busy(self) -> int:
        return len(self._jobs)

    @property
    def room(self) -> int:
        return 1 - self.busy

    def start(self, key: str, work: Job) -> None:
        self._jobs[key] = work

    def finished(self) -> dict[str, Reading | None]:
        key, work = self._jobs.popitem()
        return {key: work()}


@contextmanager
def replay_bench(
    path: Path, gpu: str | None = None, objective: Objective = "time", *, cluster: str | None = None, pace: float = 0
) -> Iterator[Bench]:
    """Each lookup takes ``pace`` times as long as the measurement did."""
    if not 0 <= pace <= 1e6:
        raise InputError(f"--pace is {pace:g}. Give a factor from 0 up: 1 is the speed of the recording.")
    table = read_table(path, gpu)
    costs = [cost for outcome in table.outcomes.values() if (cost := outcome.cost(objective))]
    if not costs:
        raise InputError(f"{path} records no {objective}. Give another table, or another --objective.")
    card, notes = _card_of(table, gpu)

    def job(candidate: Candidate) -> Job:
        outcome = table.outcomes[candidate.id]
        return partial(_recorded, outcome, pace * table.cost_s.get(candidate.id, outcome.time_s or 0))

    def appraise(status: Json) -> Json:
        best = status["best"] and table.outcomes[status["best"]["id"]].cost(objective)
        replay = {
            "optimum": min(costs),
            "above_optimum": best / min(costs) - 1 if best else None,
            "spent_s": sum(table.cost_s.get(row["id"], 0) for row in status["trace"]) or None,
            "exhaustive_s": sum(table.cost_s.values()) or None,
        }
        return {"replay": replay}

    with open_pool(cluster, partial(_stand_in, table.gpu), None) as pool:
        yield Bench(
            name=path.name.partition(".")[0],
            candidates=table.candidates,
            gpu=card,
            pool=pool,
            job=job,
            settings=table.outcomes,
            appraise=appraise,
            recorded=table.outcomes,
            warnings=[*table.warnings, *notes],
        )


def open_pool(
    cluster: str | None, identify: Callable[[], WorkerGpu], gpu: str | None
) -> AbstractContextManager[JobRunner]:
    return nullcontext(_Here(identify().model)) if cluster is None else open_fleet(cluster, identify, gpu)


def card_named(name: str) -> Gpu | str:
    """The card of a name that a driver or a file gives, or the name alone. It is never taken for a path."""
    return match_name(name) or re.sub(r"[/,.\\\0]+", " ", name).strip()[:200] or "unnamed"


def _card_of(table: Table, chosen: str | None) -> tuple[Gpu | str, list[str]]:
    """The table's own word stands, so that its timings are never saved under another GPU."""
    card = card_named(table.gpu)
    if chosen is None:
        if isinstance(card, Gpu) and not table.names_gpu and card.id != table.gpu:
            return card, [f"The table names no GPU. By its file name, it is taken for {card.id}."]
        return card, []
    asked, _, notes = target_of(chosen)
    if table.names_gpu and isinstance(card, Gpu) and asked != card:
        return card, [f"The table was measured on {card.id}, which replaces --gpu {chosen}."]
    return asked or chosen, notes


def _stand_in(model: str) -> WorkerGpu:
    """A replay uses no GPU, so each worker counts as one."""
    return WorkerGpu(model, f"{socket.gethostname()} process {os.getpid()}")


def _recorded(outcome: Outcome, wait_s: float) -> Reading:
    time.sleep(wait_s)
    return Reading(outcome)
