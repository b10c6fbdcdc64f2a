"""The settings that were measured, and how much each says about another.

A setting is a card, a library and a kind of arithmetic. Cards are compared by specification alone: those of one
architecture run the same kernels, and near twins share more. The weights are those of a Gaussian process over settings,
so they fall to nothing far from every measured card.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from perfscope.core.gpu import Gpu
from perfscope.models.runtime.cards import Cards, Floats, figures_of

Position = tuple[float, ...]

_ARCHITECTURE_SHARE, _TWIN_SHARE = 0.4, 0.45
"""Of what is particular to a card. The rest belongs to the one machine that was measured."""
_PROCESS_SCALE = 0.5
_OTHER_MAKER_DISTANCE = 3.0
_OTHER_LIBRARY_SHARE = 0.55
"""How much of one library's correction on a card recurs in another's."""
_NEWEST_UNCOMMON_NM = 10


class LibrarySetting(msgspec.Struct, frozen=True):
    architecture: Position
    build: Position
    """Both are positions, scaled so that cards one unit apart have little in common."""
    arithmetic: tuple[bool, float]
    """Whether it runs on tensor cores, and an element's bytes."""
    library: str | None

    @property
    def is_uncommon(self) -> bool:
        """Older than Ampere, or AMD's. Few such cards were measured, and they differ much among themselves."""
        *_, process, amd = self.architecture
        return bool(process > math.log(_NEWEST_UNCOMMON_NM) / _PROCESS_SCALE or amd)

    def same_card(self, other: "LibrarySetting") -> bool:
        return self.architecture == other.architecture and self.build == other.build


def setting_of(gpu: Gpu, cards: Cards, row: int, library: str | None) -> LibrarySetting:
    """The setting of one row, which runs on ``gpu``."""
    arithmetic = bool(cards.on_tensor_cores[row]), float(cards.element_bytes[row])
    return LibrarySetting(*position_of(gpu), arithmetic, library)


def position_of(gpu: Gpu) -> tuple[Position, Position]:
    """A card's ``architecture`` and ``build`` in a `LibrarySetting`. They are stored, and must not change."""
    card = figures_of(gpu)
    sm_cycles_per_s = card["sm_count"] * card["clock_hz"]

    def coordinate(figure: float, scale: float) -> float:
        return round(math.log(figure) / scale, 2)

    architecture = (
        coordinate(card["tensor_flops_per_s"] / sm_cycles_per_s, scale=0.6),
        coordinate(card["fp32_flops_per_s"] / sm_cycles_per_s, scale=0.6),
        coordinate(card["shared_bytes_per_sm"], scale=0.5),
        coordinate(card["process_nm"], scale=_PROCESS_SCALE),
        _OTHER_MAKER_DISTANCE * card["amd"],
    )
    build = (
        coordinate(card["sm_count"], scale=0.5),
        coordinate(card["clock_hz"], scale=0.5),
        coordinate(card["dram_bytes_per_s"], scale=0.7),
        coordinate(card["l2_bytes"], scale=0.8),
        coordinate(card["power_limit_w"] / (sm_cycles_per_s / 1e9), scale=0.5),
    )
    return architecture, build


def card_likeness(these: Sequence[LibrarySetting], those: Sequence[LibrarySetting]) -> Floats:
    """From 0 to 1 for each pair, whatever their libraries. It is 0 between different kinds of arithmetic."""

    def squared_distance(field: str) -> Floats:
        first, second = (np.array([getattr(setting, field) for setting in side], float) for side in (these, those))
        squares: Floats = ((first[:, None] - second) ** 2).sum(axis=2)
        return squares

    architecture, build = squared_distance("architecture"), squared_distance("build")
    own = (1 - _ARCHITECTURE_SHARE - _TWIN_SHARE) * (architecture + build == 0)
    shared = np.exp(-architecture) * (_ARCHITECTURE_SHARE + _TWIN_SHARE * np.exp(-build))
    likeness: Floats = (shared + own) * (squared_distance("arithmetic") == 0)
    return likeness


def weights_of(measured: Sequence[LibrarySetting], wanted: LibrarySetting) -> Floats:
    """The blend of the measured settings' corrections that best stands for ``wanted``."""
    settings = [*measured, wanted]
    libraries = np.array([setting.library for setting in settings], object)
    covariance = card_likeness(settings, settings) * np.where(libraries[:, None] == libraries, 1, _OTHER_LIBRARY_SHARE)
    return np.linalg.solve(covariance[:-1, :-1] + 1e-3 * np.eye(len(measured)), covariance[:-1, -1]).astype(float)
