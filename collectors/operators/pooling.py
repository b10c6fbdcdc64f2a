"""Pooling and resampling. Each kernel gives a thread one element of its result, and works out what that needs."""

import math
from collections.abc import Sequence
from functools import partial

from perfscope.collectors.operators.layouts import Walk
from perfscope.collectors.operators.tensors import TensorArg
from perfscope.collectors.operators.work import Call, Rule, Work, streaming_work

_INDEX_BYTES = 8
# Instructions for each element of the result. Those of max pooling were set from the development traces.
_PLACE_INSTRUCTIONS = 110
"""To turn a thread's number into a sample, a channel and a window, by integer divisions."""
_TAP_INSTRUCTIONS = 22
_GATHERING_INSTRUCTIONS = 170
"""To find the windows that cover an element of the input, and add up their gradients."""


def _by_element(flops: int, moved: int, result: TensorArg, instructions: int) -> Work:
    return streaming_work(flops, moved, result, Walk("strided"), instructions=instructions)


def _resized(call: Call, size: Sequence[int]) -> TensorArg:
    source = call.tensor(0)
    return call.outputs[0] if call.outputs else TensorArg((*source.shape[: -len(size)], *size), source.dtype)


def _moved(call: Call, result: TensorArg) -> int:
    return call.tensor(0).bytes + result.bytes + (result.elements * _INDEX_BYTES if "max" in call.name else 0)


def _windows(call: Call, axes: int, dilation_at: int | None, ceil_at: int) -> Work:
    source, kernel = call.tensor(0), call.per_axis(1, axes)
    stride, padding = call.per_axis(2, axes, kernel), call.per_axis(3, axes, [0])
    dilation = call.per_axis(dilation_at, axes, [1])
    size = []
    for length, taps, step, pad, gap in zip(source.shape[-axes:], kernel, stride, padding, dilation, strict=True):
        room = length + 2 * pad - gap * (taps - 1) - 1
        count = (room + (step - 1 if call.flag(ceil_at) else 0)) // step + 1
        size.append(count - ((count - 1) * step >= length + pad))  # no window starts in the padding on the right
    result = _resized(call, size)
    taps = math.prod(kernel)
    instructions = _PLACE_INSTRUCTIONS + taps * _TAP_INSTRUCTIONS
    return _by_element(result.elements * taps, _moved(call, result), result, instructions)


def _to_size(call: Call, axes: int) -> Work:
    source = call.tensor(0)
    result = call.outputs[0] if call.outputs else _resized(call, call.per_axis(1, axes))
    if "nearest" in call.name:
        # A thread keeps its place through all the samples and channels.
        return _by_element(0, _moved(call, result), result, 1)
    larger = max(source, result, key=lambda tensor: tensor.elements)
    taps = 2**axes if "linear" in call.name else 1
    return _by_element(larger.elements, _moved(call, result), larger, taps * _TAP_INSTRUCTIONS)


def _pool_backward(call: Call) -> Work:
    """The input is passed for its shape alone."""
    gradient, source = call.tensor(0), call.tensor(1)
    moved = _moved(call, gradient) - gradient.bytes + source.dense_bytes
    return _by_element(source.elements, moved, source, _GATHERING_INSTRUCTIONS)


def _resample_backward(call: Call) -> Work:
    gradient = call.tensor(0)
    moved = gradient.bytes + TensorArg(call.integers(2), gradient.dtype).bytes
    instructions = _TAP_INSTRUCTIONS if "nearest" in call.name else _GATHERING_INSTRUCTIONS
    return _by_element(gradient.elements, moved, gradient, instructions)


def _rules(axes: int) -> dict[str, Rule]:
    adaptive = (f"_adaptive_avg_pool{axes}d", f"adaptive_max_pool{axes}d")
    resampling = (f"upsample_nearest{axes}d", "upsample_bilinear2d" if axes == 2 else "upsample_trilinear3d")
    windowed: dict[str, Rule] = {
        f"max_pool{axes}d_with_indices": partial(_windows, axes=axes, dilation_at=4, ceil_at=5),
        f"avg_pool{axes}d": partial(_windows, axes=axes, dilation_at=None, ceil_at=4),
    }
    return {
        **windowed,
        **{name: partial(_to_size, axes=axes) for name in (*adaptive, *resampling)},
        **{f"{name}_backward": _pool_backward for name in (*windowed, *adaptive)},
        **{f"{name}_backward": _resample_backward for name in resampling},
    }


RULES = _rules(2) | _rules(3)
