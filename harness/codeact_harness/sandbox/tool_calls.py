"""Runs one step's tool calls, each on a thread, so that a stuck tool cannot hold the deadline."""

import contextvars
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, ThreadPool, logger
from codeact_harness.errors import ProtocolError
from codeact_harness.policy import Policy
from codeact_harness.session import payloads
from codeact_harness.tools.toolbox import Call, Toolbox, describe_failure
from codeact_proto import MAX_CONCURRENT_TOOL_CALLS, codec
from codeact_proto.preview import preview
from codeact_proto.v1.executor_pb2 import HostMessage, ToolCall, ToolReply

_AUDITED_ARGUMENTS = 2000


class ToolDispatcher:
    """Answers each call at most once, and none after its scope has stopped."""

    def __init__(
        self, toolbox: Toolbox, policy: Policy, audit: Audit, kept: codec.Kept, scope: CancelScope
    ) -> None:
        self._kept = kept
        self._toolbox = toolbox
        self._policy = policy
        self._scope = CancelScope(scope)
        self._audit = audit
        self._context = contextvars.copy_context()
        self._unanswered: set[int] = set()
        self._count = self._last_call = 0
        self._threads = ThreadPool("tool")

    def start(
        self,
        step: int,
        call: ToolCall,
        arguments: bytes | bytearray,
        send: Callable[[Iterable[HostMessage]], None],
    ) -> None:
        if call.name not in self._toolbox.tools:
            raise ProtocolError("a call to a tool that was not granted")
        if call.call <= self._last_call:
            raise ProtocolError("a tool call twice")
        if len(self._unanswered) >= MAX_CONCURRENT_TOOL_CALLS:
            raise ProtocolError("too many tool calls at once")
        self._last_call = call.call
        self._unanswered.add(call.call)
        self._count += 1
        name, number, count = call.name, call.call, self._count

        def reply(raised: bool, data: bytearray) -> Iterator[HostMessage]:
            yield from payloads.chunks(data)
            # Only now: a guest that does not read its replies must not pile them up here.
            self._unanswered.discard(number)
            value = payloads.payload(data)
            yield HostMessage(
                tool_reply=ToolReply(step=step, call=number, value=value, raised=raised)
            )

        def answer() -> None:
            outcome = self._outcome(step, name, arguments, count)
            if not self._scope.stopped:
                send(reply(*outcome))

        if not self._scope.stopped:
            self._threads.run(lambda: self._context.copy().run(answer))

    def close(self) -> None:
        """Start no more tools, and cancel the coroutines. A thread cannot be stopped."""
        self._scope.cancel()
        self._threads.dismiss()

    def _outcome(
        self, step: int, name: str, arguments: bytes | bytearray, count: int
    ) -> tuple[bool, bytearray]:
        limit, started = self._policy.max_transfer, time.monotonic()
        shown, failure = "", None
        try:
            if count > (most := self._policy.max_tool_calls):
                raise RuntimeError(f"a step may call tools {most} times (max_tool_calls)")
            args, kwargs = payloads.decode_arguments(arguments, self._policy)
            if self._audit.wanted:
                shown = preview((args, kwargs), _AUDITED_ARGUMENTS)
            result = self._toolbox.call(Call(name, args, kwargs), self._scope)
            data = codec.encode(result, limit, self._kept)
        except BaseException as error:
            logger.debug("tool %s raised", name, exc_info=True)
            told = TypeError(f"{name}(): {error}") if isinstance(error, codec.CodecError) else error
            failure = type(told).__name__
            data = codec.encode(astuple(describe_failure(told, min(10_000, limit // 16))), 2**63)
        duration = time.monotonic() - started
        self._audit.record(
            "tool_call", step, tool=name, arguments=shown, error=failure, duration=duration
        )
        return failure is not None, data
