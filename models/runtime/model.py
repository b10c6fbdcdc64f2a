"""The runtime model: one model for each family of operators."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import rows_of_kinds
from perfscope.models.runtime.adjustment import Adjustment
from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.family import Constants, Family, column
from perfscope.models.runtime.family_model import Account, FamilyModel
from perfscope.models.runtime.host import HOST_HALF_WIDTH, with_host
from perfscope.models.runtime.inputs import RETRAIN
from perfscope.models.runtime.learned import Learned

SHIPPED = Path(__file__).parent.parent / "weights"
_TIMES = ("time_s", "time_low_s", "time_high_s", "device_time_s", "compute_s", "memory_s")
_BOUNDS = np.array(["compute", "memory", "launch", "link"], object)


def family_rows(ops: pd.DataFrame) -> Iterator[tuple[Family, npt.NDArray[np.intp]]]:
    """Each family that has rows in the table, with their positions."""
    unplaced = len(ops)
    for family in FAMILIES:
        if not unplaced:
            return
        rows = np.flatnonzero(rows_of_kinds(ops, family.kinds.__contains__))
        unplaced -= len(rows)
        if len(rows):
            yield family, rows


@dataclass(frozen=True)
class RuntimeModel:
    fitted: Mapping[str, FamilyModel]
    """By family. The others forecast from their physics alone."""

    @staticmethod
    def fit(measurements: pd.DataFrame, *, effort: float = 1.0) -> "RuntimeModel":
        """Fits the families that have rows here. Leave out beforehand what must not be learned.

        ``effort`` scales the training time. Above 0.2 it refines only what is particular to each measured card.
        """
        from perfscope.models.runtime.training import learn

        found = [(family, learn(family, measurements.iloc[rows], effort)) for family, rows in family_rows(measurements)]
        return RuntimeModel({family.name: FamilyModel(family, learned) for family, learned in found if learned})

    @staticmethod
    def load(folder: Path = SHIPPED) -> "RuntimeModel":
        """Each file is read once, unless it changes."""
        paths = [(family, path) for family in FAMILIES if (path := weights_file(folder, family.name)).exists()]
        return RuntimeModel({family.name: _read(family, path, path.stat().st_mtime_ns) for family, path in paths})

    def save(self, folder: Path) -> None:
        """Writes one file for each fitted family, and leaves the others' files alone."""
        for name, model in self.fitted.items():
            if model.learned:
                model.learned.save(weights_file(folder, name))

    def adjustments(self, measurements: pd.DataFrame, gpu: Gpu) -> dict[str, Adjustment]:
        """What measurements on ``gpu`` say about each family that they belong to."""
        models = [(self._model(family), measurements.iloc[rows]) for family, rows in family_rows(measurements)]
        return {model.family.name: Adjustment.fit(model, model.account(rows, gpu)) for model, rows in models}

    def forecast(
        self, ops: pd.DataFrame, gpu: Gpu, adjustments: Mapping[str, Adjustment] | None = None
    ) -> pd.DataFrame:
        """See `forecast_times`."""
        columns: dict[str, Any] = {name: np.full(len(ops), np.nan) for name in (*_TIMES, "waves", "sustained_clock_hz")}
        columns |= {name: np.full(len(ops), None, object) for name in ("bound", "extrapolation")}
        for family, rows in family_rows(ops):
            model = self._model(family)
            account = model.account(ops if len(rows) == len(ops) else ops.iloc[rows], gpu)
            if adjustment := (adjustments or {}).get(family.name):
                found = _columns(adjustment.apply(account), adjustment.constants, adjustment.host_half_width)
            else:
                found = _columns(account, model.constants, HOST_HALF_WIDTH)
            for name, values in found.items():
                columns[name][rows] = values
        columns["extrapolated"] = pd.notna(columns["extrapolation"])
        return pd.DataFrame({name: pd.Series(values, ops.index, values.dtype) for name, values in columns.items()})

    def _model(self, family: Family) -> FamilyModel:
        return self.fitted.get(family.name) or FamilyModel(family)


def weights_file(folder: Path, family: str) -> Path:
    return folder / f"runtime-{family}.npz"


@lru_cache(maxsize=64)
def _read(family: Family, path: Path, _changed_ns: int) -> FamilyModel:
    try:
        learned = Learned.load(path)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"{path}: these weights are damaged. {RETRAIN}") from error
    return FamilyModel(family, learned)


def _columns(account: Account, constants: Constants, host_half_width: float) -> dict[str, Any]:
    physics, cards, (queued, single) = account.physics, account.cards, account.timing

    def time_s(side: int) -> Any:
        margin = np.exp(side * account.half_width + abs(side) * account.lean)
        host = account.host_factor * np.where(queued, np.exp(side * host_half_width), margin)
        floor_s = np.maximum(least_s, (side > 0) * (account.device_s + account.slack_s))
        return with_host(np.maximum(account.device_s * margin, floor_s), queued, single, constants, host)

    compute_s = column(account.ops, "flops") / cards.peak_flops_per_s
    memory_s = column(account.ops, "dram_bytes") / cards.dram_bytes_per_s
    # No correction may beat the card's peak, unless the physics allows for it, as with Winograd's method.
    least_s = compute_s / physics.most_of_peak
    launch_s = np.where(queued, constants["launch_interval_s"], physics.launch_s)
    limits = [compute_s, memory_s, launch_s, *([] if physics.link_s is None else [np.nan_to_num(physics.link_s)])]
    optional = {"waves": physics.waves, "sustained_clock_hz": physics.sustained_clock_hz}
    return {
        "time_s": time_s(0),
        "time_low_s": time_s(-1),
        "time_high_s": time_s(1),
        "device_time_s": np.maximum(account.device_s, least_s),
        "compute_s": compute_s,
        "memory_s": memory_s,
        "bound": _BOUNDS[np.argmax(limits, axis=0)],
        "extrapolation": account.reasons,
    } | {name: values for name, values in optional.items() if values is not None}
