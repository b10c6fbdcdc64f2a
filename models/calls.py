"""The forecast of one call of Python code: libraries' operators by their models, and its own kernels by their code."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import pandas as pd

from perfscope.analysis.forecast_sums import summing_columns
from perfscope.analysis.units import quantity
from perfscope.collectors.virtual.calls.record import CallFailure, CallRecord, CallTensors, damaged, one_line
from perfscope.collectors.virtual.calls.request import CallRequest
from perfscope.collectors.virtual.calls.runner import record_calls
from perfscope.collectors.virtual.journals import STEP
from perfscope.collectors.virtual.recording import recorded_run
from perfscope.core.errors import PerfscopeError
from perfscope.core.estimate import Estimate
from perfscope.core.home import home_folder
from perfscope.core.run import Run
from perfscope.core.sums import sum_estimates, total_energy
from perfscope.models.forecaster import TIME, Forecaster
from perfscope.models.kernels.counters import doubts_of
from perfscope.models.kernels.recorded import TimedKernel, best_choices, with_work
from perfscope.models.run_forecast import forecast_run

_MOST_DOUBTS = 20


@dataclass(frozen=True, kw_only=True)
class CallLaunch:
    """The launches of one call that do the same work. Its time and energy are those of them all."""

    name: str
    kind: Literal["operator", "kernel", "copy"]
    """An operator is a library's, and a kernel the code's own."""
    rows: Sequence[int]
    """In the activities of the call's run."""
    shapes: str | None
    time_s: Estimate | None
    energy_j: Estimate | None
    kernel: TimedKernel | None = None
    """The launch, its analysis and the forecast of one execution, for a kernel that could be read."""
    failure: CallFailure | None = None
    """Why it has no time."""


@dataclass(frozen=True, kw_only=True)
class CallForecast:
    """It has either a time or a failure. A call that got to its end has its run and launches either way."""

    failure: CallFailure | None = None
    time_s: Estimate | None = None
    """The time for which the GPU is busy. The host's is not counted."""
    energy_j: Estimate | None = None
    run: Run | None = None
    """Its operators table has the FLOPs and bytes of each launch."""
    launches: Sequence[CallLaunch] = ()
    """In the order in which each first ran."""
    tensors: CallTensors = field(default_factory=CallTensors)
    kernels_defined: Sequence[str] = ()
    doubts: Sequence[str] = ()


def forecast_calls(requests: Sequence[CallRequest], card: Forecaster) -> list[CallForecast]:
    """This runs their code, confined. Raises `UnavailableError` where that cannot be done."""
    records = record_calls(requests, card.gpu, home_folder() / "call-cache")
    # Each thread mostly waits for the process that analyses a kernel.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "perfscope-call-forecast") as threads:
        forecasts = list(threads.map(partial(_forecast, card=card), records))
    pairs = zip(forecasts, requests, strict=True)
    return [replace(forecast, kernels_defined=request.kernels_defined) for forecast, request in pairs]


def speedup_of(call: CallForecast, reference: CallForecast) -> Estimate | None:
    """How many times as fast the call is. Their errors are taken to be independent."""
    ours, theirs = call.time_s, reference.time_s
    if ours is None or theirs is None or input_layouts(call) != input_layouts(reference):
        return None
    ratio = theirs.value / ours.value
    below = math.hypot(math.log(theirs.value / theirs.low), math.log(ours.high / ours.value))
    above = math.hypot(math.log(theirs.high / theirs.value), math.log(ours.value / ours.low))
    return Estimate(ratio, ratio / math.exp(below), ratio * math.exp(above))


def input_layouts(call: CallForecast) -> tuple[tuple[tuple[int, ...], str], ...]:
    """The shape and type of each input. Calls in which they differ are not for the same task."""
    return tuple((tensor.shape, tensor.dtype) for tensor in call.tensors.inputs)


def _forecast(record: CallRecord | CallFailure, card: Forecaster) -> CallForecast:
    if isinstance(record, CallFailure):
        return CallForecast(failure=record)
    try:
        return _timed(record, card)
    except PerfscopeError as error:
        return CallForecast(failure=CallFailure("not modelled", one_line(str(error))))
    except Exception as error:  # the candidate's process wrote the record, and must not stop the others
        return CallForecast(failure=damaged(error))


