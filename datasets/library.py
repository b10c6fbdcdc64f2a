"""Keeping data sets, and loading them by source and op."""

from collections.abc import Collection

import pandas as pd

from perfscope.core.catalogue import catalogue
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import KINDS
from perfscope.datasets import store
from perfscope.datasets.schema import expand, join, with_origin
from perfscope.datasets.sources import SOURCES
from perfscope.datasets.sources.converter import Converted

Names = str | Collection[str] | None

_SETTING = ("gpu", "dtype", "library", "library_version", "variant")


def keep(name: str, converted: Converted, *, licence: str, trainable: bool) -> None:
    """Store a data set, in the place of any other of that name."""
    tables = dict(converted.tables)
    if converted.ops:
        for kind, rows in join(converted.ops).groupby("op", observed=True):
            tables[str(kind)] = rows.dropna(axis="columns", how="all")
    contents = store.Contents(
        licence=licence,
        trainable=trainable,
        rows={table: len(rows) for table, rows in tables.items()},
        left_out=converted.left_out,
        gpus=[gpu for gpu in converted.gpus.values() if gpu not in catalogue()],
    )
    store.write(name, contents, tables, converted.files)


def contents_of(name: str) -> store.Contents:
    if name in store.stored_names():
        return store.read_contents(name)
    if name in SOURCES:
        raise UnavailableError(f"The data set {name} is not here yet. Run `perfscope datasets fetch {name}`.")
    raise InputError(f"{name[:80]!r} is not a data set. `perfscope datasets list` names them.")


def load(
    names: Names = None,
    *,
    ops: Names = None,
    dtypes: Names = None,
    gpus: Names = None,
    libraries: Names = None,
    sample: int | None = None,
) -> pd.DataFrame:
    """Measurements of single ops, from the data sets ``names`` or from all that are stored.

    All of them come to millions of rows and 2 GB, so narrow the choice. ``sample`` keeps that many rows of each
    source, op, GPU, data type, library and variant: always the same ones, and mostly the same shapes on every GPU.
    """
    chosen = store.stored_names() if names is None else _listed(names)
    if names is None and not chosen:
        raise UnavailableError(f"There are no data sets in {store.datasets_folder()}. Run `perfscope datasets fetch`.")
    kinds = list(KINDS) if ops is None else _listed(ops)
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"{unknown[0]!r} is not a kind of op. The kinds are {', '.join(KINDS)}.")
    parts = []
    for name in chosen:
        contents = contents_of(name)
        for kind in (kind for kind in kinds if kind in contents.rows):
            rows = _select(store.read_table(name, kind), {"dtype": dtypes, "gpu": gpus, "library": libraries}, sample)
            parts.append(with_origin(rows, name, contents.licence, trainable=contents.trainable))
    return expand(join(parts) if parts else pd.DataFrame())


def load_table(name: str, table: str) -> pd.DataFrame:
    """A table that is not of single ops, such as energaizer's ``networks``. docs/models/datasets.md lists them."""
    contents = contents_of(name)
    if table not in contents.rows:
        if name in SOURCES and table in SOURCES[name].required_tables:
            raise UnavailableError(f"The stored {name} lacks its table {table}. Run `perfscope datasets fetch {name}`.")
        raise InputError(f"{name} has no table {table!r}. It has {', '.join(contents.rows)}.")
    rows = store.read_table(name, table)
    plain = rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))
    if "op" not in rows:
        return plain
    ops = expand(rows)[list(ops_table([]))]
    return ops.join(plain.drop(columns=ops.columns, errors="ignore"))


def gpu_of(gpu_id: str) -> Gpu:
    """The card that a ``gpu`` column means."""
    for gpu in catalogue():
        if gpu.id == gpu_id:
            return gpu
    for name in store.stored_names():
        for gpu in store.read_contents(name).gpus:
            if gpu.id == gpu_id:
                return gpu
    raise InputError(f"{gpu_id[:80]!r} is neither in the catalogue nor in a stored data set. See `perfscope gpus`.")


def _listed(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _select(rows: pd.DataFrame, wanted: dict[str, Names], sample: int | None) -> pd.DataFrame:
    for column, values in wanted.items():
        if values is not None:
            rows = rows[rows[column].isin(_listed(values))] if column in rows else rows.iloc[:0]
    if sample is None:
        return rows
    settings = rows.groupby([column for column in _SETTING if column in rows], observed=True, dropna=False)
    return rows[settings["shape_order"].rank(method="first") <= sample]
