"""The launches in a recording that come with their code: those of Triton and of CUDA extensions."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import KernelLaunch
from perfscope.collectors.source.structure import Structure
from perfscope.collectors.source.tensor_map import TensorMap
from perfscope.collectors.virtual.journals import STEP, read_journals


@dataclass(frozen=True)
class RecordedKernel:
    name: str
    rows: Sequence[int]
    """The activities that are this kernel with these arguments."""
    choices: Sequence[KernelLaunch]
    """One for each configuration that autotuning could choose."""


def read_compiled_launches(folder: Path) -> list[RecordedKernel]:
    if not any((folder / name).is_dir() for name in ("triton", "extensions")):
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
    path = entry.get("ptx") or entry["cuda"]
    if path not in sources:
        text = Path(path).read_text(encoding="utf-8")
        sources[path] = SourceText(text, "kernel.ptx") if "ptx" in entry else msgspec.json.decode(text, type=SourceText)
    return KernelLaunch(
        source=sources[path],
        kernel=entry.get("kernel"),
        grid=tuple(entry["grid"]),
        block=tuple(entry.get("block") or [entry["threads"]]),
        shared_bytes=entry["shared_bytes"],
        cluster=entry.get("cluster") and tuple(entry["cluster"]),
        args=tuple(
            msgspec.convert(arg, TensorMap | Structure) if isinstance(arg, dict) else arg for arg in entry["args"]
        ),
    )
