"""What a run's activities did, as ops that the operator models can forecast."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from perfscope.analysis.launches import OPERATOR_WORK, computing_operators, in_families, kernel_launches
from perfscope.analysis.spans import Floats
from perfscope.collectors.operators.compiled import NAMESPACE as COMPILED
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Copy, DType, Elementwise, Kernel, MatrixOp, Op
from perfscope.core.run import Run
from perfscope.core.tables import LAUNCH_SHAPE
from perfscope.models.backward import WIDENING
from perfscope.models.forecaster import Forecaster, add_up, widened

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]
LIBRARY = "pytorch"
NO_JOB = -1
"""The job of an activity whose work is unknown."""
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
_BYTES_PER_STREAMED_ELEMENT = 8
"""One read and one write of fp32."""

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
    """How often each row runs in its job."""
    job: Rows
    """The job that each row is part of."""
    count: int

    @staticmethod
    def of(jobs: Sequence[Sequence[_Part]]) -> "Jobs":
        parts = [part for job in jobs for part in job]
        weights, flops, moved = np.array([part[1:] for part in parts], "float64").reshape(-1, 3).T
        table = ops_table([part.op for part in parts]).assign(flops=flops, dram_bytes=moved)
        job_of_part = np.repeat(np.arange(len(jobs)), [len(job) for job in jobs]).astype(int)
        return Jobs(table, weights, job_of_part, len(jobs))

    def forecast(self, forecaster: Forecaster) -> pd.DataFrame:
        """Time, power, energy and ``extrapolated`` of each job; NaN if it is unknown or cannot run."""
        table = self.ops.copy()
        # PyTorch runs a type that the card lacks on whatever pipe it has, if there is one.
        pipes = table.precision.map(forecaster.gpu.pipe)
        table.loc[pipes == "fp32", "dtype"] = table.dtype.where(table.precision == "fp32", "fp32")
        forecasts = forecaster.forecast(table.assign(precision=pipes)[pipes.notna()]).reindex(table.index)
        part_count = np.bincount(self.job, minlength=self.count)
        sums = add_up(forecasts, self.weights, self.job, self.count)
        sums = widened(sums, np.where(part_count > 1, WIDENING, 1.0))
        sums[part_count == 0] = np.nan
        return sums.assign(extrapolated=self.having(forecasts.extrapolated.eq(True)))

    def having(self, rows: "pd.Series[bool]") -> Mask:
        """Which jobs have any of these rows of ``ops``."""
        return np.bincount(self.job, rows.to_numpy(), self.count) > 0


@dataclass(frozen=True)
class RunWork:
    """The job that each of a run's activities does. The arrays have one entry for each activity."""

    jobs: Jobs
    job: Rows
    """Its number among ``jobs``, or `NO_JOB`."""
    execution: Rows
    """Activities with the same number did their job together, once: the kernels of one call of an operator."""
    counted: pd.DataFrame
    """The ``flops``, ``dram_bytes`` and ``precision`` of the activities that only counters describe."""
    opaque: Mask
    """Which activities are custom kernels of which only the bytes are known."""
    fused: Mask
    """Which activities are kernels whose fusion by torch.compile was estimated."""

    @staticmethod
    def of(run: Run) -> "RunWork":
        """Shapes say the most, since a library retiles them for each card. Next come counters, then bare work."""
        activities, operators = run.activities, run.operators
        operator = computing_operators(activities)
        jobs, job_of_operator = operator_jobs(operators)
        job = pick(job_of_operator, operator, NO_JOB)
        own_execution = len(operators) + np.arange(len(activities))
        execution = np.where(job == NO_JOB, own_execution, operator)

        has_shapes = pick(operators.ops.notna() & (operators.ops != "[]"), operator, False)
        counted = _counted_kernels(run, wanted=~has_shapes)
        for described, parts_of in ((counted, _counted_parts), (_moves(activities), _move_parts)):
            distinct, which = _distinct(described)
            job[described.index] = len(jobs) + which
            execution[described.index] = own_execution[described.index]
            jobs += map(parts_of, distinct)
        has_no_work = pick([not parts for parts in jobs], job, True)
        job[has_no_work] = NO_JOB

        names = operators.name.astype(str)
        only_bytes_known = operators.flops.isna() & operators.dram_bytes.notna()
        return RunWork(
            jobs=Jobs.of(jobs),
            job=job,
            execution=execution,
            counted=counted[["flops", "dram_bytes", "precision"]],
            opaque=pick(only_bytes_known & ~names.str.startswith("aten::"), operator, False),
            fused=pick(names.str.startswith(COMPILED), operator, False),
        )

    @property
    def is_known(self) -> Mask:
        return np.asarray(self.job != NO_JOB)

    def forecast(self, forecaster: Forecaster) -> pd.DataFrame:
        """The forecast of each activity's job."""
        rows = self.jobs.forecast(forecaster).reindex(self.job).reset_index(drop=True)
        rows.loc[self.opaque, ["time_low_s", "energy_low_j"]] /= _OPAQUE_FASTER
        rows.loc[self.opaque, ["time_high_s", "energy_high_j"]] *= _OPAQUE_SLOWER
        rows = widened(rows, np.where(self.fused, WIDENING, 1.0))
        return rows.assign(extrapolated=rows.extrapolated.eq(True))


