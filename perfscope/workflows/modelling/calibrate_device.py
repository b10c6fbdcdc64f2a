"""Learn this machine's GPU by measuring it: its ceilings, and the operators that calibrate its forecasts."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfscope.collectors.harness.benchmarks import measure_ceilings
from perfscope.collectors.harness.operators import OperatorReading, measure_ops, operators_lacking
from perfscope.collectors.harness.power import Meter
from perfscope.collectors.harness.target import find_target
from perfscope.core.catalogue import find_gpu
from perfscope.core.ceilings import Ceilings
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import ops_table
from perfscope.datasets.schema import compact_ops
from perfscope.datasets.sources.converter import Converted
from perfscope.workflows.measuring.sweep import default_ops, keep_readings, refuse_busy
from perfscope.workflows.modelling.calibrate import calibrate_from

SHAPES = 24
"""Of each family and data type."""


class DeviceCalibration(NamedTuple):
    gpu: Gpu
    ceilings: Ceilings
    calibrations: list[dict[str, Any]]
    warnings: list[str]


def calibrate_device(device: str, gpu_name: str | None, progress: Callable[[str], None]) -> DeviceCalibration:
    """``gpu_name`` is the specification under which forecasts will ask for this card."""
    card = None if gpu_name is None else find_gpu(gpu_name)
    target = find_target(device)
    if target.gpu is None:
        raise InputError("--measure learns a GPU, and a CPU's times would spoil its forecasts. Give --device cuda.")
    if card and card.source == "catalogue" and card.id != target.gpu.id:
        raise InputError(f"--gpu names {card.id}, but {device} is {target.gpu.id}. Leave --gpu out.")
    card = card or target.gpu
    with Meter(target) as meter:
        refuse_busy(meter, target)
        progress("Measuring idle power...")
        idle_w = meter.idle_power_w()
        lacking = operators_lacking(target)
        ceilings, warnings = measure_ceilings(target, target.gpu, meter, progress, idle_w=idle_w, libraries=not lacking)
    ceilings.save()
    calibrations: list[dict[str, Any]] = []
    try:
        if lacking:
            raise InputError(lacking)
        ops, kept = default_ops(target._replace(gpu=card), SHAPES), list[OperatorReading]()
        warnings += keep_readings(measure_ops(ops, target, None), len(ops), kept.append, progress)
        if not kept:
            raise InputError("No operator ran.")
        measured = Converted()
        measured.gpus[card.id] = card
        times = {"gpu": card.id, "time_s": [reading.time_s for reading in kept]}
        measured.ops.append(compact_ops(ops_table([reading.op for reading in kept]), times))
        calibrations = calibrate_from([measured], warnings)
    except InputError as error:
        warnings.append(f"The ceilings are stored, but forecasts were not calibrated. {error}")
    return DeviceCalibration(target.gpu, ceilings, calibrations, warnings)
