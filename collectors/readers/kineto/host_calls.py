"""The calls table: where the host waited, allocated, or began a step."""

import numpy as np
import pandas as pd

from perfscope.collectors.readers.kineto.events import Integers
from perfscope.collectors.readers.kineto.nesting import Nesting, pick
from perfscope.collectors.readers.kineto.records import RecordedSpans, call_kind
from perfscope.core.tables import make_table, stack_tables


def calls_table(
    calls: RecordedSpans[str], steps: RecordedSpans[str], blocking_copies: Integers, nesting: Nesting, base_ns: int
) -> pd.DataFrame:
    """``blocking_copies`` are the calls that are asynchronous only in name."""
    kinds = np.array([call_kind(name) for name in calls.keys], object)
    waits = (kinds == "sync")[calls.key]
    waits[blocking_copies] = True
    chosen = np.flatnonzero(waits | (kinds == "alloc")[calls.key])
    operator_names = np.array([*(key[0] for key in nesting.operators.keys), None], object)
    host = {
        "kind": pd.Categorical.from_codes(waits[chosen].astype(int), pd.Index(["alloc", "sync"])),
        "name": np.array(calls.keys, object)[calls.key[chosen]],
        "start_ns": calls.start_ns[chosen] + base_ns,
        "time_s": calls.duration_ns[chosen] / 1e9,
        "operator_name": operator_names[pick(nesting.operators.key, _as_written(nesting, calls, chosen))],
    }
    marks = {
        "kind": "step",
        "name": np.array(steps.keys, object)[steps.key],
        "start_ns": steps.start_ns + base_ns,
        "time_s": steps.duration_ns / 1e9,
    }
    table = stack_tables("calls", [make_table("calls", host), make_table("calls", marks)])
    return table.sort_values("start_ns", kind="stable", ignore_index=True)


def _as_written(nesting: Nesting, calls: RecordedSpans[str], chosen: Integers) -> Integers:
    """The outermost ATen operator around each call: users wrote `item`, not the `_local_scalar_dense` inside it."""
    is_aten = np.array([key[0].startswith("aten::") for key in nesting.operators.keys], np.int64)
    found = nesting.innermost(calls, chosen)
    pending = np.flatnonzero(found >= 0)
    while len(pending):
        parent = nesting.parent[found[pending]]
        climbs = pick(is_aten, pick(nesting.operators.key, parent)) == 1
        pending = pending[climbs]
        found[pending] = parent[climbs]
    return found
