"""From a belief to decisions: what to measure next, what may be best, what to skip and when to stop.

``tie_breaks`` is one random number from 0 to 1 for each candidate, drawn once from the search's seed.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr

from perfscope.surrogate.belief import Belief
from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.learner import speed
from perfscope.surrogate.space import Rows, Singles

Mask = NDArray[np.bool_]

NEAR = 1.05
"""A candidate within this factor of the best is as good as the best."""
_RULES_OF_THUMB_LAST = 8
"""The rules of thumb have their full weight at this many measurements, and half of it at twice as many."""
_FEWEST_TO_STOP = 4
"""No search is advised to stop until this many have worked."""
_ENOUGH_TO_MODEL = 8
"""Exploring and skipping by standing both wait until this many have worked."""
_EXPLORING_SPREAD = 4
"""Every other choice takes the model to be this many times less sure. Otherwise a second basin stays unseen."""
_SHORTLIST = 512
"""A batch is chosen from this many leaders."""
_MOST_DIVERSIFIED = _SHORTLIST // 4
"""The most measurements, in flight or in a batch, whose overlap with the shortlist is worked out."""
_SPEED_LEVELS = 25
"""The steps in which `chance_of_best` integrates over the winner's speed."""
_CHANCE_OF_SURPRISE = 0.2
"""The chance that what was learned from measurements alone says nothing of where the best is."""
_SKIPPED_WITH_FORECASTERS, _SKIPPED_WITH_RULES, _SKIPPED_WITH_NEITHER = 0.53, 0.4, 0.05
"""The share of the candidates that may be skipped by their standing after 50 measurements, by what else backs it."""
_MOST_SKIPPED = 0.8
_TELLING_WEIGHT, _TELLING_ODDNESS = 0.3, 0.7
"""Forecasters back a standing in full from this weight, and the rules of thumb from this standard deviation."""
_STANDING_PER_ODDNESS = 0.2
_UNLIKELY = 0.05
_BETTER_ONES_LEFT = 0.01
"""The expected number of clearly better candidates at which to stop. It is low because the model is overconfident."""
_GAIN, _PATIENCE = 1.02, 1.5
"""After a gain by this factor, a search goes on to at least this many times the measurements that it had made."""
_EXTRA_PATIENCE, _HEAD_START = 3, 5
"""Measurements that are added, so that a gain in the first few does not end a search at once."""


def acquisition(belief: Belief, tie_breaks: Floats) -> Singles:
    """How much each candidate is worth measuring: its expected improvement, once there is something to improve on."""
    if not len(belief.worked):
        return _first_choices(belief, tie_breaks) * belief.chance_of_working
    mean, spread = belief.speeds
    if len(belief.worked) >= _ENOUGH_TO_MODEL and len(belief.tried) % 2 == 0:
        spread = spread * np.float32(_EXPLORING_SPREAD)
    # Where all have failed, costs stay unknown and so look promising. The chance of working has to outweigh that.
    return _expected_improvement(mean, spread) * belief.chance_of_working**4 * _usualness(belief)


def _first_choices(belief: Belief, tie_breaks: Floats) -> Singles:
    """The forecasters' favourites, or with no forecaster any of the more usual candidates."""
    if not belief.advice.names:
        return np.exp(tie_breaks - 1 - belief.oddness).astype(np.float32)
    mean, _ = belief.speeds
    has_figure = belief.advice.has_figure.any(0)
    return np.where(has_figure, mean, mean * np.float32(1 / NEAR))


def _usualness(belief: Belief) -> Singles:
    """A factor up to 1 from the rules of thumb. It fades with measurements, the faster if they contradict it.

    This is the weighting of piBO (Hvarfner et al., arXiv 2204.11051).
    """
    weight = belief.trust_in_rules * belief.weights()["online"] * _RULES_OF_THUMB_LAST / len(belief.tried)
    usualness: Singles = np.exp(np.float32(-weight) * belief.oddness)
    return usualness


def next_batch(
    belief: Belief, worth: Singles, free: Mask, in_flight: Sequence[int], count: int, tie_breaks: Floats
) -> list[int]:
    """The next ``count`` free rows to measure, given each row's `acquisition` as ``worth``."""
    overlap_matters = bool(in_flight) or count > 1
    rows = leaders(worth, free, max(_SHORTLIST, 2 * count) if overlap_matters else 1, tie_breaks)
    if len(rows) <= 1:
        return list(rows.tolist())
    picks = _diverse_picks(belief, worth, rows[:_SHORTLIST], in_flight[-_MOST_DIVERSIFIED:], count)
    next_best = np.delete(rows, picks)[: count - len(picks)]
    return [*rows[picks].tolist(), *next_best.tolist()]


