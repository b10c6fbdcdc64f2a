"""How far a forecast from source may be off.

Each figure here is the logarithm of a factor, and adds to the fitted margin as independent errors do. They are
judgements, and no published times cover most of these cases.
"""

import math

from perfscope.collectors.source.job import Analysis
from perfscope.models.kernels.constants import KernelConstants
from perfscope.models.kernels.machine import Machine
from perfscope.models.kernels.timing import LAUNCH_S, Timing

_CHECKED_CAPABILITIES = (70, 75, 80, 86, 89, 90)
_OTHER_ARCHITECTURE, _COMPILED_FOR_OTHER_ARCHITECTURE, _BULK_COPIES = 0.25, 0.15, 0.25
_SPILLS, _ATOMICS, _LAUNCH, _THROTTLED = 0.5, 0.6, 0.7, 0.7
"""Each of these is scaled by how much of the kernel it concerns."""
_LOW_DOUBT = 0.1
_HIGH_DOUBT = {"branch": 0.6, "loop": 1.6, "address": 0.9, "instruction": 0.5, "sample": 0.4}
_STREAMING = 0.5
"""The part of the fitted margin that goes when moving the footprint once takes all the time, since that is certain."""


def log_margin(
    analysis: Analysis, machine: Machine, timing: Timing, constants: KernelConstants, *, clock_share: float
) -> float:
    """The logarithm of the factor from the time to each end of its interval.

    ``clock_share`` is what the power limit left of the wanted clock.
    """
    counts, work, spills = analysis.counts, analysis.counts.total, timing.traffic.spill_requests
    by_kind_of_doubt: dict[str, float] = {}
    for doubt in counts.doubts:
        margin = _HIGH_DOUBT[doubt.kind] if doubt.weight == "high" else _LOW_DOUBT
        by_kind_of_doubt[doubt.kind] = max(by_kind_of_doubt.get(doubt.kind, 0), margin)

    memory_instructions = max(work.memory_instructions + spills, 1)
    atomic_share = max(
        (work.global_atomic_requests + work.shared_atomic_requests) / memory_instructions,
        timing.busy_s["atomics"] / timing.time_s,
    )
    least_bytes = min(counts.footprint.read_bytes + counts.footprint.written_bytes, timing.traffic.dram_bytes)
    streaming_share = least_bytes / machine.dram_bytes_per_s / timing.time_s
    return math.hypot(
        constants.log_margin * (1 - _STREAMING * streaming_share**3),
        0 if machine.target.capability in _CHECKED_CAPABILITIES else _OTHER_ARCHITECTURE,
        0 if analysis.native else _COMPILED_FOR_OTHER_ARCHITECTURE,
        _BULK_COPIES if work.bulk_load_sectors else 0,
        _SPILLS * math.sqrt(spills / memory_instructions),
        _ATOMICS * math.sqrt(atomic_share),
        _LAUNCH * LAUNCH_S / timing.time_s,
        _THROTTLED * math.log(clock_share),
        *by_kind_of_doubt.values(),
    )
