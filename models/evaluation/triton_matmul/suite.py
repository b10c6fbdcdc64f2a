"""Times and order of a Triton matmul's configurations, with each GPU kept out of the fit.

The kernel and both GPUs were in view, through the development shapes, as the model's form was chosen.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pandas as pd

from perfscope.collectors.source.job import Analysis, Result
from perfscope.core.catalogue import find_gpus
from perfscope.datasets import store
from perfscope.models.evaluation import kernels
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.evaluation.textbook.fitted import fitted_cases
from perfscope.models.evaluation.triton_matmul.sample import GPUS, SHAPE, SOURCE, sample
from perfscope.models.evaluation.triton_matmul.stored import TIMED_VERSION, launch_names, read_stored
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.forecast import forecast_kernels
from perfscope.models.kernels.machine import SECTOR, Machine
from perfscope.models.kernels.timing import LAUNCH_S, timing_of
from perfscope.models.runtime.cards import Floats

SEALED, DEVELOPMENT = "the GPU and the shape", "the GPU"
PEER = "nvMatmulHeuristics"
_TILE_MODEL = "baseline:unfitted tile model"
_PRIOR = {"lookup_cycles": 0.5, "fill_cycles": 0.5, "local_queueing": 1.0, "shared_read_bytes": 40.0}
_HALF_BYTES = 2
_TRIED = 3


def suite(quick: bool) -> list[Score]:
    """``quick`` scores the development shapes with the shipped constants, which were fitted to them."""
    if omissions():
        return []
    stored = read_stored()
    development = analysed(sample("development"), stored.analyses[TIMED_VERSION])
    if quick:
        return list(scores(forecasts(development, dict.fromkeys(GPUS, FITTED)), "nothing"))
    start = kernels.fit(kernels.analysed(list(fitted_cases())), replace(FITTED, **_PRIOR))
    held_out = {gpu: fit(development[development.gpu != gpu], start) for gpu in GPUS}
    sealed = analysed(sample("sealed"), stored.analyses[TIMED_VERSION])
    found = [*scores(forecasts(sealed, held_out), SEALED), *scores(forecasts(development, held_out), DEVELOPMENT)]
    for version in sorted(stored.analyses.keys() - {TIMED_VERSION}):
        rows = analysed(sample("development"), stored.analyses[version])
        found += scores(forecasts(rows, held_out), f"{DEVELOPMENT}; compiled by Triton {version}")
    return [_with_peer(one, stored.peer_errors) for one in found]


def omissions() -> list[str]:
    """What the suite must leave out on this machine, and how to get it."""
    if SOURCE in store.stored_names():
        return []
    return [f"Triton source is not scored. To score it, run: perfscope datasets fetch {SOURCE} --from DIR"]


def analysed(rows: pd.DataFrame, analyses: Mapping[str, Result]) -> pd.DataFrame:
    """Those of the rows that were compiled, each with its ``analysis``, which may be a failure."""
    found = pd.Series([analyses.get(name) for name in launch_names(rows)], rows.index, dtype=object)
    return rows.assign(analysis=found).dropna(subset="analysis")


def fit(rows: pd.DataFrame, start: KernelConstants = FITTED) -> KernelConstants:
    """``start``, with the constants of L1, L2 and local memory fitted to these rows."""
    rows = rows[[isinstance(analysis, Analysis) for analysis in rows.analysis]]
    launches = [(analysis, _machine(gpu)) for analysis, gpu in zip(rows.analysis, rows.gpu, strict=True)]

    def log_errors(constants: KernelConstants) -> Floats:
        timings = [timing_of(one, machine, machine.clock_hz, constants, warm=True) for one, machine in launches]
        return np.log(np.divide([timing.time_s for timing in timings], rows.time_s.to_numpy()))

    return kernels.fit_near(_PRIOR, start, log_errors)


def forecasts(rows: pd.DataFrame, constants: Mapping[str, KernelConstants]) -> pd.DataFrame:
    """The table that `scores` takes, from each GPU's constants. The runs were CUDA graphs, which leave L2 warm."""
    results = rows.assign(measured=rows.time_s, forecast=np.nan, low=np.nan, high=np.nan)
    for gpu, own in rows[[isinstance(analysis, Analysis) for analysis in rows.analysis]].groupby("gpu"):
        timed = forecast_kernels(list(own.analysis), _machine(gpu), warm=True, constants=constants[str(gpu)])
        ends = [(one.time_s.value, one.time_s.low, one.time_s.high) for one in timed]
        results.loc[own.index, ["forecast", "low", "high"]] = ends
    return results.assign(**{_TILE_MODEL: rows.apply(_tile_model_s, axis=1)})