def pick(values: ArrayLike, positions: ArrayLike, otherwise: float) -> NDArray[Any]:
    """The values at these positions, and ``otherwise`` where a position is -1, which stands for none."""
    with_default = np.append(np.asarray(values, np.asarray(otherwise).dtype), otherwise)
    return np.asarray(with_default[np.asarray(positions)])


def operator_jobs(operators: pd.DataFrame) -> tuple[list[list[_Part]], Rows]:
    """The distinct jobs of an operators table, and the one of each row. An unknown job has no parts."""
    distinct, which = _distinct(operators[list(OPERATOR_WORK)])
    return [_operator_parts(row) for row in distinct], which


def _distinct(table: pd.DataFrame) -> tuple[list[dict[Any, Any]], Rows]:
    """The table's distinct rows, and which of them each row is."""
    which = table.groupby(list(table.columns), dropna=False, observed=True, sort=False).ngroup().to_numpy()
    first_rows = np.unique(which, return_index=True)[1]
    return table.iloc[first_rows].to_dict("records"), np.asarray(which, "int64")


def _moves(activities: pd.DataFrame) -> pd.DataFrame:
    """The copies and memsets, with the bytes of one launch."""
    moves = activities[activities.kind != "kernel"]
    return moves[["kind", "name"]].assign(bytes=moves.bytes / moves.launches)


def _counted_kernels(run: Run, wanted: Mask) -> pd.DataFrame:
    """Those of the wanted kernels whose FLOPs and bytes were both counted, with the work and size of one launch."""
    if run.counters.empty:
        return pd.DataFrame(columns=["flops", "dram_bytes", "precision"], index=pd.Index([], dtype="int64"))
    launches = kernel_launches(run)
    chosen = launches.flops_counted & launches.bytes_counted & ~in_families(launches.name, "communication")
    launches = launches[chosen & wanted[launches.index]]
    shape = run.activities.loc[launches.index, list(LAUNCH_SHAPE)].astype("float64").fillna(0)
    blocks, threads = shape.iloc[:, :3].prod(axis=1), shape.iloc[:, 3:].prod(axis=1)
    each = launches[["flops", "dram_bytes"]].div(launches.launches, axis=0)
    return each.assign(precision=launches.precision, blocks=blocks, threads=threads)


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
            stream = Elementwise(
                elements=max(round(moved / _BYTES_PER_STREAMED_ELEMENT), 1), dtype="fp32", library=LIBRARY
            )
            return [_Part(stream, 1.0, flops, moved)]
        return [_Part(Kernel(work_flops=flops, bytes=moved, dtype=dtype), 1.0, flops, moved)]
    # A matrix op's tiles fix its work, so more FLOPs than it has (a backward pass) mean running it more times.
    own_flops, own_bytes = sum(op.flops for op in ops) or 1.0, sum(op.dram_bytes for op in ops)
    weight = (flops / own_flops or 1.0) if isinstance(ops[0], MatrixOp) else 1.0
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
    # A memset only writes, so it is as much traffic as a copy of half its size.
    copied_bytes = move["bytes"] / 2 if move["kind"] == "memset" else move["bytes"]
    name, size = str(move["name"]), max(round(copied_bytes), 1)
    op = Copy(bytes=size, direction="to_device" if "HtoD" in name else "to_host" if "DtoH" in name else "device")
    return [_Part(op, 1.0, 0.0, op.dram_bytes)]
