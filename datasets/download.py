"""Downloading a pinned file from its publisher, or from a mirror."""

import html
import logging
import re
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin, urlsplit

from perfscope import __version__
from perfscope.core.errors import InputError, UnavailableError, os_reason
from perfscope.datasets.copies import DAMAGE, MAX_ARCHIVE_BYTES, member_of
from perfscope.datasets.extracts import CACHE_SUFFIX, extract_of
from perfscope.datasets.manifest import PinnedFile

if TYPE_CHECKING:
    from requests import HTTPError

REPOSITORIES = "https://raw.githubusercontent.com"
PACKAGE_INDEX = "https://pypi.org"
TIMEOUT_S = 30
RETRIES = 2

_MAX_INDEX_BYTES = 16 << 20
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_HEADERS = {"User-Agent": f"perfscope/{__version__}", "Accept": "text/html, */*", "Accept-Encoding": "identity"}
_WAYS_ROUND = "Try again later, or use --mirror URL or --from DIR."


class UnreachableError(UnavailableError):
    """The server gave no answer, so asking it for other files is of no use."""


def check_mirror(mirror: str) -> None:
    try:
        parts = urlsplit(mirror)
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", mirror) or re.search(r"[@?#]", mirror):
        raise InputError("--mirror takes a plain address such as https://mirror.example/data, without a password.")


def server_of(file: PinnedFile, mirror: str | None) -> str:
    return (mirror or (PACKAGE_INDEX if file.package else REPOSITORIES)).rstrip("/")


def download(file: PinnedFile, mirror: str | None) -> bytes:
    """The file's content, verified against its SHA-256."""
    server = server_of(file, mirror)
    if file.package:
        url = _link(f"{server}/simple/{file.package}/", file.path)
    else:
        url = f"{server}/{file.repository}/{file.version}/{quote(file.archive or file.path)}"
    data: bytes | None = _get(url, MAX_ARCHIVE_BYTES if file.archive else file.size_bytes)
    if data and file.archive:
        try:
            data = extract_of(data) if file.archive.endswith(CACHE_SUFFIX) else member_of(data, file)
        except (*DAMAGE, OSError):
            data = None
    if data is None or not file.matches(data):
        raise UnavailableError(
            f"{url} is not the pinned file: its SHA-256 differs, so it was not used. "
            f"A proxy or a login page may be answering in its place. {_WAYS_ROUND}"
        )
    return data


def _link(index_url: str, name: str) -> str:
    """The address that a page of a package index gives for one file."""
    page = _get(index_url, _MAX_INDEX_BYTES).decode(errors="replace")
    for target in re.findall(r"""href=["']([^"'#]*)""", page):
        if target.rpartition("/")[2] == name:
            url = urljoin(index_url, html.unescape(str(target)))
            if url.startswith(("http://", "https://")):
                return url
    raise UnavailableError(f"{index_url} does not list {name}. {_WAYS_ROUND}")


def _get(url: str, limit_bytes: int) -> bytes:
    """The answer, or its start if it is longer than ``limit_bytes``. Faults that may pass are tried again."""
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory(prefix="perfscope-") as scratch:
            # The caller verifies the content, because the pin of an archive is that of a file inside it.
            files = pooch.Pooch(Path(scratch), "", {"file": None}, {"file": url}, retry_if_failed=RETRIES)
            return Path(files.fetch("file", downloader=_LimitedDownloader(limit_bytes))).read_bytes()
    except requests.HTTPError as error:
        raise _refusal(url, error) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise UnreachableError(
            f"cannot reach {urlsplit(url).netloc}: {_first_cause(error)}. "
            "Check the connection and HTTPS_PROXY, or use --mirror URL or --from DIR."
        ) from error
    except (requests.RequestException, ValueError) as error:
        raise UnavailableError(f"{url}: the download broke off. {_WAYS_ROUND}") from error
    except OSError as error:
        raise UnavailableError(
            f"{url}: cannot save it: {os_reason(error)}. Set TMPDIR to a folder with room."
        ) from error


class _LimitedDownloader:
    """pooch's downloader, which alone would fill the disk with an endless answer and ask thrice for a missing file."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes

    def __call__(self, url: str, output_file: str, files: Any) -> None:
        import pooch
        import requests

        answer = _LimitedBuffer(self._limit_bytes)
        try:
            with suppress(_TooLong):
                pooch.HTTPDownloader(chunk_size=1 << 16, timeout=TIMEOUT_S, headers=_HEADERS)(url, answer, files)
        except requests.HTTPError as error:
            if _status(error) in _PASSING_STATUSES:
                raise
            raise _refusal(url, error) from error
        Path(output_file).write_bytes(answer.getbuffer())


class _TooLong(Exception):
    """Ends a download that has passed its limit."""


class _LimitedBuffer(BytesIO):
    def __init__(self, limit_bytes: int) -> None:
        super().__init__()
        self._limit_bytes = limit_bytes

    def write(self, chunk: Any, /) -> int:
        if self.tell() > self._limit_bytes:
            raise _TooLong
        return super().write(chunk)


def _status(error: "HTTPError") -> int | None:
    return None if error.response is None else error.response.status_code


def _refusal(url: str, error: "HTTPError") -> UnavailableError:
    return UnavailableError(f"{url}: the server answered with status {_status(error)}. {_WAYS_ROUND}")


def _first_cause(error: BaseException) -> str:
    """The operating system's words, from under the HTTP libraries' layers of errors."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return os_reason(error) if isinstance(error, OSError) else "no proper answer"
