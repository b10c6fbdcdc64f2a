"""The launches in a recording that come with their code. `inject.custom_kernels.triton_kernels` writes them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import KernelLaunch
from perfscope.collectors.virtual.journals import STEP, read_journals


@dataclass(frozen=True)
class RecordedKernel:
    name: str
    rows: Sequence[int]
    """The activities that are this kernel with these arguments."""
    choices: Sequence[KernelLaunch]
    """One for each configuration that autotuning could choose."""


def read_compiled_launches(folder: Path) -> list[RecordedKernel]:
    if not (folder / "triton").is_dir():
        return []
    entries = (journal.descriptions[n] for journal in read_journals(folder) for n in journal.ran if n != STEP)
    # The same launch is described again in each module and phase.
    rows: dict[tuple[str, bytes], list[int]] = defaultdict(list)
    for row, entry in enumerate(entries):
        if entry.get("launches"):
            rows[entry["operator"], msgspec.msgpack.encode(entry["launches"])].append(row)
    kernels, sources = [], dict[str, SourceText]()
    for (name, launches), own_rows in rows.items():
        with suppress(OSError):  # without its code, a kernel is timed by its bytes
            choices = [_launch(launch, sources) for launch in msgspec.msgpack.decode(launches)]
            kernels.append(RecordedKernel(name, own_rows, choices))
    return kernels


def _launch(entry: dict[str, Any], sources: dict[str, SourceText]) -> KernelLaunch:
    path = entry["ptx"]
    if path not in sources:
        sources[path] = SourceText(Path(path).read_text(encoding="utf-8"), "kernel.ptx")
    return KernelLaunch(
        source=sources[path],
        grid=tuple(entry["grid"]),
        block=(entry["threads"],),
        shared_bytes=entry["shared_bytes"],
        args=tuple(entry["args"]),
    )
