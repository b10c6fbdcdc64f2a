"""What a run's operators should take for their shapes, as they are and in the layout that suits the GPU best."""

import json
import math
from typing import Any

import pandas as pd
from msgspec.structs import replace

from perfscope.analysis.shape_findings import Remedy
from perfscope.core.ops import ELEMENT_BYTES, Conv2d, Elementwise, Matmul, Op
from perfscope.core.ops.streaming import RowOp
from perfscope.models.forecaster import Forecaster
from perfscope.models.run_forecast import forecast_operators

_WIDE_LOAD_BYTES = 16


def expected_times(operators: pd.DataFrame, card: Forecaster) -> pd.DataFrame:
    """The table that `perfscope.analysis.shape_findings.Expect` describes, for these rows of an operators table."""
    remedied = pd.DataFrame([_remedied(row) for row in operators.to_dict("records")])
    forecasts = forecast_operators(pd.concat([operators, remedied], ignore_index=True), card)
    as_given, if_remedied = forecasts.iloc[: len(operators)], forecasts.iloc[len(operators) :]
    table = as_given[["time_s", "time_low_s", "time_high_s"]]
    return table.assign(remedy=remedied.remedy, remedied_s=if_remedied.time_s.to_numpy()).set_axis(operators.index)


def _remedied(operator: dict[Any, Any]) -> dict[Any, Any]:
    """The same row with each op in its best layout, and the ``remedy`` of the first op that this changes."""
    ops = [Op.from_dict(fields) for fields in json.loads(operator["ops"])]
    best_ops, remedies = zip(*map(_in_best_layout, ops), strict=True)
    padded = sum(op.flops for op in best_ops) / (sum(op.flops for op in ops) or 1.0)
    return operator | {
        "ops": json.dumps([op.to_dict() for op in best_ops]),
        "flops": operator["flops"] * padded,
        "remedy": next(filter(None, remedies), None),
    }


def _in_best_layout(op: Op) -> tuple[Op, Remedy | None]:
    if isinstance(op, Matmul) and min(op.m, op.n, op.k) > 1:  # no padding helps a product with a vector
        multiple = round(_WIDE_LOAD_BYTES / ELEMENT_BYTES[op.dtype])
        m, n, k = (math.ceil(size / multiple) * multiple for size in (op.m, op.n, op.k))
        aligned = replace(op, m=m, n=n, k=k, alignment=0)
        return aligned, None if aligned == op else "aligned"
    if isinstance(op, Conv2d) and not op.channels_last:
        return replace(op, channels_last=True), "channels last"
    if isinstance(op, Elementwise) and op.access in ("strided", "transposed"):
        return replace(op, access="contiguous", dimensions=1), "contiguous"
    if isinstance(op, RowOp) and op.access == "strided":
        return replace(op, access="contiguous"), "contiguous"
    return op, None
