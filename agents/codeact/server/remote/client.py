"""The WebSocket of one `Remote`."""

import asyncio
import contextlib

from starlette.websockets import WebSocket, WebSocketDisconnect

from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.errors import CodeActError, ConfigError, ProtocolError
from codeact_harness.executors import digest
from codeact_harness.remote_protocol import messages

_GONE = (WebSocketDisconnect, RuntimeError, OSError)


class Client:
    def __init__(self, websocket: WebSocket, timeout: float) -> None:
        self.tenant: Tenant = websocket.state.tenant
        self.heard = asyncio.Event()
        self._websocket = websocket
        self._timeout = timeout

    async def receive(self) -> bytes | messages.FromClient | None:
        """Return None once it is gone."""
        event = await self._websocket.receive()
        if event["type"] != "websocket.receive":
            return None
        self.heard.set()
        if event.get("text") is not None:
            return messages.from_client(event["text"])
        return bytes(event["bytes"])

    async def receive_soon(self) -> bytes | messages.FromClient | None:
        try:
            async with asyncio.timeout(self._timeout):
                return await self.receive()
        except TimeoutError:
            raise ProtocolError(f"nothing for {self._timeout:g} s") from None

    async def send(self, message: bytes | messages.Message) -> None:
        """If it is gone, `receive` says so."""
        try:
            if isinstance(message, bytes):
                await self._websocket.send_bytes(message)
            else:
                await self._websocket.send_text(message.model_dump_json())
        except _GONE:
            return

    async def send_last(self, message: messages.Message) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self.send(message)

    async def close(self) -> None:
        with contextlib.suppress(*_GONE):
            async with asyncio.timeout(self._timeout):
                await self._websocket.close()


def offer_for(tenant: Tenant, shared: Shared) -> messages.Offer:
    executor = shared.executor
    return messages.Offer(
        executor=executor.name,
        image=digest({repr(executor): shared.image.encode()}),
        linux=executor.capabilities.linux,
        checkpoints=executor.capabilities.checkpoints,
        ceiling=messages.Limits.of(tenant.ceiling),
        heartbeat=shared.settings.heartbeat,
    )


def as_refusal(error: CodeActError | ProtocolError) -> messages.Refused:
    if isinstance(error, ProtocolError):
        return messages.Refused(message=f"The server refused a client that sent {error}.")
    return messages.Refused(message=str(error), is_about_policy=isinstance(error, ConfigError))
