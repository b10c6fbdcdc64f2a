"""Sequences of kernels that repeat: candidates for fusion or for a CUDA graph."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.launches import in_families
from perfscope.analysis.names import short_name
from perfscope.analysis.spans import Floats, seconds_since
from perfscope.analysis.timeline import LONG_PAUSE_S
from perfscope.core.run import Run

MIN_REPEATS = 3
_MOST_CHAINS = 5
_NAMES_SHOWN = 12
_ANCHORS_TRIED = 6
Ints = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Consecutive kernels of one stream. Times are summed over all repeats."""

    remedy: Literal["fuse", "graph"]
    kernels: tuple[str, ...]
    """The first few short names."""
    length: int
    repeats: int
    time_s: float
    gain_s: float
    """Fused: all but the longest kernel's time. In a graph: the gaps between the kernels."""


@dataclass(frozen=True)
class _Sequence:
    """Every launch in stream order."""

    names: "pd.Series[Any]"
    time_s: Floats
    gap_s: Floats
    """Since the kernel before; 0 where unknown."""
    opens_stream: NDArray[np.bool_]
    in_graph: NDArray[np.bool_]


def find_chains(run: Run) -> list[Chain]:
    """The chains with the most to gain, best first."""
    sequence = _sequence(run)
    if sequence is None:
        return []
    chains = [*_fusable(sequence), *_capturable(sequence)]
    return sorted((chain for chain in chains if chain.gain_s > 0), key=lambda chain: -chain.gain_s)


def _sequence(run: Run) -> _Sequence | None:
    table = run.activities[["name", "device", "rank", "stream", "start_ns", "time_s", "in_graph"]]
    # A predicted run has no times of day, but its rows are in program order. Other untimed rows may be samples.
    ordered = table.start_ns.notna() | (run.info.origin == "predicted")
    table = table[(run.activities.kind == "kernel") & ordered & table.time_s.notna() & table.name.notna()]
    if len(table) < 2 * MIN_REPEATS:
        return None
    stream = table.groupby(["device", "rank", "stream"], dropna=False, sort=False).ngroup().to_numpy()
    start = seconds_since(table.start_ns, int(table.start_ns.fillna(0).iloc[0]))
    order = np.lexsort((np.nan_to_num(start), stream))
    time_s = table.time_s.to_numpy()[order]
    opens_stream = np.r_[True, np.diff(stream[order]) != 0]
    gap_s = np.r_[0.0, np.nan_to_num(np.diff(start[order]) - time_s[:-1])]
    is_launch_gap = ~opens_stream & (gap_s >= 0) & (gap_s <= LONG_PAUSE_S)
    return _Sequence(
        names=table.name.iloc[order],
        time_s=time_s,
        gap_s=np.where(is_launch_gap, gap_s, 0.0),
        opens_stream=opens_stream,
        in_graph=table.in_graph.to_numpy()[order],
    )


def _fusable(sequence: _Sequence) -> list[Chain]:
    """Unbroken stretches of pointwise kernels, each of which makes a round trip to memory."""
    pointwise = in_families(sequence.names, "pointwise")
    follows_pointwise = np.r_[False, pointwise[:-1]]
    continues_stretch = pointwise & follows_pointwise & ~sequence.opens_stream
    starts = np.flatnonzero(~continues_stretch)
    gain = np.add.reduceat(sequence.time_s, starts) - np.maximum.reduceat(sequence.time_s, starts)
    return _repeated(sequence, starts, gain, "fuse")[:_MOST_CHAINS]


def _capturable(sequence: _Sequence) -> list[Chain]:
    """The loop body with the most idle time inside it, found by cutting at a kernel that it launches once."""
    codes = sequence.names.cat.codes.to_numpy()
    counts = np.bincount(codes)
    # Kernels with the same count of launches are likely in the same loop, so one of them is enough to try.
    distinct_counts, anchors = np.unique(counts, return_index=True)
    # A collective waits for its inputs, usually on a stream of its own, and no graph shortens that.
    gap_s = np.where(sequence.in_graph | in_families(sequence.names, "communication"), 0.0, sequence.gap_s)
    found: list[Chain] = []
    for anchor in anchors[distinct_counts >= MIN_REPEATS][:_ANCHORS_TRIED]:
        starts = np.flatnonzero(sequence.opens_stream | (codes == anchor))
        found += _repeated(sequence, starts, np.add.reduceat(gap_s, starts), "graph")[:1]
    return sorted(found, key=lambda chain: -chain.gain_s)[:1]


def _repeated(sequence: _Sequence, starts: Ints, gain: Floats, remedy: Literal["fuse", "graph"]) -> list[Chain]:
    """Cuts the sequence at ``starts`` and gathers the pieces that recur, by summed gain."""
    codes = sequence.names.cat.codes.to_numpy().astype("uint64")
    lengths = np.diff(np.r_[starts, len(codes)])
    shortest = 2 if remedy == "fuse" else 1
    wanted = lengths >= shortest
    if wanted.sum() < MIN_REPEATS:
        return []
    position = (np.arange(len(codes)) - np.repeat(starts, lengths)).astype("uint64")
    # Pieces with the same kernels at the same positions have the same sum of these.
    hashes = pd.util.hash_array(codes << np.uint64(32) | position)
    pieces = pd.DataFrame(
        {
            "fingerprint": np.add.reduceat(hashes, starts),
            "stream": np.cumsum(sequence.opens_stream)[starts],
            "start": starts,
            "length": lengths,
            "time_s": np.add.reduceat(sequence.time_s, starts),
            "gain_s": gain,
        },
        copy=False,
    )[wanted]
    groups = pieces.groupby("fingerprint").agg(
        start=("start", "first"),
        length=("length", "first"),
        repeats=("start", "size"),
        time_s=("time_s", "sum"),
        gain_s=("gain_s", "sum"),
    )
    # Ranks that each run a sequence once do not make it a loop.
    in_one_stream = pieces.groupby(["fingerprint", "stream"]).size().groupby("fingerprint").max()
    best = groups[in_one_stream >= MIN_REPEATS].nlargest(_MOST_CHAINS, "gain_s")
    return [
        Chain(
            remedy=remedy,
            kernels=tuple(map(short_name, sequence.names.iloc[row["start"] :][: min(row["length"], _NAMES_SHOWN)])),
            length=row["length"],
            repeats=row["repeats"],
            time_s=row["time_s"],
            gain_s=row["gain_s"],
        )
        for row in best.to_dict("records")
    ]
