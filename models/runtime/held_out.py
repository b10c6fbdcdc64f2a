"""The errors within the training rows when shapes, a library or a card are left out, and the widths that they imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.family import Mask
from perfscope.models.runtime.intervals import Widths, quantile
from perfscope.models.runtime.network import Network, Singles, mean_output
from perfscope.models.runtime.residual import Examples, Rows
from perfscope.models.runtime.settings import LibrarySetting, card_likeness, weights_of

_ROWS_PER_SETTING = 400
_LEAST_CHECKED = 20
"""A setting with fewer checked rows is judged on all of its rows."""
_OPTIMISM = 1.25
"""The physical constants were fitted with the left-out card, and lean on an uncommon one. An unseen one errs more."""
_TRUSTS = (0.5, 0.75, 1.0)


@dataclass(frozen=True)
class HeldOut:
    examples: Examples
    head: Rows
    fold: Rows
    """The general network that did not see each row's card."""
    checked: Mask
    """The rows whose shapes the particular network did not see."""
    quirks: Floats
    """The trees' log factors for those rows."""
    regimes: Floats
    library_features: Singles


@dataclass(frozen=True)
class Findings:
    """See `Summary`. ``multiples`` has each setting's `Measured.half_width`."""

    trust: float
    seen: Widths
    multiples: list[float]
    other_library: Widths | None
    other_card: Widths | None


class _Errors(NamedTuple):
    description: Floats
    errors: Floats
    weights: Floats


def card_description(regimes: Floats, setting: LibrarySetting, likeness: float) -> Floats:
    """What the error on an unmeasured card depends on. ``likeness`` is that of the closest measured card."""
    _, element_bytes = setting.arithmetic
    of_card = np.array([2 * likeness, not setting.is_uncommon, element_bytes != 2])
    return np.column_stack([regimes, np.broadcast_to(of_card, (len(regimes), len(of_card)))])


def trusted(trust: float, blend: Floats) -> float:
    """How much of the general residual to apply. The measured settings' own corrections presume all of it."""
    return trust + (1 - trust) * float(np.clip(blend.sum(), 0, 1))


def check(
    data: HeldOut, settings: Sequence[LibrarySetting], general: Sequence[Network], particular: Network
) -> Findings:
    trials = [_Trial(data, settings, head, general, particular) for head in range(len(settings))]
    shapes = [trial.unseen_shapes() for trial in trials]
    libraries = [trial.unseen_library() for trial in trials if trial.has_other_library]
    cards = {trust: [trial.unseen_card(trust) for trial in trials if trial.other_cards] for trust in _TRUSTS}

    seen = _fit(shapes)
    trust = min(cards, key=lambda trust: sum(part.weights @ np.abs(part.errors) for part in cards[trust]))
    return Findings(
        trust=trust,
        seen=seen,
        multiples=[quantile(np.abs(part.errors) / seen.at(part.description), part.weights) for part in shapes],
        other_library=_fit(libraries) if libraries else None,
        other_card=_fit(cards[trust]) if cards[trust] else None,
    )


class _Trial:
    """Some rows of one setting, forecast as if their shapes, their library or their card had not been measured."""

    def __init__(
        self,
        data: HeldOut,
        settings: Sequence[LibrarySetting],
        head: int,
        general: Sequence[Network],
        particular: Network,
    ) -> None:
        self._data, self._settings, self._head = data, settings, head
        self._general, self._particular, self._setting = general, particular, settings[head]
        of_setting = data.head == head
        checked = of_setting & data.checked
        self._rows = np.flatnonzero(checked if checked.sum() >= _LEAST_CHECKED else of_setting)[:_ROWS_PER_SETTING]
        self._examples, self._regimes = data.examples.take(self._rows), data.regimes[self._rows]
        self._weights = np.full(len(self._rows), data.examples.weights[of_setting].sum() / len(self._rows))

        self.other_cards = [number for number, other in enumerate(settings) if not self._setting.same_card(other)]
        self.has_other_library = any(
            other != self._setting and other.same_card(self._setting) and other.arithmetic == self._setting.arithmetic
            for other in settings
        )

    def unseen_shapes(self) -> _Errors:
        inputs = self._examples.inputs
        log_factors = mean_output(self._general, inputs) + self._heads(inputs)[:, :, self._head]
        return _Errors(self._regimes, self._errors(log_factors) + self._data.quirks[self._rows], self._weights)

    def unseen_library(self) -> _Errors:
        others = [number for number in range(len(self._settings)) if number != self._head]
        typical = msgspec.structs.replace(self._setting, library=None)
        blend = weights_of([self._settings[number] for number in others], typical)
        unnamed = self._examples.inputs * (1 - self._data.library_features)
        log_factors = mean_output(self._general, unnamed) + self._heads(unnamed)[:, :, others] @ blend
        return _Errors(self._regimes, self._errors(log_factors), self._weights)

    def unseen_card(self, trust: float) -> _Errors:
        inputs, others = self._examples.inputs, [self._settings[number] for number in self.other_cards]
        blend = weights_of(others, self._setting)
        # The other cards' heads restore the mean of all the general networks; the rest comes from a blind one.
        from_kin = (
            blend.sum() * mean_output(self._general, inputs) + self._heads(inputs)[:, :, self.other_cards] @ blend
        )
        blind = self._general[self._data.fold[self._rows[0]]]
        errors = self._errors(from_kin + trust * (1 - blend.sum()) * mean_output([blind], inputs))
        likeness = float(card_likeness([self._setting], others).max())
        optimism = _OPTIMISM if self._setting.is_uncommon else 1
        return _Errors(card_description(self._regimes, self._setting, likeness), optimism * errors, self._weights)

    def _heads(self, inputs: Singles) -> Singles:
        """The particular network's log factors by row, by device or host, and by setting."""
        return self._particular.layers(inputs)[-1].reshape(len(inputs), 2, -1)

    def _errors(self, log_factors: Floats) -> Floats:
        return self._examples.corrected(log_factors).log_errors


def _fit(parts: Sequence[_Errors]) -> Widths:
    description, errors, weights = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return Widths.fit(description, errors, weights)
