"""FlexAttention as one fused kernel, whose work is found by running the script's mask function on the host."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import internals
from ..blocks import CPU, CUDA
from ..device.devices import as_device
from ..journal import journal, script_line
from ..operators import values
from .masked_attention import AttentionShape, attend, visible_pairs

_MOST_PAIRS_TESTED = 1 << 22
_FEWEST_ROWS_TESTED = 16


def install(flex: Any) -> None:
    flex.create_mask = _broadcasting(flex.create_mask)
    flex.flex_attention = _fused(flex, flex.flex_attention)


def _broadcasting(create_mask: Any) -> Any:
    """PyTorch spreads a mask function with ``vmap``, whose tensors hide their device. Broadcasting does the same."""

    @functools.wraps(create_mask)
    def create(mod_fn: Any, B: Any, H: Any, Q_LEN: int, KV_LEN: int, device: Any = None, *rest: Any) -> Any:
        if device is not None and as_device(device) != CUDA:
            return create_mask(mod_fn, B, H, Q_LEN, KV_LEN, device, *rest)
        shape = (B or 1, H or 1, Q_LEN, KV_LEN)
        try:
            return mod_fn(*_crossed([torch.arange(size, device=CUDA) for size in shape])).expand(shape)
        except (TypeError, RuntimeError, IndexError):  # it modifies scores, or works on single positions only
            return torch.empty(shape, dtype=torch.bool, device=CUDA)

    return create


def _crossed(axes: list[Any]) -> list[Any]:
    return [axis.view([-1 if other == own else 1 for other in range(4)]) for own, axis in enumerate(axes)]


def _fused(flex: Any, original: Any) -> Any:
    @functools.wraps(original)
    def flex_attention(
        query: Any,
        key: Any,
        value: Any,
        score_mod: Any = None,
        block_mask: Any = None,
        scale: Any = None,
        enable_gqa: bool = False,
        return_lse: bool = False,
        kernel_options: Any = None,
        **options: Any,
    ) -> Any:
        if not query.is_cuda:
            given = (score_mod, block_mask, scale, enable_gqa, return_lse, kernel_options)
            return original(query, key, value, *given, **options)
        if torch.is_autocast_enabled():
            query, key, value = (tensor.to(torch.get_autocast_dtype("cuda")) for tensor in (query, key, value))
        (batch, heads, q_len, _), (_, kv_heads, kv_len, _) = query.shape, key.shape
        if heads % kv_heads or (heads != kv_heads and not enable_gqa):
            raise ValueError(f"The query has {heads} heads and the key {kv_heads}, with enable_gqa={enable_gqa}.")
        pairs = q_len * kv_len if block_mask is None else _pairs(block_mask, q_len, kv_len)
        problem = AttentionShape(batch, heads, kv_heads, q_len, kv_len, round(batch * pairs))
        output = attend("flex_attention", query, key, value, problem)

        def per_row(wanted: bool) -> Any:
            return query.new_empty((batch, heads, q_len), dtype=torch.float32) if wanted else None

        request = options.get("return_aux")
        if request is not None:
            return output, flex.AuxOutput(*map(per_row, request))
        return (output, per_row(True)) if return_lse else output

    return flex_attention


def _pairs(block_mask: Any, q_len: int, kv_len: int) -> float:
    """How many pairs the mask leaves in the average head of the average sequence."""
    known: dict[Any, float] = vars(block_mask).setdefault("_perfscope_pairs", {})
    key = (block_mask.mask_mod, q_len, kv_len)
    if key not in known:
        with _OnHost() as host:
            try:
                by_function = _pairs_by_function(block_mask, q_len, kv_len)
            except Exception:
                by_function, host.guessed = q_len * kv_len, True
        if host.guessed:
            journal.note(
                "caution",
                f"The FlexAttention mask at {script_line()} could not be worked out from true values, so its share "
                "of the work may differ on a GPU.",
            )
        known[key] = min(by_function, _pairs_in_blocks(block_mask))
    return known[key]


def _pairs_by_function(block_mask: Any, q_len: int, kv_len: int) -> float:
    """Exact for a small mask, and for a causal one with or without a window. Otherwise from a sample of queries."""
    batch, heads = (1, 1, *block_mask.kv_num_blocks.shape[:-1])[-2:]
    tested = min(q_len, max(_MOST_PAIRS_TESTED // (batch * heads * kv_len), _FEWEST_ROWS_TESTED))
    rows = torch.linspace(0, q_len - 1, tested, dtype=torch.float64, device=CPU).round().long()
    sequences, own_heads, keys = (torch.arange(size, device=CPU) for size in (batch, heads, kv_len))
    mask = block_mask.mask_mod(*_crossed([sequences, own_heads, rows, keys])).expand(batch, heads, tested, kv_len)
    keys_seen = mask.sum(-1)
    window = int(keys_seen.max())
    if bool((keys_seen == (rows + kv_len - q_len + 1).clamp(0, window)).all()):
        return visible_pairs(q_len, kv_len, window - 1, 0)
    return float(keys_seen.double().mean()) * q_len


def _pairs_in_blocks(block_mask: Any) -> float:
    """A script may list the blocks itself, and so hide more than its function does."""
    counts = [count for count in (block_mask.kv_num_blocks, block_mask.full_kv_num_blocks) if count is not None]
    with internals.unseen_by_functions(), internals.unseen_by_dispatch():
        if any(map(values.is_guessed, counts)):
            return float("inf")
        blocks = sum(float(values.contents(count).sum(-1).double().mean()) for count in counts)
    return float(blocks * block_mask.BLOCK_SIZE[0] * block_mask.BLOCK_SIZE[1])


class _OnHost(TorchFunctionMode):
    """Computes with the contents of the GPU tensors that a function has captured, and records nothing."""

    guessed = False

    def __enter__(self) -> _OnHost:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with internals.unseen_by_functions(), internals.unseen_by_dispatch():
            if getattr(function, "__name__", "") != "__get__":  # a shape needs no contents
                args, kwargs = internals.map_tensors(self._contents, (args, kwargs))
            return function(*args, **(kwargs or {}))

    def _contents(self, tensor: Any) -> Any:
        self.guessed |= values.is_guessed(tensor)
        return values.contents(tensor)
