"""A ranking as a table, which the Rank and Search pages share."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pandas as pd
from dash import html

from perfscope.core.candidate import Candidate, Objective
from perfscope.dashboard.address import Address
from perfscope.dashboard.table import Sheet, TableColumn
from perfscope.dashboard.widgets import Child, Record, candidate_name, change, hint, notes, number
from perfscope.surrogate.ranked import RankedCandidate
from perfscope.views.layout import one_line

OBJECTIVES = {"time": ("time_s", "s"), "energy": ("energy_j", "J")}
_SOURCE_SHOWN = 50_000


def ranking_sheet(name: str, rows: Sequence[RankedCandidate], objective: Objective, address: Address | None) -> Sheet:
    """With an ``address``, a row is a link that chooses its candidate."""
    key, unit = OBJECTIVES[objective]

    def candidate(row: int, record: Record) -> Child:
        text = candidate_name(record["id"])
        return change(text, address, {"candidate": row}, "row-link", data_focus=f"row {row}") if address else text

    def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
        return [ranked_record(rows[row]) | {"place": row + 1} for row in frame.index]

    columns = [
        TableColumn("place", "Place", "#"),
        TableColumn("id", "Candidate", cell=candidate, css="name half"),
        *([TableColumn(key, f"{objective.capitalize()}, 90%", unit)] if any(getattr(row, key) for row in rows) else []),
        TableColumn("p_best", "Is best", "%"),
        TableColumn(
            "decision", "Decision", cell=lambda _, one: html.Span(one["decision"], className=f"is-{one['decision']}")
        ),
        TableColumn("reason", "Reason", css="prose"),
    ]
    frame = pd.DataFrame([(n, *_cells(row)) for n, row in enumerate(rows, 1)], columns=["place", *_KEYS])
    return Sheet(name, columns, frame, records)


_KEYS = ("id", "time_s", "energy_j", "p_best", "decision", "reason")


def _cells(row: RankedCandidate) -> tuple[Any, ...]:
    told = {"skip": "measured", "infeasible": "failed"}.get(row.decision) if row.origin == "measured" else None
    decision = "flagged" if row.flags and row.decision == "measure" else row.decision
    values = (row.time_s and row.time_s.value, row.energy_j and row.energy_j.value)
    return row.id, *values, row.p_best, told or decision, row.reason


def ranked_record(row: RankedCandidate) -> dict[str, Any]:
    estimates = {key: estimate for key in ("time_s", "energy_j") if (estimate := getattr(row, key))}
    return {
        **dict(zip(_KEYS, _cells(row), strict=True)),
        "origins": dict.fromkeys(estimates, row.origin) | {"p_best": "predicted"},
        "intervals": {key: [one.low, one.high] for key, one in estimates.items() if row.origin != "measured"},
        "missing": dict.fromkeys(("time_s", "energy_j"), "Nothing gives its level yet."),
    }


def _unit(counter: str) -> str:
    if counter.endswith("_bytes"):
        return "B"
    return "%" if counter.endswith("occupancy") else "#"


def _spelled(value: object) -> str:
    return " x ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _call(row: RankedCandidate) -> list[Child]:
    """Of a Python candidate: each launch's time, and its reference's."""

    def fact(label: str, estimate: Record | None, unit: str) -> Child:
        record = {
            "figure": estimate and estimate["value"],
            "origins": {"figure": "predicted"},
            "intervals": {"figure": [estimate["low"], estimate["high"]]} if estimate else {},
            "missing": {"figure": "It could not be read."},
        }
        return html.Div([html.Dt(one_line(label)), html.Dd(number(record, "figure", unit))])

    facts = [fact(f"{one['count']} x {one['name']}", one["time_s"], "s") for one in row.notes.get("launches", ())]
    if row.notes.get("speedup"):
        facts.append(fact("Its reference", row.notes["reference"]["time_s"], "s"))
    return [html.H4("One call"), html.Dl(facts, className="facts")] if facts else []


def candidate_panel(row: RankedCandidate, candidate: Candidate) -> list[Child]:
    counters = msgspec.to_builtins(row.notes.get("counters")) or {}
    counts = {key: value for key, value in counters.items() if value and isinstance(value, int | float)}
    record = counts | {"origins": dict.fromkeys(counts, "derived")}
    launch = {key: getattr(candidate, key) for key in ("kernel", "grid", "block")}
    given = {**candidate.params, **{key: value for key, value in launch.items() if value}}
    facts = [html.Div([html.Dt(one_line(key)), html.Dd(one_line(_spelled(value)))]) for key, value in given.items()]
    counted = [html.Div([html.Dt(key.replace("_", " ")), html.Dd(number(record, key, _unit(key)))]) for key in counts]
    source = candidate.source or ""
    return [
        html.H3(one_line(row.id), className="kernel-name"),
        html.P(one_line(row.reason)),
        notes(row.notes.get("doubts", ())),
        html.Dl(facts, className="facts"),
        *_call(row),
        html.H4("Counted from its source, zeros left out") if counted else None,
        html.Dl(counted, className="facts"),
        html.Pre(source[:_SOURCE_SHOWN]) if source else None,
        hint("The rest of the source is left out.") if source[_SOURCE_SHOWN:] else None,
    ]
