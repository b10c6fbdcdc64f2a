"""Tables in text files: found among other output, whatever their delimiter, and checked for a cut last line."""

import csv
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

MAX_HEADER_CHARACTERS = 20_000
_DELIMITERS = (",", ";", "\t", "|")
_LABEL = re.compile(r"(.*?) ?[(\[]([^()\[\]]*)[)\]]")
_RULER = re.compile(r" *-{2,}( +-{2,})+ *")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

Splitter = Callable[[str], list[str]]


def plain(text: str) -> str:
    """Without the colour codes and no-break spaces that a copy from a terminal or a web page brings along."""
    return _COLOUR.sub("", text).replace("\u00a0", " ")


@dataclass
class TextTable:
    """Cells under one header. ``names`` are in lower case and without their units: ``Time (ns)`` is ``time``."""

    names: list[str]
    units: list[str]
    headings: list[str]
    """The header's cells as they were written."""
    delimiter: str
    split: Splitter
    """Turns a line into its cells."""
    rows: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    strays: dict[int, str] = field(default_factory=dict)
    """Lines under the header that do not fit it, by number."""

    @classmethod
    def under(cls, header: Sequence[str], delimiter: str, split: Splitter = str.split) -> "TextTable":
        cells = [" ".join(cell.split()) for cell in header]
        labels = [match.groups() if (match := _LABEL.fullmatch(cell)) else (cell, "") for cell in cells]
        return cls([name.lower() for name, _ in labels], [unit for _, unit in labels], cells, delimiter, split)

    def add(self, number: int, line: str, cells: list[str]) -> None:
        if len(cells) >= len(self.names) and not any(cells[len(self.names) :]):
            self.rows.append([sys.intern(cell) for cell in cells[: len(self.names)]])
            self.line_numbers.append(number)
        else:
            self.strays[number] = line

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has."""
        return next((name for name in names if name in self.names), None)

    def cells(self, name: str | None) -> list[str]:
        """A column's text; blanks if there is no such column."""
        if name is None or name not in self.names:
            return [""] * len(self.rows)
        index = self.names.index(name)
        return [row[index] for row in self.rows]

    def unit(self, name: str) -> str:
        return self.units[self.names.index(name)]

    def keep(self, wanted: Sequence[bool]) -> None:
        """Turn the other rows into strays."""
        if all(wanted):
            return
        numbered = list(zip(self.line_numbers, self.rows, wanted, strict=True))
        self.strays |= {number: self.delimiter.join(row) for number, row, keep in numbered if not keep}
        self.rows = [row for _, row, keep in numbered if keep]
        self.line_numbers = [number for number, _, keep in numbered if keep]


@dataclass(frozen=True)
class Layout:
    """How a format's header is told from other lines."""

    hint: re.Pattern[str]
    """Found in every header line. It spares splitting each line with each delimiter."""
    accepts: Callable[[TextTable], bool]

    def headers(self, text: str) -> Iterator[TextTable]:
        """An empty table for each header in the text."""
        if self.hint.search(text):
            lines = plain(text).splitlines()
            yield from (found for index in range(len(lines)) if (found := self._header(lines, index)))

    def tables(self, text: str) -> list[TextTable]:
        """A table for each header in the text, with the lines down to the next header."""
        lines = plain(text).split("\n")
        tables: list[TextTable] = []
        for index, line in enumerate(lines):
            if found := self._header(lines, index):
                tables.append(found)
            elif tables and line.strip(' \t,;|+-:="\0\x1a'):
                tables[-1].add(index + 1, line, tables[-1].split(line))
        return tables

    def _header(self, lines: list[str], index: int) -> TextTable | None:
        line = lines[index]
        if len(line) > MAX_HEADER_CHARACTERS or not self.hint.search(line):
            return None
        below = next((text for text in lines[index + 1 : index + 3] if text.strip()), "")
        splitters = {" ": _by_ruler(below)} if _RULER.fullmatch(below) else {d: _by(d) for d in _DELIMITERS}
        delimiter, split = max(splitters.items(), key=lambda item: sum(map(bool, item[1](line))))
        cells = split(line.lstrip("#\ufeff"))
        while cells and not cells[-1]:
            cells.pop()
        table = TextTable.under(cells, delimiter, split)
        return table if self.accepts(table) else None


def merge_alike(tables: Sequence[TextTable]) -> list[TextTable]:
    """One table for each distinct header."""
    merged: dict[tuple[str, ...], TextTable] = {}
    for table in tables:
        first = merged.setdefault((table.delimiter, *table.names, *table.units), table)
        if first is not table:
            first.rows += table.rows
            first.line_numbers += table.line_numbers
            first.strays |= table.strays
    return list(merged.values())


@dataclass(frozen=True)
class Ending:
    """What the last line says about whether the file is whole."""

    complete: bool = True
    warnings: tuple[str, ...] = ()


def check_ending(text: str, tables: Sequence[TextTable], *, cut_off: bool) -> Ending:
    """Take a half-written last line out of the tables. ``cut_off`` says that the file is known to end early.

    Tools end every line, but editors and scripts drop the last line end. So a last row without one is kept, with a
    warning, unless it lacks cells or its last cell stops short of the form that all the others have.
    """
    last_line = text[text.rfind("\n") + 1 :]
    if not last_line.strip():
        return Ending()
    number = text.count("\n") + 1
    for table in tables:
        if table.line_numbers[-1:] == [number] and (cut_off or last_line.count('"') % 2 or _stops_short(table)):
            table.rows.pop()
            table.line_numbers.pop()
        elif number in table.strays and _starts_like_a_row(last_line, table):
            del table.strays[number]
        else:
            continue
        lost = f"The file is cut off in line {number:,}: that line and anything after it are lost. Copy it again."
        return Ending(complete=False, warnings=(lost,))
    return Ending(warnings=("The last line has no line end, so the file may be cut off. Check the copy.",))


def stray_warnings(strays: Sequence[int]) -> tuple[str, ...]:
    """The warning about the lines with these numbers, if there are any."""
    if not strays:
        return ()
    return (f"Lines that do not fit the header were left out: {len(strays):,}, from line {min(strays):,}. Check them.",)


def _starts_like_a_row(line: str, table: TextTable) -> bool:
    """As opposed to a prompt or a closing message."""
    start = line.lstrip(' \t"|')[:1]
    return start.isdigit() or not table.rows or table.rows[-1][0][:1] in (start, "")


def _stops_short(table: TextTable) -> bool:
    *forms, last = (re.sub(r"\d", "9", re.sub(r"^\d+", "9", row[-1])) for row in table.rows[-200:])
    return len(forms) > 1 and all(form != last and form.startswith(last) for form in forms)


def _by_ruler(ruler: str) -> Splitter:
    """Columns of fixed width, each underlined with dashes. The last runs to the end of the line."""
    ends = [match.end() + 1 for match in re.finditer("-+", ruler)][:-1]
    spans = [slice(start, end) for start, end in zip([0, *ends], [*ends, None], strict=True)]
    return lambda line: [line[span].strip() for span in spans]


def _by(delimiter: str) -> Splitter:
    def split(line: str) -> list[str]:
        if delimiter == "|":
            line = line.strip().strip("|")
        if '"' not in line:
            return [cell.strip() for cell in line.split(delimiter)]
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]
        # A spreadsheet that expected another delimiter saves each line as one quoted cell.
        if len(cells) == 1 and delimiter in cells[0] and line.startswith('"') and len(cells[0]) < len(line):
            return split(cells[0])
        return [cell.strip() for cell in cells]

    return split
