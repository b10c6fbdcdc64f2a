"""Accuracy scores, from their JSON form, for the terminal or as the manual's page."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from perfscope.views import markdown
from perfscope.views.layout import WIDTH, paragraph, table

Json = Mapping[str, Any]

_PREFACE = """\
# Accuracy

Made by `perfscope evaluate --format markdown`, on the [public measurements](models/datasets.md). The models are \
refitted for
each row without what it holds out; a held-out GPU is held out of every source. The shipped models are fitted on all
rows that their licences allow. None of these measurements is ours. The models' forms were chosen with most of them in
view, so new data may score worse. Refitted on another machine, errors move by up to about a point, so a row that is
close to its target can fall on either side.

An error is |forecast / measured - 1|, in percent. *Covered* is the share of measurements inside their 90% interval, and
*width* is the intervals' median high / low. Targets are in brackets, and a miss is in **bold**.
The derated roofline takes 70% of the peak and 85% of the bandwidth, plus the launch floor. The methods are in
[the runtime model](models/runtime-model.md), [operator models](models/operator-models.md) and \
[the power model](models/power-model.md)."""

_NOTES = {
    "kernels": """\
[The method](forecast/source.md#method) says what was fitted. The roofline here is plain, with no derating.""",
    "search": """\
Replays of [the surrogate](search/search.md) on published tuning tables that are not flat. A count is the \
measurements until
one is within 5% of the best: the median of 15 seeds, capped at 300, and the geometric mean over tables. Here *error* is
the ratio or share that the row names, in percent, and lower is better. The settings were chosen on the kernels
`convolution_milo` and `gemm`.""",
}


def terminal_accuracy(suites: Sequence[Json], *, width: int = WIDTH) -> str:
    blocks = []
    for suite in suites:
        rows = [[suite["title"], "error", "target", "baseline", "covered", "width"]]
        for split, scores in groupby(_by_split(suite), lambda score: score["split"]):
            rows.append([split, *[""] * 5])
            rows += [[f"  {score['subject']}", *_cells(score)] for score in scores]
        blocks.append(table(rows, width))
    legend = (
        "Errors are mean percentages (m: median). The baseline is the best of the plainer methods, which --json names. "
        "Covered is the share inside the 90% interval, and width its median high / low. ! misses its target."
    )
    return "\n\n".join("\n".join(block) for block in [*blocks, paragraph("", legend, width)])


def markdown_accuracy(suites: Sequence[Json]) -> str:
    blocks = [_PREFACE]
    for suite in suites:
        header = ["held out", "what", "rows", "error (target)", "baselines", "covered (target)", "width (target)"]
        blocks += [
            f"## {suite['title']}",
            *filter(None, [_NOTES.get(suite["name"])]),
            "\n".join(markdown.table(header, [_row(score) for score in _by_split(suite)])),
        ]
    return "\n\n".join(blocks)


def _by_split(suite: Json) -> list[Json]:
    order = [score["split"] for score in suite["scores"]]
    return sorted(suite["scores"], key=lambda score: order.index(score["split"]))


def _cells(score: Json) -> list[str]:
    def flagged(text: str, figure: str) -> str:
        return text + ("!" if figure in score["misses"] else " ")

    return [
        flagged("m " * (score["statistic"] == "median") + _hundredths(score["error"]), "error"),
        _hundredths(score["target"]),
        _hundredths(min(score["baselines"].values(), default=None)),
        flagged(_hundredths(score["coverage"]), "coverage"),
        flagged("-" if score["width"] is None else f"{score['width']:.2f}", "width"),
    ]


def _row(score: Json) -> list[str]:
    def cell(text: str, figure: str, target: str | None) -> str:
        return (f"**{text}**" if figure in score["misses"] else text) + (f" ({target})" if target else "")

    low, high = score["coverage_target"] or (None, 1)
    covering = low and (f"{low * 100:.0f}-{high * 100:.0f}" if high < 1 else f"{low * 100:.0f}")
    return [
        score["split"],
        score["subject"],
        f"{score['rows']:,}",
        f"{score['statistic']} "
        + cell(_hundredths(score["error"]), "error", score["target"] and f"{score['target'] * 100:.3g}"),
        "; ".join(f"{name} {_hundredths(error)}" for name, error in score["baselines"].items()),
        cell(_hundredths(score["coverage"]), "coverage", covering),
        cell("-" if score["width"] is None else f"{score['width']:.2f}", "width", score["width_target"]),
    ]


def _hundredths(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction * 100:.1f}"
