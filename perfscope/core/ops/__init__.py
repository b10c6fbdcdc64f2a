"""Work described apart from hardware.

FLOPs count a multiply-add as two. Bytes are the least traffic that the work needs: each input read once and each
output written once. The formulas also hold for arrays of sizes, which is how `perfscope.core.op_table` uses them.

A kind of op is a class here, listed in `AnyOp`, and a `Family` in `perfscope.models.runtime` that forecasts it.
"""

from typing import get_args

from perfscope.core.ops.base import ELEMENT_BYTES, MAX_SIZE, Amount, Count, DType, Op, Size, Timing
from perfscope.core.ops.matrix import Attention, Conv2d, Matmul, MatrixOp, Moe
from perfscope.core.ops.others import Collective, Copy, Kernel
from perfscope.core.ops.streaming import (
    BatchNorm,
    Elementwise,
    GroupNorm,
    LayerNorm,
    Reduction,
    RmsNorm,
    RowOp,
    Softmax,
)

__all__ = [
    "ELEMENT_BYTES",
    "KINDS",
    "MAX_SIZE",
    "Amount",
    "AnyOp",
    "Attention",
    "BatchNorm",
    "Collective",
    "Conv2d",
    "Copy",
    "Count",
    "DType",
    "Elementwise",
    "GroupNorm",
    "Kernel",
    "LayerNorm",
    "Matmul",
    "MatrixOp",
    "Moe",
    "Op",
    "Reduction",
    "RmsNorm",
    "RowOp",
    "Size",
    "Softmax",
    "Timing",
]

AnyOp = (
    Matmul
    | Conv2d
    | Attention
    | Moe
    | Elementwise
    | Softmax
    | LayerNorm
    | RmsNorm
    | GroupNorm
    | BatchNorm
    | Reduction
    | Copy
    | Collective
    | Kernel
)
KINDS: dict[str, type[Op]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyOp)}
"""By the name that users write."""
