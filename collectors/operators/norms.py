"""Normalisation layers. Their per-row and per-channel statistics are too small to count as bytes."""

import math
from functools import partial

import msgspec

from perfscope.collectors.operators.layouts import Walk, innermost_axis
from perfscope.collectors.operators.tensors import TensorArg, core_dtype, streamed_dtype, total_bytes
from perfscope.collectors.operators.work import (
    UNRECORDED,
    Call,
    Rule,
    Work,
    made_contiguous,
    rules_for,
    streaming_work,
    vector_work,
    with_inner_steps,
)
from perfscope.core.ops import BatchNorm, GroupNorm, LayerNorm, Op, Reduction, RmsNorm

_AFFINE_FLOPS = 2
"""For each element, to apply statistics that are known."""
_CHANNEL_AXIS = 1
_NATIVE_INFERENCE_LAUNCHES = 2
"""One kernel turns the variances into scales, and another applies them."""


def _row_length(call: Call, shape_at: int, weight_at: int) -> int:
    """From the normalised shape. Where a trace lacks that, from the weight, or else the last dimension."""
    if call.get(shape_at) not in (None, UNRECORDED):
        return math.prod(call.integers(shape_at))
    weight = call.get(weight_at)
    return weight.elements if isinstance(weight, TensorArg) else call.tensor(0).shape[-1]


