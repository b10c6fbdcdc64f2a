"""Finds a model's ``config.json``: in a file, a folder, the built-in few, the Hugging Face cache or on the hub."""

import json
import os
import re
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from perfscope import __version__
from perfscope.collectors.model_configs.built_in import KNOWN_LLMS
from perfscope.core.errors import InputError, UnavailableError, os_reason
from perfscope.core.text import decode_text

MAX_CONFIG_BYTES = 16 << 20
TIMEOUT_S = 20
_HUB = "https://huggingface.co"
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_QUANTISATION_FILE = "hf_quant_config.json"
"""Where NVIDIA's Model Optimizer describes a checkpoint's quantisation, if the config does not."""
_WAY_ROUND = "or give the path of its config.json."


def read_config(model: str, folder: Path) -> dict[str, Any]:
    """A relative path starts at ``folder``. What is on disk wins over a hub id of the same spelling."""
    path = folder / os.path.expanduser(model)  # noqa: PTH111 - pathlib's raises for an unknown user
    if model and os.path.lexists(path):
        return _from_disk(path / "config.json" if path.is_dir() else path)
    if known := {name.lower(): config for name, config in KNOWN_LLMS.items()}.get(model.lower()):
        return dict(known)
    # A mistyped path must not be sent to a server.
    if not _HUB_ID.fullmatch(model) or model.lower().endswith(".json") or (folder / model.partition("/")[0]).is_dir():
        raise InputError(
            f"{model[:200]!r} is not a file or folder. Give a config.json, its folder, a hub id (owner/name) "
            f"or one of {', '.join(KNOWN_LLMS)}."
        )
    cached = _cached(model)
    return _from_disk(cached) if cached else _from_hub(model)


def _from_disk(path: Path) -> dict[str, Any]:
    config = _parsed(_read(path), str(path))
    beside = path.with_name(path.name.removesuffix("config.json") + _QUANTISATION_FILE)
    if "quantization_config" not in config and os.path.isfile(beside):  # noqa: PTH113 - the name may be too long
        config["quantization_config"] = _parsed(_read(beside), str(beside)).get("quantization")
    return config


def _from_hub(model: str) -> dict[str, Any]:
    if (data := _download(model, "config.json")) is None:
        raise InputError(f"{model} is not on disk, and the hub has no config.json for it. Check the name, {_WAY_ROUND}")
    config = _parsed(data, model)
    if "quantization_config" not in config and (beside := _download(model, _QUANTISATION_FILE)):
        config["quantization_config"] = _parsed(beside, f"{model}/{_QUANTISATION_FILE}").get("quantization")
    return config


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {os_reason(error)}. Give the model's config.json.") from error


def _parsed(data: bytes, origin: str) -> dict[str, Any]:
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{origin} is over {MAX_CONFIG_BYTES >> 20} MB. Give the model's config.json, not its weights."
        )
    try:
        config = json.loads(decode_text(data))
    except (ValueError, RecursionError) as error:
        place = f" (line {error.lineno}: {error.msg.lower()})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{origin} is not JSON{place}. Give the model's config.json.") from error
    if not isinstance(config, dict):
        raise InputError(f"{origin} does not hold a JSON object. Give the model's config.json.")
    return config


def _hub_home() -> Path:
    return Path(
        os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    )


def _cached(model: str) -> Path | None:
    repository = Path(os.environ.get("HF_HUB_CACHE") or _hub_home() / "hub", f"models--{model.replace('/', '--')}")
    try:
        path = repository / "snapshots" / (repository / "refs" / "main").read_text("ascii").strip() / "config.json"
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


def _token() -> str:
    try:
        token = (os.environ.get("HF_TOKEN") or (_hub_home() / "token").read_text("ascii")).strip()
    except (OSError, ValueError):
        return ""
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("The Hugging Face token holds spaces or other characters that no token has. Check HF_TOKEN.")
    return token


class _TokenStaysHome(HTTPRedirectHandler):
    """The hub redirects, sometimes to another host, which must not see the token."""

    def redirect_request(self, req: Request, *answer: Any) -> Request | None:
        following = super().redirect_request(req, *answer)
        if following and urlsplit(following.full_url)[:2] != urlsplit(req.full_url)[:2]:
            following.remove_header("Authorization")
        return following


def _download(model: str, name: str) -> bytes | None:
    """``None`` if the hub has no such file."""
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise UnavailableError(
            f"{model} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Unset it, {_WAY_ROUND}"
        )
    endpoint = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")
    if not re.fullmatch(r"https?://[\w.:/%~\[\]-]+", endpoint, re.ASCII):
        raise InputError(f"HF_ENDPOINT is not a plain address such as {_HUB}. Correct or unset it.")
    token = _token()
    headers = {"User-Agent": f"perfscope/{__version__}", **({"Authorization": f"Bearer {token}"} if token else {})}
    try:
        request = Request(f"{endpoint}/{model}/resolve/main/{name}", headers=headers)
        with build_opener(_TokenStaysHome).open(request, timeout=TIMEOUT_S) as response:
            data: bytes = response.read(MAX_CONFIG_BYTES + 1)
    except HTTPError as error:
        error.close()
        if error.code == 404:
            return None
        raise _refusal(model, endpoint, error.code) from error
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        reason = os_reason(cause) if isinstance(cause, OSError) else "no proper answer"
        raise UnavailableError(
            f"Cannot get {model} from {endpoint}: {reason}. Check the connection, {_WAY_ROUND}"
        ) from error
    return data


def _refusal(model: str, endpoint: str, status: int) -> InputError | UnavailableError:
    if status in (401, 403):
        return InputError(
            f"{model} is gated, private or misspelt on {endpoint}. Set HF_TOKEN to a token with access, {_WAY_ROUND}"
        )
    return UnavailableError(f"{endpoint} answered with status {status} for {model}. Try again later, {_WAY_ROUND}")
