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
    # Every GPU's jobs begin before any is waited for, so that they run side by side.
    started = [_start(launches, gpu, clock_hz, warm) for gpu in gpus]
    return [wait() for wait in started]


def _start(
    launches: Sequence[KernelLaunch], gpu: Gpu, clock_hz: float | None, warm: bool
) -> Callable[[], list[KernelForecast | AnalysisFailure]]:
    """Begin analysing the launches for one GPU, and return a function that waits for their forecasts."""
    try:
        machine = Machine.of(gpu)
    except NotModelledError as error:
        failure = AnalysisFailure("not modelled", str(error))
        return lambda: [failure] * len(launches)
    wait_for_results = analyse_all([Job(launch, machine.target) for launch in launches])
    return lambda: _timed(wait_for_results(), machine, clock_hz, warm)


def _timed(
    results: Sequence[Result], machine: Machine, clock_hz: float | None, warm: bool
) -> list[KernelForecast | AnalysisFailure]:
    results = [_checked_against_gpu(result, machine) for result in results]
    analyses = [result for result in results if isinstance(result, Analysis)]
    forecasts = iter(forecast_kernels(analyses, machine, clock_hz=clock_hz, warm=warm))
    return [result if isinstance(result, AnalysisFailure) else next(forecasts) for result in results]


def _checked_against_gpu(result: Result, machine: Machine) -> Result:
    """Refuse tensor instructions that the GPU has no rate for, and warn of a launch that outgrows its memory."""
    if isinstance(result, AnalysisFailure):
        return result
    try:
        tensor_cycles(result, machine)
    except NotModelledError as error:
        return AnalysisFailure("not modelled", str(error))
    gpu, footprint = machine.gpu, result.counts.footprint
    touched = max(footprint.read_bytes, footprint.written_bytes)
    if gpu.memory_bytes and touched > gpu.memory_bytes:
        warning = f"It touches at least {quantity(touched, 'B')}, more than {gpu.id} has. Check the launch's sizes."
        return msgspec.structs.replace(result, warnings=(*result.warnings, warning))
    return result
