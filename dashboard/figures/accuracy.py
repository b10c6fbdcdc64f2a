"""Errors beside a baseline's, and coverage beside the promised 90%."""

from collections.abc import Sequence
from textwrap import wrap

from perfscope.dashboard.figures.intervals import rows_axis
from perfscope.dashboard.figures.style import BLUE, GREY, Figure, figure, linear_axis, plain
from perfscope.dashboard.widgets import Record, scaled

_ROW_PX, _LINE_PX, _FRAME_PX = 30, 16, 90
_LABEL_WIDTH = 36


def errors_and_coverage(labels: Sequence[str], records: Sequence[Record], title: str, unit: str) -> Figure:
    """Two panels over the same rows. ``title`` says what ``error`` is, and ``unit`` how to write it."""
    # A far worse baseline is cut off, so that the other bars stay readable. Its label has its value.
    longest = max(1.0, 3 * max(record["error"] for record in records))
    rows = list(range(len(records)))
    traces = []
    for key, name, colour, offset in (
        ("error", "perfscope", BLUE, -0.38),
        ("baseline", "strongest baseline", GREY, 0.0),
    ):
        values = [record[key] for record in records]
        hollow = {"color": "rgba(0,0,0,0)", "line": {"color": colour, "width": 1.2}}
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": name,
                "showlegend": any(value is not None for value in values),
                "x": [value and min(value, longest) for value in values],
                "y": rows,
                "width": 0.36,
                "offset": offset,
                "marker": {"color": colour} if key == "error" else hollow,
                "text": ["" if value is None else scaled(value, unit) for value in values],
                "textposition": "outside",
                "textfont": {"size": 10},
                "constraintext": "none",
                "cliponaxis": False,
                "hoverinfo": "skip",
            }
        )
    covered = [record["coverage"] for record in records]
    texts = [f"{plain(label)}: {scaled(share, '%')} covered" for label, share in zip(labels, covered, strict=True)]
    points = {"x": covered, "y": rows, "xaxis": "x2", "mode": "markers", "hoverinfo": "text", "hovertext": texts}
    promised = {"x": [0.9, 0.9], "y": [-1, len(rows)], "xaxis": "x2", "mode": "lines", "hoverinfo": "skip"}
    known = [share for share in covered if share is not None]
    if known:
        traces += [
            {**promised, "name": "90% promised", "line": {"color": GREY, "dash": "dash", "width": 1}},
            {**points, "showlegend": False, "marker": {"color": BLUE, "symbol": "diamond", "size": 9}},
        ]
    most = max(min(record[key] or 0, longest) for record in records for key in ("error", "baseline"))
    least = min(min(known, default=1.0) - 0.05, 0.7)
    lines = [wrap(label, _LABEL_WIDTH, max_lines=3, placeholder="..", break_on_hyphens=False) for label in labels]
    return figure(
        traces,
        len(rows) * max(_ROW_PX, _LINE_PX * max(map(len, lines)) + 4) + _FRAME_PX,
        xaxis=linear_axis(title, 0, most * 1.08, unit, domain=[0, 0.62 if known else 1], fixedrange=True),
        xaxis2=linear_axis("covered", max(least, 0), 1, "%", 2.5, domain=[0.7, 1], fixedrange=True),
        yaxis=rows_axis(labels) | {"ticktext": ["<br>".join(map(plain, label)) for label in lines]},
        barmode="overlay",
        showlegend=True,
    )
