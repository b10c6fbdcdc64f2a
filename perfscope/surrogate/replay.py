"""Searches of a recorded table, in which measuring is looking up."""

import math
from collections.abc import Iterator, Sequence

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import CandidateForecaster
from perfscope.surrogate.history import Table
from perfscope.surrogate.policy import NEAR
from perfscope.surrogate.search import Surrogate

MOST_MEASUREMENTS = 300


def near_best(table: Table) -> set[str]:
    """The ids of the candidates within 5% of the fastest."""
    times = {name: outcome.time_s for name, outcome in table.outcomes.items() if outcome.time_s}
    bar = NEAR * min(times.values(), default=math.inf)
    return {name for name, time_s in times.items() if time_s <= bar}


def is_flat(table: Table) -> bool:
    """Whether so many are near the best that finding one proves nothing."""
    return len(near_best(table)) > 0.05 * len(table.candidates)


def replay(surrogate: Surrogate, table: Table, batch: int = 1) -> Iterator[Candidate]:
    """Each candidate that the search measures, after it is told the outcome."""
    while asked := surrogate.ask(batch):
        for candidate in asked:
            outcome = table.outcomes[candidate.id]
            surrogate.tell(candidate.id, outcome.time_s, energy_j=outcome.energy_j, failed=outcome.failed)
            yield candidate


def measurements_to_reach(table: Table, seed: int, *, forecasters: Sequence[CandidateForecaster]) -> int:
    """How many measurements a search takes until one is within 5% of the fastest, up to `MOST_MEASUREMENTS`."""
    wanted = near_best(table)
    surrogate = Surrogate(table.candidates, seed=seed, forecasters=forecasters)
    for count, candidate in enumerate(replay(surrogate, table), 1):
        if candidate.id in wanted or count == MOST_MEASUREMENTS:
            return count
    return MOST_MEASUREMENTS
