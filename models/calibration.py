"""Calibrations: a user's own measurements of one GPU, kept in ``$PERFSCOPE_HOME/calibrations``.

The file holds the measurements and not what was fitted to them, so it stays good when the weights change.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pandas as pd

from perfscope.core.errors import InputError, os_reason
from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.core.op_table import op_of, ops_table
from perfscope.core.ops import Amount, AnyOp
from perfscope.core.stored import check_version, replacing, slug, version_of
from perfscope.models.runtime.adjustment import Adjustment
from perfscope.models.runtime.model import RuntimeModel

FORMAT = 1


class Measurement(msgspec.Struct, frozen=True):
    op: AnyOp
    time_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)]
    flops: Amount
    dram_bytes: Amount
    """A traced operator's own figures may differ from its op's."""

    @staticmethod
    def from_table(rows: pd.DataFrame) -> "list[Measurement]":
        fields = [
            {"op": op_of(row).to_dict(), **{name: row[name] for name in ("time_s", "flops", "dram_bytes")}}
            for row in rows.to_dict("records")
        ]
        return msgspec.convert(fields, list[Measurement])


class FamilyCalibration(msgspec.Struct, frozen=True, kw_only=True):
    error_before: float
    error_after: float
    """Mean errors as fractions, each measurement forecast without its own help."""
    measurements: Annotated[list[Measurement], msgspec.Meta(min_length=1)]


class Calibration(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    format: int = FORMAT
    name: str
    gpu: str
    """The card's id."""
    created: str
    families: dict[str, FamilyCalibration]

    def table(self) -> pd.DataFrame:
        """The measurements, with the columns that `nearest_measurements` promises."""
        rows = [row for family in self.families.values() for row in family.measurements]
        readings = {name: [getattr(row, name) for row in rows] for name in ("time_s", "flops", "dram_bytes")}
        return ops_table([row.op for row in rows]).assign(**readings, gpu=self.gpu, source="your calibration")

    def adjustments(self, model: RuntimeModel, gpu: Gpu) -> dict[str, Adjustment]:
        """Fitted once for each model and card."""
        key = (gpu, [id(family) for family in (*model.fitted.values(), *model.for_own_cards.values())])
        if self._fitted.get("key") != key:
            self._fitted.update(key=key, model=model, adjustments=model.adjustments(self.table(), gpu))
        adjustments: dict[str, Adjustment] = self._fitted["adjustments"]
        return adjustments

    @cached_property
    def _fitted(self) -> dict[str, Any]:
        return {}

    def save(self) -> Path:
        path = calibration_path(self.name)
        with replacing(path) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")
        return path


def calibration_name(gpu: Gpu) -> str:
    """A card from a file is told by its figures too: an edited specification is another card."""
    stem = slug(gpu.id) or "gpu"
    if gpu.source != "file":
        return stem
    return f"{stem}-{hashlib.sha256(msgspec.json.encode(gpu, order='sorted')).hexdigest()[:8]}"


def calibration_path(name: str) -> Path:
    return home_folder() / "calibrations" / f"{name}.json"


def calibration_names() -> Iterator[str]:
    return (path.stem for path in sorted(calibration_path("any").parent.glob("*.json")))


def find_calibration(gpu: Gpu) -> Calibration | None:
    name = calibration_name(gpu)
    return read_calibration(name) if calibration_path(name).is_file() else None


def read_calibration(name: str) -> Calibration:
    path = calibration_path(name)
    advice = f"Run `perfscope calibrate --remove {name}`, and calibrate again."
    try:
        return _decoded(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read this calibration: {os_reason(error)}. {advice}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot use this calibration: {str(error)[:200]}. {advice}") from error


@lru_cache(maxsize=16)
def _decoded(path: Path, text: bytes) -> Calibration:
    check_version(path, "a calibration", version_of(text), FORMAT)
    return msgspec.json.decode(text, type=Calibration)
