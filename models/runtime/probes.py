"""Made-up shapes, on which training holds the residual to the physics. They carry no times."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.core.op_table import SIZE_COLUMNS, TEXT_COLUMNS, table_from_columns
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Constants, Family
from perfscope.models.runtime.inputs import Scaler, features_of
from perfscope.models.runtime.residual import Probes, Rows

_SMALL_COUNT = 64
_DOUBLINGS_PAST = 2
_BITS_KEPT = (0, 1, 3, 60)
"""After a size's leading bit: from a power of two to any whole number."""


@dataclass(frozen=True)
class MadeUp:
    """Pairs of shapes as the physics sees them."""

    features: dict[str, Floats]
    doubled_features: dict[str, Floats]
    growth: Floats
    """The log of the second shape's time over the first's, and at least 0."""
    head: Rows

    @staticmethod
    def of(
        family: Family,
        pairs: Sequence[pd.DataFrame],
        cards: Cards,
        constants: Constants,
        libraries: Sequence[str],
        head: Rows,
    ) -> "MadeUp":
        shapes, doubled_shapes = pairs
        physics, doubled = (family.physics(table, cards, constants) for table in pairs)
        return MadeUp(
            features=features_of(shapes, cards, physics, libraries),
            doubled_features=features_of(doubled_shapes, cards, doubled, libraries),
            growth=np.maximum(np.log(doubled.time_s / physics.time_s), 0),
            head=head,
        )

    def probes(self, scaler: Scaler) -> Probes:
        inputs, doubled = (np.ascontiguousarray(scaler.scaled(side)) for side in (self.features, self.doubled_features))
        return Probes(inputs, doubled, self.head, self.growth)


def probe_pairs(rows: pd.DataFrame, sizes: Sequence[str], random: np.random.Generator) -> tuple[pd.DataFrame, ...]:
    """The rows with some sizes changed at random, and those again with one size doubled."""
    count = len(rows)
    columns = {name: rows[name].to_numpy() for name in (*TEXT_COLUMNS, *SIZE_COLUMNS) if name in rows}
    for name in sizes:
        redrawn = random.random(count) < 0.5
        any_size, multiple = _any_size(columns[name], random), columns[name] * 2.0 ** random.integers(0, 4, count)
        for values in (any_size, multiple):
            # Some sizes must stay multiples of others, and then the table refuses the first choice.
            with suppress(ValueError):
                changed = columns | {name: np.where(redrawn & (columns[name] > 0), values, columns[name])}
                table_from_columns(changed, count)
                columns = changed
                break
    which_doubles = random.integers(len(sizes), size=count)
    doubled = columns.copy()
    for number, name in enumerate(sizes):
        doubled[name] = np.where(which_doubles == number, 2 * columns[name], columns[name])
    return table_from_columns(columns, count), table_from_columns(doubled, count)


def _any_size(measured: Floats, random: np.random.Generator) -> Floats:
    """From 1 to well past the measured sizes, and mostly round. A small count, such as of GPUs, may not allow 1."""
    largest = np.nanmax(measured, initial=_SMALL_COUNT)
    least = max(np.nanmin(measured, initial=_SMALL_COUNT), 1) if largest == _SMALL_COUNT else 1
    exponent = random.uniform(np.log2(least), np.log2(largest) + _DOUBLINGS_PAST, len(measured))
    step = 2.0 ** np.maximum(np.floor(exponent) - random.choice(_BITS_KEPT, len(measured)), 0)
    sizes: Floats = np.floor(2**exponent / step) * step
    return sizes
