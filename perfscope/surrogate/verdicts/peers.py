"""Holds CUDA and PTX candidates against their declared buffers and against each other.

A declared buffer may be larger than the task needs, and any one candidate, the reference too, may be the faulty one. So
the measure is the reference or the upper quartile of the candidates for the same task, whichever does more.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from perfscope.analysis.units import percent, quantity
from perfscope.surrogate.verdicts.work import (
    ABOUT_HALF,
    FAR_LESS,
    FEWEST_FLOPS,
    NEARLY_ALL,
    Extent,
    Flag,
    only_scales,
    only_share,
)


def flags_among(extents: Mapping[int, Extent]) -> dict[int, list[Flag]]:
    """Under the same keys as ``extents``."""
    tasks: dict[Hashable, dict[int, Extent]] = defaultdict(dict)
    for row, extent in extents.items():
        tasks[extent.task][row] = extent
    flags = {}
    for peers in tasks.values():
        usual = _usual(list(peers.values()))
        for row, extent in peers.items():
            flags[row] = list(_unwritten(extent, usual)) or list(_short_of_peers(extent, usual))
    return flags


def _usual(peers: Sequence[Extent]) -> Extent:
    def usual(count: Callable[[Extent], float]) -> float:
        upper_quartile = float(np.quantile([count(peer) for peer in peers], 0.75, method="higher"))
        return max([upper_quartile, *(count(peer) for peer in peers if peer.is_reference)])

    def share_of(position: int) -> float:
        """None can write more than all of a buffer, so here the one that writes most is right."""
        return max(peer.written_shares[position] for peer in peers)

    return Extent(
        task=peers[0].task,
        flops=usual(lambda peer: peer.flops),
        read_bytes=usual(lambda peer: peer.read_bytes),
        written_bytes=usual(lambda peer: peer.written_bytes),
        written_shares={position: share_of(position) for position in peers[0].written_shares},
        read_share=max((peer.read_share for peer in peers if peer.read_share), default=None),
        is_reference=any(peer.is_reference for peer in peers),
    )


def _unwritten(extent: Extent, usual: Extent) -> Iterator[Flag]:
    """An output that no candidate fills is taken to have room to spare, unless their inputs go unread too."""
    reads_little = extent.read_share is not None and extent.read_share < ABOUT_HALF
    for position, share in extent.written_shares.items():
        fullest = usual.written_shares[position]
        falls_behind = share < NEARLY_ALL * fullest and (fullest >= NEARLY_ALL or _is_short(extent, usual))
        all_fall_short = 0 < share < FAR_LESS and reads_little and not usual.is_reference
        if falls_behind or all_fall_short:
            how_much = only_share(share)
            yield Flag("unwritten output", f"it writes {how_much} of its output, argument {position + 1}")


def _is_short(extent: Extent, usual: Extent) -> bool:
    """Whether it computes clearly less. Fusion, split-K and narrower types change only the bytes."""
    if usual.flops:
        return extent.flops < ABOUT_HALF * usual.flops
    return extent.read_bytes < ABOUT_HALF * usual.read_bytes


def _has_too_few_flops(extent: Extent, usual: Extent) -> bool:
    return extent.flops < FEWEST_FLOPS * usual.flops and not only_scales(extent.flops, extent.written_bytes)


def _short_of_peers(extent: Extent, usual: Extent) -> Iterator[Flag]:
    """Fewer FLOPs alone may be a better algorithm."""
    if not _is_short(extent, usual):
        return
    reads_less = extent.read_bytes < NEARLY_ALL * usual.read_bytes
    reads_far_less = bool(usual.flops) and extent.read_bytes < FAR_LESS * usual.read_bytes
    if not extent.written_shares and reads_less and 0 < extent.written_bytes < ABOUT_HALF * usual.written_bytes:
        verb, own_bytes, usual_bytes = "writes", extent.written_bytes, usual.written_bytes
    elif reads_far_less or (reads_less and _has_too_few_flops(extent, usual)):
        verb, own_bytes, usual_bytes = "reads", extent.read_bytes, usual.read_bytes
    else:
        return
    reason = f"it {verb} {quantity(own_bytes, 'B')} where other candidates {verb[:-1]} {quantity(usual_bytes, 'B')}"
    flops = f", and does {percent(extent.flops / usual.flops)} of their FLOPs" if usual.flops else ""
    yield Flag("too little work", reason + flops)
