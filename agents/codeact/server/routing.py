"""Makes an ASGI application of some routes, with refusals in our own words."""

from collections.abc import Callable, Iterable, Sequence

from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp, Receive, Scope, Send


def application_of(
    routes: Sequence[BaseRoute],
    not_found: Callable[[Request], Response],
    errors: Iterable[type[Exception]],
    show_error: Callable[[Request, Exception], Response],
) -> ASGIApp:
    async def default(scope: Scope, receive: Receive, send: Send) -> None:
        await not_found(Request({**scope, "type": "http"}))(scope, receive, send)

    async def handle(request: Request, error: Exception) -> Response:
        return show_error(request, error)

    router = Router(routes, redirect_slashes=False, default=default)
    handling = ExceptionMiddleware(router, dict.fromkeys(errors, handle))

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = handling  # With one, Starlette raises its refusals, and does not send them.
        await handling(scope, receive, send)

    return application
