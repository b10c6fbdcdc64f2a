"""What a rule is given, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from perfscope.collectors.operators.layouts import CONTIGUOUS, Walk, contiguous_strides, is_contiguous, walk_of
from perfscope.collectors.operators.tensors import (
    TensorArg,
    UnknownWorkError,
    core_dtype,
    is_float,
    streamed_dtype,
    tensors_in,
)
from perfscope.core.gpu import Precision
from perfscope.core.ops import ELEMENT_BYTES, DType, Elementwise, Op


class _Unrecorded(Enum):
    VALUE = "unrecorded"


UNRECORDED = _Unrecorded.VALUE
"""An argument that was passed but whose value is not known, as in traces from before PyTorch 2.1."""

# The types that factories and casts are commonly asked for, by their number in c10::ScalarType, as traces give them.
_SCALAR_TYPES = {0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64"}
_SCALAR_TYPES |= {11: "bool", 15: "bfloat16", 23: "float8_e5m2", 24: "float8_e4m3fn"}


@dataclass(frozen=True, slots=True)
class Work:
    """The work of one execution of an operator."""

    flops: float | None
    dram_bytes: float
    precision: Precision | None
    ops: tuple[Op, ...] = ()
    """The same work as core ops. Empty where they cannot describe it."""
    cleared_bytes: float = 0
    """The part of ``dram_bytes`` spent zeroing the output first. A trace shows that as an operator of its own."""


@dataclass(frozen=True, slots=True)
class Call:
    """One call of an operator. Each accessor raises `UnknownWorkError` if the argument is not what it asks for."""

    name: str
    inputs: Sequence[object]
    outputs: Sequence[TensorArg]
    """Empty in a trace, which records only inputs."""
    tf32: bool

    @property
    def in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__")

    def get(self, position: int | None) -> object:
        """The argument, or ``None`` if it was left to its default or this form of the operator has none."""
        return self.inputs[position] if position is not None and position < len(self.inputs) else None

    def tensor(self, position: int) -> TensorArg:
        value = self.get(position)
        if not isinstance(value, TensorArg):
            raise UnknownWorkError
        return value

    def tensors(self, position: int) -> list[TensorArg]:
        listed = self.get(position)
        found = list(tensors_in(listed)) if isinstance(listed, list | tuple) else []
        if not found:
            raise UnknownWorkError
        return found

    def integer(self, position: int | None, default: int | None = None) -> int:
        value = default if self.get(position) is None else self.get(position)
        if not isinstance(value, int):
            raise UnknownWorkError
        return value

    def flag(self, position: int | None) -> bool:
        return bool(self.integer(position, 0))

    def integers(self, position: int | None, default: Sequence[int] | None = None) -> tuple[int, ...]:
        value = self.get(position)
        if default is not None and value in (None, [], ()):
            value = default
        listed = value if isinstance(value, list | tuple) else [value]
        values = tuple(item for item in listed if isinstance(item, int))
        if len(values) != len(listed):
            raise UnknownWorkError
        return values

    def per_axis(self, position: int | None, axes: int, default: Sequence[int] | None = None) -> tuple[int, ...]:
        """A stride, padding or the like, where one number stands for every axis."""
        values = self.integers(position, default)
        return values * axes if len(values) == 1 else values

    def result_dtype(self, usual: str, position: int | None = None) -> str:
        """The first output's type: as seen, else as the ``dtype`` argument at ``position`` asks, else ``usual``."""
        if self.outputs:
            return self.outputs[0].dtype
        asked = self.get(position)
        if isinstance(asked, str):
            return asked.removeprefix("torch.")
        return _SCALAR_TYPES.get(asked, "") if type(asked) is int else usual

    def matrix_dtype(self, tensor: TensorArg) -> DType:
        dtype = core_dtype(tensor.dtype)
        if dtype is None:
            raise UnknownWorkError
        return "tf32" if dtype == "fp32" and self.tf32 else dtype


Rule = Callable[[Call], Work]


def rules_for(names: str, rule: Rule) -> dict[str, Rule]:
    """The same rule for each of the names, which are separated by spaces."""
    return dict.fromkeys(names.split(), rule)


def vector_work(flops: float, dram_bytes: float, dtype: str, *ops: Op, cleared_bytes: float = 0) -> Work:
    """Work outside matrix products. Narrow floats are computed in FP32, and integer arithmetic is not FLOPs."""
    counted = None if dtype.startswith("complex") else flops if is_float(dtype) else 0
    return Work(counted, dram_bytes, "fp64" if dtype == "float64" else "fp32", ops, cleared_bytes)


def streaming_work(
    flops: float,
    dram_bytes: float,
    result: TensorArg,
    walk: Walk = CONTIGUOUS,
    *,
    instructions: int = 1,
    launches: int = 1,
) -> Work:
    """Work that streams through memory, described as the elementwise op that moves about as much."""
    if not result.elements:
        return vector_work(flops, dram_bytes, result.dtype)
    op = elementwise_op(dram_bytes, result, walk, instructions=instructions, launches=launches)
    return vector_work(flops, dram_bytes, result.dtype, op)


def elementwise_op(
    dram_bytes: float, result: TensorArg, walk: Walk, *, instructions: int = 1, launches: int = 1
) -> Elementwise:
    """The op with one element for each of the result's, and enough inputs to move about these bytes."""
    dtype = streamed_dtype(result.dtype)
    return Elementwise(
        elements=result.elements,
        inputs=max(round(dram_bytes / (result.elements * ELEMENT_BYTES[dtype])) - 1, 0),
        dtype=dtype,
        access=walk.access,
        dimensions=walk.dimensions,
        casts=walk.casts,
        instructions=instructions,
        launches=launches,
    )


def with_inner_steps(call: Call, work: Work, *steps: Op) -> Work:
    """Adds the kernels of operators that this one calls. A trace lists those as operators of their own."""
    return replace(work, ops=(*work.ops, *steps)) if call.outputs and work.ops else work


def made_contiguous(*tensors: TensorArg) -> list[Op]:
    """The copies that an operator makes if its kernel takes only contiguous tensors."""
    copies: list[Op] = []
    for tensor in tensors:
        if tensor.elements and not is_contiguous(tensor):
            dense = TensorArg(tensor.shape, tensor.dtype, contiguous_strides(tensor.shape))
            copies.append(elementwise_op(tensor.bytes + dense.bytes, dense, walk_of(dense, [tensor])))
    return copies


def axis(dim: int, tensor: TensorArg) -> int:
    """A dimension counted from the front."""
    rank = max(len(tensor.shape), 1)
    if not -rank <= dim < rank:
        raise UnknownWorkError
    return dim % rank
