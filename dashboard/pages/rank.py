"""Rank: which of some candidates are worth measuring, and the way to the stored searches."""

from collections import Counter
from datetime import datetime
from functools import cached_property
from typing import cast

from dash import html

from perfscope.analysis.units import counted
from perfscope.core.candidate import Objective
from perfscope.dashboard import fields, table
from perfscope.dashboard.address import url
from perfscope.dashboard.figures.intervals import dots
from perfscope.dashboard.figures.style import graph
from perfscope.dashboard.page import Page, PagePart
from perfscope.dashboard.pages.ranking import OBJECTIVES, candidate_panel, ranked_record, ranking_sheet
from perfscope.dashboard.widgets import Child, card, change, heading, hint, notes, scaled
from perfscope.workflows.forecasting.inline import inline_gpus
from perfscope.workflows.searching.pasted import pasted_candidates, pasted_name, pasted_ranking, pasted_text
from perfscope.workflows.searching.rank import Ranking
from perfscope.workflows.searching.searches import list_searches

_GPU = "h100-sxm"
_LEADERS, _SEARCHES = 10, 30
_CANDIDATES = """{"id": "a", "params": {"block_x": 32, "tile": 4}}
{"id": "b", "source": "...", "kernel": "scale", "grid": [4096], "block": [256], "args": [1048576, "ptr"]}
or choose the list together with the source files that it names, or Python files alone"""
_HISTORY = """{"params": {"block_x": 32, "tile": 4}, "gpu": "a100", "time_s": 0.0012}
or a Kernel Tuner cache, T4 or KTT results, a CSV table, or a stored search"""
_NO_BASIS = "Nothing tells these apart, so the order means nothing. Add history, or give candidates source or an op."


class RankPage(Page):
    title = "Rank"
    basis = ("candidates", "history")

    def layout(self) -> Child:
        address = self.address
        boxes = [
            self._box("candidates", "Candidates, one a line", "Rank", _CANDIDATES),
            self._box("history", "Earlier measurements on any GPU (optional)", "Use", _HISTORY),
        ]
        leave_out = change("Leave out the measurements", address, {"history": None}, "button")
        settings = fields.row(
            fields.one("gpu", "GPU", fields.gpus(), address.text("gpu", _GPU), css="medium"),
            fields.one("objective", "Least", list(OBJECTIVES), self._objective),
            leave_out if address.text("history") else None,
        )
        example = None if address.text("candidates") else fields.example("candidates", "Try an example")
        return [
            heading("Rank", "Which candidates are worth measuring, and why.", example),
            html.Div([settings, html.Div(boxes, className="pair")], className="card"),
            self.slot("result", "stack"),
            _searches(),
        ]

    def parts(self) -> dict[str, PagePart]:
        return {
            "result": PagePart(self._result, ["gpu", "objective"]),
            "table": PagePart(
                lambda: self.sheet().draw(self.address, self._chosen), [*table.KEYS, "candidate"], inside="result"
            ),
            "candidate": PagePart(self._candidate, ["candidate"], inside="result"),
        }

    def sheet(self) -> table.Sheet:
        return ranking_sheet("ranking", self._ranking.rows, self._objective, self.address)

    @property
    def _objective(self) -> Objective:
        return cast(Objective, self.address.choice("objective", OBJECTIVES))

    @cached_property
    def _ranking(self) -> Ranking:
        gpu = inline_gpus(self.address.text("gpu", _GPU))[0]
        candidates, history = self.address.text("candidates"), self.address.text("history")
        return pasted_ranking(candidates, gpu, history, self._objective, run_python=self.run_python)

    @property
    def _chosen(self) -> int | None:
        return self.address.index("candidate", len(self._ranking.rows))

    def _box(self, key: str, label: str, action: str, usual: str) -> Child:
        digest = self.address.text(key)
        in_use = f"{name} is in use. Paste or choose another." if (name := pasted_name(digest)) else usual
        return fields.paste(key, label, action, in_use, pasted_text(digest), several=key == "candidates")

    def _result(self) -> Child:
        if not self.address.text("candidates"):
            return None
        ranking, (key, unit) = self._ranking, OBJECTIVES[self._objective]
        counts = Counter("flagged" if row.flags else row.decision for row in ranking.rows)
        words = {"measure": "to measure", "skip": "to skip", "flagged": "flagged", "infeasible": "infeasible"}
        tally = ", ".join(f"{count:,} {words[decision]}" for decision, count in counts.items())
        weights = [f"{name} {scaled(share, '%')}" for name, share in ranking.weights.items() if share]
        informed = set(ranking.weights) - {"online"} or any(row.origin for row in ranking.rows)
        leaders = [ranked_record(row) for row in ranking.rows[:_LEADERS] if getattr(row, key) and not row.flags]
        plot = graph(dots([one["id"] for one in leaders], leaders, key, unit), "The leaders") if leaders else None
        listing = card(
            f"{counted(len(ranking.rows), 'candidate')} on {ranking.gpu.id}: {tally}",
            hint(f"Each forecaster's weight: {', '.join(weights)}.") if informed and weights else None,
            plot,
            self.slot("table"),
            tools=fields.search(self.address, "Search candidates"),
        )
        return [
            notes(ranking.warnings if informed else [_NO_BASIS, *ranking.warnings]),
            html.Div([listing, self.slot("candidate", "side")], className="split"),
        ]

    def _candidate(self) -> Child:
        row = self._ranking.rows[self._chosen or 0]
        panel = candidate_panel(row, pasted_candidates(self.address.text("candidates"))[row.id])
        if self._chosen is None:
            return card("First candidate", *panel, hint("Choose another in the table."), css="details")
        clear = change("Clear", self.address, {"candidate": None}, "button")
        return card("Chosen candidate", *panel, tools=clear, css="details pinned")


def _searches() -> Child:
    searches, warnings = list_searches()
    items = [
        html.Li(
            [
                html.A(search["id"], href=url("/search", name=search["id"])),
                hint(
                    f"{search['gpu'] or 'any GPU'}, {datetime.fromtimestamp(search['changed_unix_s']):%Y-%m-%d %H:%M}"
                ),
            ]
        )
        for search in searches[:_SEARCHES]
    ]
    empty = hint("None yet. A search from `perfscope tune`, the HTTP API or MCP appears here, and can be watched live.")
    return card("Searches", notes(warnings), html.Ul(items, className="links") if items else empty)
