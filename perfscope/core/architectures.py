"""What a card's specification leaves unsaid: the traits of its architecture, and of its class.

`architecture_of` and `card_class` answer for any `Gpu`, including a user's own specification of an unknown card.
"""

import re
from typing import Literal

import msgspec
from msgspec.structs import replace

from perfscope.core.gpu import Gpu

TYPICAL_CLOCK_HZ = 1.7e9
TYPICAL_LANES = 128
"""Stand-ins for a clock, and for the FP32 lanes of an SM, that a specification does not give."""


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """One design of SM. Where a card's specification gives the same figure, that wins."""

    name: str
    """Shared by designs so alike that a model which has seen one cannot be said not to know the others."""
    capability: float
    """The compute capability. For a card that has none, that of NVIDIA's most similar design."""
    process_nm: float
    """The class of the manufacturing process. Older ones spend more energy on the same work."""
    leaky_process_nm: float | None = None
    """What the process amounts to for power, where it is well behind others of its class."""
    pcie_generation: int
    nvlink_bytes_per_s: float
    """In one direction, of the generation's socketed modules."""

    fp32_lanes_per_sm: int = TYPICAL_LANES
    threads_per_sm: int = 2048
    blocks_per_sm: int = 32
    shared_kib_per_sm: int
    l1_and_shared_kib_per_sm: int = 128
    l2_bytes_per_sm_cycle: int = 21
    compute_chip: bool = False
    """Laid out for computing alone: FP64 at half the FP32 rate, and a load/store unit that takes a warp in a cycle."""
    warp_tensor_share: float = 1.0
    """How much of the tensor peak warp-level instructions reach."""
    has_group_products: bool = False
    """Whether its tensor cores have newer instructions than a warp's, which libraries use to reach the peak."""
    packed_fp16_per_fp32: int | None = None
    """The FP16 peak without tensor cores, as a multiple of the FP32 peak, where the catalogue's sources omit it."""
    doubles_fp64_on_tensor_cores: bool = False
    ncu_chip: str | None = None
    """Nsight Compute's name for a chip with these counters."""


_KEPLER = Architecture(
    name="Kepler",
    capability=3.5,
    process_nm=28,
    pcie_generation=3,
    nvlink_bytes_per_s=80e9,
    fp32_lanes_per_sm=192,
    blocks_per_sm=16,
    shared_kib_per_sm=48,
)
_MAXWELL = replace(
    _KEPLER, name="Maxwell", capability=5.0, fp32_lanes_per_sm=128, blocks_per_sm=32, shared_kib_per_sm=64
)
_PASCAL = replace(_MAXWELL, name="Pascal", capability=6.1, process_nm=16, shared_kib_per_sm=96)
_VOLTA = Architecture(
    name="Volta",
    capability=7.0,
    process_nm=12,
    pcie_generation=3,
    nvlink_bytes_per_s=150e9,
    fp32_lanes_per_sm=64,
    shared_kib_per_sm=96,
    compute_chip=True,
    packed_fp16_per_fp32=2,
    ncu_chip="gv100",
)
_TURING = Architecture(
    name="Turing",
    capability=7.5,
    process_nm=12,
    pcie_generation=3,
    nvlink_bytes_per_s=150e9,
    fp32_lanes_per_sm=64,
    threads_per_sm=1024,
    blocks_per_sm=16,
    shared_kib_per_sm=64,
    l1_and_shared_kib_per_sm=96,
    packed_fp16_per_fp32=2,
    ncu_chip="tu104",
)
_AMPERE = Architecture(
    name="Ampere",
    capability=8.0,
    process_nm=7.5,
    pcie_generation=4,
    nvlink_bytes_per_s=300e9,
    fp32_lanes_per_sm=64,
    shared_kib_per_sm=164,
    l1_and_shared_kib_per_sm=192,
    l2_bytes_per_sm_cycle=28,
    compute_chip=True,
    packed_fp16_per_fp32=4,
    doubles_fp64_on_tensor_cores=True,
    ncu_chip="ga100",
)
_AMPERE_RTX = Architecture(
    name="Ampere RTX",
    capability=8.6,
    process_nm=7.5,
    leaky_process_nm=11,  # Samsung's 8 nm is a 10 nm class process, well behind the A100's from TSMC
    pcie_generation=4,
    nvlink_bytes_per_s=300e9,
    threads_per_sm=1536,
    blocks_per_sm=16,
    shared_kib_per_sm=100,
    ncu_chip="ga102",
)
_ADA = Architecture(
    name="Ada",
    capability=8.9,
    process_nm=5,
    pcie_generation=4,
    nvlink_bytes_per_s=300e9,
    threads_per_sm=1536,
    blocks_per_sm=24,
    shared_kib_per_sm=100,
    l2_bytes_per_sm_cycle=16,
    ncu_chip="ad102",
)
_HOPPER = Architecture(
    name="Hopper",
    capability=9.0,
    process_nm=5,
    pcie_generation=5,
    nvlink_bytes_per_s=450e9,
    shared_kib_per_sm=228,
    l1_and_shared_kib_per_sm=256,
    compute_chip=True,
    warp_tensor_share=0.65,
    has_group_products=True,
    packed_fp16_per_fp32=2,
    doubles_fp64_on_tensor_cores=True,
    ncu_chip="gh100",
)
_BLACKWELL = Architecture(
    name="Blackwell",
    capability=10.0,
    process_nm=5,
    pcie_generation=5,
    nvlink_bytes_per_s=900e9,
    shared_kib_per_sm=228,
    l1_and_shared_kib_per_sm=256,
    compute_chip=True,
    warp_tensor_share=0.27,
    has_group_products=True,
    ncu_chip="gb100",
)
_BLACKWELL_RTX = Architecture(
    name="Blackwell RTX",
    capability=12.0,
    process_nm=5,
    pcie_generation=5,
    nvlink_bytes_per_s=900e9,
    threads_per_sm=1536,
    blocks_per_sm=24,
    shared_kib_per_sm=100,
    ncu_chip="gb202",
)

