"""A sweep's CSV file, in the form that ``perfscope datasets add`` reads. Each row is on disk once it is measured."""

import csv
import io
import os
from pathlib import Path

import pandas as pd

from perfscope.collectors.harness.operators import OperatorReading
from perfscope.core.errors import InputError, os_reason
from perfscope.core.op_table import SIZE_COLUMNS, TEXT_COLUMNS, ops_table, table_from_columns
from perfscope.core.ops import Op
from perfscope.core.stored import replacing

_OP_COLUMNS = (*TEXT_COLUMNS, *SIZE_COLUMNS)
_READING_COLUMNS = ("time_s", "power_w", "clock_hz", "library_version", "variant")
_COLUMNS = ("gpu", *_OP_COLUMNS, *_READING_COLUMNS)
_HEADER = ",".join(_COLUMNS) + "\n"


class SweepFile:
    """All of its rows are from one model of device, at one ``variant`` of clock and power limit."""

    def __init__(self, path: Path, gpu: str, variant: str) -> None:
        self.path, self._labels = path, {"gpu": gpu, "variant": variant}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _add_new_columns(path)
            with path.open("a+b") as file:
                file.seek(0)
                if not _HEADER.encode().startswith(file.read(len(_HEADER))):
                    raise InputError(f"{path} is there already, and is not as a sweep wrote it. Name another with -o.")
                file.seek(0)
                # A kill can leave half a row.
                whole = (data := file.read())[: data.rfind(b"\n") + 1]
                file.truncate(len(whole))
                file.write(b"" if whole else _HEADER.encode())
        except OSError as error:
            raise self._unwritable(error) from error
        rows = list(csv.DictReader(io.StringIO(whole.decode(errors="replace"))))
        if other := next((row for row in rows if any(row[k] != v for k, v in self._labels.items())), None):
            held = " at ".join(filter(None, (other["gpu"], other["variant"])))
            raise InputError(f"{path} holds a sweep of {held:.80}, which is not comparable. Name another file with -o.")
        self._done = {tuple(row[name] for name in _OP_COLUMNS) for row in rows}
        self.rows = len(rows)

    def lacking(self, ops: list[Op]) -> list[Op]:
        return [op for op, cells in zip(ops, _cells(ops_table(ops)), strict=True) if cells not in self._done]

    def add(self, reading: OperatorReading) -> None:
        numbers = [
            "" if value is None else f"{value:.5e}" for value in (reading.time_s, reading.power_w, reading.clock_hz)
        ]
        row = [
            self._labels["gpu"],
            *_cells(ops_table([reading.op]))[0],
            *numbers,
            reading.library_version,
            self._labels["variant"],
        ]
        try:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise self._unwritable(error) from error
        self.rows += 1

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"{self.path}: cannot write the sweep there: {os_reason(error)}. Name another file with -o.")


def _add_new_columns(path: Path) -> None:
    """Rewrites a sweep of an earlier release, whose ops had fewer fields and called their hot loop ``device``."""
    data = path.read_bytes() if path.exists() else b""
    whole_lines = data[: data.rfind(b"\n") + 1].decode(errors="replace")
    names = tuple(whole_lines.partition("\n")[0].split(","))
    is_a_sweep = names[:2] == ("gpu", "op") and names[-len(_READING_COLUMNS) :] == _READING_COLUMNS
    if not is_a_sweep or names == _COLUMNS or not set(names) <= set(_COLUMNS):
        return
    try:
        rows = pd.read_csv(io.StringIO(whole_lines), dtype=object, keep_default_na=False)
        given = {name: rows[name].replace("", None) for name in names if name in _OP_COLUMNS}
        sizes = {name: given[name].astype(float) for name in SIZE_COLUMNS if name in given}
        ops = table_from_columns(given | sizes | {"timing": given["timing"].replace("device", "loop")}, len(rows))
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is there already, and is not as a sweep wrote it. Name another with -o.") from error
    described = pd.DataFrame(_cells(ops), columns=list(_OP_COLUMNS))
    with replacing(path) as file:
        table = pd.concat([rows[["gpu"]], described, rows[list(_READING_COLUMNS)]], axis=1)
        file.write(table.to_csv(index=False, lineterminator="\n").encode())


def _cells(ops: pd.DataFrame) -> list[tuple[str, ...]]:
    def cell(value: str | float | None) -> str:
        if isinstance(value, str):
            return value
        return "" if pd.isna(value) else f"{value:.0f}"

    return [tuple(map(cell, row)) for row in ops[list(_OP_COLUMNS)].itertuples(index=False)]
