"""The clock that the power limit leaves to ops that take turns on a card.

A limiter acts on the mean power of many kernels. So a mix of hot and cool ops shares one clock, at which the hot ones
draw more than the limit and run faster than in a loop of their own, and the cool ones run slower than alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perfscope.models.power.constants import Constants
from perfscope.models.power.load import HELD_SHARE, ROUNDING, Load, highest_within, overlapped
from perfscope.models.power.usage import Usage
from perfscope.models.runtime.cards import Floats, Mask

SLOWEST_SHARE, FASTEST_SHARE = 0.12, 1.35
"""The range of clocks that cards accept, as shares of the boost clock."""
_WON_BACK = 0.5
"""How much of the clock that a hot op loses in a loop it can win back among cool ones, as an exponent. It is a
judgement: products in the development traces gain almost nothing, and NeuSight's models on a T4 fit best with all."""


@dataclass(frozen=True)
class Mix:
    """How often each op of a table runs."""

    counts: Floats
    is_program: bool = False
    """The ops of a list may have nothing to do with each other, so they share a clock only under a lowered limit."""


@dataclass(frozen=True)
class Limiter:
    load: Load
    own_limit_w: float
    """NaN if the card states none."""
    counts: Floats
    """The executions of each op that the limiter averages over."""
    shares_clock: Mask
    """The other ops are each held to the limit by themselves."""
    top_hz: Floats
    """The highest clock that each op may get on the card as it ships."""
    launching_s: float
    """The host's time for all the launches."""

    @staticmethod
    def of(ops: pd.DataFrame, usage: Usage, constants: Constants, mix: Mix | None) -> "Limiter":
        """Without a ``mix``, each op runs over and over."""
        load, own_limit_w = Load.of(usage, constants), usage.gpu.power_limit_w or np.nan
        if mix is None:
            return Limiter(load, own_limit_w, np.zeros(len(ops)), np.zeros(len(ops), bool), load.default_hz, 0.0)
        in_loop = ops["timing"].isin(["loop"]).to_numpy()
        # Transfers come in set-up or go on beside the kernels, so they leave those no time to cool.
        counts = np.where(in_loop | usage.on_link, 0.0, mix.counts)
        top_hz = load.default_hz
        if mix.is_program:
            # An op can win back only a clock that both its forecast time and its power say that it lost.
            top_hz = top_hz * (usage.boost_hz / np.maximum(usage.sustained_hz, load.default_hz)) ** _WON_BACK
        launching_s = launching_time_s(mix.counts, usage.eager, constants)
        return Limiter(load, own_limit_w, counts, ~in_loop & counts.any(), top_hz, launching_s)

    @cached_property
    def shipped_hz(self) -> Floats:
        """Each op's clock on the card as it ships."""
        if self.top_hz is self.load.default_hz:
            return self.top_hz
        return np.where(self.shares_clock, self._shared_hz(self.own_limit_w, self.top_hz), self.load.default_hz)

    def settled_hz(self, lock_hz: float, limit_w: float) -> Floats:
        """Each op's clock when the card is asked for ``lock_hz`` within ``limit_w``."""
        load, boost_hz = self.load, self.load.chip.boost_hz
        is_held_as_shipped = (self.top_hz < boost_hz) & (limit_w <= self.own_limit_w)
        clock_hz = self._shared_hz(limit_w, np.where(is_held_as_shipped, np.minimum(self.top_hz, lock_hz), lock_hz))
        alone = np.flatnonzero(~self.shares_clock)
        clock_hz[alone] = load.take(alone).fastest_within(HELD_SHARE * limit_w, SLOWEST_SHARE * boost_hz, lock_hz)
        return clock_hz

    def mean_w(self, clock_hz: Floats) -> float:
        """The mean power of the ops that share a clock, with any wait for the host at idle power."""
        spent_s = self.counts * self.load.time_s(clock_hz)
        idle_w = np.average(self.load.chip.idle_w(clock_hz), weights=spent_s)
        activity_j = spent_s @ self.load.activity_w(clock_hz)
        return float(idle_w + activity_j / overlapped(spent_s.sum(), self.launching_s))

    def _shared_hz(self, limit_w: float, highest_hz: Floats) -> Floats:
        """The highest clock at which the mean power is within the limit, but for no op above its ``highest_hz``."""
        held_w = HELD_SHARE * limit_w
        if not (self.shares_clock.any() and self.mean_w(highest_hz) > held_w * (1 + ROUNDING)):
            return highest_hz.copy()

        def mean_at(shared_hz: Floats) -> Floats:
            return np.array([self.mean_w(np.minimum(highest_hz, shared_hz))])

        slowest_hz = np.array([SLOWEST_SHARE * self.load.chip.boost_hz])
        return np.minimum(highest_hz, highest_within(mean_at, held_w, slowest_hz, highest_hz.max(keepdims=True)))


def launching_time_s(counts: Floats, eager: Mask, constants: Constants) -> float:
    """How long a model's Python takes to launch these eager ops. One op over and over is a bare loop, and takes none.

    Launches are queued, so this holds the GPU up only if it is about as long as all the ops together.
    """
    launched = counts[eager & (counts > 0)]
    return float(launched.sum() * constants.eager_interval_s) if len(launched) > 1 else 0.0


def nearest_clock_hz(clock_hz: float, boost_hz: float) -> float:
    """Of those that a card with this boost clock accepts."""
    return min(max(clock_hz, SLOWEST_SHARE * boost_hz), FASTEST_SHARE * boost_hz)
