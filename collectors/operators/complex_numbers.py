"""The work of an operator on complex tensors, from that of the same operator on real ones."""

from collections.abc import Sequence
from dataclasses import replace

from perfscope.collectors.operators.algorithms import COMPLEX_COST
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, tensors_in
from perfscope.collectors.operators.work import Call, Rule, Work

_REAL_PART = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def has_complex_tensors(call: Call) -> bool:
    return any(tensor.dtype in _REAL_PART for tensor in tensors_in([call.inputs, call.outputs]))


def complex_work(rule: Rule, call: Call) -> Work:
    """A rule that counts complex FLOPs itself is taken at its word."""
    try:
        work = rule(call)
    except UnknownWorkError:
        work = None
    if work and work.flops is not None:
        return work
    real = rule(replace(call, inputs=_real_parts(call.inputs), outputs=list(map(_real_part, call.outputs))))
    flops = None if real.flops is None else COMPLEX_COST * real.flops
    if work:
        return replace(work, flops=flops, precision=real.precision)
    return replace(real, flops=flops, dram_bytes=2 * real.dram_bytes)


def _real_part(tensor: TensorArg) -> TensorArg:
    return replace(tensor, dtype=_REAL_PART.get(tensor.dtype, tensor.dtype))


def _real_parts(values: Sequence[object]) -> list[object]:
    def convert(value: object) -> object:
        if isinstance(value, list | tuple):
            return _real_parts(value)
        return _real_part(value) if isinstance(value, TensorArg) else value

    return list(map(convert, values))
