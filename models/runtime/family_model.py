"""One family's model: its physics, times what was learned."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.models.runtime.cards import Cards, Floats, cards_of
from perfscope.models.runtime.constants import priors_of
from perfscope.models.runtime.distance import Reasons, doublings_outside, half_widths, is_measured_library
from perfscope.models.runtime.family import Family, Mask, Physics
from perfscope.models.runtime.held_out import trusted
from perfscope.models.runtime.host import timing_masks
from perfscope.models.runtime.inputs import LIBRARIES, features_of, regimes_of, with_sizes
from perfscope.models.runtime.intervals import LAUNCH_SLACK_S
from perfscope.models.runtime.learned import Learned
from perfscope.models.runtime.network import Singles, mean_output
from perfscope.models.runtime.residual import Rows
from perfscope.models.runtime.settings import Setting, setting_of, weights_of

_GUESSED_HALF_WIDTH = 0.25
_OTHER_ARITHMETIC_TRUST = 0.75


@dataclass(frozen=True)
class Account:
    """A family's forecast of some rows, with all that went into it."""

    ops: pd.DataFrame
    cards: Cards
    physics: Physics
    regimes: Floats
    inputs: Singles
    """The networks' inputs; no columns if nothing was learned."""
    device_s: Floats
    host_factor: Floats
    half_width: Floats
    lean: Floats
    """The log of the interval's middle over the forecast. Without measurements, slower is likelier than faster."""
    slack_s: Floats
    """The least that the interval reaches above the forecast."""
    reasons: Reasons
    timing: tuple[Mask, Mask]


@dataclass(frozen=True)
class FamilyModel:
    family: Family
    learned: Learned | None = None

    @property
    def constants(self) -> dict[str, float]:
        priors = {name: prior.value for name, prior in priors_of(self.family).items()}
        fitted = self.learned.summary.constants if self.learned else {}
        return {name: fitted.get(name, value) for name, value in priors.items()}

    def account(self, ops: pd.DataFrame, gpu: Gpu) -> Account:
        cards, count, timing = cards_of(ops, [gpu]), len(ops), timing_masks(ops)
        physics = self.family.physics(ops, cards, self.constants)
        regimes, factors, inputs = regimes_of(ops, cards, physics), np.zeros((count, 2)), np.zeros((count, 0), "f4")
        low, high = np.log(self.family.unmeasured_range)
        unmeasured = (high - low) / 2
        half_width, lean = np.full(count, unmeasured), np.full(count, (high + low) / 2)
        reasons = np.full(count, "this operator has no measurements", object)
        slack_s = np.full(count, LAUNCH_SLACK_S)
        libraries = self.learned.summary.libraries if self.learned else []
        features = features_of(ops, cards, physics, libraries) if self.learned else {}
        if self.learned and list(features) == self.learned.summary.scaler.names:
            summary = self.learned.summary
            inputs = summary.scaler.scaled(features)
            sizes, lean = ops[list(summary.sizes)].to_numpy(float), np.zeros(count)
            for setting, rows in _by_setting(ops, cards, libraries):
                factors[rows] = _log_factors(self.learned, setting, inputs[rows], sizes[rows])
                slack_s[rows] *= not is_measured_library(summary, setting)
                half_width[rows], reasons[rows] = half_widths(summary, setting, regimes[rows], sizes[rows], unmeasured)
        if physics.unlearned is not None:
            factors[physics.unlearned, 0] = 0
        if physics.unmeasured:
            sort, why = physics.unmeasured
            factors[sort, 0], lean[sort], reasons[sort] = 0, (high + low) / 2, why
            half_width[sort] = unmeasured
        for name in set(ops.library.dropna().unique()) - {*LIBRARIES, *libraries}:
            reasons[(ops.library == name).to_numpy()] = f"the library {name[:40]!r} is unknown: a typical one stands in"
        if cards.guessed[0]:
            half_width = np.hypot(half_width, _GUESSED_HALF_WIDTH)
            reasons[:] = "the specification lacks sm_count, boost_mhz, l2_mb or tdp_w"
        device_s, host_factor = physics.time_s * np.exp(factors[:, 0]), np.exp(factors[:, 1] * timing[1])
        doubts = (half_width, lean, slack_s, reasons)
        return Account(ops, cards, physics, regimes, inputs, device_s, host_factor, *doubts, timing)


def _by_setting(ops: pd.DataFrame, cards: Cards, libraries: list[str]) -> Iterator[tuple[Setting, Rows]]:
    """A library without measurements counts as none."""
    codes, names = pd.factorize(ops.library)
    library = np.array([libraries.index(name) + 1 if name in libraries else 0 for name in [*names, None]])[codes]
    groups = (library * 2 + cards.on_tensor_cores) * 16 + cards.element_bytes
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        yield setting_of(cards, rows[0], [None, *libraries][library[rows[0]]]), rows


def _log_factors(learned: Learned, setting: Setting, inputs: Singles, sizes: Floats) -> Floats:
    """The device's and the host's, for rows of one setting."""
    measured = learned.summary.measured
    settings = [known.setting for known in measured]
    blend = weights_of(settings, setting)
    factors = trusted(learned.summary.trust, blend) * mean_output(learned.general, inputs)
    if not blend.any():
        return _OTHER_ARITHMETIC_TRUST * factors
    factors += mean_output([learned.particular.mixed(np.kron(np.eye(2), blend[:, None]).astype("f4"))], inputs)
    if setting in settings and (forest := learned.forests.get(number := settings.index(setting))):
        inside = np.exp(-doublings_outside([measured[number]], sizes).sum(axis=1))
        factors += (inside * forest.at(with_sizes(inputs, sizes)))[:, None]
    return factors
