"""What a launch gives its threads: arguments, the addresses of variables, and special registers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.compiled import InfeasibleError
from perfscope.collectors.source.ptx.address_space import WINDOWS, buffer_address
from perfscope.collectors.source.ptx.arguments import LaunchArgument, bind
from perfscope.collectors.source.ptx.syntax import Function, Instruction, Variable, is_literal
from perfscope.collectors.source.ptx.values import DTYPES, WARP, Array, ceil_div, constant, round_up, uniform
from perfscope.collectors.source.tensor_map import TensorMap
from perfscope.core.errors import InputError

_MAX_CONSTANT_BYTES = 2**16
_WIDEST_LOAD_BYTES = _DYNAMIC_SHARED_ALIGNMENT = 16
_MAX_GRID_SIDE, _MAX_THREADS = 2**31 - 1, 1024
_MAX_CLUSTER_SIDE = 16
_LEAST_INDEX_RANGE, _USUAL_INDEX_RANGE, _MOST_INDEX_RANGE = 2**8, 2**20, 2**24

Shape3 = tuple[int, int, int]


def lay_out(variables: Sequence[Variable]) -> tuple[dict[str, int], int]:
    """Offsets of variables in one space, and their total size. Dynamic shared arrays all start after the others."""
    offsets, end = {}, 0
    for variable in variables:
        if variable.size_bytes:
            offsets[variable.name] = round_up(end, variable.alignment)
            end = offsets[variable.name] + variable.size_bytes
    for variable in variables:
        if not variable.size_bytes:
            offsets[variable.name] = round_up(end, max(variable.alignment, _DYNAMIC_SHARED_ALIGNMENT))
    return offsets, end


class PlacedMap(NamedTuple):
    base: int
    """The address of its tensor."""
    tensor: TensorMap


@dataclass(frozen=True)
class LaunchState:
    """All that is fixed before the first instruction runs."""

    grid: Shape3
    block: Shape3
    symbols: dict[str, int]
    """The address of each variable within its state space."""
    arguments: dict[str, Array]
    constants: Array
    """The bytes of constant memory, as far as the source gives them."""
    index_range: int
    """Integers that are loaded from memory are taken to lie below this."""
    argument_count: int
    cluster: Shape3 | None
    """None where neither the kernel nor the launch states one."""
    maps: dict[int, PlacedMap]
    """The tensor maps that are known, by the address at which the kernel finds them."""
    map_buffers: dict[int, int]
    """For each address at which an argument may be a tensor map, the address of that argument's buffer."""
    has_inferred_maps: bool = False

    @property
    def blocks(self) -> int:
        return prod(self.grid)

    @property
    def threads(self) -> int:
        return prod(self.block)

    @property
    def warps_per_block(self) -> int:
        return ceil_div(self.threads, WARP)

    def registers(self, blocks: Array, threads: Array) -> dict[str, Array]:
        """All that is set at the start, for blocks by (x, y, z) and threads by their number in (warp, lane)."""
        known = {name: uniform(address, "i8") for name, address in self.symbols.items()} | self.arguments
        threads = threads.astype("u4")[None]
        for axis, name in enumerate("xyz"):
            thread_index = threads // prod(self.block[:axis]) % self.block[axis]
            known[f"%tid.{name}"] = thread_index if self.block[axis] > 1 else uniform(0, "u4")
            block_index = blocks[:, axis].astype("u4").reshape(-1, 1, 1)
            known[f"%ctaid.{name}"] = block_index if self.grid[axis] > 1 else uniform(0, "u4")
            known[f"%ntid.{name}"] = uniform(self.block[axis], "u4")
            known[f"%nctaid.{name}"] = uniform(self.grid[axis], "u4")
        known |= self._cluster_registers(known)
        lane = threads[:, :1] % WARP
        own_bit = 1 << lane.astype("i8")
        below, up_to = own_bit - 1, 2 * own_bit - 1
        for relation, bits in {"eq": own_bit, "lt": below, "le": up_to, "ge": ~below, "gt": ~up_to}.items():
            known[f"%lanemask_{relation}"] = bits.astype("u4")
        return known | {"%laneid": lane, "%warpid": threads // WARP, "WARP_SZ": uniform(WARP, "u4")}

    def _cluster_registers(self, known: dict[str, Array]) -> dict[str, Array]:
        cluster, rank = self.cluster or (1, 1, 1), uniform(0, "u4")
        registers = {"%cluster_nctarank": uniform(prod(cluster), "u4")}
        for axis, name in enumerate("xyz"):
            number, place = np.divmod(known[f"%ctaid.{name}"], cluster[axis])
            registers[f"%clusterid.{name}"], registers[f"%cluster_ctaid.{name}"] = number, place
            registers[f"%nclusterid.{name}"] = uniform(self.grid[axis] // cluster[axis], "u4")
            registers[f"%cluster_nctaid.{name}"] = uniform(cluster[axis], "u4")
            rank = rank + place * prod(cluster[:axis])
        return registers | {"%cluster_ctarank": rank}


def launch_of(
    entry: Function,
    instructions: Sequence[Instruction],
    variables: Sequence[Variable],
    grid: Sequence[int],
    block: Sequence[int],
    args: Sequence[LaunchArgument],
    cluster: Sequence[int] | None,
) -> LaunchState:
    symbols = _addresses(variables, buffers_taken=len(args))
    constants = _constant_memory(variables, symbols)
    grid_sides, block_sides = _shape("grid", grid, _MAX_GRID_SIDE), _shape("block", block, _MAX_THREADS)
    if prod(block_sides) > _MAX_THREADS:
        raise InputError(f"A block of {prod(block_sides):,} threads cannot be launched. Use at most {_MAX_THREADS:,}.")
    # The largest integer argument is most often the length of an array, and so a bound on indices.
    largest_integer = max((value for value in args if isinstance(value, int)), default=_USUAL_INDEX_RANGE)
    index_range = min(max(largest_integer, _LEAST_INDEX_RANGE), _MOST_INDEX_RANGE)
    arguments, map_places = bind(entry, instructions, args)
    return LaunchState(
        grid=grid_sides,
        block=block_sides,
        symbols=symbols,
        arguments=arguments,
        constants=constants,
        index_range=index_range,
        argument_count=len(args),
        cluster=_cluster(entry.required_cluster or cluster, grid_sides),
        maps={
            address: PlacedMap(buffer_address(n), given)
            for n, given in enumerate(args)
            if isinstance(given, TensorMap) and (address := map_places.get(n))
        },
        map_buffers={address: buffer_address(n) for n, address in map_places.items()},
    )


def _cluster(sides: Sequence[int] | None, grid: Shape3) -> Shape3 | None:
    if not sides:
        return None
    cluster = _shape("cluster", sides, _MAX_CLUSTER_SIDE)
    if any(blocks % side for blocks, side in zip(grid, cluster, strict=True)):
        raise InfeasibleError(f"its grid of {list(grid)} blocks is not a whole number of clusters of {list(cluster)}")
    return cluster


def _addresses(variables: Sequence[Variable], buffers_taken: int) -> dict[str, int]:
    """Each global variable is a buffer of its own, numbered after the arguments."""
    addresses: dict[str, int] = {}
    for space in WINDOWS:
        offsets, _ = lay_out([variable for variable in variables if variable.space == space])
        addresses |= offsets
    for n, variable in enumerate(variable for variable in variables if variable.space == "global"):
        addresses[variable.name] = buffer_address(buffers_taken + n)
    return addresses


def _constant_memory(variables: Sequence[Variable], addresses: dict[str, int]) -> Array:
    memory = np.zeros(_MAX_CONSTANT_BYTES + _WIDEST_LOAD_BYTES, "u1")
    for variable in variables:
        if (contents := initial_bytes(variable)) is not None:
            room = memory[addresses[variable.name] :][: len(contents)]
            room[:] = contents[: len(room)]
    return memory


def initial_bytes(variable: Variable) -> Array | None:
    """The contents of a constant variable, where the source gives them as numbers."""
    words = (variable.initial or "").translate(str.maketrans("{},", "   ")).split()
    if variable.space != "const" or variable.type not in DTYPES or not words or not all(map(is_literal, words)):
        return None
    return np.concatenate([constant(word, variable.type).ravel() for word in words]).view("u1")


def _shape(name: str, sides: Sequence[int], limit: int) -> Shape3:
    if not 1 <= len(sides) <= 3 or not all(1 <= side <= limit for side in sides):
        raise InputError(f"A {name} of {list(sides)} cannot be launched. Give one to three sides from 1 to {limit:,}.")
    x, y, z = (*sides, 1, 1)[:3]
    return x, y, z
