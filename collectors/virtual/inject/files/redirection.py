"""Replacing Python's file functions with ones that work on a `Shadow`."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import stat
import sys
from typing import Any, Callable, Iterator

from .shadow import Shadow, error

# pathlib calls the very functions that are replaced here.
# ruff: noqa: PTH116, PTH118

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_READERS = ("stat", "access", "chdir", "statvfs", "getxattr", "listxattr")
_CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr", "chflags")
_KEEPERS_OF_OPEN = {"bz2": "_builtin_open", "tokenize": "_builtin_open", "tarfile": "bltn_open"}
_Function = Callable[..., Any]


def is_path(path: Any) -> bool:
    return isinstance(path, (str, bytes, os.PathLike))


class Redirection:
    """Each method is given the function that it replaces, and then that function's arguments."""

    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        self._open_folders: dict[int, str] = {}

    def install(self) -> None:
        replacements: dict[str, _Function] = {
            **dict.fromkeys(_READERS, self._read),
            **dict.fromkeys(_CHANGERS, self._change),
            **dict.fromkeys(("lstat", "readlink"), functools.partial(self._read, follow=False)),
            **dict.fromkeys(("lchown", "lchmod"), functools.partial(self._change, follow=False)),
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), self._create),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._move),
            "open": self._open_descriptor,
            "symlink": self._symlink,
            "link": self._link,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "getcwd": lambda _: self._shadow.working_folder(),
        }
        for name, replacement in replacements.items():
            if hasattr(os, name):
                replace(os, name, replacement)
        replace(io, "open", self._open)
        builtins.open = io.open
        for library, alias in _KEEPERS_OF_OPEN.items():
            if library in sys.modules:
                setattr(sys.modules[library], alias, io.open)
        # Its other way compares descriptors with paths, which differ for a folder that is on both sides.
        vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])

    def _name(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> str:
        if dir_fd is not None:
            folder = self._open_folders.get(dir_fd) or os.readlink(f"/proc/self/fd/{dir_fd}")
            path = os.path.join(folder, os.fsdecode(path))
        return self._shadow.name(path, follow=follow)

    def _read(self, real: _Function, path: Any, *args: Any, follow: bool = True, **options: Any) -> Any:
        if not is_path(path) or not os.fspath(path):
            return real(path, *args, **options)
        name = self._name(path, options.pop("dir_fd", None), follow=options.get("follow_symlinks", follow))
        with _blaming(path):
            return real(_like(path, self._shadow.place(name)), *args, **options)

    def _change(self, real: _Function, path: Any, *args: Any, follow: bool = True, **options: Any) -> Any:
        if not is_path(path):
            return real(path, *args, **options)
        name = self._name(path, options.pop("dir_fd", None), follow=options.get("follow_symlinks", follow))
        with _blaming(path):
            return real(self._shadow.writable(name), *args, **options)

    def _vacant(self, path: Any, dir_fd: int | None) -> str:
        name = self._name(path, dir_fd, follow=False)
        if self._shadow.exists(name):
            raise error(errno.EEXIST, os.fspath(path))
        return self._shadow.writable(name)

    def _create(self, real: _Function, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
        with _blaming(path):
            real(self._vacant(path, dir_fd), *args, **options)

    def _symlink(self, real: _Function, src: Any, dst: Any, *args: Any, dir_fd: Any = None, **options: Any) -> None:
        real(src, self._vacant(dst, dir_fd), *args, **options)

    def _link(self, real: _Function, src: Any, dst: Any, **options: Any) -> None:
        source = self._name(src, options.pop("src_dir_fd", None))
        real(self._shadow.writable(source), self._vacant(dst, options.pop("dst_dir_fd", None)), **options)

    def _remove(self, real: _Function, path: Any, *, dir_fd: int | None = None) -> None:
        name, wants_folder = self._name(path, dir_fd, follow=False), real.__name__ == "rmdir"
        with _blaming(path):
            if self._shadow.is_real(name):
                real(name)
            elif self._shadow.exists(name) and self._shadow.is_folder(name) != wants_folder:
                raise error(errno.ENOTDIR if wants_folder else errno.EISDIR, name)
            else:
                self._shadow.remove(name)

    def _move(self, real: _Function, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        source, target = self._name(src, src_dir_fd, follow=False), self._name(dst, dst_dir_fd, follow=False)
        if self._shadow.is_real(source) and self._shadow.is_real(target):
            real(source, target)
        else:
            self._shadow.move(source, target)

    def _open_descriptor(self, real: _Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> Any:
        name = self._name(path, dir_fd, follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))
        with _blaming(path):
            if flags & os.O_CREAT and flags & os.O_EXCL:
                place = self._vacant(name, None)
            elif flags & _WRITING:
                place = self._shadow.writable(name, keep=not flags & os.O_TRUNC)
            else:
                place = self._shadow.place(name)
            descriptor = real(place, flags, mode)
        self._open_folders[descriptor] = name
        return descriptor

    def _open(self, real: _Function, file: Any, *args: Any, **options: Any) -> Any:
        """With an opener, the file keeps the name that the script gave it."""
        if is_path(file) and options.get("opener") is None and len(args) < 7:
            options["opener"] = lambda path, flags: os.open(path, flags, 0o666)
        return real(file, *args, **options)

    def _folder_name(self, path: Any) -> str:
        return self._name(".", path) if isinstance(path, int) else self._name("." if path is None else path)

    def _listdir(self, real: _Function, path: Any = None) -> Any:
        with _blaming(path):
            return [_like(path, entry) for entry in self._shadow.entries(self._folder_name(path))]

    def _scandir(self, real: _Function, path: Any = None) -> Any:
        name = self._folder_name(path)
        given = os.fsdecode(path) if is_path(path) else "" if isinstance(path, int) else "."
        if self._shadow.is_untouched(name) and self._shadow.leads_straight_to(given, name):
            return real(path)
        return _Listing(
            _Entry(entry, _like(path, os.path.join(given, os.fsdecode(entry))), os.path.join(name, os.fsdecode(entry)))
            for entry in self._listdir(real, path)
        )


class _Entry:
    """An `os.DirEntry` that asks the replaced functions."""

    def __init__(self, name: Any, path: Any, full_name: str) -> None:
        self.name, self.path, self._full_name = name, path, full_name

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._full_name, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, has_type: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return has_type(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError:
            return False


class _Listing(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Replacement:
    """Like a built-in function, and unlike one of Python's, this does not become a method when a class holds it."""

    def __init__(self, module: Any, name: str, replacement: _Function) -> None:
        functools.update_wrapper(self, getattr(module, name))
        self.__module__, self._name = module.__name__, name
        self._call = functools.partial(replacement, getattr(module, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __reduce__(self) -> str:
        return self._name


def replace(module: Any, name: str, replacement: _Function) -> None:
    """Have calls of a built-in function go to ``replacement``, with that function as the first argument."""
    old, new = getattr(module, name), _Replacement(module, name, replacement)
    for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if old in supporting:
            supporting.add(new)
    setattr(module, name, new)
    # Some versions of these keep the functions that they found when they were imported.
    for library, holder in (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber")):
        kept = getattr(sys.modules.get(library), holder, None)
        if getattr(kept, name, None) is old:
            setattr(kept, name, new)


def _like(path: Any, text: str) -> Any:
    return os.fsencode(text) if is_path(path) and isinstance(os.fspath(path), bytes) else text


@contextlib.contextmanager
def _blaming(path: Any) -> Iterator[None]:
    """Errors name the path that the script gave."""
    try:
        yield
    except OSError as failure:
        failure.filename = os.fspath(path) if is_path(path) else path
        raise
