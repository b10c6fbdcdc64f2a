"""Registers and masks of lanes, for all sampled threads at once.

Both are arrays by (block, warp, lane). An axis along which all values agree has length 1, so that a value which is the
same for every thread costs one element. A register keeps its bits, and each read views them as the type it needs.
"""

import numpy as np

from perfscope.collectors.source.ptx.syntax import is_literal
from perfscope.collectors.source.ptx.values import DTYPES, Array, cast, constant, uniform

Registers = dict[str, Array]
ALL_LANES = uniform(True, bool)
"""The mask of all lanes. No other mask has a single element, and a mask of no lanes is None."""


def read(registers: Registers, operand: str, ptx_type: str) -> Array:
    """A register, a negated predicate or a literal. A register that was never set reads as 0."""
    value = registers.get(operand)
    if value is not None:
        return cast(value, DTYPES[ptx_type])
    if operand[0] == "!":
        return ~read(registers, operand[1:], ptx_type)
    return constant(operand if is_literal(operand) else "0", ptx_type)


def address_in(registers: Registers, base: str, offset: int) -> Array:
    """``[base + offset]`` in 64 bits, whatever the size of the base."""
    value = registers.get(base)
    if value is None:
        value = read(registers, base, "s64")
    address: Array = cast(value, DTYPES["s64" if value.itemsize == 8 else "s32"]) + np.int64(offset)
    return address


def narrowed(mask: Array, condition: Array) -> Array | None:
    """The lanes of a mask for which a condition holds."""
    if condition.all():
        return mask
    both = condition if mask is ALL_LANES else mask & condition
    return both if both.any() else None


def joined(mask: Array | None, other: Array) -> Array:
    """The lanes that are in either mask."""
    if mask is None or mask is other:
        return other
    either: Array = mask | other
    return ALL_LANES if either.all() else either
