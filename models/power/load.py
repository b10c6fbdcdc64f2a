"""What ops ask of a card: their time and power as functions of its clock."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import numpy.typing as npt

from perfscope.models.power.chip import Chip
from perfscope.models.power.constants import Constants
from perfscope.models.power.usage import PLAIN_WIDTH_BYTES, TENSOR_WIDTH_BYTES, Usage
from perfscope.models.runtime.cards import Floats

HELD_SHARE = 0.985
"""The mean power of a card that its limit holds back, as a share of that limit."""
ROUNDING = 1e-9
"""A power this little over a limit is within it."""

_PEAK_SHARE, _FUSED_PEAK_SHARE = 0.92, 0.6
"""What matrix products, and attention and MoE, reach of the peak at the clock that they run at."""
_FED_BYTES_PER_CYCLE = 18
_FEEDING_SHARES = (0.35, 0.6)
"""What an SM moves in a cycle sets the clock that keeps the memory busy, within these shares of the boost clock."""
_SM_SHARE = 0.9
"""Of a card's power above idle, what its SMs draw in a large product."""
_OVERBOOST_TRUST = 0.8
_BISECTIONS, _ROUGH_BISECTIONS = 14, 5


@dataclass(frozen=True)
class Load:
    """One entry an op. Energies are for one execution at the lowest voltage."""

    chip: Chip
    default_hz: Floats
    """The clock that the card settles at as it ships, if it runs this op over and over."""
    cycles: Floats
    """Of the part of the time that the clock sets."""
    fixed_s: Floats
    """The part on the memory or on a link, which it overlaps with."""
    host_s: Floats
    """The host's time for each launch, which overlaps with both."""
    awake_j_per_cycle: Floats
    switching_j: Floats
    dram_j: Floats
    excess: Floats
    """How many times the activity had to be scaled down for an op that the limit holds back to be just at it."""

    @staticmethod
    def of(usage: Usage, constants: Constants) -> "Load":
        """The forecast times already include any throttling, so they tell the clock at which the card ends up."""
        pinned = _pinned_to_forecast_times(usage, constants)
        held_w = HELD_SHARE * (usage.gpu.power_limit_w or np.inf)
        default_hz, excess = _held_to_limit(pinned, held_w, usage)
        fixed_s = _clock_free_s(usage, default_hz)
        return replace(
            pinned,
            default_hz=default_hz,
            cycles=_remainder(usage.device_s, fixed_s) * default_hz,
            fixed_s=fixed_s,
            awake_j_per_cycle=pinned.awake_j_per_cycle / excess,
            switching_j=pinned.switching_j / excess,
            dram_j=pinned.dram_j / excess,
            excess=excess,
        )

    def take(self, rows: npt.NDArray[np.intp]) -> "Load":
        return Load(self.chip, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    def device_s(self, clock_hz: Floats) -> Floats:
        return overlapped(self.cycles / clock_hz, self.fixed_s)

    def time_s(self, clock_hz: Floats) -> Floats:
        return overlapped(self.device_s(clock_hz), self.host_s)

    def activity_w(self, clock_hz: Floats) -> Floats:
        """The mean power above idle. While the GPU waits for the host it adds none."""
        device_s = self.device_s(clock_hz)
        chip_j = (self.awake_j_per_cycle * clock_hz * device_s + self.switching_j) * self.chip.voltage(clock_hz) ** 2
        return (chip_j + self.dram_j) / overlapped(device_s, self.host_s)

    def power_w(self, clock_hz: Floats) -> Floats:
        return self.chip.idle_w(clock_hz) + self.activity_w(clock_hz)

    def fastest_within(self, watts: float, slowest_hz: float, fastest_hz: float) -> Floats:
        """Each op's highest clock between the two at which it stays within ``watts``; failing that, the slowest."""
        clock_hz = np.full_like(self.default_hz, fastest_hz)
        over = np.flatnonzero(self.power_w(clock_hz) > watts * (1 + ROUNDING))
        clock_hz[over] = highest_within(self.take(over).power_w, watts, np.full(len(over), slowest_hz), clock_hz[over])
        return clock_hz


def overboost(usage: Usage, chip: Chip) -> float:
    """A graphics card runs above its rated boost clock, at a voltage to match, for as long as its limit allows.

    No specification gives that clock. But the limit is sized for it, so the SMs' energy is raised by this factor, most
    of the way to where a large 16-bit matrix product would reach the limit.
    """
    constants, gpu = chip.constants, usage.gpu
    if usage.hbm or gpu.power_limit_w is None:
        return 1.0
    if "fp16_tc" in gpu.peak_flops_per_s:
        pipe_j, width_per_flop = constants.tensor_j, 2 / TENSOR_WIDTH_BYTES
    else:
        pipe_j, width_per_flop = constants.plain_j, 4 / PLAIN_WIDTH_BYTES
    flops_per_cycle = (gpu.peak("fp16_tc") or gpu.peak("fp32") or np.nan) / usage.sm_cycles_per_s
    cycle_j = constants.awake_j + _PEAK_SHARE * pipe_j * (flops_per_cycle * width_per_flop) ** constants.per_width
    at_boost = usage.process**constants.per_process * chip.voltage(chip.boost_hz) ** 2
    product_w = cycle_j * usage.sm_cycles_per_s * at_boost
    room_w = _SM_SHARE * (gpu.power_limit_w - chip.boost_idle_w)
    return float(np.fmax(room_w / product_w, 1) ** _OVERBOOST_TRUST)


def _pinned_to_forecast_times(usage: Usage, constants: Constants) -> Load:
    """The ops' energies, with times that no clock changes."""
    chip = Chip.of(usage.gpu, usage.boost_hz, constants, hbm=usage.hbm)
    process_factor = usage.process**constants.per_process
    sm_factor = process_factor * overboost(usage, chip)
    on_chip_j = process_factor * constants.on_chip_j_per_byte * usage.chip_bytes
    dram_j_per_byte = constants.hbm_j_per_byte if usage.hbm else constants.gddr_j_per_byte
    return Load(
        chip,
        default_hz=np.full_like(usage.device_s, chip.boost_hz),
        cycles=np.zeros_like(usage.device_s),
        fixed_s=usage.device_s,
        host_s=_remainder(usage.time_s, usage.device_s),
        awake_j_per_cycle=sm_factor * constants.awake_j * usage.awake_sms,
        switching_j=sm_factor * _arithmetic_j(usage, constants) + on_chip_j,
        dram_j=dram_j_per_byte * usage.dram_bytes,
        excess=np.ones_like(usage.device_s),
    )


def _arithmetic_j(usage: Usage, constants: Constants) -> Floats:
    """The energy of a pipe's cycle, for each cycle in which it is busy."""
    useful_share = usage.compute_s / usage.device_s
    tensor_share = np.where(
        usage.fused,
        constants.fused_factor * useful_share**constants.fused_busy_per_useful,
        useful_share**constants.busy_per_useful,
    )
    busy_cycles = np.where(usage.on_tensor_cores, tensor_share, useful_share) * usage.sm_cycles_per_s * usage.device_s
    cycle_j = np.where(usage.on_tensor_cores, constants.tensor_j, constants.plain_j)
    joules: Floats = cycle_j * usage.pipe_width**constants.per_width * busy_cycles
    return joules


def _slowest_possible_hz(usage: Usage, chip: Chip) -> Floats:
    """The clock cannot be lower than the op's rate needs, and a drop below the knee saves little on the rest."""
    busy_share = usage.compute_s / usage.device_s / np.where(usage.fused, _FUSED_PEAK_SHARE, _PEAK_SHARE)
    return np.minimum(np.maximum(busy_share * chip.boost_hz, chip.knee_hz * (1 - busy_share)), chip.boost_hz)


def _held_to_limit(pinned: Load, held_w: float, usage: Usage) -> tuple[Floats, Floats]:
    """`Load.default_hz` and `Load.excess`, which together put each op that is over the limit exactly at it."""
    clock_hz, excess = pinned.default_hz.copy(), pinned.excess.copy()
    over = np.flatnonzero(pinned.power_w(clock_hz) > held_w)
    held, slowest_hz = pinned.take(over), _slowest_possible_hz(usage, pinned.chip)[over]
    clock_hz[over] = highest_within(held.power_w, held_w, slowest_hz, clock_hz[over], _ROUGH_BISECTIONS)
    room_w = np.maximum(held_w - pinned.chip.idle_w(clock_hz[over]), 1.0)
    excess[over] = held.activity_w(clock_hz[over]) / room_w
    return clock_hz, excess


def _clock_free_s(usage: Usage, default_hz: Floats) -> Floats:
    """`Load.fixed_s`: all of a transfer, and otherwise the memory's time, less what the SMs need to feed it."""
    bytes_per_cycle = usage.dram_bytes / usage.device_s / usage.sm_cycles_per_s
    feeding_hz = np.clip(bytes_per_cycle / _FED_BYTES_PER_CYCLE, *_FEEDING_SHARES) * usage.boost_hz
    feeding_s = np.minimum(feeding_hz / default_hz, 1) * usage.device_s
    return np.where(usage.on_link, usage.device_s, np.minimum(usage.memory_s, _remainder(usage.device_s, feeding_s)))


def highest_within(
    rising: Callable[[Floats], Floats], ceiling: float, low: Floats, high: Floats, bisections: int = _BISECTIONS
) -> Floats:
    """For each entry, the highest argument between the two at which the function stays within ``ceiling``.

    It is by hand because importing SciPy's solvers takes longer than a first forecast does.
    """
    for _ in range(bisections):
        middle = (low + high) / 2
        fits = rising(middle) <= ceiling
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    # A last step along the secant makes the answer smooth in the constants, which fitting needs.
    at_low = rising(low)
    with np.errstate(invalid="ignore", divide="ignore"):
        step = np.nan_to_num((ceiling - at_low) / (rising(high) - at_low))
    return low + (high - low) * np.clip(step, 0, 1)


def overlapped(first_s: Floats | float, second_s: Floats | float) -> Floats:
    """The time of two things that go on side by side: a little more than the longer one."""
    whole_s: Floats = np.sqrt(np.sqrt(_fourth(first_s) + _fourth(second_s)))
    return whole_s


def _remainder(whole_s: Floats, part_s: Floats) -> Floats:
    """What overlaps with ``part_s`` to give ``whole_s``."""
    rest_s: Floats = np.sqrt(np.sqrt(np.maximum(_fourth(whole_s) - _fourth(part_s), 0)))
    return rest_s


def _fourth(values: Floats | float) -> Floats:
    """Overlapping times add as fourth powers. Squaring is quicker than ``**``."""
    power: Floats = np.square(np.square(values))
    return power
