"""Logs from ``nvidia-smi dmon``."""

import re

import numpy as np

from perfscope.collectors.readers.power_log import CELSIUS, HERTZ, MEMORY_BYTES, PERCENT, WATTS, power_run
from perfscope.collectors.readers.source import Source
from perfscope.collectors.readers.timestamps import Times, keep_timed_rows
from perfscope.core.reading.columns import Numbers, is_number
from perfscope.core.reading.text_table import (
    MAX_HEADER_CHARACTERS,
    TextTable,
    check_ending,
    plain,
    stray_warnings,
)
from perfscope.core.run import Device, Run

_SENSORS = {
    "power_w": (("pwr",), WATTS, "W"),
    "sm_clock_hz": (("pclk",), HERTZ, "MHz"),
    "memory_clock_hz": (("mclk",), HERTZ, "MHz"),
    "temperature_c": (("gtemp", "temp"), CELSIUS, "C"),
    "memory_bytes": (("fb",), MEMORY_BYTES, "MB"),
    "utilization": (("sm",), PERCENT, "%"),
}
_FIELDS = tuple(field for fields, _, _ in _SENSORS.values() for field in fields)
_HEADER = re.compile(r'^[ "]*#? ?((?:date\W+)?(?:time\W+)?gpu[ \t,;"]+[^\r\n]*)', re.IGNORECASE | re.MULTILINE)
_UNITS = re.compile(r"\W*(#|idx|yyyymmdd|hh:mm)", re.IGNORECASE)


def recognises(source: Source) -> bool:
    return bool(_headers(plain(source.head_text)))


def read(source: Source) -> Run:
    text = plain(source.text())
    headers = _headers(text)
    # A header that the end of the file cut short is not a second one.
    header = max(headers, key=len, default=())
    if not header or any(other != header[: len(other)] for other in headers):
        raise source.error("its columns change part-way, so it holds several logs. Split it at the second header.")
    table = TextTable.under(header, " ")
    # dmon repeats its header, so the tail of a log has samples above the first one.
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if (cells := _cells(line)) and not _UNITS.match(line) and not _HEADER.match(line):
            table.add(number, line, cells)
    table.keep([bool(re.fullmatch("[0-9]{1,4}", cell)) for cell in table.cells("gpu")])
    table.keep([cell == "-" or is_number(cell) for cell in table.cells(table.find(*_FIELDS))])
    widths = {len(lines[number - 1].rstrip()) for number in table.line_numbers[-20:-1]}
    narrower = len(widths) == 1 and len(lines[-1]) < min(widths) and "  " in lines[-1]
    ending = check_ending(text, [table], cut_off=source.cut_off or narrower)

    times = _times(source, table)
    numbers = Numbers(source.shown_as, table, (), counts=_FIELDS)
    columns = {key: numbers.column(table.find(*names), units, unit) for key, (names, units, unit) in _SENSORS.items()}
    ids = np.array(table.cells("gpu"), dtype=np.int32)
    return power_run(
        source,
        {**columns, "device": ids},
        times,
        devices=[Device(id=int(device)) for device in np.unique(ids)],
        ending=ending,
        warnings=stray_warnings([n for n in table.strays if n > min(table.line_numbers[:1], default=0)]),
    )


def _headers(text: str) -> set[tuple[str, ...]]:
    found = {tuple(_cells(line.lower())) for line in set(_HEADER.findall(text)) if len(line) < MAX_HEADER_CHARACTERS}
    return {names for names in found if set(names) & set(_FIELDS) and "pid" not in names}


def _cells(line: str) -> list[str]:
    """Spaces separate the cells, or commas with ``--format csv``."""
    return re.findall(r'[^\s,;"\0]+', line)


def _times(source: Source, table: TextTable) -> Times | None:
    if not table.find("time"):
        return None
    stamps = zip(table.cells("date"), table.cells("time"), strict=True)
    return keep_timed_rows(source, table, [f"{date} {time}".strip() for date, time in stamps])
