"""Runs a sample of blocks in lockstep, and tallies what each warp does.

Basic blocks run in an order in which every path into one comes before it, each with the mask of lanes that reached it.
Lanes that part at a branch therefore meet again at the first block that they share.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.bulk_copies import BulkCopies, first_active
from perfscope.collectors.source.ptx.execution import Execute, compile_instruction
from perfscope.collectors.source.ptx.flow import BasicBlock, Loop
from perfscope.collectors.source.ptx.induction import LoopAnalysis
from perfscope.collectors.source.ptx.loop_skipping import Iteration, LoopRun, endless_loop
from perfscope.collectors.source.ptx.memory import MemoryObserver
from perfscope.collectors.source.ptx.pipes import not_modelled
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.registers import ALL_LANES, joined, narrowed, read
from perfscope.collectors.source.ptx.specialisation import DISPATCH, MAILBOX
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.values import WARP, Array

ASSUMED_TRIPS = 8
"""For a loop that only data can end."""
_BLOCK_STEPS, _ACCESS_STEPS, _ITERATION_STEPS = 3, 6, 10
"""The effort of a basic block, a memory access and a loop's iteration, where an instruction takes one step."""
_CHEAP_STEPS = 3000
"""An effort so small that it is not worth saving."""
_SHORT_ITERATION_STEPS = 300
_HURRY_AT_SHARE = 0.25
"""Past this share of its budget, the interpreter skips all that it can."""
_TILE_WALK_ALLOWANCE = 4
"""A persistent block's tiles are run one by one, and may take this many times the budget."""
_HURRIED_TILE_SAMPLES = 200
_TREE_STAGES = 16
"""The stages of a tree or a butterfly each have their own bank conflicts, and number no more than this."""


class Tally:
    """Executions by (block, warp) of a basic block or an instruction with its own guard, or entries into a loop."""

    def __init__(self) -> None:
        self.warps: Array = np.zeros((1, 1))
        """How often the warp ran it."""
        self.lanes: Array = np.zeros((1, 1))
        """The same, times the lanes that took part."""
        self.divergent: Array = np.zeros((1, 1))
        """How often the warp's lanes parted at the branch that ends the basic block."""

    def add(self, mask: Array, weight: Array) -> None:
        lanes_per_element = WARP // mask.shape[2]
        lanes = WARP if mask is ALL_LANES else mask.sum(2) * lanes_per_element
        self.warps = self.warps + weight * (lanes > 0)
        self.lanes = self.lanes + weight * lanes


@dataclass
class Skipping:
    """Why the counts of a loop whose iterations were skipped may be off."""

    iterations_may_differ: bool = False
    left_addresses_behind: bool = False
    """A global address follows a register that skipping could not advance."""


