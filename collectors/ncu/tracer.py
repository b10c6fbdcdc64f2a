"""The tracer of last resort: ncu times a program's first launches, one at a time."""

import subprocess
from dataclasses import replace

import msgspec

from perfscope.collectors.live.tracer import CommandLine, TraceRequest
from perfscope.collectors.ncu.launches import build_run
from perfscope.collectors.ncu.metrics import DURATION
from perfscope.collectors.ncu.names import COMMUNICATION
from perfscope.collectors.ncu.permission import PROBE_PROGRAM, probe
from perfscope.collectors.ncu.problems import NOT_INSTALLED, problem_in
from perfscope.collectors.ncu.report_launches import UnreadableReport, through_ncu
from perfscope.collectors.ncu.session import Session
from perfscope.collectors.nsight import INSTALL_COMMAND, find_ncu
from perfscope.core.errors import PerfscopeError, UnavailableError
from perfscope.core.run import Run, RunInfo
from perfscope.core.tables import make_table

MAX_TRACED_LAUNCHES = 1000
_GET_NSYS = f"For a real trace, install nsys: {INSTALL_COMMAND}"


class NcuTracer:
    """A `Tracer` with no timeline. Where the probe fails, the program runs without ncu, which might not start it.

    ncu exits with the program's status, so the caller gets that from the process as usual. The exceptions are a
    failure of ncu itself (1) and death by signal N, which ncu reports as status N.
    """

    def __init__(self, request: TraceRequest) -> None:
        ncu = find_ncu()
        if ncu is None:
            raise UnavailableError(NOT_INSTALLED)
        self._request = request
        self._session = Session(ncu, request.scratch)
        self._obstacle = probe()

    def launch(self) -> CommandLine:
        if self._obstacle:
            return self._request.program
        # A duration takes one pass, so no kernel is replayed and caches stay as the program left them.
        options = ["--section", "LaunchStats", "--metrics", DURATION, "--cache-control", "none"]
        options += ["--kernel-name-base", "mangled", "--kernel-name", f"regex:^(?!.*({COMMUNICATION}))"]
        return self._session.launch(self._request.program, [*options, "--launch-count", str(MAX_TRACED_LAUNCHES)])

    def open_window(self) -> None:
        """ncu has no window: it always takes the first launches."""

    def poll(self) -> list[Run]:
        return []

    def finish(self, exit_status: int) -> list[Run]:
        problem = self._obstacle or problem_in(self._session.log())
        try:
            run = self._read()
        except (UnreadableReport, PerfscopeError, OSError) as error:
            run, problem = None, problem or f"ncu's report cannot be read ({error}). {_GET_NSYS}"
        if run is None:
            reason = problem or "ncu saw no kernel launches. Check that the program uses the GPU."
            return [Run(info=RunInfo(missing={"kernels": reason}))]
        uuids = self._uuids()
        info = msgspec.structs.replace(
            run.info,
            clock="unix",
            devices=tuple(msgspec.structs.replace(each, uuid=uuids.get(each.id)) for each in run.info.devices),
            warnings=(*self._caveats(len(run.activities), problem), *run.info.warnings),
        )
        return [replace(run, info=info, counters=make_table("counters"))]

    def _read(self) -> Run | None:
        report, complete = self._session.report()
        launches = through_ncu(self._session.ncu, report) if report else []
        lost = None if complete else "ncu was stopped while it wrote its report, so the last launches are lost."
        return build_run(launches, lost=lost) if launches else None

    def _caveats(self, launches: int, problem: str | None) -> list[str]:
        caveats = [
            "Kernel times are ncu's, not production's: it runs kernels one at a time, slows the program and lowers its "
            f"power, and gives no timeline, copies or communication kernels. {_GET_NSYS}"
        ]
        if launches >= MAX_TRACED_LAUNCHES:
            caveats.append(f"Only the first {launches:,} launches were timed, warm-up included. {_GET_NSYS}")
        return [*caveats, f"Launches may be missing. {problem}"] if problem else caveats

    def _uuids(self) -> dict[int, str]:
        """ncu gives CUDA's device numbers, which mean something only in the program's environment."""
        try:
            done = subprocess.run(
                [*PROBE_PROGRAM, "uuids"], env=self._request.program.env, capture_output=True, text=True, timeout=60
            )
        except (OSError, subprocess.TimeoutExpired):
            return {}
        return dict(enumerate(done.stdout.split()))
