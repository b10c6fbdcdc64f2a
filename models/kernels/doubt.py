"""How far a forecast from source may be off.

Each figure here is the logarithm of a factor, and adds to the fitted margin as independent errors do. They are
judgements: no published times cover these cases.
"""

import math

from perfscope.collectors.source.job import Analysis
from perfscope.models.kernels.constants import KernelConstants
from perfscope.models.kernels.machine import Machine
from perfscope.models.kernels.timing import LAUNCH_S, Timing

_CHECKED_CAPABILITIES = (70, 75, 80, 86, 89, 90)
_OTHER_ARCHITECTURE, _OTHER_COMPILER, _TENSOR = 0.25, 0.15, 0.25
_SPILLS, _ATOMICS, _LAUNCH, _THROTTLED = 0.5, 0.6, 0.7, 0.7
_SLIGHT = 0.1
_GRAVE = {"branch": 0.6, "loop": 1.6, "address": 0.9, "instruction": 0.5, "sample": 0.4}
_STREAMING = 0.5
"""The part of the fitted margin that goes when moving the footprint once takes all the time, since that is certain."""


def log_margin(
    analysis: Analysis, machine: Machine, timing: Timing, constants: KernelConstants, *, throttled: float
) -> float:
    """From the time to each end of its interval. The power limit left ``throttled`` of the clock."""
    counts, work = analysis.counts, analysis.counts.total
    by_kind: dict[str, float] = {}
    for doubt in counts.doubts:
        by_kind[doubt.kind] = max(by_kind.get(doubt.kind, 0), _GRAVE[doubt.kind] if doubt.weight == "high" else _SLIGHT)
    memory = max(work.memory_instructions + timing.traffic.spill_requests, 1)
    atomics = (work.global_atomic_requests + work.shared_atomic_requests) / memory
    least_bytes = min(counts.footprint.read_bytes + counts.footprint.written_bytes, timing.traffic.dram_bytes)
    streaming = least_bytes / machine.dram_bytes_per_s / timing.time_s
    return math.hypot(
        constants.log_margin * (1 - _STREAMING * streaming**3),
        _OTHER_ARCHITECTURE * (machine.target.capability not in _CHECKED_CAPABILITIES),
        _OTHER_COMPILER * (not analysis.native),
        _TENSOR * bool(work.tensor_instructions),
        _SPILLS * math.sqrt(timing.traffic.spill_requests / memory),
        _ATOMICS * math.sqrt(max(atomics, timing.busy_s["atomics"] / timing.time_s)),
        _LAUNCH * LAUNCH_S / timing.time_s,
        _THROTTLED * math.log(throttled),
        *by_kind.values(),
    )
