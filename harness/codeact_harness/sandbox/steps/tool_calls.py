"""Runs one step's tool calls, away from the I/O loop, so that no tool can hold a deadline."""

import contextlib
import contextvars
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import astuple

from codeact_harness.audit import Audit, audited_arguments
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    Latch,
    Slots,
    block_on,
    compute,
    logger,
    loops,
)
from codeact_harness.common.threads import start_thread
from codeact_harness.errors import ProtocolError
from codeact_harness.policy import Policy
from codeact_harness.sandbox.steps import call_log
from codeact_harness.sandbox.steps.clock import StepClock
from codeact_harness.sandbox.steps.returned_calls import ReturnedCalls
from codeact_harness.sandbox.steps.tool_replies import Replies, Send
from codeact_harness.session import payloads
from codeact_harness.tools.agents import is_agent
from codeact_harness.tools.approval import Question
from codeact_harness.tools.call import Call, describe_failure
from codeact_harness.tools.finished_calls import Record, of_this_sandbox
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto import codec
from codeact_proto.call_slots import MAX_LARGE_CALLS, CallSlots
from codeact_proto.v1.executor_pb2 import ToolCall, ToolReply

# After a failure, calls that are under way get this long, so that their fate is known.
_FINISH_GRACE = 2
_WITHDRAW_GRACE = 0.5
# In bytes. A value of this size is encoded or checked too quickly to disturb a loop.
_SMALL = 16 << 10
_ON_THE_CLOCK = contextlib.nullcontext()


