"""The end of a search for the terminal, from its JSON form."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from perfscope.analysis.units import counted, percent, quantity
from perfscope.core.candidate import Outcome
from perfscope.views.layout import WIDTH, fit, one_line, paragraph

Json = Mapping[str, Any]
_INDENT = 9
_FAILURES_SHOWN = 6
_ENDINGS = {
    "converged": "The rest are unlikely to gain 5%.",
    "budget": "That is the budget.",
    "exhausted": "No other can run.",
}


def terminal_tuning(tuning: Json, warnings: Sequence[str] = (), *, width: int = WIDTH) -> str:
    best = tuning["best"]
    entries = _best(best, tuning) if best else [("Best", "None: no candidate worked.")]
    failed = f", of which {tuning['failed']:,} failed" if tuning["failed"] else ""
    ending = _ENDINGS[tuning["ended"]] if tuning["measurements"] < tuning["candidates"] else ""
    entries.append(
        ("Tried", f"{tuning['measurements']:,} of {counted(tuning['candidates'], 'candidate')}{failed}. {ending}")
    )
    entries += _failures(tuning["trace"])
    if replay := tuning.get("replay"):
        entries.append(("Replay", _replay(replay, tuning["objective"])))
    lines = [line for label, text in entries for line in paragraph(label, text, width, _INDENT)]
    lines.append(f"{'Saved':{_INDENT}}{one_line(shlex.quote(tuning['file']))}")
    return "\n".join(lines + [line for warning in warnings for line in paragraph("Note", warning, width, _INDENT)])


def progress_line(count: int, id: str, outcome: Outcome, best: bool, width: int = WIDTH) -> str:
    """A star marks the best so far. An id of many parameters keeps only their values."""
    costs = [quantity(value, unit) for value, unit in ((outcome.time_s, "s"), (outcome.energy_j, "J")) if value]
    result = one_line(_kind(outcome.failed))[:24] if outcome.failed else "  ".join(costs)
    start = f"{count:5,} {'*' if best else ' '} {result:>9}  "
    name = id if len(start + id) <= width else re.sub(r"(^|,)\w+=", " ", id).strip()
    return start + fit(name, width - len(start)).rstrip()


def _best(best: Json, tuning: Json) -> list[tuple[str, str]]:
    costs = [quantity(best[key], unit) for key, unit in (("time_s", "s"), ("energy_j", "J")) if best[key]]
    how = "as recorded" if "replay" in tuning else "measured"
    params = [f"{name}={value}" for name, value in best["params"].items()]
    id_repeats_params = best["id"] == ",".join(params)
    names = [] if id_repeats_params else [best["id"]]
    if params:
        names.append(" ".join(params))
    gain = tuning.get("speedup")
    speedup = f" That is {gain:.3g} times the speed of {tuning['reference']}." if gain else ""
    return [("Best", ": ".join(names)), ("", f"{' and '.join(costs)} on {tuning['gpu']}, {how}.{speedup}")]


def _kind(failure: str) -> str:
    return failure.partition(": ")[0]


def _failures(trace: Sequence[Json]) -> list[tuple[str, str]]:
    """The first of each kind that came with a reason."""
    first: dict[str, str] = {}
    for row in trace:
        if row["failed"] and row["failed"] != _kind(row["failed"]):
            first.setdefault(_kind(row["failed"]), f"{row['id'][:80]}: {row['failed']}")
    return [("" if at else "Failed", text) for at, text in enumerate(list(first.values())[:_FAILURES_SHOWN])]


def _replay(replay: Json, objective: str) -> str:
    parts = []
    if (gap := replay["above_optimum"]) is not None:
        least = quantity(replay["optimum"], "s" if objective == "time" else "J")
        parts.append(f"That is {percent(gap)} above the table's best, {least}." if gap else "That is the table's best.")
    if replay["spent_s"]:
        spent, whole = (_duration(replay[key]) for key in ("spent_s", "exhaustive_s"))
        parts.append(f"These measurements took {spent} when recorded, and the whole table {whole}.")
    return " ".join(parts)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return quantity(seconds, "s")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
