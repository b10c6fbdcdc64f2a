"""Fitting the power model: least squares around the priors, and intervals from cards that the fit did not see."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from scipy.optimize import least_squares

from perfscope.models.power.constants import Constants, PowerModel
from perfscope.models.power.evidence import Evidence
from perfscope.models.power.series import (
    LoadedRuns,
    Series,
    StatedIdle,
    host_interval_s,
    idle_series,
    network_series,
    single_op_series,
)
from perfscope.models.power.usage import position
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.cards import Floats

_PRIOR_SPREAD, _HELD_SPREAD = 0.3, 0.03
"""The standard deviations of the constants' logarithms before fitting."""
_HELD = ("graphics_knee_factor", "per_width", "per_process", "busy_per_useful", "eager_interval_s")
"""Three cards say little of how cards differ, networks little of single ops, and power little of the host's pace."""
_SHARED_SPREAD = 0.08
"""Of the log error that all measurements of a series share: two boards of one model differ by about this much."""
_LEAST_MARGIN = 1.3
"""The networks are all one laboratory's. ML.ENERGY's servers draw up to this much more than their ops are forecast to,
and the values in a tensor, which no op states, move its power nearly as far."""


def fit_power(runtime: RuntimeModel, evidence: Evidence | None = None) -> PowerModel:
    """Fits to ``evidence``, by default all that is stored. ``runtime`` gives the times of the networks' ops."""
    evidence = evidence or Evidence.load()
    priors = Constants(eager_interval_s=host_interval_s(evidence) or Constants().eager_interval_s)
    networks, idle = network_series(evidence, runtime), idle_series(evidence)
    loaded = [*networks, *single_op_series(evidence, runtime)]
    constants = _fit([*loaded, *idle], priors)

    margin = _LEAST_MARGIN
    if held_out := list(_errors_on_unseen_cards(loaded, idle, priors)):
        # A handful of cards understates how far the next one may be, as any small sample does.
        margin = round(max(_margin(held_out) ** np.sqrt(1 + 1 / len(held_out)), margin), 3)
    # These errors are not held out, so the worst series sets the margin, not the average one.
    near_margin = max((_margin([runs.errors(constants)]) for runs in networks if runs.time_s is None), default=margin)
    return PowerModel(
        constants=constants,
        margin=float(margin),
        near_margin=float(min(near_margin, margin)),
        near_positions=tuple({runs.gpu.id: position(runs.gpu) for runs in networks}.values()),
        idle_margin=_margin([StatedIdle(card).errors(constants) for card in evidence.idle_cards]),
    )


def _errors_on_unseen_cards(
    loaded: Sequence[LoadedRuns], idle: Sequence[Series], priors: Constants
) -> Iterator[Floats]:
    """For each card that was measured under load, the errors of its forecasts from a fit that left it out."""
    from sklearn.model_selection import LeaveOneGroupOut

    cards = [runs.gpu.id for runs in loaded]
    if len(set(cards)) < 2:
        return
    for kept, left_out in LeaveOneGroupOut().split(cards, groups=cards):
        others_idle = [series for series in idle if series.gpu.id != cards[left_out[0]]]
        constants = _fit([*(loaded[n] for n in kept), *others_idle], priors)
        yield np.concatenate([loaded[n].unseen().errors(constants) for n in left_out if loaded[n].time_s is None])


def _margin(groups: Sequence[Floats]) -> float:
    """The factor within which 90% of the log errors lie, either way, with each group counting once."""
    weights = np.concatenate([np.full(len(errors), 1 / len(errors)) for errors in groups])
    size = np.quantile(np.abs(np.concatenate(groups)), 0.9, weights=weights, method="inverted_cdf")
    return round(float(np.exp(size)), 3)


def _fit(series: Sequence[Series], priors: Constants) -> Constants:
    """The unknowns are each constant's ``steps`` from its prior, in standard deviations of its logarithm."""
    start = msgspec.structs.asdict(priors)
    spreads = np.array([_HELD_SPREAD if name in _HELD else _PRIOR_SPREAD for name in start])

    def constants_at(steps: Floats) -> Constants:
        values = np.array(list(start.values())) * np.exp(steps * spreads)
        return Constants(**dict(zip(start, values.tolist(), strict=True)))

    def misfit(steps: Floats) -> Floats:
        tried = constants_at(steps)
        return np.concatenate([steps, *(_weighed(one.errors(tried), one.weight) for one in series)])

    best = constants_at(least_squares(misfit, np.zeros(len(start)), ftol=1e-3, max_nfev=12).x)
    return Constants(**{name: float(f"{value:.4g}") for name, value in msgspec.structs.asdict(best).items()})


def _weighed(errors: Floats, weight: float) -> Floats:
    """A series' errors as its spread about their mean, and then that mean."""
    shared = errors.mean()
    return np.append((errors - shared) * weight / np.sqrt(len(errors)), shared / _SHARED_SPREAD)
