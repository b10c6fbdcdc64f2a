"""Convolutions and pooling in traces from before PyTorch 2.1, which record no strides, padding or window sizes.

Their work follows from the shape of the result. The next operator to take that result shows it, as its first input.
"""

import math
import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from perfscope.collectors.operators import UNRECORDED, TensorArg
from perfscope.collectors.readers.kineto.arguments import inputs_of
from perfscope.collectors.readers.kineto.events import Integers
from perfscope.collectors.readers.kineto.nesting import Nesting
from perfscope.collectors.readers.kineto.records import OperatorKey

_CONVOLUTION = re.compile(r"aten::((cudnn|miopen|miopen_depthwise)_convolution|_conv_depthwise2d)$")
_POOLING = re.compile(r"aten::_?(?:adaptive_)?(max|avg)_pool([23])d(_with_indices)?$")
_MOST_OPERATORS_AHEAD = 12
_MOST_IMAGE_CHANNELS = 4
"""A convolution of no more channels than this is taken for a network's first, whose input needs no gradient."""
_NONE = -1

CompletedCall = tuple[str, list[object]]
"""The name and arguments of an operator that does the same work."""


def consumers(nesting: Nesting, executions: Integers) -> Integers:
    """For each execution that lacks its geometry, the key of the operator that took its result; otherwise -1."""
    operators = nesting.operators
    found = np.full(len(executions), _NONE)

    @cache
    def inputs(key: int) -> list[object]:
        return inputs_of(operators.keys[key])

    needy_keys = [
        key
        for key in np.unique(operators.key[executions])
        if _makes_an_image(operators.keys[key][0]) and UNRECORDED in inputs(key)
    ]
    if not needy_keys:
        return found
    order = np.lexsort((operators.start_ns, operators.thread))
    threads, starts_ns = operators.thread[order], operators.start_ns[order]
    for position in np.flatnonzero(np.isin(operators.key[executions], needy_keys)):
        execution = executions[position]
        key, thread = operators.key[execution], operators.thread[execution]
        first, last = np.searchsorted(threads, [thread, thread + 1])
        end_ns = operators.start_ns[execution] + max(operators.duration_ns[execution], 1)
        following = order[first:last][np.searchsorted(starts_ns[first:last], end_ns) :][:_MOST_OPERATORS_AHEAD]
        for later in operators.key[following]:
            if _could_be_result(operators.keys[key][0], inputs(key), inputs(later)):
                found[position] = later
                break
    return found


def completed_call(name: str, inputs: Sequence[object], consumer: OperatorKey | None) -> CompletedCall | None:
    """``None`` if the shapes do not settle it."""
    if name == "aten::convolution_backward" and UNRECORDED in inputs:
        return _convolution_backward(inputs)
    if consumer is None:
        return None
    result = _shape(inputs_of(consumer), 0)
    if pooling := _POOLING.match(name):
        adaptive = "_adaptive_avg" if pooling[1] == "avg" else "adaptive_max"
        return f"aten::{adaptive}_pool{pooling[2]}d", [inputs[0], list(result[2:])]
    geometry = _geometry(_shape(inputs, 0), _shape(inputs, 1), result)
    return ("aten::convolution", [*inputs[:2], None, *geometry]) if geometry else None


def _makes_an_image(name: str) -> bool:
    return bool(_CONVOLUTION.match(name) or _POOLING.match(name))


def _shape(inputs: Sequence[object], position: int) -> tuple[int, ...]:
    """Empty unless the argument is a tensor."""
    value = inputs[position] if position < len(inputs) else None
    return tuple(value.shape) if isinstance(value, TensorArg) else ()


def _could_be_result(name: str, inputs: Sequence[object], later_inputs: Sequence[object]) -> bool:
    source, candidate = _shape(inputs, 0), _shape(later_inputs, 0)
    if len(source) < 3 or len(candidate) != len(source):
        return False
    if _POOLING.match(name):
        return candidate[:2] == source[:2] and candidate != source
    return candidate[:2] == (source[0], *_shape(inputs, 1)[:1])


def _convolution_backward(inputs: Sequence[object]) -> CompletedCall | None:
    """Which gradients were asked for is not recorded, so the weights are taken to be trained."""
    gradient, source, weight = (_shape(inputs, position) for position in range(3))
    geometry = _geometry(source, weight, gradient)
    if not geometry:
        return None
    wanted = [source[1] > _MOST_IMAGE_CHANNELS, True, False]
    return "aten::convolution_backward", [*inputs[:3], None, *geometry, wanted]


def _geometry(source: Sequence[int], weight: Sequence[int], result: Sequence[int]) -> list[object] | None:
    """A stride, padding, dilation, transposed flag, output padding and groups that give this result."""
    if not len(source) == len(weight) == len(result) > 2 or 0 in (*weight, *result) or result[1] != weight[0]:
        return None
    strides, paddings = [], []
    for length, taps, outputs in zip(source[2:], weight[2:], result[2:], strict=True):
        stride = max(round(length / outputs), 1)
        padding = max(math.ceil(((outputs - 1) * stride + taps - length) / 2), 0)
        if padding >= taps or (length + 2 * padding - taps) // stride + 1 != outputs:
            return None
        strides.append(stride)
        paddings.append(padding)
    axes = len(strides)
    return [strides, paddings, [1] * axes, False, [0] * axes, source[1] // weight[1]]
