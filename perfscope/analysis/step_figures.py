"""One steady step in its owner's terms: time, MFU, energy, and the forward, backward and optimiser passes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from perfscope.analysis.forecast_sums import interval_ends
from perfscope.analysis.launches import MATRIX_FAMILIES, in_families
from perfscope.analysis.provenance import Provenance
from perfscope.analysis.spans import spans_of
from perfscope.analysis.steps import SteadySteps
from perfscope.analysis.timeline import device_timelines
from perfscope.core.run import Run

PHASES = ("forward", "backward", "optimizer")
_MOST_UNKNOWN = 0.1
"""With unknown FLOPs in more than this share of the matrix kernels' time, a step's FLOPs are unknown."""


def step_figures(
    run: Run, steps: SteadySteps, launches: pd.DataFrame, per_activity: pd.DataFrame, provenance: Provenance
) -> dict[str, Any]:
    """``launches`` has each kernel's work, and ``per_activity`` each activity's time, energy and intervals."""
    activities = run.activities.iloc[steps.typical]
    table = per_activity.iloc[steps.typical].join(launches[["flops", "precision"]])
    figures = _sums(table, steps.time_s) | {"count": steps.count, "busy_s": _busy_s(table)}
    if "wall_time_s" in run.info.estimates:
        figures |= _with_host(run, per_activity, figures)
    timeline = next(iter(device_timelines(replace(run, activities=activities)).values()), None)
    talking_s = table.time_s[in_families(table.name, "communication")].sum()
    figures["communication_s"] = timeline.communication_s if timeline else talking_s
    figures["exposed_communication_s"] = timeline.exposed_communication_s if timeline else talking_s
    if timeline and run.info.origin == "measured":
        figures["energy_j"] = _whole_card_energy_j(run, int(activities.device.iloc[0]), steps)

    precision, peak = _main_pipe(run, table, int(activities.device.iloc[0]))
    figures["mfu"] = figures["flops"] / peak / (steps.time_s or math.nan)
    step = provenance.annotate(figures)
    step.update(precision=precision, past_warm_up=steps.past_warm_up)
    if step["mfu"] is None:
        step["missing"]["mfu"] = step["missing"].get("flops", "The GPU's peak is unknown. Name the card with --gpu.")
    elif interval := step["intervals"].get("time_s"):
        step["intervals"]["mfu"] = [step["mfu"] * steps.time_s / end for end in reversed(interval)]

    phase = _phases(activities)
    if phase is None:
        step["missing"]["phases"] = "The step has no backward pass, or the trace does not show PyTorch's operators."
        return step | {"phases": None}
    parts = {name: table[phase == name] for name in PHASES}
    return step | {"phases": {name: provenance.annotate(_sums(part, _busy_s(part))) for name, part in parts.items()}}


def _with_host(run: Run, per_activity: pd.DataFrame, step: dict[str, Any]) -> dict[str, float]:
    """The figures of a moved run's step that its host changes.

    The host's speed is uncertain, so the step's time is no surer than the wall time. The gaps draw idle power.
    """
    wall = run.info.estimates["wall_time_s"]
    like_wall = wall.scaled(step["time_s"] / (wall.value or 1.0))
    figures = {
        "time_low_s": min(step["time_low_s"], like_wall.low),
        "time_high_s": max(step["time_high_s"], like_wall.high),
    }
    run_idle_s = sum(wall.value - _busy_s(own) for _, own in per_activity.groupby(run.activities.device))
    if run_idle_s > 0 and (run_idle_j := run.info.estimates.get("idle_energy_j")):
        step_idle_s = max(step["time_s"] - step["busy_s"], 0)
        idle_j = run_idle_j.scaled(step_idle_s / run_idle_s)
        added = {"energy_j": idle_j.value, "energy_low_j": idle_j.low, "energy_high_j": idle_j.high}
        figures |= {key: step[key] + joules for key, joules in added.items()}
    return figures


def _busy_s(table: pd.DataFrame) -> float:
    """Kernels that overlap count once."""
    if table.empty or table.start_ns.isna().any():
        return float(table.time_s.sum())
    return spans_of(table, int(table.start_ns.min())).length()


def _sums(table: pd.DataFrame, time_s: float) -> dict[str, Any]:
    """Idle time and overlaps make ``time_s`` differ from the kernels' sum. Its interval keeps their proportions."""
    sums: dict[str, Any] = {
        key: float(table[key].sum(min_count=min(len(table), 1))) for key in ("time_s", "energy_j", "flops")
    }
    if "error_kind" in table:
        sums |= interval_ends(table)
    stretch = time_s / sums["time_s"] if sums["time_s"] else 1.0
    sums |= {key: value * stretch for key, value in sums.items() if key.startswith("time_")} | {"time_s": time_s}
    matrix = table[in_families(table.name, *MATRIX_FAMILIES)]
    if matrix.time_s[matrix.flops.isna()].sum() > _MOST_UNKNOWN * matrix.time_s.sum():
        sums["flops"] = math.nan
    return sums | {"launches": int((table.kind == "kernel").sum())}


def _main_pipe(run: Run, table: pd.DataFrame, device: int) -> tuple[str | None, float]:
    """The pipe that does most of the arithmetic, and its peak."""
    by_pipe = table.flops.groupby(table.precision, observed=True).sum()
    gpu = run.gpu(device)
    if by_pipe.empty or gpu is None:
        return None, math.nan
    return gpu.pipe(str(by_pipe.idxmax())), gpu.peak(str(by_pipe.idxmax())) or math.nan


def _whole_card_energy_j(run: Run, device: int, steps: SteadySteps) -> float:
    """The sensor is too slow for one step, so its mean over the steady steps is used."""
    start_ns = run.activities.start_ns.iloc[steps.stretch]
    samples = run.power[run.power.device == device]
    during = samples.time_ns.between(start_ns.min(), start_ns.max()).fillna(False)
    return float(samples.power_w[during].mean()) * steps.time_s


def _phases(activities: pd.DataFrame) -> "pd.Series[Any] | None":
    """Clipping and scaling the gradients follow the last backward pass, and count with the optimiser."""
    phase = activities.phase.astype(object).fillna("forward")
    backward = np.flatnonzero(phase == "backward")
    if not len(backward):
        return None
    updates = np.flatnonzero(phase == "optimizer")
    if len(updates):
        phase.iloc[backward[-1] + 1 : updates[-1]] = "optimizer"
    return phase
