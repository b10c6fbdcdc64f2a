"""How many measurements other tuners take to come within 5% of a table's best."""

import hashlib
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from perfscope.models.evaluation.scores import cached_fold
from perfscope.surrogate.history import Table
from perfscope.surrogate.replay import MOST_MEASUREMENTS, near_best

SEEDS = range(15)
TPE = "Optuna TPE"
STRATEGIES = {"genetic algorithm": "genetic_algorithm", "particle swarm": "pso", "dual annealing": "dual_annealing"}
"""Kernel Tuner's, with their default settings."""
RECORDED = "baselines.json"


class _SearchOverError(Exception):
    """Ends a tuner's search from inside its cost function."""


def baseline_counts(table: Table) -> dict[str, list[int]]:
    """Each tuner's count for each seed: as recorded for the public tables, or from the tuners that are installed."""
    recorded = msgspec.json.decode(files("perfscope.surrogate.evaluation").joinpath(RECORDED).read_bytes())["tables"]
    if (key := fingerprint(table)) in recorded:
        return dict(recorded[key]["counts"])
    counts = {}
    for name, run in tuners():
        with suppress(ImportError):
            fold = cached_fold(f"{name} {key}", [], lambda run=run: pd.DataFrame({"count": run(table, SEEDS)}))  # type: ignore[misc]
            counts[name] = fold["count"].tolist()
    return counts


def tuners() -> Iterator[tuple[str, Callable[[Table, Sequence[int]], list[int]]]]:
    yield TPE, tpe_counts
    yield from ((name, partial(kernel_tuner_counts, strategy)) for name, strategy in STRATEGIES.items())


def fingerprint(table: Table) -> str:
    """The same for a table in any format: its configurations, which of them fail, and which are near the best."""
    wanted = near_best(table)
    rows = (
        f"{sorted(candidate.params.items())} {bool(table.outcomes[candidate.id].failed)} {candidate.id in wanted}"
        for candidate in table.candidates
    )
    return hashlib.sha256("".join(sorted(rows)).encode()).hexdigest()[:16]


def random_median(table: Table) -> int:
    """The exact median count of random search without repeats."""
    size, wanted = len(table.candidates), len(near_best(table))
    drawn = np.arange(size - wanted + 1)
    chance_of_none_yet = np.cumprod((size - wanted - drawn) / (size - drawn))
    return int((chance_of_none_yet <= 0.5).argmax()) + 1


def tpe_counts(table: Table, seeds: Sequence[int]) -> list[int]:
    """Multivariate and categorical. A suggestion that is illegal or repeated moves to the nearest that is neither."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    choices, wanted = _choices(table), near_best(table)
    space = {name: optuna.distributions.CategoricalDistribution(range(len(values))) for name, values in choices.items()}
    codes = np.array([[choices[name].index(c.params.get(name)) for c in table.candidates] for name in choices])
    failure_s = 2 * max(outcome.time_s or 0 for outcome in table.outcomes.values())

    def search(seed: int) -> int:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
        ties = np.random.default_rng(seed).random(len(table.candidates))
        for count in range(1, MOST_MEASUREMENTS):
            trial = study.ask(dict(space))
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            suggested = np.array([[trial.params[name]] for name in space])
            parameters_changed = (codes != suggested).sum(0)
            row = int((parameters_changed + ties).argmin())
            if table.candidates[row].id in wanted:
                return count
            ties[row] = math.inf  # It is never the nearest again.
            time_s = table.outcomes[table.candidates[row].id].time_s or failure_s
            params = dict(zip(space, codes[:, row].tolist(), strict=True))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=dict(space), value=time_s))
        return MOST_MEASUREMENTS

    with warnings.catch_warnings(action="ignore"):
        return [search(seed) for seed in seeds]


def kernel_tuner_counts(strategy: str, table: Table, seeds: Sequence[int]) -> list[int]:
    """Distinct configurations. A strategy that ends by itself starts again, and what it has measured is free."""
    tuner = import_module("kernel_tuner")
    choices, wanted = _choices(table), near_best(table)
    ids = {tuple(map(candidate.params.get, choices)): candidate.id for candidate in table.candidates}
    cache = {name: dict(zip(choices, config, strict=True)) for config, name in ids.items()}
    space = tuner.searchspace.Searchspace(None, None, None, from_cache={"tune_params": choices, "cache": cache})

    def search(seed: int) -> int:
        seen: set[str] = set()

        def run(configs: Sequence[Sequence[Any]], options: Any) -> list[dict[str, Any]]:
            results = []
            for name in (ids[tuple(config)] for config in configs):
                seen.add(name)
                if name in wanted or len(seen) == MOST_MEASUREMENTS:
                    raise _SearchOverError
                time_s = table.outcomes[name].time_s
                results.append({"time": time_s * 1e3} if time_s else {"__error__": tuner.util.RuntimeFailedConfig()})
            return results

        random.seed(seed)
        np.random.seed(seed)
        options = {"objective": ["time"], "objective_higher_is_better": [False], "verbose": False}
        options |= {"strategy_options": {}, "tune_params": choices, "budget": tuner.util.TuningBudget()}
        runner = SimpleNamespace(run=run, add_strategy_time=lambda seconds: None)
        try:
            for _ in range(20):
                import_module(f"kernel_tuner.strategies.{strategy}").tune(
                    space, runner, tuner.interface.Options(options)
                )
        except _SearchOverError:
            return len(seen)
        return MOST_MEASUREMENTS

    with warnings.catch_warnings(action="ignore"):
        return [search(seed) for seed in seeds]


def _choices(table: Table) -> dict[str, list[Any]]:
    """The values of each parameter that has several."""
    names = dict.fromkeys(name for candidate in table.candidates for name in candidate.params)
    values = {name: {candidate.params.get(name) for candidate in table.candidates} for name in names}
    return {
        name: sorted(found, key=lambda value: (0, value) if isinstance(value, int | float) else (1, str(value)))
        for name, found in values.items()
        if len(found) > 1
    }
