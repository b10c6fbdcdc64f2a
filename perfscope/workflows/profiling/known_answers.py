"""Comparing a run of `perfscope.collectors.live.known_kernels` with what it must show.

Each function returns the comparisons that it made, so that the figures can be shown whether they agree or not.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfscope.collectors.live.known_kernels import BLOCK, COPY, FMA, LAUNCHES, MATMUL_SIZE
from perfscope.core.run import Run

_TIME_TOLERANCE = 0.1
"""Events also see the gaps between launches, a few microseconds after each kernel of 150 or more."""
_FLOP_TOLERANCE = 0.01
_DRAM_TOLERANCE = 0.2
"""Written bytes may still be in L2 when the kernel ends, and ECC adds traffic of its own on GDDR."""
_ENERGY_TOLERANCE = 0.15
"""Either end of a few seconds can be off by one 100 ms update, or by more where power is an average."""


class Comparison(NamedTuple):
    what: str
    found: float
    expected: float
    tolerance: float = 0.0

    @property
    def agrees(self) -> bool:
        return abs(self.found - self.expected) <= self.tolerance * self.expected

    def __str__(self) -> str:
        if math.isnan(self.found):
            return f"{self.what}: missing"
        if self.found == self.expected:
            return f"{self.what}: {self.found:.4g}"
        return f"{self.what}: {self.found:.4g} against {self.expected:.4g}"


def compare_trace(run: Run, event_times_s: Mapping[str, float]) -> list[Comparison]:
    """Every launch is there with its shape, and its time agrees with CUDA events."""
    comparisons = []
    for kernel in (FMA, COPY):
        rows = _named(run.activities, kernel.name)
        rows = rows[(rows.grid_x == kernel.grid) & (rows.block_x == BLOCK)].sort_values("start_ns")
        time_s = rows.time_s.iloc[1:].sum(min_count=1)
        comparisons += [
            Comparison(f"{kernel.name} launches", len(rows), LAUNCHES),
            Comparison(f"{kernel.name} seconds", time_s, event_times_s[kernel.name], _TIME_TOLERANCE),
        ]
    return comparisons


def compare_matmul(run: Run, event_times_s: Mapping[str, float]) -> list[Comparison]:
    """PyTorch's shapes give the closed form, and the operators own the kernels that took the time."""
    operators = run.operators[run.operators.name == "aten::mm"]
    rows = run.activities[run.activities.operator.isin(operators.index)].sort_values("start_ns")
    time_s = rows.groupby("operator", sort=False).time_s.sum().iloc[1:].sum(min_count=1)
    return [
        Comparison("matmul FLOPs", operators.flops.sum(min_count=1), LAUNCHES * 2 * MATMUL_SIZE**3),
        Comparison("matmul bytes", operators.dram_bytes.mean(), 3 * 4 * MATMUL_SIZE**2),
        Comparison("matmul seconds", time_s, event_times_s["aten::mm"], _TIME_TOLERANCE),
    ]


def compare_counters(run: Run, event_times_s: Mapping[str, float]) -> list[Comparison]:
    """Counts only: under ncu, neither its own times nor the events' are production's."""
    flops = _named(run.counters, FMA.name).flops_fp32.mean()
    dram_bytes = _named(run.counters, COPY.name).dram_bytes.mean()
    return [
        Comparison(f"{FMA.name} FLOPs", flops, FMA.flops, _FLOP_TOLERANCE),
        Comparison(f"{COPY.name} DRAM bytes", dram_bytes, COPY.dram_bytes, _DRAM_TOLERANCE),
    ]


def compare_power(run: Run, event_times_s: Mapping[str, float]) -> list[Comparison]:
    """On the busiest GPU, power under load is a real share of the limit, and integrates to the energy counter."""
    samples = run.power.dropna(subset="power_w")
    if samples.empty:
        return [Comparison("watts", math.nan, math.nan)]
    index = samples.groupby("device").power_w.max().idxmax()
    samples = samples[samples.device == index]
    comparisons = []
    if limit_w := next((device.power_limit_w for device in run.info.devices if device.id == index), None):
        comparisons.append(Comparison("peak watts, to the limit", samples.power_w.max(), limit_w, 0.8))
    samples = samples.dropna(subset="energy_j")
    if len(samples) > 1:
        watts, steps_s = samples.power_w.to_numpy(), np.diff(samples.time_ns.to_numpy(dtype="int64")) / 1e9
        integrated_j = float((watts[1:] + watts[:-1]) / 2 @ steps_s)
        counted_j = samples.energy_j.iloc[-1] - samples.energy_j.iloc[0]
        comparisons.append(Comparison("joules from power, to the counter", integrated_j, counted_j, _ENERGY_TOLERANCE))
    return comparisons


def _named(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[table.name.astype(str).str.startswith(name)]
