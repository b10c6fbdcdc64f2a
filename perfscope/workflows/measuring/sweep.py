"""Collect operators' time and power over shapes, as a data set for ``perfscope train``."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from perfscope.analysis.units import counted, quantity
from perfscope.collectors.harness.operators import OperatorReading, measure_ops, operators_lacking
from perfscope.collectors.harness.power import Meter
from perfscope.collectors.harness.target import MeasuredDevice, find_target
from perfscope.collectors.live.controls import controlled
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.home import home_folder
from perfscope.core.ops import Op
from perfscope.core.stored import slug
from perfscope.datasets.own import keep_own
from perfscope.datasets.own_tables import convert_csv
from perfscope.workflows.forecasting.op_list import read_entries
from perfscope.workflows.measuring.sweep_file import SweepFile
from perfscope.workflows.measuring.sweep_shapes import teaching_ops

SHAPES = 64
"""Of each family and data type. Training needs 50."""


@dataclass(frozen=True)
class Request:
    device: str = "cuda"
    ops_file: Path | None = None
    output: Path | None = None
    power: bool = True
    clock_mhz: int | None = None
    power_limit_w: float | None = None

    @property
    def variant(self) -> str:
        """The settings that it changes, in words."""
        settings = ((self.clock_mhz, "MHz"), (self.power_limit_w, "W"))
        return " and ".join(f"{value:g} {unit}" for value, unit in settings if value is not None)


@dataclass(frozen=True)
class Swept:
    gpu: str
    path: str
    measured: int
    rows: int
    """With those of earlier sweeps into the file."""
    dataset: str | None
    warnings: list[str]


def sweep(request: Request, progress: Callable[[str], None]) -> Swept:
    """Measures only the ops that the file lacks, so that the same command resumes."""
    if request.device == "cpu" and (request.variant or not request.ops_file):
        raise InputError("On the CPU a sweep needs a file of ops, and takes no --clock or --power-limit.")
    listed = _listed(request.ops_file) if request.ops_file else None
    target = find_target(request.device)
    if lacking := operators_lacking(target):
        raise UnavailableError(lacking)
    ops = listed or default_ops(target, SHAPES)
    name = slug(f"{target.label} {request.variant}")
    with ExitStack() as stack:
        meter = stack.enter_context(Meter(target))
        refuse_busy(meter, target)
        file = SweepFile(request.output or home_folder() / "sweeps" / f"{name}.csv", target.label, request.variant)
        if request.variant:
            if meter.sensor is None:
                raise UnavailableError(f"The clock and limit cannot be set: {meter.missing}. Leave those options out.")
            stack.enter_context(controlled(meter.sensor.device.id, request.clock_mhz, request.power_limit_w))
        waiting, before = file.lacking(ops), file.rows
        readings = measure_ops(waiting, target, meter if request.power else None)
        warnings = keep_readings(readings, len(waiting), file.add, progress)
    if request.power and meter.missing:
        warnings.append(f"Power was not measured: {meter.missing.rstrip('.')}.")
    dataset = None
    if target.gpu is None or request.variant:
        what = "times at a changed clock or limit" if request.variant else "a CPU's times"
        warnings.append(f"No data set was made: the models must not take {what} for a GPU's usual ones.")
    elif file.rows:
        dataset = slug(f"sweep {file.path.stem.removeprefix('sweep')}")
        keep_own(dataset, [convert_csv(file.path, target.gpu)])
    return Swept(target.label, str(file.path), file.rows - before, file.rows, dataset, warnings)


def default_ops(target: MeasuredDevice, count: int) -> list[Op]:
    if target.gpu and (ops := teaching_ops(target.gpu, count)):
        return ops
    raise InputError(
        f"The bandwidth or the peak of {target.label} is unknown, so no shapes suit it. Give a file of ops."
    )


def refuse_busy(meter: Meter, target: MeasuredDevice) -> None:
    if meter.is_busy():
        raise UnavailableError(
            f"Another program is using {target.device}, and the models would learn its slowed times. "
            "Stop it, or pick an idle card with --device."
        )


def keep_readings(
    readings: Iterable[OperatorReading],
    total: int,
    keep: Callable[[OperatorReading], None],
    progress: Callable[[str], None],
) -> list[str]:
    """Warnings for the ops that failed."""
    problems: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for number, reading in enumerate(readings, 1):
        kind = f"{reading.op.dtype} {reading.op.to_dict()['op']}"
        if reading.problem is None:
            keep(reading)
        else:
            problems[kind] += 1
            examples.setdefault(kind, reading.problem.rstrip("."))
        power = f", {quantity(reading.power_w, 'W')}" if reading.power_w else ""
        progress(f"[{number}/{total}] {kind}: {'failed' if reading.problem else quantity(reading.time_s, 's')}{power}")
    return [f"Left out {counted(count, 'shape')} of {kind}: {examples[kind]}." for kind, count in problems.items()]


def _listed(path: Path) -> list[Op]:
    entries = read_entries(path)
    ops = [entry.op for entry in entries if isinstance(entry.op, Op) and not entry.backward]
    if len(ops) < len(entries):
        raise InputError(f"{path}: a sweep measures single forward operators. Remove the llm and backward lines.")
    return list(dict.fromkeys(map(_as_measured, ops)))


def _as_measured(op: Op) -> Op:
    """A sweep runs PyTorch's operator again and again, whatever the list says."""
    return msgspec.structs.replace(op, library="pytorch", timing="eager" if op.timing == "eager" else "loop")
