"""What a run's activities did, as ops that the operator models can forecast."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.launches import in_families, kernel_launches
from perfscope.analysis.spans import Floats
from perfscope.collectors.operators.compiled import NAMESPACE as COMPILED
from perfscope.core.estimate import Estimate
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Attention, Conv2d, Copy, DType, Elementwise, Kernel, Matmul, Moe, Op
from perfscope.core.run import Run
from perfscope.core.tables import LAUNCH_SHAPE
from perfscope.models.backward import WIDENING
from perfscope.models.forecaster import Forecaster, add_up, widened

Rows = NDArray[np.int64]
LIBRARY = "pytorch"
_DTYPE_OF_PIPE: dict[str, DType] = {
    "fp64": "fp64",
    "fp64_tc": "fp64",
    "tf32_tc": "tf32",
    "fp16_tc": "fp16",
    "bf16_tc": "bf16",
    "fp8_tc": "fp8",
    "int8_tc": "int8",
    "fp4_tc": "fp4",
}
_STREAMING_FLOPS_PER_BYTE = 4
"""A framework's own operator with less arithmetic than this streams its tensors, as an elementwise one does."""

_OPAQUE_FASTER, _OPAQUE_SLOWER = 2.0, 8.0
"""How much further the interval of a custom kernel known only by its tensors reaches. It may touch a part of them, or
be bound by arithmetic. These are judgements, not fits."""


class _Part(NamedTuple):
    """One forward op of a job, with its share of the job's exact work."""

    op: Op
    weight: float
    flops: float
    dram_bytes: float


@dataclass(frozen=True)
class Jobs:
    """Distinct pieces of work: operators, copies or counted kernels. Each is the sum of some rows of ``ops``."""

    ops: pd.DataFrame
    weights: Floats
    job: Rows
    count: int

    @staticmethod
    def of(jobs: Sequence[Sequence[_Part]]) -> "Jobs":
        parts = [part for job in jobs for part in job]
        weights, flops, moved = np.array([part[1:] for part in parts], "float64").reshape(-1, 3).T
        table = ops_table([part.op for part in parts]).assign(flops=flops, dram_bytes=moved)
        return Jobs(table, weights, np.repeat(np.arange(len(jobs)), [len(job) for job in jobs]).astype(int), len(jobs))

    def forecast(self, forecaster: Forecaster) -> pd.DataFrame:
        """Time, power, energy and ``extrapolated`` of each job; NaN if it is unknown or cannot run."""
        table = self.ops.copy()
        # PyTorch runs a type that the card lacks on whatever pipe it has, if there is one.
        pipes = table.precision.map(forecaster.gpu.pipe)
        table.loc[pipes == "fp32", "dtype"] = table.dtype.where(table.precision == "fp32", "fp32")
        forecasts = forecaster.forecast(table.assign(precision=pipes)[pipes.notna()]).reindex(table.index)
        sizes = np.bincount(self.job, minlength=self.count)
        sums = widened(add_up(forecasts, self.weights, self.job, self.count), np.where(sizes > 1, WIDENING, 1.0))
        sums[sizes == 0] = np.nan
        return sums.assign(extrapolated=np.bincount(self.job, forecasts.extrapolated.eq(True), self.count) > 0)

    def having(self, rows: "pd.Series[bool]") -> NDArray[np.bool_]:
        """Which jobs have any of these rows of ``ops``. One more entry, False, answers for job -1."""
        return np.bincount(self.job, rows.to_numpy(), self.count + 1) > 0


@dataclass(frozen=True)
class Work:
    jobs: Jobs
    job: Rows
    """For each activity; -1 if its work is unknown."""
    kind: Rows
    """Its job or, if it has none, a number for its name."""
    execution: Rows
    """Activities with the same number did their job together, once: the kernels of one call of an operator."""
    counted: pd.DataFrame
    """The ``flops``, ``dram_bytes`` and ``precision`` of the activities that only counters describe."""
    opaque: NDArray[np.bool_]
    """Which activities are custom kernels of which only the bytes are known."""
    fused: NDArray[np.bool_]
    """Which activities are kernels whose fusion by torch.compile was estimated."""

    @staticmethod
    def of(run: Run) -> "Work":
        """Shapes say the most, since a library retiles them for each card. Next come counters, then bare work."""
        activities = run.activities
        is_kernel = (activities.kind == "kernel").to_numpy()
        operator = activities.operator.to_numpy("int64", na_value=-1)
        operator = np.where(is_kernel & ~in_families(activities.name, "communication"), operator, -1)
        jobs, of_operator = operator_jobs(run.operators)
        job = np.append(of_operator, -1)[operator]
        execution = np.where(job >= 0, operator, len(run.operators) + np.arange(len(activities)))

        shaped = np.append(run.operators.ops.notna() & (run.operators.ops != "[]"), False)[operator]
        counted = _counted(run, ~shaped)
        moves = activities.loc[~is_kernel, ["kind", "name", "bytes"]]
        moves["bytes"] /= activities.launches[~is_kernel]
        for table, parts in ((counted, _counted_parts), (moves, _move_parts)):
            firsts, distinct = _distinct(table)
            job[table.index], execution[table.index] = len(jobs) + distinct, len(run.operators) + table.index
            jobs += map(parts, firsts)
        job[np.array([not parts for parts in jobs] + [True])[job]] = -1
        kind = np.where(job >= 0, job, len(jobs) + 1 + activities.name.cat.codes.to_numpy("int64"))
        is_custom = ~run.operators.name.astype(str).str.startswith("aten::")
        opaque = np.append(is_custom & run.operators.flops.isna() & run.operators.dram_bytes.notna(), False)[operator]
        fused = np.append(run.operators.name.astype(str).str.startswith(COMPILED), False)[operator]
        return Work(Jobs.of(jobs), job, kind, execution, counted[["flops", "dram_bytes", "precision"]], opaque, fused)

    def forecast(self, forecaster: Forecaster) -> pd.DataFrame:
        """The forecast of each activity's job."""
        rows = self.jobs.forecast(forecaster).reindex(self.job).reset_index(drop=True)
        rows.loc[self.opaque, ["time_low_s", "energy_low_j"]] /= _OPAQUE_FASTER
        rows.loc[self.opaque, ["time_high_s", "energy_high_j"]] *= _OPAQUE_SLOWER
        rows = widened(rows, np.where(self.fused, WIDENING, 1.0))
        return rows.assign(extrapolated=rows.extrapolated.eq(True))

    def total(self, forecasts: pd.DataFrame, shared: float) -> Estimate:
        """The summed time of some activities. Those of one kind err together, and other kinds share part of that."""
        time_s = np.nan_to_num(forecasts.time_s.to_numpy())
        if not (total_s := float(time_s.sum())):
            return Estimate(0.0, 0.0, 0.0)

        def factor(end: str) -> float:
            margins = np.log((forecasts[end] / forecasts.time_s).fillna(1).to_numpy())
            parts = np.bincount(self.kind[forecasts.index], np.abs(margins) * time_s) / total_s
            return float(np.exp(np.sqrt(shared * parts.sum() ** 2 + (1 - shared) * parts @ parts)))

        return Estimate(total_s, total_s / factor("time_low_s"), total_s * factor("time_high_s"))


