"""Lists what the emulation had to assume: about branches and addresses that depend on data, and about its sample.

A doubt weighs much if the instructions that it touches make up a large share of some kind of the kernel's work.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfscope.collectors.source.counts import Doubt, DoubtKind
from perfscope.collectors.source.ptx.flow import BasicBlock, Loop
from perfscope.collectors.source.ptx.interpreter import ASSUMED_TRIPS, Interpreter, is_failure, is_retry_loop
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.totals import LaunchTotals

_MEASURES = (
    ("instructions",),
    ("global_load_sectors", "global_store_sectors", "global_atomic_sectors"),
    ("global_atomic_operations",),
    ("shared_wavefronts",),
    ("fp64_instructions",),
)
"""The kinds of work, each a sum of counts, of which a doubt's share is taken."""
_MEMORY_COST = ("global_load_sectors", "global_store_sectors", "shared_wavefronts")
_IDEAL_MEMORY_COST = ("global_load_ideal_sectors", "global_store_ideal_sectors", "shared_ideal_wavefronts")
_LARGE_SHARE, _LARGE_SHARE_IF_UNKNOWN = 0.25, 0.02
_SCATTERED_OVER_IDEAL = 1.3
_SHORT_BRANCH_INSTRUCTIONS = 50
_RARE_SHARE_OF_ITERATIONS = 0.03
_NOTABLE_ERROR, _LARGE_ERROR = 0.03, 0.15
_NO_LINE = 0


class _Assumption(NamedTuple):
    kind: DoubtKind
    message: str
    line: int
    matters: bool


def find_doubts(interpreter: Interpreter, totals: LaunchTotals, uneven: set[Instruction]) -> tuple[Doubt, ...]:
    """One for each line and cause, the weighty ones first. ``uneven`` accesses have estimated footprints."""
    matters_anywhere: dict[tuple[DoubtKind, str, int], bool] = {}
    for kind, message, line, matters in (
        *_about_branches(interpreter, totals),
        *_about_instructions(interpreter.program, totals),
        *_about_clusters_and_maps(interpreter.program, totals),
        *_about_sampling(interpreter, totals, uneven),
    ):
        cause = kind, message, line
        matters_anywhere[cause] = matters or matters_anywhere.get(cause, False)
    doubts = (
        Doubt(kind=kind, message=message, line=line or None, weight="high" if matters else "low")
        for (kind, message, line), matters in matters_anywhere.items()
    )
    return tuple(sorted(doubts, key=lambda doubt: (doubt.weight == "low", doubt.line or _NO_LINE)))


def _sum(totals: LaunchTotals, instructions: Iterable[Instruction], names: tuple[str, ...]) -> float:
    counted = totals.by_instruction
    return sum(
        counted[instruction].get(name, 0) for instruction in instructions if instruction in counted for name in names
    )


def _has_large_share(totals: LaunchTotals, instructions: set[Instruction], names: tuple[str, ...]) -> bool:
    return _sum(totals, instructions, names) > _LARGE_SHARE * _sum(totals, totals.by_instruction, names)


def _matters(totals: LaunchTotals, instructions: set[Instruction]) -> bool:
    return bool(instructions) and any(_has_large_share(totals, instructions, names) for names in _MEASURES)


def _about_branches(interpreter: Interpreter, totals: LaunchTotals) -> Iterator[_Assumption]:
    program = interpreter.program
    forks = [
        block
        for block in program.data_branches
        if block in interpreter.tallies and not any(map(is_failure, block.successors))
    ]
    guarded = [
        instruction
        for instruction in totals.by_instruction
        if instruction.guard in program.from_data and instruction in program.accesses
    ]
    matters = _matters(totals, _costly_sides(program, forks).union(guarded))
    for instruction in guarded:
        message = "Data decides whether this access is made. It is counted as made."
        yield _Assumption("branch", message, instruction.line, matters)
    for fork in forks:
        line = fork.instructions[-1].line
        if fork.leaves_loop:
            yield _about_loop_exit(interpreter, totals, fork.loops[-1], line)
        else:
            yield _Assumption("branch", "A branch depends on data. Both sides are counted in full.", line, matters)


def _costly_sides(program: PtxProgram, forks: list[BasicBlock]) -> set[Instruction]:
    """The instructions that branches on data decide on, or none if those are only a little arithmetic.

    Short sides, as inside tanh or erf, cost a warp much the same whatever the data.
    """
    sides = [(fork, block) for fork in forks for block in program.data_branches[fork]]
    decided = {instruction for _, block in sides for instruction in block.instructions}
    are_short = len(decided) < _SHORT_BRANCH_INSTRUCTIONS * len(forks)
    have_loops = any(len(block.loops) > len(fork.loops) for fork, block in sides)
    return set() if are_short and decided.isdisjoint(program.accesses) and not have_loops else decided


