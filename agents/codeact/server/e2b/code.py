"""`POST /execute`: one cell of Python or bash, answered with lines of JSON."""

import asyncio
import contextlib
import functools
import importlib.resources
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

import pydantic
from starlette.requests import Request
from starlette.responses import Response

from codeact.server.e2b import results, wire
from codeact.server.e2b.hosted import Hosted
from codeact.server.e2b.stay import Stay
from codeact.server.json_pieces import json_pieces
from codeact.server.shared import Shared
from codeact_harness.errors import CodeActError
from codeact_harness.policy import Policy
from codeact_harness.results import ExecResult, StepResult
from codeact_harness.sandbox import MAX_CODE_SIZE, Sandbox
from codeact_proto import HOME

Result = TypeVar("Result")
OnOutput = Callable[[str, str], None]
Say = Callable[[Mapping[str, Any]], Awaitable[None]]

_BASH_CELL = importlib.resources.files(__package__).joinpath("in_guest/cell.sh").read_text("utf-8")
_BASH_STATE = f"{HOME}/bash-cells"
_LINE_SIZE = 64 << 10
# An expression, so that it leaves no name behind. It sets variables, and gives their old values.
_SWAP_VARIABLES = """(lambda os, new: {{
    name: (os.environ.pop(name, None), value is None or os.environ.update({{name: value}}))[0]
    for name, value in new.items()
}})(__import__("os"), {!a})"""


class _Cell(pydantic.BaseModel):
    code: str
    language: str | None = None
    context_id: str | None = None
    env_vars: dict[str, str] | None = None


async def execute(request: Request, shared: Shared) -> Response:
    cell = await wire.read(request, shared, _Cell, 2 * MAX_CODE_SIZE)
    language = (cell.language or "python").strip().lower()
    if cell.context_id not in (None, "default"):
        raise refuse_contexts()
    if language not in ("python", "bash"):
        raise wire.unsupported(f"the language {language!a:.40}", "It has python and bash.")
    Policy(env=cell.env_vars or {})  # So that none is set unless all can be.
    hosted: Hosted = request.state.hosted
    stay = await hosted.stay()

    async def produce(emit: wire.Emit) -> None:
        say = functools.partial(_emit_line, emit)
        hosted.record.executions += 1
        await say({"type": "number_of_executions", "execution_count": hosted.record.executions})
        try:
            await (_run_python if language == "python" else _run_bash)(stay, cell, say)
        except CodeActError as error:
            stay.check_open()
            await say(_error(type(error).__name__, str(error)))

    return wire.Streamed(produce, "application/x-ndjson")


def refuse_contexts() -> Exception:
    return wire.unsupported("code contexts", "Use the default one, or a second sandbox.")


async def _run_python(stay: Stay, cell: _Cell, say: Say) -> None:
    async def run(on_output: OnOutput) -> StepResult:
        async with stay.one_cell_at_a_time:
            stay.check_open()
            async with _with_variables(stay.box, cell.env_vars) as notes:
                _tell(notes, on_output)
                stay.check_open()
                return await stay.box.arun(cell.code, on_output=on_output)

    step = await _passing_output_on(run, say)
    _check_is_whole(stay, step.status)
    for result in results.results_of(step):
        await say(result)
    error = results.error_of(step)
    if error:
        await say(error)
    elif step.notes:
        await say(_output("stderr", _as_lines(step.notes)))


async def _run_bash(stay: Stay, cell: _Cell, say: Say) -> None:
    async def run(on_output: OnOutput) -> ExecResult:
        async with stay.one_cell_at_a_time:
            stay.check_open()
            command = ["bash", "-c", _BASH_CELL, "bash", _BASH_STATE, *(cell.env_vars or ())]
            options: dict[str, Any] = {"stdin": cell.code, "env": cell.env_vars}
            return await stay.box.aexec(command, on_output=on_output, **options)

    done = await _passing_output_on(run, say)
    _check_is_whole(stay, done.status)
    if done.status != "ok":
        name = "TimeoutError" if done.status == "timeout" else "CommandError"
        await say(_error(name, str(done.exit_code), _as_lines(done.notes)))


def _check_is_whole(stay: Stay, status: str) -> None:
    """If the sandbox was killed or paused meanwhile, the stream breaks off, as on E2B."""
    if status != "ok":
        stay.check_open()


@contextlib.asynccontextmanager
async def _with_variables(
    box: Sandbox, variables: Mapping[str, str] | None
) -> AsyncIterator[tuple[str, ...]]:
    """For one cell. It yields the notes that came with the step that set them."""
    if not variables:
        yield ()
        return
    setting = await box.arun(_SWAP_VARIABLES.format(variables))
    if setting.error:
        raise CodeActError(f"envs could not be set: {setting.error.message}")
    try:
        yield setting.notes
    finally:
        with contextlib.suppress(CodeActError):
            if box.status == "running":
                await box.arun(_SWAP_VARIABLES.format(await setting.avalue()))


async def _passing_output_on(run: Callable[[OnOutput], Awaitable[Result]], say: Say) -> Result:
    """The policy's `max_output` bounds what can wait here for a slow client."""
    printed: asyncio.Queue[tuple[str, str] | None] = asyncio.Queue()
    running = asyncio.ensure_future(run(lambda stream, text: printed.put_nowait((stream, text))))
    running.add_done_callback(lambda _: printed.put_nowait(None))
    try:
        while (output := await printed.get()) is not None:
            stream, text = output
            for start in range(0, len(text), _LINE_SIZE):
                await say(_output(stream, text[start : start + _LINE_SIZE]))
                await asyncio.sleep(0)
        return running.result()
    finally:
        if not running.done():  # The client has given up, so the cell is stopped.
            running.cancel()


def _tell(notes: tuple[str, ...], on_output: OnOutput) -> None:
    if notes:
        on_output("stderr", _as_lines(notes))


def _as_lines(notes: tuple[str, ...]) -> str:
    return "".join(f"codeact: {note}\n" for note in notes)


def _output(stream: str, text: str) -> dict[str, Any]:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def _error(name: str, value: str, traceback: str = "") -> dict[str, Any]:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


async def _emit_line(emit: wire.Emit, message: Mapping[str, Any]) -> None:
    for piece, is_last in json_pieces(message):
        if is_last:
            await emit(piece + b"\n")
        else:
            await emit(piece)
            await asyncio.sleep(0)
