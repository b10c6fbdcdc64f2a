"""The suite ``real``: the shipped models on real programs, sealed ones first. Nothing is refitted for it."""

from collections.abc import Collection

import pandas as pd

from perfscope.models.evaluation.real.networks import MODES, forecast_networks
from perfscope.models.evaluation.real.recordings import missing_packages
from perfscope.models.evaluation.real.split import NETWORKS, TRACED_PROGRAMS, Part
from perfscope.models.evaluation.real.traces import TraceResult, forecast_trace, read_traces
from perfscope.models.evaluation.scores import Score, score

_SPLITS: dict[Part, str] = {"sealed": "sealed programs", "development": "nothing: development programs"}
"""What each part's rows hold out."""
_QUICK_PROGRAMS = ("qwen", "timesformer")
_QUICK_NETWORKS = ("resnet18", "vit_small_patch16_224")

_MEAN_TOTAL_TARGET, _WORST_TOTAL_TARGET, _WIDTH_TARGET = 0.12, 0.25, 1.8
_TRACE_COVERAGE_TARGET = (0.85, 1.0)
_NETWORK_TARGETS = {"eager": (0.10, 0.85), "compiled": (0.15, 0.80)}
"""The most median error, and the least coverage."""


def suite(quick: bool) -> list[Score]:
    """The quick form takes a few development programs, and no sealed one."""
    if quick:
        return _scores(_QUICK_PROGRAMS, _QUICK_NETWORKS, _SPLITS["development"], modes=("eager",))
    return [row for part, split in _SPLITS.items() for row in _scores(TRACED_PROGRAMS[part], NETWORKS[part], split)]


def omissions() -> list[str]:
    """What the suite must leave out on this machine, and how to get it."""
    if missing := missing_packages():
        return [f"The rows of timm's networks are left out. To add them, run: pip install {' '.join(missing)}"]
    return []


def trace_scores(results: list[TraceResult], split: str) -> list[Score]:
    """Totals and operators over all the traces, and then each trace's total."""
    totals = pd.DataFrame([{"gpu": result.trace.gpu, **result.total} for result in results])
    operators = pd.concat([result.known_operators for result in results], ignore_index=True)
    worst = (totals.forecast / totals.measured - 1).abs().nlargest(1).index

    def pooled(rows: pd.DataFrame, subject: str, target: float | None) -> Score:
        return score(
            rows,
            split,
            subject,
            statistic="mean" if target else "median",
            target=target,
            coverage_target=_TRACE_COVERAGE_TARGET,
            width_target=_WIDTH_TARGET,
        )

    def single(rows: pd.DataFrame, subject: str) -> Score:
        return score(rows, split, subject, target=_WORST_TOTAL_TARGET, coverage_target=None)

    unknown_share = 1 - sum(result.known_share for result in results) / len(results)
    return [
        pooled(totals, "traces' totals", _MEAN_TOTAL_TARGET),
        single(totals.loc[worst], "the worst trace's total"),
        pooled(operators, "traces' operators", target=None),
        Score(
            split=split, subject="kernel time of unknown work", rows=len(results), statistic="mean", error=unknown_share
        ),
        *(
            single(totals.loc[[position]], f"{result.trace.name}, {result.known_share:.0%} known")
            for position, result in enumerate(results)
        ),
    ]


def network_score(totals: pd.DataFrame, mode: str, split: str) -> Score:
    target, least_coverage = _NETWORK_TARGETS[mode]
    subject = f"timm networks, {mode}"
    return score(totals, split, subject, statistic="median", target=target, coverage_target=(least_coverage, 1.0))


def _scores(
    programs: Collection[str], networks: Collection[str], split: str, modes: Collection[str] = MODES
) -> list[Score]:
    scores = trace_scores([forecast_trace(trace) for trace in read_traces(programs)], split)
    if not missing_packages():
        scores += [network_score(forecast_networks(networks, mode).totals, mode, split) for mode in modes]
    return scores
