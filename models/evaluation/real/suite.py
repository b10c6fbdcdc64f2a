"""The suite ``real``: the shipped models on real programs, sealed ones first. Nothing is refitted for it."""

from collections.abc import Collection

import pandas as pd

from perfscope.models.evaluation.real.networks import MODES, forecast_networks
from perfscope.models.evaluation.real.recordings import missing_packages
from perfscope.models.evaluation.real.split import NETWORKS, TRACED_PROGRAMS, Part
from perfscope.models.evaluation.real.traces import TraceResult, forecast_trace, read_traces
from perfscope.models.evaluation.scores import DataRole, Score, score

_SPLITS: dict[Part, str] = {"sealed": "the programs", "development": "nothing"}
_DATA_ROLES: dict[Part, DataRole] = {"sealed": "shaped nothing", "development": "in view"}
_QUICK_PROGRAMS = ("qwen", "timesformer")
_QUICK_NETWORKS = ("resnet18", "vit_small_patch16_224")


def suite(quick: bool) -> list[Score]:
    """The quick form takes a few development programs, and no sealed one."""
    if quick:
        return _scores(_QUICK_PROGRAMS, _QUICK_NETWORKS, "development", modes=("eager",))
    return [row for part in _SPLITS for row in _scores(TRACED_PROGRAMS[part], NETWORKS[part], part)]


def omissions() -> list[str]:
    """What the suite must leave out on this machine, and how to get it."""
    if missing := missing_packages():
        return [f"The rows of timm's networks are left out. To add them, run: pip install {' '.join(missing)}"]
    return []


def trace_scores(results: list[TraceResult], part: Part) -> list[Score]:
    """Totals and operators over all the traces, and then each trace's total."""
    totals = pd.DataFrame([{"gpu": result.trace.gpu, **result.total} for result in results])
    operators = pd.concat([result.known_operators for result in results], ignore_index=True)
    worst = (totals.forecast / totals.measured - 1).abs().nlargest(1).index
    unknown_share = 1 - sum(result.known_share for result in results) / len(results)
    split, role = _SPLITS[part], _DATA_ROLES[part]
    return [
        score(totals, split, "a trace's total", data_role=role),
        score(totals.loc[worst], split, "the worst trace's total", data_role=role),
        score(operators, split, "an operator in a trace", statistic="median", data_role=role),
        Score(
            split=split,
            subject="share of kernel time with no forecast",
            data_role=role,
            rows=len(results),
            statistic="mean",
            error=unknown_share,
        ),
        *(
            score(totals.loc[[position]], split, _total_name(result), data_role=role)
            for position, result in enumerate(results)
        ),
    ]


def network_score(totals: pd.DataFrame, mode: str, part: Part) -> Score:
    return score(totals, _SPLITS[part], f"a timm network, {mode}", statistic="median", data_role=_DATA_ROLES[part])


def _total_name(result: TraceResult) -> str:
    return f"{result.trace.name}, {result.known_share:.0%} of its time"


def _scores(
    programs: Collection[str], networks: Collection[str], part: Part, modes: Collection[str] = MODES
) -> list[Score]:
    scores = trace_scores([forecast_trace(trace) for trace in read_traces(programs)], part)
    if not missing_packages():
        scores += [network_score(forecast_networks(networks, mode).totals, mode, part) for mode in modes]
    return scores
