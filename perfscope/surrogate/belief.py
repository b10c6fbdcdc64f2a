"""What the measurements and the forecasters together say about every candidate."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from perfscope.surrogate.blend import Blend, fit_blend
from perfscope.surrogate.forecaster import Z90, Floats
from perfscope.surrogate.gaussian_process import GaussianProcess
from perfscope.surrogate.learner import Learner, speed
from perfscope.surrogate.panel import Advice
from perfscope.surrogate.space import Rows, Singles

LOG_COST_BOUNDS = (-200, 200)
"""A log cost is held within these before it becomes a cost, which then cannot overflow."""
_TRUST_IN_FAILURE_FORECASTS = 0.9
"""Before any measurement, the chance of failing of a candidate that every forecaster expects to fail."""
_FAILURE_SCORE_SPREAD = 0.2
"""The standard deviation of a candidate's failure score, on which 0 is working and 1 is failing."""
_LEAST_CHANCE_OF_WORKING = 0.01
_UNINFORMED_SPEED_SPREAD = 0.3
_LEAST_MEAN_OPINION = 0.05
"""Opinions are divided by their mean over the measured rows, but by no less than this."""
_FEWEST_TO_CORRELATE = 3
_PRIOR_FREEDOM = 4
"""The degrees of freedom that the prior adds to an interval's Student's t."""


class _SpeedFit(NamedTuple):
    """The regression of speeds. Speeds and opinions enter it divided by their means over the measured rows."""

    blend: Blend
    opinions: Singles
    mean_speed: np.float32


