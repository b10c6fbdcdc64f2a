"""Operators on the CPU. They really run, but those that initialise a model's weights wait until someone looks.

A script builds its model on the CPU and then moves it to the GPU, which needs no values. Memory that was allocated
and never written takes no room, so a model of any size fits. One that stays on the CPU gets its weights on first use.
In a candidate, whose values no one needs, every large tensor waits.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Generator

from .. import internals
from ..blocks import CPU, META, block_of, host_block, tensors_in, view_of
from ..call import OperatorCall
from ..journal import SETTINGS
from . import values

_MIN_DEFERRED_ELEMENTS = 1 << 16
_FACTORIES = {f"aten::{name}" for name in ("empty", "empty_strided", "zeros", "ones", "full", "rand", "randn")}
_FILLS = {f"aten::{name}" for name in ("uniform_", "normal_", "fill_", "zero_", "copy_")}
_COPIES = {"aten::_to_copy", "aten::clone", "aten::empty_like", "aten::zeros_like", "aten::randn_like"}


def run(call: OperatorCall) -> Any:
    if call.schema.is_view:
        return call.run()
    blocks = [block for block in map(block_of, call.tensors) if block is not None]
    if _can_wait(call, blocks):
        result = _defer(call)
    else:
        for tensor in call.tensors if blocks else ():
            fill(tensor)
        result = call.run()
    if any(block.guessed for block in blocks):
        for tensor in call.written() or tensors_in([result]):
            if not tensor.is_meta:
                host_block(tensor).guessed = True
    return result


def is_pending(tensor: Any) -> bool:
    return getattr(block_of(tensor), "pending", None) is not None


def fill(tensor: Any) -> None:
    """Run whatever was put off for this tensor's memory."""
    if is_pending(tensor):
        block = block_of(tensor)
        steps, block.pending = block.pending, None
        _replay(steps, tensor.untyped_storage())


def receive(destination: Any, source: Any) -> None:
    """Copy from the GPU. Large placeholders are made only if they are used: ``model.cpu()`` should take no room."""
    block = host_block(destination)
    block.guessed |= values.is_guessed(source)
    if is_pending(destination) and not values.has_values(source) and source.numel() >= _MIN_DEFERRED_ELEMENTS:
        layout = _layout(destination)
        block.pending = [
            *(block.pending or ()),
            lambda storage: view_of(storage, layout).copy_(values.placeholder(layout)),
        ]
    else:
        fill(destination)
        destination.copy_(values.contents(source))


def unwritten(like: Any) -> Any:
    """A host tensor that takes no room yet."""
    tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=CPU)
    host_block(tensor).pending = []
    return tensor


def truncated_normal(original: Any, tensor: Any, mean: float, std: float, a: float, b: float, **options: Any) -> Any:
    """PyTorch redraws until every value is within bounds, which means looking at them."""
    with internals.unseen_by_functions(), torch.no_grad():
        if tensor.is_meta or is_pending(tensor):
            return tensor.normal_(mean, std).clamp_(a, b)
    return original(tensor, mean, std, a, b, **options)


def _can_wait(call: OperatorCall, blocks: list[Any]) -> bool:
    if call.name in _FACTORIES:
        size = torch.Size(call.args[0]).numel()
        return (
            size >= _MIN_DEFERRED_ELEMENTS and not call.schema.written and (SETTINGS["strict"] or _building_a_model())
        )
    if not call.tensors or not is_pending(call.tensors[0]):
        return False
    if any(tensor.numel() >= _MIN_DEFERRED_ELEMENTS and not is_pending(tensor) for tensor in call.tensors):
        return False  # it may have changed by then, and a copy would save nothing
    if call.schema.written:
        simple = call.name in _FILLS or torch.Tag.pointwise in call.operator.tags
        return simple and call.schema.written == (0,) and all(tensor.is_cpu for tensor in call.tensors)
    simple = call.name in _COPIES or torch.Tag.pointwise in call.operator.tags
    return simple and len(call.schema.returned) == 1 and call.tensors[0].numel() >= _MIN_DEFERRED_ELEMENTS


def _building_a_model() -> bool:
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
        frame = frame.f_back
    return False


class _Snapshot:
    """A tensor as it is now, whatever is done to it later."""

    def __init__(self, tensor: Any) -> None:
        self._layout, self._size = _layout(tensor), tensor.untyped_storage().nbytes()
        self._steps = list(block_of(tensor).pending) if is_pending(tensor) else None
        self._tensor = tensor.clone() if self._steps is None else None

    def restore(self) -> Any:
        if self._steps is None:
            return self._tensor
        storage = torch.empty(self._size, dtype=torch.uint8).untyped_storage()
        _replay(self._steps, storage)
        return view_of(storage, self._layout)


def _defer(call: OperatorCall) -> Any:
    operator, in_place = call.operator, bool(call.schema.written)
    if in_place:
        result = call.args[0]
    else:
        shaped = call.with_tensors(lambda tensor: _layout(tensor) if tensor.dim() else tensor, META)
        if not call.tensors:
            shaped.kwargs["device"] = META
        result = unwritten(shaped.infer())
    if "empty" in call.name:
        return result
    layout = _layout(result)
    args = [_Snapshot(arg) if isinstance(arg, torch.Tensor) else arg for arg in call.args[in_place:]]
    kwargs = {name: value for name, value in call.kwargs.items() if name != "generator"}
    if "dtype" in call.schema.arguments and not call.tensors:
        kwargs["dtype"] = result.dtype  # the default type may have changed by then
    random = torch.Tag.nondeterministic_seeded in operator.tags
    seed = int(torch.randint(1 << 62, (), generator=call.kwargs.get("generator"))) if random else 0

    def step(storage: Any) -> None:
        target = view_of(storage, layout)
        inputs = [arg.restore() if isinstance(arg, _Snapshot) else arg for arg in args]
        random_state = torch.get_rng_state()
        torch.set_rng_state(Generator().manual_seed(seed).get_state())
        if in_place:
            operator(target, *inputs, **kwargs)
        else:
            target.copy_(operator(*inputs, **kwargs))
        torch.set_rng_state(random_state)

    block = block_of(result)
    overwrites = call.name in _FILLS and result.numel() * result.element_size() == result.untyped_storage().nbytes()
    block.pending = [step] if overwrites else [*block.pending, step]
    return result


def _replay(steps: list[Any], storage: Any) -> None:
    with internals.unseen_by_dispatch(), internals.unseen_by_functions(), torch.no_grad():
        for step in steps:
            step(storage)


def _layout(tensor: Any) -> Any:
    """A meta tensor that remembers where ``tensor`` lies in its storage without keeping that alive."""
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    flat = torch.empty(elements, dtype=tensor.dtype, device=META)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
