"""What a forecaster that reads code has counted of one candidate."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import msgspec

from perfscope.analysis.units import percent
from perfscope.core.candidate import Objective
from perfscope.core.estimate import Estimate

if TYPE_CHECKING:
    from perfscope.collectors.source.counts import Counts
    from perfscope.models.kernels.forecast import KernelForecast

NOISE = 1.1
"""The models cannot order two candidates that are within this factor."""
NEARLY_ALL = 0.9
"""Footprints are estimated from a sample of blocks, so this share of a buffer counts as all of it."""
ABOUT_HALF = 0.6
"""No more than this share of the expected work is too little, where a second count agrees."""
FAR_LESS = 0.3
"""Skipping a triangle leaves more than this share."""
FEWEST_FLOPS = 0.15
"""Of a dense matrix product's. Two triangular factors need a sixth, and Winograd's convolution a quarter."""


class Flag(msgspec.Struct, frozen=True):
    """A sign that a candidate does not do its task. Only running it can settle that."""

    kind: Literal["too little work", "unwritten output", "kernel not called", "wrong shape"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Step:
    """The launches of a candidate that do the same work. Its figures are the totals of them all."""

    name: str
    count: int = 1
    time_s: float
    moved_bytes: float
    is_library: bool = False
    on_tensor_cores: bool = False
    kernel: "KernelForecast | None" = None
    """Of one launch, if it is the candidate's own code."""


@dataclass(frozen=True, kw_only=True)
class Extent:
    """How much one CUDA launch does, to hold against other launches for the same task."""

    task: Hashable
    flops: float
    read_bytes: float
    written_bytes: float
    written_shares: Mapping[int, float]
    """Of each declared output, by its position among the arguments."""
    read_share: float | None
    """Of the declared input of which it reads least."""
    is_reference: bool


@dataclass(frozen=True, kw_only=True)
class CandidateWork:
    time_s: Estimate | None = None
    energy_j: Estimate | None = None
    steps: Sequence[Step] = ()
    """Empty unless it has a time."""
    flags: Sequence[Flag] = ()
    """Those that need no other candidate to be seen."""
    extent: Extent | None = None
    problem: Hashable = None
    """Candidates that differ in it are no rivals. ``None`` if it is not known."""

    def cost(self, objective: Objective) -> Estimate | None:
        return self.time_s if objective == "time" else self.energy_j


def only_share(share: float) -> str:
    """A share that falls short, as in "it writes only 12% of its output"."""
    if not share:
        return "none"
    words = percent(share)
    return f"under {words[1:]}" if words.startswith("<") else f"only {words}"


def only_scales(flops: float, written_bytes: float) -> bool:
    """Whether each result gets about one multiplication, as in a product with a diagonal matrix."""
    return 0 < flops <= written_bytes


def is_countable(counts: "Counts") -> bool:
    """Where data decides addresses or the length of a loop, the counts are guesses and prove nothing."""
    return not counts.misses_buffers and not any(doubt.kind in ("address", "loop") for doubt in counts.doubts)
