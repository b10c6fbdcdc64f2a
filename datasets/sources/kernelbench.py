"""KernelBench's level 1 in eager PyTorch, where a problem is exactly one op.

The timings belong to the problems as they were at the pinned commit; later ones are larger under the same names.
"""

import json
import math
from typing import Any

import pandas as pd
from msgspec.structs import replace

from perfscope.core.op_table import ops_table
from perfscope.core.ops import Conv2d, Elementwise, LayerNorm, Matmul, Op, Reduction, Softmax
from perfscope.core.ops.matrix import Layout
from perfscope.datasets.schema import compact_ops
from perfscope.datasets.sources.converter import Converted, Files, gpu_ids


def _matmul(m: int, n: int, k: int, batch: int = 1, layout: Layout = "nn") -> Op:
    return Matmul(m=m, n=n, k=k, batch=batch, layout=layout, dtype="fp32")


def _conv(size: tuple[int, int], kernel: tuple[int, int], out_channels: int = 64, **options: Any) -> Op:
    """By default PyTorch lets convolutions, unlike matrix products, use TF32."""
    return Conv2d(batch=16, in_channels=3, out_channels=out_channels, size=size, kernel=kernel, dtype="tf32", **options)


def _volume(size: tuple[int, int, int], kernel: tuple[int, int, int]) -> Op:
    slices = size[0] - kernel[0] + 1
    return replace(_conv(size[1:], kernel[1:]), batch=16 * slices, kernel_depth=kernel[0])


def _transposed(
    channels: tuple[int, int], size: tuple[int, ...], kernel: tuple[int, ...], groups: int = 1, **steps: tuple[int, int]
) -> Op:
    """``channels`` are the input's and the output's. ``steps`` are the last two axes' stride, padding and dilation."""
    steps = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)} | steps
    axes = zip(size[-2:], kernel[-2:], steps["stride"], steps["padding"], steps["dilation"], strict=True)
    grown = [(length - 1) * step - 2 * pad + gap * (taps - 1) + 1 for length, taps, step, pad, gap in axes]
    sizes = {"batch": 16 * math.prod(size[:-2]), "size": grown, "kernel": kernel[-2:], "groups": groups, **steps}
    sizes |= {"in_channels": channels[1], "out_channels": channels[0], "kernel_depth": math.prod(kernel[:-2])}
    return Op.from_dict({"op": "conv2d", "dtype": "tf32", "gradient_of": "input", **sizes})


_ACTIVATIONS = {19: "relu", 20: "leaky_relu", 21: "sigmoid", 22: "tanh", 26: "gelu", 27: "selu"}
_ACTIVATIONS |= {28: "hardsigmoid", 29: "softplus", 31: "elu", 32: "hardtanh"}
_REDUCTIONS = {47: "sum", 48: "mean", 49: "max", 50: "prod", 51: "argmax", 52: "argmin", 53: "min"}

