"""Which operator was running: how operators nest on each thread, and look-ups by id."""

import numpy as np

from perfscope.collectors.readers.kineto.events import Integers
from perfscope.collectors.readers.kineto.records import OperatorKey, RecordedSpans


class Nesting:
    """Operators are named by their position in ``operators``, and -1 is none."""

    def __init__(self, operators: RecordedSpans[OperatorKey]) -> None:
        self.operators = operators
        self.parent = np.full(len(operators), -1)
        self._threads: dict[int, Integers] = {}
        order = np.lexsort((-operators.duration_ns, operators.start_ns, operators.thread))
        for members in _runs(order, operators.thread):
            self._threads[int(operators.thread[members[0]])] = members
            end_ns = operators.start_ns[members] + operators.duration_ns[members]
            self.parent[members] = pick(members, _previous_at_least(end_ns))

    def innermost(self, calls: RecordedSpans[str], chosen: Integers) -> Integers:
        """The operator that made each of the chosen calls."""
        start_ns, threads = calls.start_ns[chosen], calls.thread[chosen]
        found = np.full(len(chosen), -1)
        for asked in _runs(np.argsort(threads, kind="stable"), threads):
            if (members := self._threads.get(int(threads[asked[0]]))) is not None:
                latest = np.searchsorted(self.operators.start_ns[members], start_ns[asked], side="right") - 1
                found[asked] = pick(members, latest)
        # Old traces count whole microseconds, so a call can start just as the operator before it ends.
        inside_ns = start_ns + np.minimum(calls.duration_ns[chosen], 1)
        pending = np.flatnonzero(found >= 0)
        while len(pending):
            current = found[pending]
            pending = pending[
                self.operators.start_ns[current] + self.operators.duration_ns[current] < inside_ns[pending]
            ]
            found[pending] = self.parent[found[pending]]
            pending = pending[found[pending] >= 0]
        return found


def pick(values: Integers, positions: Integers) -> Integers:
    """``values[positions]``, with -1 where the position is -1."""
    return np.where(positions >= 0, values[positions], -1) if len(values) else np.full(len(positions), -1)


def find(wanted: Integers, ids: Integers, process: Integers) -> Integers:
    """The first position of each wanted id, or -1. An id that several processes of a merged trace use is -1."""
    order = np.argsort(ids, kind="stable")
    ordered = ids[order]
    first, last = np.searchsorted(ordered, wanted), np.searchsorted(ordered, wanted, side="right") - 1
    present = (wanted >= 0) & (first <= last)
    first, last = pick(order, np.where(present, first, -1)), pick(order, np.where(present, last, -1))
    return np.where(pick(process, first) == pick(process, last), first, -1)


def _runs(order: Integers, labels: Integers) -> list[Integers]:
    """``order``, which sorts the labels, split wherever the label changes."""
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def _previous_at_least(values: Integers) -> Integers:
    """For each value, the position of the nearest earlier one that is at least as large, by pointer jumping."""
    previous = np.arange(len(values)) - 1
    pending = np.arange(1, len(values))
    while len(pending):
        pending = pending[values[previous[pending]] < values[pending]]
        previous[pending] = previous[previous[pending]]
        pending = pending[previous[pending] >= 0]
    return previous
