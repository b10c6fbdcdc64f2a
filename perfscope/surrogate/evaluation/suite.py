"""Replays the public tuning tables, and scores the searches beside other tuners'.

Each figure is a fraction that is better when lower, and stands in a score's ``error``.
"""

import hashlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfscope import surrogate
from perfscope.models.evaluation.scores import Score, cached_fold
from perfscope.surrogate.evaluation.baselines import SEEDS, TPE, baseline_counts, random_median
from perfscope.surrogate.evaluation.cases import ALONE, OTHERS, REVERSED, SHUFFLED, TWINS, SearchCase, cases, times_of
from perfscope.surrogate.history import Table
from perfscope.surrogate.replay import MOST_MEASUREMENTS, near_best, replay
from perfscope.surrogate.search import Surrogate

DEVELOPED_ON = ("convolution_milo", "gemm")
"""The kernels on which the surrogate's settings were chosen."""
TARGETS = {ALONE: 0.7, OTHERS: 0.4, TWINS: 0.1}
RANKED_AFTER = 50

_RANKED_SEEDS = 5
_PARTS = {"all": "all candidates", "leaders": "the 1% forecast to be fastest", "fastest": "the truly fastest 1%"}


def suite(quick: bool) -> list[Score]:
    chosen = list(islice(cases(["convolution"]), 1) if quick else cases())
    seeds = 3 if quick else len(SEEDS)
    runs = pd.concat([_cached_searches(case, kind, seeds) for case in chosen for kind in case.kinds], ignore_index=True)
    tuners = pd.DataFrame({case.name: _other_tuners_medians(case.table) for case in chosen}).T
    held_out = runs[~runs["kernel"].isin(DEVELOPED_ON)]
    return [
        *_measurement_count_scores(runs, tuners, "every kernel"),
        *_stopping_scores(runs, "every kernel"),
        *_skipping_scores(runs, "every kernel"),
        *_interval_scores(runs[runs["kind"] == ALONE].dropna(), "every kernel"),
        *_measurement_count_scores(held_out, tuners, "kernels not developed on"),
        *_stopping_scores(held_out, "kernels not developed on"),
        *_skipping_scores(held_out, "kernels not developed on"),
    ]


def _cached_searches(case: SearchCase, kind: str, seeds: int) -> pd.DataFrame:
    name = f"search {case.name} {kind} {seeds} {_source_digest()}"
    runs = cached_fold(name, [times_of(case.table).to_frame()], partial(_searches, case, kind, seeds))
    return runs.assign(table=case.name, kernel=case.kernel, kind=kind)


def _searches(case: SearchCase, kind: str, seeds: int) -> pd.DataFrame:
    """With a fixed history a seed only breaks ties. Where two seeds search alike, that search stands for all."""
    runs: list[dict[str, Any]] = []
    for seed in range(seeds):
        if seed > 1 and kind not in (ALONE, SHUFFLED) and runs[0]["path"] == runs[1]["path"]:
            runs.append(runs[0])
            continue
        search = Surrogate(case.table.candidates, None, case.history(kind, seed), seed)
        useful = kind in TARGETS
        runs.append(_follow_search(search, case.table, stopping=useful, ranking=useful and seed < _RANKED_SEEDS))
    return pd.DataFrame(runs).drop(columns="path")


def _follow_search(search: Surrogate, table: Table, *, stopping: bool, ranking: bool) -> dict[str, Any]:
    """Goes on until it has come near the best, been advised to stop, and been ranked, as far as those are wanted."""
    wanted, path = near_best(table), []
    run: dict[str, Any] = {}
    for count, candidate in enumerate(replay(search, table), 1):
        path.append(candidate.id)
        if candidate.id in wanted or count == MOST_MEASUREMENTS:
            run.setdefault("reached", count)
        if stopping and "stopped" not in run and search.should_stop():
            run |= {"stopped": count, "missed": float(wanted.isdisjoint(path))}
        if ranking and count == RANKED_AFTER:
            run |= _ranking_figures(search, table)
        if "reached" in run and ("stopped" in run or not stopping) and (count >= RANKED_AFTER or not ranking):
            break
    return run | {"path": path}


def _ranking_figures(search: Surrogate, table: Table) -> dict[str, float]:
    """How the ranking treats the candidates that have not been measured."""
    rows = [row for row in search.rank() if row.time_s and row.origin == "predicted"]
    skipped, wanted = {row.id for row in rows if row.decision == "skip"}, near_best(table)
    figures = {
        "kept": 1 - len(skipped) / len(rows),
        "near": len(wanted.intersection(row.id for row in rows)),
        "near_skipped": len(wanted & skipped),
    }
    times = times_of(table)
    forecasts = pd.DataFrame(
        [(row.time_s.value, row.time_s.low, row.time_s.high, times[row.id]) for row in rows if row.time_s],
        columns=["value", "low", "high", "measured"],
    ).dropna()
    share = len(forecasts) // 100
    parts = (forecasts, forecasts.nsmallest(share, "value"), forecasts.nsmallest(share, "measured"))
    for name, part in zip(_PARTS, parts, strict=True):
        figures[f"{name} error"] = (part["value"] / part["measured"] - 1).abs().median()
        figures[f"{name} coverage"] = part["measured"].between(part["low"], part["high"]).mean()
        figures[f"{name} width"] = (part["high"] / part["low"]).median()
    return figures


