"""Tells E2B's requests from the server's others, and puts its routes together."""

import base64
import contextlib
import functools

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from codeact.server.e2b import code, wire
from codeact.server.e2b.api import Api
from codeact.server.e2b.commands import Commands
from codeact.server.e2b.files import Files
from codeact.server.e2b.sandboxes import Sandboxes
from codeact.server.routing import application_of
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.errors import CodeActError

_SANDBOX_PATHS = ("/execute", "/files", "/health")
_API_PATHS = ("/sandboxes", "/v2/sandboxes", "/snapshots")
# Of the code interpreter, and of all the rest.
_OWN_PORTS = ("49999", "49983")
_USERS = ("", "user")


class E2b:
    """An ASGI application, for the requests that `takes` says are its own."""

    def __init__(self, sandboxes: Sandboxes, shared: Shared) -> None:
        self._sandboxes = sandboxes
        self._tokens = shared.tokens
        errors = (HTTPException, CodeActError)
        self._api = application_of(Api(sandboxes, shared).routes(), _refuse, errors, _show_error)
        in_sandbox = [
            Route("/health", _health),
            Route("/execute", functools.partial(code.execute, shared=shared), methods=["POST"]),
            *Commands(shared).routes(),
            *Files(shared).routes(),
        ]
        self._in_sandbox = application_of(in_sandbox, _refuse, errors, _show_error)

    def takes(self, scope: Scope) -> bool:
        if scope["type"] != "http":
            return False
        is_api = "x-api-key" in Headers(scope=scope) or scope["path"].startswith(_API_PATHS)
        return is_api or _is_for_a_sandbox(scope)

    def tenant_of(self, scope: Scope) -> Tenant | None:
        """A sandbox's access token opens that sandbox, and nothing else."""
        headers = Headers(scope=scope)
        if not _is_for_a_sandbox(scope):
            key = headers.get("x-api-key")
            if key is None:
                return self._tokens.tenant_of(headers.get("authorization", ""))
            # Some releases of the SDKs take only a key that begins so.
            return self._tokens.owner_of(key) or self._tokens.owner_of(key.removeprefix("e2b_"))
        token = headers.get("x-access-token", "")
        hosted = self._sandboxes.find_by_access_token(token, headers.get("e2b-sandbox-id"))
        scope.setdefault("state", {})["hosted"] = hosted
        return hosted.tenant if hosted else None

    def refusal_of_a_stranger(self, scope: Scope) -> Response:
        """A sandbox that is gone and one that is another's get the same answer."""
        request = Request(scope)
        if scope["path"].startswith("/contexts"):  # The SDK sends these with no token.
            return wire.error_reply(request, code.refuse_contexts())
        if "signature" in request.query_params:
            remedy = "Use files.read and files.write."
            return wire.error_reply(request, wire.unsupported("signed URLs", remedy))
        if _is_for_a_sandbox(scope):
            return wire.error_reply(request, wire.not_running())
        message = "The key is missing or wrong. Set E2B_API_KEY to the server's token."
        return wire.error_reply(request, HTTPException(401, message))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_for_a_sandbox(scope):
            await self._api(scope, receive, send)
            return
        request = Request(scope)
        problem = _why_not_served(request)
        application = wire.error_reply(request, problem) if problem else self._in_sandbox
        await application(scope, receive, send)


def _is_for_a_sandbox(scope: Scope) -> bool:
    path: str = scope["path"]
    is_its_path = path in _SANDBOX_PATHS or path.startswith(("/contexts", *wire.RPC_PATHS))
    headers = Headers(scope=scope)
    # Some SDKs name the sandbox in a call of the API too, which has the key.
    return is_its_path or ("e2b-sandbox-id" in headers and "x-api-key" not in headers)


def _why_not_served(request: Request) -> Exception | None:
    if request.headers.get("e2b-sandbox-port", _OWN_PORTS[0]) not in _OWN_PORTS:
        return wire.unsupported("inbound ports", "Reach a server from inside, with a command.")
    if request.scope["path"].startswith("/contexts"):
        return code.refuse_contexts()
    if _user_of(request) not in _USERS:
        return wire.unsupported("root, or any user but the default", "Leave out `user`.")
    return None


def _user_of(request: Request) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(value).decode(errors="replace").partition(":")[0]
    return request.query_params.get("username", "")


async def _health(request: Request) -> Response:
    await request.state.hosted.stay()
    return Response(status_code=204)


def _refuse(request: Request) -> Response:
    """With a 404, an SDK would report only that something is not there."""
    what = f"E2B's {request.method} {request.scope['path']!a:.100}"
    return wire.error_reply(request, wire.unsupported(what, "Its docs list what works."))


def _show_error(request: Request, error: Exception) -> Response:
    is_unknown_method = isinstance(error, HTTPException) and error.status_code == 405
    return _refuse(request) if is_unknown_method else wire.error_reply(request, error)