def _timed(record: CallRecord, card: Forecaster) -> CallForecast:
    recording = recorded_run([record.journal], card.gpu)
    if recording.activities.empty:
        nothing = CallFailure("not modelled", "its call launches nothing on the GPU")
        return CallForecast(failure=nothing, run=recording, tensors=record.tensors)
    timed, refused = best_choices(record.kernels, card.gpu)
    run = forecast_run(with_work(recording, timed), card, [(kernel.rows, kernel.estimates) for kernel in timed])
    table = pd.concat([run.activities[["time_s"]], run.forecasts, summing_columns(run)], axis=1)

    kernels = {row: kernel for kernel in timed for row in kernel.rows}
    failures = {
        row: CallFailure("runtime" if failure.kind == "infeasible" else "not modelled", one_line(failure.reason))
        for kernel, failure in refused
        for row in kernel.rows
    }
    launches = [_launch(run, table, rows, kernels.get(rows[0]), failures.get(rows[0])) for rows in _alike(record)]
    failure = _too_large(record, card) or _worst_failure(launches)
    doubts = [*(doubt for kernel in timed for doubt in doubts_of(kernel.forecast.analysis)), *run.info.warnings]
    return CallForecast(
        failure=failure,
        time_s=None if failure else _total_time(table),
        energy_j=None if failure else _total_energy(table),
        run=run,
        launches=launches,
        tensors=record.tensors,
        doubts=list(dict.fromkeys(map(one_line, doubts)))[:_MOST_DOUBTS],
    )


def _alike(record: CallRecord) -> list[list[int]]:
    """The rows of the run, in groups that do the same work in whichever module."""
    journal = record.journal
    works = [repr(entry | {"module": None, "phase": None}) for entry in journal.descriptions]
    groups: dict[str, list[int]] = {}
    for row, number in enumerate(number for number in journal.ran if number != STEP):
        groups.setdefault(works[number], []).append(row)
    return list(groups.values())


def _launch(
    run: Run, table: pd.DataFrame, rows: list[int], kernel: TimedKernel | None, failure: CallFailure | None
) -> CallLaunch:
    activity = run.activities.iloc[rows[0]]
    name, shapes = one_line(str(activity["name"])), None
    kind: Literal["operator", "kernel", "copy"] = "copy"
    if activity["kind"] == "kernel":
        operator: Any = run.operators.iloc[int(activity["operator"])]
        is_unknown_code = pd.isna(operator.flops) and not name.startswith("aten::")
        kind = "kernel" if kernel or failure or is_unknown_code else "operator"
        shapes = None if pd.isna(operator.shapes) else one_line(operator.shapes)
    if kind == "kernel" and not kernel and not failure:
        failure = CallFailure("not modelled", "its code is not at hand, so its work is unknown")
    if kernel and any(one.kind == "loop" and one.weight == "high" for one in kernel.forecast.analysis.counts.doubts):
        failure = CallFailure("not modelled", "data decides how often a loop runs")
    own = table.iloc[rows]
    if not failure and _total_time(own) is None:
        failure = CallFailure("not modelled", "its work is unknown, or this GPU has no known peak for its type")
    return CallLaunch(
        name=name,
        kind=kind,
        rows=rows,
        shapes=shapes,
        time_s=None if failure else _total_time(own),
        energy_j=None if failure else _total_energy(own),
        kernel=kernel,
        failure=failure,
    )


def _total_time(table: pd.DataFrame) -> Estimate | None:
    values, lows, highs = (table[column] for column in TIME)
    if values.isna().any() or not 0 < values.sum() < math.inf:
        return None
    return sum_estimates(values, lows, highs, table.error_kind)


def _total_energy(table: pd.DataFrame) -> Estimate | None:
    time_s = _total_time(table)
    if time_s is None or table.energy_j.isna().any():
        return None
    energy_j, at_low_power_j, at_high_power_j = table[["energy_j", "at_low_power_j", "at_high_power_j"]].sum().tolist()
    return total_energy(energy_j, at_low_power_j, at_high_power_j, time_s)


def _too_large(record: CallRecord, card: Forecaster) -> CallFailure | None:
    needed, capacity = record.journal.peak_bytes, card.gpu.memory_bytes
    if not capacity or needed <= capacity:
        return None
    return CallFailure("runtime", f"it needs {quantity(needed, 'B')}, and {card.gpu.id} has {quantity(capacity, 'B')}")


def _worst_failure(launches: Sequence[CallLaunch]) -> CallFailure | None:
    """A launch that cannot run says more than one that cannot be read."""
    failures = [CallFailure(one.failure.kind, f"{one.name}: {one.failure.reason}") for one in launches if one.failure]
    return max(failures, key=lambda failure: failure.is_certain, default=None)
