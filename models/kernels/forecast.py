"""Time, power and energy of analysed launches on one GPU, with their intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.collectors.source.job import Analysis
from perfscope.collectors.source.occupancy import WARP
from perfscope.core.estimate import Estimate
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Kernel
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.doubt import log_margin
from perfscope.models.kernels.machine import SCHEDULERS, Machine
from perfscope.models.kernels.timing import Timing, timing_of
from perfscope.models.power import forecast_power, nearest_clock_hz
from perfscope.models.runtime.cards import cards_of
from perfscope.models.runtime.families.throttle import sustained_share

_OTHER_WORK, _TENSOR_WORK = 0.35, 1.3
"""What other instructions and DRAM, and tensor cores, draw while busy, beside FP32 multiply-adds."""
_WATTS_PER_SM_GHZ, _AT_NM, _EXPONENT = 1.6, 8, 0.6
_UNNOTICED = 0.99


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
    unlimited = [timing_of(one, machine, machine.clock_hz, constants, warm=warm) for one in analyses]
    ops, times = _tables(analyses, unlimited, machine)
    shares = _sustained_shares(ops, times, machine)
    powers = forecast_power(ops, times, machine.gpu, clock_hz=clock_hz)

    forecasts = []
    ends = powers[["power_w", "power_low_w", "power_high_w"]].to_numpy().tolist()
    for one, share, watts in zip(analyses, shares, ends, strict=True):
        held_hz = wanted_hz if share > _UNNOTICED else min(share * machine.clock_hz, wanted_hz)
        timing = timing_of(one, machine, held_hz, constants, warm=warm)
        factor = math.exp(log_margin(one, machine, timing, constants, throttled=timing.clock_hz / wanted_hz))
        cached_s = timing_of(one, machine, timing.clock_hz, constants, warm=True).time_s
        time_s = Estimate(timing.time_s, min(cached_s, timing.time_s) / factor, timing.time_s * factor)
        power_w = None if math.isnan(sum(watts)) else Estimate(*watts)
        energy_j = power_w and _product(time_s, power_w)
        forecasts.append(KernelForecast(analysis=one, timing=timing, time_s=time_s, power_w=power_w, energy_j=energy_j))
    return forecasts


def _tables(
    analyses: Sequence[Analysis], timings: Sequence[Timing], machine: Machine
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As the power model takes them. Work other than arithmetic counts as a part of its time in multiply-adds."""
    ops, rows = [], []
    for analysis, timing in zip(analyses, timings, strict=True):
        busy, moved = timing.busy_s, timing.traffic.dram_bytes
        tensor = busy["tensor"] > busy["issue"] and "fp16_tc" in machine.gpu.peak_flops_per_s
        work = analysis.counts.total
        floating = work.fp32_instructions + work.fp16_instructions + work.fp64_instructions
        arithmetic = floating / (work.instructions or 1)
        lanes = work.thread_instructions / (WARP * work.instructions or 1)
        issued_s = busy["issue"] * SCHEDULERS / machine.fp32_rate
        plain_s = lanes * (issued_s * (arithmetic + _OTHER_WORK * (1 - arithmetic)) + _OTHER_WORK * busy["l1"] / 2)
        ops.append(Kernel(work_flops=analysis.counts.total.flops, bytes=moved, dtype="fp16" if tensor else "fp32"))
        rows.append((timing.time_s, busy["tensor"] if tensor else plain_s, busy["dram"]))
    times = pd.DataFrame(rows, columns=["time_s", "compute_s", "memory_s"])
    same = dict.fromkeys(("device_time_s", "time_low_s", "time_high_s"), times.time_s)
    return ops_table(ops), times.assign(**same, bound="", extrapolated=False, extrapolation=None)


def _sustained_shares(ops: pd.DataFrame, times: pd.DataFrame, machine: Machine) -> list[float]:
    """The share of the clock that the power limit leaves each launch, if it runs again and again."""
    cards = cards_of(ops, [machine.gpu])
    arithmetic_s = times.compute_s * np.where(cards.on_tensor_cores > 0, _TENSOR_WORK, 1)
    activity = ((arithmetic_s + _OTHER_WORK * times.memory_s) / times.time_s).to_numpy()
    demand = _WATTS_PER_SM_GHZ * activity * (cards.process_nm / _AT_NM) ** _EXPONENT
    return [float(share) for share in np.nan_to_num(sustained_share(cards, demand, _EXPONENT), nan=1)]


def _product(first: Estimate, second: Estimate) -> Estimate:
    """Their errors are taken as independent."""
    value = first.value * second.value
    below = math.hypot(math.log(first.low / first.value), math.log(second.low / second.value))
    above = math.hypot(math.log(first.high / first.value), math.log(second.high / second.value))
    return Estimate(value, value / math.exp(below), value * math.exp(above))
