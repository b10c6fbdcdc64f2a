"""Confining a process to its scratch folder. It needs no privileges and no namespaces, so it works in containers."""

import ctypes
import os
import struct
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from perfscope.collectors.source.confinement import can_confine, keep_to
from perfscope.collectors.virtual.calls.system_calls import libseccomp, restrict_system_calls
from perfscope.core.errors import UnavailableError

UNCONFINED_VARIABLE = "PERFSCOPE_UNCONFINED"
_LIBRARY_FOLDERS = ("lib", "lib64", "libexec", "include")
_SYSTEM_PATHS = (
    *("/bin", "/usr/bin", "/usr/local/bin", "/usr/local/cuda", "/opt/rh", "/etc/ld.so.cache", "/etc/localtime"),
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu", "/dev/urandom", "/dev/zero"),
)
_PACKAGES = ("torch", "triton", "numpy", "perfscope.collectors")
"""These are needed wherever they are installed. Other packages are found only in site-packages."""
_CAPABILITIES_VERSION = 0x20080522


def must_confine() -> bool:
    """False only if the user has said that something else isolates this machine. Raises if it must and cannot."""
    if sys.platform != "linux":
        raise UnavailableError(
            "Python candidates are run only on Linux, which can confine them. Use a Linux container."
        )
    if os.environ.get(UNCONFINED_VARIABLE) == "1":
        return False
    if not can_confine():
        raise cannot_confine("it has no Landlock. Use Linux 5.13 or newer, with Landlock on")
    try:
        libseccomp()
    except OSError as error:
        raise cannot_confine("it has no libseccomp. Install it: apt install libseccomp2") from error
    return True


def cannot_confine(problem: str) -> UnavailableError:
    return UnavailableError(
        f"Python candidates are not run, since this system cannot confine them: {problem}. "
        f"In a throwaway container with no secrets and no network, set {UNCONFINED_VARIABLE}=1 instead."
    )


@cache
def library_paths() -> tuple[Path, ...]:
    """What Python and the compilers read. Not whole prefixes or all of `sys.path`, where projects keep secrets."""
    prefixes = map(Path, ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix))
    paths = [*map(Path, _SYSTEM_PATHS), Path(sys.executable), Path(sys.prefix, "pyvenv.cfg")]
    paths += [prefix / name for prefix in prefixes for name in _LIBRARY_FOLDERS]
    paths += [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    for spec in filter(None, map(find_spec, _PACKAGES)):
        paths += map(Path, spec.submodule_search_locations or ())
    return tuple(path for path in dict.fromkeys(paths) if os.access(path, os.F_OK))


def enter_jail(scratch: Path, readable: Sequence[Path]) -> None:
    """For good. The process must have one thread, as it has after a fork."""
    _drop_capabilities()
    keep_to(scratch, [*readable, Path(f"/proc/{os.getpid()}")])
    restrict_system_calls()


def _drop_capabilities() -> None:
    """Root has them, as most containers' users are."""
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITIES_VERSION, 0))
    none = bytes(24)
    if ctypes.CDLL(None, use_errno=True).capset(header, none):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
