"""Bringing public data sets here: get their files, verify them, convert them and store the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from perfscope.core.errors import InputError, PerfscopeError, UnavailableError
from perfscope.core.stored import replacing
from perfscope.datasets import store
from perfscope.datasets.copies import find_copy
from perfscope.datasets.download import UnreachableError, check_mirror, download, server_of
from perfscope.datasets.library import keep
from perfscope.datasets.manifest import PinnedFile, pinned_files
from perfscope.datasets.sources import SOURCES


@dataclass(frozen=True)
class FetchOutcome:
    name: str
    state: Literal["converted", "present", "absent", "failed"]
    """``absent``: the folders have none of its files."""
    error: PerfscopeError | None = None


def fetch(
    names: Sequence[str] = (),
    *,
    folders: Sequence[Path] = (),
    mirror: str | None = None,
    announce: Callable[[str], None] = lambda message: None,
) -> Iterator[FetchOutcome]:
    """Each of the named data sets, or of all. With ``folders`` and no ``mirror``, nothing is downloaded.

    A data set is converted whole or not at all, since a missing file would change every split made from it.
    """
    _check(names, folders, mirror)
    supplier = _Supplier(folders, mirror)
    for name in dict.fromkeys(names or SOURCES):
        if is_present(name):
            yield FetchOutcome(name, "present")
            continue
        source, pinned = SOURCES[name], pinned_files(name)
        wanted = [file for file in pinned if not file.is_notice]
        if not (source.downloadable or folders or mirror):
            error = UnavailableError("its files are extracts, which cannot be downloaded. Add --from DIR with a copy.")
            yield FetchOutcome(name, "absent", error)
            continue
        try:
            files = supplier.files(pinned, announce)
            if missing := [file.path for file in wanted if file.path not in files]:
                where = ", ".join(map(str, folders))
                more = f" and {len(missing) - 1} more of its {len(wanted)} files" if missing[1:] else ""
                error = UnavailableError(f"not found in {where}: {missing[0]}{more}. Add a --from DIR that has it.")
                yield FetchOutcome(name, "failed" if files else "absent", error)
                continue
            announce(f"Converting {name}.")
            keep(name, source.convert(files), licence=source.licence, trainable=source.trainable)
        except PerfscopeError as error:
            yield FetchOutcome(name, "failed", error)
        else:
            yield FetchOutcome(name, "converted")


def is_present(name: str) -> bool:
    """Whether it is stored, undamaged and as its converter would write it."""
    try:
        contents = store.read_contents(name)
        for table in contents.rows:
            store.read_table(name, table)
    except UnavailableError:
        return False
    source = SOURCES[name]
    return contents.format >= source.oldest_format and all(table in contents.rows for table in source.required_tables)


def _check(names: Sequence[str], folders: Sequence[Path], mirror: str | None) -> None:
    for name in names:
        if name not in SOURCES:
            raise InputError(f"{name[:80]!r} is not a public data set. Choose from {', '.join(SOURCES)}.")
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--from {folder}: there is no such folder. Name the folder that holds the files.")
    if mirror is not None:
        check_mirror(mirror)


class _Supplier:
    """Downloads are kept, with their licences, so that a broken fetch resumes and a new format needs no network."""

    def __init__(self, folders: Sequence[Path], mirror: str | None) -> None:
        self._folders, self._mirror = folders, mirror
        self._downloads = store.datasets_folder() / "downloads"
        self._unreachable: dict[str, UnreachableError] = {}

    def files(self, wanted: Sequence[PinnedFile], announce: Callable[[str], None]) -> dict[str, bytes]:
        found = {file.path: data for file in wanted if (data := self._local(file)) is not None}
        rest = [file for file in wanted if file.path not in found]
        if any(not file.is_notice for file in rest) and (self._mirror or not self._folders):
            server = server_of(rest[0], self._mirror)
            if server in self._unreachable:
                raise self._unreachable[server]
            announce(f"Downloading {rest[0].source}: {sum(file.size_bytes for file in rest) / 1e6:.1f} MB.")
            try:
                found |= {file.path: self._download(file) for file in rest}
            except UnreachableError as error:
                self._unreachable[server] = error
                raise
        return {file.path: found[file.path] for file in wanted if file.path in found and not file.is_notice}

    def _local(self, file: PinnedFile) -> bytes | None:
        # A download that has since been damaged is simply replaced.
        with suppress(InputError):
            if (data := find_copy(file, [self._downloads])) is not None:
                return data
        return None if file.is_notice else find_copy(file, self._folders)

    def _download(self, file: PinnedFile) -> bytes:
        data = download(file, self._mirror)
        with replacing(self._downloads / file.source / file.path) as copy:
            copy.write(data)
        return data
