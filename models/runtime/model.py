"""The runtime model: one model for each family of operators."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
import pandas as pd

from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import narrowed_to
from perfscope.core.ops import KINDS
from perfscope.models.runtime.adjustment import Adjustment
from perfscope.models.runtime.columns import NUMBER_COLUMNS, REASON_COLUMNS, forecast_columns
from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.family import Family
from perfscope.models.runtime.family_model import FamilyModel
from perfscope.models.runtime.host import HOST_HALF_WIDTH
from perfscope.models.runtime.learned import FORMAT, Learned
from perfscope.models.runtime.migration import Migrated, migrated
from perfscope.models.runtime.residual import Rows

SHIPPED = Path(__file__).parent.parent / "weights"
_BLOCK_ROWS = 16384
"""A long table is forecast this many rows at a time, so that the physics' arrays stay in the processor's cache."""


def family_rows(ops: pd.DataFrame) -> Iterator[tuple[Family, Rows]]:
    """Each family that has rows in the table, with their positions."""
    tag_of_row, tags = pd.factorize(ops["op"])
    for family in FAMILIES:
        belongs = np.array([KINDS[tag] in family.kinds for tag in tags], bool)
        if belongs.any():
            yield family, np.flatnonzero(belongs[tag_of_row])


@dataclass(frozen=True)
class RuntimeModel:
    fitted: Mapping[str, FamilyModel]
    """By family. The others forecast from their physics alone."""
    for_own_cards: Mapping[str, Migrated] = field(default_factory=dict)
    """By family, weights of an earlier format. They serve only the cards that the user had measured."""

    @staticmethod
    def fit(measurements: pd.DataFrame, *, effort: float = 1.0) -> "RuntimeModel":
        """Fits the families that have rows here. Leave out beforehand what must not be learned.

        ``effort`` scales the training time. Above 0.2 it refines only what is particular to each measured card.
        """
        from perfscope.models.runtime.training import learn

        fitted = {}
        for family, rows in family_rows(measurements):
            if learned := learn(family, narrowed_to(measurements, family.kinds).take(rows), effort):
                fitted[family.name] = FamilyModel(family, learned)
        return RuntimeModel(fitted)

    @staticmethod
    def load(folder: Path = SHIPPED) -> "RuntimeModel":
        """Each file is read once, unless it changes."""
        fitted, for_own_cards = {}, {}
        for family in FAMILIES:
            path = weights_file(folder, family.name)
            found = _read(family, path, path.stat().st_mtime_ns) if path.exists() else None
            if isinstance(found, FamilyModel):
                fitted[family.name] = found
            elif found:
                for_own_cards[family.name] = found
        return RuntimeModel(fitted, for_own_cards)

    def save(self, folder: Path) -> None:
        """Writes one file for each fitted family, and leaves the others' files alone."""
        for name, model in self.fitted.items():
            if model.learned:
                model.learned.save(weights_file(folder, name))

    def adjustments(self, measurements: pd.DataFrame, gpu: Gpu) -> dict[str, Adjustment]:
        """What measurements on ``gpu`` say about each family that they belong to."""
        adjustments = {}
        for family, rows in family_rows(measurements):
            model = self._model(family, gpu)
            adjustments[family.name] = Adjustment.fit(model, model.account(measurements.iloc[rows], gpu))
        return adjustments

    def forecast(
        self, ops: pd.DataFrame, gpu: Gpu, adjustments: Mapping[str, Adjustment] | None = None
    ) -> pd.DataFrame:
        """See `forecast_times`."""
        columns: dict[str, Any] = {name: np.full(len(ops), np.nan) for name in NUMBER_COLUMNS}
        columns |= {name: np.empty(len(ops), object) for name in REASON_COLUMNS}
        for family, rows in family_rows(ops):
            model, adjustment = self._model(family, gpu), (adjustments or {}).get(family.name)
            if not adjustment and (earlier := self._migrated(family, gpu)):
                adjustment = earlier.adjustment(gpu)
            own_columns = narrowed_to(ops, family.kinds)
            for block in np.array_split(rows, -(-len(rows) // _BLOCK_ROWS)):
                account = model.account(own_columns.take(block), gpu)
                if adjustment:
                    found = forecast_columns(
                        adjustment.apply(account), adjustment.constants, adjustment.host_half_width
                    )
                else:
                    found = forecast_columns(account, model.constants, HOST_HALF_WIDTH)
                for name, values in found.items():
                    columns[name][block] = values
        columns["extrapolated"] = columns["extrapolation"].astype(bool)
        series = {name: pd.Series(values, ops.index, values.dtype, copy=False) for name, values in columns.items()}
        return pd.DataFrame(series, copy=False)

    def _model(self, family: Family, gpu: Gpu) -> FamilyModel:
        if earlier := self._migrated(family, gpu):
            return earlier.model
        return self.fitted.get(family.name) or FamilyModel(family)

    def _migrated(self, family: Family, gpu: Gpu) -> Migrated | None:
        earlier = self.for_own_cards.get(family.name)
        return earlier if earlier and earlier.serves(gpu) else None


def weights_file(folder: Path, family: str) -> Path:
    return folder / f"runtime-{family}.npz"


@lru_cache(maxsize=64)
def _read(family: Family, path: Path, _changed_ns: int) -> FamilyModel | Migrated | None:
    """``None`` for weights of an earlier format that hold nothing of the user's."""
    try:
        learned = Learned.load(path)
        if learned.summary.format == FORMAT:
            return FamilyModel(family, learned)
        shipped = RuntimeModel.load().fitted if path.parent != SHIPPED else {}
        return migrated(learned, shipped.get(family.name) or FamilyModel(family))
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error, msgspec.DecodeError) as error:
        raise InputError(
            f"{path}: these weights are damaged. Run `perfscope train` again, or delete the folder weights in "
            "$PERFSCOPE_HOME to use the shipped ones."
        ) from error
