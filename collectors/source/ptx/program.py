"""All that is known of a kernel before it runs: what depends on data, and what has to be computed.

Dependence on data spreads forward, from loads to all that is computed from them. Need spreads backward, from addresses
and conditions to all that they are computed from. Most of a kernel's arithmetic is not needed, and never runs.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from perfscope.collectors.source.ptx.accesses import MemoryAccess, expects_bytes, space_of
from perfscope.collectors.source.ptx.flow import BasicBlock, ControlFlow
from perfscope.collectors.source.ptx.launch import LaunchState, initial_bytes
from perfscope.collectors.source.ptx.pipes import descriptor_of, find_pipes
from perfscope.collectors.source.ptx.specialisation import find_workers
from perfscope.collectors.source.ptx.syntax import Instruction, Variable, is_literal
from perfscope.collectors.source.ptx.values import DTYPES, operation
from perfscope.collectors.source.ptx.vectorising import find_accesses

_WARP_OPS = ("shfl", "vote", "activemask", "elect")
_ORDINARY_REGISTERS = ("%r", "%f", "%p", "%h", "%SP")
_DISCARDED_RESULT = "_"


class PtxProgram:
    def __init__(self, flow: ControlFlow, launch: LaunchState, variables: Mapping[str, Variable]) -> None:
        self.flow, self.launch, self._variables = flow, launch, variables
        self.accesses = find_accesses(flow, launch.symbols)
        self.pipes = find_pipes(flow, self.accesses)
        self.workers = find_workers(flow)
        self.sets_up_copies = {each for each in flow.block_of if each.op == "tensormap" or expects_bytes(each)}
        """The instructions that build tensor maps, or tell barriers what copies will bring."""
        self.descriptors = {each: operand for each in flow.block_of if (operand := descriptor_of(each))}
        """The operand that holds the shape of each ``tcgen05.mma``."""
        self.from_data: set[str] = set()
        """Registers whose values depend on data."""
        self.data_branches: dict[BasicBlock, list[BasicBlock]] = {}
        """For each basic block that ends in a branch on data, the blocks that the branch decides on."""
        self._spread_from_data(self._sources_of_data())

        conditions = [name for block in flow.blocks if block.branch for name in block.branch.reads()]
        conditions += [instruction.guard for instruction in flow.block_of if instruction.guard]
        conditions = [name for name in conditions if name not in self.from_data]
        self.needed_for_branches = self.origins(conditions)
        """Registers that known conditions come from."""
        addressing = [name for accesses in self.accesses.values() for access in accesses for name in access.operands()]
        addressing += [name for instruction in self.sets_up_copies for name in instruction.reads()]
        self.needed = self.origins([*conditions, *addressing, *self.descriptors.values()])
        """Registers that addresses and known conditions come from. No others are computed."""

    def origins(self, names: Iterable[str], within: set[BasicBlock] | None = None) -> set[str]:
        """These registers and all that they are computed from, by any instruction or by those ``within`` blocks."""
        found: set[str] = set()
        stack = [name for name in names if not is_literal(name)]
        while stack:
            name = stack.pop()
            if name not in found:
                found.add(name)
                for instruction in self.flow.definitions.get(name, ()):
                    is_in_scope = within is None or self.flow.block_of[instruction] in within
                    if is_in_scope and assumed_answer(instruction) is None:
                        stack += instruction.reads()
        return found

    def on_data(self, instruction: Instruction) -> bool:
        return not self.from_data.isdisjoint(instruction.reads())

    def has_address_from_data(self, instruction: Instruction) -> bool:
        return any(map(self.goes_where_data_says, self.accesses.get(instruction, ())))

    def goes_where_data_says(self, access: MemoryAccess) -> bool:
        return not self.from_data.isdisjoint(access.position)

    @property
    def has_bulk_copies(self) -> bool:
        return any(access.bulk for accesses in self.accesses.values() for access in accesses)

    def can_compute(self, instruction: Instruction) -> bool:
        """Whether an instruction's results follow from its operands, with nothing read from the kernel's data."""
        if instruction.op == "ld" and space_of(instruction) == "const" and instruction.type in DTYPES:
            names = self.origins([instruction.addresses[0].base])
            tables = [self._variables[name] for name in names if name in self._variables]
            return bool(tables) and all(initial_bytes(table) is not None for table in tables)
        return (
            instruction.op in (*_WARP_OPS, "cvta", "isspacep", "mapa")
            or assumed_answer(instruction) is not None
            or operation(instruction) is not None
        )

    def _sources_of_data(self) -> list[str]:
        """Results that cannot be computed, and special registers with no known value, such as clocks."""
        flow = self.flow
        given = self.launch.registers(blocks=np.zeros((1, 3)), threads=np.zeros((1, 1)))
        never_set = (name for name in flow.uses if name not in flow.definitions and name not in given)
        special = [name for name in never_set if not name.startswith(_ORDINARY_REGISTERS)]
        uncomputable = (
            instruction for instruction in flow.block_of if instruction.results and not self.can_compute(instruction)
        )
        return special + [name for instruction in uncomputable for name in instruction.results]

    def _spread_from_data(self, pending: list[str]) -> None:
        while pending:
            name = pending.pop()
            if name in self.from_data or name == _DISCARDED_RESULT:
                continue
            self.from_data.add(name)
            for user in self.flow.uses.get(name, ()):
                if assumed_answer(user) is None:
                    pending += user.results
                block = self.flow.block_of[user]
                if user is block.branch and block not in self.data_branches:
                    pending += self._add_data_branch(block)

    def _add_data_branch(self, fork: BasicBlock) -> list[str]:
        """Note a branch on data. Return the registers that its sides set for later use, which depend on data too."""
        sides, meeting = ([], None) if fork.leaves_loop else self.flow.sides_of(fork)
        self.data_branches[fork] = sides
        if meeting is None:
            return []
        results = (name for block in sides for instruction in block.instructions for name in instruction.results)
        return [name for name in results if name in meeting.live]


def assumed_answer(instruction: Instruction) -> bool | None:
    """The answer to a question that depends on timing, or None if the instruction asks none.

    A barrier has always completed. No block takes over another's work, which leaves the launch's total the same.
    """
    if instruction.op == "mbarrier" and {"try_wait", "test_wait"}.intersection(instruction.modifiers):
        return True
    return False if instruction.op == "clusterlaunchcontrol" and "is_canceled" in instruction.modifiers else None
