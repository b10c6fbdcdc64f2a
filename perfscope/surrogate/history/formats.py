"""Telling the formats of measurements apart, by content."""

import re
from pathlib import Path

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.json_lines import json_start, json_values
from perfscope.core.text import plain_text
from perfscope.surrogate.files import read_unpacked
from perfscope.surrogate.history.records import DOCS, Record, Recording
from perfscope.surrogate.history.rows import records_of
from perfscope.surrogate.history.tuners import read_tuner_file

_FORMATS = "JSON Lines, CSV with a column time_ms, a Kernel Tuner cache, T4 or KTT results in JSON, or a stored search"
_OUR_ROW = re.compile(r'\{[^\n]*"(params|id)"\s*:[^\n]*\}\s*(\n|$)')


def read_recording(path: Path) -> Recording:
    """Every record names a GPU: where the file does not, its own name stands in."""
    recording = _recording(path)
    if not recording.records:
        raise InputError(f"{path} has no measurements. Leave it out.")
    label = re.sub(r"(\.(csv|tsv|txt|jsonl?|gz|xz|bz2))+$", "", path.name, flags=re.I).rpartition("__")[2] or path.name
    records = [record if record.gpu else msgspec.structs.replace(record, gpu=label) for record in recording.records]
    named = tuple(dict.fromkeys(record.gpu for record in recording.records if record.gpu))
    return Recording(records, [f"{path}: {warning}" for warning in recording.warnings], recording.one_run, named)


def _recording(path: Path) -> Recording:
    data = read_unpacked(path, "file of measurements")
    if data.startswith(b"SQLite format 3\0"):
        return _stored_search(path)
    text = plain_text(data)
    start = json_start(text)
    if start is None:
        return Recording([])
    if text[start] in "{[":
        try:
            found = None if _OUR_ROW.match(text[start : start + 20_000]) else read_tuner_file(text[start:])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if found:
            return found
        records = records_of(json_values(text, path, "measurement", DOCS))
        return Recording(records, one_run=not all(record.gpu for record in records))
    from perfscope.surrogate.history.sheets import read_sheet

    if sheet := read_sheet(text, path):
        return sheet
    raise InputError(f"{path} is in no known format of measurements. Give {_FORMATS}: see {DOCS}.")


def _stored_search(path: Path) -> Recording:
    from perfscope.surrogate.store import SearchFile

    file = SearchFile(path)
    file.refresh()
    ledger = file.ledger
    gpu = ledger.settings.gpu_name
    return Recording(
        [Record(ledger.candidates[id].params, outcome, gpu, id) for id, outcome in ledger.outcomes.items()]
    )
