"""Forecasts from CUDA source against published times, and against NVIDIA's sample reports where they are installed.

The model's form was developed with all of these kernels in view, whatever a row keeps out of the fit.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from perfscope.collectors.source.job import Analysis, AnalysisFailure, Job
from perfscope.core.catalogue import find_gpus
from perfscope.core.errors import PerfscopeError
from perfscope.models.evaluation.nsight_samples import COUNTERS, sample_cases
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.evaluation.textbook.case import Case
from perfscope.models.evaluation.textbook.fitted import fitted_cases
from perfscope.models.evaluation.textbook.further import further_cases
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.forecast import forecast_kernels
from perfscope.models.kernels.launches import analyse_all
from perfscope.models.kernels.machine import Machine
from perfscope.models.kernels.timing import timing_of
from perfscope.models.roofline import BANDWIDTH_FRACTION, LAUNCH_FLOOR_S, PEAK_FRACTION
from perfscope.models.runtime.cards import Floats

_PRIOR = {"overlap": 3, "turnover_cycles": 500, "warp_start_cycles": 20}
_PRIOR_WEIGHT = 0.3
_ROOFLINE, _RESCALED = "baseline:derated roofline", "baseline:roofline fitted to other kernels"
_COVERAGE, _APART = 0.9, 1.3
_QUICK_GPUS = ("rtx-2060", "rtx-3080", "rtx-3090", "h100-sxm")


class Analysed(NamedTuple):
    case: Case
    machine: Machine
    analysis: Analysis


def suite(quick: bool) -> list[Score]:
    fitted, further = (
        analysed([case for case in cases() if not quick or case.gpu in _QUICK_GPUS])
        for cases in (fitted_cases, further_cases)
    )
    held_out = [forecasts(rows, fit(others), _roofline_factor(others)) for rows, others in _folds(fitted)]
    factor = _roofline_factor(fitted)
    return [
        *_scores(pd.concat(held_out, ignore_index=True), "the kernel's family"),
        *_scores(forecasts(further, FITTED, factor), "the publisher"),
        *_samples(factor),
    ]


def analysed(cases: Sequence[Case]) -> list[Analysed]:
    machines = [Machine.of(find_gpus(case.gpu)[0]) for case in cases]
    jobs = [Job(case.launch, machine.target) for case, machine in zip(cases, machines, strict=True)]
    results, done = analyse_all(jobs)(), []
    for case, machine, result in zip(cases, machines, results, strict=True):
        if isinstance(result, AnalysisFailure):
            raise PerfscopeError(f"{case.family}, {case.name} cannot be scored on {case.gpu}: {result.reason}")
        done.append(Analysed(case, machine, result))
    return done


def fit(rows: Sequence[Analysed], start: KernelConstants = FITTED) -> KernelConstants:
    """The margin covers 90% of the errors on families that the constants of `_PRIOR` were fitted without.

    The other constants stay as they are in ``start``.
    """
    folds = list(_folds(rows))
    errors = np.abs(np.concatenate([_log_errors(family, _fit_times(others, start)) for family, others in folds]))
    weights = _weights([row for family, _ in folds for row in family])
    margin = np.quantile(errors, _COVERAGE, weights=weights, method="inverted_cdf")
    return replace(_fit_times(rows, start), log_margin=float(margin))


def _fit_times(rows: Sequence[Analysed], start: KernelConstants) -> KernelConstants:
    weights = np.sqrt(_weights(rows))
    return fit_near(_PRIOR, start, lambda constants: weights * _log_errors(rows, constants))


def fit_near(
    prior: Mapping[str, float], start: KernelConstants, log_errors: Callable[[KernelConstants], Floats]
) -> KernelConstants:
    """``start``, with the constants that ``prior`` names fitted near its values, by robust least squares."""

    def constants(logs: Floats) -> KernelConstants:
        values = {name: value * math.exp(log) for (name, value), log in zip(prior.items(), logs, strict=True)}
        return replace(start, **values)

    def residuals(logs: Floats) -> Floats:
        return np.append(log_errors(constants(logs)), _PRIOR_WEIGHT * logs)

    return constants(least_squares(residuals, np.zeros(len(prior)), loss="soft_l1", f_scale=0.2, bounds=(-1, 1.5)).x)


def _log_errors(rows: Sequence[Analysed], constants: KernelConstants) -> Floats:
    times = [timing_of(row.analysis, row.machine, row.machine.clock_hz, constants).time_s for row in rows]
    return np.log(np.divide(times, [row.case.time_s for row in rows]))


def _weights(rows: Sequence[Analysed]) -> Floats:
    """Each family counts the same."""
    sizes = Counter(row.case.family for row in rows)
    return np.array([len(rows) / len(sizes) / sizes[row.case.family] for row in rows])


def _folds(rows: Sequence[Analysed]) -> Iterator[tuple[list[Analysed], list[Analysed]]]:
    """Each family, and the others."""
    for family in dict.fromkeys(row.case.family for row in rows):
        yield [row for row in rows if row.case.family == family], [row for row in rows if row.case.family != family]


def forecasts(rows: Sequence[Analysed], constants: KernelConstants, roofline_factor: float) -> pd.DataFrame:
    """The table that `score` takes, with each kernel's ``family``."""
    records = []
    for row in rows:
        case, machine, analysis = row
        time_s = forecast_kernels([analysis], machine, clock_hz=case.clock_hz, constants=constants)[0].time_s
        ends = {"forecast": time_s.value, "low": time_s.low, "high": time_s.high}
        baselines = {_ROOFLINE: _roofline_s(row), _RESCALED: roofline_factor * _roofline_s(row)}
        records.append({"family": case.family, "gpu": machine.gpu.id, "measured": case.time_s, **ends, **baselines})
    return pd.DataFrame(records)