class Belief:
    """``tried`` are the rows measured, in order. ``log_cost`` is by row: NaN if not measured, infinite if it failed."""

    def __init__(self, learner: Learner, advice: Advice, tried: Rows, log_cost: Floats) -> None:
        self._learner = learner
        self.oddness = learner.space.oddness
        self.advice = advice
        self.tried = tried
        self.log_cost = log_cost
        self.worked = tried[np.isfinite(log_cost[tried])]
        self.best_log_cost = float(log_cost[self.worked].min(initial=np.inf))

    @cached_property
    def process(self) -> GaussianProcess:
        return self._learner.speed_process(self.worked, self.log_cost, self.advice)

    @cached_property
    def speeds(self) -> tuple[Singles, Singles]:
        """The mean and standard deviation of each candidate's `speed`, where the best so far has 1."""
        if not len(self.worked):
            return self._prior_speeds()
        blend, opinions, mean_speed = self._speed_fit
        mean, variance = blend.predict(opinions)
        spread = np.sqrt(variance + self._abstention_variance(blend, opinions, slice(None)))
        return mean * mean_speed, spread * mean_speed

    @cached_property
    def chance_of_working(self) -> Singles:
        """Each candidate's chance of compiling and running."""
        votes = self.advice.failure_votes
        forecast_failure = _TRUST_IN_FAILURE_FORECASTS * votes
        if len(self.worked) == len(self.tried):
            # Nothing has failed, so each failure that was forecast for a measured row was a false alarm.
            false_alarms = forecast_failure[self.tried].sum()
            return 1 - forecast_failure / np.float32(1 + 2 * false_alarms)

        failed = np.isposinf(self.log_cost).astype(np.float64)
        hit_rate = (1 + failed @ votes) / (1 + votes[self.tried].sum())
        forecast_failure = forecast_failure * np.float32(hit_rate)

        # What the forecasters got wrong is split into a rate for the whole space, and a part that neighbours share.
        process = self._learner.failure_process(self.tried, failed)
        errors = failed[process.rows] - forecast_failure[process.rows]
        base_rate = errors.sum() / (len(errors) + 2)
        loadings, _ = process.loadings()
        from_neighbours = (process.whitener @ (errors - base_rate)).astype(np.float32) @ loadings
        margin = 0.5 - forecast_failure - np.float32(base_rate) - from_neighbours
        return np.asarray(np.clip(ndtr(margin / _FAILURE_SCORE_SPREAD), _LEAST_CHANCE_OF_WORKING, 1), np.float32)

    @cached_property
    def trust_in_rules(self) -> float:
        """From 0 to 1, how sure it is that odder candidates are slower here. With no evidence it is a half."""
        oddness, places = self.oddness[self.worked], _percentile_ranks(self.log_cost[self.worked])
        if len(self.worked) < _FEWEST_TO_CORRELATE or not np.ptp(oddness) or not np.ptp(places):
            return 0.5
        correlation = np.corrcoef(oddness, places)[0, 1]
        return float(ndtr(correlation * np.sqrt(len(self.worked) - 1)))

    def weights(self) -> dict[str, float]:
        """Each forecaster's share of the forecast. What none of them explains is learned online."""
        if len(self.worked):
            blend = self._speed_fit.blend
            trust = np.maximum(blend.slopes, 0)
            online = max(1 - trust.sum(), min(blend.residual_spread, 1))
        else:
            trust = self.advice.typical_spread**-2
            online = 0.0 if self.advice.names else 1.0
        shares = np.append(trust, online) / (trust.sum() + online)
        return dict(zip([*self.advice.names, "online"], shares.tolist(), strict=True))

    def log_costs(self, rows: Rows | None = None) -> Floats:
        """The forecast and the ends of its 90% interval (3 x rows), or NaN where nothing gives a level."""
        which = slice(None) if rows is None else rows
        if not len(self.worked):
            return self._prior_log_costs(which)
        survey = self._learner.survey_process(self.worked, self.log_cost)
        opinions = self.advice.relative
        above_best = self.log_cost[survey.rows] - self.best_log_cost
        blend = fit_blend(survey, above_best, opinions[:, survey.rows], self.advice.typical_spread)
        mean, variance = blend.predict(opinions[:, which], rows)
        spread = np.sqrt(variance + self._abstention_variance(blend, opinions, which))
        half_width = spread * stdtrit(len(survey.rows) + _PRIOR_FREEDOM, 0.95)
        return self.best_log_cost + np.array([mean, mean - half_width, mean + half_width], np.float64)

    def standings(self) -> Singles:
        """Each candidate's expected place among the measured, from 0 for the best to 1."""
        survey = self._learner.survey_process(self.worked, self.log_cost)
        opinions = _percentile_ranks(self.advice.relative).astype(np.float32)
        measured = _percentile_ranks(self.log_cost[survey.rows])
        blend = fit_blend(survey, measured, opinions[:, survey.rows], self.advice.typical_spread)
        mean, _ = blend.predict(opinions)
        return mean

    @cached_property
    def _speed_fit(self) -> _SpeedFit:
        known = self.process.rows
        speeds = speed(self.log_cost[known] - self.best_log_cost)
        opinions = np.exp(-self.advice.relative)
        opinions /= np.maximum(opinions[:, known].mean(1, keepdims=True), _LEAST_MEAN_OPINION)
        blend = fit_blend(self.process, speeds / speeds.mean(), opinions[:, known], self.advice.typical_spread)
        return _SpeedFit(blend, opinions, np.float32(speeds.mean()))

    def _abstention_variance(self, blend: Blend, opinions: Singles, which: Rows | slice) -> Singles:
        """The variance that a forecaster would have explained, where it abstains."""
        variance = np.zeros(1, np.float32)
        for slope, values, has_figure in zip(blend.slopes, opinions, self.advice.has_figure, strict=True):
            if has_figure.any() and not has_figure.all():
                explained = np.float32(slope**2 * values[has_figure].var())
                variance = variance + np.where(has_figure[which], np.float32(0), explained)
        return variance

    def _prior_speeds(self) -> tuple[Singles, Singles]:
        """`speeds` before anything has worked: the forecasters' mean, weighted by their claimed precision."""
        advice, size = self.advice, len(self.log_cost)
        if not advice.names:
            return np.ones(size, np.float32), np.full(size, _UNINFORMED_SPEED_SPREAD, np.float32)
        precisions = advice.typical_spread**-2
        mean = (precisions / precisions.sum()).astype(np.float32) @ np.exp(-advice.relative)
        least_spread = np.where(advice.has_figure, advice.spread, 1.0).min(0)
        return mean / mean.max(), (least_spread * mean / mean.max()).astype(np.float32)

    def _prior_log_costs(self, which: Rows | slice) -> Floats:
        """`log_costs` before anything has worked: a mixture of the forecasters whose level holds for this GPU."""
        costs = self.advice.log_cost[self.advice.absolute][:, which]
        spreads = self.advice.spread[self.advice.absolute][:, which]
        has_figure = np.isfinite(costs)
        precisions = np.where(has_figure, spreads**-2, 0)
        costs, spreads = np.where(has_figure, costs, 0), np.where(has_figure, spreads, 0)
        with np.errstate(invalid="ignore"):
            shares = precisions / precisions.sum(0)
        mean = np.where(has_figure.any(0), (shares * costs).sum(0), np.nan)
        variance = (shares * (spreads**2 + (costs - mean) ** 2)).sum(0)
        half_width = Z90 * np.sqrt(variance)
        return np.array([mean, mean - half_width, mean + half_width])


def _percentile_ranks(values: Floats | Singles) -> Floats:
    """Along the last axis, the share of the values that are lower, with ties halved."""
    ranks = np.zeros(values.shape)
    for row_ranks, row in zip(np.atleast_2d(ranks), np.atleast_2d(values), strict=True):
        ordered = np.sort(row)
        lower, not_higher = np.searchsorted(ordered, row), np.searchsorted(ordered, row, "right")
        row_ranks[:] = (lower + not_higher) / (2 * len(row))
    return ranks
