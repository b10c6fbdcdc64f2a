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
    lookup_cycles: float
    """For which L1 is busy with each line that a request touches."""
    fill_cycles: float
    """For which L1 is busy with each line that arrives from L2."""
    local_queueing: float
    """How many times longer a miss in local memory takes than on an idle chip. The spills' stores are ahead of it."""
    shared_read_bytes: float
    """What an L2 in two partitions gives each SM in a cycle, of data that other SMs are reading too."""
    log_margin: float
    """The logarithm of the factor from a plain kernel's time to each end of its 90% interval."""


FITTED = KernelConstants(
    overlap=2.4,
    turnover_cycles=345,
    warp_start_cycles=56,
    lookup_cycles=0.43,
    fill_cycles=0.46,
    local_queueing=1.62,
    shared_read_bytes=68,
    log_margin=0.415,
)
"""The first three and the margin are from `perfscope.models.evaluation.kernels.fit`, and the other four from
`perfscope.models.evaluation.triton_matmul.suite.fit`. Tests print new values when these no longer agree with them."""
