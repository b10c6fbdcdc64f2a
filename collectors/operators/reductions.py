"""Reductions, scans, softmax and losses."""

import math
from functools import partial

from perfscope.collectors.operators.layouts import CONTIGUOUS, innermost_axis, walk_of
from perfscope.collectors.operators.pointwise import elementwise
from perfscope.collectors.operators.tensors import (
    TensorArg,
    core_dtype,
    element_bytes,
    streamed_dtype,
    tensors_in,
    total_bytes,
)
from perfscope.collectors.operators.work import (
    UNRECORDED,
    Call,
    Rule,
    Work,
    axis,
    elementwise_op,
    made_contiguous,
    rules_for,
    streaming_work,
    vector_work,
    with_inner_steps,
)
from perfscope.core.ops import Op, Reduction, Softmax

_INDEX_BYTES = 8


def _reduced_axes(call: Call, dims_at: int) -> set[int]:
    """Where a trace did not record the dimensions, all of them, which leaves the least to write."""
    source, dims = call.tensor(0), call.get(dims_at)
    # The form that reduces everything has only a dtype after the tensor, and a trace gives that as a number too.
    is_dtype = call.name in ("sum", "mean", "prod", "nansum") and len(call.inputs) == 2 and not call.outputs
    are_listed = isinstance(dims, list | tuple) or (type(dims) is int and not is_dtype)
    named = {axis(dim, source) for dim in call.integers(dims_at)} if are_listed else set()
    return named or set(range(len(source.shape)))


def _reduce(call: Call, dims_at: int = 1, flops_each: int = 1, values: int = 1, indices: int = 0) -> Work:
    source, reduced = call.tensor(0), _reduced_axes(call, dims_at)
    kept = math.prod(size for dim, size in enumerate(source.shape) if dim not in reduced)
    results = call.outputs[0].elements if call.outputs else kept
    usual = "bool" if call.name in ("all", "any") else source.dtype
    written = total_bytes(call.outputs) or results * (values * element_bytes(usual) + indices * _INDEX_BYTES)
    ops = []
    if source.elements:
        runs_along_rows = innermost_axis(source) in (None, *reduced)
        op = Reduction(
            rows=results,
            cols=source.elements // results,
            dtype=streamed_dtype(source.dtype),
            access="contiguous" if runs_along_rows else "strided",
        )
        ops.append(op)
    return vector_work(flops_each * source.elements, source.bytes + written, source.dtype, *ops)


def _extreme(call: Call) -> Work:
    """`max` and `min` reduce everything, reduce one dimension with indices, or compare two tensors."""
    if isinstance(call.get(1), TensorArg):
        return elementwise("maximum", call.inputs[:2], None)
    return _reduce(call, indices=int(call.get(1) is not None))


def _scan(call: Call) -> Work:
    source = call.tensor(0)
    written = source.elements * element_bytes(call.result_dtype(source.dtype, 2))
    return vector_work(source.elements, source.bytes + written, source.dtype)


def _softmax_ops(call: Call, source: TensorArg, dim_at: int, backward: bool) -> list[Op]:
    """Where a trace did not record the dimension, it is taken to be the last."""
    dtype = core_dtype(source.dtype)
    if not (dtype and source.shape and source.elements):
        return []
    dim = axis(-1 if call.get(dim_at) is UNRECORDED else call.integer(dim_at), source)
    cols, inner = source.shape[dim], math.prod(source.shape[dim + 1 :])
    op = Softmax(
        rows=source.elements // cols,
        cols=cols,
        dtype=dtype,
        access="strided" if inner > 1 else "contiguous",
        backward_pass=backward,
    )
    return [op]


def _softmax(call: Call) -> Work:
    source = call.tensor(0)
    widened = call.get(2) is True  # half_to_float
    written = source.elements * element_bytes(call.result_dtype("float32" if widened else source.dtype))
    ops = _softmax_ops(call, source, dim_at=1, backward=False)
    work = vector_work(Softmax.flops_each[0] * source.elements, source.bytes + written, source.dtype, *ops)
    return with_inner_steps(call, work, *made_contiguous(source))


def _softmax_backward(call: Call) -> Work:
    gradient, result = call.tensor(0), call.tensor(1)
    written = result.elements * element_bytes(call.result_dtype(gradient.dtype, 3))
    ops = _softmax_ops(call, result, dim_at=2, backward=True)
    moved = gradient.bytes + result.bytes + written
    work = vector_work(Softmax.flops_each[1] * result.elements, moved, result.dtype, *ops)
    if "log" in call.name or not ops:
        return with_inner_steps(call, work, *made_contiguous(gradient))
    # Plain softmax first multiplies the gradient by the result, in a kernel of its own.
    return with_inner_steps(call, work, elementwise_op(3 * result.dense_bytes, result, CONTIGUOUS))


def _nll_loss(call: Call) -> Work:
    """Reads one score for each target, not all of them."""
    scores, targets = call.tensor(0), call.tensor(1)
    return vector_work(targets.elements, targets.bytes + targets.elements * scores.element_bytes, scores.dtype)


def _nll_loss_backward(call: Call) -> Work:
    scores, targets = call.tensor(1), call.tensor(2)
    moved = targets.bytes + targets.elements * scores.element_bytes + scores.dense_bytes
    return vector_work(targets.elements, moved, scores.dtype, cleared_bytes=scores.dense_bytes)


def _pairwise_loss(call: Call, reduction_at: int) -> Work:
    """In a trace the final mean is an operator of its own, so the kernel of this one writes every element's loss."""
    prediction = call.tensor(0)
    written = total_bytes(call.outputs) or prediction.dense_bytes
    return streaming_work(3 * prediction.elements, total_bytes(call.inputs[:reduction_at]) + written, prediction)


def _pairwise_loss_backward(call: Call) -> Work:
    prediction = call.tensor(1)
    walk = walk_of(TensorArg(prediction.shape, prediction.dtype), list(tensors_in(call.inputs[:3])))
    moved = total_bytes(call.inputs[:3]) + prediction.dense_bytes
    return streaming_work(3 * prediction.elements, moved, prediction, walk)


_LOSSES = "mse_loss smooth_l1_loss huber_loss"

RULES: dict[str, Rule] = {
    **rules_for("sum nansum mean prod amax amin all any", _reduce),
    **rules_for("argmax argmin", partial(_reduce, values=0, indices=1)),
    **rules_for("max min", _extreme),
    "aminmax": partial(_reduce, flops_each=2, values=2),
    **rules_for("var std", partial(_reduce, flops_each=4)),
    **rules_for("var_mean std_mean", partial(_reduce, flops_each=4, values=2)),
    **rules_for("norm linalg_vector_norm", partial(_reduce, dims_at=2, flops_each=2)),
    **rules_for("cumsum cumprod", _scan),
    **rules_for("_softmax _log_softmax _safe_softmax softmax log_softmax", _softmax),
    **rules_for("_softmax_backward_data _log_softmax_backward_data", _softmax_backward),
    **rules_for("nll_loss_forward nll_loss2d_forward", _nll_loss),
    **rules_for("nll_loss_backward nll_loss2d_backward", _nll_loss_backward),
    **rules_for(_LOSSES, partial(_pairwise_loss, reduction_at=2)),
    "binary_cross_entropy": partial(_pairwise_loss, reduction_at=3),
    **{f"{name}_backward": _pairwise_loss_backward for name in (*_LOSSES.split(), "binary_cross_entropy")},
}
