"""Which operators of a compiled region share a kernel, and what each kernel reads and writes.

It follows Inductor's scheduler in outline. An operator joins the kernels that produce its inputs, as long as nothing
else has read from them yet, which also rules out cycles. A result reaches memory only if something outside its kernel
needs it and cannot as cheaply compute it again.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Dict, Iterable, NamedTuple, Tuple

_RECOMPUTE_SLACK = 1.1
"""Computing a result again may read this many times its size, to allow for biases and statistics."""


class Extent(NamedTuple):
    """How much of a value is touched."""

    elements: int
    dtype: str
    bytes: int


class Value:
    """The contents of one allocation, from one write until the next."""

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        self.kernel: FusedKernel | None = None
        """What produces it, until that has been recorded."""
        self.required = False
        """It has to be in memory: a library reads it, or the program does."""
        self.is_input = False
        """It replaces the contents of a tensor from outside the region."""
        self.shared = False
        """Another fused kernel reads it, or the backward pass may."""
        self.sources: Reads | None = None
        """If it never reaches memory, what is read in its place."""


Reads = Dict[Tuple[Value, int], Extent]
"""By value and offset."""


class ReductionShape(NamedTuple):
    results: int
    holds_rows: bool
    """Each result belongs to one block of threads, which can go on to use it on the row that it came from."""


@dataclass
class Node:
    """One operator, or one pass of an operator that needs two."""

    name: str
    reads: Reads
    writes: list[Value]
    place: Any
    elements: int = 0
    flops: int = 0
    reduction: ReductionShape | None = None
    joins_producers: bool = True
    recomputable: bool = True
    """Its first result can be computed again inside another kernel."""
    library_call: Any = None
    """For an operator that is not fused, its key and description in the journal."""


@dataclass(eq=False)
class FusedKernel:
    nodes: list[tuple[int, Node]] = field(default_factory=list)
    """Each with its position in the region."""
    elements: int = 0
    reduction: ReductionShape | None = None
    is_open: bool = True
    reads: Reads = field(default_factory=dict)
    writes: list[Extent] = field(default_factory=list)

    def read_extents(self) -> list[Extent]:
        """Views of one value may overlap, so no more than all of it counts."""
        totals: dict[Value, Extent] = {}
        for (value, _), extent in self.reads.items():
            if value in totals:
                before = totals[value]
                extent = Extent(before.elements + extent.elements, extent.dtype, before.bytes + extent.bytes)
            totals[value] = min(extent, value.extent, key=lambda each: each.bytes)
        return list(totals.values())


def schedule(nodes: list[Node]) -> list[FusedKernel]:
    """The kernels in launch order. The values that outlive the region must be marked already."""
    kernels = [_place(position, node) for position, node in enumerate(nodes)]
    kernels = [kernel for kernel in kernels if kernel.nodes]
    for kernel in kernels:
        kernel.nodes.sort(key=lambda entry: entry[0])
        _mark_inputs(kernel)
    for kernel in kernels:
        if kernel.nodes[0][1].library_call is None:
            _count_traffic(kernel)
    for node in nodes:
        for value in node.writes:
            value.kernel = None
    return [kernel for kernel in kernels if kernel.writes or kernel.nodes[0][1].library_call]


def _place(position: int, node: Node) -> FusedKernel:
    """A new kernel for the node, which takes over those of its producers that fit."""
    fusible = node.library_call is None
    kernel = FusedKernel([(position, node)], node.elements, node.reduction, is_open=fusible)
    producers = list(dict.fromkeys(value.kernel for value, _ in node.reads if value.kernel is not None))
    for producer in producers:
        if fusible and node.joins_producers and producer.is_open and _fits(producer, kernel):
            kernel.nodes += producer.nodes
            kernel.elements = max(kernel.elements, producer.elements)
            kernel.reduction = kernel.reduction or producer.reduction
            producer.nodes = []
        producer.is_open = False
    for _, member in kernel.nodes:
        for value in member.writes:
            value.kernel = kernel
    return kernel


def _fits(producer: FusedKernel, consumer: FusedKernel) -> bool:
    reduction = producer.reduction
    if reduction is None:
        return True
    if consumer.reduction is not None:
        return consumer.reduction == reduction and consumer.elements == producer.elements
    return consumer.elements == reduction.results or (reduction.holds_rows and consumer.elements == producer.elements)


def _mark_inputs(kernel: FusedKernel) -> None:
    for _, node in kernel.nodes:
        for value, _ in node.reads:
            if value.kernel is not kernel:
                value.shared = True
                value.required |= node.library_call is not None or not node.joins_producers


def _count_traffic(kernel: FusedKernel) -> None:
    values = [value for _, node in kernel.nodes for value in node.writes]
    if not any(value.required or value.shared for value in values):
        kernel.nodes[-1][1].writes[0].required = True  # its reader is one that the recorder cannot see into
    for _, node in kernel.nodes:
        kernel.reads.update(_from_memory(read for read in node.reads.items() if read[0][0].kernel is not kernel))
        sources = _from_memory(node.reads.items())
        source_bytes = sum(extent.bytes for extent in sources.values())
        for number, value in enumerate(node.writes):
            is_cheap = node.recomputable and number == 0 and source_bytes <= _RECOMPUTE_SLACK * value.extent.bytes
            if value.required or (value.shared and not is_cheap):
                kernel.writes.append(value.extent)
            else:
                value.sources = sources
    if kernel.reduction and not kernel.writes:  # its readers need each row's statistics to compute it again
        kernel.writes.append(Extent(kernel.reduction.results, "float32", 4 * kernel.reduction.results))


def _from_memory(reads: Iterable[tuple[tuple[Value, int], Extent]]) -> Reads:
    found: Reads = {}
    for (value, offset), extent in reads:
        if value.sources is None:
            found[value, offset] = extent
        else:
            found.update(_behind_part(value.sources, value.extent, offset, extent))
    return found


def _behind_part(sources: Reads, whole: Extent, offset: int, part: Extent) -> Reads:
    """What it takes to compute a part of a value again: as much of each source of the value's size, and the others."""
    if part.elements >= whole.elements:
        return sources
    needed: Reads = {}
    for (source, source_offset), extent in sources.items():
        if extent.elements == whole.elements:
            part_bytes = extent.bytes * part.elements // whole.elements
            needed[source, source_offset + offset] = Extent(part.elements, extent.dtype, part_bytes)
        else:
            needed[source, source_offset] = extent
    return needed
