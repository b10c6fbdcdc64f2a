"""Power and energy of ops, as the card ships or at a locked clock or another power limit."""

import numpy as np
import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.models.power.constants import PowerModel
from perfscope.models.power.limiter import Limiter, Mix, nearest_clock_hz
from perfscope.models.power.load import Load, overboost
from perfscope.models.power.usage import Usage, position
from perfscope.models.runtime.cards import Floats, Mask

COLUMNS = ("power_w", "power_low_w", "power_high_w", "energy_j", "energy_low_j", "energy_high_j", "clock_hz")

_HELD_LOW, _HELD_HIGH = 0.9, 1.02
"""What sensors read, as shares of the limit, on a card that is held back."""
TIME_DOUBT, _POWER_DOUBT = 0.4, 0.1
"""What the margins of log time and log power gain for each unit by which a setting moves the log of the clock."""
_LIMIT_DOUBT = 1.12
"""How far a card may be from where the model puts it on its curve of power against clock."""
_NEAR = 0.15
"""The relative difference in specifications over which what was measured on one card stops holding for another."""
_UNFAMILIAR_DOUBT = 0.2
_UNDESCRIBED_DOUBT = 0.35
"""For a kernel known only by its FLOPs and bytes, which may do much else besides."""


def forecast_power(
    ops: pd.DataFrame,
    times: pd.DataFrame,
    gpu: Gpu,
    *,
    clock_hz: float | None = None,
    power_limit_w: float | None = None,
    model: PowerModel | None = None,
    mix: Mix | None = None,
) -> pd.DataFrame:
    """``times``, from `forecast_times`, rescaled for the setting and with `COLUMNS` added.

    A locked clock still gives way to the power limit, which acts on the ``mix``, or without one on each op alone.
    Power and energy are NaN if the card states no limit.
    """
    if ops.empty:
        return times.assign(**dict.fromkeys(COLUMNS, np.nan))
    model = model or PowerModel.installed()
    usage, is_as_shipped = Usage.of(ops, times, gpu), clock_hz is None and power_limit_w is None
    if mix and is_as_shipped and not mix.is_program:
        mix = None
    limiter = Limiter.of(ops, usage, model.constants, mix)
    load, limit_w = limiter.load, power_limit_w or limiter.own_limit_w
    wanted_hz = nearest_clock_hz(clock_hz or usage.boost_hz, usage.boost_hz)
    settled_hz = limiter.shipped_hz if is_as_shipped else limiter.settled_hz(wanted_hz, limit_w)

    clock_shift = np.abs(np.log(settled_hz / limiter.shipped_hz))
    time_doubt = TIME_DOUBT * clock_shift
    if power_limit_w not in (None, gpu.power_limit_w):
        time_doubt = np.hypot(time_doubt, _limit_doubt(limiter, settled_hz, wanted_hz, limit_w))
    result = times if settled_hz is load.default_hz else _rescaled(times, load, settled_hz, time_doubt)

    power_w = load.power_w(settled_hz) if gpu.power_limit_w else np.full(len(ops), np.nan)
    limited_w = power_w
    if limiter.shares_clock.any():
        limited_w = np.where(limiter.shares_clock, limiter.mean_w(settled_hz), power_w)
    doubt = np.hypot(_UNDESCRIBED_DOUBT * ops["op"].isin(["kernel"]).to_numpy(), _POWER_DOUBT * clock_shift)
    low_w, high_w = _unlimited_ends(usage, load, model, wanted_hz, doubt)
    # An op can draw more only in step with what the limit acts on, until that reaches the limit.
    at_limit_w = power_w * np.fmax(limit_w / limited_w, 1)
    low_w = np.minimum(np.minimum(low_w, _HELD_LOW * at_limit_w), power_w)
    high_w = np.maximum(np.minimum(high_w, _HELD_HIGH * at_limit_w), power_w)

    columns = (power_w, low_w, high_w, *_energies_j(result, power_w, low_w, high_w), settled_hz)
    result = result.assign(**dict(zip(COLUMNS, columns, strict=True)))
    is_over = (limited_w > limit_w) & (power_w > 0)
    result = _flagged(result, is_over, "the card draws more than this power limit even at its lowest clock")
    out_of_range = clock_hz is not None and clock_hz != wanted_hz
    return _flagged(result, np.full(len(ops), out_of_range), f"its nearest clock is about {wanted_hz / 1e6:.0f} MHz")


