"""Choosing, before a program starts, how its kernels will be traced."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from perfscope.collectors import ncu
from perfscope.collectors.live.nsys_tracer import NsysTracer
from perfscope.collectors.live.presence import Vendor
from perfscope.collectors.live.python_env import PythonEnvironment, cupti_mismatch, inspect_program
from perfscope.collectors.live.python_tracer import PythonTracer
from perfscope.collectors.live.tracer import CommandLine, Tracer, TraceRequest
from perfscope.collectors.nsight import INSTALL_COMMAND, find_ncu, find_nsys
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.run import Run, RunInfo


@dataclass(frozen=True)
class TracerChoice:
    name: str
    """python, nsys, ncu or none."""
    make: Callable[[TraceRequest], Tracer]
    note: str | None = None
    """Why it is not a better one, with the next step."""
    ncu_may_step_in: bool = False
    """Whether ncu is tried if this one does not start."""


class NoTracer:
    """A `Tracer` that leaves the program alone, and says why there are no kernels."""

    def __init__(self, request: TraceRequest, reason: str) -> None:
        self._program, self._reason = request.program, reason

    def launch(self) -> CommandLine:
        return self._program

    def open_window(self) -> None:
        """There is nothing to open."""

    def poll(self) -> list[Run]:
        return []

    def finish(self, exit_status: int) -> list[Run]:
        return [Run(info=RunInfo(missing={"kernels": self._reason}))]


def choose_tracer(wanted: str, program: CommandLine, vendor: Vendor) -> TracerChoice:
    """The tracer named by ``--tracer``; for ``auto``, the best that will work on this program."""
    if wanted == "none":
        reason = "--tracer none turned tracing off. Leave it out to see kernels."
        return TracerChoice("none", partial(NoTracer, reason=reason))
    python = inspect_program(program) if wanted in ("auto", "python") else None
    mismatch = cupti_mismatch(python, program.env) if python and not python.torch_has_cuda else None
    if wanted == "python":
        _check_python(python, program, mismatch)
    if wanted == "python" or (python and python.traceable and not mismatch):
        return TracerChoice("python", PythonTracer)
    note = mismatch or (python.reason if python and (python.has_torch or python.obstacle) else None)
    if vendor == "amd":
        reason = "On AMD GPUs only PyTorch programs can be traced. Install a ROCm build of PyTorch."
        return TracerChoice("none", partial(NoTracer, reason=reason), reason)
    if wanted != "ncu" and (nsys := find_nsys()):
        return TracerChoice("nsys", partial(NsysTracer, nsys=nsys), note, ncu_may_step_in=wanted == "auto")
    if wanted != "nsys" and find_ncu():
        # A failing ncu may not start the program at all.
        if (problem := ncu.probe()) is None:
            return TracerChoice("ncu", ncu.NcuTracer, note)
        if wanted == "ncu":
            raise UnavailableError(f"--tracer ncu: {problem}")
    if wanted != "auto":
        raise UnavailableError(f"--tracer {wanted}: {wanted} is not installed. Install it: {INSTALL_COMMAND}")
    reason = note or f"Nothing on this machine can trace this program's kernels. Install nsys: {INSTALL_COMMAND}"
    return TracerChoice("none", partial(NoTracer, reason=reason), reason)


def _check_python(python: PythonEnvironment | None, program: CommandLine, mismatch: str | None) -> None:
    if python is None:
        raise InputError(f"--tracer python: {program.command[0]} is not a Python program. Use --tracer nsys.")
    if mismatch or python.obstacle or not (python.has_torch or python.has_cupti):
        raise UnavailableError(f"--tracer python: {mismatch or python.reason}")