class ToolDispatcher:
    """Answers each call at most once, and none after its scope has stopped.

    A call that may have to wait is a task on another loop. Any other gets a thread.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        policy: Policy,
        audit: Audit,
        kept: codec.Kept,
        finished_calls: list[Record],
        scope: CancelScope,
        clock: StepClock,
    ) -> None:
        self._toolbox = toolbox
        self._policy = policy
        self._audit = audit
        self._kept = kept
        self._clock = clock
        self._finished_calls = finished_calls
        self._scope = CancelScope(scope)
        self._starts = CancelScope(self._scope)
        self._context = contextvars.copy_context()
        self._count = 0
        self._last_call = 0
        self._open: dict[int, tuple[Call, str, Latch]] = {}
        self._unanswered: dict[int, CancelScope] = {}
        self._has_given_up = False
        self._lock = threading.Lock()

    def _prepare(self) -> None:
        """Most steps call no tool, and need none of this."""
        policy = self._policy
        own_limits = self._toolbox.tools.concurrency
        self._slots = CallSlots(policy.max_tool_concurrency, own_limits, policy.max_transfer)
        self._turns_to_reply = Slots(MAX_LARGE_CALLS)
        self._replies = Replies()
        self._log = call_log.CallLog()
        self._returned = ReturnedCalls(policy.max_transfer)
        self._context.run(of_this_sandbox.set, self._finished_calls)

    def start(self, step: int, call: ToolCall, arguments: bytes | bytearray, send: Send) -> None:
        name = call.name
        number = call.call
        size = len(arguments)
        if name not in self._toolbox.tools.callable:
            raise ProtocolError("a call to a tool that was not granted")
        if number <= self._last_call:
            raise ProtocolError("a tool call twice")
        if not self._count:
            self._prepare()
        if not self._slots.take(name, size):
            raise ProtocolError("too many tool calls at once")
        self._last_call = number
        self._count += 1
        count = self._count
        gate = CancelScope(self._starts)
        self._unanswered[number] = gate

        def on_taken() -> None:
            # Only now: a guest that does not read its replies must not pile them up here.
            self._slots.release(name, size)
            del self._unanswered[number]
            self._turns_to_reply.release(count)

        async def answer() -> None:
            raised, value = await self._outcome(step, name, arguments, count, gate)
            if not self._starts.stopped:
                reply = ToolReply(step=step, call=number, raised=raised)
                self._replies.add(reply, value, on_taken, send)

        if self._starts.stopped:
            return
        context = self._context.copy()
        loop = self._toolbox.loop_for(name, self._scope) if size <= _SMALL else None
        if loop:
            with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
                context.run(loops.start_task, loop, answer())
        else:
            start_thread(lambda: context.run(block_on, answer()))

    def withdraw(self, number: int) -> None:
        gate = self._unanswered.get(number)
        if gate:
            self._has_given_up = True
            gate.cancel()

    def close(self) -> None:
        """Start no more tools."""
        self._starts.cancel()

    def abandon(self) -> None:
        """Cancel the coroutines too. A thread cannot be stopped."""
        self.close()
        self._scope.cancel()

    @property
    def has_raised(self) -> bool:
        return self._count > 0 and self._log.has_raised

    async def finish(self, *, has_failed: bool, was_stopped: bool) -> list[str]:
        """Return what the code's author must know of its calls."""
        self.close()
        if not self._count:
            return []
        is_cut_short = has_failed or self._has_given_up or bool(self._open)
        try:
            if has_failed:
                await self._wait(CancelScope(self._scope, _FINISH_GRACE), lambda call: call.began)
        finally:
            self.abandon()
        # So that whoever shows a question hears of its end before the step's.
        await self._wait(
            CancelScope(timeout=_WITHDRAW_GRACE), lambda call: bool(call.question) > call.began
        )
        with self._lock:
            while self._open:
                number, (call, text, _) = self._open.popitem()
                self._log.add(number, call.name, text, call_log.fate_of(call))
            notes = self._log.notes(is_cut_short=is_cut_short)
            if has_failed:
                notes += self._returned.hand_over(self._finished_calls, was_stopped=was_stopped)
            return notes

    async def _wait(self, scope: CancelScope, is_wanted: Callable[[Call], bool]) -> None:
        for call, _, over in self._open.copy().values():
            if is_wanted(call):
                await scope.wait(over)

    async def _outcome(
        self, step: int, name: str, arguments: bytes | bytearray, count: int, gate: CancelScope
    ) -> tuple[bool, bytearray]:
        limit = self._policy.max_transfer
        most = self._policy.max_tool_calls
        started = time.monotonic()
        shown = ""
        failure = None
        may_reply = False
        call = None
        try:
            if count > most:
                raise RuntimeError(f"a step may call tools {most} times (max_tool_calls)")
            args, kwargs = payloads.decode_arguments(arguments, self._policy)
            if self._audit.wanted:
                shown = audited_arguments((args, kwargs))
            call = Call(name, args, kwargs)
            result = await self._call(step, count, call, gate)
            may_reply = await self._await_turn_to_reply(count)
            data = await self._encode(result) if may_reply else bytearray()
            with self._lock:
                self._returned.charge(count, len(arguments) + len(data))
        except BaseException as error:
            if _is_not_the_tools(error):
                raise
            logger.debug("tool %s raised", name, exc_info=True)
            told = TypeError(f"{name}(): {error}") if isinstance(error, codec.CodecError) else error
            failure = type(told).__name__
            with self._lock:
                self._returned.discard(count)
            if not may_reply:
                await self._await_turn_to_reply(count)
            data = codec.encode(astuple(describe_failure(told, min(10_000, limit // 16))), 2**63)
        duration = time.monotonic() - started
        # Such a call has its event when it is really made.
        is_made_elsewhere = call and (call.is_postponed or call.is_replayed)
        if not is_made_elsewhere:
            await self._audit.record(
                "tool_call", step, tool=name, arguments=shown, error=failure, duration=duration
            )
        return failure is not None, data

    async def _encode(self, result: object) -> bytearray:
        encode = functools.partial(payloads.encode, result, self._policy, self._kept)
        is_short_text = isinstance(result, str | bytes) and len(result) <= _SMALL
        if is_short_text or result is None or type(result) in (bool, int, float):
            return encode()
        return await compute(encode)

    async def _await_turn_to_reply(self, count: int) -> bool:
        """However many calls run at once, few results are held in encoded form."""
        try:
            await self._turns_to_reply.acquire(count, self._starts)
        except (Cancelled, DeadlineExceeded):
            return False
        return True

    async def _call(self, step: int, number: int, call: Call, gate: CancelScope) -> object:
        tool = self._toolbox.tools.callable[call.name]
        text = call.name  # of a tool that changes nothing, the count says enough
        if not tool.annotations.get("readOnlyHint"):
            text = call_log.describe_call(call.name, call.args, call.kwargs)
        over = Latch()
        with self._lock:
            self._open[number] = (call, text, over)
        try:
            with self._clock.stopped_for_agent() if is_agent(tool.func) else _ON_THE_CLOCK:
                result = await self._toolbox.call(
                    call,
                    self._scope,
                    starts=gate,
                    waiting=self._clock.stopped_for,
                    on_question=functools.partial(self._record, step),
                )
            if call.name in self._toolbox.tools:
                with self._lock:
                    self._returned.add(number, call)
            return result
        finally:
            with self._lock:
                if self._open.pop(number, None):
                    self._log.add(number, call.name, text, call_log.fate_of(call))
            over.set()

    async def _record(self, step: int, question: Question) -> None:
        if self._audit.wanted:
            shown = audited_arguments(question.arguments)
            details = {"id": question.id, "status": question.status, "reason": question.reason}
            await self._audit.record(
                "approval", step, tool=question.name, arguments=shown, **details
            )


def _is_not_the_tools(error: BaseException) -> bool:
    """On the caller's own loop, a call may meet Ctrl-C, or the end of that loop."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    is_ctrl_c = isinstance(error, KeyboardInterrupt) and is_main_thread
    return is_ctrl_c or isinstance(error, GeneratorExit)
