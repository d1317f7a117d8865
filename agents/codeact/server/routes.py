"""The routes that need a token."""

import functools

from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from codeact.server import metrics
from codeact.server.gate import refusal
from codeact.server.remote.hosting import host_guest
from codeact.server.remote.questions import answer_question
from codeact.server.run_code.route import RunCode
from codeact.server.shared import Shared
from codeact_harness.remote_protocol import GUEST_PATH, QUESTION_PATH


def make_routes(shared: Shared) -> ASGIApp:
    async def show_metrics(request: Request) -> Response:
        text = shared.metrics.as_text(request.state.tenant)
        return Response(text, media_type=metrics.CONTENT_TYPE)

    routes = [
        Route("/run_code", RunCode(shared), methods=["POST"]),
        Route("/metrics", show_metrics),
        WebSocketRoute(GUEST_PATH, functools.partial(host_guest, shared=shared)),
        WebSocketRoute(QUESTION_PATH, functools.partial(answer_question, shared=shared)),
    ]
    router = Router(routes, redirect_slashes=False, default=_not_found)
    handling = ExceptionMiddleware(router, {HTTPException: _show_error})

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = handling  # With one, Starlette raises its own refusals, and we word them.
        await handling(scope, receive, send)

    return application


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    message = (
        "There is no such route. This server has POST /run_code, /metrics and /healthz. A proxy "
        "must pass WebSockets on, and take its own prefix off the path."
    )
    await refusal(404, message)(scope, receive, send)


async def _show_error(_: object, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail, dict(error.headers or {}))
