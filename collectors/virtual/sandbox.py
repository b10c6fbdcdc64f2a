"""A command that has the kernel protect the user's files, and then becomes the program.

    python -I -S sandbox.py overlay|landlock FOLDER WRITABLE_AS_JSON [COMMAND...]

With ``overlay`` the program gets a root of its own, in which every file system is covered by a layer in FOLDER that
takes the writes. With ``landlock`` writes are refused. Either way the WRITABLE folders are the real ones. Without a
COMMAND, the exit status says whether this system allows it. Only the standard library is imported, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import re
import runpy
import signal
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
_LOCKED_FLAGS = 0b1110  # nosuid, nodev and noexec, which a remount has to repeat
_ROOT, _SHARED_MEMORY = Path("/"), Path("/dev/shm")
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))
_SYSTEM_FOLDERS = (*_KERNEL_FOLDERS, Path("/boot"), Path("/efi"))
# Users and hosts are looked up through sockets in these, and a socket does not answer through an overlay.
_SOCKET_FOLDERS = (Path("/run/nscd"), Path("/run/systemd/resolve"), Path("/var/lib/sss/pipes"))
# The first needs real privileges. `volatile` spares the program a sync of the whole disk when it ends.
_OVERLAY_OPTIONS = ("volatile,redirect_dir=on", "redirect_dir=on", "volatile,userxattr")
_CANNOT_START = 126


class _CoveredRoot:
    """A copy-on-write view of the whole tree. Layer N has its place in ``N/covers`` and its changes in ``N/upper``."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder / "root"
        self._mounts = _mount_points()
        self._layers = 0
        self._root.mkdir(parents=True)
        self._options = self._working_options()

    def enter(self, writable: Sequence[Path]) -> None:
        here = Path.cwd()
        self._cover(_ROOT)
        if _SHARED_MEMORY.is_dir() and not _SHARED_MEMORY.is_symlink():
            self._cover(_SHARED_MEMORY)
        for path in filter(os.path.isdir, _SOCKET_FOLDERS):
            self._show_read_only(path)
        for path in sorted(writable):
            # Without its submounts, if they are ours: the scratch folder holds this very root.
            _mount(path, self._inside(path), _BIND if path in self._root.parents else _BIND | _RECURSIVE)
        if os.access(here, os.W_OK) and not os.access(self._inside(here), os.W_OK):
            raise OSError(f"{here} cannot be covered")
        os.chroot(self._root)
        os.chdir(here)

    def _working_options(self) -> str:
        """Some file systems accept an overlay, and then cannot replace one of its folders."""
        for number, options in enumerate(_OVERLAY_OPTIONS):
            trial = self._folder / f"trial-{number}"
            for name in ("lower/old", "upper", "work"):
                (trial / name).mkdir(parents=True)
            with contextlib.suppress(OSError):
                _mount_overlay(trial / "lower", trial, trial / "lower", options)
                (trial / "lower/old").rmdir()
                (trial / "lower/old").mkdir()
                return options
        raise OSError(f"{self._folder} cannot hold an overlay")

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to(_ROOT)

    def _cover(self, path: Path) -> None:
        if path in _KERNEL_FOLDERS:
            _mount(path, self._inside(path), _BIND | _RECURSIVE)
            return
        if not path.is_dir():
            self._show_read_only(path)
            return
        beneath = {point for point in self._mounts if path in point.parents}
        layer = self._new_layer(path)
        try:
            _mount_overlay(path, layer, self._inside(path), self._options)
        except OSError:
            if beneath:  # in a user namespace, a folder with mounts beneath it cannot be a layer
                self._cover_entries(path, layer)
            else:
                self._show_read_only(path)
            return
        for point in sorted(beneath):
            if beneath.isdisjoint(point.parents):
                self._cover_if_reachable(point)

    def _cover_if_reachable(self, path: Path) -> None:
        """What fails to be covered is left empty, and so is safe."""
        try:
            self._cover(path)
        except OSError:
            if path in _KERNEL_FOLDERS or path in (Path.cwd(), *Path.cwd().parents):
                raise

    def _cover_entries(self, path: Path, layer: Path) -> None:
        """The entries become mount points, which cannot be deleted, and the files among them read-only."""
        if path == Path.cwd():
            raise OSError(f"{path} has mounts beneath it")
        entries = list(path.iterdir())
        _mount(layer / "upper", self._inside(path), _BIND)
        (layer / "entries").write_text(json.dumps([entry.name for entry in entries]))
        for entry in entries:
            if entry.is_symlink():
                self._inside(entry).symlink_to(entry.readlink())
                continue
            if os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir raises for a mount that is not ours)
                self._inside(entry).mkdir(exist_ok=True)
            else:
                self._inside(entry).touch()
            self._cover_if_reachable(entry)

    def _new_layer(self, path: Path) -> Path:
        self._layers += 1
        layer = self._folder / str(self._layers)
        (layer / "work").mkdir(parents=True)
        (layer / "covers").write_bytes(os.fsencode(path))
        _mirror_folder(path, layer / "upper")
        # A user namespace cannot copy up another's folder, as it must to write beneath it. So that is done here.
        for place in (Path.cwd(), Path(os.path.realpath(os.environ.get("HOME", "/"))), Path("/var/tmp")):
            for folder in (*reversed(place.parents), place):
                if path in folder.parents and os.path.isdir(folder):  # noqa: PTH112
                    _mirror_folder(folder, layer / "upper" / folder.relative_to(path))
        return layer

    def _show_read_only(self, path: Path) -> None:
        target = self._inside(path)
        _mount(path, target, _BIND)
        try:
            _mount(path, target, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED_FLAGS)
        except OSError as error:
            raise SystemExit(f"{path} cannot be made read-only: {error}") from error


