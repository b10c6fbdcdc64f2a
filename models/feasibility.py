"""Which ops cannot run on a GPU at all."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.units import quantity
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import footprint_bytes

# Libraries run these on the ordinary units when a card has no tensor cores for them.
_ALWAYS_THERE = ("fp64_tc", "fp16_tc")


def infeasible_reasons(ops: pd.DataFrame, gpu: Gpu) -> NDArray[np.object_]:
    """For each row of an op table, why it cannot run, or ``None``."""
    reasons = np.full(len(ops), None, object)
    if gpu.memory_bytes:
        needed = footprint_bytes(ops)
        for row in np.flatnonzero(needed > gpu.memory_bytes):
            reasons[row] = f"It needs {quantity(needed[row], 'B')}, and {gpu.id} has {quantity(gpu.memory_bytes, 'B')}."
    for precision in pd.unique(ops.precision):
        if reason := missing_type(gpu, precision):
            reasons[ops.precision == precision] = reason
    return reasons


def missing_type(gpu: Gpu, precision: str) -> str | None:
    """Only arithmetic needs support: any card can stream narrow types through memory."""
    if gpu.pipe(precision) == precision or (precision in _ALWAYS_THERE and gpu.pipe(precision)):
        return None
    dtype = precision.removesuffix("_tc")
    if gpu.source != "catalogue" and gpu.pipe(precision) is None:
        return f"The specification of {gpu.id} gives no {dtype} peak. Add one if the card has it."
    instead = {"tf32": " Use fp32.", "bf16": " Use fp16."}.get(dtype, "")
    return f"{gpu.id} has no {dtype} arithmetic.{instead}"
