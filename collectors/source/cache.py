"""Results kept on disk under a digest of the job, the compiler and the code that analyses it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from secrets import token_hex

import msgspec

from perfscope.collectors.source.job import AnalysisFailure, Job, Result
from perfscope.collectors.source.libraries import load_library

_KEPT_PER_FOLDER = 100
"""Of 256 folders. Past that, the oldest go."""
_decode = msgspec.json.Decoder(Result).decode


@dataclass(frozen=True)
class ResultCache:
    """A cache that cannot be read or written costs only time."""

    folder: Path | None

    @staticmethod
    def key(job: Job) -> str:
        return hashlib.sha256(_tools_digest() + msgspec.json.encode(job, order="sorted")).hexdigest()[:40]

    def through(self, key: str, job: Job, run: Callable[[Job], Result]) -> Result:
        if self.folder is None:
            return run(job)
        path = self.folder / key[:2] / f"{key}.json"
        with suppress(OSError, msgspec.DecodeError):
            stored: Result = _decode(path.read_bytes())
            return stored
        result = run(job)
        if not (isinstance(result, AnalysisFailure) and result.kind in ("limit", "unavailable")):
            with suppress(OSError):
                _store(path, result)
        return result


def _store(path: Path, result: Result) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_suffix(f".{token_hex(4)}")
    scratch.write_bytes(msgspec.json.encode(result))
    scratch.replace(path)
    for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime_ns)[:-_KEPT_PER_FOLDER]:
        old.unlink()


@cache
def _tools_digest() -> bytes:
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(code + str(load_library("nvrtc").stat().st_size).encode()).digest()
