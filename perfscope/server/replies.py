"""Every answer is one JSON object, as the command line prints with ``--json``."""

import json
import os
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from perfscope.core.errors import PerfscopeError, UnavailableError
from perfscope.core.home import home_folder
from perfscope.surrogate.store import NoSuchSearchError, StorageError
from perfscope.workflows.searching.search import ConflictError

SCHEMA = 1
_STATUSES = ((NoSuchSearchError, 404), (ConflictError, 409), (StorageError, 503), (UnavailableError, 503))


def json_text(payload: Mapping[str, Any]) -> str:
    warnings = [_without_home(warning) for warning in dict.fromkeys(payload.get("warnings", ()))]
    return json.dumps({"schema": SCHEMA, **payload, "warnings": warnings}, allow_nan=False, separators=(",", ":"))


def reply(payload: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_text(payload) + "\n", status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return reply({"error": _without_home(message)}, status, headers)


def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, PerfscopeError):
        return refusal(next((status for kind, status in _STATUSES if isinstance(error, kind)), 422), str(error))
    if not isinstance(error, HTTPException):
        return refusal(500, "perfscope failed on this request, which is a bug. The server's log has the details.")
    unrouted = f"There is no {request.method} {request.scope['path'][:100]}. /docs lists the routes."
    if allowed := (error.headers or {}).get("Allow"):
        unrouted += f" This path takes {allowed}."
    return refusal(error.status_code, unrouted if error.status_code in (404, 405) else error.detail, error.headers)


def _without_home(message: str) -> str:
    return message.replace(f"{home_folder()}{os.sep}", f"$PERFSCOPE_HOME{os.sep}")
