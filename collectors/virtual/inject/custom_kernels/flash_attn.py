"""The flash-attn package. Its functions are replaced, and their arguments are read by the names that it gives them."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch

from .. import internals
from ..operators import values
from . import masked_attention
from .masked_attention import AttentionShape, attend

INTERFACES = ("flash_attn.flash_attn_interface", "flash_attn_interface", "flash_attn.cute.interface")
"""The modules of versions 2, 3 and 4."""
BINARY = "flash_attn_2_cuda"
_FUNCTIONS = [
    *(
        f"flash_attn_{lengths}{packing}func"
        for lengths in ("", "varlen_")
        for packing in ("", "qkvpacked_", "kvpacked_")
    ),
    "flash_attn_with_kvcache",
]
_visible_pairs = functools.lru_cache(maxsize=4096)(masked_attention.visible_pairs)


def install(interface: Any) -> None:
    for name in _FUNCTIONS:
        if hasattr(interface, name):
            setattr(interface, name, _recording(getattr(interface, name), always_sums="cute" in interface.__name__))


def _recording(original: Any, *, always_sums: bool) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def attention(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        query, key, value = _operands(given)
        if query.dtype == torch.float32:
            raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
        problem = _problem(given, query, key)
        output = attend("flash_attn", query, key, value, problem)
        with_probabilities = given.get("return_attn_probs") and "dropout_p" in signature.parameters
        if not (always_sums or given.get("return_attn_probs") or given.get("return_softmax_lse")):
            return output
        sums = query.new_empty((*query.shape[:-3], problem.heads, query.shape[-3]), dtype=torch.float32)
        return (output, sums, None) if with_probabilities else (output, sums)

    return attention


def _operands(given: dict[str, Any]) -> tuple[Any, ...]:
    if "qkv" in given:
        return tuple(given["qkv"].unbind(-3))
    if "kv" in given:
        return (given["q"], *given["kv"].unbind(-3))
    if "k_cache" in given:
        return given["q"], given["k_cache"], given["v_cache"]
    return given["q"], given["k"], given["v"]


def _problem(given: dict[str, Any], query: Any, key: Any) -> AttentionShape:
    q_lens = _lengths(given, "q", query)
    kv_lens = _cached_lengths(given, key, len(q_lens)) if "k_cache" in given else _lengths(given, "k", key)
    left, right = (None if reach is None or reach < 0 else reach for reach in given.get("window_size", (-1, -1)))
    right = 0 if given.get("causal") else right
    pairs = sum(_visible_pairs(q_len, kv_len, left, right) for q_len, kv_len in zip(q_lens, kv_lens))
    q_len, kv_len = (max(round(sum(lengths) / max(len(lengths), 1)), 1) for lengths in (q_lens, kv_lens))
    return AttentionShape(len(q_lens), query.shape[-2], key.shape[-2], q_len, kv_len, pairs)


def _lengths(given: dict[str, Any], side: str, tensor: Any) -> list[int]:
    starts = given.get(f"cu_seqlens_{side}", given.get("cu_seqlens"))
    if starts is None:
        return [tensor.shape[1]] * int(tensor.shape[0])
    known = _true_values(starts)
    if known is None:
        sequences: int = len(starts) - 1
        return [tensor.shape[0] // sequences] * sequences
    return [end - start for start, end in zip(known, known[1:])]


def _cached_lengths(given: dict[str, Any], cache: Any, batch: int) -> list[int]:
    """Where the lengths are unknown, the cache counts as full."""
    pages = given.get("block_table", given.get("page_table"))
    room = cache.shape[1] * (1 if pages is None else pages.shape[1])
    filled = given.get("cache_seqlens")
    lengths = _true_values(filled) if isinstance(filled, torch.Tensor) else [room if filled is None else filled] * batch
    added = 0 if given.get("k") is None else given["k"].shape[1]
    return [min(length + added, room) for length in lengths or [room] * batch]


def _true_values(tensor: Any) -> list[int] | None:
    with internals.unseen_by_functions(), internals.unseen_by_dispatch():
        return None if values.is_guessed(tensor) else list(values.contents(tensor).tolist())
