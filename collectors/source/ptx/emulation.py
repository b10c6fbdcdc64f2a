"""From PTX and a launch to counts. This module only calls the stages, which the package's docstring lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.counts import Counts
from perfscope.collectors.source.ptx.arguments import LaunchArgument
from perfscope.collectors.source.ptx.doubts import find_doubts
from perfscope.collectors.source.ptx.flow import ControlFlow
from perfscope.collectors.source.ptx.footprint import footprints
from perfscope.collectors.source.ptx.inlining import flatten
from perfscope.collectors.source.ptx.interpreter import Interpreter
from perfscope.collectors.source.ptx.launch import launch_of, lay_out
from perfscope.collectors.source.ptx.memory import MemoryCounter
from perfscope.collectors.source.ptx.probes import paths_of
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.sampling import BlockSample, BlockSampler
from perfscope.collectors.source.ptx.specialisation import with_mailbox
from perfscope.collectors.source.ptx.syntax import Function, Instruction, Module, Variable, parse
from perfscope.collectors.source.ptx.totals import LaunchTotals
from perfscope.collectors.source.ptx.values import WARP
from perfscope.core.errors import InputError

MAX_STEPS = 150_000
"""The interpreter's budget for one sample. A step is about the effort of one instruction, for all lanes at once."""
_FIRST_SAMPLE_WARPS, _FIRST_SAMPLE_BLOCKS = 384, 32
_SECOND_SAMPLE_WARPS, _SECOND_SAMPLE_BLOCKS = 6144, 1024
_SECOND_SAMPLE_EFFORT = 4_000_000
"""Warps times steps that a second, larger sample may take."""
_PERSISTENT_BLOCKS = 160
"""A grid with about a block for each SM is run whole if TMA moves its data, since few values then differ by lane."""
_WORTHWHILE_GROWTH = 1.5
_TOLERATED_ERROR, _TOLERATED_IMBALANCE = 0.002, 1.5


@dataclass(frozen=True)
class KernelSignature:
    """A kernel as its PTX declares it."""

    parameters: tuple[Variable, ...]
    required_block: tuple[int, ...] | None
    max_threads: int | None
    shared_bytes: int
    """Static shared memory."""


class _SampleRun(NamedTuple):
    sample: BlockSample
    interpreter: Interpreter
    memory: MemoryCounter
    totals: LaunchTotals


def entries(ptx: str) -> dict[str, KernelSignature]:
    """The kernels that the PTX defines, by name."""
    module = parse(ptx)
    found = {}
    for name, function in module.functions.items():
        if function.is_entry:
            variables = _variables_used(module, flatten(module, function))
            _, shared_bytes = lay_out([variable for variable in variables if variable.space == "shared"])
            found[name] = KernelSignature(
                tuple(function.parameters), function.required_block, function.max_threads, shared_bytes
            )
    return found


def emulate(
    ptx: str,
    kernel: str | None,
    grid: Sequence[int],
    block: Sequence[int],
    args: Sequence[LaunchArgument] = (),
    *,
    cluster: Sequence[int] | None = None,
    wave_blocks: int = 128,
    max_steps: int = MAX_STEPS,
    exhaustive: bool = False,
) -> Counts:
    """Count what a launch executes. ``kernel`` is the name in the PTX, or None where there is only one.

    ``wave_blocks`` is how many blocks the GPU runs at once. ``exhaustive`` runs every block and iteration: it is the
    reference for sampling, on small launches. Raises ``InputError`` for bad PTX or arguments, and
    ``NotModelledError`` to abstain.
    """
    module = parse(ptx)
    entry = _entry(module, kernel)
    with np.errstate(all="ignore"):
        instructions = with_mailbox(flatten(module, entry), module.variables)
        launch = launch_of(entry, instructions, _variables_used(module, instructions), grid, block, args, cluster)
        program = PtxProgram(ControlFlow(instructions), launch, module.variables)
        run = _sample_and_run(program, max_steps, exhaustive)
        if run.interpreter.copies.unknown:
            inferred = run.interpreter.copies.inferred_maps(run.totals.of_launch)
            program.launch = replace(launch, maps=launch.maps | inferred, has_inferred_maps=True)
            run = _sample_and_run(program, max_steps, exhaustive)
        return _counts(program, run, wave_blocks=min(max(wave_blocks, 1), launch.blocks))


