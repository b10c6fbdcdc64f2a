"""Keeps a search's Gaussian processes up with its measurements.

Fitting a covariance is slow and adding a row is quick. So each process is rebuilt only at certain counts of
measurements, and grows in between. What it holds depends on their order, and not on when it is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.gaussian_process import GaussianProcess, fit_covariance, unfitted_covariance
from perfscope.surrogate.panel import Advice
from perfscope.surrogate.space import Rows, Space

_REBUILD_GROWTH = 1.35
"""A process is rebuilt when its measurements have grown by this factor, within the two gaps below."""
_SHORTEST_GAP, _LONGEST_GAP = 4, 48
_MOST_KNOWN = 256
"""The most rows that a process is rebuilt with."""
_MOST_FITTED = 128
"""The most rows that a covariance is fitted to."""


def speed(log_cost: Floats) -> Floats:
    """The scale on which the search works. It stretches the fast end, so the slow tail cannot dominate."""
    return np.exp(-log_cost)


@dataclass
class _GrowingProcess:
    process: GaussianProcess
    built_at: int
    """The count of measurements that it was built from."""
    seen: int
    """The count that it has taken in since the search began."""


class Learner:
    """In each method ``rows`` are the candidates measured, in order, and the other arrays cover every candidate."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._growing: dict[str, _GrowingProcess] = {}

    def speed_process(self, rows: Rows, log_cost: Floats, advice: Advice) -> GaussianProcess:
        """The process for finding the best point. Its covariance is fitted to the candidates that worked."""

        def build(early: Rows) -> GaussianProcess:
            fitted = _thinned(early, log_cost[early], _MOST_FITTED)
            speeds = speed(log_cost[fitted] - log_cost[fitted].min(initial=np.inf))
            cheap_opinions = advice.relative[:, fitted][~advice.costly].astype(np.float64)
            covariance = fit_covariance(self.space, fitted, speeds, trends=speed(cheap_opinions).T)
            return GaussianProcess(covariance, _thinned(early, log_cost[early], _MOST_KNOWN))

        return self._up_to_date("speed", rows, build)

    def survey_process(self, rows: Rows, log_cost: Floats) -> GaussianProcess:
        """The process for statements about the whole space, such as intervals. Its covariance is not fitted."""

        def build(early: Rows) -> GaussianProcess:
            return GaussianProcess(unfitted_covariance(self.space), _thinned(early, log_cost[early], _MOST_KNOWN))

        return self._up_to_date("survey", rows, build)

    def failure_process(self, rows: Rows, failed: Floats) -> GaussianProcess:
        """The process for which candidates fail. ``failed`` is 1 for those that did, and 0 for the rest."""

        def build(early: Rows) -> GaussianProcess:
            failures_first = -failed[early]
            fitted = _thinned(early, failures_first, _MOST_FITTED // 2)
            covariance = fit_covariance(self.space, fitted, failed[fitted])
            return GaussianProcess(covariance, _thinned(early, failures_first, _MOST_KNOWN))

        return self._up_to_date("failure", rows, build)

    def _up_to_date(self, name: str, rows: Rows, build: Callable[[Rows], GaussianProcess]) -> GaussianProcess:
        built_at = _last_rebuild(len(rows))
        if name not in self._growing or self._growing[name].built_at != built_at:
            # The outdated process is large, so it goes before its successor is built.
            self._growing.pop(name, None)
            self._growing[name] = _GrowingProcess(build(rows[:built_at]), built_at, seen=built_at)
        growing = self._growing[name]
        for row in rows[growing.seen :].tolist():
            growing.process.append(row)
        growing.seen = len(rows)
        return growing.process


def _last_rebuild(count: int) -> int:
    """The greatest count of measurements, up to this one, at which processes are rebuilt."""
    last = 0
    while True:
        gap = min(max(int(last * (_REBUILD_GROWTH - 1)), _SHORTEST_GAP), _LONGEST_GAP)
        if last + gap > count:
            return last
        last += gap


def _thinned(rows: Rows, costs: Floats, most: int) -> Rows:
    """At most so many rows, in their order: half are the cheapest, and half are spread over the rest."""
    if len(rows) <= most:
        return rows
    by_cost = np.argsort(costs, kind="stable")
    cheapest = by_cost[: most // 2]
    spread_out = by_cost[np.linspace(most // 2, len(rows) - 1, most - most // 2).astype(int)]
    return rows[np.sort(np.concatenate([cheapest, spread_out]))]
