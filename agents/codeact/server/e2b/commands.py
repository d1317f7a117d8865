"""E2B's process service, on `Sandbox.spawn`."""

import asyncio
import contextlib
import math

import anyio
import pydantic
from anyio.streams.memory import MemoryObjectReceiveStream
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from codeact.server.e2b import wire
from codeact.server.e2b.command import Command, Start, event
from codeact.server.e2b.stay import Stay
from codeact.server.json_input import read_fields
from codeact.server.shared import Shared
from codeact_harness.common import spawn
from codeact_harness.errors import CodeActError, ConfigError, TransferError
from codeact_harness.results import ExecResult
from codeact_harness.sandbox import signal_name

_MAX_COMMAND = 512 << 10
_MAX_STREAMED_MESSAGE = 4 << 20
# Proxies close a stream that is silent for a minute.
_KEEP_ALIVE = 30
_TERMINALS = ("terminals", "Use commands.run, with stdin=True for input.")


class _Selector(wire.Fields):
    pid: int | None = None
    tag: str | None = None


class _Input(wire.Fields):
    stdin: pydantic.Base64Bytes | None = None


class _AboutOne(wire.Fields):
    process: _Selector = _Selector()
    input: _Input = _Input()
    signal: str | int | None = None


class _StreamedInput(wire.Fields):
    start: _AboutOne | None = None
    data: _AboutOne | None = None


class Commands:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def routes(self) -> list[Route]:
        table = {
            "Start": self._start,
            "Connect": self._connect,
            "List": self._list,
            "SendInput": self._send_input,
            "StreamInput": self._stream_input,
            "CloseStdin": self._close_stdin,
            "SendSignal": self._send_signal,
            "Update": self._refuse_terminal,
        }
        return [
            Route(f"/process.Process/{name}", endpoint, methods=["POST"])
            for name, endpoint in table.items()
        ]

    async def _start(self, request: Request) -> Response:
        asked = await wire.read(request, self._shared, Start, _MAX_COMMAND)
        if asked.pty is not None:
            raise wire.unsupported(*_TERMINALS)
        stay: Stay = await request.state.hosted.stay()
        stay.check_room_for_command()
        timeout = _timeout_of(request)
        config = asked.process
        home = stay.box.policy.home
        cwd = config.cwd or home
        command = Command(asked)
        events = command.listen()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(events.close)
            command.process = process = await stay.spawn(
                [config.cmd, *config.args],
                cwd=home + cwd[1:] if cwd.partition("/")[0] == "~" else cwd,
                env=config.envs,
                timeout=timeout and min(timeout, stay.box.policy.lifetime),
                on_output=command.pass_on,
            )
            spawn(_see_out(command, stay, timeout))
            if process.pid is None:
                events.close()
                failure = await process
                stay.check_open()
                raise ConfigError(failure.stderr.strip() or " ".join(failure.notes))
            on_failure.pop_all()
        stay.commands[process.pid] = command
        if not asked.stdin:
            process.close_stdin()
        return _streaming(command, events, None)

    async def _connect(self, request: Request) -> Response:
        asked = await wire.read(request, self._shared, _AboutOne, _MAX_COMMAND)
        command = await _find(request, asked)
        return _streaming(command, command.listen(), _timeout_of(request))

    async def _list(self, request: Request) -> Response:
        stay: Stay = await request.state.hosted.stay()
        processes = [
            {
                "pid": pid,
                "config": command.asked.process.model_dump(exclude_none=True),
                **command.asked.model_dump(include={"tag"}, exclude_none=True),
            }
            for pid, command in stay.commands.items()
            if command.process.running
        ]
        return wire.AsJson({"processes": processes})

    async def _send_input(self, request: Request) -> Response:
        async with wire.holding(request, self._shared, _AboutOne) as asked:
            await _write(await _find(request, asked), asked.input)
        return wire.AsJson({})

    async def _stream_input(self, request: Request) -> Response:
        """It may pause between two messages for as long as its process lives."""
        buffer = bytearray()
        command = None
        async for piece in request.stream():
            buffer += piece
            for data in wire.take_frames(buffer, _MAX_STREAMED_MESSAGE):
                message = read_fields(data, _StreamedInput)
                if message.start:
                    command = await _find(request, message.start)
                elif message.data and command:
                    await _write(command, message.data.input)
                elif message.data:
                    raise ConfigError("The stream must name its process first.")
        return Response(wire.frame({}) + wire.last_frame(), media_type=wire.CONNECT_STREAM)

    async def _close_stdin(self, request: Request) -> Response:
        asked = await wire.read(request, self._shared, _AboutOne, _MAX_COMMAND)
        (await _find(request, asked)).process.close_stdin()
        return wire.AsJson({})

    async def _send_signal(self, request: Request) -> Response:
        asked = await wire.read(request, self._shared, _AboutOne, _MAX_COMMAND)
        if asked.signal not in ("SIGNAL_SIGKILL", 9):
            raise wire.unsupported("other signals than SIGKILL", "Run `kill` as a command.")
        process = (await _find(request, asked)).process
        process.kill()
        while process.running:  # So that the next listing does not have it.
            await asyncio.sleep(0.005)
        return wire.AsJson({})

    async def _refuse_terminal(self, _: Request) -> Response:
        raise wire.unsupported(*_TERMINALS)


