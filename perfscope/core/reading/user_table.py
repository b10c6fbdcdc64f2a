"""The one reader of users' tables: prices, GPU specifications, tuning histories and their own measurements.

A profiler's table may lie among other output, which is left out. In a user's table every row was meant, so a line that
cannot be read refuses the file.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from perfscope.core.errors import InputError
from perfscope.core.reading.numbers import DecimalMark, NumberProblem
from perfscope.core.reading.text_table import Layout, TextTable, merge_alike

NumberReader = Callable[[str, Any], float | None]
"""From a cell's place, for messages, and its content to its number; ``None`` if it is no number."""

_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)
"""Around text that was copied from a chat or a Markdown page."""
_JSON_START = re.compile(r"\s*(\{|\[\s*\{|//)")
_TOML_LINE = re.compile(r'^[ \t]*(?!"?sep=)[\w" .-]+=', re.MULTILINE)
_QUOTED_CELL = r'(?<![^,;\t\n])"(?:[^"]|""){0,2000}+"(?![^,;\t\n])'
_ROW_WITH_QUOTES = re.compile(rf'^(?:[^"\n]*+{_QUOTED_CELL})++[^"\n]*+$', re.MULTILINE)
_COMMENT = re.compile(r'^[ \t]*"?#(?!N/A).*', re.MULTILINE)
_WORDS = re.compile(r"[^\W\d]\S* +\S")


def find_table(text: str, path: Path, layout: Layout, *, short_rows: bool = False) -> TextTable | None:
    """The text's one table, without titles, comments, empty rows and footnotes; ``None`` if it has no such header.

    ``short_rows`` lets a row stop early, as rows do that are typed by hand. The cells that it lacks are blank.
    """
    text = _without_comments(_one_line_a_row(_FENCE.sub("", text)), layout)
    tables = merge_alike(layout.tables(text))
    if not tables:
        return None
    if len(tables) > 1:
        raise InputError(f"{path}: it holds tables with different headers. Save each in a file of its own.")
    table = tables[0]
    check_distinct(table.headings, path)
    _drop_footnotes(table, text)
    if short_rows:
        _take_short_rows(table)
    return table


def check_rows_fit(table: TextTable, path: Path) -> None:
    """Refuse a table that has a line with more or fewer cells than its header."""
    if not table.strays:
        return
    line = min(table.strays)
    found, expected = len(table.split(table.strays[line])), len(table.names)
    advice = "Quote any cell with a comma." if found > expected and table.delimiter == "," else "Mend it."
    raise InputError(f"{path}: line {line:,} does not have the header's {expected} cells, but {found}. {advice}")


def check_distinct(columns: list[str], path: Path) -> None:
    """Refuse a table in which two columns have one name."""
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path}: it has two columns for {repeated[0]!r:.60}. Remove one.")


def parse_document(text: str, path: Path, advice: str) -> Any:
    """The content of a file in JSON or TOML, which short tables may be written in; ``None`` if it is in neither."""
    text = _FENCE.sub("", text)
    is_json = path.suffix.lower() == ".json" or _JSON_START.match(text)
    if not is_json and not _TOML_LINE.search(text):
        return None
    try:
        return json.loads(text, object_pairs_hook=_with_unique_keys) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. {advice}") from error


def key_of(heading: str) -> str:
    """One spelling for "Price per hour", "pricePerHour" and "price-per-hour": ``price_per_hour``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def number_reader(cells: Iterable[tuple[str, Any]]) -> NumberReader:
    """Reads numbers in the decimal mark that ``cells``, each with its place, prove.

    It is for files of a few figures, which people type: nothing but such proof tells whether "6.000" is six.
    """
    mark = DecimalMark()
    for place, cell in cells:
        try:
            mark.observe(cell if isinstance(cell, str) else "")
            mark.check_unmixed()
        except NumberProblem as problem:
            raise InputError(f"{place}: {problem}. Use one kind of mark.") from None

    def number(place: str, cell: Any) -> float | None:
        try:
            # JSON's and TOML's own numbers have no locale.
            return mark.value(cell) if isinstance(cell, str) else _plain_number(cell)
        except NumberProblem as problem:
            raise InputError(f"{place}: {problem}. Write it with no grouping, or with two or four decimals.") from None

    return number


def rows_by_line(table: TextTable) -> dict[int, Mapping[str, str]]:
    """Each row's cells by heading, under its line number."""
    rows = sorted(zip(table.line_numbers, table.rows, strict=True))
    return {line: dict(zip(table.headings, row, strict=True)) for line, row in rows}


def _plain_number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _one_line_a_row(text: str) -> str:
    """A quoted cell may hold line breaks. They move to the end of its row, so that later lines keep their numbers."""
    if '"' not in text:
        return text
    return _ROW_WITH_QUOTES.sub(lambda row: row[0].replace("\n", " ") + "\n" * row[0].count("\n"), text)


def _without_comments(text: str, layout: Layout) -> str:
    """A header may itself start with "#", as NumPy writes it. It is kept if the text has no other."""
    if "#" not in text:
        return text
    bare = _COMMENT.sub("", text)
    if any(layout.headers(bare)):
        return bare
    return _COMMENT.sub(lambda line: line[0] if any(layout.headers(line[0])) else "", text)


def _drop_footnotes(table: TextTable, text: str) -> None:
    """A footnote is words in a single cell, below the last row and set apart from it by an empty line."""
    if not table.rows:
        return
    below = text.split("\n", max(table.line_numbers))[-1].split("\n")
    numbered = list(enumerate(below, max(table.line_numbers) + 1))
    gap = next((number for number, line in numbered if not any(table.split(line))), None)
    footnotes = {
        number
        for number, line in numbered
        if gap and number > gap and _WORDS.search(line) and not any(table.split(line)[1:])
    }
    table.strays = {number: line for number, line in table.strays.items() if number not in footnotes}


def _take_short_rows(table: TextTable) -> None:
    for number, line in list(table.strays.items()):
        cells = table.split(line)
        if len(cells) < len(table.names):
            del table.strays[number]
            table.add(number, line, cells + [""] * (len(table.names) - len(cells)))
