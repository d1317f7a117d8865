"""Reads and sends HTTP bodies, within bounds on their size and on a slow client's time."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from codeact.server.lease import Busy
from codeact.server.settings import Settings, Tenant
from codeact_harness.common import format_size

# A client gets its timeout, and one second more for each of these that has passed.
_BYTES_A_SECOND = 256 << 10
_LARGEST_BODIES_OF_A_TENANT = 8


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._max_size = settings.max_body
        self._timeout = settings.client_timeout
        self._held: Counter[Tenant] = Counter()

    @contextlib.contextmanager
    def room_for(self, request: Request, tenant: Tenant) -> Iterator[None]:
        """Meanwhile, its body counts as held. One of unknown length counts as the largest."""
        size = int(request.headers.get("content-length", self._max_size))
        if size > self._max_size:
            raise self._too_large()
        if self._held[tenant] + size > _LARGEST_BODIES_OF_A_TENANT * self._max_size:
            raise Busy("bodies")
        self._held[tenant] += size
        try:
            yield
        finally:
            self._held[tenant] -= size

    async def read(self, request: Request) -> bytearray:
        body = bytearray()
        async for piece in self._pieces(request):
            body += piece
        return body

    async def discard(self, request: Request) -> None:
        """A client that is still sending could miss the refusal, and take it for a failure."""
        with contextlib.suppress(HTTPException, ClientDisconnect, RuntimeError):  # It was read.
            async for _ in self._pieces(request):
                pass

    async def send_json(self, send: Send, body: bytes) -> None:
        """Return when nearly all has left. Raise ClientDisconnect if the client is too slow."""
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        now = asyncio.get_running_loop().time
        began = now()
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                for seconds, start in enumerate(range(0, len(body), _BYTES_A_SECOND)):
                    timeout.reschedule(min(now(), began + seconds) + self._timeout)
                    end = start + _BYTES_A_SECOND
                    piece = {"body": body[start:end], "more_body": end < len(body)}
                    await send({"type": "http.response.body", **piece})
        except TimeoutError:
            raise ClientDisconnect from None

    async def _pieces(self, request: Request) -> AsyncIterator[bytes]:
        deadline = asyncio.get_running_loop().time() + self._timeout
        stream = request.stream()
        size = 0
        while True:
            try:
                async with asyncio.timeout_at(deadline + size / _BYTES_A_SECOND):
                    piece = await anext(stream, None)
            except TimeoutError:
                message = "The request's body came too slowly. Send it again."
                raise HTTPException(408, message, {"Connection": "close"}) from None
            if piece is None:
                return
            size += len(piece)
            if size > self._max_size:
                raise self._too_large()
            yield piece

    def _too_large(self) -> HTTPException:
        return HTTPException(
            413,
            f"The request is larger than the server's max_body ({format_size(self._max_size)}). "
            "Send less, or ask its operator to raise that.",
        )
