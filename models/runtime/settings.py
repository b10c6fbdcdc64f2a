"""The settings that were measured, and how much each says about another.

A setting is a card, a library and a kind of arithmetic. Cards are compared by specification alone: those of one
architecture run the same kernels, and near twins share more. The weights are those of a Gaussian process over settings,
so they fall to nothing far from every measured card.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.throttle import watts_per_sm_ghz

_ARCHITECTURE_SHARE, _TWIN_SHARE = 0.4, 0.45
"""Of what is particular to a card. The rest belongs to the one machine that was measured."""
_PROCESS_SCALE = 0.5
_OTHER_LIBRARY_SHARE = 0.55


class Setting(msgspec.Struct, frozen=True):
    architecture: tuple[float, ...]
    build: tuple[float, ...]
    """Both are positions, scaled so that cards one unit apart have little in common."""
    arithmetic: tuple[bool, float]
    """Whether it runs on tensor cores, and an element's bytes."""
    library: str | None

    @property
    def is_uncommon(self) -> bool:
        """Older than Ampere, or AMD's. Few such cards were measured, and they differ much among themselves."""
        *_, process, amd = self.architecture
        return bool(process > np.log(10) / _PROCESS_SCALE or amd)

    def same_card(self, other: "Setting") -> bool:
        return self.architecture == other.architecture and self.build == other.build


def setting_of(cards: Cards, row: int, library: str | None) -> Setting:
    card = cards.take(slice(row, row + 1))
    clocks = card.sm_count * card.clock_hz
    architecture = [
        np.log(card.tensor_flops_per_s / clocks) / 0.6,
        np.log(card.fp32_flops_per_s / clocks) / 0.6,
        np.log(card.shared_bytes_per_sm) / 0.5,
        np.log(card.process_nm) / _PROCESS_SCALE,
        3 * card.amd,
    ]
    figures = (card.sm_count, card.clock_hz, card.dram_bytes_per_s, card.l2_bytes, watts_per_sm_ghz(card))
    build = [np.log(figure) / scale for figure, scale in zip(figures, (0.5, 0.5, 0.7, 0.8, 0.5), strict=True)]
    positions = (tuple(round(float(value[0]), 2) for value in values) for values in (architecture, build))
    return Setting(
        next(positions), next(positions), (bool(card.on_tensor_cores[0]), float(card.element_bytes[0])), library
    )


def card_likeness(these: Sequence[Setting], those: Sequence[Setting]) -> Floats:
    """From 0 to 1 for each pair, whatever their libraries. It is 0 between different kinds of arithmetic."""

    def distance(field: str) -> Floats:
        first, second = (np.array([getattr(setting, field) for setting in side], float) for side in (these, those))
        squares: Floats = ((first[:, None] - second) ** 2).sum(axis=2)
        return squares

    architecture, build = distance("architecture"), distance("build")
    own = (1 - _ARCHITECTURE_SHARE - _TWIN_SHARE) * (architecture + build == 0)
    shared = np.exp(-architecture) * (_ARCHITECTURE_SHARE + _TWIN_SHARE * np.exp(-build))
    likeness: Floats = (shared + own) * (distance("arithmetic") == 0)
    return likeness


def weights_of(measured: Sequence[Setting], wanted: Setting) -> Floats:
    """The blend of the measured settings' corrections that best stands for ``wanted``."""
    settings = [*measured, wanted]
    libraries = np.array([setting.library for setting in settings], object)
    covariance = card_likeness(settings, settings) * np.where(libraries[:, None] == libraries, 1, _OTHER_LIBRARY_SHARE)
    return np.linalg.solve(covariance[:-1, :-1] + 1e-3 * np.eye(len(measured)), covariance[:-1, -1]).astype(float)
