"""How much of a card's memory a program can have."""

from perfscope.core.gpu import Gpu

CONTEXT_BYTES = 1 << 29
"""What CUDA's context and its libraries take before the first tensor. It varies by driver; this is typical."""
_REPORTED_SHARE = 85_018_279_936 / (80 << 30)
"""The driver keeps some memory for itself. An H100 of 80 GiB reports this share."""
_ECC_IN_GDDR = frozenset({"p4", "p40", "t4", "a2", "a10", "a10g", "a40", "l4", "l20", "l40", "l40s"})
"""Server cards with GDDR ship with error correction on, which takes a sixteenth. HBM has bits to spare for it."""


def reported_bytes(gpu: Gpu) -> float | None:
    """The total that CUDA reports. A figure in whole GiB is the data sheet's; any other came from a driver."""
    if gpu.memory_bytes is None or gpu.memory_bytes % (1 << 30):
        return gpu.memory_bytes
    return round(gpu.memory_bytes * _REPORTED_SHARE * (15 / 16 if gpu.id in _ECC_IN_GDDR else 1))


def usable_bytes(gpu: Gpu) -> float | None:
    """What is left for tensors."""
    total = reported_bytes(gpu)
    return None if total is None else max(total - CONTEXT_BYTES, 0)
