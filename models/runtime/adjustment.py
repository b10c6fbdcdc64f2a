"""What a few measurements on one GPU change in a family's forecasts.

The log errors are a Gaussian process. One part of it moves the physical constants, so that a slow memory or a low power
limit carries over to every shape that it bears on. Another mixes in the patterns of the measured cards. The rest is
smooth in the kind of work. Each measurement is set against the forecast for its own timing, so that one from a hot
loop corrects the card, and leaves standing what a program adds.

The process is written out here because every calibrated forecast refits it, and forecasts must not load scikit-learn.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.constants import priors_of
from perfscope.models.runtime.doubt import COMMON, Doubt
from perfscope.models.runtime.family import Constants, column
from perfscope.models.runtime.family_model import Account, FamilyModel
from perfscope.models.runtime.host import HOST_HALF_WIDTH, HOST_PRIORS, with_host
from perfscope.models.runtime.intervals import NORMAL_90
from perfscope.models.runtime.learned import Learned
from perfscope.models.runtime.network import Singles, mean_output
from perfscope.models.runtime.residual import DEVICE

_CONSTANT_SPREAD = 0.2
"""How much a constant differs between cards, as a share of its prior spread."""
_LEVEL_SHARE, _REGIME_SHARE, _SHAPE_SHARE, _NOISE_SHARE = 0.1, 0.1, 0.4, 0.45
"""Of the variance of an uncalibrated forecast: common to all rows, to like regimes, to like shapes, and to none."""
_PATTERN_SPREAD, _GENERAL_SPREAD = 0.45, 0.4
"""How much of the measured cards' own corrections, and of the general one, a card may have more or less of."""
_REGIME_SCALE, _SHAPE_SCALE = 0.5, 0.75
"""The distances over which errors stop being alike."""
_LEAST_DEVIATION = 0.06
_OTHER_TYPE_SHARE = 0.3
"""How much of an error in one kind of arithmetic recurs in another."""
_PRIOR_ROWS = 6
"""The size of the errors is taken to be as expected, with the weight of this many measurements."""
_TAILS = 3
"""Degrees of freedom of the noise: a stray measurement must not move the rest."""
_REWEIGHTINGS, _LEAST_NOISE_FACTOR = 4, 0.8
_MOST_DEVIATIONS = 3
"""No constant moves further than this, and no error counts as larger."""
_LEAST_HOST_VARIANCE_LEFT = 0.06
_STEP = 0.1
"""In deviations of a constant, for the slope of the times."""
_EXPLAINED = 0.15
"""Where the measurements leave less than this share of the doubt, a forecast is no longer an extrapolation."""
_BLOCK_ROWS = 2048
MAX_SHAPES = 300
"""For one family. More add little, and every forecast would pay for them."""


@dataclass(frozen=True)
class _Places:
    """Rows as the process sees them."""

    regimes: Floats
    inputs: Floats
    patterns: Floats
    deviation: Floats
    """Of the log error of the uncalibrated forecast."""
    arithmetic: Floats
    """See `_arithmetic_number`."""

    @staticmethod
    def of(account: Account, chosen: slice = slice(None)) -> "_Places":
        rows = account.rows
        inputs = rows.inputs[chosen]
        arithmetic = _arithmetic_number(rows.cards.on_tensor_cores[chosen], rows.cards.element_bytes[chosen])
        return _Places(
            regimes=rows.regimes[chosen],
            inputs=inputs.astype(float),
            patterns=_patterns(rows.learned, inputs, arithmetic) if rows.learned else np.zeros((len(inputs), 0)),
            deviation=np.maximum(account.doubt.half_width[chosen] / NORMAL_90, _LEAST_DEVIATION),
            arithmetic=arithmetic,
        )

    def covariance(self, other: "_Places", level: float) -> Floats:
        regime = _closeness(self.regimes, other.regimes, _REGIME_SCALE)
        shape = _closeness(self.inputs, other.inputs, _SHAPE_SCALE * np.sqrt(max(self.inputs.shape[1], 1)))
        shares = _LEVEL_SHARE + _REGIME_SHARE * regime + _SHAPE_SHARE * shape
        same_type = np.where(self.arithmetic[:, None] == other.arithmetic, 1, _OTHER_TYPE_SHARE)
        smooth: Floats = (shares * np.outer(self.deviation, other.deviation) + level) * same_type
        return smooth + self.patterns @ other.patterns.T

    def variance(self, level: float) -> Floats:
        """Of each row's log error, with the noise."""
        shares = _LEVEL_SHARE + _REGIME_SHARE + _SHAPE_SHARE + _NOISE_SHARE
        variance: Floats = shares * self.deviation**2 + level + (self.patterns**2).sum(axis=1)
        return variance


