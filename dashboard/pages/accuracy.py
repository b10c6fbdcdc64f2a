"""Accuracy: held-out error and coverage, by operator and by GPU, beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dash import html

from perfscope.dashboard import table
from perfscope.dashboard.figures.accuracy import errors_and_coverage
from perfscope.dashboard.figures.style import graph
from perfscope.dashboard.page import Page, PagePart
from perfscope.dashboard.table import Sheet, TableColumn
from perfscope.dashboard.widgets import Child, Record, card, change, heading, hint, number, scaled, tabs
from perfscope.workflows.modelling.accuracy import shipped_accuracy

_INTERVALS = (
    "Covered is the share of measurements inside their 90% interval, and width is the intervals' median high / low."
)
_FIGURES = ("error", "baseline", "coverage", "width")


@dataclass(frozen=True)
class _Words:
    """What a suite's ``split``, ``error`` and ``by_gpu`` stand for."""

    about: str = "How far forecasts were from public measurements that the models had not been fitted on."
    split: str = "Held out"
    error: str = "Error"
    meaning: str = "An error is |forecast / measured \u2212 1|."
    group: str = "GPU"


_WORDS = {
    "search": _Words(
        about="How searches did on published tuning tables, beside other tuners.",
        split="Tables",
        error="Score",
        meaning="A score is the ratio or share that its row names, or a forecast's error, and lower is better. "
        "Measurements are counted until one is within 5% of the best.",
        group="table",
    )
}


class AccuracyPage(Page):
    title = "Accuracy"
    basis = ("suite",)

    def layout(self) -> Child:
        titles = {name: suite["title"] for name, suite in self._suites.items()}
        words = self._words
        top = [heading("Accuracy", words.about), tabs(self.address, "suite", titles, "row", *table.KEYS)]
        method = f"{words.meaning} {_INTERVALS} ! misses its target. Choose a row to see it by {words.group}."
        scores = card(self._suite["title"], hint(method), self.slot("table"))
        return [*top, scores, html.Div([self._overview(), self.slot("gpus")], className="pair")]

    def parts(self) -> dict[str, PagePart]:
        return {
            "table": PagePart(lambda: self.sheet().draw(self.address, self._row), ["row", *table.KEYS]),
            "gpus": PagePart(self._by_gpu, ["row"]),
        }

    def sheet(self) -> Sheet:
        def subject(row: int, record: Record) -> Child:
            more = {"data_focus": f"row {row}", "data_reveal": ".part-gpus"}
            return change(record["subject"], self.address, {"row": row}, "row-link", **more)

        def flagged(key: str, label: str, unit: str) -> TableColumn:
            def cell(_: int, record: Record) -> Child:
                missed = html.Abbr("!", title="It misses its target.", className="flag")
                return [missed if key in record["misses"] else None, number(record, key, unit)]

            return TableColumn(key, label, unit, cell)

        columns = [
            TableColumn("held_out", self._words.split, css="wrap"),
            TableColumn("subject", "What", cell=subject, css="wrap"),
            TableColumn("rows", "Rows", "#", css="optional"),
            TableColumn("statistic", "Statistic", css="optional"),
            flagged("error", self._words.error, "%"),
            TableColumn("target", "Target", "%"),
            flagged("coverage", "Covered", "%"),
            flagged("width", "Width", ""),
            TableColumn("baselines", f"Baselines' {self._words.error.lower()}s", css="wrap"),
        ]
        return Sheet.of(f"accuracy-{self._suite['name']}", columns, self._records, page_size=40)

    @cached_property
    def _suites(self) -> dict[str, dict[str, Any]]:
        return {suite["name"]: suite for suite in shipped_accuracy()}

    @property
    def _suite(self) -> dict[str, Any]:
        return self._suites[self.address.choice("suite", self._suites)]

    @property
    def _words(self) -> _Words:
        return _WORDS.get(self._suite["name"], _Words())

    @cached_property
    def _scores(self) -> list[Record]:
        splits = [score["split"] for score in self._suite["scores"]]
        return sorted(self._suite["scores"], key=lambda score: splits.index(score["split"]))

    @cached_property
    def _records(self) -> list[Record]:
        return [_record(score) for score in self._scores]

    @property
    def _row(self) -> int:
        return self.address.index("row", len(self._scores)) or 0

    def _overview(self) -> Child:
        """The rows that have a baseline or an interval to be judged by."""
        records = [one for one in self._records if one["baseline"] is not None or one["coverage"] is not None]
        if not records:
            return None
        labels = [f"{record['held_out']}: {record['subject']}" for record in records]
        return card("Beside the baselines", self._plot(labels, records, ""))

    def _by_gpu(self) -> Child:
        score, by = self._scores[self._row], self._words.group
        title, said = f"By {by}", f"{score['split']}: {score['subject']}"
        if not (gpus := sorted(score["by_gpu"], key=score["by_gpu"].get)):
            return card(title, hint(f"{said}. This row is not split by {by}."))
        columns = {"error": "by_gpu", "baseline": "baseline_by_gpu", "coverage": "coverage_by_gpu"}
        records = [{key: score.get(column, {}).get(gpu) for key, column in columns.items()} for gpu in gpus]
        return card(title, hint(said), self._plot(gpus, records, f" by {by}"))

    def _plot(self, labels: list[str], records: Sequence[Record], by: str) -> Child:
        name = self._words.error
        return graph(errors_and_coverage(labels, records, name.lower()), f"{name} and coverage{by}")


def _record(score: Record) -> Record:
    return {
        "held_out": score["split"],
        **{key: score[key] for key in ("subject", "rows", "statistic", "error", "target", "coverage", "width")},
        "baseline": min(score["baselines"].values(), default=None),
        "baselines": "; ".join(f"{name} {scaled(error, '%')}" for name, error in score["baselines"].items()),
        "misses": " ".join(score["misses"]),
        "origins": dict.fromkeys(_FIGURES, "derived"),
    }
