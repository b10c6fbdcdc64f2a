"""`--counters`: a second run of the program, under Nsight Compute."""

from dataclasses import replace
from pathlib import Path

import msgspec

from perfscope.collectors import ncu
from perfscope.collectors.live.program import ProgramRunner
from perfscope.collectors.live.tracer import CommandLine
from perfscope.core.combine import combine
from perfscope.core.run import Run
from perfscope.workflows.profiling.recorder import Notify


def check_counters(notify: Notify) -> str | None:
    """Say, before the first run, what will follow it. Returns why counters cannot be read, if so."""
    if problem := ncu.probe():
        notify(f"Going on without counters. {problem}")
    else:
        notify("--counters runs the program a second time, which may overwrite the files that it writes.")
    return problem


def add_counters(
    program: CommandLine, traced: Run, scratch: Path, *, problem: str | None, first_run: ProgramRunner, notify: Notify
) -> Run:
    """The run with counters, or with the reason for none. ``problem`` is what `check_counters` returned."""
    if problem := problem or _reason_not_to_rerun(traced, first_run):
        return _without_counters(traced, problem)
    notify("Running the program again under Nsight Compute. Its output goes to standard error this time.")
    try:
        counters = ncu.collect_counters(program, traced, scratch, run_program=ProgramRunner(stdout_to_stderr=True).run)
    except KeyboardInterrupt:
        return _without_counters(traced, "Counters were interrupted. Profile with --counters again to get them.")
    missing = {kind: reason for kind, reason in traced.info.missing.items() if kind != "counters"}
    return combine([replace(traced, info=msgspec.structs.replace(traced.info, missing=missing)), counters])


def _reason_not_to_rerun(traced: Run, first_run: ProgramRunner) -> str | None:
    if first_run.interrupted:
        return "The program was interrupted, so it was not run again for counters. Let it end by itself."
    if traced.info.program_exit_status:
        return "The program failed, so it was not run again for counters. Fix that first."
    if not (traced.activities.kind == "kernel").any():
        return "The trace has no kernels, so the program was not run again for counters."
    return None


def _without_counters(run: Run, reason: str) -> Run:
    warnings = (*run.info.warnings, f"No counters. {reason}")
    info = msgspec.structs.replace(run.info, warnings=warnings, missing=run.info.missing | {"counters": reason})
    return replace(run, info=info)
