"""What the tensor memory accelerator (TMA) copies: a run of bytes, or a box of a tensor that a map describes.

A map comes with the arguments, or the kernel builds it with ``tensormap.replace``. Of any other map nothing is known,
so a first run only notes the coordinates that it is used at and the bytes that barriers expect. `inferred_maps` makes
maps of those for a second run.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from math import gcd, prod
from operator import mul
from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.accesses import MemoryAccess, expects_bytes
from perfscope.collectors.source.ptx.address_space import buffer_address, buffer_number, region_of
from perfscope.collectors.source.ptx.launch import PlacedMap
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.registers import Registers, address_in, read
from perfscope.collectors.source.ptx.syntax import Instruction, integer
from perfscope.collectors.source.ptx.values import Array, uniform
from perfscope.collectors.source.tensor_map import TensorMap

_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4, 0.5, 0.5, 0.75)
"""By the number that ``tensormap.replace.elemtype`` gives a type."""
_FIRST_UNNAMED_BUFFER = 1024
"""Tensors that no argument stands for are numbered from here."""
_NO_BOUND = uniform(2**31, "i8")
_Fields = dict[tuple[str, int], Array]
"""A map's fields in each block, by their name in ``tensormap.replace`` and their axis."""


class Box(NamedTuple):
    """The bytes of one copy that lie inside their tensor. Arrays are by (block, warp, lane)."""

    start: Array
    row_bytes: Array
    repeats: tuple[tuple[Array, Array], ...]
    """A stride in bytes and a count, for each axis beyond the first."""
    shared_bytes: Array
    """What shared memory takes or gives: the whole box, in every block that receives it."""

    @property
    def rows(self) -> Array:
        return prod((count for _, count in self.repeats), start=uniform(1, "i8"))

    @property
    def end(self) -> Array:
        return sum((stride * (count - 1) for stride, count in self.repeats), start=self.start + self.row_bytes)


@dataclass
class _UnknownMap:
    """How a map of unknown contents has been used."""

    base: int
    line: int
    steps: list[int]
    """The greatest common divisor of the coordinates along each axis, or 0 where all were 0."""
    furthest: list[int]
    received: Array = field(default_factory=lambda: np.zeros((1, 1)))
    """Boxes that were loaded, by (block, warp). A multicast counts for each block that gets it."""

    @property
    def box(self) -> tuple[int, ...]:
        return tuple(step or 1 for step in self.steps)


