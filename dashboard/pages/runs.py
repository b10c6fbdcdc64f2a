"""Runs: bring in a profiler's file, and find earlier runs."""

import shlex
from collections import Counter
from functools import cached_property

from dash import html

from perfscope.dashboard import fields
from perfscope.dashboard.address import url
from perfscope.dashboard.page import Page, PagePart
from perfscope.dashboard.table import Sheet, TableColumn
from perfscope.dashboard.widgets import Child, Record, card, heading, hint, notes
from perfscope.views.layout import one_line
from perfscope.workflows.runs.list_runs import RunEntry

_FORMATS = (
    "PyTorch traces, Nsight Systems and Nsight Compute reports and exports, power logs, NVBench and CUTLASS results, "
    "and run files. Several files of one program become one run."
)


class RunsPage(Page):
    title = "Runs"

    def layout(self) -> Child:
        entries, warnings = self._entries
        words = [html.Strong("Drop profiler files here, or choose them"), html.Span(_FORMATS)]
        drop = html.Form(
            [html.Button(words, type="button", value="choose", className="drop"), html.Div(className="status")],
            className="upload",
        )
        listing = card("Stored runs", self.slot("table"), tools=fields.search(self.address, "Search runs"))
        example = fields.example("run", "Open an example")
        return [
            heading("Runs", "Profiles and forecasts on this machine.", example if entries else None),
            drop,
            notes(warnings),
            listing if entries else _empty(),
        ]

    def parts(self) -> dict[str, PagePart]:
        return {"table": PagePart(lambda: self.sheet().draw(self.address))}

    def sheet(self) -> Sheet:
        columns = [
            TableColumn("name", "Run", cell=_link),
            TableColumn("origin", "Origin", cell=_origin),
            TableColumn("gpus", "GPUs"),
            TableColumn("source", "From", css="name minor"),
            TableColumn("saved", "Saved"),
        ]
        return Sheet.of("runs", columns, [_record(entry) for entry in self._entries[0]], page_size=20)

    @cached_property
    def _entries(self) -> tuple[list[RunEntry], list[str]]:
        return self.shelf.entries()


def _record(entry: RunEntry) -> Record:
    gpus = [name if count == 1 else f"{count} \u00d7 {name}" for name, count in Counter(entry.gpus).items()]
    return {
        "name": entry.name,
        "origin": entry.origin,
        "complete": entry.complete,
        "gpus": ", ".join(gpus) or None,
        "source": shlex.join(entry.command) or ", ".join(entry.sources) or None,
        "saved": f"{entry.saved:%Y-%m-%d %H:%M}",
    }


def _link(_: int, record: Record) -> Child:
    return html.A(one_line(record["name"]), href=url("/run", run=record["name"]), className="row-link")


def _origin(_: int, record: Record) -> Child:
    text = record["origin"] if record["complete"] else f"{record['origin']}, incomplete"
    return html.Span(text, className=f"number {record['origin']}")


def _empty() -> Child:
    return card(
        "No runs yet",
        html.P("Record a program, and it appears here:"),
        html.Pre("perfscope profile -- python train.py\nperfscope profile --virtual h100 -- python train.py"),
        hint("Or look around first. The example is a forecast of a small decoder on two GPUs, and needs no GPU."),
        fields.example("run", "Open an example", "primary"),
    )
