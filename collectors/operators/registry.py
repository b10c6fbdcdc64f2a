"""Finding an operator's rule, and writing its row of the operators table."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from perfscope.collectors.operators import (
    attention,
    compiled,
    convolution,
    copies,
    linear_algebra,
    lookups,
    matmul,
    norms,
    one_pass,
    pointwise,
    pooling,
    reductions,
    resampling,
    sequences,
    sorting,
    special_products,
    tensor_lists,
)
from perfscope.collectors.operators.complex_numbers import complex_work, has_complex_tensors
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, core_dtype, tensors_in, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work

_FAMILIES = (
    linear_algebra,
    lookups,
    one_pass,
    resampling,
    sequences,
    sorting,
    special_products,
    attention,
    convolution,
    matmul,
    norms,
    pointwise,
    pooling,
    reductions,
    tensor_lists,
    copies,
)
_RULES: dict[str, Rule] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
_MOST_SHAPES_SHOWN = 6


def work_of(name: str, inputs: Sequence[object], outputs: object = None, *, tf32: bool = False) -> Work | None:
    """The work of one call, or ``None`` if the arguments do not settle it.

    ``name`` is like ``aten::mm`` or ``aten.mm.default``. ``inputs`` are in schema order: `TensorArg`s, lists, numbers,
    bools, strings, ``None`` and `UNRECORDED`. With ``outputs`` (a tensor, or any nesting of lists of them), an operator
    that has no rule still gets bytes, so leave views out. ``tf32`` says that FP32 products ran on tensor cores.
    """
    call = Call(_bare_name(name), inputs, list(tensors_in([outputs])), tf32)
    rule = _rule_for(call)
    if rule and has_complex_tensors(call):
        rule = partial(complex_work, rule)
    for attempt in (rule, _bytes_only):
        try:
            if attempt:
                return attempt(call)
        # Schemas change between releases, so a trace can hold shapes that a rule's arithmetic does not fit.
        except (UnknownWorkError, ValueError, IndexError, ArithmeticError):
            continue
    return None


def operator_row(name: str, inputs: Sequence[object], work: Work | None) -> dict[str, Any]:
    """A row of the ``operators`` table."""
    return {
        "name": name,
        "shapes": _describe_shapes(inputs),
        "ops": msgspec.json.encode(work.ops).decode() if work and work.ops else None,
        "flops": math.nan if work is None or work.flops is None else float(work.flops),
        "dram_bytes": float(work.dram_bytes) if work else math.nan,
        "precision": work.precision if work else None,
    }


def _rule_for(call: Call) -> Rule | None:
    if call.name.startswith(compiled.NAMESPACE):
        return compiled.fused_kernel
    if one_pass.INDUCTOR_KERNEL.match(call.name):
        return one_pass.inductor_kernel
    return _RULES.get(call.name) or (_RULES.get(call.name[:-1]) if call.in_place else None)


def _bare_name(name: str) -> str:
    """Without the overload, and without the namespace if that is ``aten``."""
    namespace, _, rest = name.partition("::" if "::" in name else ".")
    if not rest:
        return name
    operator = rest.partition(".")[0]
    return operator if namespace == "aten" else f"{namespace}::{operator}"


def _bytes_only(call: Call) -> Work:
    if not call.outputs:
        raise UnknownWorkError
    return Work(None, total_bytes(call.inputs) + total_bytes(call.outputs), None)


def _describe_shapes(inputs: Sequence[object]) -> str | None:
    tensors = list(tensors_in(inputs))
    shown = [_describe(tensor) for tensor in tensors[:_MOST_SHAPES_SHOWN]]
    if len(tensors) > len(shown):
        shown.append(f"and {len(tensors) - len(shown)} more")
    return ", ".join(shown) or None


def _describe(tensor: TensorArg) -> str:
    return f"{core_dtype(tensor.dtype) or tensor.dtype}{list(tensor.shape)}"
