"""The routes that take a tenant's token, but for E2B's."""

import functools

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp

from codeact.server import metrics
from codeact.server.gate import refusal
from codeact.server.remote.hosting import host_guest
from codeact.server.remote.questions import answer_question
from codeact.server.routing import application_of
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
    return application_of(routes, _not_found, [HTTPException], _show_error)


def _not_found(_: Request) -> Response:
    return refusal(
        404,
        "There is no such route. This server has POST /run_code, E2B's routes, /metrics and "
        "/healthz. A proxy must pass WebSockets on, and take its own prefix off the path.",
    )


def _show_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail, dict(error.headers or {}))
