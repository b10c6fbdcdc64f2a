"""A specification from the attributes that a live device or a profile reports."""

import math
import re
from typing import Any

import msgspec

from perfscope.core.architectures import is_amd, is_geforce
from perfscope.core.catalogue import SHORT_FORMS, catalogue, match_name
from perfscope.core.gpu import Gpu

_ROUNDING = 0.03
_NO_TENSOR_CORES = re.compile(r"gtx|\bmx ?\d|\bt\d{3,4}\b", re.IGNORECASE)


class DeviceAttributes(msgspec.Struct, frozen=True, kw_only=True):
    """What a driver says about a device. Give what is known."""

    name: str | None = None
    compute_capability: str | None = None
    sm_count: int | None = None
    clock_hz: float | None = None
    memory_clock_hz: float | None = None
    memory_bus_bits: int | None = None
    dram_bytes_per_s: float | None = None
    """Where the bandwidth itself is stated; otherwise it comes from the memory clock and bus."""
    memory_bytes: float | None = None
    l2_bytes: float | None = None


def describe(seen: DeviceAttributes) -> Gpu | None:
    """The best specification that the attributes support, or ``None`` if they say nothing.

    A catalogue card is used when the name matches and nothing contradicts it (a MIG slice does), or when the
    attributes fit only cards with the same ceilings. Otherwise the peaks are those of the nearest card of the same
    compute capability, scaled by SMs and clock, and the bandwidth comes from the memory clock and bus.
    Reported memory, SMs, L2 and bandwidth always win over the catalogue's.
    """
    named = match_name(seen.name) if seen.name else None
    if named and _is_short_form(seen.name or "", named) and not _same_card(named, seen):
        named = None
    if named and _same_chip(named, seen):
        return _as_reported(named, seen)
    if not (seen.name or seen.compute_capability or seen.sm_count):
        return None
    twin = None if seen.clock_hz and _bandwidth(seen) else _only_fit(seen)
    if twin:
        name = seen.name or f"{twin.name} or similar"
        twin = _as_reported(twin, seen)
        return msgspec.structs.replace(twin, id=_slug(name), name=name, source="device", power_limit_w=None)
    return _from_attributes(seen)


def _same_chip(gpu: Gpu, seen: DeviceAttributes) -> bool:
    # Versions of a card differ by a few SMs; a slice or one die of two has half or fewer.
    return not (seen.sm_count and gpu.sm_count) or abs(seen.sm_count / gpu.sm_count - 1) < 0.1


def _same_card(gpu: Gpu, seen: DeviceAttributes) -> bool:
    return _same_memory(gpu, seen) and seen.sm_count in (None, gpu.sm_count)


def _same_memory(gpu: Gpu, seen: DeviceAttributes) -> bool:
    """Whether the reported memory is the card's nominal size, less what the driver and error correction keep."""
    return not (seen.memory_bytes and gpu.memory_bytes) or 0.88 < seen.memory_bytes / gpu.memory_bytes < 1.05


def _is_short_form(name: str, gpu: Gpu) -> bool:
    """A name like "NVIDIA H100" says which chip it is, and only suggests a card."""
    return _slug(name).removeprefix("tesla-") in SHORT_FORMS and _slug(name) != _slug(gpu.name)


def _as_reported(gpu: Gpu, seen: DeviceAttributes) -> Gpu:
    """The card with the reported figures. One name can cover several: the RTX 3080 has 10 or 12 GB."""
    changes: dict[str, Any] = {}
    if _differs(seen.l2_bytes, gpu.l2_bytes):
        changes["l2_bytes"] = seen.l2_bytes
    if _differs(_bandwidth(seen), gpu.dram_bytes_per_s):
        changes["dram_bytes_per_s"] = _bandwidth(seen)
    if seen.sm_count and gpu.sm_count and seen.sm_count != gpu.sm_count:
        scale = seen.sm_count / gpu.sm_count
        changes["sm_count"] = seen.sm_count
        changes["peak_flops_per_s"] = {pipe: peak * scale for pipe, peak in gpu.peak_flops_per_s.items()}
    if seen.memory_bytes and not _same_memory(gpu, seen):
        changes["id"] = f"{gpu.id}-{math.ceil(seen.memory_bytes / 2**30)}gb"
        # Chips of half or twice the size fit the same bus. Any other size means another bus, of unknown speed.
        same_bus = any(
            _same_memory(gpu, DeviceAttributes(memory_bytes=seen.memory_bytes * factor)) for factor in (0.5, 2)
        )
        if not (same_bus or _bandwidth(seen)):
            changes["dram_bytes_per_s"] = None
    if changes:
        changes |= {"source": "device", "name": seen.name or gpu.name}
    return msgspec.structs.replace(gpu, memory_bytes=seen.memory_bytes or gpu.memory_bytes, **changes)


