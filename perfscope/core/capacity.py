"""How much of a card's memory a program can have."""

from perfscope.core.architectures import ships_with_in_band_ecc_on
from perfscope.core.gpu import Gpu

CONTEXT_BYTES = 1 << 29
"""What CUDA's context and its libraries take before the first tensor. It varies by driver; this is typical."""
_REPORTED_SHARE = 85_018_279_936 / (80 << 30)
"""The driver keeps some memory for itself. An H100 of 80 GiB reports this share."""
_SHARE_LEFT_BY_ECC = 15 / 16


def reported_bytes(gpu: Gpu) -> float | None:
    """The total that CUDA reports. A figure in whole GiB is the data sheet's; any other came from a driver."""
    if gpu.memory_bytes is None or gpu.memory_bytes % (1 << 30):
        return gpu.memory_bytes
    return round(gpu.memory_bytes * _REPORTED_SHARE * (_SHARE_LEFT_BY_ECC if ships_with_in_band_ecc_on(gpu) else 1))


def usable_bytes(gpu: Gpu) -> float | None:
    """What is left for tensors."""
    total = reported_bytes(gpu)
    return None if total is None else max(total - CONTEXT_BYTES, 0)
