"""What a few measurements on one GPU change in a family's forecasts.

The log errors are a Gaussian process. One part of it moves the physical constants, so that a slow memory or a low power
limit carries over to every shape that it bears on. Another mixes in the patterns of the measured cards. The rest is
smooth in the kind of work.
"""

from dataclasses import dataclass, replace

import numpy as np

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.constants import priors_of
from perfscope.models.runtime.family import column
from perfscope.models.runtime.family_model import Account, FamilyModel
from perfscope.models.runtime.host import HOST_HALF_WIDTH, HOST_PRIORS, with_host
from perfscope.models.runtime.intervals import NORMAL_90
from perfscope.models.runtime.network import mean_output

_CONSTANT_SPREAD = 0.2
"""How much a constant differs between cards, as a share of its prior spread."""
_LEVEL_SHARE, _REGIME_SHARE, _SHAPE_SHARE, _NOISE_SHARE = 0.1, 0.1, 0.4, 0.45
"""Of the variance of an uncalibrated forecast."""
_PATTERN_SPREAD, _GENERAL_SPREAD = 0.45, 0.4
_REGIME_SCALE, _SHAPE_SCALE = 0.5, 0.75
_LEAST_DEVIATION = 0.06
_OTHER_TYPE_SHARE = 0.3
_PRIOR_ROWS = 6
_TAILS = 3
"""Degrees of freedom of the noise: a stray measurement must not move the rest."""
_STEP = 0.1
_EXPLAINED = 0.15
"""Where the measurements leave less than this share of the doubt, a forecast is no longer an extrapolation."""


@dataclass(frozen=True)
class _Places:
    """Rows as the process sees them."""

    regimes: Floats
    inputs: Floats
    patterns: Floats
    deviation: Floats
    arithmetic: Floats

    @staticmethod
    def of(model: FamilyModel, account: Account, rows: slice = slice(None)) -> "_Places":
        inputs, cards = account.inputs[rows], account.cards.take(rows)
        arithmetic, patterns = cards.element_bytes + 16 * cards.on_tensor_cores, np.zeros((len(inputs), 0))
        if (learned := model.learned) and inputs.shape[1]:
            kinds = np.array([known.setting.arithmetic for known in learned.summary.measured]) @ [16, 1]
            alike = arithmetic[:, None] == kinds
            heads = mean_output([learned.particular], inputs)[:, : len(kinds)] * alike
            heads *= _PATTERN_SPREAD / np.sqrt(np.maximum(alike.sum(axis=1, keepdims=True), 1))
            patterns = np.column_stack([heads, _GENERAL_SPREAD * mean_output(learned.general, inputs)[:, 0]])
        deviation = np.maximum(account.half_width[rows] / NORMAL_90, _LEAST_DEVIATION)
        return _Places(account.regimes[rows], inputs.astype(float), patterns, deviation, arithmetic)

    def covariance(self, other: "_Places", level: float) -> Floats:
        regime = _closeness(self.regimes, other.regimes, _REGIME_SCALE)
        shape = _closeness(self.inputs, other.inputs, _SHAPE_SCALE * np.sqrt(max(self.inputs.shape[1], 1)))
        shares = _LEVEL_SHARE + _REGIME_SHARE * regime + _SHAPE_SHARE * shape
        same_type = np.where(self.arithmetic[:, None] == other.arithmetic, 1, _OTHER_TYPE_SHARE)
        smooth: Floats = (shares * np.outer(self.deviation, other.deviation) + level) * same_type
        return smooth + self.patterns @ other.patterns.T

    def variance(self, level: float) -> Floats:
        """With the noise."""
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
    pull: Floats
    """Each measurement's weight in what the constants leave."""
    variance_scale: float
    """How large the held-out errors are, against what the process expects."""
    host_half_width: float

    @staticmethod
    def fit(model: FamilyModel, known: Account) -> "Adjustment":
        measured, start, priors = np.log(column(known.ops, "time_s")), model.constants, priors_of(model.family)
        spreads = np.array([p.spread * (1 if name in HOST_PRIORS else _CONSTANT_SPREAD) for name, p in priors.items()])

        def constants_at(steps: Floats) -> dict[str, float]:
            return {name: start[name] * factor for name, factor in zip(priors, np.exp(steps * spreads), strict=True)}

        def log_times(steps: Floats) -> Floats:
            constants = constants_at(steps)
            return np.log(with_host(_device_s(model, known, constants), *known.timing, constants, known.host_factor))

        errors = measured - (unmoved := log_times(np.zeros(len(priors))))
        slopes = np.column_stack([(log_times(_STEP * axis) - unmoved) / _STEP for axis in np.eye(len(priors))])
        places, level = _Places.of(model, known), float(np.median(errors)) ** 2
        smooth, noise, doubt = (
            places.covariance(places, level),
            _NOISE_SHARE * places.deviation**2,
            np.ones(len(errors)),
        )
        for _ in range(4):
            whole = np.linalg.inv(slopes @ slopes.T + smooth + np.diag(noise * doubt))
            pull = whole @ errors
            surprise = pull**2 / np.diag(whole)
            doubt = np.maximum((_TAILS + noise * (doubt * pull) ** 2) / (_TAILS + 1), 0.8)
        steps, host = np.clip(slopes.T @ pull, -3, 3), slopes[:, list(priors).index("launch_interval_s")]
        precision = np.linalg.inv(smooth + np.diag(noise * doubt)).astype(float)
        return Adjustment(
            model=model,
            constants=constants_at(steps),
            known=places,
            level=level,
            precision=precision,
            pull=precision @ (measured - log_times(steps)),
            variance_scale=float(_PRIOR_ROWS + np.minimum(surprise * doubt, 9).sum()) / (_PRIOR_ROWS + len(errors)),
            host_half_width=HOST_HALF_WIDTH * max(1 - float(host @ whole @ host), 0.06) ** 0.5,
        )

    def apply(self, account: Account) -> Account:
        shift, variance = np.empty((2, len(account.ops)))
        measured = np.empty(len(shift), bool)
        for start in range(0, len(shift), 2048):
            rows = slice(start, start + 2048)
            places = _Places.of(self.model, account, rows)
            between = places.covariance(self.known, self.level)
            shift[rows] = between @ self.pull
            variance[rows] = places.variance(self.level) - ((between @ self.precision) * between).sum(axis=1)
            measured[rows] = variance[rows] < _EXPLAINED * places.variance(self.level)
        return replace(
            account,
            device_s=_device_s(self.model, account, self.constants) * np.exp(shift),
            host_factor=account.host_factor * np.exp(shift),
            half_width=NORMAL_90 * np.sqrt(variance * self.variance_scale),
            lean=np.zeros_like(shift),
            slack_s=np.zeros_like(shift),
            reasons=np.where(measured, np.array(None), account.reasons),
        )


def _device_s(model: FamilyModel, account: Account, constants: dict[str, float]) -> Floats:
    moved = model.family.physics(account.ops, account.cards, constants)
    return account.device_s * moved.time_s / account.physics.time_s


def _closeness(first: Floats, second: Floats, scale: float) -> Floats:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    closeness: Floats = np.exp(-np.maximum(squares, 0) / scale**2)
    return closeness
