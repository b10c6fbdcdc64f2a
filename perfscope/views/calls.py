"""The calls of Python candidates in a ranking, from its JSON form: a line for each call, and one for each launch."""

from collections.abc import Mapping, Sequence
from typing import Any

from perfscope.analysis.units import counted, quantity
from perfscope.core.estimate import Estimate
from perfscope.views.estimates import count_text, estimate_cells
from perfscope.views.layout import paragraph, table

Json = Mapping[str, Any]
_LAUNCHES_SHOWN = 8
_INDENT = "  "


def call_lines(row: Json, width: int) -> list[str]:
    """Empty unless the row has launches. The longest are shown, in the order in which they ran."""
    if not (launches := row.get("launches")):
        return []
    longest_first = sorted(launches, key=lambda one: -one["time_s"]["value"] if one["time_s"] else -float("inf"))
    shown = [one for one in launches if one in longest_first[:_LAUNCHES_SHOWN]]
    cells = [["launch", "count", "time", "90%", "energy", "bound"], *map(_cells, shown)]
    lines = table(cells, width - len(_INDENT))
    if hidden := len(launches) - len(shown):
        lines.append(f"and {counted(hidden, 'shorter one')}: use --json")
    return [*paragraph("", _summary(row), width), *(_INDENT + line for line in lines)]


def _summary(row: Json) -> str:
    call, speedup = row["call"], row["speedup"]
    if not call["time_s"]:
        return f"{row['id']}: one call has no time."
    costs = [_with_interval(call[key], unit) for key, unit in (("time_s", "s"), ("energy_j", "J")) if call[key]]
    summary = f"{row['id']}: one call takes {' and '.join(costs)}."
    if row["flags"]:
        return f"{summary} It is probably wrong, so that is no speed-up."
    if not speedup:
        return summary
    factor = count_text(speedup["value"])
    low, high = (count_text(float(f"{speedup[end]:.2g}")) for end in ("low", "high"))
    reference_time = quantity(row["reference"]["time_s"]["value"], "s")
    return f"{summary} Speed-up {factor}x ({low} to {high}) over its reference's {reference_time}."


def _with_interval(estimate: Json, unit: str) -> str:
    return "{} ({})".format(*(cell.strip() for cell in estimate_cells(Estimate(**estimate), unit)))


def _cells(launch: Json) -> Sequence[str]:
    time_s, energy_j = launch["time_s"], launch["energy_j"]
    return [
        launch["name"],
        f"{launch['count']:,}",
        *estimate_cells(time_s and Estimate(**time_s), "s"),
        quantity(energy_j["value"], "J") if energy_j else "",
        launch["bound"] or "",
    ]
