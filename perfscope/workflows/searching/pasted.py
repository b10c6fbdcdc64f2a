"""Text that a user pasted or uploaded, kept under its digest so that a URL can name it."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from secrets import token_hex
from typing import Any

from perfscope.collectors.model_configs.sources import read_config
from perfscope.core.candidate import Candidate, HistoryRow, Objective
from perfscope.core.errors import InputError, os_reason
from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.core.text import plain_text
from perfscope.surrogate.candidates import candidates_in
from perfscope.surrogate.files import read_unpacked
from perfscope.surrogate.history import load_history
from perfscope.workflows.runs.shelf import file_name
from perfscope.workflows.searching.rank import Ranking, rank

MAX_BYTES = 64 << 20
KEPT = 50
_EDITABLE_BYTES = 100_000
_TOO_LONG = f"That is over {MAX_BYTES >> 20} MB, the limit here. Give it to the command line."


def keep(data: bytes, name: str) -> str:
    """Returns the digest. Messages call the text ``name``. Only the newest `KEPT` texts stay."""
    if not data.strip():
        raise InputError("That is empty. Paste the text, or choose its file.")
    if len(data) > MAX_BYTES:
        raise InputError(_TOO_LONG)
    name, folder = file_name(name), _folder()
    digest = hashlib.sha256(f"{name}/".encode() + data).hexdigest()[:20]
    try:
        (folder / digest).mkdir(parents=True, exist_ok=True)
        scratch = folder / digest / f".{token_hex(4)}"
        scratch.write_bytes(data)
        scratch.replace(scratch.with_name(name))
    except OSError as error:
        raise InputError(f"{folder}: cannot keep it there: {os_reason(error)}. Set PERFSCOPE_HOME.") from error
    with suppress(OSError):
        for old in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-KEPT]:
            shutil.rmtree(old)
    return digest


def keep_files(files: Sequence[tuple[str, bytes]]) -> str:
    """Each is a name with its content. Several are a list of candidates and its sources, which are written into it.

    Python files need no list: each is a candidate, and one called ``reference.py`` is the reference of the others.
    """
    if all(name.lower().endswith(".py") for name, _ in files):
        return keep(_listed(files), "candidates.jsonl")
    if len(files) == 1:
        return keep(files[0][1], files[0][0])
    contents = {file_name(name): data for name, data in files}
    lists = [name for name in contents if name.lower().endswith((".jsonl", ".json"))]
    if len(lists) != 1 or len(contents) < len(files):
        raise InputError("Choose one list of candidates (.jsonl or .json), and source files whose names differ.")
    sources = {name: plain_text(data) for name, data in contents.items() if name not in lists}
    joined = bytearray()
    for candidate in candidates_in(contents[lists[0]], Path(lists[0]), partial(_uploaded_source, sources)):
        joined += f"{json.dumps(candidate.to_dict())}\n".encode()
        if len(joined) > MAX_BYTES:
            raise InputError(_TOO_LONG)
    return keep(bytes(joined), lists[0])


def _listed(files: Sequence[tuple[str, bytes]]) -> bytes:
    """Python files as a list of candidates."""
    candidates = []
    for name, data in files:
        id, source = file_name(name), plain_text(data)
        candidates.append(Candidate(id=id, source=source, language="python", reference=id == "reference.py"))
    return "".join(f"{json.dumps(candidate.to_dict())}\n" for candidate in candidates).encode()


def kept(digest: str) -> Path:
    if re.fullmatch(r"[0-9a-f]{20}", digest) and (path := next((_folder() / digest).glob("[!.]*"), None)):
        return path
    raise InputError("The text that this address names is not kept on this machine. Paste it again.")


def pasted_name(digest: str) -> str:
    """Empty if it is gone."""
    with suppress(InputError):
        return kept(digest).name
    return ""


def pasted_text(digest: str) -> str:
    """For editing it. Empty if it is gone, long or not text."""
    with suppress(InputError, OSError):
        if (path := kept(digest)).stat().st_size <= _EDITABLE_BYTES:
            text = plain_text(path.read_bytes())
            return "" if "\ufffd" in text or "\0" in text else text
    return ""


def pasted_config(digest: str) -> dict[str, Any]:
    """A model's ``config.json``."""
    path = kept(digest)
    with _by_name(path):
        return read_config(str(path), path.parent)


def pasted_ranking(
    candidates: str, gpu: Gpu, history: str | None, objective: Objective, *, run_python: bool = False
) -> Ranking:
    """The last few rankings are remembered, since sorting asks again."""
    return _ranking(kept(candidates), gpu.id, kept(history) if history else None, objective, run_python)


def pasted_candidates(digest: str) -> dict[str, Candidate]:
    """By id."""
    return _candidates(kept(digest))


@lru_cache(maxsize=2)
def _candidates(path: Path) -> dict[str, Candidate]:
    with _by_name(path):
        found = candidates_in(read_unpacked(path, "list of candidates"), path, partial(_uploaded_source, {}))
    return {candidate.id: candidate for candidate in found}


def _uploaded_source(sources: Mapping[str, str], file: str) -> str:
    """A candidate's ``file`` is looked up among the uploads by its last name, and never on disk."""
    if (name := file_name(file)) not in sources:
        raise InputError(f"{name} is missing. Choose the list and its source files together.")
    return sources[name]


@lru_cache(maxsize=2)
def _ranking(candidates: Path, gpu: str, history: Path | None, objective: Objective, run_python: bool) -> Ranking:
    rows: list[HistoryRow] = []
    warnings: list[str] = []
    if history:
        with _by_name(history):
            rows, warnings = load_history([history])
        warnings = [_without_folder(warning, history) for warning in warnings]
    ranking = rank(list(_candidates(candidates).values()), gpu, rows, objective=objective, run_python=run_python)
    return replace(ranking, warnings=[*warnings, *ranking.warnings])


@contextmanager
def _by_name(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_without_folder(str(error), path)) from error


def _without_folder(message: str, path: Path) -> str:
    """The user never saw where the text is kept."""
    return message.replace(f"{path.parent}{os.sep}", "")


def _folder() -> Path:
    return home_folder().absolute() / "pasted"
