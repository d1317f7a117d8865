"""Runs one step's tool calls, each on a thread, so that a stuck tool cannot hold the deadline."""

import asyncio
import builtins
import contextvars
import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from codeact_harness import values
from codeact_harness.audit import Audit
from codeact_harness.errors import ProtocolError
from codeact_harness.policy import Policy
from codeact_harness.threads import Helpers, on_loop
from codeact_harness.tools import Tool
from codeact_proto import MAX_CONCURRENT_TOOL_CALLS, codec
from codeact_proto.preview import preview, shorten
from codeact_proto.v1.executor_pb2 import HostMessage, ToolCall, ToolReply

_log = logging.getLogger("codeact")

_AUDITED_ARGUMENTS = 2000


class ToolCalls:
    def __init__(
        self,
        tools: Mapping[str, Tool],
        policy: Policy,
        loop: asyncio.AbstractEventLoop | None,
        context: contextvars.Context,
        audit: Audit,
    ) -> None:
        self._tools = tools
        self._policy = policy
        self._loop = loop
        self._audit = audit
        self._context = context
        self._slots = threading.Semaphore(MAX_CONCURRENT_TOOL_CALLS)
        self._count = self._last_call = 0
        self._awaited: set[Future[Any]] = set()
        self._helpers = Helpers("tool")
        self._closed = False

    def start(
        self,
        step: int,
        call: ToolCall,
        arguments: bytes | bytearray,
        send: Callable[[Iterable[HostMessage]], None],
    ) -> None:
        if call.name not in self._tools:
            raise ProtocolError("a call to a tool that was not granted")
        if call.call <= self._last_call:
            raise ProtocolError("a tool call twice")
        if not self._slots.acquire(blocking=False):
            raise ProtocolError("too many tool calls at once")
        self._last_call = call.call
        self._count += 1
        tool, number, allowed = self._tools[call.name], call.call, self._count <= self._limit

        def reply(raised: bool, data: bytearray) -> Iterator[HostMessage]:
            yield from values.chunks(data)
            # Only now: a guest that does not read its replies must not pile them up here.
            self._slots.release()
            value = values.payload(data)
            yield HostMessage(
                tool_reply=ToolReply(step=step, call=number, value=value, raised=raised)
            )

        def answer() -> None:
            outcome = self._outcome(step, tool, arguments, allowed)
            if not self._closed:
                send(reply(*outcome))

        if not self._closed:
            self._helpers.run(lambda: self._context.copy().run(answer))

    def close(self) -> None:
        """Start no more tools, and cancel the coroutines. A thread cannot be stopped."""
        self._closed = True
        self._helpers.dismiss()
        for future in self._awaited.copy():
            future.cancel()

    @property
    def _limit(self) -> int:
        return self._policy.max_tool_calls

    def _outcome(
        self, step: int, tool: Tool, arguments: bytes | bytearray, allowed: bool
    ) -> tuple[bool, bytearray]:
        limit, started = self._policy.max_transfer, time.monotonic()
        shown, failure = "", None
        try:
            if not allowed:
                raise RuntimeError(f"a step may call tools {self._limit} times (max_tool_calls)")
            args, kwargs = values.decode_arguments(arguments, limit)
            if self._audit.wanted:
                shown = preview((args, kwargs), _AUDITED_ARGUMENTS)
            result = tool(*args, **kwargs)
            if inspect.isawaitable(result):
                result = self._await(on_loop(result, self._loop))
            data = codec.encode(result, limit)
        except BaseException as error:
            _log.debug("tool %s raised", tool.name, exc_info=True)
            unsent = isinstance(error, codec.CodecError)
            failure = "TypeError" if unsent else type(error).__name__
            data = _describe(TypeError(f"{tool.name}(): {error}") if unsent else error, limit)
        duration = time.monotonic() - started
        self._audit.record(
            "tool_call", step, tool=tool.name, arguments=shown, error=failure, duration=duration
        )
        return failure is not None, data

    def _await(self, future: Future[Any]) -> Any:
        self._awaited.add(future)
        try:
            if self._closed:
                future.cancel()
            return future.result()
        finally:
            self._awaited.discard(future)


def _describe(error: BaseException, limit: int) -> bytearray:
    """The exception's name, its nearest builtin and its message. No traceback leaves the host."""
    kind = type(error)
    builtin = next(base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
    if not issubclass(builtin, Exception):
        builtin = RuntimeError
    args: tuple[object, ...]
    try:
        args = (shorten(str(error), min(10_000, limit // 16)),)
    except Exception:
        args = ()
    if isinstance(error, OSError) and isinstance(error.errno, int) and kind is builtin:
        args = (error.errno, error.strerror, *([str(error.filename)] if error.filename else []))
    elif kind is builtin and all(type(arg) in (str, int, float) for arg in error.args):
        args = error.args if len(str(error.args)) < limit // 16 else args
    name = builtin.__name__ if kind.__module__ == "builtins" else kind.__name__
    return codec.encode((name, builtin.__name__, args), 2**63)