def _diverse_picks(belief: Belief, worth: Singles, shortlist: Rows, in_flight: Sequence[int], count: int) -> list[int]:
    """Positions in the shortlist. Each row is marked down for what pending measurements will reveal about it."""
    rows = np.concatenate([shortlist, np.array(in_flight, np.intp)])
    loadings, _ = belief.process.loadings(rows)
    covariance = belief.process.covariance.among(rows) - loadings.T @ loadings
    initial_variance = covariance.diagonal().copy()

    def assume_measured(position: int) -> None:
        shared = covariance[position]
        covariance[:] -= np.outer(shared, shared / max(shared[position], 1e-6))

    for position in range(len(shortlist), len(rows)):
        assume_measured(position)
    # The tiny addition lets the variance decide among rows that are worth nothing.
    full_worth = worth[shortlist].astype(np.float64) + 1e-300
    picks: list[int] = []
    for _ in range(min(count, len(shortlist), _MOST_DIVERSIFIED)):
        variance_left = np.clip(covariance.diagonal() / initial_variance, 1e-6, 1)[: len(shortlist)]
        worth_left = full_worth * np.sqrt(variance_left)
        worth_left[picks] = -np.inf
        picks.append(int(worth_left.argmax()))
        assume_measured(picks[-1])
    return picks


def leaders(worth: Singles, free: Mask, count: int, tie_breaks: Floats) -> Rows:
    """The ``count`` free rows that are worth most, best first."""
    rows = np.flatnonzero(free)
    if len(rows) > count:
        values = worth[rows]
        cutoff = values.max() if count == 1 else np.partition(values, -count)[-count]
        rows = rows[values >= cutoff]
    return rows[np.lexsort((-tie_breaks[rows], -worth[rows]))][:count]


def chance_below(belief: Belief, factor: float) -> Singles:
    """Each unmeasured candidate's chance of working, at a cost under ``factor`` times the best so far."""
    mean, spread = belief.speeds
    needed_speed = np.float32(speed(np.log(np.array(factor))))
    chance: Singles = ndtr((mean - needed_speed) / spread) * belief.chance_of_working
    return chance


def chance_of_best(belief: Belief, unmeasured: Mask) -> Floats:
    """Each candidate's chance of being the best of all. They sum to 1, unless nothing can run."""
    by_lot = np.where(unmeasured, belief.chance_of_working, 0).astype(np.float64)
    by_lot /= (by_lot.sum() + len(belief.worked)) or 1
    if not len(belief.worked):
        return _chances_by_forecasts(belief, unmeasured, by_lot)
    surprise = _CHANCE_OF_SURPRISE * belief.weights()["online"]
    chances: Floats = surprise * by_lot
    if unmeasured.any():
        chances[unmeasured] += (1 - surprise) * _chances_of_new_best(belief, unmeasured)
    best_so_far = belief.worked[belief.log_cost[belief.worked] == belief.best_log_cost]
    chances[best_so_far] = max(1 - chances.sum(), 1e-9) / len(best_so_far)
    chances /= chances.sum()
    return chances


def _chances_by_forecasts(belief: Belief, unmeasured: Mask, by_lot: Floats) -> Floats:
    """`chance_of_best` before anything has worked. One that no forecaster could judge has only its chance by lot."""
    is_judged = unmeasured & belief.advice.has_figure.any(0)
    chances = by_lot.copy()
    if is_judged.any():
        wins = _chances_of_new_best(belief, is_judged)
        chances[is_judged] = by_lot[is_judged].sum() * wins / wins.sum()
    return chances


def _chances_of_new_best(belief: Belief, unmeasured: Mask) -> Floats:
    """For each unmeasured candidate, its chance of beating all others, if their speeds are independent.

    A level is lowered step by step to the best speed so far. The winner is the first candidate to be found above it.
    """
    mean, spread, works = (
        values[unmeasured].astype(np.float64) for values in (*belief.speeds, belief.chance_of_working)
    )
    lowest = 1.0 if len(belief.worked) else (mean - 2 * spread).max()
    highest = max((mean + 5 * spread).max(), lowest + 1e-6)
    levels = lowest + (highest - lowest) * np.linspace(0, 1, _SPEED_LEVELS) ** 1.5

    wins = np.zeros(len(mean))
    above_last_level = np.zeros(len(mean))
    no_winner_yet = 1.0
    for level in levels[::-1]:
        above_level = np.minimum(np.exp(log_ndtr((mean - level) / spread)) * works, 1 - 1e-9)
        hazards = np.maximum(np.log1p(-above_last_level) - np.log1p(-above_level), 0)
        total_hazard = hazards.sum()
        if total_hazard > 0:
            winner_in_this_step = -np.expm1(-total_hazard)
            wins += hazards / total_hazard * no_winner_yet * winner_in_this_step
        above_last_level = above_level
        no_winner_yet *= np.exp(-total_hazard)
    return wins