class BulkCopies:
    """The state of TMA in one run of a sample. Maps are known by the address at which the kernel finds them."""

    def __init__(self, program: PtxProgram) -> None:
        self._program = program
        self._maps = [(uniform(address, "i8"), _fields_of(placed)) for address, placed in program.launch.maps.items()]
        self._unnamed: dict[object, int] = {}
        self.unknown: dict[int, _UnknownMap] = {}
        self.barriers: dict[Instruction, set[int]] = defaultdict(set)
        """The addresses of the barriers on which each instruction has expected bytes."""
        self._unexplained_bytes: Array = np.zeros((1, 1))
        """By (block, warp): what barriers expected, less what copies of known size brought."""

    def run(self, instruction: Instruction, registers: Registers, lanes: Array, weight: Array) -> None:
        """Run an instruction that expects bytes on a barrier, or that changes or copies a map."""
        address = address_in(registers, *instruction.addresses[0])
        if expects_bytes(instruction):
            self.barriers[instruction].add(first_active(address, lanes))
            expected = read(registers, instruction.sources[0], "u32")
            self._unexplained_bytes = self._unexplained_bytes + weight * self.by_warp(expected, lanes)
        elif "replace" in instruction.modifiers:
            self._write(address, self._replaced(instruction, registers, lanes), lanes)
        elif (source := self._map_at(address_in(registers, *instruction.addresses[1]), lanes)) is not None:
            self._write(address, source, lanes)

    def box(self, access: MemoryAccess, registers: Registers, lanes: Array, weight: Array) -> Box | None:
        """What a copy moves, or None if its map is unknown."""
        assert access.bulk
        address, receivers = address_in(registers, access.base, access.offset), uniform(1, "i8")
        if access.bulk.receivers:
            receivers = np.bitwise_count(read(registers, access.bulk.receivers, "u16")).astype("i8")
        if access.bulk.size:
            size = read(registers, access.bulk.size, "u32").astype("i8")
            box = Box(address, size, (), size)
        elif (fields := self._map_at(address, lanes)) is not None:
            box = self._box_of_tensor(access, fields, registers)
        elif (placed := self._program.launch.maps.get(self._name_of_unknown(address, lanes))) is not None:
            box = self._box_of_tensor(access, _fields_of(placed), registers)
        else:
            unknown = self._note_unknown(access, address, registers, lanes)
            if access.kind == "load":
                unknown.received = unknown.received + weight * self.by_warp(receivers, lanes)
            return None
        box = box._replace(shared_bytes=box.shared_bytes * receivers)
        if len(access.instruction.addresses) > 2:  # The third is the barrier that it completes on.
            self._unexplained_bytes = self._unexplained_bytes - weight * self.by_warp(box.shared_bytes, lanes)
        return box

    @staticmethod
    def by_warp(values: Array, lanes: Array) -> Array:
        """The sum over each warp's active lanes. Each lane that runs one of TMA's instructions does so for itself."""
        active = np.where(lanes, values, 0)
        total: Array = active.sum(2, dtype="f8") * (32 if active.shape[2] == 1 else 1)
        return total

    def inferred_maps(self, of_launch: Callable[[Array], float]) -> dict[int, PlacedMap]:
        """Maps for the unknown ones, whose boxes tile their tensors and bring the bytes that barriers expected.

        ``of_launch`` totals values by (block, warp).
        """
        loaded = [unknown for unknown in self.unknown.values() if unknown.received.any()]
        missing_bytes = of_launch(self._unexplained_bytes)
        if not loaded or missing_bytes <= 0:
            raise NotModelledError(
                f"Line {next(iter(self.unknown.values())).line} copies a box through a tensor map that the host made, "
                "and no barrier's expected bytes tell its size. Load through such a map too, or store without TMA."
            )
        # Boxes can be compared only along the axes that all of them move along. Otherwise they are taken as equal.
        are_comparable = len({tuple(map(bool, unknown.steps)) for unknown in self.unknown.values()}) == 1

        def share(unknown: _UnknownMap) -> int:
            return prod(unknown.box) if are_comparable else 1

        bytes_per_share = missing_bytes / sum(of_launch(unknown.received) * share(unknown) for unknown in loaded)
        return {
            name: PlacedMap(unknown.base, _tiled(unknown, bytes_per_share * share(unknown)))
            for name, unknown in self.unknown.items()
        }

    def _map_at(self, address: Array, lanes: Array) -> _Fields | None:
        return next((fields for place, fields in self._maps if ((place == address) | ~lanes).all()), None)

    def _write(self, address: Array, changed: _Fields, lanes: Array) -> None:
        fields = self._map_at(address, lanes)
        if fields is None:
            self._maps.append((_of_each_block(address, lanes), dict(changed)))
            return
        takes_part = lanes.any((1, 2), keepdims=True)
        fields.update({name: np.where(takes_part, new, fields.get(name, new)) for name, new in changed.items()})

    def _replaced(self, instruction: Instruction, registers: Registers, lanes: Array) -> _Fields:
        """The field that ``tensormap.replace.tile.FIELD [map], {axis,} value`` sets."""
        name, operand = instruction.modifiers[2], instruction.sources[-1]
        axis = (integer(instruction.sources[0]) or 0) if len(instruction.sources) > 1 else 0
        value = _of_each_block(read(registers, operand, instruction.type).astype("i8"), lanes)
        if name == "elemtype":
            return {("element_bytes", 0): np.take(_ELEMENT_BYTES, value, mode="clip")}
        if operand in self._program.from_data and name == "global_address":
            value = uniform(self._unnamed_buffer(instruction), "i8")
        if operand in self._program.from_data and name == "global_dim":
            value = _NO_BOUND
        return {(name, axis): value}

    def _box_of_tensor(self, access: MemoryAccess, fields: _Fields, registers: Registers) -> Box:
        assert access.bulk
        try:
            element_bytes, start = fields["element_bytes", 0], fields["global_address", 0]
            axes = range(len(access.bulk.coordinates))
            strides = [element_bytes, *(fields["global_stride", axis] for axis in axes[:-1])]
            sides = [(fields["box_dim", axis], fields["global_dim", axis]) for axis in axes]
        except KeyError:
            raise NotModelledError(
                f"Line {access.instruction.line} copies through a tensor map that the kernel builds only in part, or "
                "that has fewer axes than the copy, so the size of its box is unknown."
            ) from None
        inside = []
        for operand, stride, (side, bound) in zip(access.bulk.coordinates, strides, sides, strict=True):
            corner = read(registers, operand, "s32").astype("i8")
            if operand in self._program.from_data:
                corner = corner % np.maximum(bound - side + 1, 1)
            first, end = np.clip(corner, 0, bound), np.clip(corner + side, 0, bound)
            start = start + (first * stride).astype("i8")
            inside.append(end - first)
        whole_bytes = prod((side for side, _ in sides), start=element_bytes)
        row_bytes = np.rint(inside[0] * element_bytes).astype("i8")
        return Box(start, row_bytes, tuple(zip(strides[1:], inside[1:], strict=True)), whole_bytes)

    @staticmethod
    def _name_of_unknown(address: Array, lanes: Array) -> int:
        """The map's address. Maps in an array that blocks pick from are taken as one, at the start of its buffer."""
        first = first_active(address, lanes)
        return first if ((address == first) | ~lanes).all() else buffer_address(buffer_number(region_of(first)))

    def _note_unknown(self, access: MemoryAccess, address: Array, registers: Registers, lanes: Array) -> _UnknownMap:
        assert access.bulk
        name, coordinates = self._name_of_unknown(address, lanes), access.bulk.coordinates
        if name not in self.unknown:
            base = self._program.launch.map_buffers.get(name) or self._unnamed_buffer(name)
            self.unknown[name] = _UnknownMap(
                base, access.instruction.line, [0] * len(coordinates), [0] * len(coordinates)
            )
        unknown = self.unknown[name]
        for axis, operand in enumerate(coordinates[: len(unknown.steps)]):
            corners = np.where(lanes, read(registers, operand, "s32"), 0)
            unknown.steps[axis] = gcd(unknown.steps[axis], *np.unique(corners).tolist())
            unknown.furthest[axis] = max(unknown.furthest[axis], int(corners.max()))
        return unknown

    def _unnamed_buffer(self, key: object) -> int:
        return buffer_address(self._unnamed.setdefault(key, _FIRST_UNNAMED_BUFFER + len(self._unnamed)))


