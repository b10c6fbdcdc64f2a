"""Chooses the thread blocks to run, and how many blocks each stands for, by stratified sampling.

Bounds checks act at the grid's corners, edges and faces, so each of those is a stratum apart from the inside. A census
then finds the path through the kernel of thousands of blocks, and splits each stratum by path. So a path that few
blocks take is sampled too, and each path gets its true weight.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.ptx.launch import Shape3
from perfscope.collectors.source.ptx.values import Array

_CENSUS_BLOCKS, _MAX_PATHS = 16_384, 8
_LEAST_SPARE_BLOCKS = 4
_LATTICE_TURNS = (0.0, 0.381966, 0.245122)
"""How far a lattice moves from one point to the next, as a share of a box's longest, middle and shortest side.
Along the longest it takes the points in order. The others are far from any simple fraction, so points spread evenly."""
_MAX_ALIGNMENT_PERIOD = 8


class _Stratum(NamedTuple):
    blocks: Array
    weight: float
    """How many blocks each of these stands for."""


class BlockSample(NamedTuple):
    blocks: Array
    """Rows of (x, y, z). The grid's first block is first, and its last block last."""
    weights: Array
    strata: Array
    """Blocks of one stratum lie on the same faces of the grid, and take the same path."""
    examples: tuple[int, ...] = ()
    """The position of one block of each path, where blocks take several."""

    @property
    def complete(self) -> bool:
        """Whether it holds every block of the grid."""
        return bool((self.weights == 1).all())

    @property
    def typical(self) -> int:
        """A block in the middle of the largest stratum."""
        members = np.flatnonzero(self.strata == np.bincount(self.strata, self.weights).argmax())
        return int(members[len(members) // 2])

    def error(self, values: Array) -> float:
        """The relative standard error of a total, from the differences between neighbours in the sample."""
        in_same_stratum = self.strata[1:] == self.strata[:-1]
        variance = (np.diff(values) ** 2 * in_same_stratum * self.weights[1:] * (self.weights[1:] - 1)).sum() / 2
        return float(np.sqrt(variance) / max(values @ self.weights, 1e-9))


def consecutive(grid: Shape3, first: int, count: int) -> Array:
    """Blocks in the order in which a GPU starts them."""
    x, y, _ = grid
    row, column = divmod(first, x)
    columns = column + np.arange(count)
    rows = row + columns // x
    return np.stack([columns % x, rows % y, rows // y], axis=1)


class BlockSampler:
    """``paths`` gives blocks a number each, which is the same for those that take one path through the kernel."""

    def __init__(self, grid: Shape3, paths: Callable[[Array], Array]) -> None:
        self._grid, self._paths = grid, paths

    @cached_property
    def _census(self) -> tuple[BlockSample, Array]:
        """A large sample, and the path of each of its blocks."""
        census = _sample_by_place(self._grid, _CENSUS_BLOCKS)
        return census, self._paths(census.blocks)

    def draw(self, size: int) -> BlockSample:
        """About ``size`` blocks, or all of a grid that has no more."""
        if (total := prod(self._grid)) <= size:
            blocks = consecutive(self._grid, 0, total)
            _, first_of_path = np.unique(self._paths(blocks), return_index=True)
            return _sample_of([_Stratum(blocks, 1.0)], examples=tuple(first_of_path))
        sample, (census, paths) = _sample_by_place(self._grid, size), self._census
        strata: list[_Stratum] = []
        example_of_path: dict[int, int] = {}
        for place in range(sample.strata[-1] + 1):
            in_sample, in_census = sample.strata == place, census.strata == place
            paths_here = np.unique(paths[in_census])
            if not 1 < len(paths_here) <= _MAX_PATHS:
                strata.append(_Stratum(sample.blocks[in_sample], sample.weights[in_sample][0]))
                continue
            for path in paths_here:
                example_of_path.setdefault(path, sum(len(stratum.blocks) for stratum in strata))
                on_path = _Stratum(census.blocks[in_census & (paths == path)], census.weights[in_census][0])
                strata += _thinned(on_path, share=in_sample.sum() / in_census.sum())
        return _sample_of(strata, examples=tuple(example_of_path.values()))


def _thinned(stratum: _Stratum, share: float) -> list[_Stratum]:
    """A share of a path's blocks. The first and the last are kept apart, since they mark the ends of what it covers."""
    blocks, weight = stratum
    inner = blocks[1:-1]
    if not len(inner):
        return [stratum]
    count = min(max(round(share * len(inner)), 2), len(inner))
    chosen = inner[_lattice([len(inner), 1, 1], count)[:, 0]]
    return [_Stratum(chosen, weight * len(inner) / count), _Stratum(blocks[:1], weight), _Stratum(blocks[-1:], weight)]


def _sample_by_place(grid: Shape3, size: int) -> BlockSample:
    """A block from each corner, edge and face and from the inside, and the rest of ``size`` in proportion."""
    total = prod(grid)
    boxes = list(product(*map(_ends_and_inside, grid)))
    spare = max(size - len(boxes), _LEAST_SPARE_BLOCKS)
    strata = []
    for box in boxes:
        corner, sides = [axis.start for axis in box], [len(axis) for axis in box]
        members = prod(sides)
        count = members if total <= size else min(members, 1 + round(spare * members / total))
        strata.append(_Stratum(_lattice(sides, count) + corner, members / count))
    return _sample_of(strata)


def _ends_and_inside(side: int) -> list[range]:
    if side == 1:
        return [range(1)]
    return [part for part in (range(1), range(1, side - 1), range(side - 1, side)) if part]


def _sample_of(strata: list[_Stratum], examples: tuple[int, ...] = ()) -> BlockSample:
    sizes = [len(stratum.blocks) for stratum in strata]
    return BlockSample(
        blocks=np.concatenate([stratum.blocks for stratum in strata]),
        weights=np.repeat([stratum.weight for stratum in strata], sizes),
        strata=np.repeat(np.arange(len(strata)), sizes),
        examples=examples[:_MAX_PATHS],
    )


def _lattice(sides: list[int], count: int) -> Array:
    """Points in a box, such that each of ``count`` equal slices along any axis holds one."""
    if count == prod(sides):
        return consecutive((sides[0], sides[1], sides[2]), 0, count)
    points = np.zeros((count, 3), "i8")
    longest_first = np.argsort(sides)[::-1]
    for turn, axis in zip(_LATTICE_TURNS, longest_first, strict=True):
        stride = max(round(turn * count), 1)
        while gcd(stride, count) > 1:
            stride += 1
        first_slice = count // 2 if turn else 0
        slices = (first_slice + np.arange(count) * stride) % count
        middles = ((slices + 0.5) * sides[axis] / count).astype("i8")
        # Alignment repeats with a small power of two, so nudge the points to take its remainders in turn.
        room = min(sides[axis] / count / 2, count)
        period = 2 ** int(np.log2(np.clip(room, 1, _MAX_ALIGNMENT_PERIOD)))
        earliest = middles - period // 2
        points[:, axis] = earliest + (slices - earliest) % period
    return points
