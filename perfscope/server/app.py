"""The HTTP server: the API under ``/v1``, its description, and the dashboard if there is one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any
from weakref import WeakValueDictionary

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from perfscope import __version__
from perfscope.core.errors import PerfscopeError
from perfscope.server import openapi
from perfscope.server.access import Access
from perfscope.server.guard import Guard
from perfscope.server.limits import parse, parse_query, read_body, refuse_query
from perfscope.server.replies import explain, reply
from perfscope.server.routes import Api, Route
from perfscope.surrogate.forecaster import CandidateForecaster

SLOW_THREADS = 4
QUICK_THREADS = 8
_OURS = ("v1", "docs", "openapi.json")


def create_app(
    access: Access | None = None,
    *,
    forecasters: Sequence[CandidateForecaster] = (),
    wsgi: Callable[..., Any] | None = None,
    run_python: bool = False,
) -> FastAPI:
    """``forecasters`` join every ranking and search. ``wsgi`` gets every path that is not the API's."""
    access = access or Access()
    app = FastAPIOffline(
        title="perfscope",
        version=__version__,
        description=openapi.DESCRIPTION,
        openapi_url="/v1/openapi.json",
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers=dict.fromkeys((HTTPException, Exception), explain),
    )
    routes, workers = Api(forecasters, run_python=run_python).routes(), _Workers()
    for route in routes:
        app.add_api_route(
            route.path,
            workers.endpoint(route),
            methods=[route.method],
            name=route.handler.__name__,
            operation_id=route.handler.__name__,
            status_code=route.status,
            openapi_extra=openapi.operation(route),
        )
    description = app.openapi() | {"components": openapi.components(routes)}
    description["security"] = [{"token": []}] if access.token else []
    app.openapi = lambda: description  # type: ignore[method-assign]
    app.add_route("/openapi.json", lambda _: JSONResponse(description))
    if wsgi:
        app.add_middleware(_Elsewhere, other=WSGIMiddleware(wsgi))  # type: ignore[arg-type]
    else:
        app.add_route("/", lambda _: RedirectResponse("/docs"))
    app.add_middleware(Guard, access=access)
    return app


class _Workers:
    """Parses, works and encodes in threads, so that the event loop only moves bytes."""

    def __init__(self) -> None:
        self._slow, self._quick = ThreadPoolExecutor(SLOW_THREADS), ThreadPoolExecutor(QUICK_THREADS)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def endpoint(self, route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            body, id = await read_body(request), request.path_params.get("id")
            # Slow requests for one search wait here, not in threads that other searches could use.
            async with self._turns.setdefault(id, asyncio.Lock()) if id and route.slow else nullcontext():
                threads = self._slow if route.slow else self._quick
                return await asyncio.wrap_future(threads.submit(_respond, route, request, body))

        return answer


def _respond(route: Route, request: Request, body: bytes) -> Response:
    arguments = list(request.path_params.values())
    try:
        if route.method == "POST":
            refuse_query(request)
        if route.body:
            arguments.append(parse_query(request, route.body) if route.method == "GET" else parse(body, route.body))
        return reply(route.handler(*arguments), route.status)
    except (PerfscopeError, HTTPException) as error:
        # Raised through the future, it would keep the parsed body in a cycle until the next collection.
        return explain(request, error)


class _Elsewhere:
    """A mount at ``/`` would also answer mistyped API routes, with a page."""

    def __init__(self, app: ASGIApp, other: ASGIApp) -> None:
        self._app, self._other = app, other

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["type"] != "http" or scope["path"].removeprefix("/").partition("/")[0] in _OURS
        await (self._app if is_ours else self._other)(scope, receive, send)