def _other_tuners_medians(table: Table) -> dict[str, float]:
    medians = {name: float(np.median(counts)) for name, counts in baseline_counts(table).items()}
    return medians | {"random": random_median(table)}


def _measurement_count_scores(runs: pd.DataFrame, tuners: pd.DataFrame, split: str) -> Iterator[Score]:
    medians = {kind: rows.groupby("table")["reached"].median() for kind, rows in runs.groupby("kind", sort=False)}
    for kind in (kind for kind in (*TARGETS, SHUFFLED, REVERSED) if kind in medians):
        ours, theirs = medians[kind], tuners.loc[medians[kind].index]
        reference, whose = (theirs[TPE], "TPE's") if kind in TARGETS else (medians[ALONE], "no history's")
        yield Score(
            split=split,
            subject=f"{kind}: {_geometric_mean(ours):.3g} measurements, over {whose} {_geometric_mean(reference):.3g}",
            rows=int((runs["kind"] == kind).sum()),
            statistic="median",
            error=_geometric_mean(ours / reference),
            target=TARGETS.get(str(kind), 1.25),
            baselines={str(name): _geometric_mean(counts / reference) for name, counts in theirs.items()},
            by_gpu=_by_table(ours / reference),
            baseline_by_gpu=_by_table(theirs[TPE] / reference),
        )


def _stopping_scores(runs: pd.DataFrame, split: str) -> Iterator[Score]:
    for label, rows in _with_and_without_history(runs.dropna(subset="stopped")):
        subject = f"should_stop, {label}"
        yield _mean_score(rows, "missed", split, f"{subject}: ends over 5% from the best", target=0.1)
        medians = rows.groupby(["table", "kind"])[["stopped", "reached"]].median()
        ratios = medians["stopped"] / medians["reached"]
        yield Score(
            split=split,
            subject=f"{subject}: {_geometric_mean(medians['stopped']):.3g} measurements, over those to reach 5%",
            rows=len(rows),
            statistic="median",
            error=_geometric_mean(ratios),
            target=3.0,
            by_gpu=_by_table(ratios.groupby("table").agg(_geometric_mean)),
        )


def _skipping_scores(runs: pd.DataFrame, split: str) -> Iterator[Score]:
    for label, rows in _with_and_without_history(runs.dropna(subset="kept")):
        subject = f"skip after {RANKED_AFTER}, {label}"
        yield _mean_score(rows, "kept", split, f"{subject}: unmeasured candidates not skipped", target=0.5)
        sums = rows.groupby("table")[["near_skipped", "near"]].sum()
        yield Score(
            split=split,
            subject=f"{subject}: unmeasured near-best ones skipped",
            rows=int(sums["near"].sum()),
            statistic="mean",
            error=float(sums["near_skipped"].sum() / max(sums["near"].sum(), 1)),
            target=0.05,
            by_gpu=_by_table((sums["near_skipped"] / sums["near"]).dropna()),
        )


def _interval_scores(runs: pd.DataFrame, split: str) -> Iterator[Score]:
    for name, label in _PARTS.items():
        tables = runs.groupby("table")
        yield Score(
            split=split,
            subject=f"times forecast after {RANKED_AFTER}, no history: {label}",
            rows=len(runs),
            statistic="median",
            error=float(runs[f"{name} error"].median()),
            coverage=float(runs[f"{name} coverage"].mean()),
            coverage_target=(0.85, 0.95) if name == "all" else None,
            width=float(runs[f"{name} width"].median()),
            by_gpu=_by_table(tables[f"{name} error"].median()),
            coverage_by_gpu=_by_table(tables[f"{name} coverage"].mean()),
        )


def _mean_score(runs: pd.DataFrame, column: str, split: str, subject: str, *, target: float) -> Score:
    return Score(
        split=split,
        subject=subject,
        rows=len(runs),
        statistic="mean",
        error=float(runs[column].mean()),
        target=target,
        by_gpu=_by_table(runs.groupby("table")[column].mean()),
    )


def _with_and_without_history(runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(ALONE, runs[runs["kind"] == ALONE]), ("with history", runs[runs["kind"] != ALONE])]


def _geometric_mean(values: "pd.Series[Any]") -> float:
    return float(np.exp(np.log(values).mean()))


def _by_table(values: "pd.Series[Any]") -> dict[str, float]:
    return {str(table): float(value) for table, value in values.items()}


@cache
def _source_digest() -> str:
    here = Path(__file__)
    paths = [*sorted(Path(surrogate.__file__).parent.glob("*.py")), here, here.with_name("cases.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
