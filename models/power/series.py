"""The measurements of power, in series whose errors go together, each able to say how far some constants are off."""

from dataclasses import dataclass, replace
from typing import Protocol

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.architectures import has_stacked_memory
from perfscope.core.gpu import Gpu
from perfscope.datasets import gpu_of
from perfscope.models.power.chip import Chip, typical_idle_w
from perfscope.models.power.constants import Constants
from perfscope.models.power.evidence import Evidence, timed_operators
from perfscope.models.power.load import Load, overlapped
from perfscope.models.power.usage import Usage
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.cards import Floats

_HOST_PACED_S = 35e-6
"""A network that takes less than this for each op is waiting for its host."""
_UNLISTED = 0.5
"""Operator lists omit copies and changes of layout, which draw power too: this share of what the listed ops draw."""
_BUSY_STEP, _LEAST_ALIKE = 0.1, 5
"""Single ops are alike if their pipe and memory are as busy within this step. A group of them has at least so many."""
_NETWORK_WEIGHT, _SINGLE_OP_WEIGHT, _IDLE_WEIGHT = 40, 25, 60


class Series(Protocol):
    """Measurements whose errors go together, so that they count as a few, however many there are."""

    @property
    def gpu(self) -> Gpu: ...

    @property
    def weight(self) -> float:
        """Of the root mean square of their errors, once the error that they share is taken out."""

    def errors(self, constants: Constants) -> Floats:
        """The logs of measured over modelled."""


def unseen(gpu: Gpu) -> Gpu:
    """The card as most are known: without a measured idle power."""
    return msgspec.structs.replace(gpu, idle_min_w=None, idle_max_w=None)


@dataclass(frozen=True, kw_only=True)
class LoadedRuns:
    """Runs on one card, each of some executions of some ops at one clock."""

    usage: Usage
    weight: float
    run: npt.NDArray[np.intp]
    op: npt.NDArray[np.intp]
    count: Floats
    """These three have an entry for each op of each run, and the rest one for each run."""
    power_w: Floats
    clock_hz: Floats | None = None
    """Where it was locked."""
    time_s: Floats | None = None
    """As measured. Without it the run is judged as it would be forecast."""

    @property
    def gpu(self) -> Gpu:
        return self.usage.gpu

    def unseen(self) -> "LoadedRuns":
        return replace(self, usage=replace(self.usage, gpu=unseen(self.gpu)))

    def errors(self, constants: Constants) -> Floats:
        load = Load.of(self.usage, constants).take(self.op)
        clock_hz = load.default_hz if self.clock_hz is None else self.clock_hz[self.run]
        spent_s = self.count * load.time_s(clock_hz)
        listed_s = self._by_run(spent_s)
        idle_w = self._by_run(spent_s * load.chip.idle_w(clock_hz)) / listed_s
        activity_j = self._by_run(spent_s * load.activity_w(clock_hz))
        errors: Floats = np.log(self.power_w / (idle_w + activity_j / self._spread_over_s(listed_s, constants)))
        return errors

    def _by_run(self, values: Floats) -> Floats:
        return np.bincount(self.run, values).astype(float)

    def _spread_over_s(self, listed_s: Floats, constants: Constants) -> Floats:
        """The time over which the energy of each run's listed ops is spread."""
        launches = self._by_run(self.count * self.usage.eager[self.op])
        if self.time_s is None:
            return overlapped(listed_s, launches * constants.eager_interval_s)
        # What a run takes beyond its listed ops is waiting if the host paces it, and otherwise partly unlisted work.
        unlisted = np.where(self.time_s < _HOST_PACED_S * launches, 0, _UNLISTED)
        between_s: Floats = listed_s**unlisted * self.time_s ** (1 - unlisted)
        return between_s


