"""What `perfscope.predict` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pandas as pd

from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.models.forecaster import ENERGY, POWER, TIME, Setting
from perfscope.models.power import Thrift

ESTIMATES = (TIME, POWER, ENERGY)
_NO_POWER = "The specification gives no power limit (tdp_w)."
_NOTHING_RUNS = "Every count is 0, so there is no mean power."


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """A list of ops on one GPU. The totals apply each op's ``count``, and are ``None`` if any op is infeasible."""

    gpu: Gpu
    setting: Setting
    time_s: Estimate | None
    power_w: Estimate | None
    energy_j: Estimate | None
    infeasible: str | None
    calibration: str | None
    ops: pd.DataFrame
    """One row per op, in the input's order, for one execution."""
    least_energy: Thrift | None = None
    """The clock and power limit that use the least energy, where that was asked for."""
    details: dict[int, dict[str, Any]] = field(default_factory=dict)
    """More JSON fields for some rows: an llm's latencies and memory, or an explained op's ``nearest`` measurements."""

    @property
    def extrapolated(self) -> bool:
        return bool(self.ops.extrapolated.any())

    def to_json(self) -> dict[str, Any]:
        totals = {"time_s": self.time_s, "power_w": self.power_w, "energy_j": self.energy_j}
        only = self.details.get(0, {})
        why_missing = self.infeasible or (_NO_POWER if self.ops["count"].any() else _NOTHING_RUNS)
        return {
            "gpu": self.gpu.id,
            "name": self.gpu.name,
            **msgspec.to_builtins(totals),
            **({key: only[key] for key in ("ttft_s", "itl_s") if key in only} if len(self.ops) == 1 else {}),
            "extrapolated": self.extrapolated,
            "infeasible": self.infeasible,
            "missing": {key: why_missing for key, value in totals.items() if value is None},
            "calibration": self.calibration,
            "clock_hz": self.setting.clock_mhz and self.setting.clock_mhz * 1e6,
            "power_limit_w": self.setting.power_limit_w,
            **({"least_energy": msgspec.to_builtins(self.least_energy)} if self.least_energy else {}),
            "ops": self._ops_json(),
        }

    def _ops_json(self) -> list[dict[str, Any]]:
        plain = self.ops.drop(columns=[column for columns in ESTIMATES for column in columns])
        fields = {str(key): [None if value != value else value for value in plain[key].tolist()] for key in plain}
        for columns in ESTIMATES:
            ends = zip(*(self.ops[column].tolist() for column in columns), strict=True)
            fields[columns[0]] = [None if math.isnan(v) else {"value": v, "low": lo, "high": hi} for v, lo, hi in ends]
        rows = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        for row, more in self.details.items():
            rows[row] |= more
        return rows


@dataclass(frozen=True)
class Prediction:
    forecasts: Sequence[Forecast]
    """One for each GPU, in the order asked."""
    warnings: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """One row per GPU and op."""
        return pd.concat([forecast.ops.assign(gpu=forecast.gpu.id) for forecast in self.forecasts], ignore_index=True)

    def to_json(self) -> dict[str, Any]:
        """What ``perfscope predict --json`` prints."""
        forecasts = [forecast.to_json() for forecast in self.forecasts]
        return {"origin": "predicted", "forecasts": forecasts, "warnings": self.warnings}


def estimate_of(row: Mapping[Any, Any], columns: Sequence[str]) -> Estimate | None:
    """The estimate in these three columns of a row; ``None`` if it is unknown."""
    value, low, high = (float(row[column]) for column in columns)
    return None if math.isnan(value) else Estimate(value, min(low, value), max(high, value))
