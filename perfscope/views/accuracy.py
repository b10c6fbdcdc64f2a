"""Accuracy scores, from their JSON form: for the terminal, as the manual's page, and as the README's headlines."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from perfscope.views.accuracy_summary import (
    HEADER,
    NO_FIGURE,
    Json,
    Verdict,
    baseline_text,
    error_text,
    figure_text,
    percent_text,
    strongest_baseline,
    verdicts,
)
from perfscope.views.accuracy_words import HOW_TO_READ, NOTES, OPENING, SEALED_PROGRAMS, TABLE_LEGEND
from perfscope.views.layout import WIDTH, paragraph, table

_DETAIL_HEADER = ("What", "Kept out of the fit", "Cases", "Error", "Strongest baseline", "Covered", "Width")
_ROLE_HEADINGS = {
    "shaped nothing": "On data that shaped nothing:",
    "in view": "On data that was in view as the model was designed, so expect worse on your own:",
}
_TERMINAL_LEGEND = (
    "Lower is better. Percentages are mean errors (m: median), and plain numbers count a search's measurements. The "
    "baseline is the strongest other method, which --json names. Covered is the share inside the 90% interval, and "
    "width its median high / low. In view: the data was seen as the model was designed, so expect worse on your own."
)


def terminal_accuracy(suites: Sequence[Json], *, width: int = WIDTH) -> str:
    blocks = []
    for suite in suites:
        blocks.append([suite["title"]])
        for (role, split), scores in groupby(in_groups(suite), _group):
            heading = paragraph("", f"Kept out of the fit: {split}. Data: {role}.", width)
            rows = [["", "error", "baseline", "covered", "width"], *map(_terminal_cells, scores)]
            blocks.append([*heading, *table(rows, width)])
    return "\n\n".join("\n".join(block) for block in [*blocks, paragraph("", _TERMINAL_LEGEND, width)])


def markdown_accuracy(suites: Sequence[Json]) -> str:
    summary = _table(HEADER, map(_linked_cells, verdicts(suites)))
    blocks = [OPENING, summary, TABLE_LEGEND, SEALED_PROGRAMS, HOW_TO_READ]
    for suite in suites:
        blocks += [f"## {suite['title']}", NOTES[suite["name"]]]
        for role, scores in groupby(in_groups(suite), lambda score: score["data_role"]):
            blocks += [_ROLE_HEADINGS[role], _table(_DETAIL_HEADER, map(_detail_cells, scores))]
    return "\n\n".join(blocks)


def markdown_headlines(suites: Sequence[Json]) -> str:
    """The README's figures: only those whose data shaped nothing, and a list of the kinds that have none."""
    found = verdicts(suites)
    blocks = [_table(HEADER, (verdict.cells for verdict in found if verdict.score))]
    if untested := [f"- {verdict.kind.name}" for verdict in found if not verdict.score]:
        blocks += ["These have been scored only on data that was in view as they were designed:", "\n".join(untested)]
    return "\n\n".join(blocks)


def in_groups(suite: Json) -> list[Json]:
    """A suite's scores: first those whose data shaped nothing, and those of one split together."""
    groups = [_group(score) for score in suite["scores"]]
    return sorted(suite["scores"], key=lambda score: (score["data_role"] == "in view", groups.index(_group(score))))


def _group(score: Json) -> tuple[str, str]:
    return score["data_role"], score["split"]


def _terminal_cells(score: Json) -> list[str]:
    error, strongest = figure_text(score["error"], score["unit"]), strongest_baseline(score)
    is_median_error = score["statistic"] == "median" and score["unit"] == "fraction"
    return [
        score["subject"],
        f"m {error}" if is_median_error else error,
        figure_text(strongest[1], score["unit"]) if strongest else NO_FIGURE,
        *_interval_cells(score),
    ]


def _linked_cells(verdict: Verdict) -> list[str]:
    name, *others = verdict.cells
    anchor = verdict.suite_title.lower().replace(" ", "-")
    return [f"[{name}](#{anchor})", *others]


def _detail_cells(score: Json) -> list[str]:
    figures = [f"{score['rows']:,}", error_text(score), baseline_text(score), *_interval_cells(score)]
    return [score["subject"], score["split"], *figures]


def _interval_cells(score: Json) -> list[str]:
    return [percent_text(score["coverage"], 0), NO_FIGURE if score["width"] is None else f"{score['width']:.2f}"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned left, since the cells are mostly words."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
