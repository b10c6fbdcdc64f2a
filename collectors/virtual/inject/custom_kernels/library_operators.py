"""Operators that a script or a package registered with ``torch.library``."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch

from ..blocks import tensors_in
from ..call import OperatorCall
from ..journal import journal
from . import opaque

_torch: Any = torch
_PYTORCH_NAMESPACES = ("aten::", "prim::", "prims::", "profiler::", "c10d::", "_c10d_functional::")
_NUMBERS = {"int": 1, "SymInt": 1, "float": 1.0, "bool": True}


def is_custom(call: OperatorCall) -> bool:
    return not call.name.startswith(_PYTORCH_NAMESPACES)


def run(call: OperatorCall) -> Any:
    """Record the operator and return its results.

    One whose Python body launches Triton kernels, products or attention is recorded as what that body runs.
    """
    telling_before = opaque.seen.telling_kernels
    try:
        with opaque.set_aside() as inner_work:
            result = _run_body(call)
    except Exception:
        result = _infer(call)
    else:
        if opaque.seen.telling_kernels > telling_before:
            if journal.capture is None:
                journal.run(inner_work)
            else:
                journal.capture += inner_work
            return result
    tensors = {id(tensor): tensor for tensor in (*call.tensors, *tensors_in([result])) if tensor.is_meta}
    opaque.record(call.name, list(tensors.values()))
    return result


def _run_body(call: OperatorCall) -> Any:
    """Run the function given to ``custom_op`` or ``triton_op`` as the script's own code. Raises if there is none."""
    from ..device.devices import Disguise  # these two import this module
    from ..operators.dispatch import OperatorRecorder

    bodies = sys.modules["torch._library.custom_ops"].OPDEFS[call.name]._backend_fns
    body = bodies.get("cuda") or bodies[None]
    is_disguised = any(isinstance(mode, Disguise) for mode in _torch.overrides._get_current_function_mode_stack())
    disguise = contextlib.nullcontext() if is_disguised else Disguise()
    with _torch._C._EnableTorchFunction(), disguise, OperatorRecorder():  # type: ignore[no-untyped-call]
        return body(*call.args, **call.kwargs)


def _infer(call: OperatorCall) -> Any:
    """By its fake kernel or, failing that, by its schema."""
    with contextlib.suppress(RuntimeError):
        return call.infer()
    results = []
    for returned, position in zip(call.operator._schema.returns, call.schema.returned):
        kind = str(returned.type)
        if position is not None:
            results.append(call.inputs()[position])
        elif "Tensor" in kind:
            opaque.note_guessed_results(call.name)
            like = torch.empty_like(next(tensor for tensor in call.tensors if tensor.is_meta))
            results.append([like] if kind.startswith("List") else like)
        else:
            results.append(_NUMBERS.get(kind))
    return tuple(results) if len(results) > 1 else next(iter(results), None)
