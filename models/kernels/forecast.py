"""Time, power and energy of analysed launches on one GPU, with their intervals.

Each launch is first timed at the full clock, which tells how much power it would draw. It is then timed again at the
clock that the power limit allows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from perfscope.collectors.source.job import Analysis
from perfscope.collectors.source.occupancy import WARP
from perfscope.core.estimate import Estimate
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Kernel
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.machine import SCHEDULERS, Machine
from perfscope.models.kernels.margin import log_margin
from perfscope.models.kernels.timing import Timing, timing_of
from perfscope.models.power import forecast_power, nearest_clock_hz
from perfscope.models.runtime.cards import cards_of
from perfscope.models.runtime.families.throttle import sustained_share

_OTHER_WORK, _TENSOR_WORK = 0.35, 1.3
"""What other instructions and DRAM, and tensor cores, draw while busy, beside FP32 multiply-adds."""
_WATTS_PER_SM_GHZ, _REFERENCE_NM, _EXPONENT = 1.6, 8, 0.6
"""What a fully active SM draws for each GHz, on a chip of this process."""
_UNTHROTTLED_SHARE = 0.99
"""A launch that keeps more than this share of its clock is taken to keep it all."""


@dataclass(frozen=True, kw_only=True)
class KernelForecast:
    analysis: Analysis
    timing: Timing
    time_s: Estimate
    power_w: Estimate | None
    energy_j: Estimate | None
    """Both are ``None`` if the GPU states no power limit."""


def forecast_kernels(
    analyses: Sequence[Analysis],
    machine: Machine,
    *,
    clock_hz: float | None = None,
    warm: bool = False,
    constants: KernelConstants = FITTED,
) -> list[KernelForecast]:
    """The clock gives way to the power limit. Unless ``warm``, L2 starts empty, and the interval allows for either."""
    if not analyses:
        return []
    wanted_hz = nearest_clock_hz(clock_hz, machine.rated_hz) if clock_hz else machine.clock_hz
    unthrottled = [timing_of(analysis, machine, machine.clock_hz, constants, warm=warm) for analysis in analyses]
    ops, times = _as_operators(analyses, unthrottled, machine)
    clock_shares = _sustained_shares(ops, times, machine)
    powers = forecast_power(ops, times, machine.gpu, clock_hz=clock_hz)
    power_rows = powers[["power_w", "power_low_w", "power_high_w"]].to_numpy().tolist()

    forecasts = []
    for analysis, share, watts in zip(analyses, clock_shares, power_rows, strict=True):
        held_hz = wanted_hz if share > _UNTHROTTLED_SHARE else min(share * machine.clock_hz, wanted_hz)
        timing = timing_of(analysis, machine, held_hz, constants, warm=warm)
        factor = math.exp(log_margin(analysis, machine, timing, constants, clock_share=held_hz / wanted_hz))
        warm_s = timing_of(analysis, machine, held_hz, constants, warm=True).time_s
        time_s = Estimate(timing.time_s, min(warm_s, timing.time_s) / factor, timing.time_s * factor)
        power_w = None if math.isnan(sum(watts)) else Estimate(*watts)
        energy_j = None if power_w is None else _product(time_s, power_w)
        forecasts.append(
            KernelForecast(analysis=analysis, timing=timing, time_s=time_s, power_w=power_w, energy_j=energy_j)
        )
    return forecasts


def _multiply_add_equivalent_s(analysis: Analysis, timing: Timing, machine: Machine) -> float:
    """For how long FP32 multiply-adds on every lane would draw the energy of a launch's instructions and L1."""
    work = analysis.counts.total
    floating_share = (work.fp32_instructions + work.fp16_instructions + work.fp64_instructions) / (
        work.instructions or 1
    )
    active_lane_share = work.thread_instructions / (WARP * work.instructions or 1)
    issued_s = timing.busy_s["issue"] * SCHEDULERS / machine.fp32_rate
    instructions_s = issued_s * (floating_share + _OTHER_WORK * (1 - floating_share))
    return active_lane_share * (instructions_s + _OTHER_WORK * timing.busy_s["l1"] / 2)


def _as_operators(
    analyses: Sequence[Analysis], timings: Sequence[Timing], machine: Machine
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The launches as the power model takes them: a table of operators, and a table of their times."""
    ops, rows = [], []
    for analysis, timing in zip(analyses, timings, strict=True):
        busy_s = timing.busy_s
        on_tensor_cores = busy_s["tensor"] > busy_s["issue"] and "fp16_tc" in machine.gpu.peak_flops_per_s
        dtype: Literal["fp16", "fp32"] = "fp16" if on_tensor_cores else "fp32"
        ops.append(Kernel(work_flops=analysis.counts.total.flops, bytes=timing.traffic.dram_bytes, dtype=dtype))
        compute_s = busy_s["tensor"] if on_tensor_cores else _multiply_add_equivalent_s(analysis, timing, machine)
        rows.append((timing.time_s, compute_s, busy_s["dram"]))
    times = pd.DataFrame(rows, columns=["time_s", "compute_s", "memory_s"])
    exact = dict.fromkeys(("device_time_s", "time_low_s", "time_high_s"), times.time_s)
    return ops_table(ops), times.assign(**exact, bound="", extrapolated=False, extrapolation=None)


def _sustained_shares(ops: pd.DataFrame, times: pd.DataFrame, machine: Machine) -> list[float]:
    """The share of the clock that the power limit leaves each launch, if it runs again and again."""
    cards = cards_of(ops, [machine.gpu])
    arithmetic_s = times.compute_s * np.where(cards.on_tensor_cores > 0, _TENSOR_WORK, 1)
    activity = ((arithmetic_s + _OTHER_WORK * times.memory_s) / times.time_s).to_numpy()
    demand = _WATTS_PER_SM_GHZ * activity * (cards.process_nm / _REFERENCE_NM) ** _EXPONENT
    return [float(share) for share in np.nan_to_num(sustained_share(cards, demand, _EXPONENT), nan=1)]


def _product(first: Estimate, second: Estimate) -> Estimate:
    """Their errors are taken as independent."""
    value = first.value * second.value
    below = math.hypot(math.log(first.low / first.value), math.log(second.low / second.value))
    above = math.hypot(math.log(first.high / first.value), math.log(second.high / second.value))
    return Estimate(value, value / math.exp(below), value * math.exp(above))
