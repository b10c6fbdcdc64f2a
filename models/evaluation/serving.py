"""LLM serving on unseen GPUs, unseen models and unseen laboratories."""

from collections.abc import Iterator, Sequence

import pandas as pd
from scipy.stats import kendalltau

from perfscope.datasets import gpu_of
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.evaluation.serving_baselines import latency_baselines, power_baselines, terms_of
from perfscope.models.evaluation.serving_folds import ServingFolds

GPU, MODEL, LABORATORY = "unseen GPU", "unseen model", "unseen laboratory"
PIPEWEAVES_UNSEEN = ("h100-sxm", "h200-sxm", "l40", "rtx-a6000", "rtx-pro-6000-server")
GPU_FOLDS = (
    (*PIPEWEAVES_UNSEEN, "h100-pcie"),
    (
        *("a100-sxm4-80gb", "a100-sxm4-40gb", "a100-pcie-80gb", "a100-pcie-40gb"),
        *("a40", "b200", "h20", "h800-sxm", "l20", "rtx-6000-ada"),
    ),
)
"""Between them they hold every GPU of the runs, with its other packagings. Each has one of each leaderboard's two."""
_MODEL_FOLDS = 8
_TARGETS = {
    ("mlenergy-v3", "median_itl_s"): {MODEL: 0.12, GPU: 0.15},
    ("mlenergy-v3", "power_w"): {MODEL: 0.09, GPU: 0.10},
    ("mlenergy-v2", "reported_itl_s"): {MODEL: 0.075, GPU: 0.085},
    ("mlenergy-v2", "power_w"): {MODEL: 0.08, GPU: 0.08},
}
_REHEARSED = (("pipeweave", "time_s"), ("mlenergy-v3", "median_itl_s"), ("mlenergy-v3", "power_w"))
_NAMES = {"mlenergy-v3": "ML.ENERGY v3", "mlenergy-v2": "ML.ENERGY v2", "pipeweave": "PipeWeave"}
_WHAT = {
    "power_w": "power",
    "time_s": "time",
    "median_itl_s": "inter-token latency",
    "reported_itl_s": "inter-token latency",
}
Masks = Sequence["pd.Series[bool]"]


def suite(quick: bool) -> list[Score]:
    """The quick form holds out only the first fold of GPUs."""
    folds = ServingFolds.load(quick)
    runs, gpu_folds = folds.runs, GPU_FOLDS[:1] if quick else GPU_FOLDS
    masks = [runs.gpu.isin(gpus) for gpus in gpu_folds]
    by_gpu = pd.concat([folds.forecasts(folds.passes_without_gpus(gpus), runs.gpu.isin(gpus)) for gpus in gpu_folds])
    scores = [*_pipeweave(runs, by_gpu), *_leaderboards(runs, by_gpu, masks, GPU)]
    if quick:
        return scores
    passes, families = folds.passes_without_models(), sorted(runs.family.unique())
    # The families are dealt out in turn. GroupKFold would deal them by size, and so move them whenever runs are added.
    masks = [runs.family.isin(families[fold::_MODEL_FOLDS]) for fold in range(_MODEL_FOLDS)]
    scores += _leaderboards(runs, pd.concat([folds.forecasts(passes, mask) for mask in masks]), masks, MODEL)
    for source, figure in _REHEARSED:
        table = _results(runs, folds.forecasts(passes, runs.source == source), source, figure)
        subject, target = f"{_NAMES[source]}: {_WHAT[figure]}", 0.10 if figure == "power_w" else 0.085
        scores.append(
            score(
                table,
                LABORATORY,
                subject,
                statistic="median",
                target=target,
                coverage_target=(0.8, 1),
                width_target=1.8,
            )
        )
    return scores


def _results(runs: pd.DataFrame, forecasts: pd.DataFrame, source: str, figure: str) -> pd.DataFrame:
    """The table that `score` takes. A refused run has no forecast."""
    rows = runs[(runs.source == source) & (runs.engine != "pytorch") & runs.index.isin(forecasts.index)]
    return rows.assign(measured=rows[figure]).join(forecasts[figure])


def _pipeweave(runs: pd.DataFrame, forecasts: pd.DataFrame) -> Iterator[Score]:
    table = _results(runs, forecasts, "pipeweave", "time_s")
    table = table.assign(**{"baseline:PipeWeave": table.publishers_forecast_s})
    yield score(table[table.gpu.isin(PIPEWEAVES_UNSEEN)], GPU, "PipeWeave's 16 runs: time", target=0.087)
    table = table.assign(by_bandwidth=[1 / (gpu_of(gpu).dram_bytes_per_s or 1) for gpu in table.gpu])
    groups = [rows for _, rows in table.groupby(["model", "task", "tensor_parallel"]) if len(rows) >= 3]

    def discord(column: str) -> float:
        return 1 - sum(float(kendalltau(rows[column], rows.measured).statistic) for rows in groups) / len(groups)

    yield Score(
        split=GPU,
        subject="PipeWeave: order of GPUs, as 1 - Kendall tau",
        rows=sum(map(len, groups)),
        statistic="mean",
        error=discord("forecast"),
        target=0.15,
        baselines={"bandwidth alone": discord("by_bandwidth"), "PipeWeave": discord("publishers_forecast_s")},
    )


def _leaderboards(runs: pd.DataFrame, forecasts: pd.DataFrame, masks: Masks, split: str) -> Iterator[Score]:
    for (source, figure), targets in _TARGETS.items():
        table = _results(runs, forecasts, source, figure)
        table = table.join(_baselines(runs[(runs.source == source) & (runs.engine != "pytorch")], figure, masks))
        subject = f"{_NAMES[source]}: {_WHAT[figure]}"
        yield score(table, split, subject, statistic="median", target=targets[split])
        if table.host_limited.any():
            yield score(
                table[~table.host_limited],
                split,
                f"{subject}, less host-limited runs",
                statistic="median",
                coverage_target=None,
            )


def _baselines(runs: pd.DataFrame, figure: str, masks: Masks) -> pd.DataFrame:
    terms, methods = terms_of(runs), power_baselines if figure == "power_w" else latency_baselines
    tables = []
    for mask in masks:
        if (tested := mask[runs.index]).any():
            found = methods(terms[~tested], runs[figure][~tested], terms[tested])
            tables.append(pd.DataFrame(found, runs.index[tested]))
    return pd.concat(tables).add_prefix("baseline:")
