"""How much of each allocation one call of a Python candidate reads and writes.

Bytes are added up over launches with no regard to overlap, and what cannot be counted is taken to be all. So a share
is never too low by more than the error of one kernel's footprint.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from perfscope.collectors.source.counts import Footprint
from perfscope.collectors.virtual.calls.record import TensorUse, TensorView, one_line
from perfscope.models.calls import CallForecast
from perfscope.models.kernels.recorded import TimedKernel
from perfscope.surrogate.verdicts.work import is_countable

_UNKNOWN = Footprint(read_bytes=math.inf, written_bytes=math.inf)
_MOST_BYTES = 2**62
"""The shapes are the candidate's word, and must not overflow a float."""
_ONLY_TAKE_A_SHAPE = ("_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_")


@dataclass
class Traffic:
    """Bytes of one allocation."""

    given: float = 0
    """The largest view of it that an operator or a kernel was given."""
    read: float = 0
    written: float = 0


@dataclass
class Coverage:
    """By allocation, as a position in `CallTensors.buffers`."""

    by_all: dict[int, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    by_kernels: dict[int, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    """The part of the candidate's own kernels."""
    of_kernel: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The allocations that each of those kernels is given."""


def coverage_of(call: CallForecast) -> Coverage | None:
    """``None`` if some launches were not followed, as in the replay of a CUDA graph."""
    followed = {row for use in call.tensors.uses for row in use.rows}
    if not followed.issuperset(row for launch in call.launches for row in launch.rows):
        return None
    kernels = {row: launch.kernel for launch in call.launches for row in launch.rows}
    coverage = Coverage()
    for use in call.tensors.uses:
        if use.written is None:
            kernel = kernels.get(use.rows[0]) if use.rows else None
            for view, touched in zip(use.tensors, _footprints(use, kernel), strict=True):
                coverage.of_kernel[one_line(use.name)].add(view.buffer)
                for traffic in (coverage.by_all[view.buffer], coverage.by_kernels[view.buffer]):
                    traffic.given = max(traffic.given, bytes_of(view))
                    traffic.read += touched.read_bytes
                    traffic.written += touched.written_bytes
        else:
            _add_operator(use, coverage.by_all)
    return coverage


def bytes_of(view: TensorView) -> int:
    """A side that is only broadcast takes no room."""
    sides = (side if stride or not side else 1 for side, stride in zip(view.shape, view.strides, strict=False))
    return min(math.prod(sides) * view.element_bytes, _MOST_BYTES)


def _add_operator(use: TensorUse, traffic: dict[int, Traffic]) -> None:
    """An operator that is not PyTorch's own may write any argument, whatever it declares."""
    for view in use.tensors:
        if not use.name.endswith(_ONLY_TAKE_A_SHAPE):
            traffic[view.buffer].read += bytes_of(view)
        if not use.name.startswith("aten::"):
            traffic[view.buffer].written = math.inf
    for view in use.written or ():
        traffic[view.buffer].written += bytes_of(view)


def _footprints(use: TensorUse, kernel: TimedKernel | None) -> list[Footprint]:
    """For each of the use's tensors. A pointer inside a struct has no footprint of its own."""
    if kernel is None or not is_countable(kernel.forecast.analysis.counts):
        return [_UNKNOWN] * len(use.tensors)
    counted, args = kernel.forecast.analysis.counts.buffers, kernel.launch.args
    parts: dict[int, list[Footprint]] = defaultdict(list)
    for position, tensor in use.pointers:
        is_plain_pointer = position < len(args) and not isinstance(args[position], int | float)
        parts[tensor].append(counted.get(position, Footprint()) if is_plain_pointer else _UNKNOWN)
    return [
        Footprint(
            read_bytes=sum(part.read_bytes for part in parts[tensor]),
            written_bytes=sum(part.written_bytes for part in parts[tensor]),
        )
        if tensor in parts
        else _UNKNOWN
        for tensor in range(len(use.tensors))
    ]
