"""Finds a loop's counters, its induction variables, from its text.

From one iteration to the next, a register is invariant, changes linearly, or changes in some other way. Every register
that is carried around the loop starts out as linear, and is demoted once it is computed in another way. The run may
find that some of the rest do not advance evenly after all, and asks again with those demoted too.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from perfscope.collectors.source.ptx.flow import Loop
from perfscope.collectors.source.ptx.program import PtxProgram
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

    @property
    def is_irregular(self) -> bool:
        """Whether the iterations that are run may be unlike those that are skipped."""
        return self.has_nonlinear_guard or self.has_nonlinear_pointer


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
        self._addresses = {access.base for access in accesses} - program.from_data
        global_addresses = {access.base for access in accesses if access.may_be_global} - program.from_data
        self._pointers = program.origins(global_addresses, loop.blocks) & self._carried

    def induction(self, uneven: frozenset[str] = frozenset()) -> Induction:
        """``uneven`` are registers that looked like counters, but were seen to advance unevenly."""
        if uneven not in self._inductions:
            self._inductions[uneven] = self._summarise(self._classify(uneven))
        return self._inductions[uneven]

    def _classify(self, uneven: frozenset[str]) -> dict[str, _Change]:
        """How each register changes. Those that are left out are invariant."""
        changes = {name: _Change.OTHER if name in uneven else _Change.LINEAR for name in self._carried}
        demoted = True
        while demoted:
            demoted = False
            for instruction in self._computed:
                change = _change_of_result(instruction, changes)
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
        )


def _change_of_result(instruction: Instruction, changes: dict[str, _Change]) -> _Change:
    worst = max((changes.get(name, _Change.INVARIANT) for name in instruction.reads()), default=_Change.INVARIANT)
    if worst is not _Change.LINEAR:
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
