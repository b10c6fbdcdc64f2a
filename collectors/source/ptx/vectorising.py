"""Merges neighbouring accesses to shared memory into 8- or 16-byte vectors, as ptxas does after the PTX is written.

ptxas merges only where it can prove that the vector is aligned. So this module first works out what is certain of each
register's low bits, and then merges within each run of accesses that could be reordered.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from perfscope.collectors.source.ptx.accesses import MemoryAccess, accesses_of, space_of
from perfscope.collectors.source.ptx.flow import BasicBlock, ControlFlow
from perfscope.collectors.source.ptx.syntax import Instruction, integer

AccessTable = dict[Instruction, list[MemoryAccess]]
_VECTOR_WIDTHS = (16, 8)
_WIDEST = 16
_MAX_ADDITIONS_FOLLOWED = 8


def find_accesses(flow: ControlFlow, symbols: Mapping[str, int]) -> AccessTable:
    """The accesses of each memory instruction. One that is merged into another has an empty list."""
    accesses = {instruction: found for instruction in flow.block_of if (found := list(accesses_of(instruction)))}
    alignments = _Alignments(flow, symbols)
    for block in flow.blocks:
        for run in _reorderable_runs(block, flow, accesses):
            for width in _VECTOR_WIDTHS:
                _merge(run, width, flow, alignments, accesses)
    return accesses


def _reorderable_runs(block: BasicBlock, flow: ControlFlow, accesses: AccessTable) -> Iterator[list[MemoryAccess]]:
    """Mergeable loads, or stores, with no barrier, aliasing access or change of their address between them."""
    run: list[MemoryAccess] = []
    for instruction in block.instructions:
        own = accesses.get(instruction, [])
        is_barrier = instruction.op in ("bar", "barrier", "membar")
        reassigns = any(len(flow.definitions[name]) > 1 for name in instruction.results)
        changes_address = reassigns and any(_root(access, flow)[0] in instruction.results for access in run)
        may_be_shared = any(access.space in ("shared", None) for access in own)
        may_alias = may_be_shared and bool(run) and own[0].kind != run[0].kind
        if is_barrier or changes_address or may_alias:
            yield run
            run = []
        if own and _is_mergeable(own[0]):
            run.append(own[0])
    yield run


def _is_mergeable(access: MemoryAccess) -> bool:
    instruction = access.instruction
    is_plain = instruction.op in ("ld", "st") and not instruction.guard and "volatile" not in instruction.modifiers
    return is_plain and access.space == "shared" and 4 <= access.width < _WIDEST


def _merge(
    run: list[MemoryAccess], width: int, flow: ControlFlow, alignments: "_Alignments", accesses: AccessTable
) -> None:
    """Replace accesses that fill over half of an aligned vector of ``width`` bytes with one access to all of it."""
    by_vector: dict[tuple[str, int], list[tuple[int, MemoryAccess]]] = defaultdict(list)
    for access in run:
        base, offset = _root(access, flow)
        alignment = alignments.of(base)
        is_unmerged = accesses[access.instruction] == [access]
        if is_unmerged and alignment.modulus >= width > access.width:
            vector, byte = divmod(alignment.remainder + offset, width)
            by_vector[base, vector].append((byte, access))
    for members in by_vector.values():
        width_at_byte = {byte: access.width for byte, access in members}
        if sum(width_at_byte.values()) > width // 2:
            byte, first = members[0]
            accesses.update({access.instruction: [] for _, access in members})
            accesses[first.instruction] = [replace(first, offset=first.offset - byte, width=width)]


def _root(access: MemoryAccess, flow: ControlFlow) -> tuple[str, int]:
    """The address as a register and an offset, traced back through additions of constants."""
    base, offset = access.base, access.offset
    for _ in range(_MAX_ADDITIONS_FOLLOWED):
        instruction = flow.definition(base)
        if (
            instruction is None
            or instruction.op != "add"
            or instruction.guard
            or (added := integer(instruction.sources[-1])) is None
        ):
            break
        base, offset = instruction.sources[0], offset + added
    return base, offset


class _LowBits(NamedTuple):
    """What is certain of a value: it leaves this remainder when divided by this power of two."""

    modulus: int
    remainder: int


_NOTHING_KNOWN = _LowBits(1, 0)


class _Alignments:
    """The low bits of every integer register, found by propagating them until nothing changes."""

    def __init__(self, flow: ControlFlow, symbols: Mapping[str, int]) -> None:
        self._known = {name: _exactly(address) for name, address in symbols.items()}
        on_integers = []
        for instruction in flow.block_of:
            if instruction.type[0] not in "bsu":
                self._known.update(dict.fromkeys(instruction.results, _NOTHING_KNOWN))
            elif instruction.results:
                on_integers.append(instruction)
        if any(space_of(instruction) == "shared" for instruction in flow.block_of if instruction.addresses):
            while self._propagate(on_integers):
                pass

    def of(self, operand: str) -> _LowBits:
        value = integer(operand)
        return self._known.get(operand, _NOTHING_KNOWN) if value is None else _exactly(value)

    def _propagate(self, instructions: list[Instruction]) -> bool:
        """Go through the instructions once, and say whether anything changed."""
        changed = False
        for instruction in instructions:
            result = self._result(instruction)
            for name in instruction.results:
                before = self._known.get(name)
                self._known[name] = _either(result, before or result)
                changed |= self._known[name] != before
        return changed

    def _result(self, instruction: Instruction) -> _LowBits:
        if (
            len(instruction.results) > 1
            or "hi" in instruction.modifiers
            or any(kind[0] == "f" for kind in instruction.types)
        ):
            return _NOTHING_KNOWN
        op, operands = instruction.op, [self.of(source) for source in instruction.sources[:3]]
        if op in ("mov", "cvt", "cvta") and len(operands) == 1:
            return operands[0]
        if len(operands) < 2:
            return _NOTHING_KNOWN
        a, b = operands[:2]
        if op in ("mul", "mad", "shl"):
            product = _product(a, _shift_factor(instruction.sources[1]) if op == "shl" else b)
            addend = operands[2] if len(operands) > 2 else _exactly(0)
            return _LowBits(min(product.modulus, addend.modulus), product.remainder + addend.remainder)
        if op == "selp":
            return _either(a, b)
        modulus, x, y = min(a.modulus, b.modulus), a.remainder, b.remainder
        if op == "and":  # Low zeros of either operand are zeros of the result, whatever the other holds.
            return max(_LowBits(modulus, x & y), _low_zeros(a), _low_zeros(b))
        remainders = {"add": x + y, "sub": x - y, "or": x | y, "xor": x ^ y}
        return _LowBits(modulus, remainders[op]) if op in remainders else _NOTHING_KNOWN


def _exactly(value: int) -> _LowBits:
    return _LowBits(_WIDEST, value % _WIDEST)


def _either(a: _LowBits, b: _LowBits) -> _LowBits:
    """What holds of a value that may be either of two."""
    modulus = min(a.modulus, b.modulus, _power_of_two_in(a.remainder - b.remainder))
    return _LowBits(modulus, a.remainder % modulus)


def _product(a: _LowBits, b: _LowBits) -> _LowBits:
    """``(m i + r) (n j + s)`` is ``r s`` plus multiples of ``m n``, ``m s`` and ``n r``."""
    (m, r), (n, s) = a, b
    return _LowBits(min(m * n, m * _power_of_two_in(s), n * _power_of_two_in(r), _WIDEST), r * s)


def _shift_factor(operand: str) -> _LowBits:
    """What a shift to the left multiplies by."""
    bits = integer(operand)
    return _NOTHING_KNOWN if bits is None else _exactly(1 << min(max(bits, 0), _WIDEST))


def _low_zeros(value: _LowBits) -> _LowBits:
    return _LowBits(min(value.modulus, _power_of_two_in(value.remainder)), 0)


def _power_of_two_in(value: int) -> int:
    """The largest power of two that divides a value, up to the widest vector."""
    lowest_set_bit = value & -value
    return min(lowest_set_bit, _WIDEST) if value else _WIDEST