NVIDIA = (
    _KEPLER,
    _MAXWELL,
    replace(_MAXWELL, capability=5.2, shared_kib_per_sm=96),
    replace(
        _PASCAL, capability=6.0, fp32_lanes_per_sm=64, shared_kib_per_sm=64, compute_chip=True, packed_fp16_per_fp32=2
    ),
    _PASCAL,
    _VOLTA,
    replace(_VOLTA, capability=7.2, compute_chip=False, packed_fp16_per_fp32=None, ncu_chip=None),
    _TURING,
    _AMPERE,
    _AMPERE_RTX,
    replace(_AMPERE_RTX, capability=8.7, shared_kib_per_sm=164, l1_and_shared_kib_per_sm=192, ncu_chip="ga10b"),
    _ADA,
    _HOPPER,
    _BLACKWELL,
    replace(_BLACKWELL, capability=10.3, ncu_chip="gb110"),
    replace(
        _BLACKWELL,
        capability=11.0,
        threads_per_sm=1536,
        blocks_per_sm=24,
        compute_chip=False,
        warp_tensor_share=1.0,
        ncu_chip=None,
    ),
    _BLACKWELL_RTX,
    replace(_BLACKWELL_RTX, capability=12.1, ncu_chip="gb20b"),
)
"""In order of compute capability."""


def _resembling(known: Architecture) -> Architecture:
    """For another design: all but the facts that it would be wrong to guess."""
    return replace(known, ncu_chip=None, packed_fp16_per_fp32=None, doubles_fp64_on_tensor_cores=False)


AMD = {
    "GCN 5.1": replace(_resembling(_VOLTA), name="GCN", process_nm=7.5),
    "CDNA 1.0": replace(_resembling(_AMPERE), name="CDNA"),
    "CDNA 2.0": replace(_resembling(_AMPERE), name="CDNA", doubles_fp64_on_tensor_cores=True),
    "CDNA 3.0": replace(_resembling(_AMPERE), name="CDNA", process_nm=5, doubles_fp64_on_tensor_cores=True),
    "CDNA 4.0": replace(_resembling(_BLACKWELL), name="CDNA"),
}
"""By `Gpu.architecture`. Source is not modelled for these, so the figures of an SM are only those of NVIDIA's like."""


