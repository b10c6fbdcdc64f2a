"""Measured candidates of one task on one GPU: what a model is scored and trained on."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import Floats, SearchEvidence
from perfscope.surrogate.llm.question import SpeedupQuestion, fingerprint


@dataclass(frozen=True)
class MeasuredPool:
    evidence: SearchEvidence
    """The GPU and the reference, with no measurement for a prompt to show."""
    candidates: Sequence[Candidate]
    """Without the reference."""
    speed_ups: Floats
    """0 for a failure."""

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def questions(self) -> list[SpeedupQuestion]:
        return [SpeedupQuestion(candidate, self.evidence) for candidate in self.candidates]

    def take(self, places: Sequence[int]) -> "MeasuredPool":
        candidates = [self.candidates[place] for place in places]
        return replace(self, candidates=candidates, speed_ups=self.speed_ups[np.array(places, dtype=int)])

    def where(self, wanted: Callable[[str], bool]) -> "MeasuredPool":
        """Those whose fingerprints are wanted."""
        return self.take([place for place, one in enumerate(self.candidates) if wanted(fingerprint(one))])

    def sample(self, count: int, seed: int) -> "MeasuredPool":
        """In random order. The lot is drawn from the content, so a larger sample starts with the smaller one."""
        lots = [hashlib.sha256(f"{seed} {fingerprint(one)}".encode()).digest() for one in self.candidates]
        return self.take(sorted(range(len(self)), key=lots.__getitem__)[:count])


def sample_all(pools: Sequence[MeasuredPool], count: int, seed: int) -> list[MeasuredPool]:
    """At most ``count`` in all, shared evenly. What a small pool cannot use goes to the larger ones."""
    samples = []
    for done, pool in enumerate(sorted(pools, key=len)):
        samples.append(pool.sample(count // (len(pools) - done), seed))
        count -= len(samples[-1])
    return [sample for sample in samples if len(sample)]
