"""Picks the built-in forecasters for candidates with source or an op. Each is slow to import, so that waits."""

from collections.abc import Sequence
from pathlib import Path

from perfscope.core.candidate import Candidate
from perfscope.surrogate.forecaster import CandidateForecaster

_MOST_READ_AHEAD = 200
"""In a search of more candidates, only the leaders' source is compiled and emulated."""


def built_in_forecasters(
    candidates: Sequence[Candidate], folders: Sequence[Path] = (), *, search: bool = True
) -> list[CandidateForecaster]:
    """Source may include files from ``folders``."""
    forecasters: list[CandidateForecaster] = []
    if any(candidate.source and candidate.language in ("cuda", "ptx") for candidate in candidates):
        from perfscope.surrogate.source import SourceForecaster

        forecasters.append(SourceForecaster(folders, costly=search and len(candidates) > _MOST_READ_AHEAD))
    if any(candidate.op for candidate in candidates):
        from perfscope.surrogate.operators import OperatorForecaster

        forecasters.append(OperatorForecaster())
    return forecasters
