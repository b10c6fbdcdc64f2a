"""A candidate's place in a ranking."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from perfscope.core.estimate import Estimate

Decision = Literal["measure", "skip", "infeasible"]


class RankedCandidate(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    time_s: Estimate | None
    """``None`` without evidence. A measured time is its own interval."""
    energy_j: Estimate | None
    p_best: float
    decision: Decision
    """A candidate that has been measured is a ``skip``, or ``infeasible`` if it failed."""
    reason: str
    origin: Literal["measured", "predicted"] | None
    notes: Mapping[str, Any] = {}
    """What forecasters noted, such as ``counters``."""

    def to_json(self) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.to_builtins(self)
        notes = {"counters": None} | row.pop("notes")
        return row | {key: value for key, value in notes.items() if key not in row}