def operator_jobs(operators: pd.DataFrame) -> tuple[list[list[_Part]], Rows]:
    """The distinct jobs of an operators table, and the one of each row. An unknown job has no parts."""
    firsts, distinct = _distinct(operators[["ops", "flops", "dram_bytes", "precision"]])
    return [_operator_parts(row) for row in firsts], distinct


def _distinct(table: pd.DataFrame) -> tuple[list[dict[Any, Any]], Rows]:
    distinct = table.groupby(list(table.columns), dropna=False, observed=True, sort=False).ngroup().to_numpy()
    return table.iloc[np.unique(distinct, return_index=True)[1]].to_dict("records"), np.asarray(distinct, "int64")


def _counted(run: Run, wanted: NDArray[np.bool_]) -> pd.DataFrame:
    if run.counters.empty:
        return pd.DataFrame(columns=["flops", "dram_bytes", "precision"], index=pd.Index([], dtype="int64"))
    launches = kernel_launches(run)
    chosen = launches.flops_counted & launches.bytes_counted & ~in_families(launches.name, "communication")
    launches = launches[chosen & wanted[launches.index]]
    shape = run.activities.loc[launches.index, list(LAUNCH_SHAPE)].astype("float64").fillna(0)
    return (
        launches[["flops", "dram_bytes"]]
        .div(launches.launches, axis=0)
        .assign(
            precision=launches.precision, blocks=shape.iloc[:, :3].prod(axis=1), threads=shape.iloc[:, 3:].prod(axis=1)
        )
    )


def _operator_parts(operator: dict[Any, Any]) -> list[_Part]:
    flops, moved = float(np.nan_to_num(operator["flops"])), operator["dram_bytes"]
    if np.isnan(moved):
        return []
    moved = max(moved, 1.0)
    described = json.loads(operator["ops"]) if isinstance(operator["ops"], str) else []
    ops = [Op.from_dict({**fields, "library": LIBRARY}) for fields in described]
    if not ops:
        dtype = _DTYPE_OF_PIPE.get(operator["precision"], "fp32")
        if flops <= _STREAMING_FLOPS_PER_BYTE * moved and dtype == "fp32":
            stream = Elementwise(elements=max(round(moved / 8), 1), dtype="fp32", library=LIBRARY)
            return [_Part(stream, 1.0, flops, moved)]
        return [_Part(Kernel(work_flops=flops, bytes=moved, dtype=dtype), 1.0, flops, moved)]
    # A matrix op's tiles fix its work, so more FLOPs than it has (a backward pass) mean running it more times.
    own_flops, own_bytes = sum(op.flops for op in ops) or 1.0, sum(op.dram_bytes for op in ops)
    weight = (flops / own_flops or 1.0) if isinstance(ops[0], Matmul | Conv2d | Attention | Moe) else 1.0
    return [
        _Part(op, weight, op.flops * flops / own_flops / weight, op.dram_bytes * moved / own_bytes / weight)
        for op in ops
    ]


def _counted_parts(kernel: dict[Any, Any]) -> list[_Part]:
    flops, moved, dtype = kernel["flops"], kernel["dram_bytes"], _DTYPE_OF_PIPE.get(kernel["precision"], "fp32")
    blocks, threads = int(kernel["blocks"]), int(kernel["threads"])
    return [
        _Part(Kernel(work_flops=flops, bytes=moved, dtype=dtype, blocks=blocks, threads=threads), 1.0, flops, moved)
    ]


def _move_parts(move: dict[Any, Any]) -> list[_Part]:
    if not move["bytes"] >= 0:
        return []
    name, size = str(move["name"]), max(round(move["bytes"] / (1 + (move["kind"] == "memset"))), 1)
    op = Copy(bytes=size, direction="to_device" if "HtoD" in name else "to_host" if "DtoH" in name else "device")
    return [_Part(op, 1.0, 0.0, op.dram_bytes)]
