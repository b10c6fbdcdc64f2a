"""Fitting the power model: least squares around the priors, and intervals from cards that the fit did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.optimize import least_squares

from perfscope.core.architectures import has_stacked_memory
from perfscope.core.gpu import Gpu
from perfscope.datasets import gpu_of
from perfscope.models.power.chip import Chip, typical_idle_w
from perfscope.models.power.constants import Constants, PowerModel
from perfscope.models.power.evidence import Evidence, timed_operators
from perfscope.models.power.load import Load, Work, position
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.cards import Floats

_PRIOR_SPREAD = 0.3
_HELD = dict.fromkeys(("graphics_knee_factor", "knee_per_boost", "per_width", "per_process", "busy_per_useful"), 0.03)
"""Three cards say little of how cards differ, and networks little of single ops: these stay near their priors."""
_SHARED_SPREAD = 0.08
"""Of the log error that all measurements of a series share: two boards of one model differ by about this much."""
_HOST_PACED_S = 45e-6
"""A network that takes less than this for each op is waiting for its host."""
_UNLISTED = 0.5
"""Operator lists omit copies and changes of layout, which draw power too."""
_BUSY_STEP, _LEAST_ALIKE = 0.1, 5
_LEAST_MARGIN = 1.2
"""The values in a tensor move its power by this much, and neither an op nor these measurements tell them."""


class _Series(Protocol):
    """Measurements whose errors go together, so that they count as a few, however many there are."""

    @property
    def gpu(self) -> Gpu: ...

    @property
    def weight(self) -> float:
        """Of the root mean square of their errors, once the error that they share is taken out."""

    def errors(self, constants: Constants) -> Floats:
        """The logs of measured over modelled."""


def fit_power(runtime: RuntimeModel, evidence: Evidence | None = None) -> PowerModel:
    """Fits to ``evidence``, by default all that is stored. ``runtime`` gives the times of the networks' ops."""
    evidence = evidence or Evidence.load()
    networks, idle = _networks(evidence, runtime), _idle_series(evidence)
    loaded = [*networks, *_single_ops(evidence, runtime)]
    constants, held_out = _fit([*loaded, *idle]), []
    for gpu in dict.fromkeys(series.gpu.id for series in loaded):
        without = _fit([series for series in (*loaded, *idle) if series.gpu.id != gpu])
        held_out.append(_forecast_errors([series.unseen() for series in loaded if series.gpu.id == gpu], without))
    near = {series.gpu.id: position(series.gpu) for series in networks}
    # A handful of cards understates how far the next one may be, as any small sample does.
    margin = max(_margin(held_out) ** np.sqrt(1 + 1 / len(held_out)), _LEAST_MARGIN)
    # These errors are not held out, so the worst series sets the margin, not the average one.
    near_margin = max(_margin([runs.errors(constants)]) for runs in networks if runs.time_s is None)
    return PowerModel(
        constants=constants,
        margin=round(float(margin), 3),
        near_margin=min(near_margin, round(float(margin), 3)),
        near_positions=tuple(near.values()),
        idle_margin=_margin([_StatedIdle(card).errors(constants) for card in evidence.idle_cards]),
    )


def _forecast_errors(series: Sequence["_Runs"], constants: Constants) -> Floats:
    return np.concatenate([runs.errors(constants) for runs in series if runs.time_s is None])


def _margin(groups: Sequence[Floats]) -> float:
    """The factor within which 90% of the log errors lie, either way, with each group counting once."""
    weights = np.concatenate([np.full(len(errors), 1 / len(errors)) for errors in groups])
    size = np.quantile(np.abs(np.concatenate(groups)), 0.9, weights=weights, method="inverted_cdf")
    return round(float(np.exp(size)), 3)


def unseen(gpu: Gpu) -> Gpu:
    """The card as most are known: without a measured idle power."""
    return msgspec.structs.replace(gpu, idle_min_w=None, idle_max_w=None)


def _fit(series: Sequence[_Series]) -> Constants:
    priors = msgspec.structs.asdict(Constants())
    spreads = np.array([_HELD.get(name, _PRIOR_SPREAD) for name in priors])

    def constants(steps: Floats) -> Constants:
        values = np.array(list(priors.values())) * np.exp(steps * spreads)
        return Constants(**dict(zip(priors, values.tolist(), strict=True)))

    def residuals(steps: Floats) -> Floats:
        tried = constants(steps)
        return np.concatenate([steps, *(_weighed(one.errors(tried), one.weight) for one in series)])

    best = constants(least_squares(residuals, np.zeros(len(priors)), ftol=1e-3, max_nfev=12).x)
    return Constants(**{name: float(f"{value:.4g}") for name, value in msgspec.structs.asdict(best).items()})


def _weighed(errors: Floats, weight: float) -> Floats:
    shared = errors.mean()
    return np.append((errors - shared) * weight / np.sqrt(len(errors)), shared / _SHARED_SPREAD)


