"""Recording calls of Python candidates, several at a time."""

import atexit
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from perfscope.collectors.virtual.calls.cache import CallCache
from perfscope.collectors.virtual.calls.jail import cannot_confine, must_confine
from perfscope.collectors.virtual.calls.limits import CallLimits
from perfscope.collectors.virtual.calls.orders import MOST_MESSAGE_BYTES, OUTPUT, Ending, Order
from perfscope.collectors.virtual.calls.record import CallFailure, CallRecord, one_line, read_call
from perfscope.collectors.virtual.calls.request import CallRequest
from perfscope.collectors.virtual.inject.host_programs import toolchain
from perfscope.collectors.virtual.inject.host_programs.errors import NotFollowed
from perfscope.collectors.virtual.launch import virtual_variables
from perfscope.collectors.virtual.protection import own_cache_folder
from perfscope.core.errors import UnavailableError, missing_extra, os_reason
from perfscope.core.gpu import Gpu

_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE")
"""All that a candidate sees of the user's environment."""
_FIXED = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONUTF8"), "1"),
    "CUDA_VISIBLE_DEVICES": "",
    "PYTORCH_JIT": "0",
    "PYTHONHASHSEED": "0",
    "USER": "candidate",
}
_LAST_OUTPUT_BYTES = 300
_CLOSING_S = 2


def record_calls(requests: Sequence[CallRequest], gpu: Gpu, cache_folder: Path) -> list[CallRecord | CallFailure]:
    """Raises `UnavailableError` if this machine cannot run them, or cannot confine them."""
    if find_spec("torch") is None:
        raise missing_extra("Reading Python candidates", "PyTorch", "torch")
    return _runner_of(os.getpid()).record(requests, gpu, CallCache(cache_folder))


class _Runner:
    """Its nursery starts with the first call that the cache lacks, and again if it has gone."""

    def __init__(self) -> None:
        self._lock, self._preparing = threading.Lock(), threading.Lock()
        self._nursery: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._threads: ThreadPoolExecutor | None = None

    def record(self, requests: Sequence[CallRequest], gpu: Gpu, stored: CallCache) -> list[CallRecord | CallFailure]:
        confined, limits = must_confine(), CallLimits.from_environment()
        # Closing one end makes the other readable, which wakes every thread that waits for a call.
        cancel, cancelled = socket.socketpair()

        def one(key: str, request: CallRequest) -> CallRecord | CallFailure:
            if record := stored.get(key):
                return record
            result = self._run(request, gpu, limits, confined, cancelled)
            stored.put(key, result)
            return result

        keys = [stored.key(request, gpu) for request in requests]
        with self._lock:
            self._threads = self._threads or ThreadPoolExecutor(len(os.sched_getaffinity(0)), "perfscope-call")
        distinct = dict(zip(keys, requests, strict=True))
        futures = {key: self._threads.submit(one, key, request) for key, request in distinct.items()}
        with cancelled, cancel:
            try:
                return [futures[key].result() for key in keys]
            finally:
                begun = [future for future in futures.values() if not future.cancel()]
                cancel.close()
                wait(begun)

    def close(self) -> None:
        if self._nursery:
            (process, control), self._nursery = self._nursery, None
            control.close()
            try:
                process.wait(_CLOSING_S)
            except subprocess.TimeoutExpired:  # it is still importing
                process.kill()
                process.wait()

    def _run(
        self, request: CallRequest, gpu: Gpu, limits: CallLimits, confined: bool, cancelled: socket.socket
    ) -> CallRecord | CallFailure:
        with _scratch(request) as folder:
            environment = virtual_variables(gpu, folder, {}, strict=True)
            prepared = self._prepared_headers(request, folder)
            order = Order(
                folder=str(folder),
                environment=environment | {toolchain.PREPARED_VARIABLE: str(prepared or "")},
                limits=limits,
                confined=confined,
                shared_folders=(str(prepared),) if prepared else (),
            )
            ending = self._order(order, cancelled)
            if ending is None:
                return CallFailure("limit", "the process that runs candidates ended, perhaps for want of memory")
            if ending.jail_error:
                raise cannot_confine(ending.jail_error)
            if ending.excess:
                return CallFailure("limit", ending.excess)
            return read_call(folder) or _crash(ending.status, folder)

    def _prepared_headers(self, request: CallRequest, scratch: Path) -> Path | None:
        """What CUDA extensions are built against. It is made here, so that no candidate can change it for another."""
        if b"cpp_extension" in msgspec.json.encode(request):
            with self._preparing, suppress(NotFollowed, OSError):  # the call meets the same problem, and reports it
                return toolchain.prepare(own_cache_folder(scratch) / "extensions")
        return None

    def _order(self, order: Order, cancelled: socket.socket) -> Ending | None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, selectors.DefaultSelector() as waiting, suppress(ConnectionError):
            with theirs, self._lock:
                socket.send_fds(self._control(), [msgspec.json.encode(order)], [theirs.fileno()])
            for link in (ours, cancelled):
                waiting.register(link, selectors.EVENT_READ)
            if all(ready.fileobj is cancelled for ready, _ in waiting.select()):
                return None
            if message := ours.recv(MOST_MESSAGE_BYTES):
                return msgspec.json.decode(message, type=Ending)
        return None

    def _control(self) -> socket.socket:
        if self._nursery and self._nursery[0].poll() is not None:
            self.close()
        if self._nursery is None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "perfscope.collectors.virtual.calls.nursery", str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={name: os.environ[name] for name in _INHERITED if name in os.environ} | _FIXED,
                    start_new_session=True,
                )
            self._nursery = process, ours
        return self._nursery[1]


@cache
def _runner_of(process: int) -> _Runner:
    """A forked process gets one of its own."""
    runner = _Runner()
    atexit.register(lambda: runner.close() if os.getpid() == process else None)
    return runner


@contextmanager
def _scratch(request: CallRequest) -> Iterator[Path]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix="perfscope-call-", ignore_cleanup_errors=True)
        folder = Path(scratch.name).resolve()
        (folder / "request").write_bytes(msgspec.json.encode(request))
    except OSError as error:
        raise UnavailableError(f"No scratch folder for a candidate: {os_reason(error)}. Set TMPDIR.") from error
    try:
        yield folder
    finally:
        with suppress(RecursionError):  # it nested folders by the thousand
            scratch.cleanup()


def _crash(status: int, folder: Path) -> CallFailure:
    """Host code that reads a GPU pointer crashes here and on a GPU. So may a flaw of the virtual GPU, only here."""
    how = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"left with status {status}"
    said = ""
    with suppress(OSError), (folder / OUTPUT).open("rb") as output:
        output.seek(max(output.seek(0, os.SEEK_END) - _LAST_OUTPUT_BYTES, 0))
        said = one_line(output.read().decode(errors="replace").strip().rpartition("\n")[2])
    return CallFailure("not modelled", f"its process {how} before the call was over" + (said and f": {said}"))
