"""The content of a candidate or history file, which may be compressed."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfscope.core.errors import InputError
from perfscope.core.text import read_start

MAX_BYTES = 256 << 20
"""Of a file, and of what it unpacks to."""

_UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open, b"BZh": bz2.open}


def read_unpacked(path: Path, what: str) -> bytes:
    """``what`` names the kind of file. It is opened once, so a pipe will do."""
    data = read_start(path, what, MAX_BYTES + 1)
    unpack = next((unpack for magic, unpack in _UNPACKERS.items() if data.startswith(magic)), None)
    if unpack and len(data) <= MAX_BYTES:
        try:
            with unpack(io.BytesIO(data)) as stream:
                data = stream.read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path}: this compressed file is cut off or damaged. Copy it again.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a {what} is at most {MAX_BYTES >> 20} MB, unpacked. Split it or leave rows out.")
    return data
