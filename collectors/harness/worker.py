"""A worker process as the harness sees it: calls with a time limit, whose crash or hang is a `CandidateError`."""

import atexit
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from perfscope.collectors.harness.wire import CandidateError, Kind, frames, receive
from perfscope.core.errors import InputError, UnavailableError

T = TypeVar("T")
_READ_AT_START = ("LD_", "PYTHON", "OMP_", "MKL_", "OPENBLAS_", "TORCH", "PYTORCH")
_START_S = 600.0
_TAIL_BYTES = 4096


class _Nursery:
    def __init__(self, module: str) -> None:
        self._control, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.nursery", str(theirs.fileno()), module],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._control.settimeout(_START_S)
        atexit.register(self.close)

    def ask(self, request: str, *descriptors: int) -> int:
        with self._lock:
            try:
                socket.send_fds(self._control, [request.encode()], descriptors)
                return int(self._control.recv(32))
            except BaseException as error:
                # An answer that comes later would be taken for the next request's.
                self._control.close()
                if isinstance(error, OSError | ValueError):
                    raise UnavailableError("The process that starts workers has died. Check free memory.") from error
                raise

    def is_alive(self) -> bool:
        return self._control.fileno() >= 0 and self.process.poll() is None

    def close(self) -> None:
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)


_nurseries: dict[tuple[object, ...], _Nursery] = {}
_starting = threading.Lock()


def _nursery(module: str) -> _Nursery:
    if not hasattr(os, "fork"):
        raise UnavailableError("Measuring needs Linux or macOS. On Windows, run perfscope in WSL.")
    key = (module, os.getpid(), *sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_START)))
    with _starting:
        if key not in _nurseries or not _nurseries[key].is_alive():
            _nurseries[key] = _Nursery(module)
        return _nurseries[key]


class Worker:
    """Runs the methods of ``runner`` (``module:Class``). ``limit_s`` is for all of its calls together.

    Between calls the process is stopped, so that nothing it started can work unseen or disturb another's timing.
    ``builds`` is another worker's folder of compiled extensions, to share.
    """

    def __init__(self, runner: str, device: str, limit_s: float, builds: str | None = None) -> None:
        self._nursery = _nursery(runner.partition(":")[0])
        self._link, theirs = socket.socketpair()
        self._output, their_output = os.pipe()
        self._tail = b""
        self._status: int | None = None
        try:
            self.pid = self._nursery.ask("start", theirs.fileno(), their_output)
        finally:
            theirs.close()
            os.close(their_output)
        self._link.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._link, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)
        try:
            self.allow(_START_S)
            self.builds = self.call(runner, str, dict(os.environ), str(Path.cwd()), device, builds)
        except BaseException as error:
            self.close()
            if isinstance(error, CandidateError):
                raise UnavailableError(f"A worker cannot start on {device}: {error}") from error
            raise
        self.allow(limit_s)

    def allow(self, limit_s: float) -> None:
        """Start the time limit afresh."""
        self._limit_s = self._left_s = limit_s

    def call(self, method: str, returns: type[T], *arguments: Any) -> T:
        self._deadline = time.monotonic() + self._left_s
        self._signal(signal.SIGCONT)
        try:
            for frame in frames([method, arguments]):
                while frame:
                    frame = frame[self._when(selectors.EVENT_WRITE, self._link.send, frame) :]
            reply = receive(lambda into: self._when(selectors.EVENT_READ, self._link.recv_into, into))
            kind, result = msgspec.convert(reply, tuple[Kind | None, Any])
            if kind is None:
                return msgspec.convert(result, returns)
        except (EOFError, ConnectionError) as error:
            raise CandidateError("runtime", self._last_words()) from error
        except (ValueError, msgspec.ValidationError) as error:
            raise CandidateError("runtime", "it wrote into the worker's own connection") from error
        finally:
            self._signal(signal.SIGSTOP)
            self._left_s = self._deadline - time.monotonic()
        if kind in ("input", "unavailable"):
            raise (InputError if kind == "input" else UnavailableError)(str(result))
        raise CandidateError(kind, str(result))

    @property
    def is_closed(self) -> bool:
        return self._status is not None

    def close(self) -> None:
        if self._status is None:
            self._status = 0
            with suppress(UnavailableError):
                self._status = self._nursery.ask(str(self.pid))
            self._selector.close()
            self._link.close()
            os.close(self._output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _signal(self, number: int) -> None:
        if self._status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _when(self, event: int, transfer: Callable[[memoryview], int], data: memoryview) -> int:
        """Transfer as soon as the link allows, and meanwhile keep the end of what the worker prints."""
        self._selector.modify(self._link, event)
        while (left_s := self._deadline - time.monotonic()) > 0:
            ready = [key.fileobj for key, _ in self._selector.select(min(left_s, 60))]
            if self._output in ready:
                if not (printed := os.read(self._output, 1 << 16)):
                    self._selector.unregister(self._output)
                self._tail = (self._tail + printed)[-_TAIL_BYTES:]
            if self._link in ready:
                with suppress(BlockingIOError):
                    return transfer(data)
        raise CandidateError("timeout", f"it was stopped after {self._limit_s:g} s. --timeout allows more")

    def _last_words(self) -> str:
        self.close()
        status = self._status or 0
        how = f"exited with status {status}" if status >= 0 else f"died: {signal.strsignal(-status)}".lower()
        lines = self._tail.decode(errors="replace").strip().splitlines()
        return f"its process {how}" + (f", after printing: {lines[-1][:300]}" if lines else "")
