"""All that is fitted in the model of a kernel's time."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class KernelConstants:
    overlap: float
    """Times that overlap add as this power: 1 is no overlap, and a large one the longest alone."""
    turnover_cycles: float
    """From the end of a block until the next runs in its place."""
    warp_start_cycles: float
    """What each of a block's warps adds to that."""
    log_margin: float
    """The logarithm of the factor from a plain kernel's time to each end of its 90% interval."""


FITTED = KernelConstants(overlap=2.38, turnover_cycles=345, warp_start_cycles=56, log_margin=0.47)
"""From `perfscope.models.evaluation.kernels.fit`. A test prints new values when these no longer agree with it."""
