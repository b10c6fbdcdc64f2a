"""The memory requests that an instruction makes: their kind, state space, address and width.

Most instructions make one. ``cp.async`` makes a load and a store, and a ``wmma`` load or store makes one for each
part of its fragment. A copy by TMA makes one, for its side in global memory, whose size `bulk_copies` finds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perfscope.collectors.source.ptx.syntax import Instruction, bits_of, integer

AccessKind = Literal["load", "store", "atomic"]
_KINDS: dict[str, AccessKind] = {
    "ld": "load",
    "ldu": "load",
    "ldmatrix": "load",
    "st": "store",
    "stmatrix": "store",
    "atom": "atomic",
    "red": "atomic",
}
_TILE_ROWS, LANES_PER_TILE_ROW = 8, 4
_BULK_UNIT_BYTES = 32
"""TMA works a sector at a time."""


class Tile(NamedTuple):
    """Eight rows of a matrix that one request covers, with four lanes on each row."""

    first_row: int
    stride: str
    """The operand that holds the number of elements from one row to the next."""
    element_bits: int


class BulkOperands(NamedTuple):
    """The operands that say what a copy by TMA moves. It has a size, or else its address is that of a tensor map."""

    size: str | None
    coordinates: tuple[str, ...]
    receivers: str | None
    """Of a multicast: a mask of the cluster's blocks."""


@dataclass(frozen=True, eq=False)
class MemoryAccess:
    """One request of a warp."""

    instruction: Instruction
    kind: AccessKind
    space: str | None
    """None for a generic address."""
    base: str
    offset: int
    width: int
    """Bytes per lane."""
    lanes: int = 32
    """How many lanes, from lane 0, give an address."""
    condition: str | None = None
    """An operand that switches a lane off where it is zero, or, as a predicate, true."""
    tile: Tile | None = None
    requests: float = 1
    """How many machine instructions it counts as: under 1 where several accesses share one."""
    bulk: BulkOperands | None = None

    @property
    def may_be_global(self) -> bool:
        return self.space in ("global", None)

    def operands(self) -> list[str]:
        """All that decides its addresses and its lanes."""
        names = [self.base, self.condition, self.tile.stride if self.tile else None]
        if self.bulk:
            names += [self.bulk.size, self.bulk.receivers, *self.bulk.coordinates]
        return [name for name in names if name]

    @property
    def position(self) -> tuple[str, ...]:
        """The operands that say where it goes."""
        return (self.base, *(self.bulk.coordinates if self.bulk else ()))


def space_of(instruction: Instruction) -> str | None:
    """The state space that an instruction names, or None if its address is generic."""
    spaces = (modifier.partition("::")[0] for modifier in instruction.modifiers)
    return next((space for space in spaces if space in ("global", "shared", "local", "const")), None)


def expects_bytes(instruction: Instruction) -> bool:
    """Whether it tells a barrier how many bytes asynchronous copies will bring."""
    return instruction.op == "mbarrier" and "expect_tx" in instruction.modifiers


def matrix_shape(instruction: Instruction) -> tuple[int, int, int]:
    """M, N and K of a tensor-core instruction."""
    found = re.search(r"\.m(\d+)n(\d+)k(\d+)", instruction.name)
    return (int(found[1]), int(found[2]), int(found[3])) if found else (0, 0, 0)


def element_bits(ptx_type: str) -> int:
    """The bits that a matrix element takes up. Types such as ``e4m3`` and ``e2m1`` take a byte."""
    return 8 if ptx_type[0] == "e" else bits_of(ptx_type)


