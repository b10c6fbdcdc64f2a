"""Scales a sample's tallies up to totals for the launch, instruction by instruction.

An instruction's counts are how often it ran, times the machine instructions that it becomes. Memory's counts and the
waits for loads are added to those. Each sampled block counts for as many blocks as its weight says.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from perfscope.collectors.source.counts import ExecutedWork
from perfscope.collectors.source.ptx.flow import BasicBlock
from perfscope.collectors.source.ptx.interpreter import Interpreter
from perfscope.collectors.source.ptx.memory import MemoryCounter
from perfscope.collectors.source.ptx.pipes import (
    Pipes,
    described_product,
    flops,
    is_predicated,
    precision,
    tensor_product,
)
from perfscope.collectors.source.ptx.round_trips import LatencyHiding, round_trips
from perfscope.collectors.source.ptx.sampling import BlockSample
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.unrolling import shares_after_unrolling
from perfscope.collectors.source.ptx.values import Array

Fields = dict[str, float]
_TENSOR_FLOPS_PER_SLOT = 512
"""About what a tensor core does in the time of one ordinary instruction."""
_UNKNOWN_INSTRUCTION: Pipes = {"integer": 1.0}
_PIPES_IDLE_WITHOUT_LANES = ("memory", "tensor", "fp64", "sfu")
"""An instruction for one of these costs nothing where its guard is false for the whole warp."""


class LaunchTotals:
    def __init__(self, interpreter: Interpreter, memory: MemoryCounter, sample: BlockSample) -> None:
        self._program, self._tallies, self._sample = interpreter.program, interpreter.tallies, sample
        self._descriptors = interpreter.descriptors
        self._warps_per_block = self._program.launch.warps_per_block
        self.by_instruction: dict[Instruction, Fields] = defaultdict(lambda: defaultdict(float))
        """The fields of `ExecutedWork` for each instruction that ran."""
        self.tensor_flops: Fields = defaultdict(float)
        """By the type of the inputs."""
        blocks_and_warps = len(sample.blocks), self._warps_per_block
        self.warp_instructions = np.zeros(blocks_and_warps)
        """What each sampled warp issued."""
        self.warp_round_trips = np.zeros(blocks_and_warps)
        """How often each sampled warp waited for global memory."""
        self._warp_memory_cost = np.zeros(blocks_and_warps)
        self._share_after_unrolling = dict(self._unrolled())

        for block in self._program.flow.blocks:
            self._add_block(block)
        self._add_memory(memory)
        self._add_global_round_trips()
        self._add_waits_for_bulk_copies(interpreter.copies.barriers)
        for group, waits in self._waits(shared=True):
            self.by_instruction[group[0]]["shared_round_trips"] += self.of_launch(waits)

    def of_launch(self, values: Array) -> float:
        """The launch's total of values by (block, warp), where an axis of length 1 stands for all."""
        by_block, weights = values.sum(1) * (self._warps_per_block / values.shape[1]), self._sample.weights
        return float(by_block @ weights if len(by_block) > 1 else by_block[0] * weights.sum())

    def in_all_and_by_line(self) -> tuple[ExecutedWork, dict[int, ExecutedWork]]:
        total: Fields = defaultdict(float)
        lines: dict[int, Fields] = defaultdict(lambda: defaultdict(float))
        for instruction, fields in self.by_instruction.items():
            for name, value in fields.items():
                if value:
                    total[name] += value
                    lines[instruction.line][name] += value
        return _rounded(total), {line: _rounded(lines[line]) for line in sorted(lines) if line}

    def imbalance(self) -> float:
        """The instructions of the busiest block over those of the average one."""
        by_block = self.warp_instructions.sum(1)
        if not by_block.any():
            return 1
        return round(float(by_block.max() / np.average(by_block, weights=self._sample.weights)), 6)

    def sampling_error(self) -> float:
        """The relative standard error of the instructions, or of the sectors and wavefronts if that is larger."""
        return max(self._sample.error(values.sum(1)) for values in (self.warp_instructions, self._warp_memory_cost))

    def _unrolled(self) -> Iterator[tuple[Instruction, float]]:
        tallies = self._tallies
        for loop in self._program.flow.loops:
            if loop in tallies:
                mean_trips = self.of_launch(tallies[loop.header].warps) / self.of_launch(tallies[loop].warps)
                yield from shares_after_unrolling(loop, round(mean_trips, 6), self._program)

    def _add_block(self, block: BasicBlock) -> None:
        program, tallies = self._program, self._tallies
        if block not in tallies:
            return
        # A predicated block is issued by every warp that comes to it, whether or not any lane wants it.
        issuing_warps = tallies[block.predecessors[0] if is_predicated(block) else block].warps
        issued = self.of_launch(issuing_warps)
        block_runs = self._warps_and_lanes(block)
        block_length = 0.0
        for instruction in block.instructions:
            warps, lanes = self._warps_and_lanes(instruction) if instruction in tallies else block_runs
            fields, pipes = self.by_instruction[instruction], program.pipes[instruction]
            share = 1 if instruction in program.accesses else self._share_after_unrolling.get(instruction, 1)
            for pipe, each_time in (_UNKNOWN_INSTRUCTION if pipes is None else pipes).items():
                count = each_time * share
                times = warps if pipe in _PIPES_IDLE_WITHOUT_LANES else issued
                fields[f"{pipe}_instructions"] += count * times
                fields["instructions"] += count * times
                fields["thread_instructions"] += count * lanes
                block_length += count
            self._add_flops_and_synchronisation(instruction, fields, warps, lanes)
            if instruction is block.branch:
                fields["branches"] = warps * share
                fields["divergent_branches"] = self.of_launch(tallies[block].divergent)
        self.warp_instructions += block_length * issuing_warps

    def _warps_and_lanes(self, tallied: BasicBlock | Instruction) -> tuple[float, float]:
        tally = self._tallies[tallied]
        return self.of_launch(tally.warps), self.of_launch(tally.lanes)

    def _add_flops_and_synchronisation(
        self, instruction: Instruction, fields: Fields, warps: float, lanes: float
    ) -> None:
        product, times = tensor_product(instruction) if instruction.op.endswith("mma") else None, warps
        if instruction in self._descriptors:
            product, times = described_product(instruction, self._descriptors[instruction]), lanes
        if product:
            self.tensor_flops[product.dtype] += product.flops * times
            fields["tensor_flops"] = product.flops * times
            fields["shared_wavefronts"] = fields["shared_ideal_wavefronts"] = product.shared_wavefronts * times
        elif per_lane := flops(instruction):
            fields[f"{precision(instruction)}_flops"] = per_lane * lanes
        elif instruction.op == "shfl":
            fields["shuffles"] = warps
        elif (
            instruction.op in ("bar", "barrier")
            and "warp" not in instruction.modifiers
            and not _only_signals(instruction)
        ):
            fields["barriers"] = warps

    def _add_memory(self, memory: MemoryCounter) -> None:
        for access, counts in memory.counts.items():
            for name, values in counts.items():
                self.by_instruction[access.instruction][name] += self.of_launch(values)
                if name.endswith(("wavefronts", "sectors")):
                    self._warp_memory_cost += values

    def _add_global_round_trips(self) -> None:
        issue_slots = {
            instruction: fields.get("instructions", 0) + fields.get("tensor_flops", 0) / _TENSOR_FLOPS_PER_SLOT
            for instruction, fields in self.by_instruction.items()
        }
        hiding = LatencyHiding(self._program, issue_slots)
        for group, waits in self._waits(shared=False):
            if (lead_steps := hiding.copy_lead_steps(group[0])) is not None:
                self.by_instruction[group[0]]["copy_waits"] += self.of_launch(waits)
                self.by_instruction[group[0]]["copy_lead_steps"] += lead_steps * self.of_launch(waits)
                continue
            if waits.any():
                waits = waits * hiding.exposed_share(group, self.of_launch(waits))
            self.by_instruction[group[0]]["global_round_trips"] += self.of_launch(waits)
            self.warp_round_trips += waits

    def _add_waits_for_bulk_copies(self, barriers: Mapping[Instruction, set[int]]) -> None:
        """Each time that a barrier is told to expect bytes, the block will wait for them once.

        A loop that takes turns on N barriers has a pipeline of N stages. Copies outside loops are in flight together.
        """
        block_of = self._program.flow.block_of
        waits_outside_loops = np.zeros((1, 1))
        for instruction in barriers:
            tally = self._tallies[instruction if instruction in self._tallies else block_of[instruction]]
            waits, fields = tally.warps.max(1, keepdims=True), self.by_instruction[instruction]
            if loops := block_of[instruction].loops:
                stages = set().union(*(barriers[each] for each in barriers if block_of[each] in loops[-1].blocks))
                fields["copy_waits"] += self.of_launch(waits)
                fields["copy_lead_steps"] += (len(stages) - 1) * self.of_launch(waits)
            else:
                further_waits = np.maximum(waits - waits_outside_loops, 0)
                fields["global_round_trips"] += self.of_launch(further_waits)
                waits_outside_loops = waits_outside_loops + further_waits
        self.warp_round_trips += waits_outside_loops

    def _waits(self, *, shared: bool) -> Iterator[tuple[list[Instruction], Array]]:
        """The loads of each round trip that ran, and how often each warp made it: as often as its most run load."""
        tallies, block_of = self._tallies, self._program.flow.block_of
        for group in round_trips(self._program, shared=shared):
            if ran := [instruction for instruction in group if block_of[instruction] in tallies]:
                tallied = {instruction if instruction in tallies else block_of[instruction] for instruction in ran}
                most_runs = reduce(np.maximum, (tallies[each].warps for each in tallied))
                yield ran, most_runs * self._share_after_unrolling.get(ran[0], 1)


def _only_signals(barrier: Instruction) -> bool:
    """A cluster's barrier is an arrival and then a wait, which count as one."""
    return {"cluster", "arrive"}.issubset(barrier.modifiers)


def _rounded(fields: Fields) -> ExecutedWork:
    """To 13 digits, since fractional weights leave rounding errors on whole numbers."""
    return ExecutedWork(**{name: float(f"{value:.13g}") for name, value in fields.items()})
