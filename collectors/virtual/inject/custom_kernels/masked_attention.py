"""Fused attention from outside aten, recorded by how many pairs of a query and a key its mask leaves."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .. import internals
from ..blocks import describe_tensor
from ..call import OperatorCall
from ..compiled import regions
from . import opaque


class AttentionShape(NamedTuple):
    """Sequences of unequal lengths are given by their mean length."""

    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    pairs: int
    """In one head, summed over the batch."""


def attend(name: str, query: Any, key: Any, value: Any, problem: AttentionShape) -> Any:
    """The output, in the query's layout. The backward kernel is recorded when autograd reaches it."""
    return _Attention.apply(name, problem, query, key, value)  # type: ignore[no-untyped-call]


def visible_pairs(q_len: int, kv_len: int, left: int | None, right: int | None) -> int:
    """The queries are the last positions, and each sees so far to its left and right; ``None`` is no limit."""
    pairs = 0
    for position in range(kv_len - q_len, kv_len):
        first = 0 if left is None else max(position - left, 0)
        last = kv_len - 1 if right is None else min(position + right, kv_len - 1)
        pairs += max(last - first + 1, 0)
    return pairs


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, problem: AttentionShape, query: Any, key: Any, value: Any) -> Any:
        same_width = query.shape[-1] == value.shape[-1]
        output = torch.empty_like(query) if same_width else query.new_empty((*query.shape[:-1], value.shape[-1]))
        row_sums = query.new_empty(query.shape[:-1], dtype=torch.float32)
        context.save_for_backward(query, key, value, output, row_sums)
        context.call = name, problem
        _record(f"{name}::forward", [query, key, value], [output, row_sums], problem)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        name, problem = context.call
        saved = context.saved_tensors
        results = [torch.empty_like(operand) for operand in saved[:3]]
        _record(f"{name}::backward", [*saved, *gradients], results, problem)
        return (None, None, *results)


def _record(name: str, reads: list[Any], writes: list[Any], problem: AttentionShape) -> None:
    """The first three that it reads are the query, key and value. The compiler treats it as it does aten's own."""
    opaque.seen.telling_kernels += 1
    operands = reads[:3]
    with internals.unseen_by_functions():
        regions.record(
            OperatorCall(torch.ops.aten.scaled_dot_product_attention.default, tuple(reads), {}),
            writes,
            (name, opaque.layouts(operands), problem),
            lambda: {**opaque.description(name, []), "inputs": [*map(describe_tensor, operands), *problem]},
        )
