"""A user's specification of a GPU, read into the keys and numbers that `perfscope.core.datasheet` takes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfscope.core.datasheet import FIGURE_KEYS
from perfscope.core.errors import InputError
from perfscope.core.reading.numbers import is_blank
from perfscope.core.reading.text_table import Layout
from perfscope.core.reading.user_table import (
    check_distinct,
    check_rows_fit,
    find_table,
    key_of,
    number_reader,
    parse_document,
    rows_by_line,
)
from perfscope.core.text import read_text

MAX_FILE_BYTES = 1 << 20

_FORMAT = "See docs/reference/gpus.md for the format."
_UNIT = re.compile(r" ?([A-Za-z/]{1,8})$")
_IN_THOUSANDS = ("bw_gbs", "base_mhz", "boost_mhz")
_LEAST_OF_THOSE = 10
"""No GPU is slower. A smaller figure, such as TOML's 3.350, was meant as thousands or in a larger unit."""
_LAYOUT = Layout(
    re.compile("[a-z]", re.IGNORECASE),
    lambda table: any(_key(heading) in (*FIGURE_KEYS, "like") for heading in table.headings),
)


def read_gpu_file(path: Path) -> dict[str, Any]:
    """The keys of a specification file: TOML, a JSON object, or CSV with a header and one row."""
    text = read_text(path, "GPU specification", MAX_FILE_BYTES)
    written = parse_document(text, path, _FORMAT)
    if written is None:
        written = _only_row(text, path)
    if not isinstance(written, Mapping):
        raise InputError(f"{path}: a GPU specification is one object, not a list. {_FORMAT}")
    check_distinct([_key(heading) for heading in written], path)
    return {_key(heading): value for heading, value in written.items() if heading}


def with_numbers(keys: Mapping[str, Any], label: str) -> dict[str, Any]:
    """The keys that are not blank, with their figures as numbers. What is no number stays as it was written."""
    given = {key: value for key, value in keys.items() if not is_blank(value)}
    if isinstance(version := given.get("compute_capability"), str):
        given["compute_capability"] = version.replace(",", ".").lstrip("'")
    figures = {key: _without_unit(key, value) for key, value in given.items() if key in FIGURE_KEYS}
    number_in = number_reader((f"{label}: {key}", figure) for key, figure in figures.items())
    for key, figure in figures.items():
        number = number_in(f"{label}: {key}", figure)
        if number is None:
            continue
        if key in _IN_THOUSANDS and 1 <= number < _LEAST_OF_THOSE:
            raise InputError(
                f"{label}: {key} is {number:g}, which is too low for a GPU. If you mean {number * 1000:g}, write that."
            )
        given[key] = number
    return given


def _only_row(text: str, path: Path) -> Mapping[str, str]:
    table = find_table(text, path, _LAYOUT)
    if table is None:
        raise InputError(f"{path}: not a GPU specification, which has keys such as bw_gbs or like. {_FORMAT}")
    check_rows_fit(table, path)
    if len(table.rows) != 1:
        raise InputError(f"{path}: a GPU specification has one row under its header, not {len(table.rows)}. {_FORMAT}")
    (row,) = rows_by_line(table).values()
    return row


def _key(heading: str) -> str:
    """One spelling for ``bw_gbs``, "BW GBs" and "BW (GB/s)"."""
    return key_of(heading.replace("/s", "s"))


def _without_unit(key: str, figure: Any) -> Any:
    """A figure may repeat the unit that its key names, as in ``tdp_w = "700 W"``. Any other unit stays, and fails."""
    unit = _UNIT.search(figure.strip()) if isinstance(figure, str) else None
    if unit and unit[1].lower().replace("/", "").replace("ib", "b") in key.split("_")[1:]:
        return figure.strip()[: unit.start()]
    return figure.strip() if isinstance(figure, str) else figure
