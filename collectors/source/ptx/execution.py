"""Turns an instruction into a function that updates the registers of all sampled lanes at once.

`values` has the arithmetic that works lane by lane. This module adds what needs the rest of the warp or the launch,
and makes up values for data that an address depends on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from perfscope.collectors.source.ptx.accesses import space_of
from perfscope.collectors.source.ptx.address_space import WINDOWS, region_of
from perfscope.collectors.source.ptx.flow import ControlFlow
from perfscope.collectors.source.ptx.program import PtxProgram, assumed_answer
from perfscope.collectors.source.ptx.registers import ALL_LANES, Registers, address_in, read
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.values import DTYPES, WARP, Array, cast, operation, uniform

Execute = Callable[[Registers, Array], None]
"""Runs an instruction for the lanes of a mask."""
_Compute = Callable[[Registers, Array], Any]
"""Gives an instruction's result, or a tuple of its results."""
_LANES = np.arange(WARP).reshape(1, 1, WARP)
_ZERO = uniform(0, "i8")
_TRUE = ALL_LANES
_HASH_FACTORS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MADE_UP_POINTERS, _POINTER_SPACING = 2**16, 2**24


def compile_instruction(instruction: Instruction, program: PtxProgram) -> Execute:
    compute = _computation(instruction, program)
    preserves = [_old_value_may_be_read(instruction, name, program.flow) for name in instruction.results]

    def execute(registers: Registers, mask: Array) -> None:
        computed = compute(registers, mask)
        values = computed if type(computed) is tuple else (computed,)
        for name, preserve, value in zip(instruction.results, preserves, values, strict=False):
            if preserve and mask is not ALL_LANES and (old := registers.get(name)) is not None:
                dtype = old.dtype if old.itemsize > value.itemsize else value.dtype
                value = np.where(mask, cast(value, dtype), cast(old, dtype))
            registers[name] = value

    return execute


def _old_value_may_be_read(instruction: Instruction, register: str, flow: ControlFlow) -> bool:
    """Whether inactive lanes must keep a result's old value. Where they need not, writing all lanes is quicker."""
    if flow.definition(register) is not instruction:
        return True
    if not (loops := flow.block_of[instruction].loops):
        return False
    is_read_after_loop = any(flow.block_of[user] not in loops[-1].blocks for user in flow.uses[register])
    return register in loops[-1].header.live or is_read_after_loop


def _computation(instruction: Instruction, program: PtxProgram) -> _Compute:
    if not program.can_compute(instruction):
        return lambda registers, _: _made_up_data(instruction, program, registers)
    if lanewise := operation(instruction):
        function, operands = lanewise.function, list(zip(instruction.sources, lanewise.types, strict=True))
        return lambda registers, _: function(*[read(registers, name, kind) for name, kind in operands])
    if (answer := assumed_answer(instruction)) is not None:
        return lambda *_: _TRUE if answer else ~_TRUE
    if instruction.op == "mapa":  # Another block's shared memory is counted as the block's own.
        return lambda registers, _: read(registers, instruction.sources[0], instruction.type)
    if instruction.op == "cvta":
        space = "const" if "param" in instruction.modifiers else space_of(instruction)
        window = WINDOWS.get(space or "global", 0)
        offset = -window if "to" in instruction.modifiers else window
        return lambda registers, _: address_in(registers, instruction.sources[0], offset)
    if instruction.op == "isspacep":
        return lambda registers, _: _lies_in(space_of(instruction), address_in(registers, instruction.sources[0], 0))
    if instruction.op == "ld":
        return lambda registers, _: _load_constants(instruction, program.launch.constants, registers)
    if instruction.op == "shfl":
        return lambda registers, _: _shuffle(instruction, registers)
    if instruction.op == "elect":
        return _elect
    return lambda registers, mask: _vote(instruction, registers, mask)


def _lies_in(space: str | None, address: Array) -> Array:
    if space == "global":
        return ~np.isin(region_of(address), [region_of(start) for start in WINDOWS.values()])
    return np.isin(region_of(address), [region_of(WINDOWS[space])] if space else [])


def _load_constants(instruction: Instruction, memory: Array, registers: Registers) -> tuple[Array, ...]:
    table = memory.view(DTYPES[instruction.type])
    first = address_in(registers, *instruction.addresses[0]) // table.itemsize
    return tuple(table.take(first + n, mode="clip") for n in range(len(instruction.results)))


