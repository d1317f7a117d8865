"""A real MCP server: over stdio, or over HTTP on a loopback port that it prints."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("test", log_level="ERROR")


READS = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READS)
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="who-am-i", annotations=READS)
def who_am_i() -> dict[str, object]:
    return {"pid": os.getpid(), "secret": os.environ.get("TEST_SECRET")}


@server.tool()
async def stall() -> str:
    await asyncio.sleep(30)


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


dropped = []


def drop(table: str) -> list[str]:
    """Drop a table, and list all that have been."""
    dropped.append(table)
    return dropped


if __name__ == "__main__":
    if sys.argv[1:] == ["destructive"]:
        server.tool()(drop)  # with no annotations, it counts as destructive
    if sys.argv[1:] == ["http"]:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run(
            [listener]
        )
    else:
        server.run()
