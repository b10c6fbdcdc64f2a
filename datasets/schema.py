"""The measurements table: an op table, and what was measured for each op, where and how.

Converters give the compact form, which has only the columns that their rows use. `expand` makes the full table.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.op_table import SIZE_COLUMNS, TEXT_COLUMNS, table_from_columns

LABELS = ("gpu", "source", "licence", "library_version", "variant", "part", "caveat")
READINGS = ("time_s", "power_w", "clock_hz")
_TRACED_WORK = ("flops", "dram_bytes")


def compact(columns: Mapping[str, Any], *, group: Sequence[Any], key: Sequence[Any] | None = None) -> pd.DataFrame:
    """Rows from arrays and single values.

    Rows that agree in the sizes ``group`` fall on the same side of a split by shape. ``key`` is the whole shape, if
    that is more than the group; it orders the rows for sampling. Unless ``timing`` is given, they were timed in a loop.
    """
    length = len(columns["time_s"])
    columns = {"timing": "loop", **columns}
    table = pd.DataFrame({name: _column(name, values, length) for name, values in columns.items()})
    table["shape_group"] = _checksums("", group, length)
    table["shape_order"] = _checksums("s", group if key is None else key, length)
    return table


def compact_ops(ops: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Rows from an op table and further columns. Ops that amount to the same work count as one shape."""
    described = {name: ops[name] for name in (*TEXT_COLUMNS, *SIZE_COLUMNS)}
    return compact({**described, **columns}, group=[ops["flops"] % 2**53, ops["dram_bytes"] % 2**53])


def with_origin(rows: pd.DataFrame, source: str, licence: str, *, trainable: bool) -> pd.DataFrame:
    labels = {name: _column(name, text, len(rows)) for name, text in {"source": source, "licence": licence}.items()}
    return rows.assign(trainable=trainable, **labels)


def join(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Compact tables as one. Text stays categorical, which `pandas.concat` alone does not see to."""
    texts = {name for part in parts for name in part.columns if _is_text(name)}
    kinds = {
        name: pd.CategoricalDtype(
            sorted({text for part in parts if name in part for text in part[name].cat.categories})
        )
        for name in texts
    }
    filled = [part.assign(**dict.fromkeys(texts - set(part.columns))) for part in parts]
    return pd.concat([part.astype(kinds) for part in filled], ignore_index=True)


def expand(rows: pd.DataFrame) -> pd.DataFrame:
    """The full measurements table of compact rows."""
    given = {name: _texts(rows, name) for name in TEXT_COLUMNS if name in rows}
    given |= {name: rows[name].to_numpy("float64") for name in SIZE_COLUMNS if name in rows}
    table = table_from_columns(given, len(rows))
    for name in _TRACED_WORK:
        if name in rows:
            table[name] = np.where(rows[name].isna(), table[name], rows[name])
    for name in LABELS:
        table[name] = pd.Series(_texts(rows, name), dtype=object, copy=False)
    for name in READINGS:
        table[name] = rows[name].to_numpy("float64") if name in rows else np.nan
    for name, dtype in (("trainable", "bool"), ("shape_group", "uint32"), ("shape_order", "uint32")):
        table[name] = rows[name].to_numpy(dtype) if name in rows else np.zeros(len(rows), dtype)
    return table


def _is_text(name: str) -> bool:
    return name in TEXT_COLUMNS or name in LABELS


def _column(name: str, values: Any, length: int) -> Any:
    if not _is_text(name):
        return np.broadcast_to(np.asarray(values, "float64"), length)
    if np.ndim(values) == 0:
        return pd.Categorical([values]).take(np.zeros(length, int))
    return pd.Categorical(values)


def _texts(rows: pd.DataFrame, name: str) -> npt.NDArray[np.object_]:
    if name not in rows:
        return np.full(len(rows), None, object)
    column = rows[name].astype("category").cat
    texts: npt.NDArray[np.object_] = np.array([*column.categories, None], object)[column.codes.to_numpy()]
    return texts


def _checksums(prefix: str, sizes: Sequence[Any], length: int) -> npt.NDArray[np.uint32]:
    """The CRC-32 of each row's sizes, written as decimal integers between commas."""
    shapes = pd.DataFrame({axis: np.broadcast_to(np.asarray(size, "int64"), length) for axis, size in enumerate(sizes)})
    distinct = shapes.drop_duplicates().to_numpy().tolist()
    sums = np.array([zlib.crc32((prefix + ",".join(map(str, shape))).encode()) for shape in distinct], "uint32")
    return sums[shapes.groupby(list(shapes), sort=False).ngroup().to_numpy()]
