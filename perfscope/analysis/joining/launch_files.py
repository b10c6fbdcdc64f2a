"""Joining files that each hold launches: the ranks of a job, or several windows of one rank."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from perfscope.analysis.joining.clocks import span_ns
from perfscope.analysis.joining.parts import FileRun, listed, models_conflict, used_devices, with_info
from perfscope.core.combine import combine
from perfscope.core.errors import InputError
from perfscope.core.run import Run


def join_traces(parts: Sequence[FileRun], notes: list[str]) -> Run:
    """Files of one rank are its windows, or other processes if they overlap in time or differ in GPU model."""
    _check_alike(parts)
    processes: list[list[FileRun]] = []
    moved: list[str] = []
    taken = {rank for part in parts for rank in _ranks(part.run)}
    for part in sorted(parts, key=lambda part: min(_ranks(part.run))):
        same = next((files for files in processes if _ranks(files[0].run) & _ranks(part.run)), None)
        if same is None:
            processes.append([part])
        elif not any(_concurrent(part, other) or models_conflict(part.run, other.run) for other in same):
            same.append(part)
        else:
            for other in (other for files in processes for other in files):
                _check_distinct(part, other)
            run = _shift_ranks(part.run, max(taken) + 1 - min(_ranks(part.run)))
            taken |= _ranks(run)
            processes.append([FileRun(part.name, run)])
            moved.append(f"{part.name} as rank {min(_ranks(run))}")
    if moved:
        notes.append(f"Files that have the same rank, or none, were counted as separate processes: {listed(moved)}.")
    if windows := [part.name for files in processes if len(files) > 1 for part in files]:
        notes.append(
            f"Files of the same rank were added up as windows of one run: {listed(windows)}. "
            "If they are separate runs, import them one at a time."
        )
    if absent := max(taken) + 1 - len(taken) if len(processes) > 1 else 0:
        notes.append(f"Of ranks 0 to {max(taken)}, {absent:,} have no GPU activity here. Totals cover the others.")

    runs = [combine([with_info(part.run, devices=used_devices(part.run)) for part in files]) for files in processes]
    unidentified = [device.id for run in runs for device in run.info.devices if not device.uuid]
    if len(set(unidentified)) < len(unidentified):
        notes.append(
            "Several ranks use the same GPU number and the files have no UUIDs, so each rank's GPU is counted as a "
            "separate one, as on different hosts, and renumbered."
        )
    return combine(runs, shared_ids=False)


def _check_alike(parts: Sequence[FileRun]) -> None:
    first = parts[0]
    for part in parts[1:]:
        ours, theirs = first.run.info, part.run.info
        if ours.clock != theirs.clock or not set(ours.collectors) & set(theirs.collectors):
            raise InputError(
                f"{first.name} and {part.name} are traces from different tools or clocks, so they are not parts of "
                "one run, and adding them up would count the work twice. Import them one at a time."
            )


def _check_distinct(part: FileRun, other: FileRun) -> None:
    """Different processes do not start most of their activities in the very same nanoseconds for as long."""
    columns = ["start_ns", "time_s", "device"]
    ours, theirs = (p.run.activities.head(1000)[columns].drop_duplicates() for p in (part, other))
    if part.run.info.clock == "unix" and len(ours.merge(theirs)) > 0.5 * min(len(ours), len(theirs)):
        raise InputError(
            f"{other.name} and {part.name} hold the same launches, so one is a copy of part of the other. "
            "Import only the whole one."
        )


def _concurrent(part: FileRun, other: FileRun) -> bool:
    """Clocks that count from each file's own start cannot show that one file follows the other."""
    ours, theirs = span_ns(part.run), span_ns(other.run)
    dated = part.run.info.clock == "unix"
    return not (dated and ours and theirs) or (ours[0] < theirs[1] and theirs[0] < ours[1])


def _ranks(run: Run) -> set[int]:
    return set(np.unique(run.activities["rank"]).tolist())


def _shift_ranks(run: Run, by: int) -> Run:
    windows = tuple(msgspec.structs.replace(window, rank=window.rank + by) for window in run.info.windows)
    activities, calls = (table.assign(rank=table["rank"] + by) for table in (run.activities, run.calls))
    return with_info(replace(run, activities=activities, calls=calls), windows=windows)
