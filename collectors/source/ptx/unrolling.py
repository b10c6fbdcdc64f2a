"""Allows for the unrolling that ptxas does after the PTX is written.

It unrolls a short counted loop four times more. Four iterations then share one increment, test and branch, and their
loads are in flight together.
"""

from collections.abc import Iterator

from perfscope.collectors.source.ptx.flow import Loop
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.syntax import Instruction, is_literal

_UNROLL_FACTOR = 4
_LONGEST_BODY = 40


def shares_after_unrolling(loop: Loop, trips: float, program: PtxProgram) -> Iterator[tuple[Instruction, float]]:
    """The loop's bookkeeping and hoisted loads, each with the share of its runs that still costs a slot or a wait."""
    if trips < _UNROLL_FACTOR or not (bookkeeping := _bookkeeping_if_unrolled(loop, program)):
        return
    runs_saved = trips // _UNROLL_FACTOR * (_UNROLL_FACTOR - 1)
    for instruction in (*bookkeeping, *_hoisted_loads(loop, program)):
        yield instruction, 1 - runs_saved / trips


def _bookkeeping_if_unrolled(loop: Loop, program: PtxProgram) -> list[Instruction]:
    """The branch, the test and the increments of a short, counted loop of one basic block. Nothing for any other."""
    body, branch = loop.header.instructions, loop.header.branch
    if len(loop.blocks) > 1 or branch is None or program.on_data(branch):
        return []
    length = sum(sum((program.pipes[instruction] or {}).values()) for instruction in body)
    if length > _LONGEST_BODY or any(instruction.op in ("pragma", "bar", "barrier") for instruction in body):
        return []
    test = program.flow.definition(branch.guard or "")
    increments = [instruction for instruction in body if _adds_constant_in_place(instruction)]
    if test is None or not any(increment.results[0] in test.sources for increment in increments):
        return []
    return [branch, test, *increments]


def _adds_constant_in_place(instruction: Instruction) -> bool:
    return (
        instruction.op == "add"
        and instruction.results == instruction.sources[:1]
        and is_literal(instruction.sources[-1])
    )


def _hoisted_loads(loop: Loop, program: PtxProgram) -> list[Instruction]:
    """The loads that no store of the loop can alias."""
    accesses = [access for instruction in loop.header.instructions for access in program.accesses.get(instruction, ())]
    written_spaces = {access.space for access in accesses if access.kind != "load"}
    loads = (access for access in accesses if access.kind == "load")
    return [
        load.instruction for load in loads if load.space not in written_spaces or "nc" in load.instruction.modifiers
    ]
