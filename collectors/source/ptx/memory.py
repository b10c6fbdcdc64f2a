"""Counts the memory requests of a running sample, and keeps the addresses that footprints are made from.

The interpreter reports each access. Its lanes' addresses give its state space and its buffer, `coalescing` gives its
cost, and the cost is added to the fields of `ExecutedWork` for that space.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from perfscope.collectors.source.ptx.accesses import LANES_PER_TILE_ROW, AccessKind, MemoryAccess
from perfscope.collectors.source.ptx.address_space import NULL_REGION, region_of, space_at
from perfscope.collectors.source.ptx.bulk_copies import Box, BulkCopies
from perfscope.collectors.source.ptx.coalescing import LINE_BYTES, SECTOR_BYTES, RequestCost, RequestCosts
from perfscope.collectors.source.ptx.loop_skipping import Iteration
from perfscope.collectors.source.ptx.registers import ALL_LANES, Registers, address_in, narrowed, read
from perfscope.collectors.source.ptx.values import WARP, Array, ceil_div

_WORD_BYTES = 4
_SHARED_ADDRESS_MASK = 2**32 - 1


class MemoryObserver(Protocol):
    """Is told of each access: by which lanes, for how many executions, and in which iterations of its loops."""

    def access(
        self, access: MemoryAccess, registers: Registers, mask: Array, weight: Array, iterations: Sequence[Iteration]
    ) -> None: ...

    def copy(
        self, access: MemoryAccess, box: Box, mask: Array, weight: Array, iterations: Sequence[Iteration]
    ) -> None: ...


class GlobalRequest(NamedTuple):
    """One request to global memory, in the traced blocks."""

    access: MemoryAccess
    address: Array
    mask: Array
    iterations: tuple[Iteration, ...]
    row_bytes: Array | None = None
    repeats: tuple[tuple[Array, Array], ...] = ()
    """These two are those of a `Box`, if TMA copies one."""


@dataclass
class BufferAccesses:
    """One kind of access to one buffer."""

    requests: list[GlobalRequest] = field(default_factory=list)
    low: int = 2**63
    high: int = -(2**63)
    """The lowest address, and the end of the highest access."""
    asked_bytes: dict[MemoryAccess, Array] = field(default_factory=dict)
    """What the lanes asked for, with repeats, by (block, warp)."""


class MemoryCounter:
    """``traced_blocks`` are the positions in the sample of the few blocks whose global addresses are kept."""

    def __init__(self, traced_blocks: Sequence[int]) -> None:
        self.traced_blocks = list(traced_blocks)
        self.counts: dict[MemoryAccess, dict[str, Array]] = defaultdict(dict)
        """By field of `ExecutedWork`, then by (block, warp)."""
        self.buffers: dict[tuple[int, AccessKind], BufferAccesses] = defaultdict(BufferAccesses)
        """By the buffer's region of the address space, and the kind of access."""
        self.shared_reach: dict[MemoryAccess, int] = {}
        """The end of each access's furthest request to shared memory."""
        self._costs = RequestCosts()

    def outside_buffers(self) -> Iterator[MemoryAccess]:
        """The global accesses that went through a null or small pointer."""
        for (region, _), buffer in self.buffers.items():
            if region == NULL_REGION:
                yield from buffer.asked_bytes

    def access(
        self, access: MemoryAccess, registers: Registers, mask: Array, weight: Array, iterations: Sequence[Iteration]
    ) -> None:
        address, lanes = _addresses_and_lanes(access, registers, mask)
        if lanes is None:
            return
        if access.may_be_global:
            lowest, highest = _extremes(address, lanes)
        space, width = access.space or space_at(lowest), access.width
        if space == "local":  # The threads' stacks are interleaved word by word.
            address, width = address // _WORD_BYTES * LINE_BYTES + registers["%laneid"] * _WORD_BYTES, _WORD_BYTES

        cost = self._costs.of(address, lanes, width, can_pair=_can_pair(access), broadcasts=_broadcasts(access))
        totals = self.counts[access]
        for name, value in _counts_of(access, space, cost).items():
            totals[name] = totals.get(name, 0) + weight * value

        if space == "shared":
            offsets = address & _SHARED_ADDRESS_MASK
            furthest = int((offsets if lanes is ALL_LANES else np.where(lanes, offsets, 0)).max())
            self.shared_reach[access] = max(self.shared_reach.get(access, 0), furthest + width)
        if space == "global":
            buffer = self.buffers[region_of(lowest), access.kind]
            buffer.low, buffer.high = min(buffer.low, lowest), max(buffer.high, highest + width)
            buffer.asked_bytes[access] = buffer.asked_bytes.get(access, 0) + weight * cost.lanes * width
            buffer.requests.append(GlobalRequest(access, self._traced(address), self._traced(lanes), tuple(iterations)))

    def copy(self, access: MemoryAccess, box: Box, mask: Array, weight: Array, iterations: Sequence[Iteration]) -> None:
        """Count a copy by TMA, which passes by L1 and meets no bank conflicts."""
        totals = self.counts[access]
        for name, value in _counts_of_copy(access, box).items():
            totals[name] = totals.get(name, 0) + weight * BulkCopies.by_warp(value, mask)

        size = box.rows * box.row_bytes
        if access.space != "global" or (lanes := narrowed(mask, size > 0)) is None:
            return
        (lowest, _), (_, end) = _extremes(box.start, lanes), _extremes(box.end, lanes)
        buffer = self.buffers[region_of(lowest), access.kind]
        buffer.low, buffer.high = min(buffer.low, lowest), max(buffer.high, end)
        buffer.asked_bytes[access] = buffer.asked_bytes.get(access, 0) + weight * BulkCopies.by_warp(size, lanes)
        start, lanes, row_bytes = map(self._traced, (box.start, lanes, box.row_bytes))
        repeats = tuple((self._traced(stride), self._traced(count)) for stride, count in box.repeats)
        buffer.requests.append(GlobalRequest(access, start, lanes, tuple(iterations), row_bytes, repeats))

    def _traced(self, values: Array) -> Array:
        differs_by_block = len(values) > 1
        return values[self.traced_blocks] if differs_by_block else values


