"""The checks that every request passes before the API or the dashboard sees it."""

import hmac
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perfscope.server.access import Access
from perfscope.server.limits import MAX_BODY_BYTES, TOO_BIG
from perfscope.server.replies import refusal

_HEADERS = {"x-content-type-options": "nosniff", "x-frame-options": "SAMEORIGIN", "referrer-policy": "same-origin"}
_UPLOAD = "/upload"
"""The dashboard streams this to disk, under a limit of its own."""


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http":
            await (self._turned_away(Request(scope)) or self._app)(scope, receive, send_with_headers)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _turned_away(self, request: Request) -> Response | None:
        if not self._access.answers_to(host := request.headers.get("host", "")):
            return refusal(
                400, f"This server does not answer to {host[:80]!r}. Use 127.0.0.1, or start it with --allow-host."
            )
        if _from_another_site(request):
            return refusal(403, "A page of another site sent this request. Use the dashboard, or call from a program.")
        token = self._access.token
        return (_sign_in(request, token) if token else None) or _too_big(request)


def _from_another_site(request: Request) -> bool:
    """Browsers say where a request comes from, and a page cannot change that. Following a link is allowed."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()


def _sign_in(request: Request, token: str) -> Response | None:
    """``None`` for a request that has the token. A browser trades one in its address for a cookie."""
    proof = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()
    # Cookies are shared among ports, so each server needs its own name.
    cookie = f"perfscope-{(request.scope.get('server') or ('', 0))[1]}"
    if request.method == "GET" and _same(request.query_params.get("token", ""), token):
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        path = "/" + quote(request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        response.set_cookie(cookie, proof, httponly=True, samesite="lax", secure=request.scope["scheme"] == "https")
        return response
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if (scheme.lower() == "bearer" and _same(given.strip(), token)) or _same(request.cookies.get(cookie, ""), proof):
        return None
    message = "This server needs its token. Send Authorization: Bearer TOKEN, or in a browser open /?token=TOKEN once."
    return refusal(401, message, {"www-authenticate": "Bearer"})


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _too_big(request: Request) -> Response | None:
    path = request.scope["path"]
    if "transfer-encoding" in request.headers and not path.startswith("/v1/"):
        return refusal(411, "Only /v1 takes a chunked body. Send Content-Length.")
    if path != _UPLOAD and int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return refusal(413, TOO_BIG)
    return None