def _about_loop_exit(interpreter: Interpreter, totals: LaunchTotals, loop: Loop, line: int) -> _Assumption:
    if interpreter.loop_analyses[loop].has_known_exit:
        message = "Data can end this loop early. It is counted as running to its end."
        return _Assumption("branch", message, line, _matters(totals, set(loop.instructions())))
    if is_retry_loop(loop):
        message = "A compare-and-swap is repeated until it succeeds. One try is counted."
        return _Assumption("branch", message, line, matters=True)
    message = f"Data decides how long this loop runs. {ASSUMED_TRIPS} iterations are counted."
    return _Assumption("loop", message, line, matters=True)


def _about_instructions(program: PtxProgram, totals: LaunchTotals) -> Iterator[_Assumption]:
    indirect = {instruction for instruction in totals.by_instruction if program.has_address_from_data(instruction)}
    scattered = {instruction for instruction in indirect if _is_scattered(totals, instruction)}
    scatter_matters = _matters(totals, scattered) or _has_large_share(totals, scattered, _MEMORY_COST)
    for instruction in totals.by_instruction:
        if instruction in indirect:
            message = "An address depends on data. The data is taken to be scattered evenly."
            yield _Assumption("address", message, instruction.line, scatter_matters and instruction in scattered)
        elif instruction.op == "printf":
            yield _Assumption("instruction", "The cost of printf is left out.", instruction.line, matters=True)
        elif program.pipes[instruction] is None:
            message = f"The instruction {instruction.name[:60]} is unknown. It is counted as one integer instruction."
            share = _sum(totals, [instruction], ("instructions",)) / _sum(
                totals, totals.by_instruction, ("instructions",)
            )
            matters = bool(instruction.addresses) or share > _LARGE_SHARE_IF_UNKNOWN
            yield _Assumption("instruction", message, instruction.line, matters)


def _about_clusters_and_maps(program: PtxProgram, totals: LaunchTotals) -> Iterator[_Assumption]:
    launch, ran = program.launch, totals.by_instruction
    remote = {instruction for instruction in ran if instruction.op in ("ld", "st", "atom", "red")}
    remote = {instruction for instruction in remote if "shared::cluster" in instruction.modifiers}
    for instruction in ran:
        if instruction.op == "mapa":
            message = "Another block's shared memory is counted as the block's own, which is quicker to reach."
            yield _Assumption("instruction", message, instruction.line, _matters(totals, remote))
        if launch.cluster is None and any(name.startswith(("%cluster", "%ncluster")) for name in instruction.sources):
            message = "Each block is taken as a cluster of its own. Declare the kernel with __cluster_dims__."
            yield _Assumption("instruction", message, instruction.line, matters=True)
        if launch.has_inferred_maps and instruction.coordinates:
            message = "A tensor map is unknown. Its box is inferred from coordinates and from what barriers expect."
            is_store = any(access.kind != "load" for access in program.accesses.get(instruction, ()))
            yield _Assumption("address", message, instruction.line, is_store and _matters(totals, {instruction}))


def _is_scattered(totals: LaunchTotals, instruction: Instruction) -> bool:
    """Whether data sets an access's cost. It hardly does where a whole warp shares the unknown part of the address."""
    cost, ideal = _sum(totals, [instruction], _MEMORY_COST), _sum(totals, [instruction], _IDEAL_MEMORY_COST)
    return cost > _SCATTERED_OVER_IDEAL * ideal or instruction.op in ("atom", "red")


def _about_sampling(interpreter: Interpreter, totals: LaunchTotals, uneven: set[Instruction]) -> Iterator[_Assumption]:
    for instruction in uneven:
        if not interpreter.program.has_address_from_data(instruction):
            message = "This address moves unevenly in a loop, so the bytes it covers are estimated."
            yield _Assumption("sample", message, instruction.line, matters=False)
    for loop, skipping in interpreter.skipped.items():
        if skipping.iterations_may_differ:
            uncertain = _rarely_reached(interpreter, totals, loop)
            if skipping.left_addresses_behind:
                uncertain |= uneven.intersection(loop.instructions())
            message = "Iterations of this loop may differ, and only some were emulated."
            yield _Assumption("sample", message, loop.line, _matters(totals, uncertain))
    if (error := totals.sampling_error()) > _NOTABLE_ERROR:
        message = f"Blocks differ, and only some were emulated. Totals may be off by about {error:.0%}."
        yield _Assumption("sample", message, _NO_LINE, error > _LARGE_ERROR)


def _rarely_reached(interpreter: Interpreter, totals: LaunchTotals, loop: Loop) -> set[Instruction]:
    """The instructions that few iterations reach, so that their counts rest on few of the iterations that ran."""

    def runs(block: BasicBlock) -> float:
        return totals.of_launch(interpreter.tallies[block].warps) if block in interpreter.tallies else 0

    rare = [block for block in loop.blocks if runs(block) < _RARE_SHARE_OF_ITERATIONS * runs(loop.header)]
    return {instruction for block in rare for instruction in block.instructions}
