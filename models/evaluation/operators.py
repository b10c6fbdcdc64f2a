"""The operators that have no target: MoE, elementwise ops, softmax, norms, collectives and unknown kernels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfscope import datasets
from perfscope.core.op_table import table_from_columns
from perfscope.datasets import splits
from perfscope.models.evaluation.folds import GPU, SHAPE, Folds, pool_of, results
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.elementwise import ElementwiseFamily
from perfscope.models.runtime.families.moe import MoeFamily
from perfscope.models.runtime.families.rows import RowFamily
from perfscope.models.runtime.families.transfers import CollectiveFamily

_SERVER_FOLDS = (("a100-sxm4-80gb",), ("h100-sxm", *splits.gpus_of_architecture("Hopper")), ("l40s",))
"""The cards that each fold leaves out. It is tested on the first."""
_OLDER_FOLDS = (("t4",), ("a100-pcie-40gb", "a100-pcie-80gb"), ("v100-pcie-32gb",))
"""Three folds keep the suite short. Each holds out a card with its near twins, and tests on the first."""


def suite(quick: bool) -> list[Score]:
    families = (MoeFamily(), ElementwiseFamily(), RowFamily(), CollectiveFamily())
    moe, elementwise, rows, collectives = (pool_of(family, quick) for family in families)
    swept = rows[rows.source == "neusight"]
    serving = moe[(moe.library == "vllm") & (moe.dtype == "bf16")]
    row_subjects = {f"FP32 {op}": swept[swept.op == op] for op in ("softmax", "layernorm")}
    return [
        *_scores(Folds(moe, {"bf16 MoE": serving}, quick), _SERVER_FOLDS),
        *_scores(Folds(elementwise, {"FP32 elementwise": splits.benchmark_rows("elementwise")}, quick), _OLDER_FOLDS),
        *_scores(Folds(rows, row_subjects, quick), _OLDER_FOLDS),
        *_scores(Folds(collectives, {"collectives": collectives}, quick), _SERVER_FOLDS),
        _unknown_kernels(),
    ]


def _scores(folds: Folds, held_out: Sequence[Sequence[str]]) -> list[Score]:
    gpus = pd.concat([folds.unseen_family(alike, alike[0]) for alike in held_out[: 1 if folds.quick else None]])
    tables = {SHAPE: folds.unseen_shape(), GPU: gpus[~gpus.calibrated]}
    return [
        score(table[table.subject == subject], split, subject, average_gpus=split == GPU, coverage_target=None)
        for subject in folds.subjects
        for split, table in tables.items()
    ]


def _unknown_kernels() -> Score:
    """nv-dvfs's kernels, each at its fastest memory clock and the core clock nearest the card's boost."""
    sweep = datasets.load_table("nv-dvfs", "sweep")
    boost_hz = sweep.gpu.map(lambda name: datasets.gpu_of(name).boost_clock_hz)
    ranked = sweep.assign(nearness=-(sweep.clock_hz - boost_hz).abs()).sort_values(["memory_clock_hz", "nearness"])
    kernels = ranked.groupby(["gpu", "program"]).tail(1)
    wide = (kernels.flops_fp64 > kernels.flops_fp32).to_numpy()
    columns = {
        "op": "kernel",
        "dtype": np.where(wide, "fp64", "fp32"),
        "work_flops": np.where(wide, kernels.flops_fp64, kernels.flops_fp32),
        "bytes": kernels.dram_bytes,
    }
    measured: pd.DataFrame = table_from_columns(columns, len(kernels)).set_index(kernels.index)
    table = results(RuntimeModel({}), measured.join(kernels[["gpu", "time_s"]]))
    return score(table, "unseen source", "other kernels", statistic="median", coverage_target=None)
