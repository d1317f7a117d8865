"""Reads and sends HTTP bodies, within bounds on their size and on a slow client's time."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from codeact.server.json_pieces import json_pieces
from codeact.server.lease import Busy
from codeact.server.settings import Settings, Tenant
from codeact_harness.common import format_size

# A client gets its timeout, and one second more for each of these that has passed.
_BYTES_A_SECOND = 256 << 10
_LARGEST_BODIES_OF_A_TENANT = 8
_TIME_TO_MAKE_A_PIECE = 60
_MAX_BODY = "the server's max_body"


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._max_size = settings.max_body
        self._timeout = settings.client_timeout
        self._held: Counter[Tenant] = Counter()

    @contextlib.asynccontextmanager
    async def holding(self, request: Request, tenant: Tenant) -> AsyncIterator[bytearray]:
        """Read its body. Meanwhile, that counts towards what the tenant may have in memory."""
        held = int(request.headers.get("content-length", 0))
        if held > self._max_size:
            raise _too_large(self._max_size, _MAX_BODY)
        body = bytearray()
        self._held[tenant] += held
        try:
            self._check_room(tenant)
            async for piece in self.pieces(request, self._max_size, _MAX_BODY):
                body += piece
                if len(body) > held:  # Its length was not announced.
                    self._held[tenant] += len(body) - held
                    held = len(body)
                    self._check_room(tenant)
            yield body
        finally:
            self._held[tenant] -= held

    async def discard(self, request: Request) -> None:
        """A client that is still sending could miss the refusal, and take it for a failure."""
        with contextlib.suppress(HTTPException, ClientDisconnect, RuntimeError):  # It was read.
            async for _ in self.pieces(request, self._max_size, _MAX_BODY):
                pass

    async def send_json(self, send: Send, value: object) -> None:
        """Return when nearly all has left. Raise ClientDisconnect if the client is too slow."""
        pieces = json_pieces(value)
        first, is_whole = next(pieces)
        headers = [(b"content-type", b"application/json")]
        if is_whole:
            headers.append((b"content-length", b"%d" % len(first)))
        now = asyncio.get_running_loop().time
        due = now()
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                for piece, is_last in itertools.chain([(first, is_whole)], pieces):
                    body = {"body": piece, "more_body": not is_last}
                    await send({"type": "http.response.body", **body})
                    due += len(piece) / _BYTES_A_SECOND
                    timeout.reschedule(min(now(), due) + self._timeout)
                    await asyncio.sleep(0)
        except TimeoutError:
            raise ClientDisconnect from None

    def _check_room(self, tenant: Tenant) -> None:
        if self._held[tenant] > _LARGEST_BODIES_OF_A_TENANT * self._max_size:
            raise Busy("bodies")

    async def pieces(
        self, request: Request, max_size: int, limit: str, *, is_patient: bool = False
    ) -> AsyncIterator[bytes]:
        """`limit` names `max_size`. With `is_patient`, the client may make its body as it sends."""
        timeout = max(self._timeout, _TIME_TO_MAKE_A_PIECE) if is_patient else self._timeout
        now = asyncio.get_running_loop().time
        deadline = now() + timeout
        stream = request.stream()
        size = 0
        while True:
            try:
                due = now() + timeout if is_patient else deadline + size / _BYTES_A_SECOND
                async with asyncio.timeout_at(due):
                    piece = await anext(stream, None)
            except TimeoutError:  # That may be the server's own slowness, so it is no 408.
                message = "The request's body came too slowly. Send it again."
                raise HTTPException(504, message, {"Connection": "close"}) from None
            if piece is None:
                return
            size += len(piece)
            if size > max_size:
                raise _too_large(max_size, limit)
            yield piece


def _too_large(size: int, limit: str) -> HTTPException:
    return HTTPException(
        413, f"The request is larger than {limit} ({format_size(size)}). Send less."
    )
