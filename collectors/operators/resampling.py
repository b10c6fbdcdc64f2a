"""Operators that build an image from another's pixels: padding, unfolding, grid sampling and interpolation.

A thread makes one element of the larger side. The backward kernels add into the gradient atomically.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from perfscope.collectors.operators.algorithms import algorithm_work
from perfscope.collectors.operators.tensors import TensorArg
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for

_Shape = Callable[[Call], Sequence[int]]
"""Works out the result's shape, which a trace does not record."""
_ACCESSES_PER_TAP = 0.5
"""Neighbouring pixels share most of their address arithmetic."""
_BILINEAR, _NEAREST, _BICUBIC = range(3)


def _resample(call: Call, shape_of: _Shape, taps: int = 1) -> Work:
    """``taps`` is how many pixels are blended into one."""
    source = call.tensor(0)
    result = call.outputs[0] if call.outputs else TensorArg(shape_of(call), source.dtype)
    is_backward = call.name.endswith("backward")
    threads = source.elements if is_backward else max(source.elements, result.elements)
    return algorithm_work(
        2 * taps * threads if taps > 1 else 0,
        source.bytes + result.dense_bytes,
        source.dtype,
        accesses=threads * (1 + (taps - 1) * _ACCESSES_PER_TAP) * (1 + is_backward),
        cleared_bytes=result.dense_bytes if is_backward else 0,
    )


def _padded(call: Call) -> Sequence[int]:
    shape, padding = list(call.tensor(0).shape), call.integers(1)
    for position, amount in enumerate(padding):  # two for each dimension, from the last
        shape[-1 - position // 2] += amount
    return [max(size, 0) for size in shape]


def _resized(call: Call) -> Sequence[int]:
    size = call.integers(1)
    return [*call.tensor(0).shape[: -len(size)], *size]


def _unfolded(call: Call) -> Sequence[int]:
    *leading, height, width = call.tensor(0).shape
    axes = zip((height, width), *(call.per_axis(position, 2) for position in range(1, 5)), strict=True)
    windows = [max((size + 2 * pad - gap * (taps - 1) - 1) // step + 1, 0) for size, taps, gap, pad, step in axes]
    return [*leading, *call.per_axis(1, 2), *windows]


def _folded(call: Call) -> Sequence[int]:
    *leading, rows, _ = call.tensor(0).shape
    return [*leading, rows // math.prod(call.per_axis(2, 2)), *call.per_axis(1, 2)]


def _sample_grid(call: Call, image_at: int, backward: bool) -> Work:
    """Each point of the grid blends the pixels around it, in every channel."""
    image, grid = call.tensor(image_at), call.tensor(image_at + 1)
    axes, mode = grid.shape[-1], call.get(image_at + 2)
    taps = 1 if mode == _NEAREST else 4**axes if mode == _BICUBIC else 2**axes
    samples = grid.elements // axes * image.shape[1]
    touched_bytes = min(image.bytes, samples * taps * image.element_bytes)
    passes = 2 if backward else 1
    return algorithm_work(
        2 * passes * taps * samples,
        passes * (touched_bytes + grid.bytes) + samples * image.element_bytes,
        image.dtype,
        accesses=passes**2 * samples * taps * _ACCESSES_PER_TAP,
        adaptive=True,  # how well neighbours share sectors depends on the grid's values
        cleared_bytes=image.dense_bytes if backward else 0,
    )


_TAPS = {
    "upsample_nearest1d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": 1,
    "upsample_linear1d": 2,
    "_upsample_bilinear2d_aa": 9,
    "upsample_bicubic2d _upsample_bicubic2d_aa": 16,
}
_PADS = [f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)]

RULES: dict[str, Rule] = {
    **{name: partial(_resample, shape_of=_padded) for name in _PADS},
    **{f"{name}_backward": partial(_resample, shape_of=lambda call: call.tensor(1).shape) for name in _PADS},
    "im2col": partial(_resample, shape_of=_unfolded),
    "col2im": partial(_resample, shape_of=_folded),
    "unfold_backward": partial(_resample, shape_of=lambda call: call.integers(1)),
    **rules_for(
        "grid_sampler_2d grid_sampler_3d cudnn_grid_sampler", partial(_sample_grid, image_at=0, backward=False)
    ),
    **rules_for("grid_sampler_2d_backward grid_sampler_3d_backward", partial(_sample_grid, image_at=1, backward=True)),
    "cudnn_grid_sampler_backward": partial(_sample_grid, image_at=0, backward=True),
}
for _names, _taps in _TAPS.items():
    for _name in _names.split():
        RULES[_name] = partial(_resample, shape_of=_resized, taps=_taps)
        RULES[f"{_name}_backward"] = partial(_resample, shape_of=lambda call: call.integers(2), taps=_taps)
