"""The counted work of a CUDA or PTX candidate, held against its ``op``. `peers` does the rest."""

from collections.abc import Iterator

import numpy as np

from perfscope.collectors.harness.arrays import STORAGE, dtype_name
from perfscope.collectors.source.counts import Counts, Footprint
from perfscope.core.candidate import Buffer, Candidate
from perfscope.core.ops import Op
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.models.kernels.machine import SECTOR
from perfscope.surrogate.verdicts.ops import op_of, short_of_op
from perfscope.surrogate.verdicts.work import (
    CandidateWork,
    Extent,
    Flag,
    Step,
    is_countable,
)


def kernel_work(candidate: Candidate, forecast: KernelForecast, reference: Candidate) -> CandidateWork:
    counts, name = forecast.analysis.counts, forecast.analysis.resources.entry
    step = Step(
        name=name, time_s=forecast.time_s.value, moved_bytes=forecast.timing.traffic.dram_bytes, kernel=forecast
    )
    op = op_of(candidate, reference)
    can_be_judged = is_countable(counts)
    return CandidateWork(
        time_s=forecast.time_s,
        energy_j=forecast.energy_j,
        steps=[step],
        flags=list(_own_flags(counts, op)) if can_be_judged else [],
        extent=_extent(candidate, counts, op) if can_be_judged else None,
    )


def _own_flags(counts: Counts, op: Op | None) -> Iterator[Flag]:
    read_bytes, written_bytes = counts.footprint.read_bytes, counts.footprint.written_bytes
    if not written_bytes:
        yield Flag("unwritten output", "it writes nothing to global memory")
    else:
        moved_bytes = read_bytes + written_bytes
        yield from short_of_op(op, flops=counts.total.flops, moved_bytes=moved_bytes, written_bytes=written_bytes)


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
    # A footprint has whole sectors, which would make a strided access look like more work.
    work, atomics = counts.total, counts.total.global_atomic_sectors
    return Extent(
        task=(op, tuple(declared.items()) or sizes),
        flops=counts.total.flops,
        read_bytes=min(counts.footprint.read_bytes, SECTOR * (work.global_load_ideal_sectors + atomics)),
        written_bytes=min(counts.footprint.written_bytes, SECTOR * (work.global_store_ideal_sectors + atomics)),
        written_shares=written_shares,
        read_share=min(read_shares, default=None),
        is_reference=candidate.reference,
    )