def _mirror_folder(original: Path, copy: Path) -> None:
    status = original.stat()
    copy.mkdir(exist_ok=True)
    copy.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
    with contextlib.suppress(OSError):
        os.chown(copy, status.st_uid, status.st_gid)


def _mount_points() -> set[Path]:
    points = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        unescaped = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])
        point = Path(os.fsdecode(unescaped))
        if b" - autofs " in line and {point, *point.parents}.isdisjoint(_SYSTEM_FOLDERS):
            raise OSError(f"{point} is mounted on demand, which an overlay would prevent")
        points.add(point)
    return points


def _mount_overlay(lower: Path, layer: Path, target: Path, options: str) -> None:
    """The folders are given as descriptors, since a name may hold the commas and colons that separate options."""
    opened = [os.open(folder, os.O_PATH) for folder in (lower, layer / "upper", layer / "work")]
    try:
        folders = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*opened)
        _libc("mount", b"overlay", os.fsencode(target), b"overlay", ctypes.c_ulong(0), f"{folders},{options}".encode())
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _mount(source: Path, target: Path, flags: int) -> None:
    _libc("mount", os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None)


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _leave_shared_mounts() -> None:
    user, group, here = os.geteuid(), os.getegid(), Path.cwd().stat()
    if user == 0:  # in a user namespace, root could no longer read other users' files
        _libc("unshare", _NEW_MOUNTS)
    else:
        if here.st_uid == user and here.st_gid != group:
            raise OSError("a user namespace cannot copy up the files of a second group")
        _libc("unshare", _NEW_USERS | _NEW_MOUNTS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount(_ROOT, _ROOT, _RECURSIVE | _PRIVATE)


def _forbid_writes(writable: Sequence[Path]) -> None:
    outputs = [path for path in (Path("/dev/stdout"), Path("/dev/stderr")) if path.is_file()]
    confinement = runpy.run_path(str(Path(__file__).parents[1] / "source" / "confinement.py"))
    confinement["forbid_writes"]([*writable, *outputs, Path("/dev"), Path("/proc")])


def main(protection: str, folder: str, writable_json: str, *command: str) -> None:
    writable = [Path(path) for path in json.loads(writable_json)]
    try:
        if protection == "overlay":
            _leave_shared_mounts()
            _CoveredRoot(Path(folder)).enter(writable)
        else:
            _forbid_writes(writable)
    except OSError as error:
        sys.exit(f"perfscope: cannot protect your files with {protection}, so nothing was run: {error}")
    if not command:
        return
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: cannot start it: {error.strerror}. A script needs a #! line.", file=sys.stderr)
        sys.exit(_CANNOT_START)


if __name__ == "__main__":
    main(*sys.argv[1:])
