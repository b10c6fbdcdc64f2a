"""Measured candidates for scoring or training an LLM, from stored searches and from files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from perfscope.core.candidate import Candidate, Objective, Outcome
from perfscope.core.catalogue import match_name
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.surrogate.candidates import read_candidates
from perfscope.surrogate.forecaster import SearchEvidence
from perfscope.surrogate.history import read_table
from perfscope.surrogate.history.measured import read_outcomes
from perfscope.surrogate.inputs import target_of
from perfscope.surrogate.llm.pool import MeasuredPool
from perfscope.surrogate.store import SUFFIX, SearchFile, is_search_file
from perfscope.workflows.searching.searches import searches_folder


def read_pools(names: Sequence[str], gpu: str | None, candidates: Path | None) -> tuple[list[MeasuredPool], list[str]]:
    """A pool for each search or file, and warnings. ``candidates`` has the source that a file's rows lack."""
    if not names:
        raise InputError(
            "Name the measurements: a stored search, or a tuning table. See docs/search/llm-forecaster.md."
        )
    card, _, warnings = target_of(gpu)
    pools = []
    for name in dict.fromkeys(names):
        stored = searches_folder() / f"{name}{SUFFIX}"
        path = stored if not os.path.lexists(name) and os.path.lexists(stored) else Path(name)
        if _is_search(path):
            file = SearchFile(path)
            file.refresh()
            ledger, settings = file.ledger, file.ledger.settings
            known = settings.gpu if isinstance(settings.gpu, Gpu) else card
            pools.append(_pool(name, known, settings.objective, list(ledger.candidates.values()), ledger.outcomes))
            continue
        table = read_table(path, gpu)
        known = card or match_name(table.gpu) or match_name(f"rtx {table.gpu}")
        listed, outcomes, unread = table.candidates, table.outcomes, table.warnings
        if candidates:
            if known is None:
                raise InputError(f"{name} names no GPU that perfscope knows. Give --gpu.")
            listed = read_candidates(candidates)
            outcomes, unread = read_outcomes([path], listed, known)
        elif not any(candidate.params for candidate in listed):
            raise InputError(f"{name} has no parameters for a model to read. Give the source with --candidates FILE.")
        warnings += unread
        if known is None and not gpu:
            warnings.append(f"{name} names no GPU that perfscope knows, so prompts describe none. Give --gpu.")
        pools.append(_pool(name, known, "time", listed, outcomes))
    return pools, warnings


def _is_search(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_search_file(file.read(72))
    except OSError:
        return False


def _pool(
    name: str, gpu: Gpu | None, objective: Objective, candidates: Sequence[Candidate], outcomes: Mapping[str, Outcome]
) -> MeasuredPool:
    costs = {
        id: outcome.cost(objective) for id, outcome in outcomes.items() if outcome.failed or outcome.cost(objective)
    }
    working = [candidate for candidate in candidates if costs.get(candidate.id)]
    if len(working) < 3:
        raise InputError(f"{name} has fewer than 3 candidates with a measured {objective}. Measure more of them.")
    reference = next((candidate for candidate in working if candidate.reference), working[0])
    others = [candidate for candidate in candidates if candidate.id in costs and candidate is not reference]
    speed_ups = (costs[reference.id] or 0.0) / np.array([costs[candidate.id] or np.inf for candidate in others])
    return MeasuredPool(SearchEvidence(gpu, objective, reference), others, speed_ups)
