"""Records as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from perfscope.views.layout import one_line


def to_csv(records: Sequence[Mapping[str, Any]], fields: Sequence[str]) -> str:
    """One line per record. A field is followed by its interval and origin where any record has them."""
    columns: list[tuple[str, list[Any]]] = []
    for field in fields:
        columns.append((field, [record[field] for record in records]))
        intervals = [record["intervals"].get(field, (None, None)) for record in records]
        if any(low is not None for low, _ in intervals):
            columns += [(f"{field}_{end}", [pair[n] for pair in intervals]) for n, end in enumerate(("low", "high"))]
        if any(origins := [record["origins"].get(field) for record in records]):
            columns.append((f"{field}_origin", origins))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(name for name, _ in columns)
    writer.writerows(zip(*([_inert(value) for value in values] for _, values in columns), strict=True))
    return output.getvalue()


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{one_line(value)}" if is_formula else one_line(value)
