"""Compiled regions: their operators are held back until the region ends, and then recorded as fused kernels.

The code itself runs eagerly, so autograd, control flow and hooks behave as they do without the compiler. An operator
of the backward pass is compiled if the autograd node that runs it was made inside a region.
"""

from __future__ import annotations

import bisect
import threading
from typing import Any, Callable, Hashable

import torch

from .. import internals
from ..call import OperatorCall
from ..journal import journal
from . import layouts
from .dataflow import OperatorGraph
from .fusion import Extent, FusedKernel, schedule

_MOST_NAMED = 6


class _State(threading.local):
    def __init__(self) -> None:
        self.compiling = False
        self.keeps_gradients = False
        self.graph = OperatorGraph()
        self.boundaries: list[int] = []
        """The numbers of the autograd nodes at which regions began and ended, in turn."""


_state = _State()
_descriptions: dict[Hashable, dict[str, Any]] = {}


def run(function: Callable[..., Any], args: Any, kwargs: Any, *, compiled: bool) -> Any:
    """Call a function with the compiler on or off."""
    if _state.compiling == compiled:
        return function(*args, **kwargs)
    _switch(None)
    _state.keeps_gradients = torch.is_grad_enabled()
    returned = None
    try:
        result = function(*args, **kwargs)
        returned = internals.tensors_within(result) or None
        return result
    finally:
        _switch(returned)


def _switch(returned: list[Any] | None) -> None:
    _state.compiling = not _state.compiling
    _state.boundaries.append(internals.next_autograd_number())
    drain(returned)


def is_compiled() -> bool:
    """Whether the operator that is running belongs to a region, or to the backward pass of one."""
    if not _state.boundaries:
        return False
    number = internals.running_autograd_number()
    if _state.compiling or number is None:
        return _state.compiling
    return bisect.bisect_right(_state.boundaries, number) % 2 == 1


def record(call: OperatorCall, outputs: list[Any], key: Hashable, describe: Callable[[], dict[str, Any]]) -> None:
    """Record an operator now, or hold it back if a region is under way."""
    compiled, graph = is_compiled(), _state.graph
    if not compiled and not graph.nodes:
        journal.record(key, describe)
        return
    if not graph.nodes and not _state.compiling:
        internals.after_backward(drain)
    graph.is_training |= _state.keeps_gradients or not _state.compiling
    place = journal.place()
    if not (compiled and graph.add(call, outputs, place)):
        if key not in _descriptions:
            _descriptions[key] = describe()
        graph.add_library_call(call, outputs, place, (key, _descriptions[key]))


def drain(returned: list[Any] | None = None) -> None:
    """End the graph, and record its kernels. Without ``returned``, all that is still allocated counts as a result."""
    graph = _state.graph
    if not graph.nodes:
        return
    _state.graph = OperatorGraph()
    with internals.unseen_by_functions():
        graph.mark_survivors(returned)
    _choose_layout(graph)
    for kernel in schedule(graph.nodes):
        _, largest = max(kernel.nodes, key=lambda entry: entry[1].flops)
        if largest.library_call:
            key, description = largest.library_call
            journal.record(key, description.copy, place=largest.place)
        else:
            journal.record(*_entry(kernel), place=largest.place)


def _choose_layout(graph: OperatorGraph) -> None:
    nodes = [node for node in graph.nodes if node.library_call and layouts.is_convolution(node.library_call[1])]
    if layouts.prefers_channels_last([node.library_call[1] for node in nodes], training=graph.is_training):
        for node in nodes:
            key, description = node.library_call
            node.library_call = ((key, "channels last"), layouts.in_channels_last(description))


def _entry(kernel: FusedKernel) -> tuple[Hashable, Callable[[], dict[str, Any]]]:
    """`collectors.operators.compiled` reads this form."""
    names = list(dict.fromkeys(node.name for _, node in kernel.nodes))
    name = "compiled::" + "_".join(names[:_MOST_NAMED])
    reads, writes = tuple(kernel.read_extents()), tuple(kernel.writes)
    flops = sum(node.flops for _, node in kernel.nodes)
    return (name, reads, writes, flops), lambda: {
        "operator": name,
        "inputs": [flops, *map(_describe, reads)],
        "outputs": [*map(_describe, writes)],
        "tf32": False,
    }


def _describe(extent: Extent) -> dict[str, Any]:
    return {"shape": [extent.elements], "dtype": extent.dtype, "strides": [1]}
