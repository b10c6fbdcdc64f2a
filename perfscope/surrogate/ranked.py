"""A candidate's place in a ranking."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from perfscope.core.estimate import Estimate
from perfscope.surrogate.verdicts.work import Flag

Decision = Literal["measure", "skip", "infeasible"]


def slowness(leader: str, causes: Sequence[str]) -> str:
    """The sentence that ends the reason of a candidate that is clearly behind."""
    return f"Slower than {leader}: {'; '.join(causes)}"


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
    flags: tuple[Flag, ...] = ()
    """Signs that it does not do its task. It then ranks below all sound candidates, until a measurement clears it."""
    slower_than: str | None = None
    """The leader, if `slower_because` is not empty."""
    slower_because: tuple[str, ...] = ()
    """The differences that explain most of its gap to the leader, the weightiest first."""
    notes: Mapping[str, Any] = {}
    """What forecasters noted, such as ``counters``."""

    def to_json(self) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.to_builtins(self)
        row |= {key: list(row[key]) for key in ("flags", "slower_because")}
        notes = {"counters": None} | row.pop("notes")
        return row | {key: value for key, value in notes.items() if key not in row}
