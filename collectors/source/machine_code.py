"""What a kernel's machine code shows and its PTX does not: where it spills, and how its loads are scheduled.

Since Volta, each instruction is 16 bytes. Besides the operation it holds the cycles until the next one may issue, the
scoreboard that its result will signal, and the scoreboards that it waits for. That is enough to follow one warp
through a stretch of code, with no disassembler.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from perfscope.collectors.source.compiled import Compiled

_FIRST_CAPABILITY = 70
_INSTRUCTION_BYTES = 16
_LOAD_GLOBAL, _LOAD_LOCAL, _LOAD_SHARED, _LOAD_MATRIX = 0x181, 0x183, 0x184, 0x03B
_STORE_GLOBAL, _STORE_LOCAL, _STORE_SHARED, _COPY = 0x186, 0x187, 0x188, 0x1AE
_LOAD_GENERIC, _STORE_GENERIC, _BRANCH, _EXIT = 0x180, 0x185, 0x147, 0x14D
_ALWAYS = 7
"""The guard of an instruction that has none."""
_LOCAL = (_LOAD_LOCAL, _STORE_LOCAL)
_OTHER_ACCESSES = {_LOAD_GLOBAL, _LOAD_SHARED, _LOAD_MATRIX, _LOAD_GENERIC}
_OTHER_ACCESSES |= {_STORE_GLOBAL, _STORE_SHARED, _STORE_GENERIC, _COPY}
_WORDS_BY_SIZE_CODE = {5: 2, 6: 4}
_SCOREBOARDS = 6
_LONG_WAIT_CYCLES = 400
"""Typical of a load that misses L1. A wait is measured as the share of this that other instructions leave exposed."""
_TRIPS_OF_INNER_LOOP = 8
"""The code does not show how often a loop runs, so one inside another is taken to run this many times."""


class Stretch(msgspec.Struct, frozen=True, kw_only=True):
    """What one warp does in one pass through some of the code."""

    instructions: float = 0
    accesses: float = 0
    """Instructions for global and shared memory. The emulation counts them too, which tells the number of passes."""
    local_requests: float = 0
    local_words: float = 0
    """Of one thread, loaded or stored."""
    local_stored_words: float = 0
    issue_cycles: float = 0
    """That the warp takes if it has the SM to itself and every load is instant."""
    global_round_trips: float = 0
    local_round_trips: float = 0
    """Waits for local memory that no wait for global memory covers."""


class MachineCode(msgspec.Struct, frozen=True, kw_only=True):
    once: Stretch = Stretch()
    """Outside all loops."""
    looped: Stretch = Stretch()


class _Operation(NamedTuple):
    code: int
    is_guarded: bool
    words: int
    stall_cycles: int
    signals: int
    """The scoreboard of its result."""
    awaits: int
    """A bit for each scoreboard."""
    jump: int
    """Of a branch: instructions from the next one to its target."""


def read_machine_code(compiled: Compiled) -> MachineCode | None:
    """None for the older encoding."""
    capability = int(compiled.architecture.removeprefix("sm_").rstrip("af"))
    code = _section(compiled.cubin, f".text.{compiled.entry}") if capability >= _FIRST_CAPABILITY else b""
    if not code:
        return None
    operations = [_decode(low | high << 64, capability) for low, high in struct.iter_unpack("<QQ", code)]
    by_depth: dict[int, list[_Operation]] = {}
    for operation, depth in zip(operations, _loop_depths(operations), strict=True):
        by_depth.setdefault(depth, []).append(operation)
    once = _stretch(by_depth.pop(0, []), repeats=False)
    looped = dict.fromkeys(once, 0.0)
    for depth, body in by_depth.items():
        for name, value in _stretch(body, repeats=True).items():
            looped[name] += value * _TRIPS_OF_INNER_LOOP ** (depth - 1)
    return MachineCode(once=Stretch(**once), looped=Stretch(**looped))


def _section(elf: bytes, name: str) -> bytes:
    """Of a 64-bit ELF file. Each header gives the place of its name, and its section's start and size."""
    (table,), (header_bytes, count, of_names) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<3H", elf, 58)
    headers = [struct.unpack_from("<I20xQQ", elf, table + n * header_bytes) for n in range(count)]
    names = headers[of_names][1]
    named = (
        elf[start : start + size] for at, start, size in headers if elf.startswith(f"{name}\0".encode(), names + at)
    )
    return next(named, b"")


def _decode(instruction: int, capability: int) -> _Operation:
    def field(first_bit: int, bits: int) -> int:
        return instruction >> first_bit & (1 << bits) - 1

    code, jump_words = field(0, 9), 0
    if code == _BRANCH:
        jump_words = field(34, 48) - (field(81, 1) << 48)
        if capability >= 90:  # Hopper keeps the lowest eight bits apart.
            jump_words = jump_words << 8 | field(16, 8)
    return _Operation(
        code=code,
        is_guarded=field(12, 4) != _ALWAYS,
        words=_WORDS_BY_SIZE_CODE.get(field(73, 3), 1),
        stall_cycles=field(105, 4),
        signals=field(110, 3),
        awaits=field(116, _SCOREBOARDS),
        jump=4 * jump_words // _INSTRUCTION_BYTES,
    )


def _loop_depths(operations: Sequence[_Operation]) -> Iterator[int]:
    """A loop runs from the target of a backward branch to the last such branch.

    Rare paths are placed after the kernel's exit, and their branches back over it are no loops.
    """
    exits = [at for at, operation in enumerate(operations) if operation.code == _EXIT and not operation.is_guarded]
    backward = ((at + 1 + operation.jump, at) for at, operation in enumerate(operations) if operation.jump < -1)
    end_by_start = {start: end for start, end in backward if not any(start < at < end for at in exits)}
    for at in range(len(operations)):
        yield sum(start <= at <= end for start, end in end_by_start.items())


def _stretch(operations: Sequence[_Operation], *, repeats: bool) -> dict[str, float]:
    """The fields of a `Stretch`."""
    local = [operation for operation in operations if operation.code in _LOCAL]
    instant, with_global, with_both = (
        _cycles(operations, slow, repeats) for slow in ((), (_LOAD_GLOBAL,), (_LOAD_GLOBAL, _LOAD_LOCAL))
    )
    return {
        "instructions": len(operations),
        "accesses": sum(operation.code in _OTHER_ACCESSES for operation in operations),
        "local_requests": len(local),
        "local_words": sum(operation.words for operation in local),
        "local_stored_words": sum(operation.words for operation in local if operation.code == _STORE_LOCAL),
        "issue_cycles": instant,
        "global_round_trips": (with_global - instant) / _LONG_WAIT_CYCLES,
        "local_round_trips": (with_both - with_global) / _LONG_WAIT_CYCLES,
    }


def _cycles(operations: Sequence[_Operation], slow_codes: Sequence[int], repeats: bool) -> int:
    """Of one warp's pass. If it ``repeats``, that is the second one, which waits for the first one's last loads."""
    now = start = 0
    signalled_at = [0] * _SCOREBOARDS
    for _ in range(2 if repeats else 1):
        start = now
        for operation in operations:
            if operation.awaits:
                now = max(now, *(at for board, at in enumerate(signalled_at) if operation.awaits >> board & 1))
            if operation.code in slow_codes and operation.signals < _SCOREBOARDS:
                signalled_at[operation.signals] = now + _LONG_WAIT_CYCLES
            now += operation.stall_cycles
    return now - start
