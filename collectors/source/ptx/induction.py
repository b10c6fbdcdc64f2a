"""Finds a loop's counters, its induction variables, from its text.

From one iteration to the next, a register is invariant, changes linearly, or changes in some other way. Every register
that is carried around the loop starts out as linear, and is demoted once it is computed in another way. The run may
find that some of the rest do not advance evenly after all, and asks again with those demoted too.

A persistent kernel's loop may *walk tiles*: it fuses the loop over tiles with the loop inside a tile, whose counters
restart. They count as linear, since a comparison foretells each restart and so ends the stretch that can be skipped.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from perfscope.collectors.source.ptx.flow import Loop
from perfscope.collectors.source.ptx.program import PtxProgram, assumed_answer
from perfscope.collectors.source.ptx.specialisation import DISPATCH
from perfscope.collectors.source.ptx.syntax import Instruction, integer
from perfscope.collectors.source.ptx.values import RELATIONS

_LOW_WORD_MASK = 2**31 - 1
"""An ``and`` with at least this only widens an index."""


class _Change(IntEnum):
    """From the most predictable to the least."""

    INVARIANT = 0
    LINEAR = 1
    OTHER = 2


class Induction(NamedTuple):
    """What changes linearly in a loop, and so how safely its iterations can be skipped."""

    counters: list[str]
    """Registers that are carried around the loop and change linearly."""
    comparisons: set[Instruction]
    """Comparisons whose operands change linearly, so that it can be foreseen when their result changes."""
    exit_tests: set[Instruction]
    """The comparisons on which the end of the loop depends."""
    can_skip: bool
    """The end of the loop can be foreseen."""
    has_nonlinear_guard: bool
    """Some branch or guard cannot be foreseen, so skipped iterations may have taken another path."""
    has_nonlinear_pointer: bool
    """A global address follows a carried register that is no counter, and so stands still while iterations skip."""
    has_nonlinear_address: bool
    """Some address does not change linearly, so iterations may differ in their sectors and bank conflicts."""
    follows_tiles: bool
    """The loop walks tiles, and their ends can be foreseen."""

    @property
    def is_irregular(self) -> bool:
        """Whether the iterations that are run may be unlike those that are skipped."""
        # Where tiles are followed, what is not linear changes only between them.
        return self.has_nonlinear_guard or (self.has_nonlinear_pointer and not self.follows_tiles)


class LoopAnalysis:
    """What a loop's text tells of it, for every time that it is entered."""

    def __init__(self, loop: Loop, program: PtxProgram) -> None:
        self.loop, self._program = loop, program
        instructions = list(loop.instructions())
        self._computed = [
            instruction for instruction in instructions if not program.needed.isdisjoint(instruction.results)
        ]
        self._carried = {name for instruction in self._computed for name in instruction.results} & loop.header.live
        self._inductions: dict[frozenset[str], Induction] = {}

        known_exits = [block.branch for block in loop.exits if block.branch and not program.on_data(block.branch)]
        self.has_known_exit = bool(known_exits)
        """Some way out of the loop does not depend on data."""
        self.has_exit_on_data = len(known_exits) < len(loop.exits)
        self._exit_conditions = {name for branch in known_exits for name in branch.reads()}
        self._exit_origins = program.origins(self._exit_conditions, loop.blocks)
        self._guards = {instruction.guard for instruction in instructions if instruction.guard} - program.from_data

        accesses = [access for instruction in instructions for access in program.accesses.get(instruction, ())]
        self._addresses = {name for access in accesses for name in access.position} - program.from_data
        global_addresses = {name for access in accesses if access.may_be_global for name in access.position}
        self._pointers = program.origins(global_addresses - program.from_data, loop.blocks) & self._carried

        self.dispatches = any(DISPATCH in instruction.modifiers for instruction in instructions)
        """It starts workers, whose counts cannot follow its skips."""
        self._restarts = self._find_restarts()
        self.restarted = frozenset(name for instruction in self._restarts for name in instruction.results)
        """The registers that start again with each tile."""
        self.walks_tiles = bool(self._restarts)

    def _find_restarts(self) -> set[Instruction]:
        """The selections that put a counter back to its start when the count of a tile's steps says so.

        That count decides on branches. One that only goes round a pipeline's stages does not, and is left alone.
        """
        program, loop = self._program, self.loop
        changing = {name for instruction in self._computed for name in instruction.results}
        deciders_of = {
            instruction: program.origins(instruction.sources[2:], loop.blocks)
            for instruction in self._computed
            if instruction.op == "selp"
            and program.flow.block_of[instruction].loops[-1] is loop
            and len(changing.intersection(instruction.sources[:2])) == 1
            and not program.on_data(instruction)
        }
        branches = (block.branch for block in loop.blocks if block.branch and block.loops[-1] is loop)
        deciding = program.origins({name for branch in branches for name in branch.reads()}, loop.blocks)
        step_counts = {
            instruction.results[0]
            for instruction, deciders in deciders_of.items()
            if instruction.results[0] in deciders & deciding
        }
        return {instruction for instruction, deciders in deciders_of.items() if deciders & step_counts}

    def induction(self, uneven: frozenset[str] = frozenset()) -> Induction:
        """``uneven`` are registers that looked like counters, but were seen to advance unevenly."""
        if uneven not in self._inductions:
            self._inductions[uneven] = self._summarise(self._classify(uneven))
        return self._inductions[uneven]

    def _classify(self, uneven: frozenset[str]) -> dict[str, _Change]:
        """How each register changes. Those that are left out are invariant."""
        changes = dict.fromkeys(self._carried, _Change.LINEAR) | dict.fromkeys(uneven, _Change.OTHER)
        demoted = True
        while demoted:
            demoted = False
            for instruction in self._computed:
                change = _change_of_result(instruction, changes, restarts=instruction in self._restarts)
                for name in instruction.results:
                    if change > changes.get(name, _Change.INVARIANT):
                        changes[name], demoted = change, True
        return changes

    def _summarise(self, changes: dict[str, _Change]) -> Induction:
        def any_nonlinear(registers: Iterable[str]) -> bool:
            return any(changes.get(name) is _Change.OTHER for name in registers)

        known = [
            instruction
            for instruction in self._computed
            if instruction.op == "setp" and not self._program.on_data(instruction)
        ]
        comparisons = {instruction for instruction in known if changes.get(instruction.results[0]) is _Change.LINEAR}
        return Induction(
            counters=[name for name in sorted(self._carried) if changes[name] is _Change.LINEAR],
            comparisons=comparisons,
            exit_tests={instruction for instruction in comparisons if instruction.results[0] in self._exit_origins},
            can_skip=self.has_known_exit and not any_nonlinear(self._exit_conditions),
            has_nonlinear_guard=any_nonlinear(self._guards),
            has_nonlinear_pointer=any_nonlinear(self._pointers),
            has_nonlinear_address=any_nonlinear(self._addresses),
            follows_tiles=self.walks_tiles and not any_nonlinear(self.restarted),
        )