def _rows(
    kind: type[LayerNorm | RmsNorm | GroupNorm], source: TensorArg, cols: int, backward: bool = False
) -> list[Op]:
    dtype = core_dtype(source.dtype)
    if not (dtype and source.elements):
        return []
    return [kind(rows=source.elements // cols, cols=cols, dtype=dtype, backward_pass=backward)]


def _row_norm(call: Call, kind: type[LayerNorm | RmsNorm]) -> Work:
    source = call.tensor(0)
    moved = total_bytes(call.inputs[:4]) + source.dense_bytes
    ops = _rows(kind, source, _row_length(call, shape_at=1, weight_at=2))
    work = vector_work(kind.flops_each[0] * source.elements, moved, source.dtype, *ops)
    return with_inner_steps(call, work, *made_contiguous(source))


def _vllm_rms_norm(call: Call, passes: int) -> Work:
    """vLLM's forms take their destinations as arguments: the result, or the input and the residual."""
    source = call.tensor(1)
    moved = passes * source.dense_bytes + call.tensor(2).bytes
    ops = [msgspec.structs.replace(op, library="vllm") for op in _rows(RmsNorm, source, source.shape[-1])]
    return vector_work(RmsNorm.flops_each[0] * source.elements, moved, source.dtype, *ops)


def _wanted(call: Call, mask_at: int | None) -> tuple[bool, bool]:
    """Whether a backward pass finds the input's gradient, and whether it finds the parameters'."""
    mask = call.get(mask_at)
    return (bool(mask[0]), any(mask[1:])) if isinstance(mask, list | tuple) else (True, True)


def _backward_work(call: Call, flops_each: int, mask_at: int | None, ops: list[Op]) -> Work:
    """Reads the input and the result's gradient, and writes the input's gradient unless the mask says not to."""
    first, second = call.tensor(0), call.tensor(1)
    written = first.dense_bytes if _wanted(call, mask_at)[0] else 0
    return vector_work(flops_each * first.elements, first.bytes + second.bytes + written, first.dtype, *ops)


def _row_norm_backward(call: Call, kind: type[LayerNorm | RmsNorm], weight_at: int, mask_at: int) -> Work:
    """The parameters' gradients take a kernel of their own, which sums both tensors down their columns."""
    gradient, source = call.tensor(0), call.tensor(1)
    cols = _row_length(call, shape_at=2, weight_at=weight_at)
    of_input, of_parameters = _wanted(call, mask_at)
    ops = _rows(kind, source, cols, backward=True) if of_input else []
    if of_parameters and source.elements:
        dtype = streamed_dtype(source.dtype)
        ops.append(Reduction(rows=2 * cols, cols=source.elements // cols, dtype=dtype, access="strided"))
    work = _backward_work(call, kind.flops_each[1], mask_at, ops)
    return with_inner_steps(call, work, *made_contiguous(gradient, source))


def _groups(call: Call, groups_at: int, backward: bool) -> list[Op]:
    source = call.tensor(0)
    groups = call.get(groups_at)
    if not (isinstance(groups, int) and source.elements):
        return []
    return _rows(GroupNorm, source, source.elements // (source.shape[0] * groups), backward)


def _group_norm(call: Call) -> Work:
    source = call.tensor(0)
    ops = _groups(call, groups_at=6, backward=False)
    return vector_work(GroupNorm.flops_each[0] * source.elements, source.bytes + source.dense_bytes, source.dtype, *ops)


def _group_norm_backward(call: Call) -> Work:
    return _backward_work(call, GroupNorm.flops_each[1], 9, _groups(call, groups_at=8, backward=True))


def _is_native(call: Call, source: TensorArg, weight_at: int) -> bool:
    """A trace names the kernels' maker. A virtual run does not, and PyTorch's conditions for cuDNN decide."""
    if call.name.startswith(("cudnn", "miopen")):
        return False
    weight = call.get(weight_at)
    suits_cudnn = isinstance(weight, TensorArg) and weight.dtype == "float32" and source.dtype != "bfloat16"
    return not (call.outputs and suits_cudnn)


def _channels(call: Call, source: TensorArg, weight_at: int, backward: bool) -> list[Op]:
    dtype = core_dtype(source.dtype)
    if not (dtype and source.elements):
        return []
    channels = source.shape[_CHANNEL_AXIS]
    op = BatchNorm(
        rows=channels,
        cols=source.elements // channels,
        dtype=dtype,
        access="strided" if innermost_axis(source) == _CHANNEL_AXIS else "contiguous",
        native=_is_native(call, source, weight_at),
        backward_pass=backward,
    )
    return [op]


def _batch_norm(call: Call, training_at: int | None = None) -> Work:
    if call.get(training_at) is False:
        return _batch_norm_inference(call)
    source = call.tensor(0)
    ops = _channels(call, source, weight_at=1, backward=False)
    return vector_work(BatchNorm.flops_each[0] * source.elements, source.bytes + source.dense_bytes, source.dtype, *ops)


def _batch_norm_inference(call: Call) -> Work:
    """With known statistics it is an elementwise operator, which finds each element's channel."""
    source = call.tensor(0)
    launches = _NATIVE_INFERENCE_LAUNCHES if _is_native(call, source, weight_at=1) else 1
    moved = source.bytes + source.dense_bytes
    return streaming_work(_AFFINE_FLOPS * source.elements, moved, source, Walk("strided"), launches=launches)


def _batch_norm_backward(call: Call, source_at: int, mask_at: int | None = None) -> Work:
    ops = _channels(call, call.tensor(source_at), weight_at=2, backward=True)
    return _backward_work(call, BatchNorm.flops_each[1], mask_at, ops)


RULES: dict[str, Rule] = {
    **rules_for("native_layer_norm layer_norm", partial(_row_norm, kind=LayerNorm)),
    **rules_for("_fused_rms_norm rms_norm", partial(_row_norm, kind=RmsNorm)),
    "_C::rms_norm": partial(_vllm_rms_norm, passes=2),
    "_C::fused_add_rms_norm": partial(_vllm_rms_norm, passes=4),
    "native_layer_norm_backward": partial(_row_norm_backward, kind=LayerNorm, weight_at=5, mask_at=7),
    "_fused_rms_norm_backward": partial(_row_norm_backward, kind=RmsNorm, weight_at=4, mask_at=5),
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    **rules_for(
        "native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit",
        partial(_batch_norm, training_at=5),
    ),
    "_batch_norm_with_update": _batch_norm,
    **rules_for("_native_batch_norm_legit_no_training _batch_norm_no_update batch_norm_elemt", _batch_norm_inference),
    **rules_for(
        "native_batch_norm_backward batch_norm_backward", partial(_batch_norm_backward, source_at=1, mask_at=9)
    ),
    **rules_for("cudnn_batch_norm_backward miopen_batch_norm_backward", partial(_batch_norm_backward, source_at=0)),
}
