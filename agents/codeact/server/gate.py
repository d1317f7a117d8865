"""What each request passes first: its token, its tenant's bound on connections, and the log."""

import time
from collections import Counter

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from codeact.server.connections import Listener
from codeact.server.e2b.routes import E2b
from codeact.server.lease import Busy
from codeact.server.logs import log
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.executors import source_digest
from codeact_harness.remote_protocol import GUEST_PATH, QUESTION_PATH, VERSION_HEADER, Version

# Only these are logged. Any other path might hold a token.
_ROUTES = {
    "/run_code": "run_code",
    "/metrics": "metrics",
    GUEST_PATH: "remote",
    QUESTION_PATH: "question",
}
_NO_TOKEN = (
    "The token is missing or wrong. Send the server's (CODEACT_TOKEN) as a bearer, or as the "
    "password in the URL."
)
# For metrics, questions and bodies that are still arriving, beside the sandboxes and the queue.
_SPARE_CONNECTIONS = 16
_CLIENT_LEFT = 499


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """In the form of SandboxFusion's own errors."""
    return JSONResponse({"status": "SandboxError", "message": message}, status, headers)


class Gate:
    def __init__(self, routes: ASGIApp, e2b: E2b, shared: Shared, listener: Listener) -> None:
        self.connections: Counter[Tenant] = Counter()
        """Those that are being served."""
        self._routes = routes
        self._e2b = e2b
        self._shared = shared
        self._listener = listener
        self._version = Version.own(source_digest())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/healthz" and scope["type"] == "http":
            await self._health()(scope, receive, send)
        else:
            await self._pass_and_log(scope, receive, send)
        self._listener.keep_alive(scope.get("client"), scope.get("server"))

    async def _pass_and_log(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        status = _CLIENT_LEFT
        if self._e2b.takes(scope):
            route = "e2b"
            tenant = self._e2b.tenant_of(scope)
        else:
            route = _ROUTES.get(scope["path"], "other")
            tenant = self._shared.tokens.tenant_of(Headers(scope=scope).get("authorization", ""))

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = 101 if message["type"] == "websocket.accept" else message.get("status", status)
            await send(message)

        try:
            if tenant:
                application = self._e2b if route == "e2b" else self._routes
                await self._pass(tenant, application, scope, receive, send_and_note)
            elif route == "e2b":
                await self._e2b.refusal_of_a_stranger(scope)(scope, receive, send_and_note)
            else:
                await _refuse(scope, 401, _NO_TOKEN)(scope, receive, send_and_note)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        finally:
            name = tenant.name if tenant else ""
            self._shared.metrics.requests.labels(name, route, status).inc()
            seconds = round(time.monotonic() - began, 3)
            client = (scope.get("client") or [""])[0]
            log("request", tenant=name, route=route, status=status, seconds=seconds, client=client)

    def _health(self) -> Response:
        if self._shared.is_draining:
            return PlainTextResponse("draining\n", 503)
        return PlainTextResponse("ok\n")

    async def _pass(
        self, tenant: Tenant, application: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        mismatch = self._mismatch(scope)
        if mismatch:
            await _refuse(scope, 426, mismatch)(scope, receive, send)
            return
        busy = self._why_busy(tenant, scope)
        if busy:
            self._shared.note_shed(tenant, busy.obstacle)
            if scope["type"] == "http":
                await self._shared.bodies.discard(Request(scope, receive))
            await _refuse(scope, 504, str(busy))(scope, receive, send)
            return

        scope.setdefault("state", {})["tenant"] = tenant
        self.connections[tenant] += 1
        try:
            with self._listener.serving(scope.get("client"), scope.get("server")):
                await application(scope, receive, send)
        finally:
            self.connections[tenant] -= 1

    def _mismatch(self, scope: Scope) -> str | None:
        if scope["type"] != "websocket":
            return None
        try:
            theirs = Version.parse(Headers(scope=scope).get(VERSION_HEADER, ""))
        except ValueError:
            return f"The header {VERSION_HEADER} is missing or wrong. A proxy must pass it on."
        return self._version.mismatch(theirs)

    def _why_busy(self, tenant: Tenant, scope: Scope) -> Busy | None:
        if self._shared.is_draining and scope["path"] in ("/run_code", GUEST_PATH):
            return Busy("draining")
        most = tenant.max_sandboxes + tenant.max_queue + _SPARE_CONNECTIONS
        return Busy("max_queue") if self.connections[tenant] >= most else None


def _refuse(scope: Scope, status: int, message: str) -> Response:
    if scope["type"] == "websocket":  # The header tells `Remote` that this is no proxy's answer.
        return PlainTextResponse(message, status, {VERSION_HEADER: "refused"})
    return refusal(status, message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
