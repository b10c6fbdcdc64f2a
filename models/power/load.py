"""What ops ask of a card: their time and power as functions of its clock."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.architectures import architecture_of
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import rows_of_kinds
from perfscope.models.power.chip import Chip
from perfscope.models.power.constants import Constants
from perfscope.models.runtime.cards import Floats, cards_of

HELD_SHARE = 0.985
"""The mean power of a card that its limit holds back, as a share of that limit."""

_BANDWIDTH_SHARE = 0.75
_PEAK_SHARE, _FUSED_PEAK_SHARE = 0.92, 0.6
"""What matrix products, and attention and MoE, reach of the peak at the clock that they run at."""
_FED_BYTES_PER_CYCLE = 18
_FEEDING_SHARES = (0.35, 0.6)
"""What an SM moves in a cycle sets the clock that keeps the memory busy, within these shares of the boost clock."""
_RAMP_S = 2e-6
"""Work much shorter than this wakes only a few SMs."""
_AWAKE_ON_LINK = 0.1
_REFERENCE_NM = 7.5
_OLDEST_FITTED_NM = 11
_TENSOR_WIDTH_BYTES, _PLAIN_WIDTH_BYTES = 4096, 512
_SM_SHARE, _OVERBOOST_TRUST = 0.9, 0.8
_BISECTIONS = 14


@dataclass(frozen=True)
class Work:
    """What is known of each op on one card before any constant comes in."""

    gpu: Gpu
    boost_hz: float
    time_s: Floats
    device_s: Floats
    compute_s: Floats
    fixed_s: Floats
    """The time on the memory or on a link, which the clock does not change."""
    sm_cycles_per_s: float
    awake_sms: Floats
    tensor: npt.NDArray[np.bool_]
    fused: npt.NDArray[np.bool_]
    eager: npt.NDArray[np.bool_]
    width: Floats
    """Of the pipe, relative to the one that its constant is stated for."""
    chip_bytes: Floats
    dram_bytes: Floats
    hbm: bool
    process: float
    unfamiliar: bool
    """Whether the card is of a kind that the constants were not fitted to, or some of its figures are guesses."""

    @staticmethod
    def of(ops: pd.DataFrame, times: pd.DataFrame, gpu: Gpu) -> "Work":
        """``ops`` must have a row."""
        cards, architecture = cards_of(ops, [gpu]), architecture_of(gpu)
        time_s, device_s, compute_s, memory_s = (
            times[name].to_numpy(float) for name in ("time_s", "device_time_s", "compute_s", "memory_s")
        )
        compute_s, on_link = np.minimum(np.nan_to_num(compute_s), device_s), (times["bound"] == "link").to_numpy()
        ideal_s, moved = np.maximum(compute_s, memory_s), ops["dram_bytes"].to_numpy(float)
        tensor, cycles = cards.on_tensor_cores > 0, float(cards.sm_count[0] * cards.clock_hz[0])
        lane_bytes = np.where(tensor, cards.element_bytes, np.maximum(cards.element_bytes, 4))
        return Work(
            gpu=gpu,
            boost_hz=float(cards.clock_hz[0]),
            time_s=np.maximum(time_s, device_s),
            device_s=device_s,
            compute_s=compute_s,
            fixed_s=np.where(on_link, np.inf, memory_s / _BANDWIDTH_SHARE),
            sm_cycles_per_s=cycles,
            awake_sms=cards.sm_count * np.where(on_link, _AWAKE_ON_LINK, ideal_s / (ideal_s + _RAMP_S)),
            tensor=tensor,
            eager=(ops["timing"] == "eager").to_numpy(),
            fused=rows_of_kinds(ops, lambda kind: kind.fused),
            width=cards.peak_flops_per_s
            / cycles
            * lane_bytes
            / np.where(tensor, _TENSOR_WIDTH_BYTES, _PLAIN_WIDTH_BYTES),
            chip_bytes=moved,
            # What goes faster than the memory can comes from the cache.
            dram_bytes=np.minimum(moved, device_s * cards.dram_bytes_per_s),
            hbm=bool(cards.hbm[0]),
            unfamiliar=bool(cards.amd[0] or cards.guessed[0] or cards.process_nm[0] > _OLDEST_FITTED_NM),
            process=(architecture.leaky_process_nm or architecture.process_nm) / _REFERENCE_NM,
        )


def position(gpu: Gpu) -> list[float]:
    """Coordinates for telling how far a card is from the measured ones. NaN for what it does not state."""
    figures = (gpu.peak("fp32"), gpu.peak("fp16_tc"), gpu.dram_bytes_per_s, gpu.power_limit_w)
    return [round(float(np.log(figure or np.nan)), 3) for figure in figures]


@dataclass(frozen=True)
class Load:
    """One entry an op. Energies are for one execution at the lowest voltage."""

    chip: Chip
    default_hz: Floats
    """The clock that the card settles at as it ships."""
    cycles: Floats
    """Of the part of the time that the clock sets."""
    fixed_s: Floats
    host_s: Floats
    gap_s: Floats
    """Waiting that thins out the power, but that the forecast time does not include."""
    awake_j_per_cycle: Floats
    switching_j: Floats
    dram_j: Floats
    excess: Floats
    """How many times the activity had to be scaled down for the forecast time to fit the card's limit."""

    @staticmethod
    def of(work: Work, constants: Constants) -> "Load":
        """The forecast times already include any throttling, so they tell the clock at which the card ends up."""
        chip, c = Chip.of(work.gpu, work.boost_hz, constants, hbm=work.hbm), constants
        process = work.process**c.per_process
        core = process * overboost(work, chip)
        pipe_j = np.where(work.tensor, c.tensor_j, c.plain_j) * work.width**c.per_width
        useful = work.compute_s / work.device_s
        active = np.where(work.fused, c.fused_factor * useful**c.fused_busy_per_useful, useful**c.busy_per_useful)
        arithmetic_j = pipe_j * work.sm_cycles_per_s * work.device_s * np.where(work.tensor, active, useful)
        ones = np.ones_like(work.device_s)
        pinned = Load(
            chip,
            default_hz=ones * chip.boost_hz,
            cycles=0 * ones,
            fixed_s=work.device_s,
            host_s=_remainder(work.time_s, work.device_s),
            gap_s=np.where(work.eager, c.eager_gap_s, 0.0),
            awake_j_per_cycle=core * c.awake_j * work.awake_sms,
            switching_j=core * arithmetic_j + process * c.on_chip_j_per_byte * work.chip_bytes,
            dram_j=(c.hbm_j_per_byte if work.hbm else c.gddr_j_per_byte) * work.dram_bytes,
            excess=ones,
        )
        # The clock cannot be lower than the op's rate needs, and a drop below the knee saves little on the rest.
        busy = useful / np.where(work.fused, _FUSED_PEAK_SHARE, _PEAK_SHARE)
        slowest_hz = np.minimum(np.maximum(busy * chip.boost_hz, chip.knee_hz * (1 - busy)), chip.boost_hz)
        held_w = HELD_SHARE * (work.gpu.power_limit_w or np.inf)
        default_hz = pinned.fastest_within(held_w, slowest_hz, pinned.default_hz)
        room_w = np.maximum(held_w - chip.idle_w(default_hz), 1.0)
        excess = np.fmax(pinned.activity_w(default_hz) / room_w, 1)
        needed = np.clip(
            work.dram_bytes / work.device_s / _FED_BYTES_PER_CYCLE / work.sm_cycles_per_s, *_FEEDING_SHARES
        )
        feeding = np.where(np.isinf(work.fixed_s), 0, np.minimum(needed * chip.boost_hz / default_hz, 1))
        fixed_s = np.minimum(work.fixed_s, _remainder(work.device_s, feeding * work.device_s))
        return replace(
            pinned,
            default_hz=default_hz,
            cycles=_remainder(work.device_s, fixed_s) * default_hz,
            fixed_s=fixed_s,
            awake_j_per_cycle=pinned.awake_j_per_cycle / excess,
            switching_j=pinned.switching_j / excess,
            dram_j=pinned.dram_j / excess,
            excess=excess,
        )

    def take(self, rows: npt.NDArray[np.intp]) -> "Load":
        return Load(self.chip, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    def device_s(self, clock_hz: Floats) -> Floats:
        return _overlapped(self.cycles / clock_hz, self.fixed_s)

    def time_s(self, clock_hz: Floats) -> Floats:
        return _overlapped(self.device_s(clock_hz), self.host_s)

    def activity_w(self, clock_hz: Floats) -> Floats:
        """The mean power above idle. While the GPU waits for the host it adds none."""
        device_s = self.device_s(clock_hz)
        chip_j = (self.awake_j_per_cycle * clock_hz * device_s + self.switching_j) * self.chip.voltage(clock_hz) ** 2
        return (chip_j + self.dram_j) / _overlapped(device_s, self.host_s)

    def power_w(self, clock_hz: Floats) -> Floats:
        """In a tight loop."""
        return self.chip.idle_w(clock_hz) + self.activity_w(clock_hz)

    def unlimited_w(self, clock_hz: Floats, gap_s: Floats | float) -> Floats:
        """The mean power if nothing held the card back, with this much more waiting after each execution."""
        time_s = self.time_s(clock_hz)
        return self.chip.idle_w(clock_hz) + self.activity_w(clock_hz) * self.excess * time_s / (time_s + gap_s)

    def mean_w(self, clock_hz: Floats, wanted_hz: Floats | float) -> Floats:
        """At ``clock_hz``, which the limit left of ``wanted_hz``. A card that is held back spends what gaps save."""
        return np.minimum(self.power_w(clock_hz), self.unlimited_w(np.full_like(clock_hz, wanted_hz), self.gap_s))

    def fastest_within(self, watts: float, slowest_hz: Floats, fastest_hz: Floats) -> Floats:
        """The highest clock between the two at which the power stays within ``watts``; failing that, the slowest."""
        clock_hz = fastest_hz.copy()
        over = np.flatnonzero(self.power_w(fastest_hz) > watts * (1 + 1e-9))
        clock_hz[over] = _highest(self.take(over).power_w, watts, slowest_hz[over], fastest_hz[over])
        return clock_hz


def overboost(work: Work, chip: Chip) -> float:
    """A graphics card runs above its rated boost clock, at a voltage to match, for as long as its limit allows.

    No specification gives that clock. But the limit is sized for it, so the SMs' energy is raised most of the way to
    where a large 16-bit matrix product would reach the limit.
    """
    c, gpu = chip.constants, work.gpu
    if work.hbm or gpu.power_limit_w is None:
        return 1.0
    peak, tensor = gpu.peak("fp16_tc") or gpu.peak("fp32") or np.nan, "fp16_tc" in gpu.peak_flops_per_s
    width = peak / work.sm_cycles_per_s * (2 / _TENSOR_WIDTH_BYTES if tensor else 4 / _PLAIN_WIDTH_BYTES)
    cycle_j = c.awake_j + _PEAK_SHARE * (c.tensor_j if tensor else c.plain_j) * width**c.per_width
    product_w = cycle_j * work.sm_cycles_per_s * work.process**c.per_process * chip.voltage(chip.boost_hz) ** 2
    room_w = _SM_SHARE * (gpu.power_limit_w - chip.boost_idle_w)
    return float(np.fmax(room_w / product_w, 1) ** _OVERBOOST_TRUST)


def _highest(rising: Callable[[Floats], Floats], ceiling: float, low: Floats, high: Floats) -> Floats:
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        fits = rising(middle) <= ceiling
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    # A last step along the secant makes the answer smooth in the constants, which fitting needs.
    at_low = rising(low)
    with np.errstate(invalid="ignore", divide="ignore"):
        step = np.nan_to_num((ceiling - at_low) / (rising(high) - at_low))
    return low + (high - low) * np.clip(step, 0, 1)


def _overlapped(first_s: Floats, second_s: Floats) -> Floats:
    whole: Floats = np.sqrt(np.sqrt(_fourth(first_s) + _fourth(second_s)))
    return whole


def _remainder(whole_s: Floats, part_s: Floats) -> Floats:
    """What overlaps with ``part_s`` to give ``whole_s``."""
    rest: Floats = np.sqrt(np.sqrt(np.maximum(_fourth(whole_s) - _fourth(part_s), 0)))
    return rest


def _fourth(values: Floats) -> Floats:
    """Overlapping times add as fourth powers: a little more than the longer one. Squaring is quicker than ``**``."""
    return np.square(np.square(values))
