"""The process from which each call's process is forked, so that PyTorch and Triton are imported once.

It starts with no secrets in its environment, and never reads or runs a candidate, so no call inherits anything of
another. An order comes with a socket, on which its `Ending` goes back. When that socket closes, or perfscope goes,
however it goes, the call is ended with all that it started.
"""

import compileall
import ctypes
import gc
import math
import os
import resource
import runpy
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from perfscope.collectors.source.confinement import FIRST_WITH_MOVE, landlock_version
from perfscope.collectors.virtual.calls.jail import enter_jail, library_paths
from perfscope.collectors.virtual.calls.limits import MOST_WRITTEN_BYTES, UsageWatch
from perfscope.collectors.virtual.calls.orders import MOST_MESSAGE_BYTES, OUTPUT, Ending, Order
from perfscope.collectors.virtual.calls.record import write_call

_INJECT = Path(__file__).parents[1] / "inject"
_PRELOADED = (
    *("torch", "torch._dynamo", "torch.utils.cpp_extension", "numpy.random"),
    *("triton", "triton.language.extra.cuda", "triton.language.extra.libdevice"),
    *("triton.compiler.code_generator", "triton.experimental.gluon.language", "triton.tools.tensor_descriptor"),
)
_LOOK_EVERY_S = 0.03
_DIE_WITH_PARENT, _ADOPT_ORPHANS = 1, 36
_FIRST_TO_GO_WHEN_MEMORY_IS_SHORT = "1000"


class _Call(NamedTuple):
    pid: int
    folder: str
    watch: UsageWatch
    jail_error: int
    """A pipe that holds the reason if the process could not be confined. It is closed before any candidate runs."""


def main(control: socket.socket) -> None:
    _warm_up()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _set_process_option(_ADOPT_ORPHANS, 1)
    calls: dict[socket.socket, _Call] = {}
    try:
        while True:
            ready, _, _ = select.select([control, *calls], [], [], _LOOK_EVERY_S if calls else None)
            for link, call in list(calls.items()):
                if link in ready:
                    _abandon(calls.pop(link))
                    link.close()
                elif (excess := call.watch.excess()) or _has_ended(call.pid):
                    with link, suppress(OSError):
                        link.send(msgspec.json.encode(_end(calls.pop(link), excess)))
            if control in ready:
                message, descriptors, _, _ = socket.recv_fds(control, MOST_MESSAGE_BYTES, 1)
                if not message:
                    return
                calls[socket.socket(fileno=descriptors[0])] = _begin(msgspec.json.decode(message, type=Order))
    finally:
        for call in calls.values():
            _abandon(call)


def _warm_up() -> None:
    """Does once what every call would otherwise do. A call meets the same errors, and can report them."""
    gc.disable()
    for module in _PRELOADED:
        with suppress(Exception):
            import_module(module)
    with suppress(Exception):
        import_module("triton.runtime.cache").triton_key()  # a digest of the whole compiler
    compileall.compile_dir(_INJECT, quiet=2)
    library_paths()
    gc.freeze()
    gc.enable()


def _begin(order: Order) -> _Call:
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        _run(order, writing)
    os.close(writing)
    return _Call(pid, order.folder, UsageWatch(pid, order.limits), reading)


def _has_ended(pid: int) -> bool:
    """It is not reaped yet, so that its number, which is also its group's, cannot pass to another process."""
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _end(call: _Call, excess: str | None) -> Ending:
    """Returns only once the whole group is gone, so that nothing can write to the folder while it is read."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError):
            kill(call.pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(call.pid, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-call.pid, 0)
    with os.fdopen(call.jail_error) as pipe:
        return Ending(status, excess, pipe.read() or None)


def _abandon(call: _Call) -> None:
    """No one waits for it any longer."""
    _end(call, None)
    with suppress(RecursionError):
        shutil.rmtree(call.folder, ignore_errors=True)


def _run(order: Order, jail_error: int) -> NoReturn:
    try:
        folder = Path(order.folder)
        try:
            _isolate(order, folder, jail_error)
        except OSError as error:
            os.write(jail_error, str(error).encode())
            raise
        os.close(jail_error)
        runpy.run_path(str(_INJECT / "start.py"))
        write_call(folder, import_module("_perfscope_virtual.one_call").main(folder))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _isolate(order: Order, folder: Path, kept_descriptor: int) -> None:
    os.setsid()
    _set_process_option(_DIE_WITH_PARENT, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(_FIRST_TO_GO_WHEN_MEMORY_IS_SHORT)
    output = os.open(folder / OUTPUT, os.O_WRONLY | os.O_CREAT, 0o600)
    for standard in (1, 2):
        os.dup2(output, standard)
    os.closerange(3, kept_descriptor)
    os.closerange(kept_descriptor + 1, os.sysconf("SC_OPEN_MAX"))
    # These hold even if the nursery is stopped, and cannot watch.
    cpu_s = math.ceil(2 * order.limits.seconds) + 1
    backstops = {resource.RLIMIT_CPU: cpu_s, resource.RLIMIT_FSIZE: MOST_WRITTEN_BYTES, resource.RLIMIT_CORE: 0}
    for limit, most in backstops.items():
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (most, most))

    os.environ.update(order.environment, HOME=str(folder), TMPDIR=str(folder / "tmp"))
    (folder / "tmp").mkdir()
    tempfile.tempdir = None
    if order.confined:
        if landlock_version() < FIRST_WITH_MOVE:  # Triton moves each file into its cache
            os.replace = shutil.move  # type: ignore[assignment]
        enter_jail(folder, [*library_paths(), *map(Path, order.shared_folders)])


def _set_process_option(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
