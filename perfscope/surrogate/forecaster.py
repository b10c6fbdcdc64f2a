"""What the surrogate asks of a forecaster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from perfscope.core.candidate import Candidate, Objective, Outcome
from perfscope.core.gpu import Gpu
from perfscope.surrogate.verdicts.work import CandidateWork

Floats = NDArray[np.float64]

Z90 = 1.645
"""The standard deviations from the middle of a 90% interval to either end."""


@dataclass(frozen=True)
class SearchEvidence:
    """What a search knows so far."""

    gpu: Gpu | None
    """``None`` for a GPU of which only the name is known."""
    objective: Objective
    reference: Candidate
    measured: Sequence[tuple[Candidate, Outcome]] = ()
    notes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What the cheaper forecasters have noted, by candidate id."""


@dataclass(frozen=True)
class Opinions:
    """One forecaster's view of some candidates, in their order."""

    log_cost: Floats
    """The natural logarithm of seconds or joules. NaN abstains, and infinity expects a failure."""
    spread: Floats
    """Its standard deviation, by the forecaster's own account."""
    absolute: bool
    """Whether the level holds for this GPU. If not, only differences between candidates mean anything."""
    infeasible: Mapping[int, str] = field(default_factory=dict)
    """By position, why a candidate certainly cannot compile or launch."""
    notes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """By position, JSON for the ranking's rows, such as ``counters``."""
    warnings: Sequence[str] = ()
    work: Mapping[int, CandidateWork] = field(default_factory=dict)
    """By position, what was counted in a candidate's code. Flags and the reasons for slowness come from it."""


class CandidateForecaster(Protocol):
    """The surrogate asks about each candidate at most once, and learns from `tell` how far to believe the answers."""

    @property
    def name(self) -> str: ...

    @property
    def costly(self) -> bool:
        """In a search, a costly forecaster is asked only about leaders that the others cannot separate."""

    def forecast(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> Opinions:
        """A failure is an abstention with a warning, never an exception."""
