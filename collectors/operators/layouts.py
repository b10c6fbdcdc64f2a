"""How PyTorch walks the tensors of an elementwise operator, which decides the kernel that it launches.

It orders the dimensions as the result lies in memory, and merges those that follow each other in every tensor. If one
dimension with no gaps remains, the kernel loads whole vectors. Otherwise it works out each element's address.
"""

from collections.abc import Sequence
from typing import NamedTuple

from perfscope.collectors.operators.tensors import TensorArg
from perfscope.core.ops.streaming import Access

_SECTOR_BYTES = 32
"""The least that a load takes from L2."""
_SHORTEST_WASTEFUL_RUN = 64
"""With a shorter innermost dimension, one block goes on to use the rest of each sector that it loaded."""


class Walk(NamedTuple):
    """The fields of an `Elementwise` op that follow from its tensors."""

    access: Access = "contiguous"
    dimensions: int = 1
    casts: bool = False


CONTIGUOUS = Walk()


class _Dimension(NamedTuple):
    size: int
    steps: tuple[int, ...]
    """In elements, for each tensor."""


def walk_of(result: TensorArg, operands: Sequence[TensorArg], *, casts: bool = False) -> Walk:
    """A result without strides is new, and laid out like the operands. An operand without them is contiguous."""
    shape = result.shape
    steps = [_broadcast_strides(operand, shape) for operand in operands]
    result_steps = _known_strides(result) or _new_strides(shape, steps)
    dimensions = _merged(shape, [result_steps, *steps])
    if not dimensions or (len(dimensions) == 1 and set(dimensions[0].steps) == {1}):
        return Walk(casts=casts)
    inner = dimensions[0]
    widest_step_bytes = max(
        step * tensor.element_bytes for step, tensor in zip(inner.steps, [result, *operands], strict=True)
    )
    wastes_sectors = widest_step_bytes >= _SECTOR_BYTES and inner.size >= _SHORTEST_WASTEFUL_RUN
    return Walk("transposed" if wastes_sectors else "strided", len(dimensions), casts)


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return _dense_strides(shape, range(len(shape) - 1, -1, -1))


def is_contiguous(tensor: TensorArg) -> bool:
    axes = zip(tensor.shape, _strides(tensor), contiguous_strides(tensor.shape), strict=True)
    return all(step == dense_step for size, step, dense_step in axes if size > 1)


def innermost_axis(tensor: TensorArg) -> int | None:
    """The dimension along which values lie closest together, if any has more than one."""
    axes = enumerate(zip(tensor.shape, _strides(tensor), strict=True))
    moving = [(step, axis) for axis, (size, step) in axes if size > 1 and step]
    return min(moving)[1] if moving else None


def _known_strides(tensor: TensorArg) -> tuple[int, ...] | None:
    is_recorded = tensor.strides is not None and len(tensor.strides) == len(tensor.shape)
    return tuple(tensor.strides or ()) if is_recorded else None


def _strides(tensor: TensorArg) -> tuple[int, ...]:
    return _known_strides(tensor) or contiguous_strides(tensor.shape)


def _broadcast_strides(tensor: TensorArg, shape: Sequence[int]) -> tuple[int, ...]:
    own = (step if size > 1 else 0 for size, step in zip(tensor.shape, _strides(tensor), strict=True))
    return (*[0] * (len(shape) - len(tensor.shape)), *own)[-len(shape) :] if shape else ()


def _new_strides(shape: Sequence[int], operand_steps: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Dense, in the order of the first operand that is not broadcast."""
    for steps in operand_steps:
        if all(step for size, step in zip(shape, steps, strict=True) if size > 1):
            return _dense_strides(shape, sorted(range(len(shape)), key=steps.__getitem__))
    return contiguous_strides(shape)


def _dense_strides(shape: Sequence[int], innermost_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def _merged(shape: Sequence[int], tensor_steps: Sequence[tuple[int, ...]]) -> list[_Dimension]:
    """Innermost first, by the first tensor's steps."""
    dimensions = [_Dimension(size, tuple(steps)) for size, *steps in zip(shape, *tensor_steps, strict=True) if size > 1]
    merged: list[_Dimension] = []
    for outer in sorted(dimensions, key=lambda dimension: dimension.steps):
        if merged and outer.steps == tuple(merged[-1].size * step for step in merged[-1].steps):
            merged[-1] = _Dimension(merged[-1].size * outer.size, merged[-1].steps)
        else:
            merged.append(outer)
    return merged
