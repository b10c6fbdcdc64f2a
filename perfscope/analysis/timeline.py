"""Where each GPU's time went, and why it stood idle."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.launches import in_families
from perfscope.analysis.spans import Floats, Spans, seconds_since, spans_of
from perfscope.core.run import Run

LONG_PAUSE_S = 0.01
"""No launch takes this long: the host was doing something else."""
HOST_BOUND = 0.3
"""A GPU that waits for the host for this share of the time is host-bound."""
_CLOCK_SKEW_S = 2e-6


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """One GPU from the start of its first activity to the end of its last.

    ``compute_s``, ``exposed_communication_s``, ``exposed_copy_s`` and ``idle_s`` sum to ``span_s``. The ``idle_*``
    parts sum to ``idle_s``, and need the host's launch calls.
    """

    span_s: float
    busy_s: float
    idle_s: float
    compute_s: float
    communication_s: float
    exposed_communication_s: float
    overlapped_communication_s: float
    exposed_copy_s: float
    bound: Literal["host", "gpu"] | None = None
    launch_time_s: float | None = None
    """The host's time inside launch calls."""
    tklqt_s: float | None = None
    """Total kernel launch and queue time: the summed delay from each launch call to its kernel's start."""
    idle_launch_s: float | None = None
    """Idle because the host had not made the next launch yet, with none of the three causes below."""
    idle_sync_s: float | None = None
    """Idle with nothing queued, right after the host had waited for the GPU."""
    idle_alloc_s: float | None = None
    """Idle with nothing queued, while the host allocated or freed memory."""
    idle_pause_s: float | None = None
    """Idle with nothing queued, for over `LONG_PAUSE_S` at a time."""
    idle_other_s: float | None = None
    """Work was queued (the GPU's own gap between kernels, a wait on an event), or its launch was not recorded."""


@dataclass(frozen=True, kw_only=True)
class RankTime:
    rank: int
    compute_s: float
    communication_s: float


def device_timelines(run: Run) -> dict[int, Timeline]:
    """A timeline for each device whose activities have start times."""
    columns = ["kind", "name", "rank", "start_ns", "time_s", "launch_ns", "launch_time_s"]
    timed = run.activities.start_ns.notna() & run.activities.time_s.notna()
    devices = sorted(int(device) for device in run.activities.device[timed].unique())
    return {
        device: _timeline(run.activities.loc[timed & (run.activities.device == device), columns], run.calls)
        for device in devices
    }


def rank_times(run: Run) -> list[RankTime]:
    """Each rank's summed kernel time; empty for a single process."""
    if run.activities["rank"].nunique() < 2:
        return []
    kernels = run.activities.loc[run.activities.kind == "kernel", ["name", "rank", "time_s"]]
    is_collective = in_families(kernels.name, "communication")
    compute_s = kernels.time_s.where(~is_collective, 0.0).groupby(kernels["rank"]).sum()
    communication_s = kernels.time_s.where(is_collective, 0.0).groupby(kernels["rank"]).sum()
    return [
        RankTime(rank=int(rank), compute_s=float(compute_s[rank]), communication_s=float(communication_s[rank]))
        for rank in compute_s.index
    ]


def _timeline(table: pd.DataFrame, calls: pd.DataFrame) -> Timeline:
    origin_ns = int(table.start_ns.min())
    spans = spans_of(table, origin_ns)
    is_kernel = (table.kind == "kernel").to_numpy()
    is_collective = is_kernel & in_families(table.name, "communication")
    span_s, busy_s, kernels_s = float(spans.end.max()), spans.length(), spans.where(is_kernel).length()
    compute_s, communication_s = spans.where(is_kernel & ~is_collective).length(), spans.where(is_collective).length()
    exposed_s = min(max(kernels_s - compute_s, 0.0), communication_s)
    timeline = Timeline(
        span_s=span_s,
        busy_s=busy_s,
        idle_s=max(span_s - busy_s, 0.0),
        compute_s=compute_s,
        communication_s=communication_s,
        exposed_communication_s=exposed_s,
        overlapped_communication_s=communication_s - exposed_s,
        exposed_copy_s=max(busy_s - kernels_s, 0.0),
    )
    launched_s = seconds_since(table.launch_ns, origin_ns)
    if np.isnan(launched_s).mean() > 0.5:
        return replace(timeline, bound="gpu" if timeline.idle_s < HOST_BOUND * span_s else None)

    own_calls = calls[calls["rank"].isin(table["rank"].unique()) & calls.start_ns.notna() & calls.time_s.notna()]
    waits = {kind: spans_of(own_calls[own_calls.kind == kind], origin_ns) for kind in ("sync", "alloc")}
    idle = _idle_causes(spans, launched_s, table.launch_time_s.fillna(0).to_numpy(), waits["sync"], waits["alloc"])
    starved_s = sum(idle.values())
    # All the kernels of a graph share one launch call. Dropping repeats is slow, and often needless.
    launch_calls = table.loc[is_kernel, ["rank", "launch_ns", "launch_time_s"]]
    if not (np.diff(np.sort(launched_s[is_kernel], kind="stable")) > 0).all():
        launch_calls = launch_calls.drop_duplicates()
    return replace(
        timeline,
        bound="host" if starved_s > HOST_BOUND * span_s else "gpu",
        launch_time_s=float(launch_calls.launch_time_s.sum()),
        tklqt_s=float(np.nansum(np.clip(spans.start - launched_s, 0, None)[is_kernel])),
        idle_launch_s=idle["launch"],
        idle_sync_s=idle["sync"],
        idle_alloc_s=idle["alloc"],
        idle_pause_s=idle["pause"],
        idle_other_s=max(timeline.idle_s - starved_s, 0.0),
    )


def _idle_causes(spans: Spans, launched_s: Floats, call_s: Floats, syncs: Spans, allocs: Spans) -> dict[str, float]:
    """The idle time in which the GPU had nothing queued, by what the host was doing."""
    order = np.argsort(spans.start, kind="stable")
    gaps = Spans(start=np.maximum.accumulate(spans.end[order])[:-1], end=spans.start[order][1:])
    next_queued_s = (launched_s + call_s)[order][1:]
    gaps = gaps.where((gaps.end > gaps.start) & (next_queued_s > gaps.start))

    allocs = allocs.merged()
    allocating_s = allocs.time_before(gaps.end) - allocs.time_before(gaps.start)
    rest_s = gaps.end - gaps.start - allocating_s
    is_pause = rest_s > LONG_PAUSE_S
    after_sync = _follows_a_wait(gaps, syncs)
    return {
        "alloc": float(allocating_s.sum()),
        "pause": float(rest_s[is_pause].sum()),
        "sync": float(rest_s[~is_pause & after_sync].sum()),
        "launch": float(rest_s[~is_pause & ~after_sync].sum()),
    }


def _follows_a_wait(gaps: Spans, syncs: Spans) -> NDArray[np.bool_]:
    """Which gaps a wait ends in that began while the GPU still had work. A wait on an idle GPU costs nothing."""
    last_gap_begun = np.searchsorted(gaps.start, syncs.end + _CLOCK_SKEW_S, side="right") - 1
    has_gap = last_gap_begun >= 0
    syncs, gap = syncs.where(has_gap), last_gap_begun[has_gap]
    drained_the_queue = (syncs.start < gaps.start[gap]) & (syncs.end <= gaps.end[gap])
    return np.isin(np.arange(len(gaps.start)), gap[drained_the_queue])
