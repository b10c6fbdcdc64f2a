"""A measured time beside what the hardware allows."""

import os
from typing import NamedTuple

from perfscope.core.gpu import Gpu
from perfscope.core.ops import Op

_OVERCLOCK = 1.3
"""Consumer cards run this far above their data sheets."""
_SPARSITY = 2
_CPU_HZ, _CORE_FLOPS, _CORE_MATRIX_FLOPS, _CORE_BYTES = 6e9, 128, 4096, 192
"""More than any core does in a cycle."""
_NEAR_MEMORY_ROOF = 0.6


class RoofWork(NamedTuple):
    """What a share of the roof is taken of. ``flops`` is ``None`` if unknown."""

    flops: float | None
    dram_bytes: float
    precision: str


def least_time_s(op: Op | None, output_bytes: float, gpu: Gpu | None, *, on_cpu: bool) -> float:
    """A time that no honest program beats. Without ``op``, all that is certain is that the output gets written."""
    flops, moved = (op.flops, op.dram_bytes) if op else (0.0, output_bytes)
    if on_cpu:
        per_cycle = _CORE_FLOPS if op and op.dtype in ("fp64", "fp32") else _CORE_MATRIX_FLOPS
        return max(flops / per_cycle, moved / _CORE_BYTES) / (_CPU_HZ * (os.cpu_count() or 1))
    if gpu is None:
        return 0.0
    # FP32 may pass on narrower pipes, and what fits in L2 need not have reached DRAM by the end.
    pipes = ("fp64", "fp64_tc") if op and op.dtype == "fp64" else ("fp32", "fp16_tc", "fp16_tc_acc16")
    peak = max(gpu.peak(pipe) or 0 for pipe in (*pipes, op.precision if op else "fp32"))
    compute_s = flops / (_SPARSITY * peak) if peak and gpu.peak("fp16_tc") else 0.0
    memory_s = (moved - 2 * gpu.l2_bytes) / gpu.dram_bytes_per_s if gpu.dram_bytes_per_s and gpu.l2_bytes else 0.0
    return max(compute_s, memory_s, 0.0) / _OVERCLOCK


def roof_share(work: RoofWork, time_s: float, gpu: Gpu) -> tuple[float, str] | None:
    """The share, and which roof. With bytes alone, a kernel far from the memory roof could be anywhere."""
    peak = gpu.peak(work.precision)
    if not gpu.dram_bytes_per_s or (work.flops and not peak):
        return None
    memory = work.dram_bytes / gpu.dram_bytes_per_s / time_s
    compute = work.flops / peak / time_s if work.flops and peak else 0.0
    if work.flops is None and memory < _NEAR_MEMORY_ROOF:
        return None
    return (compute, "compute") if compute > memory else (memory, "memory")
