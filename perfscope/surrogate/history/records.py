"""What every format of measurements is read into."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from perfscope.core.candidate import Outcome, Params
from perfscope.surrogate.params import plain_value

DOCS = "docs/search/rank.md"
_FAILURES = {
    "compil": "compile",
    "runtime": "runtime",
    "computation": "runtime",
    "timeout": "timeout",
    "correctness": "incorrect",
    "validation": "incorrect",
    "invalid": "invalid",
    "constraints": "invalid",
    "devicelimits": "invalid",
}
_SENTINEL = 1e15
"""Tuners write 1e20, or the largest float, as the time of a failure."""


class Record(msgspec.Struct, frozen=True, gc=False):
    params: Params
    outcome: Outcome
    gpu: str | None = None
    id: str | None = None
    cost_s: float | None = None
    """How long compiling, checking and timing it took."""


@dataclass(frozen=True)
class Recording:
    records: list[Record]
    warnings: list[str] = field(default_factory=list)
    one_run: bool = True
    """Whether it is one tool's run on one problem, whose times compare with no other file's."""
    named_gpus: tuple[str, ...] = ()
    """Those that the file itself names."""


def failure(status: str) -> str:
    """A tool's word for a failure, in ours where we have one."""
    return next((ours for theirs, ours in _FAILURES.items() if status.lower().startswith(theirs)), status[:80])


def positive(value: Any, scale: float = 1.0) -> float | None:
    """A reading in base units, or ``None`` for whatever a tool writes in the place of one."""
    number: Any = plain_value(value) if isinstance(value, str) else value
    return number * scale if type(number) in (int, float) and 0 < number < _SENTINEL else None


def outcome_of(time_s: float | None, energy_j: float | None, status: str | None) -> Outcome:
    """``status`` is set only for a failure."""
    if status or (time_s is None and energy_j is None):
        return Outcome(failed=failure(status or "failed"))
    return Outcome(time_s=time_s, energy_j=energy_j)
