"""Interactive Nsight Systems sessions, and the two ways to put a program in one."""

import os
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from perfscope.collectors.live.nsys_importer import conversion_problem
from perfscope.collectors.live.tracer import CommandLine
from perfscope.core.errors import UnavailableError

_LAUNCH_TIMEOUT_S = 60
_COMMAND_TIMEOUT_S = 900
_EXIT_TIMEOUT_S = 10
_LAUNCH_OPTIONS = (
    "--trace=cuda",
    "--cuda-graph-trace=node",  # otherwise the kernels inside graphs are absent
    "--cuda-flush-interval=1000",  # so that a crash loses a second at most
    "--wait=primary",
)
# It ends when its input closes, so the session also ends if perfscope is killed, and the program runs on.
_PLACEHOLDER = 'cat /proc/$$/environ > "$0.part" && mv "$0.part" "$0" && read -r line'


class NsysSession(ABC):
    """Raises `UnavailableError`, with nsys's own last words, for any step that fails."""

    caveat: str | None = None
    """What the program and its run lose by this way of tracing."""

    def __init__(self, nsys: Path, program: CommandLine, scratch: Path) -> None:
        if "%" in str(scratch):
            # nsys expands % in file names, and does it twice for exports, so escaping does not help.
            raise UnavailableError(f"nsys cannot write under {scratch.parent}, for its %. Set TMPDIR.")
        self._nsys, self._program, self._scratch = nsys, program, scratch
        self._name = f"perfscope-{token_hex(6)}"
        self._windows = 0

    @abstractmethod
    def open(self, *, tracing: bool) -> CommandLine:
        """Set the session up, with its first window open if ``tracing``. Returns what to start."""

    @abstractmethod
    def close(self) -> None: ...

    def start(self) -> None:
        """Open a window while the program runs."""
        self._start("--session")

    def stop(self) -> Path:
        """Close the window, and return its SQLite export."""
        self._run("stop", f"--session={self._name}")
        self._check_converted()
        if not self._export.exists():
            raise UnavailableError(
                f"nsys wrote no trace. Check the free space in {self._scratch.parent}, or set TMPDIR."
            )
        return self._export

    @property
    def _export(self) -> Path:
        return self._scratch / f"{self._name}-{self._windows}.sqlite"

    def _check_converted(self) -> None:
        if self._export.with_suffix(".qdstrm").exists() and not self._export.exists():
            raise UnavailableError(conversion_problem(self._nsys, self._program.env))

    def _start(self, session_option: str) -> None:
        self._windows += 1
        options = ["--sample=none", "--cpuctxsw=none", "--export=sqlite", f"--output={self._export.with_suffix('')}"]
        self._run("start", f"{session_option}={self._name}", *options)

    def _shut_down(self) -> None:
        with suppress(UnavailableError):
            self._run("shutdown", f"--session={self._name}", "--kill=none", timeout_s=_EXIT_TIMEOUT_S)

    def _run(self, command: str, *options: str, timeout_s: float = _COMMAND_TIMEOUT_S) -> bytes:
        try:
            return subprocess.run(
                [self._nsys, command, *options],
                env=self._program.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # out of Ctrl-C's reach
                timeout=timeout_s,
                check=True,
            ).stdout
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            raise _failure(command, error.output or b"") from error


class JoinedSession(NsysSession):
    """nsys starts only a placeholder, and the program joins the session by having the placeholder's environment.

    The program so keeps its terminal, process group and open files. NVIDIA does not document this way in.
    """

    _launcher: subprocess.Popen[bytes] | None = None

    def open(self, *, tracing: bool) -> CommandLine:
        env = self._program.env
        handed_over, log = self._scratch / "environment", self._scratch / "launch.log"
        placeholder = ["/bin/sh", "-c", _PLACEHOLDER, str(handed_over)]
        with log.open("wb") as output:
            self._launcher = subprocess.Popen(
                [self._nsys, "launch", f"--session-new={self._name}", *_LAUNCH_OPTIONS, *placeholder],
                env={**env, "PATH": f"{env.get('PATH', '')}{os.pathsep}{os.defpath}"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + _LAUNCH_TIMEOUT_S
        while not handed_over.exists():
            if self._launcher.poll() is not None or time.monotonic() > deadline:
                raise _failure("launch", log.read_bytes())
            time.sleep(0.02)
        entries = (os.fsdecode(entry).partition("=") for entry in handed_over.read_bytes().split(b"\0") if entry)
        handed_over.unlink()
        if tracing:
            self.start()
        return CommandLine(
            self._program.command, {**env, **{name: value for name, _, value in entries if name != "PATH"}}
        )

    def close(self) -> None:
        if self._launcher is None:
            return
        with suppress(subprocess.TimeoutExpired):
            self._launcher.communicate(timeout=_EXIT_TIMEOUT_S)
        self._launcher.kill()
        if self._launcher.wait():
            self._shut_down()  # A launch that failed leaves nsys's agent running.


class WrappedSession(NsysSession):
    """The documented way: nsys starts the program."""

    caveat = (
        "This nsys traces only programs that it starts itself. So the program had no terminal, its output may end "
        "with nsys's messages, and the total time and energy include nsys's own start and end."
    )

    def open(self, *, tracing: bool) -> CommandLine:
        if tracing:
            self._start("--session-new")
        session = f"--session={self._name}" if tracing else f"--session-new={self._name}"
        return CommandLine(
            [str(self._nsys), "launch", session, *_LAUNCH_OPTIONS, *self._program.command], self._program.env
        )

    def start(self) -> None:
        """An early first window can come before nsys has made the session."""
        deadline = time.monotonic() + (0 if self._windows else _EXIT_TIMEOUT_S)
        # `nsys start` makes a session that is absent. If `nsys launch` is making it too, the program never starts.
        while not self._windows and self._name.encode() not in self._run("sessions", "list"):
            if time.monotonic() > deadline:
                raise _failure("launch", b"it has no session")
            time.sleep(0.1)
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                return super().start()
            time.sleep(0.5)
        return super().start()

    def stop(self) -> Path:
        """When the program ends, nsys closes the window and the session by itself."""
        try:
            return super().stop()
        except UnavailableError:
            self._check_converted()
            if not self._export.exists():
                raise
            return self._export

    def close(self) -> None:
        self._shut_down()


def _failure(command: str, output: bytes) -> UnavailableError:
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    said = [line for line in lines if line and not line.startswith(("[", "usage:", "Try "))]
    reason = said[-1][:200].rstrip(".") if said else "no message"
    return UnavailableError(f"`nsys {command}` failed ({reason}). `nsys status -e` checks its installation.")