@dataclass(frozen=True)
class _Runs:
    """Runs on one card, each of some executions of some ops at one clock."""

    work: Work
    weight: float
    run: npt.NDArray[np.intp]
    op: npt.NDArray[np.intp]
    count: Floats
    """These three have an entry for each op of each run."""
    clock_hz: Floats | None
    time_s: Floats | None
    """As measured. Without it the run is judged as it would be forecast."""
    unlisted: Floats
    """How far a run's excess over its forecast time is put down to work that its list omits, not to waiting."""
    power_w: Floats

    @property
    def gpu(self) -> Gpu:
        return self.work.gpu

    def unseen(self) -> "_Runs":
        return replace(self, work=replace(self.work, gpu=unseen(self.gpu)))

    def errors(self, constants: Constants) -> Floats:
        load = Load.of(self.work, constants).take(self.op)
        clock_hz = load.default_hz if self.clock_hz is None else self.clock_hz[self.run]
        time_s = self.count * load.time_s(clock_hz)
        if self.time_s is None:
            mean_j = np.bincount(self.run, time_s * load.mean_w(clock_hz, clock_hz))
            return np.log(self.power_w * np.bincount(self.run, time_s) / mean_j)
        total_s, idle_j, activity_j = (
            np.bincount(self.run, time_s * watts)
            for watts in (1, load.chip.idle_w(clock_hz), load.activity_w(clock_hz))
        )
        spread_over_s = total_s**self.unlisted * self.time_s ** (1 - self.unlisted)
        errors: Floats = np.log(self.power_w / (idle_j / total_s + activity_j / spread_over_s))
        return errors


def _networks(evidence: Evidence, runtime: RuntimeModel) -> list[_Runs]:
    """Each run counts twice: with its measured time, which pins the energies, and as forecast, which pins the gaps."""
    series = []
    for _, group in evidence.networks.groupby(["series", "dtype"]):
        for gpu, runs, ops, times in timed_operators(group, evidence.operators, runtime):
            listed = ops[["workload", "count"]].assign(op=range(len(ops)))
            pairs = runs[["workload"]].assign(run=range(len(runs))).merge(listed)
            run, op, count = (pairs[name].to_numpy() for name in ("run", "op", "count"))
            clock_hz, time_s, power_w = (runs[name].to_numpy() for name in ("clock_hz", "time_s", "power_w"))
            unlisted = np.where(time_s / np.bincount(run, count) < _HOST_PACED_S, 0, _UNLISTED)
            measured = _Runs(Work.of(ops, times, gpu), 40, run, op, count, clock_hz, time_s, unlisted, power_w)
            series += [measured, replace(measured, time_s=None)]
    return series


def _single_ops(evidence: Evidence, runtime: RuntimeModel) -> list[_Runs]:
    """Single readings are noisy, so ops that keep the card equally busy are averaged into one run."""
    series = []
    for name, ops in evidence.single_ops.groupby("gpu"):
        gpu = gpu_of(str(name))
        times = runtime.forecast(ops, gpu).assign(time_s=ops["time_s"], device_time_s=ops["time_s"])
        busy = times[["compute_s", "memory_s"]].div(ops["time_s"], axis="index") // _BUSY_STEP
        run = ops.groupby([ops["op"], busy["compute_s"], busy["memory_s"]]).ngroup().to_numpy()
        op = np.flatnonzero(np.bincount(run)[run] >= _LEAST_ALIKE)
        run = pd.factorize(run[op])[0]
        power_w = np.bincount(run, ops["power_w"].to_numpy()[op]) / np.bincount(run)
        count = 1 / ops["time_s"].to_numpy()[op]
        series.append(_Runs(Work.of(ops, times, gpu), 25, run, op, count, None, None, 0 * power_w, power_w))
    return series


@dataclass(frozen=True)
class _IdleSweep:
    gpu: Gpu
    rows: pd.DataFrame
    weight: float = 60

    def errors(self, constants: Constants) -> Floats:
        chip = Chip.of(self.gpu, self.gpu.boost_clock_hz or np.nan, constants, hbm=has_stacked_memory(self.gpu))
        clock_hz, power_w, volts = (self.rows[name].to_numpy() for name in ("clock_hz", "power_w", "volts"))
        errors = np.log(np.append(power_w / chip.idle_w(clock_hz), volts / volts.min() / chip.voltage(clock_hz)))
        finite: Floats = errors[np.isfinite(errors)]
        return finite


@dataclass(frozen=True)
class _StatedIdle:
    gpu: Gpu
    weight: float = 0

    def errors(self, constants: Constants) -> Floats:
        return np.log([(self.gpu.idle_max_w or np.nan) / typical_idle_w(self.gpu.power_limit_w or np.nan, constants)])


def _idle_series(evidence: Evidence) -> list[_Series]:
    sweeps = [_IdleSweep(gpu_of(str(name)), rows) for name, rows in evidence.idle.groupby("gpu")]
    return [*sweeps, *map(_StatedIdle, evidence.idle_cards)]
