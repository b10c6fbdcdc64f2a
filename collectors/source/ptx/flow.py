"""A kernel's control-flow graph: its basic blocks and loops, and where each register is set, used and live.

Blocks are put in reverse postorder, so each comes after all that lead to it, except along a loop's back edge.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.core.errors import InputError

_TERMINATORS = ("bra", "brx", "ret", "exit", "trap")


@dataclass(eq=False)
class BasicBlock:
    """Instructions that run from first to last, with no branch into or out of the middle."""

    instructions: list[Instruction] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)
    """After a conditional branch: its target, then the next block."""
    predecessors: list["BasicBlock"] = field(default_factory=list)
    loops: tuple["Loop", ...] = ()
    """Those around it, outermost first."""
    position: int = -1
    """Its place in the order of execution."""
    live: set[str] = field(default_factory=set)
    """Registers whose values on entry may still be read."""

    @property
    def branch(self) -> Instruction | None:
        """The last instruction, where it chooses among the successors."""
        return self.instructions[-1] if len(self.successors) > 1 else None

    @property
    def leaves_loop(self) -> bool:
        return bool(self.loops) and any(self.loops[-1] not in after.loops for after in self.successors)


@dataclass(eq=False)
class Loop:
    """A natural loop: it is entered only through its header, and its blocks include those of inner loops."""

    header: BasicBlock
    blocks: set[BasicBlock]
    body: list["BasicBlock | Loop"] = field(default_factory=list)
    """In an order of execution, with each inner loop as one item."""

    @property
    def exits(self) -> list[BasicBlock]:
        """The blocks that can leave it, in order."""
        return [block for block in blocks_of(self.body) if not self.blocks.issuperset(block.successors)]

    @property
    def line(self) -> int:
        """The source line by which messages name it: that of its last test."""
        last = (self.exits or list(blocks_of(self.body)))[-1]
        return last.instructions[-1].line if last.instructions else 0

    def instructions(self) -> Iterator[Instruction]:
        return (instruction for block in blocks_of(self.body) for instruction in block.instructions)


class ControlFlow:
    """The control flow of a flattened kernel."""

    def __init__(self, instructions: list[Instruction]) -> None:
        order = _reverse_postorder(_link_blocks(instructions))
        self.loops = _find_loops(order)
        self.body = _nest(order)
        self.blocks = list(blocks_of(self.body))
        self.block_of: dict[Instruction, BasicBlock] = {}
        self.definitions: dict[str, list[Instruction]] = defaultdict(list)
        self.uses: dict[str, list[Instruction]] = defaultdict(list)
        for position, block in enumerate(self.blocks):
            block.position = position
            for instruction in block.instructions:
                self.block_of[instruction] = block
                for name in instruction.results:
                    self.definitions[name].append(instruction)
                for name in instruction.reads():
                    self.uses[name].append(instruction)
        _find_live(self.blocks)

    def definition(self, name: str) -> Instruction | None:
        """The instruction that sets a register, where there is just one."""
        found = self.definitions.get(name, ())
        return found[0] if len(found) == 1 else None

    def sides_of(self, fork: BasicBlock) -> tuple[list[BasicBlock], BasicBlock | None]:
        """The blocks that a branch decides on, and the block where its sides meet again, if they do.

        All sides are followed forward, always from the earliest block, until they have narrowed to one.
        """
        loop = fork.loops[-1] if fork.loops else None

        def turn(block: BasicBlock) -> int:
            """A block before the fork is the loop's header, which comes after the whole iteration."""
            return block.position if block.position >= fork.position else len(self.blocks)

        visited: list[BasicBlock] = []
        frontier, meeting = {fork}, None
        while frontier:
            block = min(frontier, key=turn)
            if (block is not fork and len(frontier) == 1) or block in visited:
                meeting = block
                break
            frontier.remove(block)
            visited.append(block)
            for after in block.successors:
                goes_forward = after.position > block.position and (loop is None or after in loop.blocks)
                starts_next_iteration = loop is not None and after is loop.header and after is not fork
                if goes_forward or starts_next_iteration:
                    frontier.add(after)
        return visited[1:], meeting