def _roofline_s(row: Analysed) -> float:
    case, machine, gpu = row.case, row.machine, row.machine.gpu
    peak = gpu.peak_flops_per_s[case.precision] * (case.clock_hz or machine.rated_hz) / machine.rated_hz
    compute_s = case.flops / (PEAK_FRACTION * peak)
    memory_s = case.least_bytes / (BANDWIDTH_FRACTION * (gpu.dram_bytes_per_s or np.nan))
    return max(compute_s, memory_s) + LAUNCH_FLOOR_S


def _roofline_factor(rows: Sequence[Analysed]) -> float:
    """How many times slower than the derated roofline these kernels typically run."""
    return float(np.median([row.case.time_s / _roofline_s(row) for row in rows]))


def _scores(results: pd.DataFrame, split: str) -> Iterator[Score]:
    yield score(results, split, "time of any kernel", statistic="median")
    for family, rows in results.groupby("family", sort=False):
        yield score(rows, split, f"time of {family} kernels", statistic="median")
    yield _order(results, ["gpu", "family"], split, "share of pairs misordered, within a family")
    yield _order(results, ["gpu"], split, "share of pairs misordered, across families")


def _order(results: pd.DataFrame, within: list[str], split: str, subject: str) -> Score:
    """Of pairs whose times differ by `_APART` or more. A tie counts as half wrong."""
    pairs = np.array([pair for _, rows in results.groupby(within) for pair in combinations(rows.index, 2)])

    def log_ratios(column: str) -> Floats:
        return np.asarray(np.diff(np.log(results[column].to_numpy()[pairs]))[:, 0])

    apart = np.abs(log_ratios("measured")) >= np.log(_APART)

    def wrong(column: str) -> float:
        return float(np.mean(1 - np.sign(log_ratios(column) * log_ratios("measured"))[apart]) / 2)

    return Score(
        split=split,
        subject=subject,
        rows=int(apart.sum()),
        statistic="mean",
        error=wrong("forecast"),
        baselines={"derated roofline": wrong(_ROOFLINE)},
    )


def _samples(roofline_factor: float) -> Iterator[Score]:
    """They are in no fit. Each is forecast at the clock that its report gives."""
    samples = list(sample_cases())
    rows, split, errors = analysed([case for case, _ in samples]), "NVIDIA's samples", []
    for row, (case, counted) in zip(rows, samples, strict=True):
        work = row.analysis.counts.total
        errors += [abs(getattr(work, name) - counted[name]) / max(counted[name], 1) for name in COUNTERS]
        yield score(forecasts([row], FITTED, roofline_factor), split, f"time of {case.name}")
    if errors:
        yield Score(
            split=split,
            subject="the worst count of memory accesses",
            rows=len(errors),
            statistic="mean",
            error=max(errors),
        )
