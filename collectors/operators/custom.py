"""Attention kernels from outside aten, as the virtual GPU records them: with the pairs that their masks leave."""

from functools import partial

from perfscope.collectors.operators.work import Call, Rule, Work
from perfscope.core.ops import Attention


def _masked_attention(call: Call, *, backward: bool) -> Work:
    """The query, key and value are followed by their sizes, and by the visible pairs of one head in the whole batch."""
    query, value = call.tensor(0), call.tensor(2)
    batch, heads, kv_heads, q_len, kv_len, pairs = (call.integer(position) for position in range(3, 9))
    head_dim, value_dim = query.shape[-1], value.shape[-1]
    unmasked = Attention(
        batch=batch,
        q_len=q_len,
        kv_len=kv_len,
        heads=heads,
        head_dim=head_dim,
        kv_heads=None if kv_heads == heads else kv_heads,
        backend="flash",
        gradient_of="input" if backward else None,
        dtype=call.matrix_dtype(query),
    )
    op = unmasked.with_pairs(pairs / batch)
    depth = 3 * head_dim + 2 * value_dim if backward else head_dim + value_dim
    return Work(2 * heads * pairs * depth, op.dram_bytes, op.precision, (op,))


RULES: dict[str, Rule] = {
    f"{library}::{direction}": partial(_masked_attention, backward=direction == "backward")
    for library in ("flex_attention", "flash_attn")
    for direction in ("forward", "backward")
}