def scores(results: pd.DataFrame, split: str) -> Iterator[Score]:
    yield score(results, split, "time of any configuration", statistic="median")
    for aligned, rows in results.groupby("aligned"):
        yield score(rows, split, f"time, {'aligned' if aligned else 'unaligned'} shapes", statistic="median")
    yield _by_shape(results, split, "1 - Spearman correlation within a shape", _disorder)
    yield _by_shape(results, split, "loss of the best of the top three", _loss)


def _disorder(forecast: "pd.Series[float]", measured: "pd.Series[float]") -> float:
    return 1 - float(np.nan_to_num(forecast.rank().corr(measured.rank())))


def _loss(forecast: "pd.Series[float]", measured: "pd.Series[float]") -> float:
    """How much slower than the fastest is the best that measuring only the favourites would find."""
    return float(measured[forecast.nsmallest(_TRIED).index].min() / measured.min() - 1)


def _by_shape(
    results: pd.DataFrame, split: str, subject: str, error: Callable[["pd.Series[float]", "pd.Series[float]"], float]
) -> Score:
    """The mean over shapes. A configuration with no forecast is ranked last."""

    def errors(column: str) -> "pd.Series[float]":
        return results.groupby(["gpu", *SHAPE]).apply(lambda rows: error(rows[column].fillna(np.inf), rows.measured))

    own, baselines = errors("forecast"), [column for column in results.columns if column.startswith("baseline:")]
    return Score(
        split=split,
        subject=subject,
        rows=len(own),
        statistic="mean",
        error=float(own.mean()),
        baselines={column.removeprefix("baseline:"): float(errors(column).mean()) for column in baselines},
        by_gpu={str(gpu): float(mean) for gpu, mean in own.groupby("gpu").mean().items()},
    )


def _with_peer(one: Score, peer_errors: Mapping[str, float]) -> Score:
    error = peer_errors.get(f"{one.split}: {one.subject}")
    return one if error is None else msgspec.structs.replace(one, baselines=one.baselines | {PEER: error})


def _tile_model_s(row: "pd.Series[float]") -> float:
    """SMs take tiles in turn. A tile takes as long as its products at the peak, or its operands' way from L2."""
    machine, rows, columns = _machine(row.gpu), row.BLOCK_SIZE_M, row.BLOCK_SIZE_N
    sms, depth = machine.target.sm_count, math.ceil(row.k / row.BLOCK_SIZE_K) * row.BLOCK_SIZE_K
    turns = math.ceil(math.ceil(row.m / rows) * math.ceil(row.n / columns) / sms)
    products_s = 2 * rows * columns * depth * sms / machine.gpu.peak_flops_per_s["fp16_tc"]
    loads_s = _HALF_BYTES * (rows + columns) * depth * sms / (machine.l2_sectors_per_cycle * SECTOR * machine.clock_hz)
    dram_s = _HALF_BYTES * (row.m * row.k + row.k * row.n + row.m * row.n) / machine.dram_bytes_per_s
    return float(LAUNCH_S + max(turns * max(products_s, loads_s), dram_s))


@cache
def _machine(gpu: str) -> Machine:
    return Machine.of(find_gpus(gpu)[0])
