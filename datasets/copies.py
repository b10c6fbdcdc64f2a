"""Finding the publishers' files in local folders: plain, compressed with xz, or in a tar file of their folder."""

import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from perfscope.core.errors import InputError, os_reason
from perfscope.datasets.manifest import PinnedFile

MAX_ARCHIVE_BYTES = 256 << 20
DAMAGE = (lzma.LZMAError, tarfile.TarError, zlib.error, EOFError)


def find_copy(file: PinnedFile, folders: Sequence[Path]) -> bytes | None:
    """The file's content; ``None`` if no folder has it. A copy that differs is an error, unless another is right."""
    problem = None
    for path in _places(file, folders):
        try:
            data = _read(path, file) if path.is_file() else None
        except DAMAGE:
            problem = f"{path} is damaged or cut off. Copy it again."
        except OSError as error:
            problem = f"{path}: cannot read it: {os_reason(error)}. Check its permissions."
        else:
            if data is None:
                continue
            if file.matches(data):
                return data
            problem = (
                f"{path} does not hold the pinned {PurePosixPath(file.path).name}: the SHA-256 differs. "
                f"Take it unchanged, line ends included, from {file.repository} at {file.version[:12]}."
            )
    renamed = _renamed_copy(file, folders)
    if problem and renamed is None:
        raise InputError(problem)
    return renamed


def _renamed_copy(file: PinnedFile, folders: Sequence[Path]) -> bytes | None:
    """The content of a file that lies directly in one of the folders, under any name, and has the pinned SHA-256."""
    for path in (path for folder in folders for path in folder.glob("*")):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size == file.size_bytes and file.matches(data := path.read_bytes()):
                return data
    return None


def member_of(archive: bytes, file: PinnedFile) -> bytes | None:
    """The file's content from a tar file. Nothing is unpacked to disk."""
    members = _members(archive)
    name = PurePosixPath(file.path).name
    namesakes = [data for path, data in members.items() if PurePosixPath(path).name == name]
    return next(filter(file.matches, namesakes), members.get(file.path))


@lru_cache(maxsize=1)
def _members(archive: bytes) -> dict[str, bytes]:
    members, total = {}, 0
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if (total := total + member.size + tarfile.BLOCKSIZE) > MAX_ARCHIVE_BYTES:
                break
            if member.isfile() and (content := tar.extractfile(member)):
                members[member.name] = content.read()
    return members


def _places(file: PinnedFile, folders: Sequence[Path]) -> Iterator[Path]:
    """A folder may hold one folder for each source, or be a checkout of one publisher's repository."""
    for folder in folders:
        for root in (folder / file.source, folder):
            yield from (root / f"{file.path}{suffix}" for suffix in ("", ".xz"))
            for parent in PurePosixPath(file.path).parents[:-1]:
                yield from (root / f"{parent}.tar{suffix}" for suffix in ("", ".xz", ".gz"))


def _read(path: Path, file: PinnedFile) -> bytes | None:
    if ".tar" in path.suffixes:
        with path.open("rb") as archive:
            return member_of(archive.read(min(path.stat().st_size, MAX_ARCHIVE_BYTES)), file)
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as content:
        return content.read(file.size_bytes + 1)
