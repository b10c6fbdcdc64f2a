"""A text table's columns of numbers, in base units."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt

from perfscope.core.errors import InputError
from perfscope.core.reading.numbers import GROUPERS, DecimalMark, NumberProblem, readings
from perfscope.core.reading.text_table import TextTable
from perfscope.core.text import encoding_advice

Floats = npt.NDArray[np.float64]

SECONDS = {"ns": 1e-9, "nsec": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "usec": 1e-6, "ms": 1e-3}
SECONDS |= {"msec": 1e-3, "s": 1.0, "sec": 1.0}
BYTES = {"B": 1.0, "KB": 1e3, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}
PLAIN = {"": 1.0}

_LARGEST = 1e30
_NUMBER_AND_UNIT = re.compile(
    rf"'?\+?([\d.,]{{1,40}}(?:[{GROUPERS}]\d{{3}}[\d.,]{{0,20}}){{0,6}}(?:[eE][+-]?\d{{1,3}})?)"
    r"[\s\u00a0\u202f\u2009]*([^\d\s]{0,5})",
    re.ASCII,
)


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with or without a unit, in any locale."""
    return bool(readings(_number_and_unit(cell)[0]))


class Numbers:
    """Reads a table's numeric columns. The decimal mark is decided once, from all of them."""

    def __init__(
        self,
        path: Path,
        table: TextTable,
        columns: Iterable[str],
        counts: Collection[str] = (),
        mark: DecimalMark | None = None,
    ) -> None:
        """``counts`` are further columns, known to hold whole numbers. ``mark`` is that of a table beside it."""
        self._path, self._table, self._counts = path, table, counts
        # Semicolons are what spreadsheets put between cells where the comma is the decimal mark.
        self.mark = mark or DecimalMark(expect_point=table.delimiter != ";")
        for name in (*columns, *counts):
            for cell in dict.fromkeys(table.cells(name)):
                try:
                    self.mark.observe(_number_and_unit(cell)[0], whole=name in counts)
                    self.mark.check_unmixed()
                except NumberProblem as problem:
                    raise self._error(name, cell, f"{problem}. Use the original file, or one kind of mark.") from None

    def column(self, name: str | None, units: Mapping[str, float] = PLAIN, default: str = "") -> Floats:
        """A column in base units; NaN where there is no number. A cell's unit beats the header's, then ``default``."""
        if name is None or name not in self._table.names:
            return np.full(len(self._table.rows), np.nan)
        cells, unit = self._table.cells(name), self._table.unit(name) or default
        values = {cell: self._value(cell, name, units, unit) for cell in dict.fromkeys(cells)}
        return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))

    def read(self, name: str, cell: str) -> float | None:
        """One cell of a column, which has no unit; ``None`` if it is no number."""
        return self._number(name, cell, cell)

    def _number(self, name: str, cell: str, number: str) -> float | None:
        try:
            return self.mark.value(number, whole=name in self._counts)
        except NumberProblem as problem:
            advice = "Use the original file, or save it with commas between cells, decimal points and no grouping."
            raise self._error(name, cell, f"{problem}. {advice}") from None

    def _value(self, cell: str, name: str, units: Mapping[str, float], column_unit: str) -> float:
        number, unit = _number_and_unit(cell)
        value = self._number(name, cell, number)
        if value is None:
            return math.nan
        unit = unit or column_unit
        scale = units.get(unit) or next((units[known] for known in units if known.lower() == unit.lower()), None)
        if scale is None:
            advice = f"Use one of {', '.join(units)}." if any(units) else "Remove the unit."
            raise self._error(name, cell, f"{cell!r} has the unknown unit {unit!r}. {encoding_advice(unit) or advice}")
        return value * scale if value * scale < _LARGEST else math.nan

    def _error(self, name: str, cell: str, problem: str) -> InputError:
        line = self._table.line_numbers[self._table.cells(name).index(cell)]
        return InputError(f"{self._path}, line {line:,}, column {name}: {problem}")


def _number_and_unit(cell: str) -> tuple[str, str]:
    """Both are empty if the cell has another form."""
    match = _NUMBER_AND_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else ("", "")
