"""Candidates as points, and the several ways in which two of them can differ.

Each parameter is an *axis*, whose distinct values are its *levels*. An axis has one or more *aspects*: tile sizes
differ in order, in identity and in being a power of two. The distance between two points is a weighted sum of aspects.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.rules_of_thumb import WARP, Shapes

Rows = NDArray[np.intp]
Singles = NDArray[np.float32]

MAX_LEVELS = 48
MAX_PARAMETERS = 48
_MAX_PRODUCTS = 8
_LEAST_DISTINCT = 0.9
"""If a smaller share of the points can be told apart, an axis is added on which all of them differ."""
# How much each way of differing is expected to matter, before any measurement.
_IDENTITY, _ORDER, _ALIGNMENT, _PRODUCT = 0.5, 1.0, 0.5, 0.7


class Aspect(NamedTuple):
    """One way in which the levels of an axis differ."""

    importance: float
    distances: Floats
    """From every level to every other."""


@dataclass(frozen=True)
class Axis:
    """A parameter, or a product of parameters."""

    codes: Rows
    """Each point's level."""
    aspects: Sequence[Aspect]

    @property
    def level_count(self) -> int:
        return len(self.aspects[0].distances)


class Space:
    """The points of a search. A point is named by its row, which is its position among them."""

    def __init__(self, points: Sequence[Mapping[str, Any]]) -> None:
        self.size = len(points)
        columns = _columns(points)
        shapes = Shapes(columns, self.size)
        self.oddness: Singles = shapes.oddness().astype(np.float32)
        """How far each point is from what a GPU programmer would try first."""
        self.axes = _axes(columns, shapes.outputs_per_thread)
        importance = np.array([aspect.importance for axis in self.axes for aspect in axis.aspects])
        self.importance: Floats = importance / importance.sum()

        # The levels of all axes are numbered in one series, so that one sparse product sums over the axes.
        first_levels = np.cumsum([0, *(axis.level_count for axis in self.axes)])
        self._level_count = int(first_levels[-1])
        by_axis = [axis.codes + first for axis, first in zip(self.axes, first_levels, strict=False)]
        self._levels = np.stack(by_axis, 1).astype(np.int32)
        """Points x axes."""
        ones = np.ones(self._levels.size, np.float32)
        row_starts = np.arange(0, self._levels.size + 1, len(self.axes), dtype=np.int32)
        self._one_hot = csr_array((ones, self._levels.ravel(), row_starts), (self.size, self._level_count))

    def aspects(self, rows: Rows) -> Singles:
        """The distances among some points in each aspect: aspects x (rows x rows)."""
        tables = [(axis.codes[rows], aspect.distances) for axis in self.axes for aspect in axis.aspects]
        distances = np.array([table[codes][:, codes] for codes, table in tables], np.float32)
        diagonal = np.arange(len(rows))
        distances[:, diagonal, diagonal] = 0
        return distances.reshape(len(tables), -1)

    def metric(self, weights: Floats) -> Singles:
        """The distance between any two levels, given a weight for each aspect."""
        table = np.zeros((self._level_count, self._level_count), np.float32)
        first_level, weights_left = 0, iter(weights)
        for axis in self.axes:
            levels = slice(first_level, first_level + axis.level_count)
            table[levels, levels] = sum(next(weights_left) * aspect.distances for aspect in axis.aspects)
            first_level = levels.stop
        return table

    def distances(self, metric: Singles, rows: Rows, others: Rows | None = None) -> Singles:
        """From each of ``others`` (by default every point) to each of ``rows``, as if no point were in both."""
        from_levels = metric[self._levels[rows]].sum(1).T
        found: Singles = self._one_hot @ from_levels if others is None else from_levels[self._levels[others]].sum(1)
        return found


def point_of(candidate: Candidate) -> Mapping[str, Any]:
    """Its parameters, and whatever else is known of it without running it.

    The added names start with a space, so that they clash with no parameter.
    """
    if candidate.source is None and candidate.op is None and candidate.block is None:
        return candidate.params
    point: dict[str, Any] = {" source": candidate.source, " kernel": candidate.kernel}
    point[" shared"] = candidate.shared_bytes
    if candidate.block:
        point |= zip((" block x", " block y", " block z"), (*candidate.block, 1, 1), strict=False)
    if candidate.grid:
        point[" blocks"] = math.prod(candidate.grid)
    if candidate.op:
        for field, value in candidate.op.to_dict().items():
            point[f" op {field} {len(field)}"] = value if isinstance(value, int) else str(value)
    return point | candidate.params


