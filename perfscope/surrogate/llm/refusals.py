"""What an endpoint's HTTP errors mean."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from perfscope.surrogate.llm.address import KEY_VARIABLES, EndpointAddress

_TOO_LONG = re.compile(r"context.(?:length|size|window)|too (?:long|large)|too many tokens", re.IGNORECASE)


def complaint_of(body: object) -> str:
    """The server's own words, without the copy of the request that some send back."""
    if isinstance(body, Mapping):
        names = ("error", "detail", "message", "msg", "param", "loc", "code")
        return " ".join(
            complaint_of(body[name]) for name in names if body.get(name) and not isinstance(body[name], int)
        )
    return " ".join(map(complaint_of, body)) if isinstance(body, list) else str(body or "")


def is_too_long(status: int, complaint: str) -> bool:
    return status == 413 or (status != 429 and _TOO_LONG.search(complaint) is not None)


def is_passing(status: int, complaint: str) -> bool:
    """Whether the same request may succeed later."""
    return (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in complaint


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait."""
    for name, scale in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * scale):
                return max(seconds, 0.0)
    with suppress(KeyError, ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
    return None


def explained(status: int, complaint: str, address: EndpointAddress) -> str:
    if status in (401, 403):
        # Without the server's words, which often quote a part of the key.
        return f"refused access (HTTP {status}). Set {KEY_VARIABLES[0]} to a key that it accepts."
    if 300 <= status < 400:
        return f"redirects elsewhere (HTTP {status}), and source goes only where you say. Give the final URL."
    words = "".join(filter(str.isprintable, " ".join(address.scrubbed(complaint).split())))[:160]
    advice = "Check the model's name, and that the URL ends as the API does (/v1)." if status == 404 else "See its log."
    return f"answered HTTP {status}{f' ({words})' if words else ''}. {advice}"
