"""Finds the loads that are in flight together, so that a warp waits for them once: a round trip.

ptxas moves each load as early as it may. Round trips are numbered along a stretch of code, and a load joins the one
after the last that it has to wait for.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from perfscope.collectors.source.ptx.accesses import space_of
from perfscope.collectors.source.ptx.flow import BasicBlock, Loop
from perfscope.collectors.source.ptx.pipes import is_predicated
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.syntax import Instruction, integer

_MAX_IN_FLIGHT = 32
"""The most loads that a warp has registers for."""
_HIDES_NOTHING, _HIDES_ALL = 32, 256
"""Instructions between a load and its use that hide none of the wait, and that hide all of it."""
_MAX_MOVES_FOLLOWED = 3


def round_trips(program: PtxProgram, *, shared: bool) -> list[list[Instruction]]:
    """Groups of instructions that each cost a warp one wait: for ``shared`` memory and shuffles, or else for global."""
    flow = program.flow
    bodies = [flow.body, *(loop.body for loop in flow.loops)]
    groups = [group for body in bodies for group in _group_loads(program, body, shared)]
    if not shared:
        groups += [[instruction] for instruction in flow.block_of if _awaits_copies(instruction)]
    return groups


def _group_loads(program: PtxProgram, body: list[BasicBlock | Loop], shared: bool) -> list[list[Instruction]]:
    """A load goes as early as its address allows, but not above a barrier, a real branch or a store that may alias."""
    loads_of_trip: dict[int, list[Instruction]] = defaultdict(list)
    ready_after: dict[str, int] = {}  # The trip after which each register has its value.
    awaited = 0  # The latest trip that an instruction has waited for.
    fence = last_store = 0  # The latest trips that a load cannot join, because of control flow and of stores.
    for item in body:
        if isinstance(item, Loop):
            fence = max(loads_of_trip, default=0)
            continue
        follows_real_branch = not is_predicated(item) and not any(map(is_predicated, item.predecessors))
        if follows_real_branch:
            fence = max(fence, awaited)
        for instruction in item.instructions:
            trip = max((ready_after.get(name, 0) for name in instruction.reads()), default=0)
            awaited = max(awaited, trip)
            if instruction is item.branch:
                fence = max(fence, trip)
            elif instruction.op in ("bar", "barrier"):
                fence = max(fence, awaited)
            elif _goes_to(program, instruction, shared):
                result_is_used = any(program.flow.uses.get(name) for name in instruction.results)
                if result_is_used:
                    is_read_only = "nc" in instruction.modifiers
                    trip = max(trip, fence, 0 if is_read_only else last_store) + 1
                    while len(loads_of_trip[trip]) >= _MAX_IN_FLIGHT:
                        trip += 1
                    is_merged_away = program.accesses.get(instruction) == []
                    if not is_merged_away:
                        loads_of_trip[trip].append(instruction)
                else:
                    last_store = max(last_store, trip)
            ready_after.update(dict.fromkeys(instruction.results, trip))
    return [loads for loads in loads_of_trip.values() if loads]


def _goes_to(program: PtxProgram, instruction: Instruction, shared: bool) -> bool:
    """Whether an instruction goes to the memory that is asked about. Shuffles take the path of shared memory."""
    if instruction not in program.accesses:
        return shared and instruction.op == "shfl"
    space = space_of(instruction)
    return space == "shared" if shared else space not in ("shared", "const")


def _awaits_copies(instruction: Instruction) -> bool:
    return _is_own_copying(instruction) and not {"wait_group", "wait_all"}.isdisjoint(instruction.modifiers)


def _starts_copy(instruction: Instruction) -> bool:
    return _is_own_copying(instruction) and bool(instruction.addresses)


def _is_own_copying(instruction: Instruction) -> bool:
    """Whether it is of the ``cp.async`` family. TMA's loads are waited for at barriers instead."""
    return instruction.op == "cp" and "bulk" not in instruction.modifiers


class LatencyHiding:
    """How much of a wait for global memory a warp fills with its own instructions, as prefetching kernels do.

    ``issued`` is the launch's total of issue slots for each instruction.
    """

    def __init__(self, program: PtxProgram, issued: Mapping[Instruction, float]) -> None:
        self._flow = program.flow
        self._order = list(program.flow.block_of)
        self._position = {instruction: n for n, instruction in enumerate(self._order)}
        self._issued_before = [0.0, *accumulate(issued.get(instruction, 0) for instruction in self._order)]

    def exposed_share(self, group: list[Instruction], waits: float) -> float:
        """The share of a round trip that is not hidden, if the launch makes it ``waits`` times."""
        last = group[-1]
        one_pass = self._issued_in_one_pass(last)

        def issued_between(first: Instruction, second: Instruction) -> float:
            start, end = self._position[first], self._position[second]
            gap = self._issued_before[end] - self._issued_before[start + 1]
            return gap if end > start else gap + one_pass

        if _awaits_copies(last):
            copies = [earlier for earlier in self._order[: self._position[last]] if _starts_copy(earlier)]
            if not copies:
                return 0
            filled = issued_between(copies[-1], last)
        else:
            filled = min((issued_between(last, user) for user in self._users(last)), default=0)
        return 1 if filled < _HIDES_NOTHING * waits else max(0, 1 - filled / waits / _HIDES_ALL)

    def copy_lead_steps(self, wait: Instruction) -> float | None:
        """How many steps of its loop a copy has had to arrive in. None unless ``wait`` awaits the copies of a loop.

        ``wait_group N`` leaves the last N committed groups pending, so it waits for the one before those.
        """
        loops = self._flow.block_of[wait].loops
        body = list(loops[-1].instructions()) if loops and _awaits_copies(wait) else []
        if not any(map(_starts_copy, body)):
            return None
        commits = [each for each in body if _is_own_copying(each) and "commit_group" in each.modifiers]
        if "wait_all" in wait.modifiers or not commits:
            commits, pending = list(filter(_starts_copy, body)), 0
        else:
            pending = (integer(wait.sources[0]) or 0) if wait.sources else 0
        one_pass, at_wait = self._issued_in_one_pass(wait), self._issued_before[self._position[wait]]
        if not one_pass:
            return None
        ages = sorted((at_wait - self._issued_before[self._position[commit]]) % one_pass for commit in commits)
        whole_passes, nth_latest = divmod(pending, len(commits))
        return (whole_passes + ages[nth_latest] / one_pass) * sum(map(_awaits_copies, body))

    def _issued_in_one_pass(self, instruction: Instruction) -> float:
        """What is issued in one trip around the loop of an instruction. Outside loops, at least the whole kernel."""
        loops = self._flow.block_of[instruction].loops
        if not loops:
            return self._issued_before[self._position[instruction]] + self._issued_before[-1]
        positions = [self._position[member] for member in loops[-1].instructions()]
        return self._issued_before[positions[-1] + 1] - self._issued_before[positions[0]]

    def _users(self, instruction: Instruction, moves_left: int = _MAX_MOVES_FOLLOWED) -> Iterator[Instruction]:
        """The instructions that wait for a result. A move does not wait, so its own users count instead."""
        for name in instruction.results:
            for user in self._flow.uses.get(name, ()):
                if user.op == "mov" and moves_left:
                    yield from self._users(user, moves_left - 1)
                else:
                    yield user