def _columns(points: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each parameter's value at every point, the commonest parameter first."""
    uses = Counter(name for point in points for name in point)
    names = sorted(uses, key=lambda name: (-uses[name], name))
    return {name: [point.get(name) for point in points] for name in names}


def _axes(columns: Mapping[str, Sequence[Any]], outputs_per_thread: Floats) -> list[Axis]:
    """An axis for each parameter that varies, and then for the sizes that follow from several."""
    point_count = len(outputs_per_thread)
    varying = [name for name in columns if len(set(columns[name])) > 1][:MAX_PARAMETERS]
    numbers = {name: found for name in varying if (found := _as_numbers(columns[name])) is not None}

    axes = [_numeric_axis(numbers[name]) if name in numbers else _categorical_axis(columns[name]) for name in varying]
    axes += [_numeric_axis(product, is_product=True) for product in _products(numbers)]
    if _as_numbers(outputs_per_thread.tolist()) is not None:
        axes.append(_numeric_axis(outputs_per_thread, is_product=True))
    if not axes or _count_distinct(axes) < _LEAST_DISTINCT * point_count:
        # Points that look alike still differ, in ways that their parameters do not show.
        axes.append(Axis(np.zeros(point_count, np.intp), [Aspect(_IDENTITY, np.ones((1, 1)))]))
    return axes


def _count_distinct(axes: Sequence[Axis]) -> int:
    """How many points these axes tell apart."""
    hashes = np.zeros(len(axes[0].codes), np.uint64)
    for axis in axes:
        hashes = hashes * np.uint64(1_000_003) + axis.codes.astype(np.uint64)
    return len(np.unique(hashes))


def _as_numbers(values: Sequence[Any]) -> Floats | None:
    """The values as numbers, with NaN for a missing one. ``None`` if some are words, or too few to have an order."""
    try:
        numbers = np.array(values, np.float64)
    except (ValueError, OverflowError):
        return None
    return numbers if len(np.unique(numbers[np.isfinite(numbers)])) > 2 else None


def _categorical_axis(values: Sequence[Any]) -> Axis:
    """The commonest values get a level each. The rest share one more, within which all differ."""
    counts = Counter(values)
    level_of = {value: level for level, (value, _) in enumerate(counts.most_common(MAX_LEVELS))}
    rare_level = MAX_LEVELS
    distances = 1 - np.eye(min(len(counts), MAX_LEVELS + 1))
    if len(counts) > MAX_LEVELS:
        distances[rare_level, rare_level] = 1
    return Axis(np.array([level_of.get(value, rare_level) for value in values]), [Aspect(_ORDER, distances)])


def _numeric_axis(numbers: Floats, *, is_product: bool = False) -> Axis:
    """Too many distinct values are put in bins. Missing ones get a last level of their own."""
    present = np.isfinite(numbers)
    levels = np.unique(numbers[present])
    binned = len(levels) > MAX_LEVELS
    if binned:
        levels = levels[np.linspace(0, len(levels), MAX_LEVELS, endpoint=False).astype(int)]
    missing_level = len(levels)
    codes = np.where(present, np.searchsorted(levels, numbers, "right") - 1, missing_level)

    aspects = [Aspect(_PRODUCT if is_product else _ORDER, _distances_in_order(levels))]
    if not binned:
        if not is_product:
            aspects.append(Aspect(_IDENTITY, 1 - np.eye(len(levels))))
        aspects += _alignment_aspects(levels, is_product)
    if not present.all():
        aspects = [_with_missing_level(aspect) for aspect in aspects]
    return Axis(codes, aspects)


def _distances_in_order(levels: Floats) -> Floats:
    """By ratio if all are positive, and otherwise by rank. The two ends are 2 apart."""
    positions = np.log(levels) if levels[0] > 0 else np.arange(len(levels), dtype=np.float64)
    positions = positions / (np.ptp(positions) or 1)
    return np.asarray(2 * np.abs(positions[:, None] - positions))


def _alignment_aspects(levels: Floats, is_product: bool) -> list[Aspect]:
    """Sizes differ in being a power of two. A product, such as a block's threads, also in filling whole warps."""
    are_sizes = levels[0] >= 1 and not (levels % 1).any()
    if not are_sizes:
        return []
    alignments = [np.log2(levels) % 1 == 0]
    if is_product:
        alignments.append(levels % WARP == 0)
    return [
        Aspect(_ALIGNMENT, (aligned[:, None] != aligned).astype(np.float64))
        for aligned in alignments
        if 1 < aligned.sum() < len(levels)
    ]


def _with_missing_level(aspect: Aspect) -> Aspect:
    distances = np.pad(aspect.distances, (0, 1), constant_values=1)
    distances[-1, -1] = 0
    return Aspect(aspect.importance, distances)


def _products(numbers: Mapping[str, Floats]) -> Iterator[Floats]:
    """Sizes whose names differ in one letter, like block_x and block_y or BLOCK_M and BLOCK_N, span an area."""
    sizes = [name for name, values in numbers.items() if np.nanmin(values) >= 1 and np.nanmax(values) < 2**31]
    pairs = [pair for pair in combinations(sizes, 2) if _differ_in_one_letter(*pair)]
    for first, second in pairs[:_MAX_PRODUCTS]:
        product = numbers[first] * numbers[second]
        if np.isfinite(product).any():
            yield product


def _differ_in_one_letter(first: str, second: str) -> bool:
    return len(first) == len(second) > 1 and sum(a != b for a, b in zip(first, second, strict=True)) == 1