def _differs(reported: float | None, listed: float | None) -> bool:
    """By more than a data sheet's rounding."""
    return bool(reported and (not listed or abs(reported / listed - 1) > _ROUNDING))


def _only_fit(seen: DeviceAttributes) -> Gpu | None:
    if not (seen.sm_count and seen.memory_bytes) or "mig" in (seen.name or "").lower():
        return None
    fits = [
        gpu
        for gpu in catalogue()
        if gpu.sm_count == seen.sm_count
        and gpu.compute_capability in (None, seen.compute_capability)
        and (not is_amd(gpu) or not re.search("nvidia|tesla|geforce|quadro", seen.name or "", re.IGNORECASE))
        and _same_memory(gpu, seen)
    ]
    # Cards that share a chip can differ in what they have enabled (the H800's FP64), so only the main ceilings count.
    ceilings = [(gpu.dram_bytes_per_s or 0, gpu.peak("fp16_tc") or 0) for gpu in fits]
    alike = all(abs(a - b) <= 0.02 * a for other in ceilings for a, b in zip(ceilings[0], other, strict=True))
    return fits[0] if fits and alike else None


def _from_attributes(seen: DeviceAttributes) -> Gpu:
    name = seen.name or (
        f"GPU of compute capability {seen.compute_capability}" if seen.compute_capability else "unnamed GPU"
    )
    relative = _relative(seen)
    peaks: dict[str, float] = {}
    if relative and relative.sm_count and relative.boost_clock_hz and seen.sm_count and seen.clock_hz:
        scale = seen.sm_count * seen.clock_hz / (relative.sm_count * relative.boost_clock_hz)
        peaks = {pipe: peak * scale for pipe, peak in relative.peak_flops_per_s.items()}
    return Gpu(
        id=_slug(name),
        name=name,
        source="device",
        vendor=relative.vendor if relative else None,
        architecture=relative.architecture if relative else None,
        compute_capability=seen.compute_capability,
        sm_count=seen.sm_count,
        boost_clock_hz=seen.clock_hz,
        memory_bytes=seen.memory_bytes,
        # A MIG slice reports the whole card's bus but gets only a share of it.
        dram_bytes_per_s=None if "mig" in name.lower() else _bandwidth(seen),
        l2_bytes=seen.l2_bytes,
        shared_bytes_per_sm=relative.shared_bytes_per_sm if relative else None,
        max_threads_per_sm=relative.max_threads_per_sm if relative else None,
        peak_flops_per_s=peaks,
    )


def _relative(seen: DeviceAttributes) -> Gpu | None:
    """The catalogue card whose SMs are most like this device's. GeForce cards accumulate in FP32 at half rate."""
    if seen.compute_capability is None or re.search("amd|radeon|instinct", seen.name or "", re.IGNORECASE):
        return None

    def distance(gpu: Gpu) -> tuple[bool, bool, int]:
        name = seen.name or ""
        return (
            bool(_NO_TENSOR_CORES.search(gpu.name)) != bool(_NO_TENSOR_CORES.search(name)),
            is_geforce(gpu.name) != is_geforce(name),
            abs((gpu.sm_count or 0) - (seen.sm_count or 0)),
        )

    cut_down = ("h20", "h800-sxm", "l20", "l40", "a10g")
    family = [g for g in catalogue() if g.compute_capability == seen.compute_capability and g.id not in cut_down]
    return min(family, key=distance, default=None)


def _bandwidth(seen: DeviceAttributes) -> float | None:
    """Drivers report the memory clock so that two transfers happen per cycle, for every memory type."""
    if seen.memory_clock_hz and seen.memory_bus_bits:
        return 2 * seen.memory_clock_hz * seen.memory_bus_bits / 8
    return seen.dram_bytes_per_s


def _slug(name: str) -> str:
    return "-".join(word for word in re.findall(r"[a-z0-9.]+", name.lower()) if word not in ("nvidia", "geforce"))
