"""Matrix products. Adding a bias is left out of the FLOPs, as in PyTorch's own counter."""

import math
from functools import partial
from typing import cast

from msgspec.structs import replace

from perfscope.collectors.operators.tensors import (
    TensorArg,
    UnknownWorkError,
    broadcast,
    element_bytes,
    tensors_in,
    total_bytes,
)
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for, vector_work
from perfscope.core.ops import Matmul
from perfscope.core.ops.matrix import Layout

_VECTOR_BYTES = 16
"""The widest load. Alignment beyond it gains nothing."""


def _product(
    call: Call, left: TensorArg, right: TensorArg, also_read: int, result_dtype: str, *, scaled: bool = False
) -> Work:
    """``left @ right`` by the rules of `torch.matmul`."""
    *left_batch, m, k = left.shape if len(left.shape) > 1 else (1, *left.shape)
    *right_batch, right_k, n = right.shape if len(right.shape) > 1 else (*right.shape, 1)
    batch = math.prod(broadcast([left_batch, right_batch]))
    if k != right_k or not batch * m * n * k:
        raise UnknownWorkError
    if not right_batch:
        m, batch = m * batch, 1
    dtype = call.matrix_dtype(left)
    op = Matmul(m=m, n=n, k=k * (2 if dtype == "fp4" else 1), batch=batch, dtype=dtype)  # FP4 packs two to an element
    op = replace(_as_stored(op, left, right), block_scaled=scaled)
    moved = left.bytes + right.bytes + also_read + batch * m * n * element_bytes(result_dtype)
    if len(right.shape) == 1:  # products with a vector do not run on tensor cores
        return vector_work(op.flops, moved, left.dtype, op)
    return Work(op.flops, moved, op.precision, (op,))


def _as_stored(op: Matmul, left: TensorArg, right: TensorArg) -> Matmul:
    """The op with its operands' layout and alignment, if their strides are known."""
    if not (left.strides and right.strides) or min(len(left.shape), len(right.shape)) < 2:
        return op
    (left_order, left_strides), (right_order, right_strides) = _storage(left), _storage(right)
    layout = cast(Layout, left_order + right_order)
    row_lengths = (op.m if left_order == "t" else op.k, op.k if right_order == "t" else op.n, op.n)
    implied = math.gcd(_VECTOR_BYTES // left.element_bytes, *row_lengths)
    alignment = math.gcd(implied, *left_strides, *right_strides)
    usual_layout = "nt" if op.batch == 1 else "nn"
    return replace(
        op, layout=None if layout == usual_layout else layout, alignment=alignment if alignment < implied else 0
    )


def _storage(matrix: TensorArg) -> tuple[str, list[int]]:
    """``n`` or ``t`` as in `Layout`, and the strides between its rows and between the matrices of a batch."""
    *_, row_stride, column_stride = strides = matrix.strides or ()
    if 1 not in (row_stride, column_stride):  # PyTorch multiplies a dense copy
        return "n", []
    is_transposed = column_stride != 1 or (row_stride == 1 and matrix.shape[-2] > 1)
    steps = [stride for size, stride in zip(matrix.shape, strides, strict=True) if size > 1 and stride > 1]
    return "t" if is_transposed else "n", steps


def _plain(call: Call) -> Work:
    left = call.tensor(0)
    usual = "int32" if call.name == "_int_mm" else left.dtype
    return _product(call, left, call.tensor(1), 0, call.result_dtype(usual, 2))


def _with_addend(call: Call) -> Work:
    left, beta = call.tensor(1), call.get(3)
    addend = 0 if beta == 0 else call.tensor(0).bytes
    return _product(call, left, call.tensor(2), addend, call.result_dtype(left.dtype))


def _summed_batches(call: Call) -> Work:
    left, right = call.tensor(1), call.tensor(2)
    (batch, m, k), n = left.shape, right.shape[-1]
    left, right = TensorArg((m, batch * k), left.dtype), TensorArg((batch * k, n), right.dtype)
    return _product(call, left, right, call.tensor(0).bytes, left.dtype)


def _linear(call: Call) -> Work:
    source, weight = call.tensor(0), call.tensor(1)
    transposed = TensorArg(weight.shape[::-1], weight.dtype, weight.strides and weight.strides[::-1])
    return _product(call, source, transposed, total_bytes([call.get(2)]), source.dtype)


def _scaled(call: Call, dtype_at: int) -> Work:
    left = call.tensor(0)
    scales_and_bias = total_bytes(call.inputs[2:dtype_at])
    # Scales for a tensor or for its rows are applied at the end, and tensor cores apply 8-bit ones themselves.
    scale = next(tensors_in([call.get(2)]), None)
    by_blocks = scale is not None and scale.dtype == "float32" and sum(size > 1 for size in scale.shape) > 1
    result_dtype = call.result_dtype(left.dtype, dtype_at)
    return _product(call, left, call.tensor(1), scales_and_bias, result_dtype, scaled=by_blocks)


def _grouped(call: Call, dtype_at: int) -> Work:
    """Offsets split one dimension among the groups. Their values are unknown, so they are taken to cover all of it."""
    left, right = call.tensor(0), call.tensor(1)
    (m, k), n = left.shape[-2:], right.shape[-1]
    batch = left.shape[0] if len(left.shape) == len(right.shape) == 3 else 1
    results = batch
    if len(left.shape) == len(right.shape) == 2:  # the contracted dimension is split, and each group has a result
        results = call.tensor(2 if call.name == "_grouped_mm" else 4).elements
    if k != right.shape[-2] or not batch * m * n * k:
        raise UnknownWorkError
    dtype = call.matrix_dtype(left)
    op = Matmul(m=m, n=n, k=k * (2 if dtype == "fp4" else 1), batch=batch, dtype=dtype)
    result_dtype = call.result_dtype(left.dtype if call.name == "_grouped_mm" else "bfloat16", dtype_at)
    moved = total_bytes(call.inputs[:dtype_at]) + results * m * n * element_bytes(result_dtype)
    return Work(op.flops, moved, op.precision, (op,) if len(left.shape) == len(right.shape) == 3 else ())


RULES: dict[str, Rule] = {
    **rules_for("mm bmm matmul mv dot vdot _int_mm", _plain),
    **rules_for("addmm baddbmm addmv _addmm_activation", _with_addend),
    "addbmm": _summed_batches,
    "linear": _linear,
    "_scaled_mm": partial(_scaled, dtype_at=6),
    "_scaled_mm_v2": partial(_scaled, dtype_at=9),
    "_grouped_mm": partial(_grouped, dtype_at=4),
    "_scaled_grouped_mm": partial(_grouped, dtype_at=7),
}