def blocks_of(body: list[BasicBlock | Loop]) -> Iterator[BasicBlock]:
    for item in body:
        yield from blocks_of(item.body) if isinstance(item, Loop) else (item,)


def _nest(order: list[BasicBlock]) -> list[BasicBlock | Loop]:
    """Put each block in the body of its innermost loop, and each loop in the body around it. Return the kernel's."""
    outermost: list[BasicBlock | Loop] = []
    for block in order:
        bodies = [outermost, *(loop.body for loop in block.loops)]
        if block.loops and block.loops[-1].header is block:
            bodies[-2].append(block.loops[-1])
        bodies[-1].append(block)
    return outermost


def _cut_into_blocks(instructions: list[Instruction]) -> tuple[list[BasicBlock], dict[str, BasicBlock]]:
    """The blocks in the order of the text, and the block at each label that something branches to."""
    targets = {
        label for instruction in instructions if instruction.op in ("bra", "targets") for label in instruction.labels
    }
    empty_entry = BasicBlock()  # So that even a loop at the very start has a block before it.
    blocks, labelled = [empty_entry, BasicBlock()], {}
    for instruction in instructions:
        if instruction.op == "label" and instruction.labels[0] in targets:
            if blocks[-1].instructions:
                blocks.append(BasicBlock())
            labelled[instruction.labels[0]] = blocks[-1]
        elif instruction.op not in ("label", "targets"):
            blocks[-1].instructions.append(instruction)
            if instruction.op in _TERMINATORS:
                blocks.append(BasicBlock())
    return blocks, labelled


def _link_blocks(instructions: list[Instruction]) -> BasicBlock:
    """Make the blocks, give each its successors, and return the first."""
    jump_tables = {
        instruction.labels[0]: instruction.labels[1:] for instruction in instructions if instruction.op == "targets"
    }
    blocks, labelled = _cut_into_blocks(instructions)
    kernel_end = BasicBlock()
    for block, following in zip(blocks, [*blocks[1:], kernel_end], strict=True):
        last = block.instructions[-1] if block.instructions else None
        if last is None or last.op not in _TERMINATORS:
            block.successors = [following]
            continue
        labels = jump_tables.get(last.labels[0], last.labels) if last.labels else ()
        if missing := [label for label in labels if label not in labelled]:
            raise InputError(f"The PTX branches to {missing[0]}, which it does not define. Check the file.")
        block.successors = [labelled[label] for label in labels] or [kernel_end]
        if last.guard:
            block.successors.append(following)
    return blocks[0]


def _reverse_postorder(first: BasicBlock) -> list[BasicBlock]:
    """The blocks that can be reached, in order. Each is given its position and its predecessors."""
    order, seen, stack = [], {first}, [(first, iter(first.successors))]
    while stack:
        block, remaining = stack[-1]
        after = next(remaining, None)
        if after is None:
            order.append(stack.pop()[0])
            continue
        after.predecessors.append(block)
        if after not in seen:
            seen.add(after)
            stack.append((after, iter(after.successors)))
    order.reverse()
    for position, block in enumerate(order):
        block.position = position
    return order


def _find_loops(order: list[BasicBlock]) -> list[Loop]:
    """A branch backwards marks a header. Its loop is all that reaches that branch without passing the header."""
    loops = []
    for header in order:
        stack = [before for before in header.predecessors if before.position >= header.position]
        if not stack:
            continue
        loop = Loop(header, {header})
        while stack:
            block = stack.pop()
            if block.position < header.position:
                raise NotModelledError("The kernel jumps into the middle of a loop, which is not modelled.")
            if block not in loop.blocks:
                loop.blocks.add(block)
                stack += block.predecessors
        for block in loop.blocks:
            block.loops += (loop,)
        loops.append(loop)
    return loops


def _find_live(blocks: list[BasicBlock]) -> None:
    """A register is live in a block that reads it before setting it, or passes it on to one where it is live."""
    written: dict[BasicBlock, set[str]] = {block: set() for block in blocks}
    for block in blocks:
        for instruction in block.instructions:
            block.live.update(name for name in instruction.reads() if name not in written[block])
            if not instruction.guard:
                written[block].update(instruction.results)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            before = len(block.live)
            for after in block.successors:
                block.live |= after.live - written[block]
            changed |= len(block.live) > before