def first_active(values: Array, lanes: Array) -> int:
    """The value of the first active lane of the sample."""
    if values.size == 1:
        return int(values.item())
    values, lanes = np.broadcast_arrays(values, lanes)
    return int(values.flat[lanes.argmax()])


def _of_each_block(values: Array, lanes: Array) -> Array:
    """The value of each block's first active lane."""
    values, lanes = (each.reshape(len(each), -1) for each in np.broadcast_arrays(values, lanes))
    return np.take_along_axis(values, lanes.argmax(1, keepdims=True), 1)[:, :, None]


def _fields_of(placed: PlacedMap) -> _Fields:
    tensor = placed.tensor
    by_axis: Mapping[str, tuple[int, ...]] = {
        "global_address": (placed.base,),
        "global_dim": tensor.shape,
        "box_dim": tensor.box,
        "global_stride": tensor.strides_bytes,
    }
    fields = {(name, axis): uniform(value, "i8") for name in by_axis for axis, value in enumerate(by_axis[name])}
    return fields | {("element_bytes", 0): uniform(tensor.element_bytes, "f8")}


def _tiled(unknown: _UnknownMap, box_bytes: float) -> TensorMap:
    """A dense tensor that ends with the furthest box. An axis that is never moved along counts into its elements."""
    element_bytes = round(box_bytes) / prod(unknown.box)
    shape = tuple(corner + side for corner, side in zip(unknown.furthest, unknown.box, strict=True))
    strides = tuple(round(element_bytes * elements) for elements in accumulate(shape[:-1], mul))
    return TensorMap(element_bytes=element_bytes, shape=shape, box=unknown.box, strides_bytes=strides)
