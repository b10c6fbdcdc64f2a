"""Python's part in keeping the user's files as they are, from the script's first line.

Under an overlay the kernel does nearly all of it. Otherwise Python's own functions, and the native libraries that
scripts most often write with, are pointed at a `Shadow`.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import shutil
import sys
from importlib.machinery import SourceFileLoader
from typing import Any, Callable

from ..imports import after_import
from .redirection import Redirection, is_path, replace
from .shadow import Shadow

# pathlib calls the very functions that are replaced here.
# ruff: noqa: PTH106, PTH108, PTH112, PTH114, PTH118, PTH123

_SETTINGS = json.loads(os.environ.get("PERFSCOPE_VIRTUAL_FILES", "{}"))
_shadow = (
    Shadow(_SETTINGS["scratch"], _SETTINGS["writable"])
    if _SETTINGS.get("protection") in ("landlock", "python")
    else None
)
# For each module: functions that hand a path to native code, that argument's position and keyword, and whether
# they write it.
_NATIVE = {
    "pyarrow.parquet.core": [
        ("ParquetWriter.__init__", 1, "where", True),
        ("write_to_dataset", 1, "root_path", True),
        ("ParquetFile.__init__", 1, "source", False),
        ("ParquetDataset.__init__", 1, "path_or_paths", False),
    ],
    "safetensors": [("safe_open", 0, "filename", False)],
    "cv2": [("imwrite", 0, "filename", True), ("imread", 0, "filename", False)],
    "tokenizers": [("Tokenizer.save", 1, "path", True)],
}


def protect() -> None:
    if not _SETTINGS:
        return
    _keep_bytecode_apart()
    if _shadow is None:
        for name in ("rename", "replace"):
            replace(os, name, _rename_under_overlay)
        return
    Redirection(_shadow).install()
    after_import("_sqlite3", lambda module: replace(module, "connect", _connect))
    after_import("h5py", _redirect_hdf5)
    after_import("pyarrow", _redirect_arrow)
    for name, functions in _NATIVE.items():
        after_import(name, functools.partial(_redirect_native, functions))
    sys.addaudithook(_note_failure)


def current(path: Any) -> Any:
    """Where native code finds what the script has at this path."""
    if _shadow is None or not _is_local(path):
        return path
    name = _shadow.name(path)
    return (
        path
        if _shadow.is_untouched(name) and _shadow.leads_straight_to(os.fsdecode(path), name)
        else _shadow.place(name)
    )


def writable(path: Any, *, keep: bool = False) -> Any:
    """Where native code may write what the script means for this path. ``keep`` has the old contents there."""
    if _shadow is None or not _is_local(path):
        return path
    return _shadow.writable(_shadow.name(path), keep=keep)


def _is_local(path: Any) -> bool:
    return is_path(path) and "://" not in os.fsdecode(path)


def _keep_bytecode_apart() -> None:
    """Bytecode would be discarded with every other write, and torch compiled anew for each run."""
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(loader: Any, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            with contextlib.suppress(OSError):
                return read(loader, _SETTINGS["bytecode"] + path)
        return read(loader, path)

    def set_data(loader: Any, path: str, data: Any, **options: Any) -> None:
        if path.startswith((sys.prefix, sys.base_prefix)) or "-packages/" in path:
            write(loader, _SETTINGS["bytecode"] + path, data, **options)

    SourceFileLoader.get_data, SourceFileLoader.set_data = get_data, set_data  # type: ignore[method-assign, assignment]


def _rename_under_overlay(real: Callable[..., None], src: Any, dst: Any, **folders: Any) -> None:
    """An ordinary user's overlay cannot rename an old folder, and none can rename into a really writable one."""
    try:
        real(src, dst, **folders)
    except OSError as failure:
        if failure.errno != errno.EXDEV or any(folders.values()):
            raise
        if os.path.isdir(src) and not os.path.islink(src):
            if os.path.isdir(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            if os.path.lexists(dst):
                os.unlink(dst)
            shutil.copy2(src, dst, follow_symlinks=False)
            os.unlink(src)


def _connect(real: Callable[..., Any], database: Any, *args: Any, **options: Any) -> Any:
    from urllib.parse import quote, unquote, urlsplit

    text = os.fsdecode(database)
    if text.startswith("file:"):
        address = urlsplit(text)
        if address.path not in ("", ":memory:") and "mode=memory" not in address.query:
            database = f"file:{quote(_database_copy(unquote(address.path)))}?{address.query}"
    elif text not in ("", ":memory:"):
        database = _database_copy(text)
    return real(database, *args, **options)


def _database_copy(path: str) -> str:
    """Committed rows may still be in the files beside it."""
    if current(path) == path or current(path) == os.path.realpath(path):
        for companion in filter(os.path.exists, (path + "-wal", path + "-journal")):
            writable(companion, keep=True)
    return str(writable(path, keep=True))


def _for_mode(path: Any, mode: str) -> Any:
    return current(path) if mode in ("r", "rb") else writable(path, keep=not mode.startswith("w"))


def _redirect_arrow(module: Any) -> None:
    native_file, memory_map = module.OSFile, module.memory_map

    def open_file(kind: type, path: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        return native_file.__new__(kind, _for_mode(path, mode), mode, *args, **options)

    module.OSFile = type("OSFile", (native_file,), {"__new__": open_file})
    module.memory_map = lambda path, mode="r": memory_map(_for_mode(path, mode), mode)


def _redirect_hdf5(module: Any) -> None:
    start = module.File.__init__

    @functools.wraps(start)
    def redirected(self: Any, name: Any, mode: str = "r", *args: Any, **options: Any) -> None:
        start(self, _for_mode(name, mode), mode, *args, **options)

    module.File.__init__ = redirected


def _redirect_native(functions: list[tuple[str, int, str, bool]], module: Any) -> None:
    for dotted_name, position, keyword, writes in functions:
        *classes, name = dotted_name.split(".")
        with contextlib.suppress(AttributeError, TypeError):  # another version of the library
            owner = functools.reduce(getattr, classes, module)
            setattr(owner, name, _with_path(getattr(owner, name), position, keyword, writable if writes else current))


def _with_path(function: Any, position: int, keyword: str, locate: Callable[[Any], Any]) -> Any:
    @functools.wraps(function, updated=())
    def redirected(*args: Any, **options: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], locate(args[position]), *args[position + 1 :])
        elif keyword in options:
            options[keyword] = locate(options[keyword])
        return function(*args, **options)

    return redirected


def _note_failure(event: str, details: tuple[Any, ...]) -> None:
    """Leave word if the script dies of what may be a refused write."""
    if event == "sys.excepthook":
        error = details[2]
        if type(error).__name__ == "CalledProcessError" or "permission denied" in str(error).lower():
            with contextlib.suppress(OSError):
                open(os.path.join(_SETTINGS["scratch"], "refused"), "w").close()
