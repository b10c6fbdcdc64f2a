"""How far a forecast is from the measurements: the width of its interval, and the reason if it is extrapolated."""

from functools import cache

import numpy as np

from perfscope.core.catalogue import find_in_catalogue
from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.doubt import TRACED_ELEMENT_BYTES, TRACED_GPUS, Reasons
from perfscope.models.runtime.held_out import card_description
from perfscope.models.runtime.learned import Measured, Summary
from perfscope.models.runtime.settings import LibrarySetting, Position, card_likeness, position_of

_KINDRED = 0.25
"""Any card of a measured architecture is at least this like a measured card."""
_OTHER_TYPE_SHARE = 0.6
"""Of the width with no measurements at all: those in another data type still settle the constants."""
_WIDEST = 1.25
"""Of the width with no measurements at all."""
_NOTABLY_OUTSIDE = 2.0
"""The doublings beyond the measured sizes from which a forecast is called an extrapolation."""
_WIDTH_PER_DOUBLING, _MOST_DOUBLINGS = 0.025, 10


def held_out_half_widths(
    summary: Summary, setting: LibrarySetting, regimes: Floats, sizes: Floats, *, unmeasured: float
) -> tuple[Floats, Reasons]:
    """For rows of one setting, from the errors within training. ``unmeasured`` is that of the physics alone."""
    same_arithmetic = [known for known in summary.measured if known.setting.arithmetic == setting.arithmetic]
    same_card = [known for known in same_arithmetic if known.setting.same_card(setting)]
    same_library = [known for known in same_card if known.setting.library == setting.library]
    reasons = np.empty(len(regimes), object)
    if same_card:
        widths = summary.seen.at(regimes) * np.mean([known.half_width for known in same_library or same_card])
    elif same_arithmetic:
        widths, reasons = _on_another_card(summary, setting, regimes, unmeasured)
    else:
        widths = np.full(len(regimes), unmeasured * (1 if setting.is_uncommon else _OTHER_TYPE_SHARE))
        reasons[:] = "this operator has no measurements in this data type"

    is_measured = is_measured_library(summary, setting)
    if summary.other_library and not is_measured:
        # These doubts overlap: an unseen card was measured on another machine, and another library on other shapes.
        widths = np.maximum(widths, summary.other_library.at(regimes))

    outside = doublings_outside(same_arithmetic or summary.measured, sizes)
    furthest = outside.max(axis=1)
    far = np.flatnonzero(furthest > _NOTABLY_OUTSIDE)
    far = far[~reasons[far].astype(bool)]
    too_far = np.array([f"{name} is far outside the measured range" for name in summary.sizes], object)
    reasons[far] = too_far[outside[far].argmax(axis=1)]
    if same_library:
        furthest = doublings_outside(same_library, sizes).max(axis=1)
    elif not is_measured:
        # Below the measured sizes a kernel nears its launch, whose doubt does not grow as the kernel shrinks.
        largest = np.max([known.largest for known in same_arithmetic or summary.measured], axis=0)
        furthest = (outside * (sizes > largest)).max(axis=1)
    return np.sqrt(widths**2 + (_WIDTH_PER_DOUBLING * np.minimum(furthest, _MOST_DOUBLINGS)) ** 2), reasons


def _on_another_card(
    summary: Summary, setting: LibrarySetting, regimes: Floats, unmeasured: float
) -> tuple[Floats, Reasons]:
    """The half-widths and reasons where the arithmetic was measured, but only on other cards."""
    likeness = float(card_likeness([setting], [known.setting for known in summary.measured]).max())
    widths, reasons = np.full(len(regimes), unmeasured), np.empty(len(regimes), object)
    if summary.other_card:
        widths = summary.other_card.at(card_description(regimes, setting, likeness))
    # The fitted widths are exponential in the card's description, and mean nothing far from the measured cards.
    widest = _WIDEST * unmeasured
    reasons[widths > widest] = "no measured card is like this one here"
    if likeness < _KINDRED:
        reasons[:] = "no card of this architecture has measurements of this operator and data type"
    return np.minimum(widths, widest), reasons


def traces_speak_for(summary: Summary, setting: LibrarySetting) -> bool:
    """Whether the development programs hold this size of element, and a card of its kind was traced or measured."""
    _, element_bytes = setting.arithmetic
    positions = [*_traced_positions()]
    positions += [(known.setting.architecture, known.setting.build) for known in summary.measured]
    cards = [LibrarySetting(*position, setting.arithmetic, None) for position in positions]
    return element_bytes in TRACED_ELEMENT_BYTES and bool(card_likeness([setting], cards).max() >= _KINDRED)


@cache
def _traced_positions() -> tuple[tuple[Position, Position], ...]:
    return tuple(position_of(gpu) for gpu in map(find_in_catalogue, TRACED_GPUS) if gpu)


def is_measured_library(summary: Summary, setting: LibrarySetting) -> bool:
    """Whether the library was measured in this arithmetic: on this card, or on any if this card has no measurements."""
    same_arithmetic = [known.setting for known in summary.measured if known.setting.arithmetic == setting.arithmetic]
    same_card = [other for other in same_arithmetic if other.same_card(setting)]
    return any(other.library == setting.library for other in same_card or same_arithmetic)


def doublings_outside(measured: list[Measured], sizes: Floats) -> Floats:
    """For each row and size, how many times it must be halved or doubled to lie among the measured ones."""
    smallest = np.log2(np.maximum(np.min([known.smallest for known in measured], axis=0), 1))
    largest = np.log2(np.maximum(np.max([known.largest for known in measured], axis=0), 1))
    logs = np.log2(np.fmax(sizes, 1))
    doublings: Floats = np.maximum(np.maximum(smallest - logs, logs - largest), 0)
    return doublings
