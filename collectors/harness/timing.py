"""Timing a candidate and the reference in alternating rounds, until the interval is tight."""

import math
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from perfscope.collectors.harness.arrays import arrays_in
from perfscope.collectors.harness.cases import is_continuous
from perfscope.collectors.harness.checks import Checks, of_reference
from perfscope.collectors.harness.options import Options
from perfscope.collectors.harness.wire import CandidateError
from perfscope.collectors.harness.worker import Worker
from perfscope.core.estimate import Estimate

LEAST_ROUNDS = 5
"""The fewest whose range holds the median nine times in ten."""
_ROUNDS_BETWEEN_LOOKS = 10
_MOST_ROUNDS = 400
_ROUND_S = 0.02
_MOST_CALLS = 50
_WARM_UP_S = 0.1


class Rounds(NamedTuple):
    """Each round's median. Calls within a round share the machine's state, so only rounds count as independent."""

    candidate_s: list[float]
    reference_s: list[float]
    calls: int

    def speedup(self) -> Estimate:
        return median_interval([theirs / ours for ours, theirs in zip(self.candidate_s, self.reference_s, strict=True)])


def median_interval(values: Sequence[float]) -> Estimate:
    """The median between the order statistics that hold it with at least 90% probability, for any distribution."""
    ordered, count = sorted(values), len(values)
    outside, ways = 0, 1
    while 20 * (ways := ways + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
    return Estimate(median(ordered), ordered[outside], ordered[-1 - outside])


def spread(estimate: Estimate) -> float:
    return max(estimate.high - estimate.value, estimate.value - estimate.low) / estimate.value


def time_both(checks: Checks, options: Options, after_round: Callable[[], None]) -> Rounds:
    """No timed call sees inputs that an earlier one saw, so that remembering answers gains nothing."""
    varied = [index for index, array in enumerate(arrays_in(checks.inputs)) if is_continuous(array)]
    # Whole numbers cannot be blended, so each call then needs a draw of its own.
    redraw = not varied and bool(arrays_in(checks.inputs))

    def stage() -> None:
        inputs = (checks.draw(), checks.draw() if varied else [], varied, checks.writes)
        checks.candidate.call("stage", type(None), *inputs)
        with of_reference():
            checks.reference.call("stage", type(None), *inputs)

    def timed(worker: Worker, calls: int) -> float:
        weights = [checks.random.random() for _ in range(calls)]
        times = worker.call("time", list[float], weights, options.flush_l2)
        if len(times) != calls or not all(0 < time_s < math.inf for time_s in times):
            raise CandidateError("cheat", "its timer showed no time passing")
        return median(times)

    def warmed_up(worker: Worker) -> int:
        """The number of calls that fill a round."""
        start, calls = time.monotonic(), 0
        while (spent_s := time.monotonic() - start) < min(_WARM_UP_S, options.max_time_s / 10) or not calls:
            timed(worker, 2)
            calls += 2
        return 1 if redraw else max(1, min(round(_ROUND_S * calls / spent_s), _MOST_CALLS))

    stage()
    calls = warmed_up(checks.candidate)
    with of_reference():
        reference_calls = warmed_up(checks.reference)
    rounds, deadline = Rounds([], [], calls), time.monotonic() + options.max_time_s
    for number in range(1, _MOST_ROUNDS + 1):
        if redraw:
            stage()
        for is_candidate in (number % 2, 1 - number % 2):
            if is_candidate:
                rounds.candidate_s.append(timed(checks.candidate, calls))
                after_round()
            else:
                with of_reference():
                    rounds.reference_s.append(timed(checks.reference, reference_calls))
        if number >= LEAST_ROUNDS and time.monotonic() > deadline:
            break
        if number % _ROUNDS_BETWEEN_LOOKS == 0 and _is_tight(rounds, options.precision):
            break
    return rounds


def _is_tight(rounds: Rounds, precision: float) -> bool:
    return max(spread(median_interval(rounds.candidate_s)), spread(rounds.speedup())) <= precision
