"""Copies, casts, fills and concatenation."""

import math
from functools import partial

from perfscope.collectors.operators.layouts import CONTIGUOUS, Walk, innermost_axis, is_contiguous, walk_of
from perfscope.collectors.operators.pointwise import RANDOM_INSTRUCTIONS
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, promote, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for, streaming_work

_VECTORISED_CASTS = {("float32", "float16"), ("float32", "bfloat16")}
"""From and to. They have kernels of their own in the releases whose traces record strides."""
_USUAL_DIMENSIONS = 3
"""Of a permuting copy whose strides were not recorded."""
_DIVISION_INSTRUCTIONS = 15
"""An integer division by a number that is not known beforehand, as `cat` makes for each dimension."""
_CAT_VECTOR_ELEMENT_BYTES = 4
"""`cat` loads vectors only of types at least this wide."""
_CAT_PARTS_PER_LAUNCH = 128
_NORMAL_INSTRUCTIONS = 55


def _copy(source: TensorArg, target: TensorArg) -> Work:
    has_own_kernel = source.strides is not None and (source.dtype, target.dtype) in _VECTORISED_CASTS
    walk = walk_of(target, [source], casts=source.dtype != target.dtype and not has_own_kernel)
    return streaming_work(0, source.bytes + target.bytes, target, walk)


def _copy_into(call: Call) -> Work:
    target, source = call.tensor(0), call.tensor(1)
    if source.strides is None and source.dtype == target.dtype and source.shape == target.shape:
        # Between like layouts this would be a memcpy, which a trace lists as such. A kernel means that they differ.
        walk = Walk("strided", max(min(len(target.shape), _USUAL_DIMENSIONS), 1))
        return streaming_work(0, source.bytes + target.bytes, target, walk)
    return _copy(source, target)


def _duplicate(call: Call, dtype_at: int | None = None) -> Work:
    source = call.tensor(0)
    strides = call.outputs[0].strides if call.outputs else None
    return _copy(source, TensorArg(source.shape, call.result_dtype(source.dtype, dtype_at), strides))


def _rearrange(call: Call) -> Work:
    source = call.tensor(0)
    walk = Walk("strided", _USUAL_DIMENSIONS)
    return streaming_work(0, source.bytes + source.dense_bytes, source, walk)


def _fill(call: Call, instructions: int = 1) -> Work:
    target = call.outputs[0] if call.outputs else call.tensor(0)
    return streaming_work(0, target.bytes, target, walk_of(target, []), instructions=instructions)


def _create(call: Call, instructions: int = 1) -> Work:
    """In a trace a factory owns no kernel: the `fill_` inside it does."""
    if not call.outputs:
        raise UnknownWorkError
    return _fill(call, instructions)


def _concatenate(call: Call) -> Work:
    """One kernel copies many parts. It divides to find each element's place, and again if a part has gaps."""
    parts = call.tensors(0)
    result = TensorArg((sum(part.elements for part in parts),), call.result_dtype(promote(parts)))
    largest = max(parts, key=lambda part: part.elements)
    are_dense = all(is_contiguous(part) or _is_channels_last(part) for part in parts)
    divisions = max(len(largest.shape) - 1, 0) * (1 if are_dense else 2)
    is_vectorised = are_dense and result.element_bytes >= _CAT_VECTOR_ELEMENT_BYTES
    return streaming_work(
        0,
        total_bytes(parts) + result.bytes,
        result,
        CONTIGUOUS if is_vectorised else Walk("strided", casts=any(part.dtype != result.dtype for part in parts)),
        instructions=max(divisions * _DIVISION_INSTRUCTIONS, 1),
        launches=math.ceil(len(parts) / _CAT_PARTS_PER_LAUNCH),
    )


def _is_channels_last(tensor: TensorArg) -> bool:
    is_image = len(tensor.shape) >= 4 and innermost_axis(tensor) == 1
    return is_image and walk_of(TensorArg(tensor.shape, tensor.dtype), [tensor]) == CONTIGUOUS


RULES: dict[str, Rule] = {
    "copy": _copy_into,
    **rules_for("clone contiguous", _duplicate),
    "_to_copy": partial(_duplicate, dtype_at=1),
    **rules_for("flip roll", _rearrange),
    **rules_for("fill zero", _fill),
    **rules_for("uniform_ bernoulli_ random_", partial(_fill, instructions=RANDOM_INSTRUCTIONS)),
    **rules_for("normal_ exponential_", partial(_fill, instructions=_NORMAL_INSTRUCTIONS)),
    **rules_for("zeros ones full arange new_zeros new_ones new_full zeros_like ones_like full_like", _create),
    **rules_for("rand randint rand_like randint_like", partial(_create, instructions=RANDOM_INSTRUCTIONS)),
    **rules_for("randn randn_like", partial(_create, instructions=_NORMAL_INSTRUCTIONS)),
    **rules_for("cat _cat stack", _concatenate),
}