# By problem number: the op and its variant.
_PROBLEMS: dict[int, tuple[Op, str | None]] = {
    1: (_matmul(2048, 2048, 2048), None),
    2: (_matmul(1024, 2048, 4096), None),
    3: (_matmul(128, 512, 256, batch=128), "bmm"),
    4: (_matmul(256, 1, 131072), None),
    5: (Elementwise(elements=16384 * 4096, dtype="fp32"), "mulu"),
    6: (_matmul(256, 256, 131072), None),
    7: (_matmul(16384, 16384, 32), None),
    8: (_matmul(8205, 5921, 2949), None),
    9: (_matmul(16384, 16384, 16), None),
    10: (_matmul(16 * 1024, 768, 2048), None),
    11: (_matmul(16 * 256 * 512, 768, 256), None),
    13: (_matmul(4096, 4096, 4096), None),
    16: (_matmul(1024, 2048, 4096, layout="tn"), "tn"),
    17: (_matmul(1024, 2048, 4096, layout="nt"), "nt"),
    18: (_matmul(1024, 2048, 4096, layout="tt"), "tt"),
    23: (Softmax(rows=16, cols=16384, dtype="fp32"), None),
    24: (Softmax(rows=16, cols=16384, dtype="fp32"), "log"),
    40: (LayerNorm(rows=16, cols=64 * 256 * 256, dtype="fp32"), None),
    55: (_conv((128, 256), (3, 3)), None),
    56: (_conv((256, 128), (3, 5)), None),
    62: (_conv((256, 256), (3, 5)), None),
    63: (_conv((256, 256), (3, 3)), None),
    67: (_conv((1, 512), (1, 3)), "1d"),
    76: (_conv((1, 256), (1, 3), stride=(1, 3), dilation=(1, 4)), "1d"),
    80: (_conv((256, 256), (3, 5), padding=(1, 2), dilation=(2, 1)), None),
    82: (_conv((256, 256), (3, 3), 3, groups=3), "depthwise"),
    83: (_conv((256, 256), (3, 1), 3, groups=3), "depthwise"),
    84: (_conv((128, 256), (3, 3), 3, groups=3), "depthwise"),
    85: (_conv((128, 256), (3, 5), 3, groups=3), "depthwise"),
    87: (_conv((256, 256), (1, 1)), None),
    54: (_volume((64, 64, 64), (3, 3, 3)), "3d"),
    60: (_volume((64, 64, 64), (3, 5, 7)), "3d"),
    66: (_volume((16, 256, 256), (3, 5, 7)), "3d"),
    57: (_transposed((32, 64), (128, 128), (3, 3)), "transposed"),
    58: (_transposed((32, 16), (16, 32, 64), (3, 5, 7)), "transposed"),
    61: (_transposed((3, 64), (32, 32, 32), (3, 3, 3)), "transposed"),
    64: (_transposed((64, 3), (1, 128), (1, 3)), "transposed"),
    65: (_transposed((32, 64), (128, 128), (3, 5)), "transposed"),
    68: (_transposed((32, 64), (64, 64, 64), (3, 5, 5)), "transposed"),
    69: (_transposed((32, 64), (16, 32), (3, 5)), "transposed"),
    70: (_transposed((32, 16), (16, 32, 64), (3, 3, 3)), "transposed"),
    71: (_transposed((32, 64), (128, 256), (3, 3)), "transposed"),
    74: (_transposed((3, 64), (1, 256), (1, 5), dilation=(1, 3)), "transposed"),
    75: (_transposed((32, 64), (128, 256), (3, 5), 4, stride=(2, 3), padding=(1, 2), dilation=(2, 1)), "transposed"),
    78: (_transposed((32, 64), (128, 256), (3, 5), padding=(1, 2)), "transposed"),
    79: (_transposed((32, 64), (1, 128), (1, 3), stride=(1, 2), padding=(0, 1), dilation=(1, 2)), "transposed"),
    81: (_transposed((32, 64), (64, 128), (3, 3), stride=(5, 5), padding=(1, 1), dilation=(2, 2)), "transposed"),
    **{number: (Elementwise(elements=16 * 16384, dtype="fp32"), name) for number, name in _ACTIVATIONS.items()},
    **{number: (Reduction(rows=16 * 256, cols=256, dtype="fp32"), name) for number, name in _REDUCTIONS.items()},
}


def convert(files: Files) -> Converted:
    result = Converted(tables={"problems": _problems(files)})
    # Each entry names its own card, since some of the publisher's machines were a mix of models.
    entries = pd.DataFrame(
        {"problem": int(name.partition("_")[0]), "hardware": entry["hardware"], "ms": entry["mean"]}
        for path, data in files.items()
        if path.endswith(".json")
        for name, entry in json.loads(data)["level1"].items()
    )
    entries = result.keep(entries, entries["problem"].isin(_PROBLEMS), "not one op that perfscope describes")
    ops, variants = zip(*(_PROBLEMS[number] for number in entries["problem"]), strict=True)
    how = {"library": "pytorch", "library_version": "2.5", "timing": "eager", "variant": list(variants)}
    measured = {"gpu": gpu_ids(entries["hardware"]), "time_s": entries["ms"] * 1e-3}
    result.ops.append(compact_ops(ops_table(ops), how | measured))
    return result


def _problems(files: Files) -> pd.DataFrame:
    """The whole time of every problem of every level."""
    rows = pd.DataFrame(
        {"problem": f"{level}/{name}", "gpu": entry["hardware"], "time_s": entry["mean"] * 1e-3}
        for path, data in files.items()
        if path.endswith(".json")
        for level, entries in json.loads(data).items()
        for name, entry in entries.items()
        if entry
    )
    return rows.assign(gpu=gpu_ids(rows["gpu"]))
