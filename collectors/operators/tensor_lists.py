"""Operators over lists of tensors: the foreach family and fused optimisers."""

import math
from collections.abc import Sequence
from functools import partial

from perfscope.collectors.operators.layouts import Walk
from perfscope.collectors.operators.pointwise import INSTRUCTIONS, OPERANDS, elementwise
from perfscope.collectors.operators.tensors import TensorArg, tensors_in, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for, streaming_work

_TENSORS_PER_LAUNCH = {1: 110, 2: 64, 3: 48, 4: 36, 5: 30}
"""By the number of lists: a kernel's arguments have room for only so many addresses."""
_INSTRUCTIONS_PER_OPTIMISER_FLOP = 5
"""Its roots and divisions each count as one FLOP."""


def _as_one(
    call: Call,
    flops: float,
    dram_bytes: float,
    tensors: Sequence[TensorArg],
    instructions: int = 1,
    more_launches: int = 0,
) -> Work:
    """The kernels walk the lists in chunks, as if each were one long tensor."""
    lists = sum(isinstance(value, list | tuple) and any(tensors_in(value)) for value in call.inputs)
    lists += not call.in_place  # the results
    launches = math.ceil(len(tensors) / _TENSORS_PER_LAUNCH[min(lists, max(_TENSORS_PER_LAUNCH))]) + more_launches
    whole = TensorArg((sum(tensor.elements for tensor in tensors),), tensors[0].dtype)
    return streaming_work(flops, dram_bytes, whole, Walk("chunked"), instructions=instructions, launches=launches)


def _foreach(call: Call, name: str) -> Work:
    firsts = call.tensors(0)
    others = call.inputs[1 : OPERANDS[name]]
    parts = [
        elementwise(
            name,
            [first, *(other[n] if isinstance(other, list | tuple) and other else other for other in others)],
            first if call.in_place else None,
        )
        for n, first in enumerate(firsts)
    ]
    flops, moved = sum(part.flops or 0 for part in parts), sum(part.dram_bytes for part in parts)
    return _as_one(call, flops, moved, firsts, INSTRUCTIONS.get(name, 1))


def _passes(call: Call, passes: int, flops_each: int) -> Work:
    """Reads or writes its first list ``passes`` times."""
    tensors = call.tensors(0)
    return _as_one(call, flops_each * sum(t.elements for t in tensors), passes * total_bytes(tensors), tensors)


def _copy(call: Call) -> Work:
    targets = call.tensors(0)
    return _as_one(call, 0, total_bytes([targets, call.tensors(1)]), targets)


def _norm(call: Call) -> Work:
    """A last kernel adds up the chunks of each tensor."""
    tensors = call.tensors(0)
    flops = 2 * sum(tensor.elements for tensor in tensors)
    return _as_one(call, flops, total_bytes(tensors), tensors, more_launches=1)


def _optimiser(call: Call, states: int, flops_each: int) -> Work:
    """Reads the gradients, and reads and writes the parameters and each of the lists of state that follow them."""
    parameters = call.tensors(0)
    updated = [*parameters, *tensors_in(call.inputs[2 : 2 + states])]
    moved = 2 * total_bytes(updated) + total_bytes(call.tensors(1))
    flops = flops_each * sum(tensor.elements for tensor in parameters)
    return _as_one(call, flops, moved, parameters, flops_each * _INSTRUCTIONS_PER_OPTIMISER_FLOP)


RULES: dict[str, Rule] = {
    **{f"_foreach_{name}": partial(_foreach, name=name) for name in OPERANDS},
    "_foreach_zero": partial(_passes, passes=1, flops_each=0),
    "_amp_foreach_non_finite_check_and_unscale": partial(_passes, passes=2, flops_each=1),
    "_foreach_copy": _copy,
    "_foreach_norm": _norm,
    **rules_for("_fused_adam _fused_adamw", partial(_optimiser, states=3, flops_each=14)),
    "_fused_adagrad": partial(_optimiser, states=1, flops_each=7),
    "_fused_sgd": partial(_optimiser, states=1, flops_each=4),
}
