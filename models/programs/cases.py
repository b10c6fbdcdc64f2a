"""Published measurements of whole programs, as runs."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from perfscope.core.op_table import ops_table
from perfscope.core.ops import Op
from perfscope.core.run import Run, RunInfo
from perfscope.core.tables import make_table
from perfscope.datasets import gpu_of, load_table, splits
from perfscope.models.forecaster import Forecaster
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.programs.transfer import transfer
from perfscope.models.programs.work import RunWork
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.training import training_pool

TEST_GPUS = ("h100-sxm", "l4", "a100-pcie-80gb")
HELD_OUT = (*TEST_GPUS, *splits.gpus_of_architecture("Hopper"), "a100-sxm4-80gb", "mi210")
"""The test cards with their twins, and the card that stands for an MI250's die."""
_LONG_S = 1e-3
_FAMILIES_USED = ("matmul", "elementwise", "rows")


def operator_rows(rows_per_setting: int, families: Collection[str] = _FAMILIES_USED) -> pd.DataFrame:
    """What the operator models that these programs need can learn from, without the `HELD_OUT` cards."""
    pool = pd.concat(training_pool(family, rows_per_setting) for family in FAMILIES if family.name in families)
    return pool[~pool.gpu.isin(HELD_OUT)].reset_index(drop=True)


def virtual_runs() -> dict[str, Run]:
    """NeuSight's graphs by name, as a virtual profile would record them."""
    return {str(graph): _virtual(rows) for graph, rows in load_table("neusight", "kernels").groupby("graph")}


def node_runs() -> dict[tuple[str, str], Run]:
    """By graph and card: one launch for each pass of each node, with its measured time. Layers repeat."""
    kernels, runs = load_table("neusight", "kernels"), {}
    kernels = kernels[~kernels.graph.str.startswith("switch")]
    keys = ["graph", "node", "backward"]
    # Kernels of one pass are neighbours, and the next layer's pass of that node begins anew.
    kernels["call"] = kernels[keys].ne(kernels[keys].shift()).any(axis=1).cumsum()
    calls = kernels.groupby(["call", *keys]).kernel.agg(tuple).reset_index()
    for (graph, gpu), rows in calls.merge(load_table("neusight", "nodes"), on=keys).groupby(["graph", "gpu"]):
        activities = {"name": rows.node, "time_s": rows.time_s, "operator": np.arange(len(rows))}
        runs[str(graph), str(gpu)] = Run(
            activities=make_table("activities", activities), operators=_operators(rows.kernel)
        )
    return runs


def _virtual(kernels: pd.DataFrame) -> Run:
    copied = kernels.kernel.str.contains("to_host").to_numpy()
    activities = {
        "kind": np.where(copied, "copy", "kernel"),
        "name": np.where(copied, "Memcpy DtoH", kernels.node),
        "bytes": np.where(copied, 4, np.nan),
        "operator": np.arange(len(kernels)),
    }
    return Run(
        info=RunInfo(origin="predicted", collectors=("virtual",)),
        activities=make_table("activities", activities),
        operators=_operators(kernels.kernel.map(lambda op: (op,))),
    )


def _operators(calls: "pd.Series[Any]") -> pd.DataFrame:
    """One row for each call, from the JSON of its ops."""
    which, distinct = pd.factorize(calls)
    ops = ops_table([Op.from_dict(json.loads(op)) for call in distinct for op in call])
    call = np.repeat(np.arange(len(distinct)), [len(call) for call in distinct])
    columns = {key: np.bincount(call, ops[key])[which] for key in ("flops", "dram_bytes")}
    described = np.array([f"[{','.join(call)}]" for call in distinct], object)[which]
    return make_table("operators", {"ops": described, "precision": "fp32", **columns})


def pairs_of(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each measurement as ``source_s`` on the card ``source``, beside each of the same thing on another ``gpu``."""
    times = rows.groupby([*keys, "gpu"], dropna=False).time_s.median().reset_index()
    pairs = times.rename(columns={"gpu": "source", "time_s": "source_s"}).merge(times, on=keys)
    return pairs[pairs.source != pairs.gpu].rename(columns={"time_s": "measured"}).reset_index(drop=True)


def problem_pairs() -> pd.DataFrame:
    """KernelBench's long problems of a few kernels each. The others' times are largely the host's."""
    problems = load_table("kernelbench", "problems")
    pairs = pairs_of(problems[problems.problem.str.startswith(("level1", "level2"))], ["problem"])
    return pairs[np.minimum(pairs.source_s, pairs.measured) > _LONG_S]


def moved_blind(pairs: pd.DataFrame, runtime: RuntimeModel, model: ProgramModel) -> pd.DataFrame:
    """The pairs with a ``forecast``, ``low`` and ``high`` that know nothing of the work but its time on the source."""
    parts = []
    for cards, rows in pairs.groupby(["source", "gpu"]):
        run = Run(activities=make_table("activities", {"name": "unknown", "time_s": rows.source_s}))
        source, target = (Forecaster(gpu_of(str(card)), runtime=runtime) for card in cards)
        moved = transfer(run.activities, RunWork.of(run), source, target, model)
        time_s, factor = moved.time_s.to_numpy(), np.exp(moved.margin.to_numpy())
        parts.append(rows.assign(forecast=time_s, low=time_s / factor, high=time_s * factor))
    return pd.concat(parts)