def _addresses_and_lanes(access: MemoryAccess, registers: Registers, mask: Array) -> tuple[Array, Array | None]:
    address, lane = address_in(registers, access.base, access.offset), registers["%laneid"]
    if tile := access.tile:
        row_bytes = read(registers, tile.stride, "s32").astype("i8") * tile.element_bits // 8
        row, column = tile.first_row + lane // LANES_PER_TILE_ROW, lane % LANES_PER_TILE_ROW
        address = address + row * row_bytes + column * access.width
    if access.lanes < WARP:
        return address, narrowed(mask, lane < access.lanes)
    if access.condition:
        value = registers.get(access.condition)
        is_ignore_predicate = value is not None and value.dtype == bool
        is_zero = read(registers, access.condition, "u32") == 0
        return address, narrowed(mask, is_zero if is_ignore_predicate else ~is_zero)
    return address, mask


def _extremes(address: Array, lanes: Array) -> tuple[int, int]:
    """The lowest and the highest address of the active lanes."""
    if lanes is not ALL_LANES:
        shape = np.broadcast(address, lanes).shape
        address = np.broadcast_to(address, shape)[np.broadcast_to(lanes, shape)]
    return int(address.min()), int(address.max())


def _can_pair(access: MemoryAccess) -> bool:
    return access.kind == "load" and access.instruction.op not in ("ldmatrix", "cp")


def _broadcasts(access: MemoryAccess) -> bool:
    """Atomics on one word take turns, except an integer increment, which the hardware does by counting lanes."""
    increments = access.instruction.sources[-1:] == ("1",) and access.instruction.type[0] != "f"
    return access.kind != "atomic" or increments


def _counts_of(access: MemoryAccess, space: str, cost: RequestCost) -> dict[str, Array]:
    """What one request adds to the fields of `ExecutedWork`."""
    if space == "const":
        has_computed_address = access.base[0] == "%"
        return {"constant_requests": cost.addresses} if has_computed_address else {}
    if space == "local":
        words = max(access.width // _WORD_BYTES, 1)
        return {
            "local_requests": cost.requests,
            "local_sectors": cost.sectors * words,
            "l1_wavefronts": cost.l1_wavefronts * words,
        }
    kind = access.kind
    counts = {f"{space}_{kind}_requests": cost.requests * access.requests}
    wavefronts, operations = cost.bank_wavefronts, cost.lanes
    if kind == "atomic":
        is_one_operation = (cost.addresses == 1) & _is_aggregated(access)
        wavefronts, operations = np.where(is_one_operation, 1, wavefronts), np.where(is_one_operation, 1, operations)
    if space == "shared":
        return counts | {"shared_wavefronts": wavefronts, "shared_ideal_wavefronts": cost.ideal_wavefronts}
    counts[f"global_{kind}_sectors"] = cost.sectors
    if access.instruction.op != "cp":  # Its wavefronts are those of its store to shared memory.
        counts["l1_wavefronts"] = cost.l1_wavefronts
    if kind == "atomic":
        return counts | {"global_atomic_operations": operations}
    return counts | {f"global_{kind}_ideal_sectors": cost.ideal_sectors, f"global_{kind}_lines": cost.lines}


def _counts_of_copy(access: MemoryAccess, box: Box) -> dict[str, Array]:
    """What one lane's copy by TMA adds to the fields of `ExecutedWork`."""
    counts = dict.fromkeys(("shared_wavefronts", "shared_ideal_wavefronts"), box.shared_bytes / LINE_BYTES)
    if access.space != "global":
        return counts
    kind, sectors = access.kind, box.rows * ceil_div(box.row_bytes, SECTOR_BYTES)
    counts |= {f"global_{kind}_requests": np.full((1, 1, 1), access.requests), f"global_{kind}_sectors": sectors}
    if kind == "atomic":
        return counts | {"global_atomic_operations": sectors}
    counts[f"global_{kind}_ideal_sectors"] = box.rows * box.row_bytes / SECTOR_BYTES
    counts[f"global_{kind}_lines"] = box.rows * ceil_div(box.row_bytes, LINE_BYTES)
    return counts | {"bulk_load_sectors": sectors} if kind == "load" else counts


def _is_aggregated(atomic: MemoryAccess) -> bool:
    """Whether ptxas combines a warp's operations into one, where they all have one address."""
    instruction = atomic.instruction
    is_integer = instruction.type[0] != "f" and "f16" not in instruction.type
    return is_integer and not {"cas", "exch"}.intersection(instruction.modifiers)