class Interpreter:
    """One run of some threads of some blocks. With no ``memory``, only the control flow is followed."""

    def __init__(
        self, program: PtxProgram, blocks: Array, threads: Array, memory: MemoryObserver | None, max_steps: int
    ) -> None:
        self.program = program
        self.tallies: dict[BasicBlock | Loop | Instruction, Tally] = defaultdict(Tally)
        self.skipped: dict[Loop, Skipping] = {}
        self.loop_analyses = {loop: LoopAnalysis(loop, program) for loop in program.flow.loops}
        self.copies = BulkCopies(program)
        self.descriptors: dict[Instruction, int] = {}
        """The value that gives each ``tcgen05.mma`` its shape."""
        self.steps = 0
        """The effort so far."""
        self._memory, self._max_steps, self._threads = memory, max_steps, threads
        if self.walks_tiles:
            self._max_steps *= _TILE_WALK_ALLOWANCE
        self._skips_iterations = True
        self._registers = program.launch.registers(blocks, threads)
        self._waiting: dict[BasicBlock, Array] = {}
        """The lanes that have reached each basic block, and not yet run it."""
        self._open_iterations: list[Iteration] = []
        """The current one of each loop around the running instruction, outermost first."""
        self._weight: Array = np.ones((1, 1))
        """How many executions the current one stands for, by (block, warp)."""
        self._trips: dict[Loop, int] = {}
        """Iterations begun since each loop was last entered."""
        self._compiled: dict[BasicBlock, list[tuple[Instruction, Execute | None]]] = {}

    @property
    def walks_tiles(self) -> bool:
        return any(analysis.walks_tiles for analysis in self.loop_analyses.values())

    def run(self, *, skip_iterations: bool = True) -> None:
        self._skips_iterations = skip_iterations
        exists = (self._threads < self.program.launch.threads)[None]
        self._waiting[self.program.flow.blocks[0]] = ALL_LANES if exists.all() else exists
        self._run_body(self.program.flow.body)

    def _run_body(self, body: list[BasicBlock | Loop]) -> None:
        for item in body:
            if isinstance(item, Loop):
                awaits_dispatch = self.program.workers is not None and item is self.program.workers.loop
                if item.header in self._waiting and not awaits_dispatch:
                    self._run_loop(item)
            elif (mask := self._waiting.pop(item, None)) is not None:
                self._run_block(item, mask)

    def _run_loop(self, loop: Loop) -> None:
        if not loop.exits:
            raise endless_loop(loop)
        run = LoopRun(self.loop_analyses[loop], self._registers)
        self.tallies[loop].add(self._waiting[loop.header], self._weight)
        self._trips[loop] = iteration_steps = 0
        while loop.header in self._waiting:
            iteration = self._begin_iteration(loop, run, iteration_steps)
            steps_before = self.steps
            self._run_iteration(loop, iteration)
            iteration_steps = self.steps - steps_before
            if self.steps > self._max_steps:
                raise NotModelledError(
                    f"The loop at line {loop.line} had not ended after {self._max_steps:,} steps of emulation. "
                    "It is endless, or long and without a counter that advances evenly."
                )
            if (going_on := self._waiting.get(loop.header)) is not None:
                run.end_iteration(iteration, going_on)

    def _begin_iteration(self, loop: Loop, run: LoopRun, iteration_steps: int) -> Iteration:
        in_a_hurry = self.steps > _HURRY_AT_SHARE * self._max_steps
        samples = 0
        if self._skips_iterations and not self.loop_analyses[loop].dispatches:
            samples = 1 if in_a_hurry else self._samples_per_stretch(run, iteration_steps)
            if in_a_hurry and self.loop_analyses[loop].walks_tiles:
                run.stop_following_tiles()
                samples = _HURRIED_TILE_SAMPLES
        iteration = run.begin_iteration(self._waiting[loop.header], samples, exits_only=in_a_hurry)
        if iteration.count is not None:
            skipping = self.skipped.setdefault(loop, Skipping())
            skipping.iterations_may_differ |= run.induction.is_irregular or in_a_hurry
            skipping.left_addresses_behind |= run.induction.has_nonlinear_pointer
        return iteration

    def _samples_per_stretch(self, run: LoopRun, iteration_steps: int) -> int:
        """Iterations to run of each stretch. An inner loop that has been run many times needs few."""
        if run.induction.follows_tiles:
            return 1
        affordable = _CHEAP_STEPS // max(iteration_steps, 1)
        is_inner_loop = bool(self._open_iterations)
        if is_inner_loop and self.steps > _CHEAP_STEPS:
            return 4 if run.induction.is_irregular else 1
        if run.induction.is_irregular:
            return max(affordable, 8)
        if run.induction.has_nonlinear_address and affordable >= _TREE_STAGES:
            return _TREE_STAGES
        return 8 if iteration_steps < _SHORT_ITERATION_STEPS else 4

    def _run_iteration(self, loop: Loop, iteration: Iteration) -> None:
        outer_weight = self._weight
        if iteration.count is not None:
            self._weight = outer_weight * iteration.count[:, :, 0]
        self._trips[loop] += 1
        self._open_iterations.append(iteration)
        self._run_body(loop.body)
        self._open_iterations.pop()
        self._weight = outer_weight
        self.steps += _ITERATION_STEPS

    def _run_block(self, block: BasicBlock, mask: Array) -> None:
        if block not in self._compiled:
            self._compiled[block] = self._compile(block)
        self.tallies[block].add(mask, self._weight)
        self.steps += _BLOCK_STEPS + len(self._compiled[block])
        for instruction, execute in self._compiled[block]:
            has_known_guard = instruction.guard and instruction.guard not in self.program.from_data
            lanes = self._apply_guard(instruction, mask) if has_known_guard else mask
            if lanes is None:
                continue
            if self._memory:
                self._observe(instruction, lanes, self._memory)
            if DISPATCH in instruction.modifiers:
                self._run_workers(lanes)
            if instruction.op == "setp":
                for iteration in self._open_iterations:
                    iteration.note_comparison(instruction, self._registers, lanes)
            if execute:
                execute(self._registers, lanes)
        for successor, lanes in zip(block.successors, self._lanes_by_successor(block, mask), strict=True):
            if lanes is not None:
                self._waiting[successor] = joined(self._waiting.get(successor), lanes)

    def _observe(self, instruction: Instruction, lanes: Array, memory: MemoryObserver) -> None:
        """Take note of an instruction's accesses, and of what it tells TMA or the tensor cores."""
        program, registers = self.program, self._registers
        for access in program.accesses.get(instruction, ()):
            self.steps += _ACCESS_STEPS
            if not access.bulk:
                memory.access(access, registers, lanes, self._weight, self._open_iterations)
            elif box := self.copies.box(access, registers, lanes, self._weight):
                memory.copy(access, box, lanes, self._weight, self._open_iterations)
        if instruction in program.sets_up_copies:
            self.copies.run(instruction, registers, lanes, self._weight)
        elif (descriptor := program.descriptors.get(instruction)) and instruction not in self.descriptors:
            if descriptor in program.from_data:
                raise NotModelledError(
                    f"Line {instruction.line} reads the shape of a tcgen05 product from memory, so its size is "
                    "unknown. Make the instruction descriptor a constant or an argument."
                )
            self.descriptors[instruction] = first_active(read(registers, descriptor, "u32"), lanes)

    def _run_workers(self, dispatching: Array) -> None:
        """Run the workers' parts in the blocks that dispatch them, with what each block's first thread has posted."""
        if (workers := self.program.workers) is None:
            return
        self._run_body(workers.approach)
        idle = self._waiting.pop(workers.loop.header, None)
        if idle is None:
            return
        for name in [name for name in self._registers if name.startswith(MAILBOX)]:
            self._registers[name] = self._registers[name][:, :1, :1]
        dispatching_blocks = np.asarray(dispatching.any((1, 2), keepdims=True))
        if (dispatched := narrowed(idle, dispatching_blocks)) is not None:
            self._waiting[workers.loop.header] = dispatched
            self._run_body(workers.loop.body)
        self._waiting[workers.loop.header] = idle

    def _compile(self, block: BasicBlock) -> list[tuple[Instruction, Execute | None]]:
        """The instructions that need a visit: to compute a needed register, to access memory, or to tally a guard."""
        program, compiled = self.program, []
        needed = program.needed if self._memory else program.needed_for_branches
        for instruction in block.instructions:
            if feature := not_modelled(instruction):
                raise NotModelledError(f"Line {instruction.line} uses {feature}, which is not modelled.")
            execute = None if needed.isdisjoint(instruction.results) else compile_instruction(instruction, program)
            is_observed = instruction in program.sets_up_copies or instruction in program.descriptors
            has_effect = program.accesses.get(instruction) or is_observed or DISPATCH in instruction.modifiers
            if execute or has_effect or (instruction.guard and instruction is not block.branch):
                compiled.append((instruction, execute))
        return compiled

    def _guard(self, instruction: Instruction) -> Array:
        value = read(self._registers, instruction.guard or "1", "pred")
        return ~value if instruction.negated else value

    def _apply_guard(self, instruction: Instruction, mask: Array) -> Array | None:
        """The lanes that run a guarded instruction. It gets a tally of its own even if none do."""
        tally, lanes = self.tallies[instruction], narrowed(mask, self._guard(instruction))
        if lanes is not None:
            tally.add(lanes, self._weight)
        return lanes

    def _lanes_by_successor(self, block: BasicBlock, mask: Array) -> list[Array | None]:
        branch = block.branch
        if branch is None:
            return [mask] * len(block.successors)
        if block in self.program.data_branches:
            return [mask if taken else None for taken in self._assumed_ways(block)]
        taken = self._guard(branch)
        conditions = [taken]
        if branch.op == "brx":
            index = read(self._registers, branch.sources[0], "u32")
            table_length = len(block.successors) - (1 if branch.guard else 0)
            conditions = [taken & (index == n) for n in range(table_length)]
        if branch.guard:
            conditions.append(~taken)
        sides = [narrowed(mask, condition) for condition in conditions]
        if sum(side is not None for side in sides) > 1:
            ways_per_warp = sum(side.any(2).astype(int) for side in sides if side is not None)
            tally = self.tallies[block]
            tally.divergent = tally.divergent + self._weight * (ways_per_warp > 1)
        return sides

    def _assumed_ways(self, block: BasicBlock) -> list[bool]:
        """Which ways a branch on data goes: all, except into an error or early out of a loop."""
        succeeds = [not is_failure(successor) for successor in block.successors]
        if not any(succeeds):
            return [True] * len(succeeds)
        if not block.leaves_loop or not all(succeeds):
            return succeeds
        loop = block.loops[-1]
        assumed_trips = 1 if is_retry_loop(loop) else ASSUMED_TRIPS
        stays_in_loop = self.loop_analyses[loop].has_known_exit or self._trips[loop] < assumed_trips
        return [(successor in loop.blocks) == stays_in_loop for successor in block.successors]


def is_failure(block: BasicBlock) -> bool:
    """Whether a block ends the kernel with an error, as a failed assertion does."""
    return any(instruction.op == "trap" and not instruction.guard for instruction in block.instructions)


def is_retry_loop(loop: Loop) -> bool:
    """Whether a loop repeats a compare-and-swap until it succeeds."""
    return any(instruction.op == "atom" and "cas" in instruction.modifiers for instruction in loop.instructions())
