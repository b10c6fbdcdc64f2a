"""Kernels of a virtual run that were compiled for its card: their work and their time, from their PTX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from perfscope.collectors.source.job import AnalysisFailure, KernelLaunch
from perfscope.collectors.virtual.compiled_launches import RecordedKernel
from perfscope.core.errors import UnavailableError
from perfscope.core.gpu import Gpu
from perfscope.core.run import Run
from perfscope.core.tables import LAUNCH_SHAPE, make_table
from perfscope.models.forecaster import ENERGY, POWER, TIME
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.models.kernels.launches import forecast_launches

MOST_ANALYSED = 128
"""Launches, of about half a second each. A size that grows with every token would otherwise make thousands."""
_TENSOR_PIPES = {dtype: f"{dtype}_tc" for dtype in ("fp64", "tf32", "fp16", "bf16", "fp8", "int8", "fp4")}
_NO_ESTIMATE = (np.nan,) * 3


@dataclass(frozen=True)
class TimedKernel:
    """A kernel's forecast, and the ``rows`` of the run's activities that launch it."""

    rows: Sequence[int]
    launch: KernelLaunch
    forecast: KernelForecast

    @property
    def estimates(self) -> dict[str, float]:
        """By the columns of a forecast."""
        forecast = self.forecast
        columns: dict[str, float] = {}
        for names, estimate in ((TIME, forecast.time_s), (POWER, forecast.power_w), (ENERGY, forecast.energy_j)):
            ends = (estimate.value, estimate.low, estimate.high) if estimate else _NO_ESTIMATE
            columns |= zip(names, ends, strict=True)
        return columns


def analyse_kernels(run: Run, kernels: Sequence[RecordedKernel], gpu: Gpu) -> tuple[Run, list[TimedKernel]]:
    """The kernels that the analysis could time, and the run with their work and a warning about any others."""
    timed, failures = best_choices(kernels, gpu)
    refused = {kernel.name: failure.reason for kernel, failure in failures}
    warnings = [
        f"{name} is timed by its tensors' bytes, since its code was not analysed: {reason.rstrip('.')}."
        for name, reason in refused.items()
    ]
    info = msgspec.structs.replace(run.info, warnings=(*run.info.warnings, *warnings))
    return replace(with_work(run, timed), info=info), timed


def best_choices(
    kernels: Sequence[RecordedKernel], gpu: Gpu
) -> tuple[list[TimedKernel], list[tuple[RecordedKernel, AnalysisFailure]]]:
    """Each kernel's fastest configuration, and the kernels that have none. One is infeasible only if all are."""
    timed, refused = [], []
    for kernel, results in _analysed(kernels, gpu):
        pairs = zip(kernel.choices, results, strict=True)
        choices = [TimedKernel(kernel.rows, launch, one) for launch, one in pairs if isinstance(one, KernelForecast)]
        if choices:
            timed.append(min(choices, key=lambda choice: choice.forecast.time_s.value))
        else:
            failures = [result for result in results if isinstance(result, AnalysisFailure)]
            refused.append((kernel, min(failures, key=lambda failure: failure.kind == "infeasible")))
    return timed, refused


def _analysed(
    kernels: Sequence[RecordedKernel], gpu: Gpu
) -> Iterator[tuple[RecordedKernel, list[KernelForecast | AnalysisFailure]]]:
    """Those that ran most often come first, in case there are too many."""
    ordered = sorted(kernels, key=lambda kernel: -len(kernel.rows))
    launches = [launch for kernel in ordered for launch in kernel.choices][:MOST_ANALYSED]
    rest = AnalysisFailure(
        "limit", f"the program has over {MOST_ANALYSED} different launches, and this is among the rarest"
    )
    try:
        results = iter(forecast_launches(launches, [gpu])[0] if launches else [])
    except UnavailableError as error:
        results, rest = iter([]), AnalysisFailure("unavailable", str(error))
    for kernel in ordered:
        yield kernel, [next(results, rest) for _ in kernel.choices]


def with_work(run: Run, kernels: Sequence[TimedKernel]) -> Run:
    """The run with each kernel's launch shape in its activities, and its FLOPs and bytes in its operators."""
    if not kernels:
        return run
    activities, operators = run.activities.copy(), run.operators.astype({"precision": object})
    for kernel in kernels:
        analysis, launch, rows = kernel.forecast.analysis, kernel.launch, list(kernel.rows)
        counts, resources = analysis.counts, analysis.resources
        shape = (*launch.sides, resources.registers, resources.shared_bytes)
        for column, value in zip((*LAUNCH_SHAPE, "registers", "shared_bytes"), shape, strict=True):
            activities.loc[rows, column] = value
        operator_rows = activities.operator[rows].to_numpy("int64")
        main_tensor_type = max(counts.tensor_flops, key=counts.tensor_flops.__getitem__, default="")
        is_double = counts.total.fp64_flops > counts.total.fp32_flops
        operators.loc[operator_rows, "flops"] = counts.total.flops
        operators.loc[operator_rows, "dram_bytes"] = counts.footprint.read_bytes + counts.footprint.written_bytes
        operators.loc[operator_rows, "precision"] = _TENSOR_PIPES.get(main_tensor_type, "fp64" if is_double else "fp32")
    return replace(run, activities=activities, operators=make_table("operators", operators))
