"""A GPU's rates and latencies: from its specification, and from what is published of its architecture."""

from dataclasses import dataclass

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.job import TensorForm
from perfscope.collectors.source.occupancy import WARP, Target
from perfscope.core.architectures import architecture_of, runs_above_boost_clock
from perfscope.core.gpu import Gpu

SECTOR = 32
SCHEDULERS = 4
L1_CYCLES, DRAM_S = 30, 170e-9
"""The latency of a hit in L1 or shared memory, and what a miss in L2 adds."""

_DRAM_SHARE = 0.93
_GRAPHICS_BOOST = 1.08
"""Graphics cards run above their rated boost clock."""
_TYPICAL_L2_BYTES = 4 << 20
_LARGE_L2_BYTES, _SMALL_L2_CYCLES, _LARGE_L2_CYCLES = 16 << 20, 220, 280
_LEAST_L2_OVER_DRAM = 1.8


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Each ``_rate`` is the warp instructions that an SM completes in a cycle."""

    gpu: Gpu
    target: Target
    rated_hz: float
    clock_hz: float
    """Where its power limit does not hold it back."""
    fp32_rate: float
    fp64_rate: float
    fp16_rate: float
    integer_rate: float
    sfu_rate: float
    conversion_rate: float
    memory_rate: float
    l1_and_shared_bytes: float
    l2_bytes: float
    l2_cycles: float
    """The latency of a hit."""
    l2_sectors_per_cycle: float
    """Of the whole chip."""
    has_partitioned_l2: bool
    """Each half of the chip keeps its own copy of what its SMs read."""
    dram_bytes_per_s: float
    """What a kernel that only reads can reach."""

    @staticmethod
    def of(gpu: Gpu) -> "Machine":
        target, rated_hz, fp32 = Target.of(gpu), gpu.boost_clock_hz or gpu.base_clock_hz, gpu.peak("fp32")
        if not (rated_hz and fp32 and gpu.dram_bytes_per_s):
            raise NotModelledError(f"the specification of {gpu.id} needs boost_mhz, fp32_tflops and bw_gbs")
        capability, per_rate = target.capability, 2 * WARP * target.sm_count * rated_hz
        architecture = architecture_of(gpu)
        wide = architecture.compute_chip
        l2_bytes = gpu.l2_bytes or _TYPICAL_L2_BYTES
        l2_width = target.sm_count * architecture.l2_bytes_per_sm_cycle
        return Machine(
            gpu=gpu,
            target=target,
            rated_hz=rated_hz,
            clock_hz=rated_hz * (_GRAPHICS_BOOST if runs_above_boost_clock(gpu) else 1),
            fp32_rate=fp32 / per_rate,
            fp64_rate=(gpu.peak("fp64") or fp32 / (2 if wide else 64)) / per_rate,
            fp16_rate=4 if wide and capability >= 80 else 2,
            integer_rate=4 if capability >= 120 or capability in (50, 52, 61) else 2,
            sfu_rate=1 if capability < 70 and not wide else 0.5,
            conversion_rate=2 if wide and capability >= 80 else 0.5,
            memory_rate=1 if wide or capability < 70 else 0.5,
            l1_and_shared_bytes=architecture.l1_and_shared_kib_per_sm << 10,
            l2_bytes=l2_bytes,
            l2_cycles=_LARGE_L2_CYCLES if l2_bytes >= _LARGE_L2_BYTES else _SMALL_L2_CYCLES,
            l2_sectors_per_cycle=max(l2_width, _LEAST_L2_OVER_DRAM * gpu.dram_bytes_per_s / rated_hz) / SECTOR,
            has_partitioned_l2=wide and capability >= 80,
            dram_bytes_per_s=_DRAM_SHARE * gpu.dram_bytes_per_s,
        )

    def tensor_flops_per_cycle(self, dtype: str, form: TensorForm) -> float:
        """Of one SM."""
        pipe = {"int4": "int8", "fp6": "fp8"}.get(dtype, dtype)
        peak = self.gpu.peak(f"{pipe}_tc")
        if not peak:
            raise NotModelledError(f"{self.gpu.id} has no known rate for {dtype} tensor instructions")
        if form == "16-bit sums" and dtype == "fp16":
            peak = self.gpu.peak_flops_per_s.get("fp16_tc_acc16", peak)
        share = 1 if form == "warp group" or dtype == "fp64" else architecture_of(self.gpu).warp_tensor_share
        return share * peak / (self.target.sm_count * self.rated_hz)