def _lane_numbers(registers: Registers) -> Array:
    """A probe runs a few threads and no whole warp, so each of them acts as a lane 0 that is alone."""
    return _LANES if registers["%laneid"].shape[2] == WARP else _ZERO


def _shuffle(instruction: Instruction, registers: Registers) -> tuple[Array, Array]:
    """Each lane's value from its source lane, and whether that lane was in range."""
    value, operand, limits = (read(registers, source, "s32") for source in instruction.sources[:3])
    if _lane_numbers(registers) is not _LANES:
        return value, _TRUE
    operand, clamp, segment_mask = operand & 31, limits & 31, (limits >> 8) & 31
    segment_start = _LANES & segment_mask
    bound = segment_start | (clamp & ~segment_mask)
    by_mode = {
        "up": _LANES - operand,
        "down": _LANES + operand,
        "bfly": _LANES ^ operand,
        "idx": segment_start | (operand & ~segment_mask),
    }
    source = next(by_mode[mode] for mode in instruction.modifiers if mode in by_mode)
    in_range = source >= bound if "up" in instruction.modifiers else source <= bound
    value, source = np.broadcast_arrays(value, np.where(in_range, source, _LANES))
    return np.take_along_axis(value, source, 2), in_range


def _elect(registers: Registers, mask: Array) -> tuple[Array, Array]:
    if _lane_numbers(registers) is not _LANES:
        return _ZERO.astype("u4"), _TRUE
    leader = mask.argmax(2, keepdims=True)
    return leader.astype("u4"), leader == _LANES


def _vote(instruction: Instruction, registers: Registers, mask: Array) -> Any:
    """Also ``activemask``, which is a ballot in which every lane says yes."""
    lanes = _lane_numbers(registers)
    votes = read(registers, instruction.sources[0], "pred") if instruction.op == "vote" else _TRUE
    if instruction.op == "vote" and len(instruction.sources) > 1:
        members = read(registers, instruction.sources[1], "u32")
        mask = mask & ((members >> lanes) & 1 > 0)
    if instruction.op == "activemask" or "ballot" in instruction.modifiers:
        return ((votes & mask) << lanes).sum(2, keepdims=True).astype("u4")
    some, every = (votes & mask).any(2, keepdims=True), (votes | ~mask).all(2, keepdims=True)
    if "any" in instruction.modifiers:
        return some
    is_unanimous = every | ~some
    return every if "all" in instruction.modifiers else is_unanimous


def _made_up_data(instruction: Instruction, program: PtxProgram, registers: Registers) -> tuple[Array, ...]:
    """Scattered values for data that an address depends on. Lanes that read one place get one value."""
    if instruction.op == "atom":  # Most often a ticket, so that neighbours get neighbouring values.
        block_start = read(registers, "%ctaid.x", "s64") * program.launch.threads
        return (block_start + registers["%warpid"] * WARP + registers["%laneid"],)
    seed = _ZERO
    for name in instruction.reads():
        seed = seed * 31 + read(registers, name, "s64")
    result_type = instruction.types[0] if instruction.op == "cvt" and instruction.types else instruction.type
    dtype = DTYPES["pred"] if instruction.op == "setp" else DTYPES.get(result_type, DTYPES["u32"])
    offset = instruction.addresses[0].offset if instruction.addresses else 0
    return tuple(
        _plausible(_hash32(seed + (offset + n * dtype.itemsize)), dtype, name, program)
        for n, name in enumerate(instruction.results)
    )


def _hash32(seed: Array) -> Array:
    mixed = seed.view("u8") * _HASH_FACTORS[0]
    hashed: Array = ((mixed ^ (mixed >> 32)) * _HASH_FACTORS[1]) >> 32
    return hashed


def _plausible(bits: Array, dtype: np.dtype[Any], register: str, program: PtxProgram) -> Array:
    """32 random bits as a value that suits a register: a predicate, a fraction, a pointer or an index."""
    if dtype.kind == "b":
        return bits < 2**31
    if dtype.kind == "f":
        return (bits / 2**32).astype(dtype)
    if any(user.op == "cvta" for user in program.flow.uses[register]):
        return np.asarray(bits % _MADE_UP_POINTERS * _POINTER_SPACING, dtype)
    return (bits if dtype.itemsize < 4 else bits % program.launch.index_range).astype(dtype)
