"""E2B's three forms of error, Connect's frames, and replies that are streamed."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

import pydantic
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from codeact.server.json_input import read_fields
from codeact.server.lease import Busy
from codeact.server.shared import Shared
from codeact_harness.errors import CodeActError, ConfigError, SandboxClosedError

Model = TypeVar("Model", bound=pydantic.BaseModel)
Emit = Callable[[bytes], Awaitable[None]]

CONNECT_STREAM = "application/connect+json"
RPC_PATHS = ("/process.Process/", "/filesystem.Filesystem/")
_HEAD_SIZE = 5
_END_OF_STREAM = 2
_CONNECT_CODES = {
    400: "invalid_argument",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    413: "invalid_argument",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    504: "deadline_exceeded",
}


class Fields(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class AsJson(JSONResponse):
    def render(self, content: object) -> bytes:
        """In ASCII, since a client's text may have half a character."""
        return json.dumps(content).encode()


def unsupported(what: str, remedy: str = "") -> HTTPException:
    return HTTPException(501, f"codeact's server does not support {what}. {remedy}".strip())


def not_running() -> HTTPException:
    """The SDKs look for this status and these words."""
    return HTTPException(502, "The sandbox was not found")


def as_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, SandboxClosedError):
        return not_running()
    if isinstance(error, Busy):
        return HTTPException(429 if error.obstacle.startswith("max_") else 503, str(error))
    return HTTPException(400 if isinstance(error, ConfigError) else 500, str(error))


def error_reply(request: Request, error: Exception) -> Response:
    problem = as_http_error(error)
    status = problem.status_code
    if not request.scope["path"].startswith(RPC_PATHS):
        return AsJson({"code": status, "message": problem.detail}, status, problem.headers)
    if request.headers.get("content-type") == CONNECT_STREAM:
        return Response(last_frame(problem), media_type=CONNECT_STREAM)
    return AsJson(_connect_error(problem), status)


def _connect_error(error: HTTPException) -> dict[str, str]:
    return {"code": _CONNECT_CODES.get(error.status_code, "internal"), "message": error.detail}


def frame(message: object, flags: int = 0) -> bytes:
    data = json.dumps(message).encode()
    return bytes([flags]) + len(data).to_bytes(4, "big") + data


def last_frame(error: HTTPException | None = None) -> bytes:
    return frame({"error": _connect_error(error)} if error else {}, _END_OF_STREAM)


def take_frames(buffer: bytearray, max_size: int) -> Iterator[bytearray]:
    """Remove each whole one from its start."""
    while len(buffer) >= _HEAD_SIZE:
        size = int.from_bytes(buffer[1:_HEAD_SIZE], "big")
        if buffer[0] or size > max_size:
            raise ConfigError("A message is compressed, or too large. Send smaller ones.")
        if len(buffer) < _HEAD_SIZE + size:
            return
        message = buffer[_HEAD_SIZE : _HEAD_SIZE + size]
        del buffer[: _HEAD_SIZE + size]
        yield message


@contextlib.asynccontextmanager
async def holding(request: Request, shared: Shared, model: type[Model]) -> AsyncIterator[Model]:
    """The request's one message. Meanwhile, its size counts against its tenant."""
    async with shared.bodies.holding(request, request.state.tenant) as body:
        yield read_fields(body, model)


async def read(request: Request, shared: Shared, model: type[Model], max_size: int) -> Model:
    """For a message that is kept, and so must be small."""
    body = bytearray()
    async for piece in shared.bodies.pieces(request, max_size, "a request of this kind may be"):
        body += piece
    if request.headers.get("content-type") == CONNECT_STREAM:
        body = next(take_frames(body, max_size), bytearray(b"no frame"))
    return read_fields(body or b"{}", model)


class Streamed(Response):
    """Its head goes with the first piece, so `produce` can still refuse until then.

    `produce` is cancelled if the client leaves. The request's body must have been read.
    """

    def __init__(
        self,
        produce: Callable[[Emit], Awaitable[None]],
        media_type: str,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._produce = produce
        self._on_end = on_end
        self._headers_to_send = [(b"content-type", media_type.encode())]
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def emit(piece: bytes, more: bool = True) -> None:
            if not self._has_begun:
                self._has_begun = True
                head = {"status": 200, "headers": self._headers_to_send}
                await send({"type": "http.response.start", **head})
            await send({"type": "http.response.body", "body": piece, "more_body": more})

        async def await_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        producing = asyncio.ensure_future(self._produce(emit))
        leaving = asyncio.create_task(await_disconnect())
        leaving.add_done_callback(lambda _: producing.cancel())
        try:
            await producing
        except asyncio.CancelledError:
            if leaving.done():
                raise ClientDisconnect from None
            raise
        except (HTTPException, CodeActError):
            if self._has_begun:  # A reply that breaks off cannot pass for a whole one.
                raise ClientDisconnect from None
            raise
        finally:
            leaving.cancel()
            self._on_end()
        await emit(b"", more=False)