def _entry(module: Module, kernel: str | None) -> Function:
    names = [name for name, function in module.functions.items() if function.is_entry]
    if not names:
        raise InputError("The PTX defines no kernel. It needs an .entry, which a __global__ function compiles to.")
    if kernel in names or (kernel is None and len(names) == 1):
        return module.functions[kernel or names[0]]
    problem = f"has no kernel called {kernel}" if kernel else "has several kernels"
    raise InputError(f"The PTX {problem}. Name one of: {', '.join(names[:10])}.")


def _variables_used(module: Module, instructions: list[Instruction]) -> list[Variable]:
    used = {name for instruction in instructions for name in instruction.reads()}
    return [variable for name, variable in module.variables.items() if name in used]


def _sample_and_run(program: PtxProgram, max_steps: int, exhaustive: bool) -> _SampleRun:
    """Run a small sample of blocks, and then a larger one if they turn out to differ."""
    launch = program.launch
    sampler = BlockSampler(launch.grid, partial(paths_of, program))
    size = launch.blocks if exhaustive else min(_FIRST_SAMPLE_WARPS // launch.warps_per_block, _FIRST_SAMPLE_BLOCKS)
    if program.has_bulk_copies and launch.blocks <= _PERSISTENT_BLOCKS:
        size = launch.blocks
    first = _run(program, sampler.draw(size), max_steps, skip_iterations=not exhaustive)

    affordable_warps = min(_SECOND_SAMPLE_WARPS, _SECOND_SAMPLE_EFFORT // first.interpreter.steps)
    size = min(affordable_warps // launch.warps_per_block, _SECOND_SAMPLE_BLOCKS)
    if not first.sample.complete and size > _WORTHWHILE_GROWTH * len(first.sample.blocks) and _blocks_differ(first):
        return _run(program, sampler.draw(size), max_steps, skip_iterations=True)
    return first


def _run(program: PtxProgram, sample: BlockSample, max_steps: int, *, skip_iterations: bool) -> _SampleRun:
    first_block, last_block = 0, len(sample.blocks) - 1
    memory = MemoryCounter(traced_blocks=[sample.typical, first_block, last_block, *sample.examples])
    threads = np.arange(WARP * program.launch.warps_per_block).reshape(-1, WARP)
    interpreter = Interpreter(program, sample.blocks, threads, memory, max_steps)
    interpreter.run(skip_iterations=skip_iterations)
    return _SampleRun(sample, interpreter, memory, LaunchTotals(interpreter, memory, sample))


def _blocks_differ(run: _SampleRun) -> bool:
    """Whether blocks differ enough for a larger sample to be worth its time."""
    by_block = run.totals.warp_instructions.sum(1)
    is_imbalanced = bool(by_block.max() > _TOLERATED_IMBALANCE * by_block[run.sample.typical])
    return run.totals.sampling_error() > _TOLERATED_ERROR or is_imbalanced


def _counts(program: PtxProgram, run: _SampleRun, wave_blocks: int) -> Counts:
    launch, (sample, interpreter, memory, totals) = program.launch, run
    touched = footprints(program, sample, memory, wave_blocks)
    total, lines = totals.in_all_and_by_line()
    shared_ends = (end for access, end in memory.shared_reach.items() if access.base not in program.from_data)
    return Counts(
        blocks=launch.blocks,
        warps=launch.blocks * launch.warps_per_block,
        total=total,
        lines=lines,
        tensor_flops=dict(totals.tensor_flops),
        block_footprint=touched.block,
        wave_footprint=touched.wave,
        wave_blocks=wave_blocks,
        footprint=touched.launch,
        buffers=touched.buffers,
        wave_passes=touched.wave_passes,
        shared_reach_bytes=max(shared_ends, default=0),
        misses_buffers=not all(map(program.goes_where_data_says, memory.outside_buffers())),
        hottest_atomic=touched.hottest_atomic,
        imbalance=totals.imbalance(),
        longest_warp_instructions=float(totals.warp_instructions.max()),
        longest_warp_round_trips=float(totals.warp_round_trips.max()),
        doubts=find_doubts(interpreter, totals, touched.estimated),
    )
