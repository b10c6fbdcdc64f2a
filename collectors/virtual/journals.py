"""Reading what one process wrote. `inject.journal` describes the format."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

STEP = -1


@dataclass(kw_only=True)
class JournalContents:
    descriptions: list[dict[str, Any]] = field(default_factory=list)
    ran: list[int] = field(default_factory=list)
    """Positions in ``descriptions``, in the order in which the work ran, with `STEP` after each optimiser step."""
    peak_bytes: int = 0
    parts_bytes: dict[str, int] = field(default_factory=dict)
    """The most that the weights, the gradients, the optimizer and the activations each held."""
    notes: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each kind of event, how often it happened with each detail."""
    stopped: str | None = None
    """The limit that ended the process: ``steps``, ``operators``, or ``repeats`` once its steps repeated."""
    ended: bool = False

    @property
    def steps(self) -> int:
        return self.ran.count(STEP)

    @property
    def launches(self) -> int:
        return len(self.ran) - self.steps


def read_journals(folder: Path) -> list[JournalContents]:
    """One for each process that imported torch."""
    return [_read(path) for path in sorted(folder.glob("*.jsonl"), key=lambda path: int(path.stem))]


def _read(path: Path) -> JournalContents:
    descriptions, summary = [], {}
    ran: list[int] = []
    with path.open(encoding="utf-8") as file:
        for line in file:
            if not line.endswith("\n"):  # killed in the middle of a write
                break
            entry = json.loads(line)
            if entry is None:
                ran = []
            elif isinstance(entry, list):
                ran += entry
            elif "summary" in entry:
                summary = entry["summary"]
            else:
                descriptions.append(entry)
    ran = _with_whole_steps(ran)
    while summary.get("stopped") == "steps" and ran and ran[-1] != STEP:  # the step that was not allowed to finish
        ran.pop()
    return JournalContents(descriptions=descriptions, ran=ran, **summary)


def _with_whole_steps(ran: list[int]) -> list[int]:
    """Where optimisers take turns, the last of them ends the step. Those that follow one another each end their own."""
    marks = [number for number in ran if number < 0]
    steps = Counter(marks)
    last_seen = {mark: position for position, mark in enumerate(marks)}
    first_seen = {mark: position for position, mark in reversed(list(enumerate(marks)))}
    ending = {
        mark
        for mark in steps
        if not any(
            later < mark and steps[later] >= steps[mark] - 1 and first_seen[later] < last_seen[mark] for later in steps
        )
    }
    return [max(number, STEP) for number in ran if number >= 0 or number in ending]
