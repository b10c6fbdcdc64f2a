"""Where the program was at each launch: its step, its phase of training, and its module or named range."""

import numpy as np
import pandas as pd

from perfscope.collectors.readers.kineto.events import Flags, Integers
from perfscope.collectors.readers.kineto.nesting import Nesting, pick
from perfscope.collectors.readers.kineto.records import OperatorKey, RecordedSpans

_BACKWARD = "autograd::engine::evaluate_function"
_PHASES = pd.Index(["forward", "backward", "optimizer"], dtype=object)


def phases(
    calls: RecordedSpans[str], launch: Integers, operators: RecordedSpans[OperatorKey], updates: RecordedSpans[str]
) -> pd.Categorical:
    """Autograd works on its own threads while the program waits, so the time of a launch tells its phase."""
    in_autograd = np.array([key[0].startswith(_BACKWARD) for key in operators.keys], bool)[operators.key]
    if not in_autograd.any():
        return pd.Categorical.from_codes(np.full(len(launch), -1), _PHASES)
    launched_ns = pick(calls.start_ns, launch)
    backward_ns = np.sort(operators.start_ns[in_autograd])
    backward = _within(
        launched_ns, operators.start_ns[in_autograd], (operators.start_ns + operators.duration_ns)[in_autograd]
    )
    # A step that is given a closure runs both passes inside it, and updates after them.
    update_end_ns = updates.start_ns + updates.duration_ns
    last_backward_ns = pick(backward_ns, np.searchsorted(backward_ns, update_end_ns) - 1)
    updating = _within(launched_ns, np.maximum(updates.start_ns, last_backward_ns), update_end_ns)
    return pd.Categorical.from_codes(np.select([launch < 0, backward, updating], [-1, 1, 2], 0), _PHASES)


def modules(calls: RecordedSpans[str], launch: Integers, ranges: RecordedSpans[OperatorKey]) -> pd.Categorical:
    innermost = np.full(len(launch), -1)
    if len(ranges):
        innermost[launch >= 0] = Nesting(ranges).innermost(calls, launch[launch >= 0])
    return pd.Categorical.from_codes(
        pick(ranges.key, innermost), pd.Index([key[0] for key in ranges.keys], dtype=object)
    )


def steps_between(updates: RecordedSpans[str], first_ns: int) -> RecordedSpans[str]:
    """For a trace with no step marks: each step runs from the end of one optimiser step to the end of the next."""
    end_ns = updates.start_ns + updates.duration_ns
    # With several optimisers, or one that wraps another, the one that finishes last ends the step.
    end_ns = np.sort(end_ns[updates.key == updates.key[end_ns.argmax()]])
    start_ns = np.r_[min(first_ns, end_ns[0]), end_ns[:-1]]
    absent = np.full(len(end_ns), -1)
    return RecordedSpans(["step"], np.zeros(len(end_ns), np.int64), start_ns, end_ns - start_ns, absent, absent, absent)


def _within(moments_ns: Integers, start_ns: Integers, end_ns: Integers) -> Flags:
    """Whether each moment lies in any of the spans, which may overlap."""
    begun = np.searchsorted(np.sort(start_ns), moments_ns, side="right")
    return np.asarray(begun > np.searchsorted(np.sort(end_ns), moments_ns))
