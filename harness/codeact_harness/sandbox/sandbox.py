"""A Python session in a guest, with the host's tools and under a policy."""

import asyncio
import contextlib
import contextvars
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, overload

from codeact_harness.audit import Audit, AuditTarget
from codeact_harness.common.threads import await_thread, in_thread
from codeact_harness.common.units import format_size
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.policy.paths import guest_path
from codeact_harness.policy.policy import Policy
from codeact_harness.pool import ExecutorLike, choose
from codeact_harness.results import StepResult
from codeact_harness.sandbox.lifecycle import GuestLifecycle
from codeact_harness.sandbox.step import OnOutput, Step
from codeact_harness.sandbox.tool_calls import ToolDispatcher
from codeact_harness.sandbox.transfers import Destination, Source, get, put
from codeact_harness.session.environment import Environment
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.payloads import encode_variables
from codeact_harness.session.session import Session
from codeact_harness.tools.toolbox import Toolbox, Tools, as_tools
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

MAX_CODE_SIZE = CHUNK_SIZE

GuestPath = str | os.PathLike[str]

_TOO_LATE = "it is large, so read `value` before the next step and before the sandbox closes"

# The sandboxes whose steps are waiting for the current tool or callback.
_callers: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("callers", default=())


class Sandbox:
    """Runs Python step by step, keeping its state. The guest starts on first use.

    Threads may share a sandbox; their steps run one after another.
    """

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        tools: Tools | Toolbox | None = None,
        policy: Policy | None = None,
        audit: AuditTarget | None = None,
    ) -> None:
        source, self.policy = choose(executor, policy)
        self._toolbox = tools if isinstance(tools, Toolbox) else Toolbox(as_tools(tools))
        self._audit = Audit(audit, self.policy)
        self._lifecycle = GuestLifecycle(source, self.policy, self._toolbox.tools, self._audit)
        self._turn = threading.Lock()
        self._steps = 0
        self._running: Step | None = None
        weakref.finalize(self, self._lifecycle.close)

    def start(self) -> Self:
        with self._my_turn():
            self._lifecycle.session()
        return self

    @property
    def environment(self) -> Environment:
        if self._lifecycle.environment is None:
            self.start()
        assert self._lifecycle.environment is not None
        return self._lifecycle.environment

    def run(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
    ) -> StepResult:
        """Set `variables`, then run `code` like a notebook cell. Failing code is a result.

        `on_output(stream, text)` is called as the step prints.
        """
        self._toolbox.check_not_blocked()
        return self._run(self._prepare(code, variables, None, on_output))

    async def arun(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
    ) -> StepResult:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the step."""
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        on_loop = on_output and (
            lambda name, text: loop.call_soon_threadsafe(on_output, name, text, context=context)
        )
        step = self._prepare(code, variables, loop, on_loop)
        try:
            return await await_thread(lambda: self._run(step))
        except asyncio.CancelledError:
            step.abandon()
            raise

    def interrupt(self) -> None:
        """Stop the running step, if there is one, as its deadline would, from any thread."""
        if step := self._running:
            step.interrupt()

    def reset(self) -> None:
        """Start clean, in a new guest. The lifetime and the network's budget run on."""
        with self._my_turn():
            self._lifecycle.reset()

    def set_tools(self, tools: Tools | None) -> None:
        """Replace the tools, from the next step on. The variables stay."""
        with self._my_turn():
            self._toolbox.tools = as_tools(tools)
            self._lifecycle.grant(self._toolbox.tools)

    def put(self, path: GuestPath, source: Source) -> None:
        """Write a file in the guest, from bytes, a host `Path` or a binary file object."""
        self._transfer("put", path, lambda session, absolute: put(session, absolute, source))

    @overload
    def get(self, path: GuestPath) -> bytes: ...

    @overload
    def get(self, path: GuestPath, to: Destination) -> None: ...

    def get(self, path: GuestPath, to: Destination | None = None) -> bytes | None:
        """Return a guest's file, or stream it `to` a host path or a binary file object."""
        buffer = io.BytesIO()
        sink = buffer if to is None else to
        self._transfer("get", path, lambda session, absolute: get(session, absolute, sink))
        return buffer.getvalue() if to is None else None

    async def aput(self, path: GuestPath, source: Source) -> None:
        await await_thread(lambda: self.put(path, source))

    async def aget(self, path: GuestPath, to: Destination | None = None) -> bytes | None:
        return await await_thread(lambda: self.get(path) if to is None else self.get(path, to))

    def close(self) -> None:
        """Destroy the guest, even in mid-step, and return when it is gone."""
        self._lifecycle.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await await_thread(self.start)
        except asyncio.CancelledError:
            in_thread(self.close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await await_thread(self.close)

    def _prepare(
        self,
        code: str,
        variables: Mapping[str, Any] | None,
        loop: asyncio.AbstractEventLoop | None,
        on_output: OnOutput | None,
    ) -> Step:
        if not isinstance(code, str):
            raise ConfigError(f"code must be a str, not a {type(code).__name__}.")
        source = code[: MAX_CODE_SIZE + 1].encode("utf-8", "surrogatepass")
        if len(source) > MAX_CODE_SIZE:
            raise TransferError(
                f"The code is longer than {format_size(MAX_CODE_SIZE)}. Pass data in `variables`."
            )
        data = encode_variables(variables, self.policy)
        context = contextvars.copy_context()
        context.run(_callers.set, (*_callers.get(), id(self)))
        calls = ToolDispatcher(self._toolbox, self.policy, loop, context, self._audit)
        return Step(source, data, self.policy, calls, on_output)

    def _run(self, step: Step) -> StepResult:
        with self._my_turn():
            session = self._lifecycle.session()
            session.await_recovery()
            if step.abandoned:
                raise asyncio.CancelledError
            self._audit.step = self._steps = self._steps + 1
            self._running = step
            try:
                step.run(session, self._steps)
            finally:
                self._running = None
                result = step.result(_fetcher(weakref.WeakMethod(self._fetch_value)))
                result = self._lifecycle.conclude(result, unread=step.abandoned)
                self._audit.record(
                    "step",
                    code=step.code.decode(errors="replace"),
                    status=result.status,
                    state=result.state,
                    error=result.error and result.error.type,
                    duration=result.duration,
                )
            return result

    def _fetch_value(self, step: int) -> bytes | bytearray:
        with self._my_turn():
            session = self._lifecycle.current
            if session is None or session.ended or step != self._steps:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer, ProgressDeadline())
            query.deadline.allow_for_reading(self.policy.max_transfer)
            session.ask(query, [HostMessage(fetch_value=FetchValue(step=step))])
            return query.data

    def _transfer(self, action: str, path: GuestPath, move: Callable[[Session, str], int]) -> None:
        try:
            absolute = guest_path(os.fspath(path))
        except (ValueError, TypeError):
            raise ConfigError(f'{path!r:.60} is not a path. Write one like "data.csv".') from None
        size, problem = 0, None
        with self._my_turn():
            try:
                size = move(self._lifecycle.live_session(), absolute)
            except TransferError as error:
                problem = str(error)
                raise
            except OSError as error:
                problem = f"Cannot {action} {absolute}: on the host, {error}."
                raise TransferError(problem) from error
            finally:
                self._audit.record("file", action=action, path=absolute, size=size, error=problem)

    @contextlib.contextmanager
    def _my_turn(self) -> Iterator[None]:
        if id(self) in _callers.get():
            raise ConfigError(
                "A tool or a callback cannot use the sandbox that called it. Use another."
            )
        token = _callers.set((*_callers.get(), id(self)))
        try:
            with self._turn:
                yield
        finally:
            _callers.reset(token)


def _fetcher(
    method: "weakref.WeakMethod[Callable[[int], bytes | bytearray]]",
) -> Callable[[int], bytes | bytearray]:
    """A result must not keep its sandbox alive."""

    def fetch(step: int) -> bytes | bytearray:
        if (alive := method()) is None:
            raise codec.CodecError(_TOO_LATE)
        return alive(step)

    return fetch
