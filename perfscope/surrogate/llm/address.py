"""Where an endpoint is and what unlocks it, with the secrets kept apart from all that is shown or stored."""

import base64
import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from perfscope.core.errors import InputError

KEY_VARIABLES = ("PERFSCOPE_LLM_KEY", "OPENAI_API_KEY")
"""The first is for whichever endpoint is named, and the second for OpenAI's alone."""
NO_KEY = "none"
"""Stands in where there is no key, since the openai package would otherwise read $OPENAI_API_KEY itself."""
_OPENAI_HOST = "api.openai.com"


@dataclass(frozen=True)
class EndpointAddress:
    url: str
    """Without a user, a password or a query."""
    on_this_machine: bool
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    withheld: tuple[str, ...]
    """Headers that the openai package would take from the environment, and that are meant for another endpoint."""
    query: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def scrubbed(self, text: str) -> str:
        """A server's words, which may repeat what it was sent."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def address_of(url: str) -> EndpointAddress:
    try:
        parts = urlsplit(url.strip())
        _ = parts.port
        host = parts.netloc.rpartition("@")[2]
        # A slash in a password ends the host early, and would put the rest of it in the path.
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.path + parts.fragment:
            raise ValueError
        if not (host + parts.path).isprintable() or " " in host:
            raise ValueError
    except ValueError:
        raise InputError("The LLM's URL is not an HTTP address. Give one like http://127.0.0.1:8080/v1.") from None
    is_openai = _is_openai(parts)
    key, query = _key(KEY_VARIABLES if is_openai else KEY_VARIABLES[:1]), dict(parse_qsl(parts.query))
    # Spelt out, or the openai package would send one from $OPENAI_CUSTOM_HEADERS in its place.
    headers = {"Authorization": f"Bearer {key or NO_KEY}"}
    secrets = [key, *(value for value in query.values() if len(value) > 3)]
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        encoded = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
        headers["Authorization"] = f"Basic {encoded}"
        secrets += [encoded, password or user]
    own_credentials = parts.username or parts.password or os.environ.get(KEY_VARIABLES[0], "").strip()
    forms = {form for secret in secrets if secret for form in (secret, quote(secret, safe="", errors="replace"))}
    path = parts.path.rstrip("/").removesuffix("/chat/completions") if parts.path.strip("/") else "/v1"
    return EndpointAddress(
        f"{parts.scheme}://{host}{path}",
        _is_loopback(parts.hostname),
        key,
        headers,
        _ambient_headers() if own_credentials or not is_openai else (),
        query,
        tuple(sorted(forms, key=len, reverse=True)),
    )


def _ambient_headers() -> tuple[str, ...]:
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    needed = ("authorization", "accept", "content-type")
    return "OpenAI-Organization", "OpenAI-Project", *(name for name in names if name.lower() not in needed)


def _is_openai(url: SplitResult) -> bool:
    """Whether this is OpenAI's API, or a regional one such as eu.api.openai.com, over an encrypted connection."""
    return url.scheme == "https" and f".{url.hostname}".endswith(f".{_OPENAI_HOST}")


def _key(variables: tuple[str, ...]) -> str:
    for name in variables:
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{name} holds a line break or a character that no key has. Set it again.")
            return key
    return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
