"""A copy-on-write view of the files, for systems that allow no overlay. All the run's Pythons share it.

What the script writes goes to the same path beneath the folder ``shadow``. What it deletes is listed in the file
``hidden``. A *name* here is an absolute path, free of links, as the script sees it; `Shadow.place` is where it is.
"""

from __future__ import annotations

import errno
import os
import stat
from io import open as open_file
from os import chmod, getcwd, listdir, lstat, mkdir, readlink, rename, rmdir, symlink, unlink, utime
from typing import Any, Sequence

# pathlib would call the replacements of the functions above, which is why they are imported by name.
# ruff: noqa: PTH101, PTH102, PTH104, PTH108, PTH109, PTH118, PTH120, PTH208, PTH211, UP020

_MOST_LINKS = 40
_CHUNK_BYTES = 1 << 20


class Shadow:
    def __init__(self, scratch: str, writable: Sequence[str]) -> None:
        self._root, self._hidden_file = os.path.join(scratch, "shadow"), os.path.join(scratch, "hidden")
        self._real = tuple(os.path.join(folder, "") for folder in (*writable, "/dev", "/proc", "/sys"))
        self._hidden: set[str] = set()
        self._hidden_bytes = 0

    def is_real(self, name: str) -> bool:
        """Whether writes to this go through."""
        return (name + "/").startswith(self._real)

    def working_folder(self) -> str:
        return self._name_at(getcwd())

    def name(self, path: Any, *, follow: bool = True) -> str:
        """The name that a path leads to. ``follow`` is for a link at its very end."""
        text = os.fsdecode(path)
        if not text:
            raise error(errno.ENOENT, text)
        self._refresh()
        full = self._name_at(text) if text.startswith("/") else f"{self.working_folder()}/{text}"
        if full.startswith(("/dev/", "/proc/")):  # their links lead to open files, not to paths
            return full
        parts, name, links = full.rstrip("/").split("/")[::-1], "/", 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                name = os.path.dirname(name) if part == ".." else name
                continue
            step = os.path.join(name, part)
            if (parts or follow) and stat.S_ISLNK(_mode(self.place(step))):
                links += 1
                if links > _MOST_LINKS:
                    raise error(errno.ELOOP, text)
                target = readlink(self.place(step))
                parts += target.split("/")[::-1]
                step = "/" if target.startswith("/") else name
            name = step
        return name

    def place(self, name: str) -> str:
        """Where to read. A folder that is on both sides is the user's, in which native code finds the old files."""
        if self.is_real(name):
            return name
        copy = self._root + name
        mode = _mode(copy)
        if self._is_hidden(name) or (mode and not (stat.S_ISDIR(mode) and _mode(name))):
            return copy
        return name

    def exists(self, name: str) -> bool:
        return bool(_mode(self.place(name)))

    def is_folder(self, name: str) -> bool:
        return stat.S_ISDIR(_mode(self.place(name)))

    def is_untouched(self, name: str) -> bool:
        return self.is_real(name) or not (_mode(self._root + name) or self._is_hidden(name))

    def leads_straight_to(self, path: str, name: str) -> bool:
        """Whether the system, which knows nothing of this view, takes the path to the same place."""
        return os.path.normpath(os.path.join(getcwd(), path)) == name

    def writable(self, name: str, *, keep: bool = True) -> str:
        """Where to write. Without ``keep``, the caller is about to replace the contents."""
        if self.is_real(name):
            return name
        copy, mode = self._root + name, _mode(self.place(name))
        if mode and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
            return self.place(name)  # a pipe or a device
        if not _mode(copy):
            if not self.is_folder(os.path.dirname(name)):
                raise error(errno.ENOENT, name)
            _make_folders(os.path.dirname(copy))
            if mode:
                _copy(name, copy, keep=keep)
        return copy

    def entries(self, name: str) -> list[str]:
        found = listdir(self.place(name))
        if self.is_untouched(name) or self.place(name) != name:
            return found
        kept = [entry for entry in found if os.path.join(name, entry) not in self._hidden]
        return list(dict.fromkeys(kept + listdir(self._root + name)))

    def remove(self, name: str) -> None:
        """Remove a file or an empty folder."""
        if not self.exists(name):
            raise error(errno.ENOENT, name)
        is_folder = self.is_folder(name)
        if is_folder and self.entries(name):
            raise error(errno.ENOTEMPTY, name)
        copy = name if self.is_real(name) else self._root + name
        if _mode(copy):
            (rmdir if is_folder else unlink)(copy)
        self._hide(name)

    def move(self, source: str, target: str) -> None:
        if not self.exists(source):
            raise error(errno.ENOENT, source)
        if source == target:
            return
        if target.startswith(source + "/"):
            raise error(errno.EINVAL, target)
        if self.exists(target) and self.is_folder(source) != self.is_folder(target):
            raise error(errno.EISDIR if self.is_folder(target) else errno.ENOTDIR, target)
        if self.is_folder(target):
            self.remove(target)
        if self.is_folder(source):
            mkdir(self.writable(target))
            for entry in self.entries(source):
                self.move(os.path.join(source, entry), os.path.join(target, entry))
            self.remove(source)
            return
        old, new = self.writable(source), self.writable(target, keep=False)
        try:
            rename(old, new)
        except OSError as failure:
            if failure.errno != errno.EXDEV:
                raise
            _copy(old, new)
            unlink(old)
        self._hide(source)

    def _name_at(self, place: str) -> str:
        return place[len(self._root) :] if place.startswith(self._root + "/") else place

    def _hide(self, name: str) -> None:
        if not self.is_real(name) and _mode(name) and not self._is_hidden(name):
            _make_folders(self._root + os.path.dirname(name))
            with open_file(self._hidden_file, "ab", buffering=0) as file:
                file.write(os.fsencode(name) + b"\0")
            self._hidden.add(name)

    def _is_hidden(self, name: str) -> bool:
        while self._hidden and name != "/":
            if name in self._hidden:
                return True
            name = os.path.dirname(name)
        return False

    def _refresh(self) -> None:
        """Learn what other processes have deleted."""
        start = self._hidden_bytes
        if _mode(self._hidden_file) and lstat(self._hidden_file).st_size > start:
            with open_file(self._hidden_file, "rb") as file:
                file.seek(start)
                names = file.read().split(b"\0")[:-1]
            self._hidden.update(map(os.fsdecode, names))
            self._hidden_bytes = start + sum(len(name) + 1 for name in names)


def error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)


def _mode(place: str) -> int:
    """0 if nothing is there."""
    try:
        return lstat(place).st_mode
    except OSError:
        return 0


def _make_folders(place: str) -> None:
    if not _mode(place):
        _make_folders(os.path.dirname(place))
        try:
            mkdir(place)
        except FileExistsError:
            return  # another process was first


def _copy(source: str, target: str, *, keep: bool = True) -> None:
    status = lstat(source)
    if stat.S_ISLNK(status.st_mode):
        symlink(readlink(source), target)
    elif stat.S_ISDIR(status.st_mode):
        _make_folders(target)
    else:
        with open_file(source, "rb") as reader, open_file(target, "wb") as writer:
            while keep and (chunk := reader.read(_CHUNK_BYTES)):
                writer.write(chunk)
        chmod(target, stat.S_IMODE(status.st_mode))
        utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