@dataclass(frozen=True)
class Adjustment:
    model: FamilyModel
    constants: dict[str, float]
    known: _Places
    level: float
    """The variance of an offset common to all rows. A card far from its forecast must not be taken for a noisy one."""
    precision: Floats
    """The inverse of the covariance between the measurements."""
    pull: Floats
    """Each measurement's weight in what the constants leave."""
    variance_scale: float
    """How large the held-out errors are, against what the process expects."""
    host_half_width: float
    only_loops: bool
    """Whether no measurement was taken inside a program."""

    @staticmethod
    def fit(model: FamilyModel, known: Account) -> "Adjustment":
        priors, start = priors_of(model.family), model.constants
        spreads = np.array([p.spread * (1 if name in HOST_PRIORS else _CONSTANT_SPREAD) for name, p in priors.items()])
        measured = np.log(column(known.rows.ops, "time_s"))

        def constants_at(steps: Floats) -> dict[str, float]:
            """Each constant moved by so many of its deviations."""
            return {name: start[name] * factor for name, factor in zip(priors, np.exp(steps * spreads), strict=True)}

        def log_times(steps: Floats) -> Floats:
            constants = constants_at(steps)
            device_s = _device_s(model, known, constants)
            return np.log(with_host(device_s, *known.rows.timing, constants, known.host_factor))

        unmoved = log_times(np.zeros(len(priors)))
        errors = measured - unmoved
        slopes = np.column_stack([(log_times(_STEP * axis) - unmoved) / _STEP for axis in np.eye(len(priors))])
        places, level = _Places.of(known), float(np.median(errors)) ** 2
        smooth, noise = places.covariance(places, level), _NOISE_SHARE * places.deviation**2
        whole_precision, noise_factor = _discounting_strays(slopes @ slopes.T + smooth, noise, errors)

        whole_pull = whole_precision @ errors
        steps = np.clip(slopes.T @ whole_pull, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        precision = np.linalg.inv(smooth + np.diag(noise * noise_factor)).astype(float)
        # Each measurement's squared error when it is left out, in units of the variance that the process expects.
        surprise = np.minimum(whole_pull**2 / np.diag(whole_precision) * noise_factor, _MOST_DEVIATIONS**2)
        host_slopes = slopes[:, list(priors).index("launch_interval_s")]
        host_variance_left = max(1 - float(host_slopes @ whole_precision @ host_slopes), _LEAST_HOST_VARIANCE_LEFT)
        return Adjustment(
            model=model,
            constants=constants_at(steps),
            known=places,
            level=level,
            precision=precision,
            pull=precision @ (measured - log_times(steps)),
            variance_scale=float(_PRIOR_ROWS + surprise.sum()) / (_PRIOR_ROWS + len(errors)),
            host_half_width=HOST_HALF_WIDTH * host_variance_left**0.5,
            only_loops=not known.rows.cards.in_program.any(),
        )

    def apply(self, account: Account) -> Account:
        shift, variance_before, variance = np.empty((3, len(account.device_s)))
        for start in range(0, len(shift), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            places = _Places.of(account, block)
            between = places.covariance(self.known, self.level)
            shift[block] = between @ self.pull
            variance_before[block] = places.variance(self.level)
            variance[block] = variance_before[block] - ((between @ self.precision) * between).sum(axis=1)

        half_width = NORMAL_90 * np.sqrt(variance * self.variance_scale)
        if self.only_loops:
            physics = account.rows.physics
            of_program = COMMON.in_program(physics.launch_s / physics.time_s)
            half_width = np.maximum(half_width, of_program * account.rows.cards.in_program)
        is_explained = variance < _EXPLAINED * variance_before
        reasons = np.where(is_explained, np.array(None), account.doubt.reasons)
        return replace(
            account,
            device_s=_device_s(self.model, account, self.constants) * np.exp(shift),
            host_factor=account.host_factor * np.exp(shift),
            doubt=Doubt(half_width, lean=np.zeros_like(shift), reasons=reasons),
        )


def spread_over_time(rows: pd.DataFrame) -> pd.DataFrame:
    """At most `MAX_SHAPES` of the measurements, evenly from the shortest to the longest."""
    places = np.linspace(0, len(rows) - 1, min(len(rows), MAX_SHAPES)).round().astype(int)
    return rows.sort_values("time_s", kind="stable").iloc[places]


def _discounting_strays(covariance: Floats, noise: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The inverse of the covariance with the noise, and a factor on each row's noise, which is large for a stray."""
    noise_factor = np.ones(len(errors))
    for _ in range(_REWEIGHTINGS):
        precision = np.linalg.inv(covariance + np.diag(noise * noise_factor)).astype(float)
        squared_misfit = noise * (noise_factor * (precision @ errors)) ** 2
        noise_factor = np.maximum((_TAILS + squared_misfit) / (_TAILS + 1), _LEAST_NOISE_FACTOR)
    return precision, noise_factor


def _patterns(learned: Learned, inputs: Singles, arithmetic: Floats) -> Floats:
    """A column for each measured setting's own correction, where it is of the row's arithmetic, and the general one."""
    on_tensor_cores, element_bytes = np.array([known.setting.arithmetic for known in learned.summary.measured]).T
    is_alike = arithmetic[:, None] == _arithmetic_number(on_tensor_cores, element_bytes)
    device_heads = mean_output([learned.particular], inputs)[:, : len(element_bytes)] * is_alike
    device_heads *= _PATTERN_SPREAD / np.sqrt(np.maximum(is_alike.sum(axis=1, keepdims=True), 1))
    return np.column_stack([device_heads, _GENERAL_SPREAD * mean_output(learned.general, inputs)[:, DEVICE]])


def _arithmetic_number(on_tensor_cores: Floats, element_bytes: Floats) -> Floats:
    """One number for each kind of arithmetic. An element has fewer than 16 bytes."""
    return 16 * on_tensor_cores + element_bytes


def _device_s(model: FamilyModel, account: Account, constants: Constants) -> Floats:
    """The account's times with other constants in the physics, and the same residual."""
    rows = account.rows
    return account.device_s * model.family.physics(rows.ops, rows.cards, constants).time_s / rows.physics.time_s


def _closeness(first: Floats, second: Floats, scale: float) -> Floats:
    """From 1 for a pair of equal rows down to 0."""
    squared_distances = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    closeness: Floats = np.exp(-np.maximum(squared_distances, 0) / scale**2)
    return closeness
