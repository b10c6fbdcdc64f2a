"""The check's two products: a summary to read, and one archive to send."""

import io
import os
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from benchmarks.hardware.privacy import masked
from benchmarks.hardware.steps import Bench, Part
from perfscope.core.errors import PerfscopeError
from perfscope.core.run import RunInfo
from perfscope.core.runfile import load_run, save_run

_TEXT = (".json", ".jsonl", ".csv", ".out", ".log")


def part_state(part: Part, bench: Bench) -> str:
    """A part is ok only when all of its steps have run."""
    outcomes = [bench.outcome(step.name) for step in part.steps]
    states = {outcome.state if outcome else "unfinished" for outcome in outcomes}
    for state in ("failed", "unfinished"):
        if state in states:
            return state
    if any(outcome and outcome.detail == "no GPU" for outcome in outcomes):
        return "not run: no GPU"
    if "not run" in states:
        return "partly run" if "ok" in states else "not run"
    return "ok"


def summary(parts: Sequence[Part], bench: Bench, machine: Mapping[str, str]) -> str:
    lines = ["perfscope hardware check", "", *(f"{name:<11}{value}" for name, value in machine.items())]
    for part in parts:
        lines += ["", f"{part.name}: {part_state(part, bench)}", *(f"  {line}" for line in part.conclude(bench))]
        for step in part.steps:
            outcome = bench.outcome(step.name)
            text = f"{outcome.state}: {outcome.detail}" if outcome else "not started"
            lines.append(f"    {step.name:<30} " + text.replace("\n", "\n" + " " * 8))
    return masked("\n".join(lines) + "\n", os.environ)


def write_archive(bench: Bench, text: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.txt").write_text(text)
    path, partial = folder / "perfscope-hardware.tar.gz", folder / "perfscope-hardware.partial"
    with tarfile.open(partial, "w:gz") as archive:
        _add(archive, "summary.txt", text.encode())
        for file in sorted(bench.results.iterdir()):
            if file.suffix in _TEXT:
                _add(archive, file.name, masked(file.read_text(errors="replace"), os.environ).encode())
            elif file.suffix == ".perfscope":
                _add(archive, file.name, _masked_run(file, bench.folder / "masked.perfscope"))
    return partial.replace(path)


def _masked_run(path: Path, scratch: Path) -> bytes:
    """Empty if a kill left the file unreadable."""
    try:
        run = load_run(path)
    except PerfscopeError:
        return b""
    run.info = msgspec.json.decode(masked(msgspec.json.encode(run.info).decode(), os.environ), type=RunInfo)
    save_run(run, scratch)
    data = scratch.read_bytes()
    scratch.unlink()
    return data


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    """With no owner's name, which tar would otherwise record."""
    if data:
        entry = tarfile.TarInfo(f"perfscope-hardware/{name}")
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
