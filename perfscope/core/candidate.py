"""One way to do a task, and what measuring it gave."""

from typing import Annotated, Any, Literal

import msgspec

from perfscope.core.ops import AnyOp

PYTHON_LANGUAGES = ("python", "pytorch", "triton")
Value = bool | int | float | str
Params = dict[str, Value]
Objective = Literal["time", "energy"]
Side = Annotated[int, msgspec.Meta(ge=1, le=2**40)]
Shape = Annotated[tuple[Side, ...], msgspec.Meta(min_length=1, max_length=3)]


class Buffer(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A device buffer with what measuring needs to know of it. Forecasts need only ``"ptr"``."""

    dtype: str
    elements: Annotated[int, msgspec.Meta(ge=1, le=2**40)]
    role: Literal["in", "out", "inout"] = "in"


Argument = int | float | Literal["ptr"] | Buffer


class Candidate(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Tuning parameters, source with a launch shape, or both."""

    id: str
    params: Params = {}
    """With CUDA source, they become preprocessor definitions."""
    source: str | None = None
    language: str = "cuda"
    kernel: str | None = None
    """The entry point, with any template arguments."""
    grid: Shape | None = None
    block: Shape | None = None
    shared_bytes: Annotated[int, msgspec.Meta(ge=0, le=2**40)] = 0
    args: tuple[Argument, ...] = ()
    op: AnyOp | None = None
    """The work that it does."""
    reference: bool = False
    """Speed-ups refer to this candidate. By default they refer to the first."""
    reference_source: str | None = None
    """The Python file that gives its inputs and its reference, in place of any other."""

    @property
    def is_python(self) -> bool:
        """Whether forecasting it means running its code."""
        return bool(self.source) and self.language in PYTHON_LANGUAGES

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields


class Outcome(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A measurement of one candidate, or why there is none."""

    time_s: float | None = None
    energy_j: float | None = None
    failed: str | None = None
    """Such as ``compile``, ``runtime``, ``timeout`` or ``incorrect``."""

    def cost(self, objective: Objective) -> float | None:
        return None if self.failed else self.time_s if objective == "time" else self.energy_j


class HistoryRow(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An earlier measurement on any GPU. With neither time nor energy, it failed."""

    params: Params
    gpu: str
    """Any label. Rows with the same one are taken to be comparable."""
    time_s: float | None = None
    energy_j: float | None = None
