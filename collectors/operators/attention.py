"""Fused attention. Pairs that a causal mask or a sliding window hides do not count, as the kernels skip them."""

import math
from functools import partial
from typing import Literal, NamedTuple

from perfscope.collectors.operators import custom
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, total_bytes
from perfscope.collectors.operators.work import UNRECORDED, Call, Rule, Work
from perfscope.core.ops import Attention
from perfscope.core.ops.masks import visible_pairs
from perfscope.core.ops.matrix import AttentionBackend

_TOP_LEFT, _BOTTOM_RIGHT = 1, 2  # where a causal mask's diagonal starts, as `custom_mask_type` numbers them
_BACKENDS: tuple[AttentionBackend, ...] = ("flash", "efficient", "cudnn")


class _Form(NamedTuple):
    """A form's layout, and the positions of its arguments."""

    layout: Literal["bhsd", "bshd"]
    causal: int
    bias: int | None = None
    lengths: tuple[int, ...] = ()
    """Tensors whose values give each sequence's length. With one of them the work cannot be known."""
    window: tuple[int, ...] = ()
    """How far each query sees to its left, then to its right."""
    causal_corner: int = _TOP_LEFT


def _attention(call: Call, form: _Form) -> Work:
    backward = call.name.endswith("backward")
    query, key, value = (call.tensor(position + backward) for position in range(3))
    # Some forms pass empty tensors for lengths that they do not use.
    if any(isinstance(given := call.get(at), TensorArg) and given.shape and given.elements for at in form.lengths):
        raise UnknownWorkError
    batch, heads, q_len, head_dim = _dimensions(query, form)
    _, kv_heads, kv_len, _ = _dimensions(key, form)
    value_dim = value.shape[-1]
    if not query.elements or not key.elements or heads % kv_heads:
        raise UnknownWorkError

    mask = call.integer(form.causal, 0)
    corner = form.causal_corner if isinstance(call.get(form.causal), bool) or not mask else mask
    left, right = (*(_reach(call, position) for position in form.window), None, None)[:2]
    if left is not None and len(form.window) == 1:  # a single window size counts the query's own position
        left = left - 1 if left else None
    offset = kv_len - q_len if corner == _BOTTOM_RIGHT else 0
    right = 0 if mask else right
    pairs = visible_pairs(q_len, kv_len, offset=offset, left=left, right=right)

    op = Attention(
        batch=batch,
        q_len=q_len,
        kv_len=kv_len,
        heads=heads,
        head_dim=(head_dim + value_dim) // 2,
        kv_heads=None if kv_heads == heads else kv_heads,
        bias=isinstance(bias := call.get(form.bias), TensorArg) and len(bias.shape) > 1,
        backend=next((name for name in _BACKENDS if name in call.name), None),
        gradient_of="input" if backward else None,
        dtype=call.matrix_dtype(query),
    )
    if right == 0:
        op = op.with_window(kv_len if left is None else left + 1)
    has_the_mask = op.pairs == pairs

    # Forward: QK' and PV. Backward: QK' again, dP, dV, dQ and dK.
    depth = 3 * head_dim + 2 * value_dim if backward else head_dim + value_dim
    flops = 2 * batch * heads * pairs * depth
    result_bytes = batch * heads * q_len * value_dim * max(query.element_bytes, 2)
    moved: float = total_bytes([query, key, value, call.get(form.bias)]) + result_bytes
    if has_the_mask:
        outside_the_window = 1 - op.keys_read / kv_len
        moved -= outside_the_window * total_bytes([key, value])
    if backward:
        moved += call.tensor(0).bytes + query.dense_bytes + key.dense_bytes + value.dense_bytes

    return Work(flops, moved, op.precision, (op if has_the_mask else op.with_pairs(pairs),))


def _dimensions(tensor: TensorArg, form: _Form) -> tuple[int, int, int, int]:
    """Batch, heads, sequence length and head size."""
    *batch, first, second, head_dim = tensor.shape
    if form.layout == "bhsd":
        return math.prod(batch), first, second, head_dim
    if len(batch) != 1:
        raise UnknownWorkError
    return batch[0], second, first, head_dim


def _reach(call: Call, position: int) -> int | None:
    value = call.get(position)
    if value is UNRECORDED:
        raise UnknownWorkError
    return value if isinstance(value, int) and value >= 0 else None


_FORMS = {
    "scaled_dot_product_attention": _Form("bhsd", 5, bias=3),
    "_scaled_dot_product_flash_attention": _Form("bhsd", 4, causal_corner=_BOTTOM_RIGHT),
    "_scaled_dot_product_flash_attention_backward": _Form("bhsd", 11, lengths=(6,), causal_corner=_BOTTOM_RIGHT),
    "_scaled_dot_product_flash_attention_for_cpu": _Form("bhsd", 4, bias=5),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _Form("bhsd", 7, bias=8),
    "_scaled_dot_product_efficient_attention": _Form("bhsd", 6, bias=3),
    "_scaled_dot_product_efficient_attention_backward": _Form("bhsd", 11, bias=4),
    "_scaled_dot_product_cudnn_attention": _Form("bhsd", 6, bias=3),
    "_scaled_dot_product_cudnn_attention_backward": _Form("bhsd", 14, bias=8, lengths=(9,)),
    "_scaled_dot_product_fused_attention_overrideable": _Form("bhsd", 5, bias=3),
    "_scaled_dot_product_fused_attention_overrideable_backward": _Form("bhsd", 13, bias=4, lengths=(8,)),
    "_cudnn_attention_forward": _Form("bhsd", 10, bias=3, lengths=(4,)),
    "_cudnn_attention_backward": _Form("bhsd", 14, bias=8, lengths=(9,)),
    "_flash_attention_forward": _Form("bshd", 8, lengths=(3, 13), window=(11, 12), causal_corner=_BOTTOM_RIGHT),
    "_flash_attention_backward": _Form("bshd", 11, lengths=(6,), window=(15, 16), causal_corner=_BOTTOM_RIGHT),
    "_efficient_attention_forward": _Form("bshd", 9, bias=3, lengths=(4, 12), window=(13,)),
    "_efficient_attention_backward": _Form("bshd", 14, bias=4, lengths=(6,), window=(18,)),
}

RULES: dict[str, Rule] = {name: partial(_attention, form=form) for name, form in _FORMS.items()} | custom.RULES
