"""One run reduced to what a comparison needs, so that many large runs need not be in memory at once."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.analysis.change import BLOCKS, RunTotal
from perfscope.analysis.codes import NO_CODE, by_code
from perfscope.analysis.energy import SENSOR_PERIOD_S
from perfscope.analysis.report import Report, device_name
from perfscope.analysis.spans import Floats
from perfscope.core.run import Run, RunInfo
from perfscope.core.tables import LAUNCH_SHAPE


@dataclass(kw_only=True)
class KernelSample:
    operator: str | None
    launches: int
    time_s: float
    energy_j: float
    repeated_s: float
    """The part of ``time_s`` in launches that repeat: the same kernel, device, shapes and launch shape."""
    drift_s: Floats
    """For each block of the run, how much longer its launches took than the mean of their repeats."""


@dataclass(frozen=True, kw_only=True)
class RunSample:
    label: str
    info: RunInfo
    gpus: tuple[str | None, ...]
    sm_clock_hz: float
    steps: int | None
    kernels: dict[str, KernelSample]
    energy_j: float
    """Over what was traced, or over the whole power log if nothing was; NaN if unknown."""
    energy_origin: str | None
    energy_noise: float
    """Relative variance: the power's drift between blocks, and one sensor period of doubt about the span."""

    def time(self, names: Iterable[str], scale: float) -> RunTotal:
        kernels = [self.kernels[name] for name in names if name in self.kernels]
        total_s = sum(kernel.time_s for kernel in kernels)
        if self.info.origin == "predicted" or sum(kernel.repeated_s for kernel in kernels) <= total_s / 2:
            return RunTotal(total_s * scale)
        drift_s = np.sum([kernel.drift_s for kernel in kernels], axis=0)
        # The drifts sum to zero, which costs one degree of freedom among the blocks that hold launches.
        blocks = max(int(np.count_nonzero(drift_s)), 2)
        return RunTotal(total_s * scale, float((drift_s**2).sum()) * blocks / (blocks - 1) * scale**2)

    def energy(self, names: Iterable[str] | None, scale: float) -> RunTotal:
        """These kernels' energy, or with ``None`` the run's."""
        energy_j, relative_variance = self.energy_j, self.energy_noise
        if names is not None:
            energy_j = sum(self.kernels[name].energy_j for name in names if name in self.kernels)
            # Energy is apportioned by time, so the noise of the time carries over.
            time = self.time(names, 1.0)
            if time.value:
                relative_variance += time.variance / time.value**2
        return RunTotal(energy_j * scale, relative_variance * (energy_j * scale) ** 2)


def sample_run(run: Run, label: str, only: re.Pattern[str] | None = None) -> RunSample:
    report = Report(run)
    totals = report.totals
    untraced = totals["untraced_energy_j"] if not _is_whole(run.info) else None
    kernels = _kernels(report)
    return RunSample(
        label=label,
        info=run.info,
        gpus=tuple(sorted(map(device_name, report.devices), key=str)),
        sm_clock_hz=_loaded_clock(run),
        steps=_steps(run),
        kernels={name: kernel for name, kernel in kernels.items() if only is None or only.search(name)},
        energy_j=math.nan if totals["energy_j"] is None else totals["energy_j"] - (untraced or 0),
        energy_origin="derived" if untraced else totals["origins"].get("energy_j"),
        energy_noise=_energy_noise(report),
    )


def is_window(info: RunInfo) -> bool:
    """Whether perfscope cut the trace out of a longer program, so that its length says nothing."""
    return bool(info.command and info.windows) and not _is_whole(info)


def _is_whole(info: RunInfo) -> bool:
    return bool(info.windows) and all(window.whole for window in info.windows)


def _kernels(report: Report) -> dict[str, KernelSample]:
    run, launches = report.run, report.launches
    activities = run.activities.loc[launches.index, [*LAUNCH_SHAPE, "start_ns"]]
    shapes = by_code(run.operators.shapes.cat.codes, launches.operator, missing=NO_CODE)
    keys = [launches.name, launches.device, shapes, *(activities[column] for column in LAUNCH_SHAPE)]
    repeats_s = launches.time_s.groupby(keys, observed=True, dropna=False)
    is_one_launch = launches.launches == 1
    place_in_time = np.argsort(np.argsort(activities.start_ns.fillna(0), kind="stable"))
    table = launches[["launches", "time_s", "energy_j"]].assign(
        repeated_s=launches.time_s.where(is_one_launch & (repeats_s.transform("count") > 2), 0.0),
        drift_s=(launches.time_s - repeats_s.transform("mean")).where(is_one_launch, 0.0),
        block=place_in_time * BLOCKS // max(len(launches), 1),
        name=launches.name,
    )
    sums = table.drop(columns="block").groupby("name", observed=True).sum(min_count=1)
    drifts = table.groupby(["name", "block"], observed=True).drift_s.sum().unstack(fill_value=0)
    drifts = drifts.reindex(index=sums.index, columns=range(BLOCKS), fill_value=0.0)
    operators = dict(zip(report.kernels.name, report.kernels.operator, strict=True))
    return {
        str(name): KernelSample(
            operator=operators[name],
            launches=int(row["launches"]),
            time_s=float(np.nan_to_num(row["time_s"])),
            energy_j=row["energy_j"],
            repeated_s=float(np.nan_to_num(row["repeated_s"])),
            drift_s=drift,
        )
        for (name, row), drift in zip(sums.to_dict("index").items(), drifts.to_numpy(), strict=True)
    }


def _steps(run: Run) -> int | None:
    """How many steps the run holds, by its windows or else by its marks. ``None`` if neither says."""
    if in_windows := max((window.steps or 0 for window in run.info.windows), default=0):
        return in_windows
    marks_by_rank = run.calls["rank"][run.calls.kind == "step"].value_counts()
    return int(marks_by_rank.max()) if len(marks_by_rank) else None


def _loaded_clock(run: Run) -> float:
    """The SM clock in the samples that drew the most power, since an idle GPU clocks down."""
    loaded = run.power.sm_clock_hz[run.power.power_w >= run.power.power_w.quantile(0.75)]
    return float((loaded if loaded.notna().any() else run.counters.sm_clock_hz).dropna().median())


def _energy_noise(report: Report) -> float:
    span_s, power = report.totals["power_span_s"], report.run.power.dropna(subset=["power_w", "time_ns"])
    if timelines := report.timelines.values():
        start_ns = int(report.run.activities.start_ns.min())
        span_s = max(timeline.span_s for timeline in timelines)
        power = power[power.time_ns.between(start_ns, start_ns + round(span_s * 1e9))]
    if not report.totals["energy_j"] or not span_s or report.run.info.origin == "predicted":
        return math.nan
    drift = 0.0
    if len(power) >= BLOCKS:
        blocks = power.power_w.groupby(
            pd.cut((power.time_ns - power.time_ns.min()).astype(float), BLOCKS), observed=True
        )
        means = blocks.mean().to_numpy()
        # Successive differences, so that a change of phase counts once and not as noise throughout.
        block_variance = np.sum(np.diff(means) ** 2) / 2 / max(len(means) - 1, 1)
        drift = float(block_variance / len(means) / means.mean() ** 2)
    # Each end of the span is off by up to one sensor period, uniformly, which has a variance of 1/12 of its square.
    return drift + float(SENSOR_PERIOD_S / span_s) ** 2 / 6
