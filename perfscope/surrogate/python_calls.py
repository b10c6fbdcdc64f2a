"""One call of each Python candidate, beside one call of its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from perfscope.collectors.virtual.calls.request import (
    CANDIDATE_NAMES,
    REFERENCE_NAMES,
    CallRequest,
    PythonSource,
    files_named,
)
from perfscope.core.candidate import Candidate
from perfscope.core.estimate import Estimate
from perfscope.models.calls import CallForecast, forecast_calls, speedup_of
from perfscope.models.forecaster import Forecaster


@dataclass(frozen=True)
class CandidateCall:
    call: CallForecast
    reference: CallForecast | None
    """``None`` if it has no Python reference but itself."""
    has_only_peers: bool = False
    """Whether its reference is just the search's first candidate, which may be as wrong as any."""

    @property
    def speedup(self) -> Estimate | None:
        """``None`` unless both have a time, for inputs of the same shapes."""
        return speedup_of(self.call, self.reference) if self.reference else None


def candidate_calls(
    candidates: Sequence[Candidate], reference: Candidate, card: Forecaster, folders: Mapping[str, Sequence[Path]]
) -> list[CandidateCall]:
    """Each call runs in a process of its own, and a shared reference runs once.

    ``reference`` is the search's. ``folders`` has, by id, where a candidate may import or compile from.
    """
    pairs = [requests_of(candidate, reference, folders.get(candidate.id, ())) for candidate in candidates]
    distinct = {msgspec.json.encode(request): request for pair in pairs for request in pair}
    forecasts = dict(zip(distinct, forecast_calls(list(distinct.values()), card), strict=True))
    return [
        CandidateCall(
            forecasts[msgspec.json.encode(ours)],
            None if theirs == ours else forecasts[msgspec.json.encode(theirs)],
            has_only_peers=not (reference.reference or one.reference_source or theirs.source.defines(*REFERENCE_NAMES)),
        )
        for one, (ours, theirs) in zip(candidates, pairs, strict=True)
    ]


def requests_of(candidate: Candidate, reference: Candidate, folders: Sequence[Path]) -> tuple[CallRequest, CallRequest]:
    """The candidate's call and its reference's. A reference that the user named gives the inputs of both."""
    ours = PythonSource(candidate.source or "", candidate.params)
    own_entry = (candidate.kernel,) if candidate.kernel else None
    theirs, their_entry, is_named = ours, own_entry, False
    if candidate.reference_source is not None:
        if candidate.reference_source != candidate.source:
            theirs, their_entry, is_named = PythonSource(candidate.reference_source), None, True
    elif reference.is_python and (reference.reference or not ours.defines(*REFERENCE_NAMES)):
        theirs, is_named = PythonSource(reference.source or "", reference.params), reference.reference
        their_entry = (reference.kernel,) if reference.kernel else None

    def inputs_for(source: PythonSource) -> PythonSource:
        in_order = (theirs, ours) if is_named else (source, theirs)
        return next((one for one in in_order if one.defines("get_inputs")), source)

    def request(source: PythonSource, entry_names: tuple[str, ...]) -> CallRequest:
        inputs = inputs_for(source)
        files = files_named([source.text, inputs.text], folders)
        return CallRequest(source=source, entry_names=entry_names, inputs=inputs, files=files)

    # Only the reference may stand in for a candidate that is not there.
    may_stand_in = candidate.id == reference.id and candidate.reference_source is None
    our_request = request(ours, own_entry or CANDIDATE_NAMES + (REFERENCE_NAMES if may_stand_in else ()))
    has_two_entries = not own_entry and ours.defines(*REFERENCE_NAMES) and ours.defines(*CANDIDATE_NAMES)
    if theirs == ours and their_entry == own_entry and not has_two_entries:
        return our_request, our_request
    return our_request, request(theirs, their_entry or REFERENCE_NAMES + CANDIDATE_NAMES)
