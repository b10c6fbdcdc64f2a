"""Checks of what a caller gives a search: its GPU, its forecasters and the outcomes of measurements."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from perfscope.core.candidate import Objective, Outcome
from perfscope.core.catalogue import GpuChoice, find_gpus, match_name
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.surrogate.forecaster import CandidateForecaster


def target_of(choice: GpuChoice | None) -> tuple[Gpu | None, Callable[[str], bool], list[str]]:
    """The GPU if it is known, a test of whether a label in the history means it, and a warning if it is unknown."""
    if choice is None:
        return None, lambda label: False, []
    try:
        gpus = find_gpus(choice)
    except InputError as error:
        if not isinstance(choice, str) or "is not a GPU that perfscope knows" not in str(error):
            raise
        name = choice.casefold()
        return None, lambda label: label.casefold() == name, [f"{error} Only history and measurements are used."]
    if len(gpus) > 1:
        raise InputError(f"A search is for one GPU, not {len(gpus)}. Make one search for each.")
    gpu = gpus[0]

    def is_this_gpu(label: str) -> bool:
        named = match_name(label) or match_name(f"rtx {label}")
        return label in (choice, gpu.id, gpu.name) or (named is not None and named.id == gpu.id)

    return gpu, is_this_gpu, []


def forecasters_of(given: Any) -> list[CandidateForecaster]:
    """From a list of them, one alone, or ``None``."""
    if given is None:
        return []
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    forecasters = list(given) if is_list else [given]
    for one in forecasters:
        if isinstance(one, type) or not all(hasattr(one, name) for name in ("name", "costly", "forecast")):
            raise InputError(f"{one!r:.80} is not a forecaster. Give objects like perfscope.LlmForecaster(model, url).")
    return forecasters


def outcome_of(name: str, objective: Objective, time_s: Any, energy_j: Any, failed: Any) -> Outcome:
    """The outcome that a `tell` about the candidate ``name`` reports."""
    place = f"Candidate {name[:80]!r}"
    if failed is not None and failed is not False:
        if time_s is not None or energy_j is not None:
            raise InputError(f"{place} is told both a measurement and a failure. Give one or the other.")
        if failed is not True and not (isinstance(failed, str) and failed.strip()):
            raise InputError(f'{place}: failed is {failed!r:.80}. Say why it failed, such as "compile" or "runtime".')
        return Outcome(failed="failed" if failed is True else failed)
    outcome = Outcome(time_s=_positive(place, "time_s", time_s), energy_j=_positive(place, "energy_j", energy_j))
    if outcome.cost(objective) is None:
        field = "time_s" if objective == "time" else "energy_j"
        raise InputError(f'{place}: this search is for the least {objective}. Give {field}, or failed="runtime".')
    return outcome


def outcomes_of(results: Mapping[str, float | str | None], objective: Objective) -> dict[str, Outcome]:
    """From results by id. Each is the objective's value, a word for a failure, or ``None`` for one."""
    outcomes = {}
    for id, result in results.items():
        if isinstance(result, str) and not result[:1].isalpha():
            raise InputError(f'measured: {id[:80]!r} is {result[:40]!r}. Give a bare number, or a word like "compile".')
        if result is None or isinstance(result, str):
            outcomes[id] = Outcome(failed=result or "failed")
        else:
            outcomes[id] = Outcome(time_s=result) if objective == "time" else Outcome(energy_j=result)
    return outcomes


def _positive(place: str, field: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, bool | str | bytes):
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)) and 1e-30 < number < 1e30:
                return number
    raise InputError(f'{place}: {field} is {value!r:.80}. Give a positive number, or failed="runtime" if it failed.')
