"""Tracing a Python program from inside its own processes, through PyTorch's profiler or cupti-python."""

import itertools
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from perfscope.collectors.live.inject import folder as names
from perfscope.collectors.live.inject.policy import WindowSettings
from perfscope.collectors.live.python_coverage import coverage_warnings, unsaved, why_no_kernels
from perfscope.collectors.live.python_env import INJECT_FOLDER, with_bootstrap
from perfscope.collectors.live.python_records import ProcessRecord, WindowRecord, read_window
from perfscope.collectors.live.tracer import CommandLine, TraceRequest
from perfscope.core.errors import PerfscopeError
from perfscope.core.run import Run, RunInfo

_ASKED_FOR_FACTOR = 4
"""A window whose duration was asked for may hold this many times more."""


@dataclass(frozen=True, kw_only=True)
class WindowLimits:
    """What bounds a window in each process. `WindowSettings` explains the times."""

    max_operators: int = 250_000
    """PyTorch needs 3 to 4 KB for each while it saves, and holds the program up meanwhile."""
    max_records: int = 500_000
    steady_s: float = 20.0
    warm_s: float = 3.0


class PythonTracer:
    """A `Tracer`. It shares only a folder with the program, which therefore outlives perfscope unharmed."""

    def __init__(self, request: TraceRequest, limits: WindowLimits | None = None) -> None:
        self._request = request
        self._limits = limits or WindowLimits()
        self._folder = request.scratch.absolute()
        self._taken: set[str] = set()
        self._ranks: dict[Path, int] = {}
        self._warnings: list[str] = []
        self._has_kernels = False

    def launch(self) -> CommandLine:
        window, limits = self._request.window, self._limits
        factor = 1 if window.duration_s is None else _ASKED_FOR_FACTOR
        env = with_bootstrap(self._request.program.env, self._folder, INJECT_FOLDER / "entry.py")
        settings = WindowSettings(
            launched_s=time.time(),
            skip_s=window.skip_s,
            duration_s=window.duration_s,
            on_demand=window.on_demand,
            max_operators=factor * limits.max_operators,
            max_records=factor * limits.max_records,
            steady_s=limits.steady_s,
            warm_s=limits.warm_s,
        )
        (self._folder / names.SETTINGS).write_text(json.dumps(settings._asdict()))
        return CommandLine(self._request.program.command, env | {names.VARIABLE: str(self._folder)})

    def open_window(self) -> None:
        names.mark(str(self._folder), names.OPEN_NOW)

    def poll(self) -> list[Run]:
        return self._new_runs(self._processes(), ended=False)

    def finish(self, exit_status: int) -> list[Run]:
        by_path = self._processes()
        runs, processes, window = self._new_runs(by_path, ended=True), list(by_path.values()), self._request.window
        warnings = [*self._warnings, *coverage_warnings(self._folder, processes, window)]
        missing = {}
        if not self._has_kernels:
            unreadable = next(iter(self._warnings), None)
            missing["kernels"] = unreadable or why_no_kernels(self._folder, processes, window, exit_status)
        info = RunInfo(
            complete=not (unsaved(processes) or self._warnings),
            warnings=tuple(text for text in warnings if text != missing.get("kernels")),
            missing=missing,
        )
        return [*runs, Run(info=info)]

    def _processes(self) -> dict[Path, ProcessRecord]:
        found = {}
        for path in sorted(self._folder.glob(f"*{names.RECORD_SUFFIX}")):
            with suppress(OSError, ValueError):
                # Not msgspec's decoder: an error's text may hold the lone surrogates of an undecodable file name.
                found[path] = msgspec.convert(json.loads(path.read_bytes()), ProcessRecord)
        return found

    def _new_runs(self, processes: dict[Path, ProcessRecord], *, ended: bool) -> list[Run]:
        runs = []
        for path, process in processes.items():
            for window in process.windows:
                # cupti-python's records are written as they come, so even a killed process leaves some.
                ready = window.end_ns is not None or (ended and process.tracer == "cupti")
                if ready and window.file not in self._taken:
                    self._taken.add(window.file)
                    rank = self._ranks.get(path, self._free_rank(process, processes))
                    if run := self._read(process, window, rank):
                        self._ranks[path] = rank
                        runs.append(run)
        return runs

    def _free_rank(self, process: ProcessRecord, processes: dict[Path, ProcessRecord]) -> int:
        """The process's own rank, unless it has none or shares it: ranks are what tells processes apart."""
        given = set(self._ranks.values())
        if process.rank is not None and process.rank not in given:
            return process.rank
        reserved = given | {other.rank for other in processes.values()}
        return next(rank for rank in itertools.count() if rank not in reserved)

    def _read(self, process: ProcessRecord, window: WindowRecord, rank: int) -> Run | None:
        """The window's run, or ``None`` if it has nothing from a GPU."""
        path = self._folder / window.file
        if not path.exists() and (window.end_ns is None or window.reason == "profiler"):
            return None
        try:
            run = read_window(self._folder, process, window, rank)
            path.unlink()
        except (PerfscopeError, OSError, ValueError, MemoryError) as error:
            cause = str(error).removeprefix(f"{path}: ").partition(". ")[0] or type(error).__name__
            self._warnings.append(
                f"The trace of {process.label} could not be read ({cause}). Check that TMPDIR has free space."
            )
            return None
        self._has_kernels |= bool((run.activities.kind == "kernel").any())
        return run if len(run.activities) else None
