"""The search file: one SQLite database with a search's settings, its history and its numbered events.

An event is on disk before `SearchFile.append` returns. Its number is its key, so of two processes that act on the same
state only one succeeds, and the other reads what it missed and tries again.
"""

import errno
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from secrets import token_hex

import msgspec
import zstandard

from perfscope.core.candidate import HistoryRow
from perfscope.core.errors import InputError, os_reason
from perfscope.surrogate.ledger import Event, SearchLedger, SearchSettings

FORMAT_VERSION = 1
SUFFIX = ".search"
MAX_HISTORY_BYTES = 1 << 30
_APPLICATION_ID = b"PFSS"
_CREATE = f"""
    PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE search (settings BLOB NOT NULL);
    CREATE TABLE history (data BLOB NOT NULL);
    CREATE TABLE events (number INTEGER PRIMARY KEY, data BLOB NOT NULL);
"""
_EVENT: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class NoSuchSearchError(InputError):
    """It never existed, or it has been deleted."""


class StorageError(InputError):
    """The file or its disk is at fault, and not what was asked."""


def is_search_file(head: bytes) -> bool:
    """Whether a file that starts with these bytes (72 are enough) is a search file."""
    return head.startswith(b"SQLite format 3\0") and head[68:72] == _APPLICATION_ID


def read_measurements(path: Path) -> list[HistoryRow]:
    """What a stored search measured, as history for another."""
    file = SearchFile(path)
    file.refresh()
    return file.ledger.history()


def create_file(path: Path, settings: SearchSettings, history: Sequence[HistoryRow], first: Event) -> bool:
    """Make the file appear whole. If the name is taken, do nothing and return false."""
    scratch = path.with_name(f".{path.name[:100]}.{token_hex(4)}.tmp")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite would not say why it cannot make a file.
        scratch.touch(exist_ok=False)
        try:
            with closing(sqlite3.connect(scratch)) as database:
                database.executescript("PRAGMA journal_mode = OFF; BEGIN;" + _CREATE)
                with database:
                    database.execute("INSERT INTO search VALUES (?)", (msgspec.json.encode(settings),))
                    packed = zstandard.compress(msgspec.json.encode(history), 1)
                    database.execute("INSERT INTO history VALUES (?)", (packed,))
                    database.execute("INSERT INTO events VALUES (0, ?)", (msgspec.json.encode(first),))
            return _publish(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)


def delete_file(path: Path) -> None:
    with _writing(path):
        try:
            path.unlink()
        except FileNotFoundError:
            raise _gone(path) from None
        _journal(path).unlink(missing_ok=True)


class SearchFile:
    """Holds nothing open between calls. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), _connect(path) as database:
            (self._identity,) = database.execute("SELECT settings FROM search").fetchone()
            self.ledger = SearchLedger(msgspec.json.decode(self._identity, type=SearchSettings))

    def history(self) -> list[HistoryRow]:
        with _reading(self.path), self._transaction("BEGIN") as database:
            (packed,) = database.execute("SELECT data FROM history").fetchone()
            if not 0 <= zstandard.frame_content_size(packed) <= MAX_HISTORY_BYTES:
                raise ValueError("its history is too large")
            return msgspec.json.decode(zstandard.decompress(packed), type=list[HistoryRow])

    def refresh(self) -> None:
        """Bring the ledger up to date with the file."""
        with _reading(self.path):
            with self._transaction("BEGIN") as database:
                query = "SELECT number, data FROM events WHERE number >= ? ORDER BY number"
                rows = database.execute(query, (len(self.ledger.events),)).fetchall()
            for number, data in rows:
                if number != len(self.ledger.events):
                    raise ValueError(f"event {len(self.ledger.events)} is missing")
                self.ledger.apply(_EVENT.decode(data))

    def append(self, event: Event) -> bool:
        """Store and apply an event, unless the file has gained another since `refresh`. Say which."""
        row = (len(self.ledger.events), msgspec.json.encode(event))
        with _writing(self.path), self._transaction("BEGIN IMMEDIATE") as database:
            stored = database.execute("INSERT OR IGNORE INTO events VALUES (?, ?)", row).rowcount == 1
        if stored:
            self.ledger.apply(event)
        return stored

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with _connect(self.path) as database, database:
            database.execute(begin)
            if database.execute("SELECT settings FROM search").fetchone() != (self._identity,):
                raise _gone(self.path)
            yield database


def _publish(scratch: Path, path: Path) -> bool:
    if os.path.lexists(path):
        return False
    # SQLite would replay a killed search's journal into the new file.
    _journal(path).unlink(missing_ok=True)
    try:
        path.hardlink_to(scratch)
    except FileExistsError:
        return False
    except OSError:
        # Some file systems have no hard links.
        scratch.rename(path)
    return True


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    # Only SQLite may open the file: closing any other descriptor of it would drop this process's locks.
    if not path.is_file():
        raise _gone(path)
    # Read-write where allowed, so that SQLite can roll back an append that a kill interrupted.
    address = f"{path.resolve().as_uri()}?mode={'rw' if os.access(path, os.W_OK) else 'ro'}"
    with closing(sqlite3.connect(address, uri=True, timeout=60, isolation_level=None)) as database:
        if database.execute("PRAGMA application_id").fetchone() != (int.from_bytes(_APPLICATION_ID),):
            raise StorageError(f"{path} is not a search file. Check the path.")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise StorageError(
                f"{path} is a search file of format version {version}, and this perfscope reads up to version "
                f"{FORMAT_VERSION}. Upgrade perfscope to open it."
            )
        yield database


def _journal(path: Path) -> Path:
    return Path(f"{path}-journal")


def _gone(path: Path) -> NoSuchSearchError:
    return NoSuchSearchError(f"There is no search {path.stem!r}. Check the name, or start a new search.")


def _locked(path: Path) -> StorageError:
    return StorageError(f"{path}: another program keeps this search locked. Close it, and try again.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, zstandard.ZstdError, ValueError, TypeError, KeyError) as error:
        if not os.path.lexists(path):
            raise _gone(path) from error
        if _sqlite_code(error) == sqlite3.SQLITE_BUSY:
            raise _locked(path) from error
        raise StorageError(
            f"{path}: this search file is damaged or cannot be read ({error}). Copy it again, or start a new search."
        ) from error


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        code = _sqlite_code(error)
        if code == sqlite3.SQLITE_BUSY:
            raise _locked(path) from error
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            reason, advice = "the disk is full", "Make room"
        elif code == sqlite3.SQLITE_READONLY or getattr(error, "errno", None) in (errno.EROFS, errno.EACCES):
            reason, advice = "the file or its folder is read-only", "Allow writing"
        else:
            reason, advice = os_reason(error) if isinstance(error, OSError) else str(error), "Check the disk and folder"
        raise StorageError(
            f"{path}: cannot save the search there: {reason}. {advice}, or set PERFSCOPE_HOME to another folder."
        ) from error


def _sqlite_code(error: Exception) -> int:
    """Without the detail that an extended code adds."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
