"""The counted work of a CUDA or PTX candidate, held against its ``op``. `peers` does the rest."""

from collections.abc import Iterator

import numpy as np

from perfscope.analysis.units import percent, quantity
from perfscope.collectors.harness.arrays import STORAGE, dtype_name
from perfscope.collectors.source.counts import Counts, Footprint
from perfscope.core.candidate import Buffer, Candidate
from perfscope.core.ops import Collective, Kernel, Matmul, MatrixOp, Op
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.surrogate.verdicts.work import (
    ABOUT_HALF,
    FEWEST_FLOPS,
    NEARLY_ALL,
    CandidateWork,
    Extent,
    Flag,
    Step,
    is_countable,
    only_scales,
)

_MOST_OF_THE_BYTES = 0.75
"""Half of a square product's grid still moves two thirds of its bytes."""


def kernel_work(candidate: Candidate, forecast: KernelForecast, reference: Candidate) -> CandidateWork:
    """A candidate with no ``op`` is held to that of a reference that the user named."""
    counts, name = forecast.analysis.counts, forecast.analysis.resources.entry
    step = Step(
        name=name, time_s=forecast.time_s.value, moved_bytes=forecast.timing.traffic.dram_bytes, kernel=forecast
    )
    op = candidate.op or (reference.op if reference.reference else None)
    can_be_judged = is_countable(counts)
    return CandidateWork(
        time_s=forecast.time_s,
        energy_j=forecast.energy_j,
        steps=[step],
        flags=list(_own_flags(counts, op)) if can_be_judged else [],
        extent=_extent(candidate, counts, op) if can_be_judged else None,
    )


def _own_flags(counts: Counts, op: Op | None) -> Iterator[Flag]:
    if not counts.footprint.written_bytes:
        yield Flag("unwritten output", "it writes nothing to global memory")
    elif op and not isinstance(op, Collective) and (shortfall := _short_of(op, counts)):
        yield Flag("too little work", shortfall)


def _short_of(op: Op, counts: Counts) -> str | None:
    """Only a matrix product's FLOPs are a firm measure. A better algorithm has fewer, but still sees all the data."""
    byte_share = (counts.footprint.read_bytes + counts.footprint.written_bytes) / (op.dram_bytes or 1)
    of_the_bytes = f"moves {percent(byte_share)} of the {quantity(op.dram_bytes, 'B')} that its op needs"
    is_short_of_bytes = bool(op.dram_bytes) and byte_share < ABOUT_HALF
    # Integer arithmetic outside the tensor cores is not among the FLOPs.
    has_countable_flops = op.flops and (op.dtype != "int8" or counts.total.tensor_flops)
    if not (isinstance(op, MatrixOp | Kernel) and has_countable_flops):
        return f"it {of_the_bytes}" if is_short_of_bytes else None
    may_be_diagonal = only_scales(counts.total.flops, counts.footprint.written_bytes)
    if isinstance(op, Matmul) and may_be_diagonal and ABOUT_HALF < byte_share < NEARLY_ALL:
        return None
    flop_share = counts.total.flops / op.flops
    does = f"it does {percent(flop_share)} of the {quantity(op.flops, 'FLOP')}"
    if flop_share < ABOUT_HALF and op.dram_bytes and byte_share < _MOST_OF_THE_BYTES:
        return f"{does} and {of_the_bytes}"
    return f"{does} that its op needs" if flop_share < FEWEST_FLOPS else None


def _extent(candidate: Candidate, counts: Counts, op: Op | None) -> Extent:
    declared = {position: arg for position, arg in enumerate(candidate.args) if isinstance(arg, Buffer)}
    written_shares, read_shares = {}, []
    for position, buffer in declared.items():
        if (dtype := dtype_name(buffer.dtype)) is None:
            continue
        touched, size_bytes = (
            counts.buffers.get(position, Footprint()),
            buffer.elements * np.dtype(STORAGE[dtype]).itemsize,
        )
        if buffer.role != "in":
            written_shares[position] = min(touched.written_bytes / size_bytes, 1)
        elif touched.read_bytes:
            read_shares.append(min(touched.read_bytes / size_bytes, 1))
    sizes = frozenset(arg for arg in candidate.args if isinstance(arg, int))
    return Extent(
        task=(op, tuple(declared.items()) or sizes),
        flops=counts.total.flops,
        read_bytes=counts.footprint.read_bytes,
        written_bytes=counts.footprint.written_bytes,
        written_shares=written_shares,
        read_share=min(read_shares, default=None),
        is_reference=candidate.reference,
    )
