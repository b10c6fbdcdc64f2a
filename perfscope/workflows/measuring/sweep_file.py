"""A sweep's CSV file, in the form that ``perfscope datasets add`` reads. Each row is on disk once it is measured."""

import csv
import io
import os
from pathlib import Path

from perfscope.collectors.harness.operators import OperatorReading
from perfscope.core.errors import InputError, os_reason
from perfscope.core.op_table import SIZE_COLUMNS, TEXT_COLUMNS, ops_table
from perfscope.core.ops import Op

_OP_COLUMNS = (*TEXT_COLUMNS, *SIZE_COLUMNS)
_COLUMNS = ("gpu", *_OP_COLUMNS, "time_s", "power_w", "clock_hz", "library_version", "variant")
_HEADER = ",".join(_COLUMNS) + "\n"


class SweepFile:
    """All of its rows are from one model of device, at one ``variant`` of clock and power limit."""

    def __init__(self, path: Path, gpu: str, variant: str) -> None:
        self.path, self._labels = path, {"gpu": gpu, "variant": variant}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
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
        return [op for op, cells in zip(ops, _cells(ops), strict=True) if cells not in self._done]

    def add(self, reading: OperatorReading) -> None:
        numbers = [
            "" if value is None else f"{value:.5e}" for value in (reading.time_s, reading.power_w, reading.clock_hz)
        ]
        row = [
            self._labels["gpu"],
            *_cells([reading.op])[0],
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


def _cells(ops: list[Op]) -> list[tuple[str, ...]]:
    rows = ops_table(ops)[list(_OP_COLUMNS)].itertuples(index=False)
    return [tuple(v if isinstance(v, str) else "" if v is None or v != v else f"{v:.0f}" for v in row) for row in rows]
