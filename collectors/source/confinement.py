"""Limiting the files that a function may open, or that a program may write, by Linux's Landlock.

`collectors.virtual.sandbox` runs this file without perfscope, so it imports only the standard library.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_EVERY_RIGHT, _READ, _READ_FILE = (1 << 13) - 1, 0b1100, 0b100
_EXECUTE, _WRITE_FILE, _MOVE, _TRUNCATE = 1, 1 << 1, 1 << 13, 1 << 14
_MAKE_SPECIAL = 0b1111001 << 6  # devices, sockets, pipes and symbolic links
FIRST_WITH_MOVE, FIRST_WITH_TRUNCATE = 2, 3


def landlock_version() -> int:
    """0 where there is no Landlock."""
    return max(_call(_CREATE_RULESET, None, 0, _ASK_VERSION), 0) if sys.platform == "linux" else 0


def can_confine() -> bool:
    return landlock_version() > 0


def confined(function: Callable[[], T], readable: Sequence[Path]) -> T:
    """Landlock binds a thread for life, so ``function`` gets one of its own. Without Landlock it runs unbound."""
    if not can_confine():
        return function()

    def bound() -> T:
        _restrict_thread(_EVERY_RIGHT, dict.fromkeys(readable, _READ))
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(bound).result()


def forbid_writes(writable: Sequence[Path]) -> None:
    """From now on this thread, and whatever it starts, may write only these files and beneath these folders."""
    writes = _rights() & ~(_READ | _EXECUTE)
    file_writes = writes & (_WRITE_FILE | _TRUNCATE)
    _restrict_thread(writes, {path: writes if path.is_dir() else file_writes for path in writable})


def keep_to(scratch: Path, readable: Sequence[Path]) -> None:
    """This thread, and whatever it starts, may open only these, and write only plain files beneath ``scratch``."""
    rights = _rights()
    allowed = {path: _EXECUTE | (_READ if path.is_dir() else _READ_FILE) for path in readable}
    discard = rights & (_READ_FILE | _WRITE_FILE | _TRUNCATE)
    _restrict_thread(rights, {**allowed, Path(os.devnull): discard, scratch: rights & ~_MAKE_SPECIAL})


def _rights() -> int:
    """All that this kernel's Landlock can withhold from files and folders."""
    version, rights = landlock_version(), _EVERY_RIGHT
    if version >= FIRST_WITH_MOVE:
        rights |= _MOVE
    if version >= FIRST_WITH_TRUNCATE:
        rights |= _TRUNCATE
    return rights


def _restrict_thread(forbidden: int, allowed: Mapping[Path, int]) -> None:
    rules = _checked(_call(_CREATE_RULESET, struct.pack("=Q", forbidden), 8, 0))
    try:
        for path, rights in allowed.items():
            opened = os.open(path, os.O_PATH)
            try:
                _checked(_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0))
            finally:
                os.close(opened)
        ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _checked(_call(_RESTRICT_SELF, rules, 0))
    finally:
        os.close(rules)


def _call(*arguments: int | bytes | None) -> int:
    longs = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return int(ctypes.CDLL(None, use_errno=True).syscall(*longs))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
