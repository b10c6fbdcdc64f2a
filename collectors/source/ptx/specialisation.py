"""Triton's warp specialisation, in which some warps wait in a loop to be told which part of the kernel to run.

The first warps of a block *dispatch* the others, the *workers*. They write a byte for each worker, which chooses its
part, and the values that the parts need, to fixed places in shared memory, and then pass a barrier twice. The emulation
keeps no memory, so those stores and loads become moves through registers, one for each byte: the *mailbox*.

Kernels that branch on the warp's number, as CUDA C++ does, need none of this.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from perfscope.collectors.source.ptx.accesses import space_of
from perfscope.collectors.source.ptx.flow import BasicBlock, ControlFlow, Loop
from perfscope.collectors.source.ptx.syntax import Instruction, Variable, bits_of, is_literal

MAILBOX = "%mailbox"
"""The start of the names of its registers."""
DISPATCH, _AWAIT = "dispatch", "await_dispatch"
"""Modifiers that mark the barrier at which the workers start, in the first warps' code and in the workers' own."""


class Workers(NamedTuple):
    loop: Loop
    """Each of its iterations serves one dispatch."""
    approach: list[BasicBlock | Loop]
    """What leads to the loop."""


def with_mailbox(instructions: list[Instruction], variables: Mapping[str, Variable]) -> list[Instruction]:
    """The same instructions, unless the kernel dispatches workers."""
    events = [each for each in instructions if each.op in ("bar", "barrier") or _is_shared(each)]
    pairs = list(pairwise(events))
    awaits = {first: load for first, load in pairs if _meets_workers(first) and _loads_own_byte(load, variables)}
    if len(awaits) != 1:
        return instructions

    def fixed_accesses_before(position: int, op: str) -> Iterator[Instruction]:
        for event in reversed(events[:position]):
            if event.op != op or event.addresses[0].base not in variables:
                return
            yield event

    changed: dict[Instruction, list[Instruction]] = {}
    posts: list[Instruction] = []
    for position, (barrier, following) in enumerate(pairs):
        if not (_meets_workers(barrier) and _meets_workers(following)):
            continue
        if stores := list(fixed_accesses_before(position, "st")):
            changed[barrier] = [replace(barrier, modifiers=(*barrier.modifiers, DISPATCH))]
            changed |= {store: _as_moves(store) for store in stores}
            posts += (move for store in stores for move in changed[store])
    if not posts:
        return instructions

    posted = {byte for move in posts for byte in move.results}
    for position in (n for n, event in enumerate(events) if _meets_workers(event)):
        for load in fixed_accesses_before(position, "ld"):
            moves = _as_moves(load)
            if all(posted.issuperset(move.sources) for move in moves):
                changed[load] = moves
    [(barrier, load)] = awaits.items()
    changed[barrier] = [replace(barrier, modifiers=(*barrier.modifiers, _AWAIT))]
    changed[load] = list(_choice_of_byte(load, _constant_bytes(posts, instructions)))
    return [new for old in instructions for new in changed.get(old, [old])]


def find_workers(flow: ControlFlow) -> Workers | None:
    block = next((block for each, block in flow.block_of.items() if _AWAIT in each.modifiers), None)
    if block is None or not block.loops:
        return None
    loop = block.loops[0]
    leading: set[BasicBlock] = set()
    pending = [loop.header]
    while pending:
        earlier = set(pending.pop().predecessors) - leading - loop.blocks
        leading |= earlier
        pending += earlier
    return Workers(loop, [item for item in flow.body if (item.header if isinstance(item, Loop) else item) in leading])


def _is_shared(instruction: Instruction) -> bool:
    return instruction.op in ("ld", "st") and bool(instruction.addresses) and space_of(instruction) == "shared"


def _meets_workers(instruction: Instruction) -> bool:
    """Barrier 1, for the whole block, is kept for this."""
    return instruction.op in ("bar", "barrier") and instruction.sources == ("1",)


def _loads_own_byte(instruction: Instruction, variables: Mapping[str, Variable]) -> bool:
    is_byte = instruction.op == "ld" and bits_of(instruction.type) == 8
    return is_byte and instruction.addresses[0].base not in variables


def _as_moves(access: Instruction) -> list[Instruction]:
    """A store or a load at a fixed address, as a move to or from the mailbox's bytes for each of its elements."""
    (symbol, offset), width = access.addresses[0], bits_of(access.type) // 8
    kind = (f"b{8 * width}",)
    move = replace(access, op="mov", modifiers=kind, types=kind, addresses=())
    moves = []
    for n, value in enumerate(access.results or access.sources):
        cells = tuple(f"{MAILBOX} {symbol} {offset + n * width + byte}" for byte in range(width))
        results, sources = ((value,), cells) if access.op == "ld" else (cells, (value,))
        moves.append(replace(move, results=results, sources=sources))
    return moves


def _constant_bytes(posts: list[Instruction], instructions: list[Instruction]) -> list[str]:
    """The mailbox's bytes that are given constants, as those that choose the workers' parts are."""
    computed = {
        name
        for instruction in instructions
        if instruction.op != "mov" or not all(map(is_literal, instruction.sources))
        for name in instruction.results
    }
    return sorted({byte for move in posts if move.sources[0] not in computed for byte in move.results})


def _choice_of_byte(load: Instruction, cells: list[str]) -> Iterator[Instruction]:
    """A load from a computed address, as a choice among the bytes that it may name."""
    (base, offset), (result,) = load.addresses[0], load.results

    def step(op: str, modifiers: tuple[str, ...], to: str, *sources: str) -> Instruction:
        return Instruction(op, modifiers, (to,), sources, line=load.line, types=modifiers[-1:])

    chosen = "0"
    for n, cell in enumerate(cells):
        _, symbol, place = cell.split()
        address, is_named, choice = (f"{result} {role} {n}" for role in ("address", "named", "choice"))
        yield step("add", ("s32",), address, symbol, str(int(place) - offset))
        yield step("setp", ("eq", "b32"), is_named, address, base)
        yield step("selp", ("b32",), choice, cell, chosen, is_named)
        chosen = choice
    yield step("mov", ("b32",), result, chosen)
