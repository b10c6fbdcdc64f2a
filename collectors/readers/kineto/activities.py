"""The activities table: kernels, copies and memsets, each with the call that launched it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from perfscope.collectors.readers.kineto.events import Flags, Integers, count, parse
from perfscope.collectors.readers.kineto.nesting import pick
from perfscope.collectors.readers.kineto.records import ActivityKey, RecordedSpans
from perfscope.core.tables import LAUNCH_SHAPE, make_table, table_from_rows


def activities_table(
    spans: RecordedSpans[ActivityKey], calls: RecordedSpans[str], launch: Integers, base_ns: int
) -> pd.DataFrame:
    """``launch`` is each activity's position in ``calls``, or -1."""
    if not len(spans):
        return make_table("activities")
    table = table_from_rows("activities", [_row(key) for key in spans.keys]).take(spans.key).reset_index(drop=True)
    unmatched = launch < 0
    table["start_ns"] = pd.arrays.IntegerArray(spans.start_ns + base_ns, np.zeros(len(spans), bool))
    table["time_s"] = spans.duration_ns / 1e9
    table["launch_ns"] = pd.arrays.IntegerArray(pick(calls.start_ns, launch) + base_ns, unmatched)
    table["launch_time_s"] = np.where(unmatched, np.nan, pick(calls.duration_ns, launch) / 1e9)
    table["in_graph"] |= named(calls, launch, "GraphLaunch")
    _count_blocks(table, named(calls, launch, "hip(Ext|Hcc)ModuleLaunchKernel"))
    return table


def named(calls: RecordedSpans[str], chosen: Integers, pattern: str) -> Flags:
    """Whether each chosen call's name has the pattern. False for -1."""
    matches = np.array([bool(re.search(pattern, name)) for name in calls.keys], np.int64)
    found: Flags = pick(matches, pick(calls.key, chosen)) == 1
    return found


def _row(key: ActivityKey) -> dict[str, Any]:
    kind, name, pid, tid, *fields = key
    device, stream, grid, block, registers, shared, size, graph = map(parse, fields)
    return {
        "kind": kind,
        "name": name or "(unnamed)",
        # A peer-to-peer copy has no device argument, but every activity is drawn on its device's and stream's row.
        "device": count(pid if device is None else device) or 0,
        "stream": count(str(tid).removeprefix("stream ") if stream is None else stream, limit=2**53),
        **dict(zip(LAUNCH_SHAPE, (*_triple(grid), *_triple(block)), strict=True)),
        "registers": count(registers),
        "shared_bytes": count(shared),
        "bytes": count(size, limit=2**53),
        "in_graph": bool(count(graph, limit=2**64)),
    }


def _triple(value: Any) -> list[int | None]:
    return [count(size) or None for size in value] if isinstance(value, list) and len(value) == 3 else [None] * 3


def _count_blocks(table: pd.DataFrame, in_threads: Flags) -> None:
    """Some HIP launch calls give the grid in threads, and ROCm's tracer passes that on."""
    if not in_threads.any():
        return
    axes = list(zip(LAUNCH_SHAPE[:3], LAUNCH_SHAPE[3:], strict=True))
    for grid, block in axes:
        in_threads = in_threads & (table[grid] % table[block] == 0).to_numpy(bool, na_value=False)
    for grid, block in axes:
        table[grid] = table[grid].mask(in_threads, table[grid] // table[block])
