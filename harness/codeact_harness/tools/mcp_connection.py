"""A connection to an MCP server, which opens a new session when it has lost one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from codeact_harness.common import logger, printable
from codeact_harness.tools import mcp_listing

# A first start may download the server.
START_TIMEOUT = 120
_READ_TIMEOUT = 300
_MAY_HAVE_RUN = (
    "the connection to its MCP server was lost, so this call may or may not have run. The next "
    "call connects again"
)


class Connection:
    """It has what a tool needs of an MCP session. Use it on one event loop."""

    def __init__(self, mcp: Any, address: Any, headers: Mapping[str, str] | None) -> None:
        self._mcp = mcp
        self._address = address
        self._headers = headers
        self._session: _Session | None = None
        self._sessions: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def client(self) -> Any:
        return await self._current().opened()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """A call is sent again only if it is certain not to have run."""
        with contextlib.suppress(_NotSent):
            return await self._current().call_tool(name, arguments)
        try:
            return await self._current().call_tool(name, arguments)
        except _NotSent:
            raise ConnectionError("its MCP server keeps no session, so it did not run") from None

    async def close(self) -> None:
        self._is_closed = True
        if self._session:
            self._session.end()
        if self._sessions:
            await asyncio.wait(self._sessions)

    def _current(self) -> "_Session":
        if self._is_closed:
            raise ConnectionError("the MCP session has ended")
        if self._session is None or self._session.is_lost:
            if self._session:
                logger.warning("an MCP server's session was lost, so a new one is opened")
            self._session = _Session(self._connect())
            self._sessions.add(self._session.task)
            self._session.task.add_done_callback(self._sessions.discard)
        return self._session

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as stack:
            address = self._address
            if isinstance(address, str):
                import httpx2
                from mcp.client.streamable_http import streamable_http_client

                http = httpx2.AsyncClient(headers=self._headers, timeout=_READ_TIMEOUT)
                await stack.enter_async_context(http)
                address = streamable_http_client(address, http_client=http)
            client = self._mcp.Client(address, middleware=[mcp_listing.mend_listings])
            yield await stack.enter_async_context(client)


class _NotSent(Exception):
    """The server did not get the call, or did not know its session."""


class _Session:
    """A task holds it open, since the SDK must close it on the task that opened it."""

    def __init__(self, connecting: contextlib.AbstractAsyncContextManager[Any]) -> None:
        self.is_lost = False
        self._client: Any = None
        self._failure: BaseException = TimeoutError("it did not answer")
        self._has_started = asyncio.Event()
        self._may_end = asyncio.Event()
        self._calls = 0
        self.task = asyncio.create_task(self._hold(connecting))

    async def opened(self) -> Any:
        try:
            await asyncio.wait_for(self._has_started.wait(), START_TIMEOUT)
        except TimeoutError:
            self.end()
        if self._client is None:
            raise ConnectionError(describe(self._failure))
        return self._client

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        try:
            client = await self.opened()
        except ConnectionError as error:
            raise ConnectionError(f"its MCP server is down, so it did not run ({error})") from None
        if self.is_lost:
            raise _NotSent
        # Nothing can have been sent before the loop has had a turn.
        turned = asyncio.Event()
        asyncio.get_running_loop().call_soon(turned.set)
        self._calls += 1
        try:
            return await client.call_tool(name, arguments)
        except (SessionNotFoundError, ConnectionClosedError) as error:
            self.is_lost = True
            if isinstance(error, SessionNotFoundError) or not turned.is_set():
                raise _NotSent from None
            raise ConnectionError(_MAY_HAVE_RUN) from None
        finally:
            self._calls -= 1
            if self.is_lost and not self._calls:
                self.end()

    def end(self) -> None:
        self.is_lost = True
        self._may_end.set()
        if not self._has_started.is_set():
            self.task.cancel()

    async def _hold(self, connecting: contextlib.AbstractAsyncContextManager[Any]) -> None:
        try:
            async with connecting as self._client:
                self._has_started.set()
                await self._may_end.wait()
        except Exception as error:
            self._failure = error
        finally:
            self.is_lost = True
            self._has_started.set()


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return printable(f"{type(error).__name__}: {error}"[:500])