def _change_of_result(instruction: Instruction, changes: dict[str, _Change], *, restarts: bool) -> _Change:
    if assumed_answer(instruction) is not None:
        return _Change.INVARIANT
    worst = max((changes.get(name, _Change.INVARIANT) for name in instruction.reads()), default=_Change.INVARIANT)
    if worst is not _Change.LINEAR or restarts:
        return worst
    is_invariant = [name.lstrip("!") not in changes for name in instruction.sources]
    return _Change.LINEAR if _stays_linear(instruction, is_invariant) else _Change.OTHER


def _stays_linear(instruction: Instruction, is_invariant: list[bool]) -> bool:
    """Whether a result is linear, where each source is either invariant or linear.

    A predicate counts as linear if it changes only when a linear comparison does.
    """
    op = instruction.op
    if instruction.type == "pred" or op == "cvta":
        return True
    if op == "setp":
        return instruction.modifiers[0] in RELATIONS
    if op == "cvt":
        return instruction.type[0] != "f" or instruction.types == ("f64", "f32")
    if instruction.type[0] == "f" or "hi" in instruction.modifiers:
        return False
    if op == "mov":
        return len(instruction.sources) == len(instruction.results)
    if op in ("mul", "mad"):
        return any(is_invariant[:2])
    if op == "selp":
        return is_invariant[2] or all(is_invariant[:2])
    if op == "shl":
        return is_invariant[1]
    if op == "or":  # Compilers write an addition so where no bits overlap.
        return any(is_invariant)
    if op == "and":
        return (integer(instruction.sources[1]) or 0) >= _LOW_WORD_MASK
    return op in ("add", "sub", "neg", "not")
