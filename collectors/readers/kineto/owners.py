"""The operators table: one row for each execution that launched something, with its work counted once."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from perfscope.collectors.operators import operator_row, work_of
from perfscope.collectors.readers.kineto.arguments import LIST_DTYPES, inputs_of, list_dtype, runs_sparse, runs_tf32
from perfscope.collectors.readers.kineto.events import Flags, Floats, Integers
from perfscope.collectors.readers.kineto.nesting import Nesting, pick
from perfscope.collectors.readers.kineto.older_traces import completed_call, consumers
from perfscope.collectors.readers.kineto.records import OperatorKey
from perfscope.core.tables import make_table, table_from_rows

_FAMILY = re.compile("conv|attention|norm|softmax|pool")
_MOST_LEVELS = 64


def operators_table(nesting: Nesting, owner: Integers, activities: pd.DataFrame) -> tuple[pd.DataFrame, Integers]:
    """The table, and each activity's row in it (-1 for none), from the innermost operator that launched each."""
    owned = np.flatnonzero(owner >= 0)
    if not len(owned):
        return make_table("operators"), owner
    innermost, slot = np.unique(owner[owned], return_inverse=True)
    executions, row = np.unique(_stand_ins(nesting, innermost), return_inverse=True)
    row = row[slot]

    names = activities.name.cat
    codes = names.codes.to_numpy()[owned]

    def of_kernels(trait: Callable[[str], int]) -> Integers:
        """For each execution, the largest value that the name of any of its kernels gives."""
        return _largest(np.array([trait(name) for name in names.categories])[codes], row, len(executions))

    has_kernel = _largest((activities.kind == "kernel").to_numpy()[owned], row, len(executions))
    # An operator that only copies has its bytes on the copy, which may cross PCIe and not DRAM.
    has_work = has_kernel & ~of_kernels(runs_sparse)
    keys = nesting.operators.keys
    traits = {
        "key": nesting.operators.key[executions],
        "has_work": has_work,
        "tf32": of_kernels(runs_tf32),
        "list_dtype": of_kernels(list_dtype),
        "consumer": consumers(nesting, executions),
    }
    variant = pd.DataFrame(traits).groupby(list(traits), sort=False).ngroup().to_numpy()
    first = np.unique(variant, return_index=True)[1]
    rows = [
        _row(keys[key], bool(works), bool(tf32), LIST_DTYPES[dtype], keys[consumer] if consumer >= 0 else None)
        for key, works, tf32, dtype, consumer in zip(*(values[first] for values in traits.values()), strict=True)
    ]
    table = table_from_rows("operators", rows).take(variant).reset_index(drop=True)
    wrappers = _wrappers(nesting, executions, table.flops.to_numpy())
    for column in ("ops", "flops", "dram_bytes", "precision"):
        table[column] = table[column].mask(wrappers)

    rows_of_activities = np.full(len(owner), -1)
    rows_of_activities[owned] = row
    return table, rows_of_activities


def _largest(values: Any, group: Integers, groups: int) -> Integers:
    largest = np.zeros(groups, np.int64)
    np.maximum.at(largest, group, values.astype(np.int64))
    return largest


def _row(
    key: OperatorKey, has_work: bool, tf32: bool, dtype_of_lists: str, consumer: OperatorKey | None
) -> dict[str, Any]:
    inputs, work = inputs_of(key, dtype_of_lists), None
    if inputs and has_work:
        work = work_of(key[0], inputs, tf32=tf32)
        if work is None and (call := completed_call(key[0], inputs, consumer)):
            work = work_of(*call, tf32=tf32)
    if work:
        work = replace(work, dram_bytes=work.dram_bytes - work.cleared_bytes)
    # A kernel's name may give only the size of a list's type, so the shapes are shown as they were recorded.
    return operator_row(key[0], inputs_of(key) if dtype_of_lists else inputs, work)


def _stand_ins(nesting: Nesting, innermost: Integers) -> Integers:
    """Each operator, or its parent where it is only an unknown back end of that parent."""
    keys, key = nesting.operators.keys, nesting.operators.key
    parent = nesting.parent[innermost]
    pairs, pair = np.unique(key[innermost] * (len(keys) + 1) + pick(key, parent) + 1, return_inverse=True)
    children, parents = np.divmod(pairs, len(keys) + 1)
    climbs = [
        above > 0 and _implements(keys[below], keys[above - 1]) for below, above in zip(children, parents, strict=True)
    ]
    return np.where(np.array(climbs)[pair], parent, innermost)


def _implements(child: OperatorKey, parent: OperatorKey) -> bool:
    is_embedding = (parent[0], child[0]) == ("aten::embedding", "aten::index_select")
    if not is_embedding and not set(_FAMILY.findall(child[0])) & set(_FAMILY.findall(parent[0])):
        return False
    return work_of(child[0], inputs_of(child)) is None and work_of(parent[0], inputs_of(parent)) is not None


def _wrappers(nesting: Nesting, executions: Integers, flops: Floats) -> Flags:
    """The executions that hand most of their arithmetic to one inside them, which therefore has it already."""
    wraps = np.zeros(len(executions), bool)
    inner = np.flatnonzero(flops > 0)
    above = nesting.parent[executions[inner]]
    for _ in range(_MOST_LEVELS):
        inner, above = inner[above >= 0], above[above >= 0]
        outer = np.minimum(np.searchsorted(executions, above), len(executions) - 1)
        wraps[outer[(executions[outer] == above) & (2 * flops[inner] >= flops[outer])]] = True
        above = nesting.parent[above]
    return wraps