def architecture_of(gpu: Gpu) -> Architecture:
    """The architecture that a specification states. Otherwise one named ``unknown``, like those with its peaks."""
    if gpu.architecture in AMD:
        return AMD[gpu.architecture]
    if not is_amd(gpu) and re.fullmatch(r"\d+(\.\d+)?", capability := gpu.compute_capability or ""):
        return with_capability(float(capability))
    process_nm = 5 if "fp8_tc" in gpu.peak_flops_per_s else 7.5
    return replace(_resembling(_with_peaks_like(gpu)), name="unknown", process_nm=process_nm)


def with_capability(capability: float) -> Architecture:
    """NVIDIA's design of this compute capability. One that is not listed is taken to be like the one before it."""
    nearest = next((known for known in reversed(NVIDIA) if known.capability <= capability), NVIDIA[0])
    return nearest if nearest.capability == capability else replace(_resembling(nearest), capability=capability)


def _with_peaks_like(gpu: Gpu) -> Architecture:
    if "fp4_tc" in gpu.peak_flops_per_s:
        return _BLACKWELL
    fp32 = gpu.peak("fp32") or 0
    clock_hz = gpu.boost_clock_hz or gpu.base_clock_hz or TYPICAL_CLOCK_HZ
    sm_cycles_per_s = gpu.sm_count * clock_hz if gpu.sm_count else fp32 / (2 * TYPICAL_LANES)
    # In a cycle, an Ampere SM does 2,048 16-bit FLOPs and a Hopper SM 4,096.
    if (gpu.peak("fp16_tc") or gpu.peak("bf16_tc") or fp32) > 3000 * sm_cycles_per_s:
        return _HOPPER
    return _AMPERE if "bf16_tc" in gpu.peak_flops_per_s else _VOLTA


def is_amd(gpu: Gpu) -> bool:
    return (gpu.vendor or "").upper() == "AMD"


CardClass = Literal["gaming", "workstation", "server"]
"""Whom a card is sold to. One chip often comes in all three."""

_GEFORCE = re.compile(r"geforce|\b[rg]tx[ -]?\d0[5-9]0\b", re.IGNORECASE)
_OTHER_GAMING = re.compile(r"gtx|titan|\brx[ -]?\d", re.IGNORECASE)
_WORKSTATION = re.compile(r"rtx|quadro|radeon", re.IGNORECASE)
_SERVER = re.compile(r"tesla|instinct|\b(g?[abhl]|mi)\d{1,3}[gsx]?\b", re.IGNORECASE)


def card_class(gpu: Gpu) -> CardClass | None:
    """By its name, or else by the half-rate accumulation that marks a gaming card. ``None`` if neither tells."""
    if is_geforce(gpu.name) or _OTHER_GAMING.search(gpu.name):
        return "gaming"
    if _WORKSTATION.search(gpu.name):
        return "server" if "server" in gpu.name.lower() else "workstation"
    if accumulates_at_half_rate(gpu):
        return "gaming"
    return "server" if _SERVER.search(gpu.name) else None


def is_geforce(name: str) -> bool:
    """The brand whose tensor cores accumulate at half rate. Of the gaming cards, a TITAN's do not."""
    return bool(_GEFORCE.search(name))


def accumulates_at_half_rate(gpu: Gpu) -> bool:
    """Whether its FP16 products are slower with FP32 sums than with FP16 sums."""
    peaks = gpu.peak_flops_per_s
    return "fp16_tc" in peaks and peaks.get("fp16_tc_acc16", 0) > peaks["fp16_tc"]


def runs_above_boost_clock(gpu: Gpu) -> bool:
    """A server card's boost clock is its highest. On the others it is a typical one, which a cool card exceeds."""
    return card_class(gpu) in ("gaming", "workstation")


def has_stacked_memory(gpu: Gpu) -> bool:
    """HBM, not GDDR. Where the type is not stated, a bandwidth that GDDR does not reach tells."""
    return "HBM" in gpu.memory_type.upper() if gpu.memory_type else (gpu.dram_bytes_per_s or 0) > 1.9e12


def has_in_band_ecc(gpu: Gpu) -> bool:
    """Whether it can correct errors, with check bits that share the memory and its bus with the data.

    HBM and GDDR7 have bits to spare for that, and gaming cards go without.
    """
    return gpu.memory_type in ("GDDR5", "GDDR6") and card_class(gpu) != "gaming"


def ships_with_in_band_ecc_on(gpu: Gpu) -> bool:
    """On a workstation card it is the owner's choice."""
    return has_in_band_ecc(gpu) and card_class(gpu) == "server"
