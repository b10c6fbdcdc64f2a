"""The named runs at a glance."""

from datetime import datetime
from pathlib import Path

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.home import named_runs
from perfscope.core.runfile import load_info


class RunEntry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    file: str
    saved: datetime
    origin: str
    complete: bool
    command: tuple[str, ...]
    sources: tuple[str, ...]
    gpus: tuple[str, ...]


def list_runs() -> tuple[list[RunEntry], list[str]]:
    """The runs, newest first, and a warning for each file that cannot be read. No table is loaded."""
    entries, warnings = [], []
    for path in named_runs():
        try:
            entries.append(_entry(path))
        except (InputError, OSError):
            warnings.append(f"{path} cannot be listed. To see why, run: perfscope report {path.stem}")
    return entries, warnings


def _entry(path: Path) -> RunEntry:
    info = load_info(path)
    return RunEntry(
        name=path.stem,
        file=str(path),
        saved=datetime.fromtimestamp(round(path.stat().st_mtime)).astimezone(),
        origin=info.origin,
        complete=info.complete,
        command=info.command,
        sources=info.sources,
        gpus=tuple(device.name for device in info.devices if device.name),
    )
