"""Tensors without their values: sizes in memory, broadcasting and type promotion."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest

from perfscope.core.ops import DType

_ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "uint8", "int8", "float4_e2m1fn_x2"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32", "complex32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64", "complex64"), 8),
    "complex128": 16,
}
_CORE_DTYPES: dict[str, DType] = {
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int8": "int8",
    "float4_e2m1fn_x2": "fp4",
}


class UnknownWorkError(Exception):
    """The arguments do not settle the work. It never leaves this package."""


@dataclass(frozen=True, slots=True)
class TensorArg:
    """A tensor argument. ``dtype`` is PyTorch's name without ``torch.``, or empty if it was not recorded."""

    shape: Sequence[int]
    dtype: str
    strides: Sequence[int] | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.dtype)

    @property
    def bytes(self) -> int:
        """What reading all of it moves. An expanded dimension, or windows that overlap, are stored only once."""
        stored = self.elements
        if stored and self.strides is not None and len(self.strides) == len(self.shape):
            axes = [(size, abs(step)) for size, step in zip(self.shape, self.strides, strict=True) if step]
            stored = min(math.prod(size for size, _ in axes), 1 + sum((size - 1) * step for size, step in axes))
        return stored * self.element_bytes

    @property
    def dense_bytes(self) -> int:
        """What writing a new tensor of this shape and type moves."""
        return self.elements * self.element_bytes


def element_bytes(dtype: str) -> int:
    if dtype.startswith("float8"):
        return 1
    if dtype not in _ELEMENT_BYTES:
        raise UnknownWorkError
    return _ELEMENT_BYTES[dtype]


def core_dtype(dtype: str) -> DType | None:
    """The type as an `Op` names it, if an `Op` can have it."""
    return "fp8" if dtype.startswith("float8") else _CORE_DTYPES.get(dtype)


def streamed_dtype(dtype: str) -> DType:
    """The type that stands for this one in a streaming op. Integers and bools count by their size alone."""
    stand_ins: dict[int, DType] = {1: "int8", 2: "fp16"}
    return core_dtype(dtype) or stand_ins.get(element_bytes(dtype), "fp32")


def is_float(dtype: str) -> bool:
    return "float" in dtype


def tensors_in(values: Iterable[object]) -> Iterator[TensorArg]:
    """The tensors among the values, those inside lists included."""
    for value in values:
        if isinstance(value, TensorArg):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def total_bytes(values: Iterable[object]) -> int:
    return sum(tensor.bytes for tensor in tensors_in(values))


def broadcast(shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise UnknownWorkError
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def promote(operands: Sequence[object]) -> str:
    """The result type by PyTorch's rules: a scalar changes it only by being of a higher kind."""
    tensors = list(tensors_in(operands))
    if not tensors:
        raise UnknownWorkError
    dtype = reduce(_wider, (tensor.dtype for tensor in [t for t in tensors if t.shape] or tensors))
    scalars = [tensor.dtype for tensor in tensors if not tensor.shape]
    scalars += ["float32" if isinstance(x, float) else "int64" for x in operands if type(x) in (float, int)]
    for scalar in scalars:
        if _kind(scalar) > _kind(dtype):
            # A trace shows a Python float as a float64 tensor with no dimensions, but it counts as the default type.
            dtype = "float32" if scalar == "float64" else scalar
    return dtype


def _kind(dtype: str) -> int:
    return 3 if dtype.startswith("complex") else 2 if is_float(dtype) else 0 if dtype == "bool" else 1


def _wider(first: str, second: str) -> str:
    mixed = {("bfloat16", "float16"): "float32", ("int8", "uint8"): "int16"}
    widest = max(first, second, key=lambda dtype: (_kind(dtype), element_bytes(dtype)))
    return mixed.get((min(first, second), max(first, second)), widest)
