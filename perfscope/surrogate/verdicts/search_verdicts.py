"""The counted work of a search's candidates, and the flags that stand against them."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import msgspec

from perfscope.core.candidate import Objective
from perfscope.surrogate.verdicts.peers import flags_among
from perfscope.surrogate.verdicts.work import CandidateWork, Flag


class Verdicts:
    """Everything goes by row."""

    def __init__(self) -> None:
        self.work: dict[int, CandidateWork] = {}
        self.flags: dict[int, list[Flag]] = {}
        """Only of the candidates that are flagged, and that no measurement has cleared."""
        self._raised: dict[int, list[Flag]] = {}

    def add(self, work: Mapping[int, CandidateWork]) -> None:
        """New candidates can show that earlier ones do too little. `overrule` then brings `flags` up to date."""
        if not work:
            return
        self.work |= work
        by_peers = flags_among({row: one.extent for row, one in self.work.items() if one.extent})
        raised = {row: _one_of_each_kind([*one.flags, *by_peers.get(row, ())]) for row, one in self.work.items()}
        self._raised = {row: flags for row, flags in raised.items() if flags}

    def overrule(self, has_worked: Collection[int]) -> bool:
        """A candidate that was measured and was right clears its own flags, and those of others that are flagged alike.

        Returns whether `flags` has changed.
        """
        cleared = {tuple(flags) for row, flags in self._raised.items() if row in has_worked}
        before, self.flags = self.flags, {row: one for row, one in self._raised.items() if tuple(one) not in cleared}
        return before != self.flags

    def first_sound(self, rows: Iterable[int]) -> int | None:
        """The first of these that can serve as the leader: it has counts and no flag."""
        return next((row for row in rows if row in self.work and self.work[row].steps and row not in self.flags), None)

    def rows_by_problem(self) -> list[list[int]]:
        """The rows of each problem that is known. Most searches have one, or none."""
        rows: dict[Hashable, list[int]] = {}
        for row, one in self.work.items():
            if one.problem is not None:
                rows.setdefault(one.problem, []).append(row)
        return list(rows.values())

    def cheapest_first(self, objective: Objective) -> list[int]:
        """By the counts alone."""
        costs = {row: cost.value for row, one in self.work.items() if (cost := one.cost(objective))}
        return sorted(costs, key=costs.__getitem__)

    def slower_because(self, row: int, leader: int | None, objective: Objective) -> list[str]:
        if leader is None or row in self.flags or row not in self.work:
            return []
        if len({self.work[row].problem, self.work[leader].problem} - {None}) > 1:
            return []
        from perfscope.surrogate.verdicts.reasons import slower_because  # A search of parameters loads no models.

        return slower_because(self.work[row], self.work[leader], objective)

    def notes(self, row: int, leader: int | None, objective: Objective) -> dict[str, Any]:
        """For the forecasters that are asked next, as JSON. What is empty is left out."""
        notes = {"flags": self.flags.get(row), "slower_because": self.slower_because(row, leader, objective)}
        return {key: msgspec.to_builtins(value) for key, value in notes.items() if value}


def _one_of_each_kind(flags: list[Flag]) -> list[Flag]:
    return [flag for at, flag in enumerate(flags) if all(flag.kind != earlier.kind for earlier in flags[:at])]
