"""E2B's file service. A program in the guest does each operation, so no path is opened here.

Unlike `Sandbox.put` and `get`, a program runs beside a cell, and streams in both directions.
"""

import asyncio
import contextlib
import importlib.resources
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from codeact.server.e2b import wire
from codeact.server.e2b.stay import TIME_TO_TIDY, Stay
from codeact.server.e2b.uploads import Upload
from codeact.server.shared import Shared
from codeact_harness.common import printable, spawn
from codeact_harness.errors import CodeActError, ConfigError, TransferError
from codeact_harness.sandbox import Process

_PROGRAM = importlib.resources.files(__package__).joinpath("in_guest/files.py").read_text("utf-8")
_JSON = "application/json"
_MAX_REQUEST = 64 << 10
_MAX_STATUS_LINE = 64 << 10
_STATUSES = (b"400", b"403", b"404", b"409", b"507")


class _Paths(wire.Fields):
    path: str = ""
    source: str = ""
    destination: str = ""
    depth: Annotated[int, Field(ge=0, le=1 << 32)] = 0


class _Operation:
    def __init__(
        self, stay: Stay, process: Process, output: MemoryObjectReceiveStream[bytes]
    ) -> None:
        self.process = process
        self._stay = stay
        self._output = output

    async def pass_reply_on(self, emit: wire.Emit) -> None:
        await emit(await self._read_status())
        async for piece in self._output:
            await emit(piece)
        if (await self.process).status != "ok":
            raise await self._failure()

    async def _read_status(self) -> bytes:
        """Return what has come after it."""
        head = b""
        while b"\n" not in head and len(head) < _MAX_STATUS_LINE:
            try:
                head += await self._output.receive()
            except anyio.EndOfStream:
                raise await self._failure() from None
        line, _, rest = head.partition(b"\n")
        status, _, message = line.partition(b" ")
        if status == b"200":
            return rest
        with contextlib.suppress(ValueError):
            if status in _STATUSES and message.startswith(b'"'):
                raise HTTPException(int(status), printable(json.loads(message)))
        raise HTTPException(500, "The sandbox gave an answer that cannot be read.")

    async def _failure(self) -> HTTPException:
        result = await self.process
        self._stay.check_open()
        said = printable(" ".join([*result.notes, result.stderr[-500:]]))
        return HTTPException(500, f"The operation failed in the sandbox. {said}".strip())


@contextlib.asynccontextmanager
async def _operating(stay: Stay, *arguments: str) -> AsyncIterator[_Operation]:
    ours, theirs = anyio.create_memory_object_stream[bytes]()

    async def on_output(stream: str, data: bytes) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            if stream == "stdout":
                await ours.send(data)

    async def see_out(process: Process) -> None:
        with ours, contextlib.suppress(CodeActError):
            await process

    async with stay.file_operations:
        command = ["python3", "-I", "-S", "-c", _PROGRAM, *arguments]
        process = await stay.spawn(command, on_output=on_output)
        spawn(see_out(process))
        if arguments[0] == "write":
            stay.uploads.add(process)
        try:
            with theirs:
                yield _Operation(stay, process, theirs)
        finally:
            process.close_stdin()
            delay = TIME_TO_TIDY if process in stay.uploads else 0
            if process.running:
                asyncio.get_running_loop().call_later(delay, process.kill)


class Files:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def routes(self) -> list[Route]:
        table: dict[str, Callable[[_Paths], list[str]]] = {
            "Stat": lambda asked: ["describe", asked.path],
            "ListDir": lambda asked: ["list_folder", asked.path, str(asked.depth)],
            "MakeDir": lambda asked: ["make_folder", asked.path],
            "Move": lambda asked: ["move", asked.source, asked.destination],
            "Remove": lambda asked: ["remove", _given(asked.path)],
        }
        routes = [
            Route(f"/filesystem.Filesystem/{name}", self._endpoint(command), methods=["POST"])
            for name, command in table.items()
        ]
        return [
            *routes,
            Route("/filesystem.Filesystem/{watch}", _refuse_watches, methods=["POST"]),
            Route("/files", self._download, methods=["GET"]),
            Route("/files", self._upload, methods=["POST"]),
        ]

    def _endpoint(
        self, command: Callable[[_Paths], list[str]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            asked = await wire.read(request, self._shared, _Paths, _MAX_REQUEST)
            return await _reply_of(request, command(asked), _JSON)

        return endpoint

    async def _download(self, request: Request) -> Response:
        path = _given(request.query_params.get("path"))
        return await _reply_of(request, ["read", path], "application/octet-stream")

    async def _upload(self, request: Request) -> Response:
        bodies = self._shared.bodies
        stay: Stay = await request.state.hosted.stay()
        most = stay.box.policy.max_transfer
        upload = Upload(request.headers, request.query_params.get("path"), most)
        reply = bytearray()

        async def collect(piece: bytes) -> None:
            reply.extend(piece)
            if len(reply) > self._shared.settings.max_body:
                raise ConfigError("There are too many files in one upload. Send fewer.")

        # A multipart body has headers too.
        body = bodies.pieces(request, 2 * most, "twice the server's max_transfer", is_patient=True)
        async with _operating(stay, "write") as operation:
            try:
                async for data in body:
                    for piece in upload.feed(data):
                        await operation.process.awrite(piece)
                        await asyncio.sleep(0)
                await operation.process.awrite(upload.finish())
            except TransferError:  # Its reply says why it has ended.
                async for _ in body:
                    pass
            await operation.pass_reply_on(collect)
        return Response(bytes(reply), media_type=_JSON)


async def _reply_of(request: Request, arguments: list[str], media_type: str) -> Response:
    stay: Stay = await request.state.hosted.stay()

    async def produce(emit: wire.Emit) -> None:
        async with _operating(stay, *arguments) as operation:
            await operation.pass_reply_on(emit)

    return wire.Streamed(produce, media_type)


def _given(path: str | None) -> str:
    if not path:
        raise ConfigError("The path is missing.")
    return path


async def _refuse_watches(_: Request) -> Response:
    raise wire.unsupported("watching folders", "List the folder again to see what has changed.")
