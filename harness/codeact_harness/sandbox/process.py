"""The user's handle on a program that `Sandbox.spawn` has started."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, final

from codeact_harness.common import (
    CancelScope,
    Promise,
    block_on,
    io_loop,
    on_io_loop,
    result_of,
    wait_for,
)
from codeact_harness.errors import ConfigError
from codeact_harness.policy import checked_seconds
from codeact_harness.results import ExecResult
from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.sandbox.output import decoding
from codeact_harness.sandbox.programs.spawned import Spawned
from codeact_proto.v1.executor_pb2 import StartProgram

# Takes "stdout" or "stderr", and text or bytes. It may be async.
OnLiveOutput = Callable[[str, Any], object]


@final
class Process:
    """A program that runs in a sandbox's background. Get one from `Sandbox.spawn`.

    In async code, `await process` stands for `process.wait()`.
    """

    def __init__(self, _core: SandboxCore, _program: Spawned, _end: Promise[ExecResult]) -> None:
        self._core = _core  # Or the sandbox could be collected, and its guest destroyed.
        self._program = _program
        self._end = _end

    @property
    def pid(self) -> int | None:
        """Its pid in the guest. It is None if it could not be started, and `wait` then says why."""
        return self._program.pid

    @property
    def running(self) -> bool:
        """Whether it has yet to end."""
        return not self._program.concluded.done()

    def write(self, data: str | bytes) -> None:
        """Send to its stdin. This waits while the program is over a mebibyte behind.

        Args:
            data: Text, which is sent as UTF-8, or bytes.

        Raises:
            TransferError: The program has ended, or its stdin has been closed.
        """
        block_on(self.awrite(data))

    async def awrite(self, data: str | bytes) -> None:
        """The async form of `write`."""
        self._core.lock.check_caller()
        if isinstance(data, str):
            data = data.encode(errors="surrogateescape")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ConfigError(f"write takes text or bytes, not a {type(data).__name__}.")
        await on_io_loop(self._program.write(bytes(data)))

    def close_stdin(self) -> None:
        """End its input, after all that has been written. This does not wait."""
        io_loop.spawn(self._program.close_input())

    def kill(self) -> None:
        """Kill it with all that it has started. This does not wait, and `wait` gives the result."""
        self._program.scope.cancel()

    def wait(self, timeout: float | str | None = None) -> ExecResult:
        """Return its result, once it has ended and `on_output` has had all its output.

        Args:
            timeout: The longest wait, which may be 0. The program goes on after it.

        Raises:
            TimeoutError: It is still running.
        """
        self._core.lock.check_caller()
        seconds = 0 if timeout == 0 else checked_seconds("timeout", timeout)
        if not block_on(CancelScope(timeout=seconds).wait(self._end)):
            raise TimeoutError("The program is still running. Wait again, or kill it.")
        return self._end.result()

    def __await__(self) -> Generator[Any, None, ExecResult]:
        return result_of(self._end).__await__()

    def __repr__(self) -> str:
        return f"Process(pid={self.pid}, {'running' if self.running else 'ended'})"


async def spawn(
    core: SandboxCore,
    request: StartProgram,
    on_output: OnLiveOutput | None,
    loop: asyncio.AbstractEventLoop | None,
    *,
    text: bool,
) -> Process:
    """`loop` is that of an async caller."""
    core.lock.check_caller()
    if not (on_output is None or callable(on_output)):
        raise ConfigError("on_output must be a function that takes a stream's name and its text.")
    request.in_background = True
    request.streams_output = on_output is not None
    program = Spawned(request)
    result = core.programs.start(program)
    end = result
    if on_output:
        end = io_loop.start(_forward(program, result, on_output, CancelScope(loop=loop), text))
    result.add_done_callback(lambda _: program.begun.set())
    try:
        await wait_for(program.begun)
    except BaseException:
        program.scope.cancel()
        raise
    if program.pid is None:
        result.result()  # It raises if there was no guest to be had.
    return Process(core, program, end)


async def _forward(
    program: Spawned,
    result: Promise[ExecResult],
    on_output: OnLiveOutput,
    scope: CancelScope,
    text: bool,
) -> ExecResult:
    """If `on_output` raises, the program is killed, and `wait` raises the same."""

    async def on_callers_loop(name: str, data: str | bytes) -> None:
        returned = on_output(name, data)
        if inspect.isawaitable(returned):
            await returned

    async def call(name: str, data: str | bytes) -> None:
        await scope.call(
            functools.partial(on_callers_loop if scope.loop else on_output, name, data)
        )

    decode = decoding(call)
    try:
        await program.forward_output(
            (lambda name, data: decode(name, data, False)) if text else call
        )
        for name in ("stdout", "stderr"):
            await decode(name, b"", True)
    except BaseException:
        program.scope.cancel()
        await wait_for(result)
        raise
    return await result_of(result)
