"""Many ops as one table: the form that data sets hold and models take.

The columns are ``op``, the ops' own fields, and the work that they imply: ``flops``, ``dram_bytes`` and ``precision``.
A pair such as ``size`` becomes ``size_h`` and ``size_w``. Sizes are floats, so that products cannot overflow, and are
NaN in the rows of other kinds. Text columns hold Python strings or ``None``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.core.ops import KINDS, Op

_FIELD_TYPES = {field.name: field.type for kind in KINDS.values() for field in msgspec.structs.fields(kind)}


def _is_text(annotation: Any) -> bool:
    """For ``str``, a ``Literal`` of strings, or a union with either."""
    return annotation is str or isinstance(annotation, str) or any(map(_is_text, get_args(annotation)))


TEXT_COLUMNS = ("op", *(field for field, annotation in _FIELD_TYPES.items() if _is_text(annotation)))
PAIRS = tuple(field for field, annotation in _FIELD_TYPES.items() if get_origin(annotation) is tuple)
FLAG_COLUMNS = tuple(field for field, annotation in _FIELD_TYPES.items() if annotation is bool)


def _columns_of(field: str) -> tuple[str, ...]:
    return (f"{field}_h", f"{field}_w") if field in PAIRS else (field,)


SIZE_COLUMNS = tuple(column for field in _FIELD_TYPES if field not in TEXT_COLUMNS for column in _columns_of(field))


def ops_table(ops: Sequence[Op]) -> pd.DataFrame:
    """One row per op, in order."""
    columns = _blank(len(ops))
    every_op = np.fromiter(ops, object, len(ops))
    kind_of_row, kinds = pd.factorize(np.fromiter(map(type, ops), object, len(ops)))
    for number, kind in enumerate(kinds):
        rows = np.flatnonzero(kind_of_row == number)
        columns["op"][rows] = kind.__struct_config__.tag
        # One flat list of all the values is far quicker than asking each op for each field.
        values = list(chain.from_iterable(map(msgspec.structs.astuple, every_op[rows])))
        fields = kind.__struct_fields__
        for place, field in enumerate(fields):
            for name, part in zip(_columns_of(field), _arrays_of(field, values[place :: len(fields)]), strict=True):
                columns[name][rows] = part
    return _with_work(columns)


def _arrays_of(field: str, values: list[Any]) -> NDArray[Any]:
    """One field's values as an array for each of its columns; of length 1 if they are all the same, as is common."""
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        values = values[:1]
    if field in PAIRS:
        return np.fromiter(chain.from_iterable(values), "float64", 2 * len(values)).reshape(-1, 2).T
    return np.fromiter(values, object if field in TEXT_COLUMNS else "float64", len(values))[np.newaxis]


def table_from_columns(given: Mapping[str, Any], length: int) -> pd.DataFrame:
    """A table from arrays or single values, without building each op. What is left out takes its default."""
    columns = _blank(length)
    for name, values in given.items():
        columns[name][:] = values if np.ndim(values) == 0 else np.asarray(values)
    for tag in pd.unique(columns["op"]):
        of_kind = columns["op"] == tag
        for field in msgspec.structs.fields(KINDS[tag]):
            if field.required or field.default is None:
                continue
            for name, default in zip(_columns_of(field.name), np.atleast_1d(field.default).tolist(), strict=True):
                columns[name][of_kind & pd.isna(columns[name])] = default
    return _with_work(columns)


def op_of(row: Mapping[Any, Any]) -> Op:
    """The op in one row of a table."""
    fields: dict[str, Any] = {"op": row["op"]}
    for field in msgspec.structs.fields(KINDS[row["op"]]):
        values = [row[name] for name in _columns_of(field.name)]
        if not pd.isna(values[0]):
            convert = str if field.name in TEXT_COLUMNS else bool if field.type is bool else round
            fields[field.encode_name] = list(map(convert, values)) if field.name in PAIRS else convert(values[0])
    return Op.from_dict(fields)


def rows_of_kinds(table: pd.DataFrame, wanted: Callable[[type[Op]], bool]) -> NDArray[np.bool_]:
    """Which rows hold an op whose class is ``wanted``."""
    return table["op"].isin([tag for tag, kind in KINDS.items() if wanted(kind)]).to_numpy()


def footprint_bytes(table: pd.DataFrame) -> NDArray[np.float64]:
    """Each row's `Op.footprint_bytes`."""
    footprints = table["dram_bytes"].to_numpy("float64", copy=True)
    for rows, batch in _batches(table, lambda kind: kind.footprint_bytes is not Op.footprint_bytes):
        footprints[rows] = batch.footprint_bytes
    return footprints


def narrowed_to(table: pd.DataFrame, kinds: Iterable[type[Op]]) -> pd.DataFrame:
    """The table without the columns that only other kinds of op fill. Rows are then much quicker to pick from it."""
    fields = {field for kind in kinds for field in kind.__struct_fields__}
    return table.drop(columns=[name for field in _FIELD_TYPES.keys() - fields for name in _columns_of(field)])


def _blank(length: int) -> dict[str, Any]:
    """Text is ``None``, which is what an empty array of objects holds, and sizes are NaN."""
    texts = {name: np.empty(length, object) for name in TEXT_COLUMNS}
    return texts | {name: np.full(length, np.nan) for name in SIZE_COLUMNS}


def _with_work(columns: dict[str, Any]) -> pd.DataFrame:
    length = len(columns["op"])
    columns["kv_heads"] = np.where(np.isnan(columns["kv_heads"]), columns["heads"], columns["kv_heads"])
    work = {"flops": np.zeros(length), "dram_bytes": np.zeros(length), "precision": np.empty(length, object)}
    for rows, batch in _batches(columns):
        for name, values in work.items():
            values[rows] = getattr(batch, name)
    series = {name: pd.Series(values, dtype=values.dtype, copy=False) for name, values in (columns | work).items()}
    return pd.DataFrame(series, copy=False)


def _batches(
    columns: Mapping[str, Any] | pd.DataFrame, wanted: Callable[[type[Op]], bool] = lambda _: True
) -> Iterator[tuple[NDArray[np.intp], Op]]:
    """The rows of each kind and data type, and one op that holds their sizes as arrays: its formulas serve them all."""
    (tag_codes, tags), (dtype_codes, dtypes) = (pd.factorize(np.asarray(columns[name])) for name in ("op", "dtype"))
    group = tag_codes * len(dtypes) + dtype_codes
    for code in pd.unique(group):
        kind = KINDS[tags[code // len(dtypes)]]
        if not wanted(kind):
            continue
        rows = np.flatnonzero(group == code)
        fields: dict[str, Any] = {}
        for field in set(kind.__struct_fields__) - set(Op.__struct_fields__):
            parts = tuple(np.asarray(columns[name]).take(rows) for name in _columns_of(field))
            fields[field] = parts if field in PAIRS else parts[0]
        yield rows, kind(**fields, dtype=dtypes[code % len(dtypes)])
