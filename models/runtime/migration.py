"""Carries what a user's weights of format 1 learned about their own cards over to the present physics.

Such weights correct a physics that is gone, so for most cards the shipped ones are better. What only they know is how
the user's cards differ, and that is in two places. The user's rows moved the constants away from those that shipped
with format 1: the present constants are moved by the same factors. And the networks learned the rest: they read the
features that still go by the same names. The trees are dropped, since they followed the old physics shape by shape.

That cannot make up for all that the physics has changed. So where the data sets that the user trained on are still
stored, their rows then correct the result, as a calibration would.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from perfscope.core.catalogue import catalogue
from perfscope.core.errors import PerfscopeError
from perfscope.core.gpu import Gpu
from perfscope.core.ops import KINDS
from perfscope.models.runtime.adjustment import Adjustment, spread_over_time
from perfscope.models.runtime.family_model import FamilyModel
from perfscope.models.runtime.learned import Learned, Measured
from perfscope.models.runtime.settings import LibrarySetting, position_of


class _ShippedFamily(msgspec.Struct):
    sources: list[str]
    constants: dict[str, float]


class _Shipped(msgspec.Struct):
    """What shipped with format 1, as far as it is needed to tell what a user's training changed."""

    families: dict[str, _ShippedFamily]
    card_positions: dict[str, tuple[float, ...]]
    """By id, the `LibrarySetting.architecture` and `LibrarySetting.build` that each card of the catalogue had."""


@dataclass(frozen=True)
class Migrated:
    """A family's model for the cards that the user had measured."""

    model: FamilyModel
    own_sources: set[str]
    _adjustments: dict[str, Adjustment | None] = field(default_factory=dict)

    def serves(self, gpu: Gpu) -> bool:
        return self.model.learned is not None and self.model.learned.summary.is_own_card(gpu)

    def adjustment(self, gpu: Gpu) -> Adjustment | None:
        """From the user's rows on this card, if they are still stored. It is fitted once."""
        if gpu.id not in self._adjustments:
            self._adjustments[gpu.id] = self._fit(gpu)
        return self._adjustments[gpu.id]

    def _fit(self, gpu: Gpu) -> Adjustment | None:
        from perfscope.datasets import load, store

        kinds = [tag for tag, kind in KINDS.items() if kind in self.model.family.kinds]
        try:
            rows = load(sorted(self.own_sources.intersection(store.stored_names())), ops=kinds, gpus=gpu.id)
        except PerfscopeError:
            # A damaged data set must not stop a forecast; `perfscope datasets list` reports it.
            return None
        return Adjustment.fit(self.model, self.model.account(spread_over_time(rows), gpu)) if len(rows) else None


def migrated(old: Learned, shipped: FamilyModel) -> Migrated | None:
    """``None`` if the weights were trained on public measurements alone."""
    release = msgspec.json.decode(Path(__file__).with_name("format_1.json").read_bytes(), type=_Shipped)
    then, summary = release.families[shipped.family.name], old.summary
    own_sources = set(summary.sources) - set(then.sources)
    if not own_sources:
        return None

    moved_by = {name: value / then.constants[name] for name, value in summary.constants.items()}
    constants = {name: value * moved_by.get(name, 1) for name, value in shipped.constants.items()}

    settings = [_where_it_is_now(known.setting, release) for known in summary.measured]
    public: list[LibrarySetting] = []
    if shipped.learned and not set(summary.sources).isdisjoint(then.sources):
        public = [known.setting for known in shipped.learned.summary.measured]
    # If the user's rows all joined settings that a publisher measured too, any setting may be theirs.
    own = [setting for setting in settings if setting not in public] or settings
    measured = [
        Measured(setting, known.smallest, known.largest, known.half_width, own=setting in own)
        for setting, known in zip(settings, summary.measured, strict=True)
    ]

    summary = msgspec.structs.replace(summary, constants=constants, measured=measured)
    return Migrated(FamilyModel(shipped.family, replace(old, summary=summary, forests={})), own_sources)


def _where_it_is_now(setting: LibrarySetting, release: _Shipped) -> LibrarySetting:
    """A card is known by its figures, and the catalogue has corrected some since."""
    for gpu in catalogue():
        if release.card_positions.get(gpu.id) == setting.architecture + setting.build:
            architecture, build = position_of(gpu)
            return msgspec.structs.replace(setting, architecture=architecture, build=build)
    return setting
