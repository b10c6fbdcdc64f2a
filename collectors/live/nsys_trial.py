"""Finding out, with one empty kernel, which way of running a program this nsys and this driver can trace."""

import os
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from perfscope.collectors.live.nsys_session import JoinedSession, NsysSession, WrappedSession
from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.ncu.permission import PROBE_PROGRAM
from perfscope.collectors.readers import nsys_sqlite
from perfscope.collectors.readers.source import Source
from perfscope.core.errors import PerfscopeError, os_reason
from perfscope.core.run import Run

_PROBE_TIMEOUT_S = 60


def choose_session(nsys: Path, program: CommandLine, scratch: Path) -> NsysSession:
    """The joined kind, which harms the program least, unless only the wrapped kind is seen to capture a kernel."""
    probe = CommandLine(PROBE_PROGRAM, program.env)
    if not _captures(JoinedSession(nsys, probe, scratch)):
        with suppress(PerfscopeError):
            if _succeeds(probe) and _captures(WrappedSession(nsys, probe, scratch)):
                return WrappedSession(nsys, program, scratch)
    return JoinedSession(nsys, program, scratch)


def export_problem(nsys: Path) -> str | None:
    """``None`` if nsys can record and export an empty trace, which needs no GPU; else the problem and its fix."""
    try:
        with tempfile.TemporaryDirectory(prefix="perfscope-", ignore_cleanup_errors=True) as scratch:
            session = JoinedSession(nsys, CommandLine((), dict(os.environ)), Path(scratch))
            with closing(session):
                session.open(tracing=True)
                session.stop()
    except PerfscopeError as error:
        return str(error)
    except OSError as error:
        return f"Cannot try {nsys}: {os_reason(error)}. Check TMPDIR, or set PERFSCOPE_NSYS to a working nsys."
    return None


def take_trace(session: NsysSession) -> Run:
    """Close the session's window and read it, leaving no file behind."""
    export = session.stop()
    trace = nsys_sqlite.read(Source(export))
    for path in export.parent.glob(f"{export.stem}.*"):
        path.unlink()
    return trace


def _captures(session: NsysSession) -> bool:
    with closing(session):
        ran = _succeeds(session.open(tracing=True))
        kinds = take_trace(session).activities.kind
    return ran and bool((kinds == "kernel").any())


def _succeeds(launch: CommandLine) -> bool:
    nowhere = subprocess.DEVNULL
    try:
        status = subprocess.call(
            launch.command, env=launch.env, stdin=nowhere, stdout=nowhere, stderr=nowhere, timeout=_PROBE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return False
    return status == 0
