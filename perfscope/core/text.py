"""Text as people and tools save it."""

import json
from pathlib import Path

from perfscope.core.errors import InputError, os_reason

_UNREADABLE = "\ufffd"
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, as text with ``\\n`` line ends.

    Bytes that fit no character become U+FFFD, so they can never turn into digits. Libraries that also guess code pages
    misread short tables without a word: both chardet and charset-normalizer made a letter of the euro sign in a price.
    """
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def plain_text(data: bytes) -> str:
    """As `decode_text`, without the no-break spaces and stray byte order marks of pasted or joined files."""
    return decode_text(data).replace("\u00a0", " ").replace("\ufeff", "")


def encoding_advice(text: str) -> str:
    """What to do about a value that `decode_text` could not read whole; empty for any other."""
    return "Save the file as UTF-8 (in Excel, as CSV UTF-8)." if _UNREADABLE in text else ""


def read_text(path: Path, what: str, max_bytes: int, advice: str = "Check that this is the right file.") -> str:
    """A user's file as `plain_text`. ``what`` names its kind; ``advice`` is for one too big."""
    data = read_start(path, what, max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"{path}: a {what} is at most {max_bytes >> 20} MB. {advice}")
    return plain_text(data)


def read_start(path: Path, what: str, size_bytes: int) -> bytes:
    """At most that much of a user's file, which must be no spreadsheet. It is opened once, so a pipe will do."""
    try:
        with path.open("rb") as file:
            data = file.read(size_bytes)
    except OSError as error:
        raise InputError(f"{path}: cannot read this {what}: {os_reason(error)}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"{str(path)!a:.80} cannot be the name of a {what}. Check the path.") from error
    if data.startswith(_ARCHIVES):
        raise InputError(f"{path} is a spreadsheet or an archive. Save the {what} as text.")
    return data
