"""Forecasts of a list's operators, through the forward ops that they amount to."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import op_of, ops_table
from perfscope.core.ops import Op
from perfscope.models.backward import WIDENING
from perfscope.models.feasibility import infeasible_reasons
from perfscope.models.forecast_parts import NearestMeasurement
from perfscope.models.forecaster import Forecaster, add_up, widened
from perfscope.models.power import Mix, Thrift
from perfscope.models.runtime import nearest_measurements
from perfscope.workflows.forecasting.op_list import Entry

MAX_OP_BYTES = 1e15
"""An op that moves over a petabyte is a slip of the keyboard, not a question."""
_NEAREST_SHOWN = 3
_BACKWARD = "a backward pass is forecast from its forward equivalents"


@dataclass(frozen=True)
class ForwardOps:
    """A list's operators as forward ops, which the models know. A backward pass amounts to several."""

    table: pd.DataFrame
    """The forward ops."""
    owner: NDArray[np.int64]
    """For each, the position in `entries` of the entry that it is part of."""
    weight: NDArray[np.float64]
    entries: pd.DataFrame
    """The entries that are operators, indexed by their rows in the user's list."""

    @staticmethod
    def of(listed: Sequence[Entry]) -> "ForwardOps":
        ops, rows, weight = _forward_ops(listed)
        table = ops_table(ops)
        if len(absurd := np.flatnonzero(table.dram_bytes > MAX_OP_BYTES)):
            place = f"Op {rows[absurd[0]] + 1} ({table.op[absurd[0]]})"
            raise InputError(f"{place} would move over a petabyte, the limit. Check its sizes.")
        index, first, owner = np.unique(rows, return_index=True, return_inverse=True)
        entries = listed if len(index) == len(listed) else [listed[row] for row in index.tolist()]

        def of_entries(field: str, dtype: type) -> "pd.Series[Any]":
            values: NDArray[Any] = np.fromiter(map(attrgetter(field), entries), dtype, len(entries))
            return pd.Series(values, dtype=values.dtype, copy=False)

        described = {
            "op": pd.Series(table.op.to_numpy()[first], dtype=object),
            "asked": of_entries("op", object),
            "name": of_entries("name", object),
            "count": of_entries("count", float),
            "backward": of_entries("backward", bool),
            **{key: np.bincount(owner, table[key] * weight) for key in ("flops", "dram_bytes")},
        }
        return ForwardOps(table, owner, weight, pd.DataFrame(described).set_axis(index))

    @property
    def counts(self) -> NDArray[np.float64]:
        """How often each forward op runs in the whole list."""
        return np.asarray(self.entries["count"].to_numpy()[self.owner] * self.weight, "float64")

    def forecast(self, forecaster: Forecaster, *, thrift: bool) -> tuple[pd.DataFrame, Thrift | None]:
        """A row for each of `entries`; and with ``thrift``, the setting that uses the least energy for them all."""
        reasons = infeasible_reasons(self.table, forecaster.gpu)
        feasible = self.table[pd.isna(reasons)]
        times = forecaster.times(feasible)
        counts = self.counts
        at_setting = forecaster.at_setting(feasible, times, Mix(counts[pd.isna(reasons)]))
        rows = self._per_entry(at_setting.reindex(self.table.index), reasons)
        if not thrift or counts[pd.notna(reasons)].any() or not counts.any():
            return rows, None
        return rows, forecaster.thriftiest(feasible, times, counts[pd.isna(reasons)])

    def nearest(self, row: int, gpu: Gpu) -> list[NearestMeasurement]:
        """The real measurements most like the entry in this row of the user's list."""
        part = self.table.iloc[int(np.searchsorted(self.owner, np.searchsorted(self.entries.index, row)))]
        return [
            NearestMeasurement(gpu=one["gpu"], time_s=one["time_s"], source=one["source"], op=op_of(one).to_dict())
            for one in nearest_measurements(part, gpu, _NEAREST_SHOWN).to_dict("records")
        ]

    def _per_entry(self, forecasts: pd.DataFrame, reasons: NDArray[np.object_]) -> pd.DataFrame:
        entries = self.entries.reset_index(drop=True)
        sums = widened(
            add_up(forecasts, self.weight, self.owner, len(entries)), np.where(entries.backward, WIDENING, 1.0)
        )
        first = np.unique(self.owner, return_index=True)[1]
        infeasible = np.full(len(entries), None, object)
        infeasible[self.owner[pd.notna(reasons)]] = reasons[pd.notna(reasons)]
        why = forecasts.extrapolation.to_numpy(object)[first]
        why[entries.backward.to_numpy() & pd.isna(why) & pd.isna(infeasible)] = _BACKWARD
        why[pd.isna(why)] = None
        details = {
            "extrapolated": pd.notna(why),
            "extrapolation": pd.Series(why, dtype=object),
            "infeasible": pd.Series(infeasible, dtype=object),
            "bound": pd.Series(forecasts.bound.to_numpy(object)[first], dtype=object),
            **{key: np.bincount(self.owner, forecasts[key] * self.weight) for key in ("compute_s", "memory_s")},
            **{key: forecasts[key].to_numpy("float64")[first] for key in ("waves", "clock_hz")},
        }
        return pd.concat([entries, sums, pd.DataFrame(details)], axis=1).set_axis(self.entries.index)


def _forward_ops(listed: Sequence[Entry]) -> tuple[list[Op], NDArray[np.int64], NDArray[np.float64]]:
    """Each with its entry's row, and how often it runs for one execution of that entry."""
    plain = [entry.op for entry in listed if not entry.backward and isinstance(entry.op, Op)]
    if len(plain) == len(listed):
        return plain, np.arange(len(plain)), np.ones(len(plain))
    parts = [
        (op, row, times)
        for row, entry in enumerate(listed)
        if isinstance(entry.op, Op)
        for op, times in (entry.op.backward() if entry.backward else ((entry.op, 1.0),))
    ]
    rows, weights = [row for _, row, _ in parts], [times for *_, times in parts]
    return [op for op, *_ in parts], np.array(rows, "int64"), np.array(weights, "float64")