def network_series(evidence: Evidence, runtime: RuntimeModel) -> list[LoadedRuns]:
    """Each run counts twice: with its measured time, which pins the energies, and as it would be forecast."""
    series = []
    for _, group in evidence.networks.groupby(["series", "dtype"]):
        for gpu, runs, ops, times in timed_operators(group, evidence.operators, runtime):
            listed = ops[["workload", "count"]].assign(op=range(len(ops)))
            pairs = runs[["workload"]].assign(run=range(len(runs))).merge(listed)
            as_forecast = LoadedRuns(
                usage=Usage.of(ops, times, gpu),
                weight=_NETWORK_WEIGHT,
                run=pairs["run"].to_numpy(),
                op=pairs["op"].to_numpy(),
                count=pairs["count"].to_numpy(),
                power_w=runs["power_w"].to_numpy(),
                clock_hz=runs["clock_hz"].to_numpy(),
            )
            series += [replace(as_forecast, time_s=runs["time_s"].to_numpy()), as_forecast]
    return series


def single_op_series(evidence: Evidence, runtime: RuntimeModel) -> list[LoadedRuns]:
    """Single readings are noisy, so ops that keep the card equally busy are averaged into one run."""
    series = []
    for name, ops in evidence.single_ops.groupby("gpu"):
        gpu = gpu_of(str(name))
        times = runtime.forecast(ops, gpu).assign(time_s=ops["time_s"], device_time_s=ops["time_s"])
        busy = times[["compute_s", "memory_s"]].div(ops["time_s"], axis="index") // _BUSY_STEP
        group = ops.groupby([ops["op"], busy["compute_s"], busy["memory_s"]]).ngroup().to_numpy()
        kept = np.flatnonzero(np.bincount(group)[group] >= _LEAST_ALIKE)
        run = pd.factorize(group[kept])[0]
        series.append(
            LoadedRuns(
                usage=Usage.of(ops, times, gpu),
                weight=_SINGLE_OP_WEIGHT,
                run=run,
                op=kept,
                count=1 / ops["time_s"].to_numpy()[kept],  # a second of each
                power_w=ops["power_w"].iloc[kept].groupby(run).mean().to_numpy(),
            )
        )
    return series


def host_interval_s(evidence: Evidence) -> float | None:
    """The median time for each op of the networks that wait for their host; ``None`` if there are none."""
    launches = evidence.operators.groupby("workload")["count"].sum()
    interval_s = evidence.networks["time_s"] / evidence.networks["workload"].map(launches)
    paced_s = interval_s[interval_s < _HOST_PACED_S]
    return float(paced_s.median()) if len(paced_s) else None


@dataclass(frozen=True)
class _IdleSweep:
    """A card's idle power, and its voltage where that was read, at each clock."""

    gpu: Gpu
    rows: pd.DataFrame
    weight: float = _IDLE_WEIGHT

    def errors(self, constants: Constants) -> Floats:
        chip = Chip.of(self.gpu, self.gpu.boost_clock_hz or np.nan, constants, hbm=has_stacked_memory(self.gpu))
        clock_hz, power_w, volts = (self.rows[name].to_numpy() for name in ("clock_hz", "power_w", "volts"))
        errors = np.log(np.append(power_w / chip.idle_w(clock_hz), volts / volts.min() / chip.voltage(clock_hz)))
        finite: Floats = errors[np.isfinite(errors)]
        return finite


@dataclass(frozen=True)
class StatedIdle:
    """The one figure for idle power that the catalogue has."""

    gpu: Gpu
    weight: float = 0

    def errors(self, constants: Constants) -> Floats:
        return np.log([(self.gpu.idle_max_w or np.nan) / typical_idle_w(self.gpu.power_limit_w or np.nan, constants)])


def idle_series(evidence: Evidence) -> list[Series]:
    sweeps = [_IdleSweep(gpu_of(str(name)), rows) for name, rows in evidence.idle.groupby("gpu")]
    return [*sweeps, *map(StatedIdle, evidence.idle_cards)]
