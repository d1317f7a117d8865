"""An MCP server's tools as ours."""

import asyncio
import atexit
import concurrent.futures
import functools
import json
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from codeact_harness.common import on_loop, running_loop, shared_loop
from codeact_harness.common.forks import never_finalize
from codeact_harness.errors import ConfigError, require
from codeact_harness.tools import mcp_listing
from codeact_harness.tools.foreign import Parts
from codeact_harness.tools.mcp_connection import START_TIMEOUT, Connection, describe
from codeact_harness.tools.mcp_results import value_of
from codeact_harness.tools.schemas import python_name, schema_function

Tool = TypeVar("Tool")

_STOP_TIMEOUT = 10
_LISTING = "__codeact_listing__"


@dataclass(frozen=True)
class Server:
    name: str = ""
    instructions: str = ""


@dataclass(frozen=True)
class Listing:
    """What a server says of a tool, beside its description."""

    server: Server | None = None
    name: str = ""
    title: str = ""
    annotations: Mapping[str, Any] = field(default_factory=dict)
    input_schema: Mapping[str, Any] | None = None
    output_schema: Mapping[str, Any] | None = None
    arguments: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    """Each one's schema as it was listed, and as it is checked."""

    @property
    def is_wrapped(self) -> bool:
        """Servers wrap a result that is not an object."""
        return list((self.output_schema or {}).get("properties") or ()) == ["result"]


_UNLISTED = Listing()


def listing_of(function: object) -> Listing:
    found = getattr(function, _LISTING, None)
    return found if isinstance(found, Listing) else _UNLISTED


def from_mcp_tool(session: Any, tool: Any) -> Parts:
    if not hasattr(session, "call_tool") or not hasattr(tool, "input_schema"):
        raise ConfigError("from_mcp_tool takes an open MCP session and a tool that it has listed.")
    home = None if isinstance(session, _OwnSession) else running_loop()
    process = os.getpid()

    async def call(arguments: dict[str, Any]) -> Any:
        if home and os.getpid() != process:
            raise ConnectionError(
                "the MCP session belongs to another process. Open one here, or use "
                "Tool.from_mcp_server"
            )
        if home and home.is_closed():
            raise ConnectionError("the MCP session has ended")
        json.dumps(arguments, allow_nan=False)  # the client would send null in place of a NaN
        reply: Awaitable[Any] = session.call_tool(tool.name, arguments)
        if home and home is not running_loop():
            reply = asyncio.wrap_future(on_loop(reply, home))
        return value_of(await reply, is_wrapped=listing.is_wrapped)

    function, args = schema_function(tool.input_schema, call, is_foreign=True)
    listing = _listing(session, tool, args)
    setattr(function, _LISTING, listing)
    return function, python_name(tool.name), tool.description or "", args, None, None


def _listing(session: Any, tool: Any, args: Mapping[str, Any]) -> Listing:
    name = getattr(getattr(session, "server_info", None), "name", None) or ""
    server = Server(name, (getattr(session, "instructions", None) or "").strip())
    hints = getattr(tool, "annotations", None)
    hints = hints.model_dump(by_alias=True, exclude_none=True) if hints else {}
    title = getattr(tool, "title", None) or hints.get("title", "")
    listed = tool.input_schema.get("properties") or {}
    arguments = {name: (listed[name], args[name]) for name in args if name in listed}
    schemas = tool.input_schema, tool.output_schema
    return Listing(server, tool.name, title, hints, *schemas, arguments)


class _OwnSession:
    """It is on a loop of its own, so that sync and async agents and tools alike can wait for it.

    A process that has forked opens another on first use.
    """

    server_info: Any = None
    instructions: str | None = None

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection = connect()
        self._is_closed = False
        self._process = os.getpid()

    @property
    def connection(self) -> Connection:
        """Use it on that loop."""
        if self._process != os.getpid():
            never_finalize(self._connection)
            self._process = os.getpid()
            self._connection = self._connect()
        return self._connection

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        async def call() -> Any:
            if self._is_closed:
                raise ConnectionError("the MCP session has ended")
            return await self.connection.call_tool(name, arguments)

        return await asyncio.wrap_future(on_loop(call(), shared_loop("mcp")))

    def close(self) -> None:
        async def close() -> None:
            await self.connection.close()

        self._is_closed = True
        if self._process == os.getpid():
            concurrent.futures.wait([on_loop(close(), shared_loop("mcp"))], _STOP_TIMEOUT)


class McpTools(list[Tool]):
    """A server's tools. The connection lasts until `close()`, or the end of the program."""

    def __init__(
        self,
        server: str | Sequence[str],
        env: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        make: Callable[[Any, Any, str], Tool],
    ) -> None:
        mcp = require("mcp", extra="mcp")
        address, shown = _address(mcp, server, env, headers, cwd)
        self._session = _OwnSession(functools.partial(Connection, mcp, address, headers))
        atexit.register(self.close)
        listing = on_loop(self._list(mcp, make), shared_loop("mcp"))
        try:
            super().__init__(listing.result(START_TIMEOUT))
        except Exception as error:
            cause = describe(error) if listing.done() else "it did not answer"
            listing.cancel()
            self.close()
            cause = cause.removeprefix("ConnectionError: ")
            raise ConfigError(
                f"The MCP server {shown} gave no tools ({cause}). "
                "Check that the command or the URL works by itself."
            ) from None

    def close(self) -> None:
        atexit.unregister(self.close)
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _list(self, mcp: Any, make: Callable[[Any, Any, str], Tool]) -> list[Tool]:
        session = self._session
        client = await session.connection.client()
        found = await mcp_listing.list_tools(mcp, client)
        names = mcp_listing.python_names([tool.name for tool in found])
        session.server_info = client.server_info
        session.instructions = client.instructions
        return [make(session, tool, name) for tool, name in zip(found, names, strict=True)]


def _address(
    mcp: Any,
    server: str | Sequence[str],
    env: Mapping[str, str] | None,
    headers: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> tuple[Any, str]:
    """Return what to connect to, and a name for it that leaves out any key in its arguments."""
    if isinstance(server, str) and server.strip().lower().startswith(("http://", "https://")):
        if env or cwd:
            what = "env" if env else "cwd"
            raise ConfigError(f"{what} is for a server that is a command. For a URL, use headers.")
        return server.strip(), server.partition("?")[0].rpartition("@")[2]
    if headers:
        raise ConfigError("headers are for a server with a URL. For a command, use env.")
    try:
        program, *arguments = shlex.split(server) if isinstance(server, str) else map(str, server)
    except (ValueError, TypeError):
        raise ConfigError(
            'Give an MCP server as a URL, or as a command such as "python server.py".'
        ) from None
    program = os.path.expanduser(program)
    folder = cwd and os.path.expanduser(cwd)
    return mcp.StdioServerParameters(command=program, args=arguments, env=env, cwd=folder), program
