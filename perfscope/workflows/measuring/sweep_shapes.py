"""The operator shapes to measure on a GPU: like those of real networks, and evenly spread over the logarithm of time.

That spread reaches every regime that the models have a constant for: the launch floor, L2, DRAM, and full waves.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from perfscope.core.gpu import Gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Op
from perfscope.models.feasibility import missing_type
from perfscope.models.roofline import operator_times_s

_LONGEST_S = 0.01
_MEMORY_SHARE = 1 / 16
_DRAWS_PER_SHAPE = 12
_WIDTHS = (64, 128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 5120, 8192, 11008, 14336)


def _count(draw: random.Random, most: int) -> int:
    """Any size below 16; above, mostly multiples of 16."""
    size: int = round(most ** draw.random())
    return size if size < 16 or draw.random() < 0.2 else size // 16 * 16


def _matmul(draw: random.Random) -> dict[str, Any]:
    if draw.random() < 0.2:
        sides = {side: 2 ** draw.randint(6, 11) for side in "mnk"}
        return {"op": "matmul", "batch": 2 ** draw.randint(1, 8), **sides}
    return {"op": "matmul", "m": _count(draw, 32768), "n": draw.choice(_WIDTHS), "k": draw.choice(_WIDTHS)}


def _conv2d(draw: random.Random) -> dict[str, Any]:
    stage, taps = draw.randint(0, 4), draw.choice((1, 3, 3))
    pairs = {"size": 112 >> stage, "kernel": taps, "padding": taps // 2, "stride": draw.choice((1, 1, 2))}
    channels = {name: 32 << stage + draw.randint(0, 2) for name in ("in_channels", "out_channels")}
    return {"op": "conv2d", "batch": 2 ** draw.randint(0, 8), **channels, **{k: (v, v) for k, v in pairs.items()}}


def _attention(draw: random.Random) -> dict[str, Any]:
    length, heads = 2 ** draw.randint(6, 13), draw.choice((8, 16, 32))
    return {
        "op": "attention",
        "batch": 2 ** draw.randint(0, 6),
        "q_len": draw.choice((1, length, length)),
        "kv_len": length,
        "heads": heads,
        "head_dim": draw.choice((64, 128)),
        "causal": draw.random() < 0.7,
    }


def _elementwise(draw: random.Random) -> dict[str, Any]:
    return {"op": "elementwise", "elements": 1024 * _count(draw, 2**18), "inputs": draw.choice((1, 2, 2, 3))}


def _rows(draw: random.Random) -> dict[str, Any]:
    kind = draw.choice(("softmax", "layernorm", "reduction"))
    return {"op": kind, "rows": _count(draw, 2**17), "cols": draw.choice(_WIDTHS)}


_SETTINGS: tuple[tuple[Callable[[random.Random], dict[str, Any]], tuple[str, ...]], ...] = (
    (_matmul, ("half", "tf32", "fp32")),
    (_conv2d, ("half", "tf32")),
    (_attention, ("half",)),
    (_elementwise, ("half", "fp32")),
    (_rows, ("half", "fp32")),
)


def teaching_ops(gpu: Gpu, count: int) -> list[Op]:
    """``count`` shapes for each family and data type, the same on every call."""
    half = "fp16" if missing_type(gpu, "bf16_tc") else "bf16"
    names = {"half": half, "tf32": "fp32" if missing_type(gpu, "tf32_tc") else "tf32", "fp32": "fp32"}
    return [
        op
        for shape, dtypes in _SETTINGS
        for dtype in dict.fromkeys(names[name] for name in dtypes)
        for op in _spread(shape, dtype, gpu, count)
    ]


def _spread(shape: Callable[[random.Random], dict[str, Any]], dtype: str, gpu: Gpu, count: int) -> list[Op]:
    draw = random.Random(dtype)
    fields = (
        shape(draw) | {"dtype": dtype, "library": "pytorch", "timing": "loop"} for _ in range(_DRAWS_PER_SHAPE * count)
    )
    room = _MEMORY_SHARE * (gpu.memory_bytes or 2**33)
    pool = [op for op in dict.fromkeys(map(Op.from_dict, fields)) if op.dram_bytes <= room]
    log_s = np.log(operator_times_s(ops_table(pool), gpu))
    left = [int(index) for index in np.flatnonzero(log_s <= np.log(_LONGEST_S))]
    chosen = []
    for wanted in np.linspace(log_s[left].min(), log_s[left].max(), min(count, len(left))) if left else ():
        chosen.append(pool[left.pop(int(np.abs(log_s[left] - wanted).argmin()))])
    return chosen
