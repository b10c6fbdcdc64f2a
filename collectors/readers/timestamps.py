"""The times in a sensor log, as its tool wrote them or as a spreadsheet or script rewrote them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
import pandas as pd

from perfscope.collectors.readers.source import Source
from perfscope.core.reading.columns import Floats
from perfscope.core.reading.text_table import TextTable

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
_DAY_NS = 24 * HOUR_NS
_SPREADSHEET_DAYS_TO_1970 = 25569

_TIME = r"(?P<time>\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
_DATE = r"(?P<date>\d{8}|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|[\w .,-]{6,24}?)"
_STAMP = re.compile(rf"(?:{_DATE}(?:T|,? +|_))?{_TIME} ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_MINUTES_ONLY = re.compile(r"(\d\d):(\d\d[.,]\d{1,3})", re.ASCII)
_NUMBER = re.compile(r"\d{1,19}([.,]\d{1,12})?", re.ASCII)


@dataclass(frozen=True)
class Times:
    ns: pd.arrays.IntegerArray
    clock: Literal["unix", "local", "relative"]
    warnings: tuple[str, ...] = ()


def keep_timed_rows(source: Source, table: TextTable, cells: Sequence[str]) -> Times:
    """Read a time for each row, in the form that most of the first cells have. Rows with none become strays."""
    sample = cells[:200]
    readers = ((_STAMP, _from_stamps), (_MINUTES_ONLY, _from_minutes), (_NUMBER, _from_numbers))
    pattern, reader = max(readers, key=lambda pair: sum(bool(pair[0].fullmatch(cell)) for cell in sample))
    times = reader(source, [cell if pattern.fullmatch(cell) else "" for cell in cells])
    if len(cells) and times.ns.isna().all():
        raise source.error(f"cannot read the time {cells[0][:40]!r}. Write times like 2025/03/20 14:32:26.273.")
    known = ~times.ns.isna()
    table.keep(known.tolist())
    return replace(times, ns=times.ns[known])


def _from_stamps(source: Source, cells: Sequence[str]) -> Times:
    of_day: list[int | None] = []
    dates: list[str] = []
    zoned = has_seconds = False
    for cell in cells:
        match = _STAMP.fullmatch(cell)
        dates.append(match["date"] or "" if match else "")
        of_day.append(_time_of_day(match) if match else None)
        zoned = zoned or bool(match and match["zone"])
        has_seconds = has_seconds or bool(match and match["time"].count(":") == 2)
    if any(cells) and not has_seconds:
        raise source.error(
            f"its times, such as {next(filter(None, cells))!r}, have no seconds, as when a spreadsheet saves a log. "
            "Use the original file, or delete that column and give import --interval SECONDS."
        )
    if not any(dates):
        return Times(_unwrap(of_day, _DAY_NS), "relative")
    days, certain = _days(source, set(dates) - {""})
    ns = _array([None if t is None or d not in days else days[d] + t for d, t in zip(dates, of_day, strict=True)])
    if not certain:
        doubt = f"The date {next(iter(days))} may have its day or its month first, so only the times of day are used."
        return Times(_array(of_day), "relative", (f"{doubt} To join a trace, write the year first.",))
    return Times(ns, "unix" if zoned else "local")


def _time_of_day(match: re.Match[str]) -> int | None:
    hours, minutes, seconds = (*match["time"].replace(",", ".").split(":"), "0")[:3]
    hour = int(hours) % 12 + 12 * (match["half"] in "Pp") if match["half"] else int(hours)
    if hour > 23 or int(minutes) > 59 or float(seconds) >= 61:
        return None
    east = 0
    if (zone := match["zone"]) and zone[0] in "+-":
        east = int(f"{zone[0]}1") * (int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0))
    return (hour * 60 + int(minutes) - east) * 60 * SECOND_NS + round(float(seconds) * SECOND_NS)


def _days(source: Source, dates: set[str]) -> tuple[dict[str, int], bool]:
    """Each date's midnight, and whether the order of day and month is beyond doubt."""
    forms = ["%Y/%m/%d", "%Y%m%d", "%d/%b/%Y", "%d/%b/%y", "%b/%d/%Y", "%d/%B/%Y", "%B/%d/%Y", "%d/%m/%Y", "%d/%m/%y"]
    if not any("." in date for date in dates):
        forms += ["%m/%d/%Y", "%m/%d/%y"]
    readings = [{date: day for date in dates if (day := _midnight(date, form)) is not None} for form in forms]
    best = max(readings, key=len)
    rivals = [reading for reading in readings if len(reading) == len(best)]
    if all(reading == best for reading in rivals):
        return best, True
    if len(best) == 1:
        return best, False
    # A log runs through consecutive days in one order only.
    steady = [reading for reading in rivals if max(reading.values()) - min(reading.values()) < len(best) * _DAY_NS]
    if len(steady) != 1:
        raise source.error(f"the date {min(best)} may have its day or its month first. Write the year first.")
    return steady[0], True


def _midnight(date: str, form: str) -> int | None:
    try:
        day = datetime.strptime(re.sub(r"[-/., ]+", "/", date), form)
    except ValueError:
        return None
    return (day - datetime(1970, 1, 1)).days * _DAY_NS if 1970 <= day.year < 2200 else None


def _from_minutes(source: Source, cells: Sequence[str]) -> Times:
    """Excel saves a time that has milliseconds as ``32:26.3``."""
    parts = [_MINUTES_ONLY.fullmatch(cell) for cell in cells]
    ns = [round((int(p[1]) * 60 + float(p[2].replace(",", "."))) * SECOND_NS) if p else None for p in parts]
    warning = "A spreadsheet has cut the times down to minutes and seconds. Use the original log to join a trace."
    return Times(_unwrap(ns, HOUR_NS), "relative", (warning,))


def _from_numbers(source: Source, cells: Sequence[str]) -> Times:
    """Unix time in seconds down to nanoseconds, told apart by size, or a spreadsheet's count of days."""
    values = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    typical = np.nanmedian(values)
    for scale in (1e9, 1e6, 1e3, 1.0):
        if 1e18 < typical * scale < 4e18:
            return Times(_rounded(values * scale, 10**3), "unix")
    if 36_000 < typical < 73_000 and np.nanmax(values) - np.nanmin(values) < 1 and (values % 1 > 0).any():
        return Times(_rounded((values - _SPREADSHEET_DAYS_TO_1970) * _DAY_NS, 10**6), "local")
    raise source.error(
        f"its times are bare numbers, such as {next(filter(None, cells))}, in an unknown unit. Write them as Unix "
        "time, or delete that column and give import --interval SECONDS."
    )


def _rounded(ns: Floats, step_ns: int) -> pd.arrays.IntegerArray:
    fits = np.abs(ns) < 7e18
    return pd.arrays.IntegerArray(np.where(fits, ns / step_ns, 0).round().astype("int64") * step_ns, ~fits)


def _unwrap(ns: Sequence[int | None], period_ns: int) -> pd.arrays.IntegerArray:
    """Times on a dial that goes round every ``period_ns``, made to keep growing."""
    times = _array(ns)
    known = ~times.isna()
    values = times[known].to_numpy("int64")
    times[known] = values + period_ns * np.cumsum(np.diff(values, prepend=values[:1]) < -period_ns // 2)
    return times


def _array(ns: Sequence[int | None]) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(np.array([t or 0 for t in ns], "int64"), np.array([t is None for t in ns], bool))
