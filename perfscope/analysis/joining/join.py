"""One run from the files of one program: traces, counters and power logs, with nothing counted twice."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from perfscope.analysis.counter_match import match_counters
from perfscope.analysis.joining.clocks import align
from perfscope.analysis.joining.launch_files import join_traces
from perfscope.analysis.joining.parts import FileRun, Role, listed, models_conflict, same_model, used_devices, with_info
from perfscope.core.combine import combine, renumber_devices
from perfscope.core.errors import InputError
from perfscope.core.run import Device, Run
from perfscope.core.tables import make_table


def join(parts: Sequence[FileRun]) -> Run:
    """Time comes from the best source only: traces, else summaries, else ncu. Warnings say what was assumed."""
    if len(parts) == 1:
        return parts[0].run
    if predicted := [part.name for part in parts if part.run.info.origin == "predicted"]:
        raise InputError(f"{predicted[0]} is a prediction, which cannot be joined with other files. Report it alone.")
    notes: list[str] = []
    parts = _without_copies(parts, notes)
    by_role: dict[Role, list[FileRun]] = {role: [] for role in ("trace", "summary", "counters", "log", "nothing")}
    for part in parts:
        by_role[part.role].append(part)

    run = _launches(by_role, notes)
    for part in by_role["counters"] if by_role["trace"] or by_role["summary"] else ():
        counted = replace(part.run, activities=make_table("activities"), operators=make_table("operators"))
        earlier = len(run.counters)
        run = _attach(run, FileRun(part.name, counted), notes)
        added = run.counters.iloc[earlier:]
        if len(added) and (match_counters(run.activities[run.activities.kind == "kernel"], added) < 0).all():
            notes.append(
                f"No launch has the name, launch shape and about the time of one in {part.name}, so its counters "
                "are not used. Check that the files are from one program with the same inputs."
            )
    for part in by_role["log"]:
        run = _attach_log(run, part, notes)
    if len(by_role["nothing"]) < len(parts) and by_role["nothing"]:
        notes.append(f"No GPU activity or power is in {listed([part.name for part in by_role['nothing']])}.")

    present = {
        "kernels": (run.activities.kind == "kernel").any(),
        "power": run.power.power_w.notna().any(),
        "energy": run.power.time_ns.notna().any(),
        "counters": len(run.counters),
    }
    # The first reason is that of the file which the launches came from.
    reasons = [*(part.run.info.missing for part in reversed(parts)), run.info.missing]
    missing = {kind: reason for known in reasons for kind, reason in known.items() if not present.get(kind)}
    if "shapes" not in run.info.missing or run.operators.flops.notna().any():
        missing.pop("shapes", None)
    return with_info(
        run,
        sources=tuple(source for part in parts for source in part.run.info.sources),
        complete=all(part.run.info.complete for part in parts),
        warnings=(*_file_warnings(parts), *notes),
        missing=missing,
    )


def _without_copies(parts: Sequence[FileRun], notes: list[str]) -> list[FileRun]:
    """The same data can come twice: a file and its gzip, a report and its export."""
    kept: dict[tuple[int, ...], FileRun] = {}
    for index, part in enumerate(parts):
        run = part.run
        tables = (run.activities[["device", "rank", "start_ns", "time_s"]], run.power[["device", "time_ns", "power_w"]])
        hashes = [int(pd.util.hash_pandas_object(table, index=False).sum()) for table in tables]
        key = (index,) if part.role == "nothing" else (*hashes, len(run.counters))
        if (first := kept.setdefault(key, part)) is not part:
            notes.append(f"{part.name} holds the same data as {first.name}, which is counted once.")
    return list(kept.values())


def _launches(by_role: dict[Role, list[FileRun]], notes: list[str]) -> Run:
    """The run that the other files are attached to."""
    if traces := by_role["trace"]:
        if summaries := [part.name for part in by_role["summary"]]:
            notes.append(f"Left out, because the trace already has the launches: {listed(summaries)}.")
        return join_traces(traces, notes)
    if parts := by_role["summary"] or by_role["counters"]:
        with_kernels = [part.name for part in parts if (part.run.activities.kind == "kernel").any()]
        if len(with_kernels) > 1:
            notes.append(
                f"The launches in {listed(with_kernels)} were added up. If they measure the same launches, or "
                "separate runs, import them one at a time."
            )
        run = parts[0].run
        for part in parts[1:]:
            run = combine([run, part.run], shared_ids=not models_conflict(run, part.run))
        return run
    return Run() if by_role["log"] else combine([part.run for part in by_role["nothing"]])


def _attach_log(run: Run, log: FileRun, notes: list[str]) -> Run:
    timeline = run.activities.start_ns.notna().any()
    if len(run.power) and not timeline and run.info.clock != log.run.info.clock:
        raise InputError(f"{log.name} keeps time differently from the other power log. Import them one at a time.")
    joined = _attach(run, FileRun(log.name, align(log, run, notes)), notes)
    added = joined.power.iloc[len(run.power) :]
    for device, samples in added.groupby("device"):
        earlier = run.power.time_ns[run.power.device == device]
        if len(earlier) and not _in_turn(earlier, samples.time_ns):
            raise InputError(
                f"{log.name} and another file both have power for GPU {device}, and not one after the other, so energy "
                "would be wrong. Import one of them, or record uuid in logs from different hosts."
            )
        if len(earlier):
            notes.append(f"{log.name} continues another power log, and energy between the two is interpolated.")
    joined = replace(joined, power=joined.power.sort_values("time_ns", kind="stable", ignore_index=True))
    return joined if timeline else with_info(joined, clock=log.run.info.clock)


def _in_turn(first: "pd.Series[int]", second: "pd.Series[int]") -> bool:
    timed = first.notna().all() and second.notna().all()
    return bool(timed and (first.max() <= second.min() or second.max() <= first.min()))


def _attach(run: Run, part: FileRun, notes: list[str]) -> Run:
    """The run with the part's counters or samples for the GPUs that ran its kernels."""
    if not len(run.activities):
        return combine([run, part.run])
    ours, theirs = used_devices(run), used_devices(part.run)
    ids = _match(ours, theirs, part, notes)
    if others := [_label(device) for device in theirs if device.id not in ids]:
        notes.append(
            f"Left out of {part.name}: {listed(others)}, as the kernels ran on {listed([_label(d) for d in ours])}."
            + ("" if ids else " Check that the files are from one run.")
        )
    if not ids:
        return run
    source = part.run
    counters, power = (t[t.device.isin(list(ids))].reset_index(drop=True) for t in (source.counters, source.power))
    matched = with_info(
        Run(info=source.info, counters=counters, power=power),
        devices=tuple(device for device in theirs if device.id in ids),
        windows=(),
        started_ns=None,
        ended_ns=None,
        missing={},
    )
    return combine([run, renumber_devices(matched, ids)])