async def _find(request: Request, asked: _AboutOne) -> Command:
    stay: Stay = await request.state.hosted.stay()
    wanted = asked.process
    for pid, command in stay.commands.items():
        is_wanted = pid == wanted.pid or (wanted.tag and wanted.tag == command.asked.tag)
        if is_wanted and command.process.running:
            return command
    raise HTTPException(404, f"No command with the pid {wanted.pid} is running.")


async def _write(command: Command, given: _Input) -> None:
    if given.stdin is None:
        raise wire.unsupported(*_TERMINALS)
    if not command.asked.stdin:
        raise ConfigError("The command has no stdin. Start it with stdin=True.")
    try:
        await command.process.awrite(given.stdin)
    except TransferError as error:
        raise ConfigError(str(error)) from None


def _timeout_of(request: Request) -> float | None:
    """E2B kills a command at the timeout of the call that has started it."""
    text = request.headers.get("connect-timeout-ms", "0")
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise ConfigError("Connect-Timeout-Ms must be a number of up to ten digits.")
    return int(text) / 1000 or None


def _streaming(
    command: Command, events: MemoryObjectReceiveStream[bytes], timeout: float | None
) -> Response:
    async def produce(emit: wire.Emit) -> None:
        now = asyncio.get_running_loop().time
        deadline = now() + (timeout or math.inf)
        await emit(event("start", {"pid": command.process.pid}))
        while now() < deadline:
            try:
                async with asyncio.timeout_at(min(deadline, now() + _KEEP_ALIVE)):
                    message = await events.receive()
            except TimeoutError:
                message = event("keepalive", {})
            except anyio.EndOfStream:
                await emit(command.last_frames)
                return
            await emit(message)
        await emit(wire.last_frame(HTTPException(504, "The command is still running")))

    return wire.Streamed(produce, wire.CONNECT_STREAM, on_end=events.close)


async def _see_out(command: Command, stay: Stay, timeout: float | None) -> None:
    last_frames = wire.last_frame(wire.not_running())
    try:
        with contextlib.suppress(CodeActError):
            last_frames = _last_frames(await command.process, stay, timeout)
    finally:
        command.end(last_frames)
        stay.commands = {pid: one for pid, one in stay.commands.items() if one is not command}


def _last_frames(result: ExecResult, stay: Stay, timeout: float | None) -> bytes:
    if result.status != "ok" and (stay.is_leaving or not stay.is_alive):
        return wire.last_frame(wire.not_running())
    if result.status == "timeout" and timeout:
        return wire.last_frame(HTTPException(504, f"The command was killed after {timeout:g} s"))
    has_exited = result.exit_code is not None and not result.signal
    status = f"exit status {result.exit_code}" if has_exited else " ".join(result.notes)
    status = status or f"It was killed by {signal_name(result.signal or 0)}."
    end = {"exitCode": result.exit_code if has_exited else -1, "exited": has_exited}
    failure = {} if result.status == "ok" else {"error": status}
    return event("end", {**end, "status": status, **failure}) + wire.last_frame()