def accesses_of(instruction: Instruction) -> Iterator[MemoryAccess]:
    if not instruction.addresses:
        return
    space, (base, offset) = space_of(instruction), instruction.addresses[0]
    if instruction.op in ("ldmatrix", "stmatrix"):
        matrices = 4 if "x4" in instruction.modifiers else 2 if "x2" in instruction.modifiers else 1
        yield MemoryAccess(
            instruction, _KINDS[instruction.op], space, base, offset, width=16, lanes=_TILE_ROWS * matrices
        )
    elif instruction.op in _KINDS:
        elements = next((int(modifier[1]) for modifier in instruction.modifiers if modifier in ("v2", "v4", "v8")), 1)
        yield MemoryAccess(
            instruction,
            _KINDS[instruction.op],
            space,
            base,
            offset,
            width=max(elements * bits_of(instruction.type) // 8, 1),
        )
    elif instruction.op == "cp" and "bulk" in instruction.modifiers:
        yield from _bulk_copy(instruction)
    elif instruction.op == "cp" and len(instruction.addresses) == 2 and instruction.sources:
        yield from _async_copy(instruction)
    elif instruction.op == "wmma":
        yield from _fragment(instruction)


def _async_copy(instruction: Instruction) -> Iterator[MemoryAccess]:
    """``cp.async [to], [from], size {, source size or ignore-source} {, cache policy}``."""
    destination, source = instruction.addresses
    size, *optional = instruction.sources
    if "L2::cache_hint" in instruction.modifiers:
        optional = optional[:-1]
    width = integer(size) or 16
    yield MemoryAccess(instruction, "load", "global", *source, width, condition=optional[0] if optional else None)
    yield MemoryAccess(instruction, "store", "shared", *destination, width, requests=0)


def _bulk_copy(instruction: Instruction) -> Iterator[MemoryAccess]:
    """``cp{.reduce}.async.bulk{.tensor}.TO.FROM [to], [from] {, size} {, [barrier]} {, receivers} {, policy}``."""
    if len(instruction.addresses) < 2:  # A prefetch, which moves nothing that is not loaded later.
        return
    modifiers, sources = instruction.modifiers, list(instruction.sources)
    to, source = (*(name.partition("::")[0] for name in modifiers if name.startswith(("global", "shared"))), "", "")[:2]
    size = sources.pop(0) if sources and "tensor" not in modifiers else None
    receivers = sources[0] if sources and any(name.startswith("multicast") for name in modifiers) else None
    kind: AccessKind = "load" if source == "global" else "atomic" if "reduce" in modifiers else "store"
    space, address = "global" if "global" in (to, source) else "shared", instruction.addresses[kind == "load"]

    corners = [instruction.coordinates]
    if "tile::gather4" in modifiers or "tile::scatter4" in modifiers:  # A column, and then four rows.
        corners = [(instruction.coordinates[0], row) for row in instruction.coordinates[1:]]
    for corner in corners:
        bulk = BulkOperands(size, corner, receivers)
        yield MemoryAccess(instruction, kind, space, *address, _BULK_UNIT_BYTES, requests=1 / len(corners), bulk=bulk)


def _fragment(instruction: Instruction) -> Iterator[MemoryAccess]:
    """The requests of ``wmma.load`` or ``wmma.store``, which cover the fragment tile by tile."""
    space, (base, offset) = space_of(instruction), instruction.addresses[0]
    kind: AccessKind = "load" if "load" in instruction.modifiers else "store"
    bits = element_bits(instruction.type)

    m, n, k = matrix_shape(instruction)
    rows, columns = (m, k) if "a" in instruction.modifiers else (k, n) if "b" in instruction.modifiers else (m, n)
    if "col" in instruction.modifiers:
        rows, columns = columns, rows

    is_accumulator = "a" not in instruction.modifiers and "b" not in instruction.modifiers
    width = 8 if bits == 64 or (bits == 32 and is_accumulator and "row" in instruction.modifiers) else 4
    # A store's sources are an even number of registers, and then the stride if there is one.
    has_stride = bool(instruction.sources) if kind == "load" else len(instruction.sources) % 2 == 1
    stride = instruction.sources[-1] if has_stride else str(columns)
    becomes_ldmatrix_x4 = not is_accumulator and space == "shared" and bits <= 16
    requests = 0.25 if becomes_ldmatrix_x4 else 1

    for row in range(0, rows, _TILE_ROWS):
        for byte in range(0, columns * bits // 8, LANES_PER_TILE_ROW * width):
            yield MemoryAccess(
                instruction, kind, space, base, offset + byte, width, tile=Tile(row, stride, bits), requests=requests
            )