def _limit_doubt(limiter: Limiter, settled_hz: Floats, wanted_hz: float, limit_w: float) -> Floats:
    """How much the log of each time would grow if the card were hotter than the model has it."""
    if np.isnan(limiter.own_limit_w):
        return np.full_like(settled_hz, np.nan)
    tighter_hz = limiter.settled_hz(wanted_hz, limit_w / _LIMIT_DOUBT)
    return np.log(limiter.load.time_s(tighter_hz) / limiter.load.time_s(settled_hz))


def _unlimited_ends(
    usage: Usage, load: Load, model: PowerModel, wanted_hz: float, other_doubt: Floats
) -> tuple[Floats, Floats]:
    """The interval of what each op would draw with no limit, so that work far over the limit stays near it."""
    idle_w = load.chip.idle_w(np.array([wanted_hz]))
    unlimited_w = idle_w + load.activity_w(np.array([wanted_hz])) * load.excess
    idle_share = idle_w / unlimited_w
    distances = [np.linalg.norm(np.subtract(position(usage.gpu), near)) for near in model.near_positions]
    nearness = usage.eager * np.nan_to_num(np.exp(-np.square(distances) / _NEAR**2)).max(initial=0)
    doubts = (
        np.log(model.margin) + nearness * np.log(model.near_margin / model.margin),
        np.log(model.idle_margin) * idle_share * (usage.gpu.idle_max_w is None),
        np.log(overboost(usage, load.chip)) * (1 - idle_share) / 2,
        _UNFAMILIAR_DOUBT * usage.unfamiliar,
        other_doubt,
    )
    margin = np.exp(np.sqrt(sum(np.square(doubt) for doubt in doubts)))
    return unlimited_w / margin, unlimited_w * margin


def _energies_j(times: pd.DataFrame, power_w: Floats, low_w: Floats, high_w: Floats) -> tuple[Floats, Floats, Floats]:
    """The energy and its two ends. Errors of time and of power are taken as independent."""
    time_s = times["time_s"].to_numpy()

    def margin(time_end: str, end_w: Floats) -> Floats:
        of_time, of_power = np.log(times[time_end].to_numpy() / time_s), np.log(end_w / power_w)
        factor: Floats = np.exp(np.sqrt(np.square(of_time) + np.square(of_power)))
        return factor

    energy_j = power_w * time_s
    return energy_j, energy_j / margin("time_low_s", low_w), energy_j * margin("time_high_s", high_w)


def _rescaled(times: pd.DataFrame, load: Load, clock_hz: Floats, doubt: Floats) -> pd.DataFrame:
    """The times at these clocks. ``doubt`` widens the margin of log time, and is NaN where the effect is unknown."""
    known = np.where(np.isnan(doubt), np.nan, 1)
    # Only a clock above the boost clock can beat the time that is otherwise the least.
    least_s = times.get("least_s", 0.0) * np.minimum(load.chip.boost_hz / clock_hz, 1)
    time_s = np.maximum(times["time_s"] * known * load.time_s(clock_hz) / load.time_s(load.default_hz), least_s)
    device_s = times["device_time_s"] * known * load.device_s(clock_hz) / load.device_s(load.default_hz)

    def margin(end: str) -> Floats:
        factor: Floats = np.exp(np.hypot(np.log(times[end] / times["time_s"]).to_numpy(), doubt))
        return factor

    return times.assign(
        time_s=time_s,
        time_low_s=np.maximum(time_s / margin("time_low_s"), least_s),
        time_high_s=time_s * margin("time_high_s"),
        device_time_s=np.maximum(device_s, least_s),
    )


def _flagged(result: pd.DataFrame, rows: Mask, why: str) -> pd.DataFrame:
    if not rows.any():
        return result
    reasons = pd.Series(np.where(rows, why, result["extrapolation"].to_numpy(object)), result.index, dtype=object)
    return result.assign(extrapolation=reasons, extrapolated=result["extrapolated"] | rows)
