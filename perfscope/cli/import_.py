"""``perfscope import``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json, printable, say


def import_files(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Profiler files or folders of ranks; - is standard input.")
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Save here instead of as a named run.")
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time between samples, for a power log with no times.")
    ] = None,
    utc_offset: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Time zone of a power log's clock, such as +02:00.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Join a program's profiler files into one run.

    Reads PyTorch traces, ncu and nsys reports and exports, nvidia-smi logs, and NVBench and CUTLASS results.
    """
    from perfscope.core.home import run_reference
    from perfscope.workflows.runs.import_files import import_run

    run, path = import_run(files, output, interval_s=interval, utc_offset=utc_offset)
    reference = run_reference(path)
    counts = {
        "launches": int(run.activities.launches[run.activities.kind == "kernel"].sum()),
        "counted_launches": len(run.counters),
        "power_samples": len(run.power),
    }
    if as_json:
        saved = {"run": reference, "file": str(path), "sources": run.info.sources, "complete": run.info.complete}
        print_json({**saved, **counts}, run.info.warnings)
        return
    for warning in run.info.warnings:
        say(f"Warning: {warning}")
    if not counts["launches"] and not counts["power_samples"] and "kernels" in run.info.missing:
        say(run.info.missing["kernels"])
    labels = ("kernel launches", "launches with counters", "power samples")
    held = ", ".join(f"{label} {count:,}" for label, count in zip(labels, counts.values(), strict=True) if count)
    print(printable(f"Saved {reference}{'' if run.info.complete else ' (incomplete)'}: {held or 'no kernels'}."))
    print(printable(f"Next: perfscope report {shlex.quote(reference)}"))
