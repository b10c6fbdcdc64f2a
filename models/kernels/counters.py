"""A forecast in a profiler's terms: as counters, as a predicted run, and by source line."""

from collections.abc import Callable

from perfscope.collectors.source.counts import ExecutedWork
from perfscope.collectors.source.job import Analysis, KernelLaunch
from perfscope.core.gpu import PRECISIONS, Gpu
from perfscope.core.run import Device, Run, RunInfo
from perfscope.core.tables import LAUNCH_SHAPE, SCHEMA, table_from_rows
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.models.kernels.machine import SECTOR
from perfscope.models.kernels.timing import ARITHMETIC

_WASTE: dict[str, Callable[[ExecutedWork], float]] = {
    "uncoalesced_access": lambda work: _sectors(work) - _ideal_sectors(work),
    "bank_conflicts": lambda work: work.shared_wavefronts - work.shared_ideal_wavefronts,
    "fp64": lambda work: work.fp64_instructions,
    "spills": lambda work: work.local_sectors,
    "tensor_cores_unused": lambda work: work.flops,
}
"""For each kind of finding, how much of it a source line has."""
_NOTABLE_SHARE, _MOST_LINES = 0.1, 4


def counters_of(forecast: KernelForecast) -> dict[str, float]:
    """Totals for the launch, with what the compiler says of it."""
    analysis, traffic = forecast.analysis, forecast.timing.traffic
    work, resources = analysis.counts.total, analysis.resources
    totals = {
        "flops": work.flops,
        **{f"flops_{pipe}": getattr(work, f"{pipe}_flops") for pipe in ("fp64", "fp32", "fp16", "tensor")},
        "instructions": work.instructions,
        "tensor_instructions": work.tensor_instructions,
        "global_load_requests": work.global_load_requests,
        "global_load_sectors": work.global_load_sectors,
        "global_store_requests": work.global_store_requests,
        "global_store_sectors": work.global_store_sectors,
        "global_sectors": _sectors(work),
        "global_sectors_ideal": _ideal_sectors(work),
        "shared_wavefronts": work.shared_wavefronts,
        "shared_conflicts": work.shared_wavefronts - work.shared_ideal_wavefronts,
        "local_bytes": SECTOR * (work.local_sectors + 4 * traffic.spill_requests),
        "l2_bytes": SECTOR * traffic.l2_sectors,
        "dram_bytes": traffic.dram_bytes,
        "divergent_branches": work.divergent_branches,
        "barriers": work.barriers,
        "atomic_requests": work.global_atomic_requests + work.shared_atomic_requests,
        "registers": resources.registers,
        "shared_bytes": resources.shared_bytes,
        "spill_bytes": resources.spill_store_bytes,
    }
    return {
        **{name: round(total) for name, total in totals.items()},
        "theoretical_occupancy": analysis.occupancy.fraction,
        "waves": forecast.timing.waves,
    }


def lines_behind(finding: str, analysis: Analysis) -> list[int]:
    """The source lines that have most of what this kind of finding is about, worst first."""
    if (waste := _WASTE.get(finding)) is None:
        return []
    by_line = {line: waste(work) for line, work in analysis.counts.lines.items()}
    least = _NOTABLE_SHARE * sum(by_line.values())
    return sorted((line for line in by_line if by_line[line] > least), key=lambda line: -by_line[line])[:_MOST_LINES]


def doubts_of(analysis: Analysis) -> list[str]:
    """What the compiler and the emulation had to assume, as sentences."""
    doubts = (f"Line {d.line}: {d.message}" if d.line else d.message for d in analysis.counts.doubts)
    return list(dict.fromkeys([*analysis.warnings, *doubts]))


def run_of(name: str, launch: KernelLaunch, forecast: KernelForecast, gpu: Gpu) -> Run:
    """One launch of the kernel, with its counters."""
    analysis, timing, time_s = forecast.analysis, forecast.timing, forecast.time_s
    counted, occupancy = counters_of(forecast), analysis.occupancy
    row = {"name": name, "time_s": time_s.value, **dict(zip(LAUNCH_SHAPE, launch.sides, strict=True))}
    row |= {key: counted[key] for key in ("registers", "shared_bytes")}
    busy = {unit: min(busy_s / time_s.value, 1) for unit, busy_s in timing.busy_s.items()}
    tensor = analysis.counts.tensor_flops
    counters = {
        **{f"flops_{pipe}": tensor.get(pipe.removesuffix("_tc"), 0) for pipe in PRECISIONS},
        **{key: value for key, value in counted.items() if key in SCHEMA["counters"]},
        **{f"{unit}_fraction": busy[unit] for unit in ("l2", "l1", "tensor", "fp64")},
        "sm_fraction": max(busy[unit] for unit in ARITHMETIC),
        "dram_fraction": min(counted["dram_bytes"] / time_s.value / (gpu.dram_bytes_per_s or 1), 1),
        "l1_bytes": SECTOR * counted["global_sectors"] + counted["local_bytes"],
        "sm_clock_hz": timing.clock_hz,
        "occupancy": occupancy.fraction * min(max(timing.waves, 1 / occupancy.blocks_per_sm), 1),
        "occupancy_limit": occupancy.limit,
    }
    estimates = {"time_low_s": time_s.low, "time_high_s": time_s.high}
    if (energy := forecast.energy_j) and (power := forecast.power_w):
        estimates |= {"energy_j": energy.value, "energy_low_j": energy.low, "energy_high_j": energy.high}
        estimates |= {"power_low_w": power.low, "power_high_w": power.high}
    info = RunInfo(
        origin="predicted",
        collectors=("source",),
        sources=(launch.source.name,),
        devices=(Device(id=0, name=gpu.name, gpu=gpu),),
        warnings=tuple(doubts_of(analysis)),
    )
    return Run(
        info=info,
        activities=table_from_rows("activities", [row]),
        counters=table_from_rows("counters", [counters | row]),
        forecasts=table_from_rows("forecasts", [estimates]),
    )


def _sectors(work: ExecutedWork) -> float:
    return work.global_load_sectors + work.global_store_sectors


def _ideal_sectors(work: ExecutedWork) -> float:
    return work.global_load_ideal_sectors + work.global_store_ideal_sectors
