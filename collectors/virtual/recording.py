"""A run from the journals: one activity and one operator row for each execution, and no times."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from perfscope.collectors.operators import TensorArg, operator_row, work_of
from perfscope.collectors.virtual.cautions import cautions, no_kernels_reason
from perfscope.collectors.virtual.file_changes import file_cautions
from perfscope.collectors.virtual.journals import STEP, Journal, read_journals
from perfscope.core.gpu import Gpu
from perfscope.core.run import Device, Run, RunInfo
from perfscope.core.tables import make_table, stack_tables, table_from_rows

_NO_POWER = "Power is forecast from the GPU's power limit (tdp_w), which its specification lacks."


def read_recording(folder: Path, gpu: Gpu, command: Sequence[str], exit_status: int) -> Run:
    journals = read_journals(folder)
    working = [journal for journal in journals if journal.launches]
    run = Run()
    for rank, journal in enumerate(working):
        _append(run, journal, rank)
    missing = {} if gpu.power_limit_w else {"power": _NO_POWER}
    if not (run.activities.kind == "kernel").any():
        missing["kernels"] = no_kernels_reason(journals, exit_status)
    fullest = max(journals, key=lambda journal: journal.peak_bytes, default=Journal())
    run.info = RunInfo(
        origin="predicted",
        collectors=("virtual",),
        command=tuple(command),
        program_exit_status=exit_status,
        devices=(Device(id=0, name=gpu.name, gpu=gpu),),
        peak_memory_bytes=fullest.peak_bytes or None,
        memory_parts_bytes=dict(fullest.parts_bytes) if fullest.parts_bytes.get("weights") else {},
        complete=all(journal.ended for journal in working),
        warnings=(*cautions(journals, gpu, exit_status), *file_cautions(folder)),
        missing=missing,
    )
    return run


def _append(run: Run, journal: Journal, rank: int) -> None:
    """Each distinct call is worked out once, and its rows are then repeated."""
    ran = np.array(journal.ran)
    order, step = ran[ran != STEP], np.cumsum(ran == STEP)[ran != STEP]
    activities = table_from_rows("activities", [_activity(entry, rank) for entry in journal.descriptions]).iloc[order]
    step = np.where(step < journal.steps, step, np.nan)  # what follows the last step is in none
    is_kernel = (activities.kind == "kernel").to_numpy()
    operators = table_from_rows("operators", [_operator(entry) for entry in journal.descriptions])
    rows = np.where(is_kernel, len(run.operators) + is_kernel.cumsum() - 1, np.nan)
    steps = make_table("calls", {"kind": ["step"] * journal.steps, "name": "Optimizer.step", "rank": rank})
    run.activities = stack_tables(
        "activities", [run.activities, make_table("activities", activities.assign(operator=rows, step=step))]
    )
    run.operators = stack_tables(
        "operators", [run.operators, make_table("operators", operators.iloc[order[is_kernel]])]
    )
    run.calls = stack_tables("calls", [run.calls, steps])


def _activity(entry: dict[str, Any], rank: int) -> dict[str, Any]:
    place = {"rank": rank, "phase": entry["phase"], "module": entry["module"]}
    if "copy" in entry:
        return {"kind": "copy", "name": entry["copy"], "bytes": entry["bytes"], **place}
    return {"kind": "kernel", "name": entry["operator"], **place}


def _operator(entry: dict[str, Any]) -> dict[str, Any]:
    if "copy" in entry:
        return {"name": entry["copy"]}
    name, inputs = entry["operator"], _argument(entry["inputs"])
    return operator_row(name, inputs, work_of(name, inputs, _argument(entry["outputs"]), tf32=entry["tf32"]))


def _argument(value: Any) -> Any:
    if isinstance(value, dict):
        return TensorArg(tuple(value["shape"]), value["dtype"], tuple(value["strides"]))
    return [_argument(item) for item in value] if isinstance(value, list) else value
