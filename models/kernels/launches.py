"""From launches to forecasts: each is compiled and emulated in a child process, then timed for its GPU."""

from collections.abc import Callable, Sequence

import msgspec

from perfscope.analysis.units import quantity
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.job import Analysis, AnalysisFailure, Job, KernelLaunch, Result
from perfscope.collectors.source.workers import shared_workers
from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.models.kernels.forecast import KernelForecast, forecast_kernels
from perfscope.models.kernels.machine import Machine
from perfscope.models.kernels.timing import tensor_cycles


def analyse_all(jobs: Sequence[Job]) -> Callable[[], list[Result]]:
    """Begin the jobs that the user's cache lacks, and return a function that waits for the results."""
    return shared_workers().start(jobs, home_folder() / "source-cache")


def forecast_launches(
    launches: Sequence[KernelLaunch], gpus: Sequence[Gpu], *, clock_hz: float | None = None, warm: bool = False
) -> list[list[KernelForecast | AnalysisFailure]]:
    """For each GPU, each launch's forecast or why it has none. Raises `UnavailableError` without NVRTC."""
    started: list[tuple[Machine, Callable[[], list[Result]]] | AnalysisFailure] = []
    for gpu in gpus:
        try:
            machine = Machine.of(gpu)
            started.append((machine, analyse_all([Job(launch, machine.target) for launch in launches])))
        except NotModelledError as error:
            started.append(AnalysisFailure("not modelled", str(error)))
    return [
        [one] * len(launches) if isinstance(one, AnalysisFailure) else _timed(one[1](), one[0], clock_hz, warm)
        for one in started
    ]


def _timed(
    results: Sequence[Result], machine: Machine, clock_hz: float | None, warm: bool
) -> list[KernelForecast | AnalysisFailure]:
    results = [_checked(result, machine) for result in results]
    analyses = [result for result in results if isinstance(result, Analysis)]
    forecasts = iter(forecast_kernels(analyses, machine, clock_hz=clock_hz, warm=warm))
    return [result if isinstance(result, AnalysisFailure) else next(forecasts) for result in results]


def _checked(result: Result, machine: Machine) -> Result:
    if isinstance(result, AnalysisFailure):
        return result
    try:
        tensor_cycles(result, machine)
    except NotModelledError as error:
        return AnalysisFailure("not modelled", str(error))
    gpu, touched = machine.gpu, max(msgspec.structs.astuple(result.counts.footprint))
    if gpu.memory_bytes and touched > gpu.memory_bytes:
        warning = f"It touches at least {quantity(touched, 'B')}, more than {gpu.id} has. Check the launch's sizes."
        return msgspec.structs.replace(result, warnings=(*result.warnings, warning))
    return result
