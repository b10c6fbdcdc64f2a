"""Large, regular sets of addresses as small tables, and the sectors that they cover.

A row of a table is a range of bytes, as a start and an end. A stride and a count follow for each loop in which the
range repeats: ``[0, 8, 100, 3]`` holds bytes 0 to 7, 100 to 107 and 200 to 207.
"""

import numpy as np

from perfscope.collectors.source.ptx.coalescing import SECTOR_BYTES
from perfscope.collectors.source.ptx.values import Array

NO_REPEAT = (0, 1)
"""The stride and the count of a range that occurs once."""
_START, _END, _FIRST_REPEAT = 0, 1, 2
_MAX_ROWS = 40_000
_SAMPLE_POINTS = 200
_GOLDEN_RATIO = 0.6180339887
"""Its multiples, less their whole parts, spread evenly between 0 and 1."""


def join_neighbours(table: Array) -> Array:
    """Join consecutive rows that repeat alike and have less than a sector between them."""
    if not len(table):
        return table
    start, end, repeats = table[:, _START], table[:, _END], table[:, _FIRST_REPEAT:]
    # A run is a stretch of rows that ascend and repeat alike. Only rows of one run can be joined.
    begins_run = np.ones(len(table), bool)
    begins_run[1:] = (start[1:] < start[:-1]) | (repeats[1:] != repeats[:-1]).any(1)
    # Lifting each run above the one before lets one running maximum serve them all.
    lift = np.cumsum(begins_run) * float(end.max() - start.min() + 2 * SECTOR_BYTES) - start.min()
    furthest_end = np.maximum.accumulate(end + lift)
    follows_gap = np.zeros(len(table), bool)
    follows_gap[1:] = (start + lift)[1:] >= furthest_end[:-1] + SECTOR_BYTES

    first_rows = np.flatnonzero(begins_run | follows_gap)
    joined = table[first_rows]
    joined[:, _END] = np.maximum.reduceat(end, first_rows)
    return joined


def sectors_of(table: Array) -> tuple[Array, float]:
    """Disjoint ranges of whole sectors, and how many times larger the set is where they are only a part of it."""
    scale = 1.0
    table = _sort_and_join(table)
    while table.shape[1] > _FIRST_REPEAT:
        _absorb_gapless_repeats(table)
        table, shrinkage = _write_out_last_repeat(_sort_and_join(table))
        table = _sort_and_join(table)
        scale *= shrinkage
    table[:, _START] -= table[:, _START] % SECTOR_BYTES
    table[:, _END] += -table[:, _END] % SECTOR_BYTES
    return join_neighbours(table), scale


def _sort_and_join(table: Array) -> Array:
    by_repeats_then_start = np.lexsort((table[:, _START], *table.T[_FIRST_REPEAT:]))
    return join_neighbours(table[by_repeats_then_start])


def _absorb_gapless_repeats(table: Array) -> None:
    """Where a range's copies leave no sector free between them, make them one longer range."""
    for column in reversed(range(_FIRST_REPEAT, table.shape[1], 2)):
        stride, count = table[:, column], table[:, column + 1]
        is_gapless = (stride < table[:, _END] - table[:, _START] + SECTOR_BYTES) | (count == 1)
        table[is_gapless, _END] += (stride * (count - 1))[is_gapless]
        table[is_gapless, column : column + 2] = NO_REPEAT


def _write_out_last_repeat(table: Array) -> tuple[Array, float]:
    """Give each copy a row. Of too many only the first are kept, with the factor by which that shrinks the set."""
    stride, count, lengths = table[:, -2], table[:, -1], table[:, _END] - table[:, _START]
    shrinkage = 1.0
    if (rows := count.sum(dtype=float)) > _MAX_ROWS:
        fewer = np.ceil(count * (_MAX_ROWS / rows)).astype("i8")
        shrinkage = (lengths @ count.astype(float)) / (lengths @ fewer.astype(float))
        count = fewer
    first_row = np.cumsum(count) - count
    copy_number = np.arange(count.sum()) - np.repeat(first_row, count)
    copies = np.repeat(table[:, :-2], count, axis=0)
    copies[:, :_FIRST_REPEAT] += (copy_number * np.repeat(stride, count))[:, None]
    return copies, shrinkage


def distinct_share(ranges: Array, shifts: Array) -> float:
    """The size of the union of shifted copies of disjoint ranges, over the sum of their sizes.

    It is the mean of one over the number of copies that hold a point, taken at points spread through all the copies.
    """
    distinct_shifts = np.unique(shifts)
    bytes_so_far = np.cumsum(ranges[:, _END] - ranges[:, _START])
    point_numbers = np.arange(_SAMPLE_POINTS) + 0.5

    nth_byte = (point_numbers * _GOLDEN_RATIO % 1 * bytes_so_far[-1]).astype("i8")
    row = np.searchsorted(bytes_so_far, nth_byte, side="right")
    copy = (point_numbers / _SAMPLE_POINTS * len(distinct_shifts)).astype(int)
    points = ranges[row, _END] - (bytes_so_far[row] - nth_byte) + distinct_shifts[copy]

    # A point lies in a range if an odd number of starts and ends come before it.
    is_in_copy = np.searchsorted(ranges.ravel(), points[:, None] - distinct_shifts, side="right") % 2
    return float((1 / np.maximum(is_in_copy.sum(1), 1)).mean()) * len(distinct_shifts) / len(shifts)
