"""One sandbox as an MCP server. No tool takes a policy, so no client can widen it."""

import base64
import binascii
import contextlib
from collections.abc import Iterator
from typing import Literal
from urllib.parse import quote

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.request_state import RequestStateSecurity

from codeact.integrations.function import observation
from codeact.integrations.mcp_server.approvals import Steps
from codeact.integrations.mcp_server.description import describe
from codeact.integrations.programs import capped
from codeact.prompting.code_prompt import sandbox_summary
from codeact.prompting.images import real_images
from codeact.prompting.observations import MAX_OBSERVATION, Observer
from codeact.prompting.prompts import sections
from codeact.prompting.tool_prompts import MAX_STUBS
from codeact_harness.common import format_size, off_loop, printable
from codeact_harness.errors import CodeActError
from codeact_harness.policy import guest_path
from codeact_harness.results import MAGIC
from codeact_harness.sandbox import Sandbox, check_runs_programs, skills_of
from codeact_harness.tools import as_tools

# A file travels inside one JSON message, and then into a model's context.
_MAX_FILE = 8 << 20
_SHELL = (
    "Run a line in bash, among the same files as run_python. Each call starts afresh in `cwd`, or "
    "in the working folder, and may take {:g} s at most. Start a server with "
    "`setsid COMMAND > log 2>&1 &`."
)


def make_server(
    sandbox: Sandbox,
    max_observation: int = MAX_OBSERVATION,
    max_stubs: int = MAX_STUBS,
    *,
    shell: bool = False,
) -> MCPServer:
    observer = Observer(max_observation, images="shown")
    steps = Steps(sandbox)
    server: MCPServer = MCPServer(
        "codeact",
        instructions=sections(sandbox_summary(sandbox), skills_of(sandbox).describe()),
        log_level="WARNING",
        # It is approve_timeout that says how long a person may take.
        request_state_security=RequestStateSecurity.ephemeral(ttl=sandbox.policy.lifetime),
    )

    tools = as_tools(sandbox.tools)
    if tools:

        @server.tool(
            structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True)
        )
        def search_tools(query: str, limit: int = 5) -> str:
            """Find functions that run_python's code can call, by purpose or by name."""
            try:
                return tools.search(query, limit)
            except ValueError as error:
                raise ToolError(str(error)) from None

    @server.tool(description=describe(sandbox, max_stubs))
    async def run_python(
        code: str, context: Context
    ) -> types.CallToolResult | types.InputRequiredResult:
        with _as_tool_error():
            result = await steps.run(code, context)
        if isinstance(result, types.InputRequiredResult):
            return result
        text = types.TextContent(text=observation(observer, result))
        images = [_image(image.data, image.mime) for image in real_images(result)]
        return types.CallToolResult(content=[text, *images], is_error=result.error is not None)

    if shell:
        check_runs_programs(sandbox)

        @server.tool(description=_SHELL.format(sandbox.policy.timeout))
        async def run_shell(
            command: str, cwd: str | None = None, timeout: float | None = None
        ) -> types.CallToolResult:
            with _as_tool_error():
                steps.drop_unanswered()
                done = await sandbox.aexec(command, cwd=cwd, timeout=capped(sandbox, timeout))
            text = types.TextContent(text=printable(observer.of_program(done)) or "(no output)")
            return types.CallToolResult(content=[text], is_error=done.status != "ok")

    @server.tool(structured_output=False)
    async def put_file(
        path: str, content: str, encoding: Literal["text", "base64"] = "text"
    ) -> str:
        """Write a file in the sandbox. A relative path starts at the working folder."""
        with _as_tool_error():
            data = content.encode(errors="replace") if encoding == "text" else _decoded(content)
            steps.drop_unanswered()
            await sandbox.aput(path, data)
        return f"Wrote {len(data)} bytes to {guest_path(path, sandbox.policy.home)}."

    @server.tool()
    async def get_file(path: str) -> types.CallToolResult:
        """Read a file of the sandbox: as text, as an image, or else as a binary resource."""
        with _as_tool_error():
            steps.drop_unanswered()
            data = await sandbox.aget(path) or b""
        if len(data) > _MAX_FILE:
            raise ToolError(f"It is over {format_size(_MAX_FILE)}. Read a part with run_python.")
        return types.CallToolResult(content=[_file(guest_path(path, sandbox.policy.home), data)])

    @server.tool(structured_output=False)
    async def reset() -> str:
        """Start clean: all variables and scratch files are dropped."""
        with _as_tool_error():
            steps.drop_unanswered()
            await off_loop(sandbox.reset)
        return "The sandbox is new."

    return server


@contextlib.contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except CodeActError as error:
        raise ToolError(str(error)) from None


def _decoded(content: str) -> bytes:
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except (binascii.Error, ValueError):
        raise ToolError('The content is not base64. Correct it, or use encoding="text".') from None


def _image(data: bytes, mime: str) -> types.ImageContent:
    return types.ImageContent(data=base64.b64encode(data).decode(), mime_type=mime)


def _file(path: str, data: bytes) -> types.ContentBlock:
    for mime, magic in MAGIC.items():
        if data.startswith(magic):
            return _image(data, mime)
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return types.TextContent(text=data.decode())
    blob = base64.b64encode(data).decode()
    uri = f"sandbox://{quote(path, errors='replace')}"
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, blob=blob))
