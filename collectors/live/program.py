"""Running the user's program so that it cannot tell that perfscope is there."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from perfscope.collectors.live.tracer import CommandLine
from perfscope.core.errors import InputError, os_reason

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
_GROUP_DELIVERY_S = 0.05


def check_program(program: CommandLine) -> None:
    """Refuse a command that cannot start, before anything is set up for it."""
    name = program.command[0]
    if found := shutil.which(name, path=program.env.get("PATH", os.defpath)):
        _check_interpreter(name, found)
        return
    if os.path.isfile(name):  # noqa: PTH113 (Path raises for a name that is too long)
        fix = f"python {name}" if name.endswith(".py") else f"./{name}"
        if not name.endswith(".py") and not os.access(name, os.X_OK):
            raise InputError(f"{name} is not executable. Run `chmod +x {name}`, or put its interpreter first.")
        raise InputError(f"{name} is a file, not a command. Write it as you would in a shell: -- {fix}")
    if " " in name:
        raise InputError(f"{name!r}: command not found. Give the command without quotes, or as: -- sh -c '...'")
    if "=" in name:
        raise InputError(f"{name}: command not found. Set variables before `perfscope`, or write: -- env {name} ...")
    raise InputError(f"{name!r}: command not found. Check its spelling, and that it runs in this shell.")


def _check_interpreter(name: str, path: str) -> None:
    with suppress(OSError), Path(path).open("rb") as file:
        line = re.match(rb"#![ \t]*([^ \t\n\0]+)", file.read(256))
        if line and not os.access(line[1], os.X_OK):
            raise InputError(f"{name}: its #! line names {os.fsdecode(line[1])!r}, which is not there. Correct it.")


def run_program(launch: CommandLine, *, stdout_to_stderr: bool) -> int:
    """Run a command to its end, and return its exit status: minus the signal's number if one ended it."""
    return ProgramRunner(stdout_to_stderr=stdout_to_stderr).run(launch)


class ProgramRunner:
    """Runs commands on our terminal, in our process group, with our open files.

    While one runs, signals do not end perfscope, and each reaches the command exactly once.
    """

    def __init__(self, *, stdout_to_stderr: bool, own_signals: Iterable[signal.Signals] = ()) -> None:
        """``own_signals`` are meant for perfscope itself, and are not passed on."""
        self.interrupted = False
        """A signal asked a command to stop, whatever exit status it then chose."""
        self._stdout = 2 if stdout_to_stderr else None
        self._passed = set(PASSED_SIGNALS) - set(own_signals)
        self._received: SimpleQueue[int] = SimpleQueue()

    def hold(self, number: int) -> None:
        """Take a signal that came while no command ran. If it asks to stop, the next command gets it."""
        if number in STOP_SIGNALS:
            self.interrupted = True
            self._received.put(number)

    def run(self, launch: CommandLine) -> int:
        received, ended = self._received, threading.Event()
        with handling(self._passed, received.put), _Witness() as witness:
            process = self._start(launch)
            threading.Thread(target=_wait, args=(process, ended), daemon=True).start()
            while not (ended.is_set() and received.empty()):
                try:
                    number = received.get_nowait()
                except Empty:
                    ended.wait(0.02)
                    continue
                self.interrupted |= number in STOP_SIGNALS
                _pass_on(number, process, to_our_group=witness.saw(number))
        return process.returncode

    def _start(self, launch: CommandLine) -> subprocess.Popen[bytes]:
        try:
            # Inherited descriptors stay open: `<(...)` arguments and make's job server depend on them.
            return subprocess.Popen(launch.command, env=launch.env, stdout=self._stdout, close_fds=False)
        except OSError as error:
            raise InputError(
                f"{launch.command[0]}: cannot start it: {os_reason(error)}. "
                "Check that it is built for this machine or, for a script, that it has a #! line."
            ) from error


@contextmanager
def handling(signals: Iterable[signal.Signals], handler: Callable[[int], object]) -> Iterator[None]:
    """Call ``handler`` for these signals. One that is ignored (nohup) stays so, for children to inherit."""
    if threading.current_thread() is not threading.main_thread():
        signals = ()
    previous = {number: signal.getsignal(number) for number in signals}
    previous = {number: old for number, old in previous.items() if old not in (signal.SIG_IGN, None)}
    for number in previous:
        signal.signal(number, lambda received, _: handler(received))
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def _pass_on(number: int, process: subprocess.Popen[bytes], *, to_our_group: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if not to_our_group:
            process.send_signal(number)
        elif process.returncode is None and os.getpgid(process.pid) == process.pid:
            # It made a group of its own, as `timeout` does. Without us, that would be the terminal's group.
            os.killpg(process.pid, number)


def _wait(process: subprocess.Popen[bytes], ended: threading.Event) -> None:
    process.wait()
    ended.set()


class _Witness:
    """An idle process in our group, which tells a signal to the whole group (Ctrl-C) from one to perfscope alone.

    The program has had the first kind already, and a second Ctrl-C often means "stop without saving".
    """

    def __enter__(self) -> "_Witness":
        self._process = self._start()
        return self

    def saw(self, number: int) -> bool:
        time.sleep(_GROUP_DELIVERY_S)
        old, self._process = self._process, self._start()
        if old is None:
            return number in (signal.SIGINT, signal.SIGQUIT)
        old.communicate()
        return old.returncode == -number

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.communicate()

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        command = ["/bin/sh", "-c", "ulimit -c 0; exec cat"]
        with suppress(OSError):
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={}
            )
        return None
