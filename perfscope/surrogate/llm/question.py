"""What a model is asked, and what any way of reaching a model must offer."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import Floats, SearchEvidence
from perfscope.surrogate.llm.spending import Spent


@dataclass(frozen=True)
class SpeedupQuestion:
    """How much faster is ``candidate`` than ``evidence.reference``?"""

    candidate: Candidate
    evidence: SearchEvidence


@dataclass(frozen=True)
class Answers:
    probabilities: Sequence[Floats | None]
    """Over the bins, in the questions' order. ``None`` abstains."""
    warnings: Sequence[str] = field(default_factory=list)


class Model(Protocol):
    spent: Spent

    @property
    def any_reference(self) -> bool:
        """Whether it can compare with any candidate. An adapter knows only the reference that it was trained with."""

    def answer(self, questions: Sequence[SpeedupQuestion]) -> Answers:
        """A failure is an abstention with a warning, never an exception."""


def fingerprint(candidate: Candidate) -> str:
    """The same for candidates with the same content, whatever their ids."""
    content = msgspec.structs.replace(candidate, id="", reference=False)
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:20]
