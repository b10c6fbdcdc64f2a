"""What measuring one candidate gave."""

from typing import Any

import msgspec

from perfscope.core.candidate import Outcome, Params
from perfscope.core.estimate import Estimate

_ORIGINS = {
    "time_s": "measured",
    "reference_time_s": "measured",
    "power_w": "measured",
    "speedup": "derived",
    "energy_j": "derived",
    "roof_fraction": "derived",
}


class CandidateMeasurement(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    params: Params = {}
    gpu: str
    """The device's model. A CPU's starts with ``cpu:``."""
    reference: str
    failed: str | None = None
    """``compile``, ``runtime``, ``timeout``, ``incorrect``, ``cheat``, or ``reference`` if the fault is that one's."""
    reason: str | None = None
    time_s: Estimate | None = None
    reference_time_s: Estimate | None = None
    speedup: Estimate | None = None
    energy_j: float | None = None
    power_w: float | None = None
    roof_fraction: float | None = None
    bound: str | None = None
    throttled: str | None = None
    checks: list[str] = []
    """Those that it passed."""
    tolerance: float | None = None
    repeatable: bool | None = None
    """Whether the same inputs gave the same bits."""
    l2_flushed: bool | None = None
    calls_per_round: int | None = None
    rounds_s: list[float] = []
    reference_rounds_s: list[float] = []
    missing: dict[str, str] = {}
    warnings: list[str] = []

    @property
    def outcome(self) -> Outcome:
        return Outcome(time_s=self.time_s.value if self.time_s else None, energy_j=self.energy_j, failed=self.failed)

    def to_json(self) -> dict[str, Any]:
        """Times are plain numbers with their ``intervals`` beside them, so that this is a row of history too."""
        row: dict[str, Any] = msgspec.to_builtins(self)
        estimates = {name: row[name] for name in ("time_s", "reference_time_s", "speedup") if row[name]}
        return row | {
            **{name: estimate["value"] for name, estimate in estimates.items()},
            "intervals": {name: [estimate["low"], estimate["high"]] for name, estimate in estimates.items()},
            "origins": {name: origin for name, origin in _ORIGINS.items() if row[name] is not None},
        }