def skippable(belief: Belief, unmeasured: Mask, log_costs: Floats) -> Mask:
    """Which candidates have next to no chance of being as good as the best. ``log_costs`` are the belief's."""
    skip = _ruled_out_by_interval(belief, unmeasured, log_costs)
    if len(belief.worked) >= _ENOUGH_TO_MODEL and unmeasured.any():
        # A model's chances cannot be trusted far from its measurements, so only the worst-placed share may go.
        online_weight = belief.weights()["online"]
        # The rules of thumb count only as far as this search's measurements bear them out.
        oddness = max(2 * belief.trust_in_rules - 1, 0) * belief.oddness
        standings = belief.standings() + _STANDING_PER_ODDNESS * online_weight * oddness
        share = _skippable_share(len(belief.tried), 1 - online_weight, float(oddness[unmeasured].std()))
        badly_placed = standings > np.quantile(standings[unmeasured], 1 - share)
        skip |= badly_placed & (chance_below(belief, NEAR) < _UNLIKELY)
    return skip


def _skippable_share(measurements: int, forecasters_weight: float, oddness_spread: float) -> float:
    """The best often lies next to a very slow candidate, so measurements alone can rule out very few."""
    share_at_50 = max(
        _SKIPPED_WITH_FORECASTERS * min(forecasters_weight / _TELLING_WEIGHT, 1),
        _SKIPPED_WITH_RULES * min(oddness_spread / _TELLING_ODDNESS, 1),
        _SKIPPED_WITH_NEITHER,
    )
    return min(share_at_50 * math.sqrt(measurements / 50), _MOST_SKIPPED)


def _ruled_out_by_interval(belief: Belief, unmeasured: Mask, log_costs: Floats) -> Mask:
    """Those whose whole interval is clearly behind the best measured candidate, or behind the best forecast one."""
    forecast, _, high = log_costs
    half_width = high - forecast
    # An interval counts by itself only where a forecaster has a figure for this GPU.
    has_level = belief.advice.has_figure[belief.advice.absolute].any(0)

    def clearly_behind(log_cost: float, its_half_width: float) -> Mask:
        behind: Mask = forecast - np.hypot(half_width, its_half_width) > log_cost + np.log(NEAR)
        return has_level & behind

    ruled_out = clearly_behind(belief.best_log_cost, 0)
    may_lead = has_level & unmeasured & (belief.chance_of_working > 0.5)
    if may_lead.any():
        leader = np.where(may_lead, forecast, np.inf).argmin()
        ruled_out |= clearly_behind(forecast[leader], half_width[leader])
    return ruled_out


def finished(belief: Belief, unmeasured: Mask) -> bool:
    """Whether the best so far is probably within `NEAR` of the best of all."""
    if not unmeasured.any():
        return True
    last_gain = _measurements_until_last_gain(belief)
    if len(belief.worked) < _FEWEST_TO_STOP or len(belief.tried) < _PATIENCE * last_gain + _EXTRA_PATIENCE:
        return False
    # The longer a search has gone without a gain, the less the model's remaining hopes count.
    drought = len(belief.tried) / (last_gain + _HEAD_START)
    clearly_better_ones = chance_below(belief, 1 / NEAR)[unmeasured].sum()
    return bool(clearly_better_ones < _BETTER_ONES_LEFT * drought)


def _measurements_until_last_gain(belief: Belief) -> int:
    last_gain, to_beat = 0, np.inf
    for count, log_cost in enumerate(belief.log_cost[belief.tried].tolist(), 1):
        if log_cost < to_beat:
            last_gain, to_beat = count, log_cost - np.log(_GAIN)
    return last_gain


def _expected_improvement(mean: Singles, spread: Singles) -> Singles:
    """Of a normally distributed speed over 1, which is the best so far."""
    z = np.maximum((mean - np.float32(1)) / spread, -12)
    normal_density = np.exp(-z * z / 2) * np.float32(0.3989423)
    # Far below the best the exact formula is lost in rounding. This approximation keeps the order there.
    improvement: Singles = normal_density / (1 + z * z + np.abs(z)) * spread
    near = np.flatnonzero(z > -3)
    improvement[near] = (normal_density[near] + z[near] * ndtr(z[near])) * spread[near]
    return improvement