def _match(ours: Sequence[Device], theirs: Sequence[Device], part: FileRun, notes: list[str]) -> dict[int, int]:
    """Our id for each of their devices: by UUID, else as the only possible or busy one, else by number."""
    by_uuid = {device.uuid: device.id for device in ours if device.uuid}
    ids = {device.id: by_uuid[device.uuid] for device in theirs if device.uuid in by_uuid}
    pairs = [
        (their, our)
        for their in theirs
        for our in ours
        if their.id not in ids
        and our.id not in ids.values()
        and not (their.uuid and our.uuid)
        and same_model(their, our)
    ]
    peaks = part.run.power.groupby("device").utilization.max()
    busy = [(their, our) for their, our in pairs if peaks.get(their.id) != 0]
    if len(pairs) > 1 and len(busy) == 1:
        pairs = busy
        notes.append(f"GPU {busy[0][0].id} is the only busy one in {part.name}, so it is taken to be the trace's.")
    elif len(pairs) > 1:
        pairs = [(their, our) for their, our in pairs if their.id == our.id]
        if pairs:
            notes.append(
                f"The GPUs in {part.name} were matched to the trace's by number, for want of UUIDs. That is "
                "wrong if CUDA_VISIBLE_DEVICES or CUDA's own order renumbered them; if so, log only the GPU in use."
            )
    return ids | {their.id: our.id for their, our in pairs}


def _label(device: Device) -> str:
    name = device.name or (device.gpu.name if device.gpu else None)
    details = ", ".join(filter(None, (name, device.uuid and device.uuid[:12])))
    return f"GPU {device.id} ({details})" if details else f"GPU {device.id}"


def _file_warnings(parts: Sequence[FileRun]) -> list[str]:
    """Each file's own warnings under its name, and those that many ranks share only once."""
    names: dict[str, list[str]] = {}
    for part in parts:
        for warning in part.run.info.warnings:
            names.setdefault(warning, []).append(part.name)
    return [text if text.startswith(f"{files[0]} ") else f"{listed(files, 2)}: {text}" for text, files in names.items()]
