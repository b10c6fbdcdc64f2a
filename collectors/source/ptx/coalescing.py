"""What one memory request costs a warp, from its lanes' addresses.

In global memory the cost is the distinct sectors and lines. In shared memory it is the wavefronts that bank conflicts
need.
"""

from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.ptx.values import WARP, Array, ceil_div

SECTOR_BYTES = 32
LINE_BYTES = 128
_TAGS_PER_CYCLE = 4
"""The lines that L1 can look up in a cycle."""
_BANK_BYTES = 4
_INACTIVE = 2**62
"""The address of a lane that takes no part. It sorts after all real ones."""
_LANES = np.arange(WARP)
_HASH_FACTORS = np.array([pow(0x9E3779B97F4A7C15, lane + 1, 2**63 - 25) | 1 for lane in range(WARP)])
"""Odd and unrelated, so that different rows of addresses all but surely get different weighted sums."""


class RequestCost(NamedTuple):
    """Each by (block, warp), or by whatever broadcasts to that."""

    requests: Array
    """1, or 0 if no lane is active."""
    lanes: Array
    addresses: Array
    """Distinct ones."""
    sectors: Array
    ideal_sectors: Array
    lines: Array
    bank_wavefronts: Array
    ideal_wavefronts: Array
    l1_wavefronts: Array


class RequestCosts:
    """Most requests repeat a few patterns, so each pattern is worked out once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[object, ...], RequestCost] = {}

    def of(self, address: Array, mask: Array, width: int, *, can_pair: bool, broadcasts: bool) -> RequestCost:
        """The cost of ``width`` bytes for each lane.

        With ``can_pair``, neighbouring lanes that read one address take the room of one in a wavefront. With
        ``broadcasts``, a bank serves all the lanes that want one word at once.
        """
        # Moving a warp's addresses by whole lines changes nothing.
        first_line = address[:, :, :1] & -LINE_BYTES
        pattern = address - first_line
        if mask.size > 1:
            pattern = np.where(mask, pattern, _INACTIVE)
        if len(pattern) > 1 and (pattern == pattern[:1]).all():
            pattern = pattern[:1]
        key = (hash(pattern.tobytes()), pattern.shape, width, can_pair, broadcasts)
        if key not in self._seen:
            blocks_and_warps = pattern.shape[:2]
            rows = np.broadcast_to(pattern, (*blocks_and_warps, WARP)).reshape(-1, WARP)
            hashes = (rows ^ (rows >> 32)) @ _HASH_FACTORS
            _, distinct_rows, distinct_of_row = np.unique(hashes, return_index=True, return_inverse=True)
            costs = _cost_of_rows(rows[distinct_rows], width, can_pair, broadcasts)
            self._seen[key] = RequestCost(*(cost[distinct_of_row].reshape(blocks_and_warps) for cost in costs))
        return self._seen[key]


def _first_of_each(ordered: Array, active: Array) -> Array:
    """A mask of the first active lane with each value, in sorted rows."""
    is_first = active.copy()
    is_first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return is_first


def _cost_of_rows(rows: Array, width: int, can_pair: bool, broadcasts: bool) -> RequestCost:
    """Each row holds the addresses of one warp."""
    ordered = np.sort(rows, axis=1)
    active = ordered != _INACTIVE
    addresses = _first_of_each(ordered, active).sum(1)
    lines = _first_of_each(ordered // LINE_BYTES, active).sum(1)

    # A wavefront carries 128 bytes, so wide accesses go in phases, by halves or quarters of the warp.
    word_bytes = min(max(width, _BANK_BYTES), SECTOR_BYTES)
    phases = word_bytes // _BANK_BYTES
    wavefronts, ideal = _wavefronts(rows, word_bytes, phases, broadcasts)
    if can_pair and phases > 1 and (paired := _lanes_pair_up(rows)).any():
        wavefronts[paired], ideal[paired] = _wavefronts(rows[paired], word_bytes, phases // 2, broadcasts)
    return RequestCost(
        requests=active[:, 0].astype(int),
        lanes=active.sum(1),
        addresses=addresses,
        sectors=_first_of_each(ordered // SECTOR_BYTES, active).sum(1),
        ideal_sectors=ceil_div(addresses * width, SECTOR_BYTES),
        lines=lines,
        bank_wavefronts=wavefronts,
        ideal_wavefronts=ideal,
        l1_wavefronts=np.maximum(wavefronts, ceil_div(lines, _TAGS_PER_CYCLE)),
    )


def _lanes_pair_up(rows: Array) -> Array:
    """For each warp, whether all lanes share their address with the next lane, or all with the lane two away."""
    inactive = rows == _INACTIVE
    paired = np.zeros(len(rows), bool)
    for partner in (_LANES ^ 1, _LANES ^ 2):
        paired |= ((rows == rows[:, partner]) | inactive | inactive[:, partner]).all(1)
    return paired


def _wavefronts(rows: Array, word_bytes: int, phases: int, broadcasts: bool) -> tuple[Array, Array]:
    """Wavefronts with and without conflicts: in each phase, the most words that one bank has to serve."""
    by_phase = np.sort(rows.reshape(len(rows) * phases, -1), axis=1)
    words, active = by_phase // word_bytes, by_phase != _INACTIVE
    is_served = _first_of_each(words, active) if broadcasts else active
    banks = LINE_BYTES // word_bytes
    # Numbering each phase's banks after the last one's lets a single count serve all phases.
    bank = words % banks + banks * np.arange(len(words))[:, None]
    words_per_bank = np.bincount(bank[is_served], minlength=banks * len(words))
    busiest_bank = words_per_bank.reshape(len(rows), phases, banks).max(2)
    return busiest_bank.sum(1), (busiest_bank > 0).sum(1)
