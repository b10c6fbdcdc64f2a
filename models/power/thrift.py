"""The setting at which a list of ops uses the least energy."""

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.models.power.constants import PowerModel
from perfscope.models.power.forecast import forecast_power
from perfscope.models.power.limiter import Limiter, Mix
from perfscope.models.power.load import HELD_SHARE, overlapped
from perfscope.models.power.totals import list_totals
from perfscope.models.power.usage import Usage

_CLOCK_STEP_HZ = 15e6
"""The step in which NVIDIA's cards offer clocks."""
_LOWEST_SHARE = 0.3
_NEGLIGIBLE = 0.005
"""Of the clocks whose energy is within this share of the least, the fastest is chosen."""


class Thrift(msgspec.Struct, frozen=True, kw_only=True):
    clock_hz: float
    power_limit_w: float
    """The limit under which the list as a whole settles near that clock."""
    time_s: Estimate
    energy_j: Estimate
    energy_saving: float
    slowdown: float
    """Both are fractions of the figure for the card as it ships."""


def least_energy(
    ops: pd.DataFrame, times: pd.DataFrame, counts: npt.ArrayLike, gpu: Gpu, *, model: PowerModel | None = None
) -> Thrift | None:
    """The best locked clock for ``counts`` executions of each op. ``None`` if nothing runs or power is unknown."""
    executions = np.asarray(counts, float)
    run = executions > 0
    if gpu.power_limit_w is None or not run.any():
        return None
    ops, times, executions, model = ops[run], times[run], executions[run], model or PowerModel.installed()
    mix = Mix(executions)
    limiter = Limiter.of(ops, Usage.of(ops, times, gpu), model.constants, mix)
    load = limiter.load

    def spent(lock_hz: float) -> tuple[float, float]:
        """The list's time and energy. A lock leaves no op a higher clock than it has as the card ships."""
        clock_hz = np.minimum(load.default_hz, lock_hz)
        spent_s = executions * load.time_s(clock_hz)
        wall_s = float(overlapped(spent_s.sum(), limiter.launching_s))
        waiting_j = (wall_s - spent_s.sum()) * load.chip.idle_w(clock_hz.max(keepdims=True)).item()
        return wall_s, float(spent_s @ load.power_w(clock_hz) + waiting_j)

    top_hz = load.chip.boost_hz
    steps = np.arange(top_hz // _CLOCK_STEP_HZ, _LOWEST_SHARE * top_hz / _CLOCK_STEP_HZ, -1)
    locks_hz = [top_hz, *(steps * _CLOCK_STEP_HZ).tolist()]
    walls_s, energies_j = np.array([spent(lock_hz) for lock_hz in locks_hz]).T
    if np.isnan(energies_j).any():
        return None
    best = int(np.argmax(energies_j <= (1 + _NEGLIGIBLE) * energies_j.min()))
    each = forecast_power(ops, times, gpu, clock_hz=locks_hz[best], model=model, mix=mix)
    idle_w = load.chip.idle_w(np.array([locks_hz[best]])).item()
    totals = list_totals(each.assign(count=executions), np.arange(len(each)), limiter.launching_s, idle_w)
    assert totals.time_s and totals.energy_j
    return Thrift(
        clock_hz=min(locks_hz[best], float(load.default_hz.max())),
        power_limit_w=min(float(energies_j[best] / walls_s[best]) / HELD_SHARE, gpu.power_limit_w),
        time_s=totals.time_s,
        energy_j=totals.energy_j,
        energy_saving=max(1 - float(energies_j[best] / energies_j[0]), 0.0),
        slowdown=max(float(walls_s[best] / walls_s[0]) - 1, 0.0),
    )
