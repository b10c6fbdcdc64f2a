"""Records of calls, kept under a digest of the request, the GPU and the code that records them.

Only perfscope's own process writes here, and under the digest of what it ran, so a candidate can affect no entry but
its own.
"""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from secrets import token_hex

import msgspec
import zstandard

from perfscope.collectors.virtual.calls.record import CallFailure, CallRecord, decode_call
from perfscope.collectors.virtual.calls.request import CallRequest
from perfscope.core.gpu import Gpu

_KEPT_PER_FOLDER = 40
"""Of 256 folders. Past that, the oldest go."""


@dataclass(frozen=True)
class CallCache:
    """A cache that cannot be read or written costs only time."""

    folder: Path

    @staticmethod
    def key(request: CallRequest, gpu: Gpu) -> str:
        return hashlib.sha256(_tools_digest() + msgspec.json.encode([request, gpu], order="sorted")).hexdigest()[:40]

    def get(self, key: str) -> CallRecord | CallFailure | None:
        with suppress(OSError, zstandard.ZstdError, msgspec.DecodeError):
            stored: CallRecord | CallFailure = decode_call(zstandard.decompress(self._path(key).read_bytes()))
            return stored
        return None

    def put(self, key: str, record: CallRecord | CallFailure) -> None:
        """A failure that is not the candidate's own is not kept: a package or a higher limit may mend it."""
        if isinstance(record, CallFailure) and not record.is_certain:
            return
        path = self._path(key)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch = path.with_suffix(f".{token_hex(4)}")
            scratch.write_bytes(zstandard.compress(msgspec.msgpack.encode(record)))
            scratch.replace(path)
            for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime_ns)[:-_KEPT_PER_FOLDER]:
                old.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key


@cache
def _tools_digest() -> bytes:
    collectors = Path(__file__).parents[2]
    found = sorted(path for package in ("virtual", "source") for path in (collectors / package).rglob("*.*"))
    files = [path for path in found if "__pycache__" not in path.parts]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files if path.is_file()))
    for package in ("torch", "triton"):
        with suppress(PackageNotFoundError):
            digest.update(f"{package} {version(package)}".encode())
    digest.update(str(shutil.which("g++")).encode())
    return digest.digest()
