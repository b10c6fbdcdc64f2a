"""The work of operators that do more than stream their tensors once, described by the steps of their algorithm.

Such work keeps two counts apart. Its FLOPs and least bytes say what any implementation must do, and go into reports.
Its `Kernel` says what PyTorch's algorithm does, and goes into forecasts.
"""

import math

from perfscope.collectors.operators.tensors import is_float
from perfscope.collectors.operators.work import Work
from perfscope.core.ops import DType, Kernel

SECTOR_BYTES = 32
"""The least that is read from or written to a GPU's memory."""
INDEX_BYTES = 8
ROUND_TRIP_CYCLES = 600
"""A load that misses L1, and the barrier after it."""
_ATOMIC_UNITS = 64
"""About how many sectors L2 can update in one cycle. Each sector takes one update a cycle."""
COMPLEX_COST = 4
"""A complex multiply-add is four real ones."""


def algorithm_work(
    flops: float,
    least_bytes: float,
    dtype: str,
    *,
    traffic_bytes: float = 0,
    stages: int = 1,
    accesses: float = 0,
    serial_cycles: float = 0,
    adaptive: bool = False,
    cleared_bytes: float = 0,
) -> Work:
    """``traffic_bytes`` is all that the algorithm moves. `Kernel` explains the other options.

    ``cleared_bytes`` are spent on zeroing or copying the result first, and come on top of ``least_bytes``.
    """
    if dtype.startswith("complex"):
        flops *= COMPLEX_COST
    elif not is_float(dtype):
        flops = 0
    pipe: DType = "fp64" if dtype in ("float64", "complex128") else "fp32"
    kernel = Kernel(
        work_flops=flops,
        bytes=max(traffic_bytes, least_bytes),
        method="adaptive" if adaptive else "fixed",
        stages=max(stages, 1),
        distinct_bytes=least_bytes,
        accesses=accesses,
        serial_cycles=serial_cycles,
        dtype=pipe,
    )
    return Work(flops, least_bytes + cleared_bytes, kernel.precision, (kernel,), cleared_bytes)


def in_sectors(size_bytes: float) -> int:
    """Rounded up to whole sectors."""
    return math.ceil(size_bytes / SECTOR_BYTES) * SECTOR_BYTES


def atomic_cycles(updates: float, target_bytes: float) -> float:
    """How long L2 takes over atomic updates of sectors, if they are spread evenly over the target."""
    return updates / min(max(target_bytes / SECTOR_BYTES, 1), _ATOMIC_UNITS)
