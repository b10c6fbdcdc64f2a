"""The public tuning tables, and the histories that each is searched with."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
from msgspec.structs import replace

from perfscope.core.candidate import Candidate, HistoryRow, Outcome
from perfscope.datasets.library import contents_of, load_table
from perfscope.surrogate.history import Table
from perfscope.surrogate.params import params_label
from perfscope.surrogate.replay import is_flat

SOURCE = "tuning-tables"
"""These tables chose the surrogate's settings."""
UNSEEN_SOURCE = "triton-autotune"
"""These chose nothing."""
TWIN = 0.95
"""Two GPUs whose times have a higher Spearman correlation are near twins."""

ALONE = "no history"
OTHERS = "history from other GPUs, no near twin"
TWINS = "history with a near twin"
SHUFFLED = "shuffled history"
REVERSED = "reversed history"

_SHAPES_PER_GPU = 6
_LEAST_CONFIGURATIONS = 50
_PROBLEM = ["m", "n", "k", "dtype", "triton"]


@dataclass(frozen=True)
class SearchCase:
    """One kernel's tuning table on one GPU, to be searched."""

    kernel: str
    table: Table
    others: Sequence[Table]
    """The same kernel on other GPUs."""

    @property
    def name(self) -> str:
        return f"{self.kernel} on {self.table.gpu}"

    @property
    def kinds(self) -> list[str]:
        """The kinds of history that there are tables for."""
        kinds = [ALONE]
        if not self.others:
            return kinds
        if self._non_twins:
            kinds.append(OTHERS)
        if len(self._non_twins) < len(self.others):
            kinds.append(TWINS)
        return [*kinds, SHUFFLED, REVERSED]

    def history(self, kind: str, seed: int) -> list[HistoryRow]:
        """The other GPUs' measurements, in one of the `kinds`. Shuffled and reversed times are meant to mislead."""
        if kind == ALONE:
            return []
        tables = self._non_twins if kind == OTHERS else self.others
        random, history = np.random.default_rng(seed), []
        for table in tables:
            rows = history_rows(table)
            if kind == SHUFFLED:
                rows = _with_times_of(rows, [rows[at] for at in random.permutation(len(rows))])
            elif kind == REVERSED:
                worked = sorted((row for row in rows if row.time_s), key=lambda row: row.time_s or 0)
                rows = [*_with_times_of(worked, worked[::-1]), *(row for row in rows if not row.time_s)]
            history += rows
        return history

    @cached_property
    def _non_twins(self) -> list[Table]:
        own = times_of(self.table)
        return [other for other in self.others if own.corr(times_of(other), method="spearman") <= TWIN]


def cases(kernels: Sequence[str] = ()) -> Iterator[SearchCase]:
    """One for each table that is not flat, of these kernels or of all. Flat tables still serve as history."""
    names: dict[str, list[str]] = {}
    for name in sorted(contents_of(SOURCE).rows):
        names.setdefault(name.partition("__")[0], []).append(name)
    for kernel in kernels or names:
        tables = [_table(name.partition("__")[2], load_table(SOURCE, name)) for name in names[kernel]]
        for table in tables:
            if not is_flat(table):
                yield SearchCase(kernel, table, [other for other in tables if other is not table])


def unseen_cases() -> Iterator[SearchCase]:
    """A few shapes of a Triton matmul on each GPU: the first by a hash of their names, of those that are not flat."""
    for gpu in sorted(contents_of(UNSEEN_SOURCE).rows):
        yield from islice(_shuffled_shapes(gpu), _SHAPES_PER_GPU)


def _shuffled_shapes(gpu: str) -> Iterator[SearchCase]:
    shapes = {
        "matmul {}x{}x{} {}, Triton {}".format(*problem): rows
        for problem, rows in load_table(UNSEEN_SOURCE, gpu).groupby(_PROBLEM, observed=True)
        if len(rows) >= _LEAST_CONFIGURATIONS
    }
    for name in sorted(shapes, key=lambda name: hashlib.sha256(f"perfscope {name}".encode()).digest()):
        table = _table(gpu, shapes[name].drop(columns=_PROBLEM).assign(status="ok"))
        if not is_flat(table):
            yield SearchCase(name, table, others=[])


def history_rows(table: Table) -> list[HistoryRow]:
    return [HistoryRow(params=c.params, gpu=table.gpu, time_s=table.outcomes[c.id].time_s) for c in table.candidates]


def times_of(table: Table) -> "pd.Series[float]":
    """By id, with NaN for a failure."""
    return pd.Series({name: outcome.time_s for name, outcome in table.outcomes.items()}, dtype="float64")


def _with_times_of(rows: Sequence[HistoryRow], donors: Sequence[HistoryRow]) -> list[HistoryRow]:
    return [replace(row, time_s=donor.time_s) for row, donor in zip(rows, donors, strict=True)]


def _table(gpu: str, rows: pd.DataFrame) -> Table:
    columns = rows.drop(columns=["status", "time_s"])
    names = list(columns.columns)
    params = [dict(zip(names, values, strict=True)) for values in columns.to_numpy().tolist()]
    candidates = [Candidate(id=params_label(one), params=one) for one in params]
    outcomes = {
        candidate.id: Outcome(time_s=time_s) if status == "ok" else Outcome(failed=status)
        for candidate, status, time_s in zip(candidates, rows["status"], rows["time_s"], strict=True)
    }
    return Table(gpu, candidates, outcomes, {}, [])
