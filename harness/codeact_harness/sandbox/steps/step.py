"""One step, from its variables to its last message. The host's clock and counters decide."""

import itertools
from collections.abc import Callable, Iterable

from codeact_harness.common import CancelScope, clock, format_size, logger, printable
from codeact_harness.errors import ConfigError, ProtocolError, TransferError
from codeact_harness.policy import Policy
from codeact_harness.results import Artifact
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.programs.stdin import Stdin
from codeact_harness.sandbox.steps.clock import StepClock
from codeact_harness.sandbox.steps.outcome import StepFacts
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.session import payloads
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto import ARTIFACT_TYPES, CHUNK_SIZE, MAX_ARTIFACT_SIZE, MAX_ARTIFACTS
from codeact_proto.v1 import executor_pb2 as wire

MAX_CODE_SIZE = CHUNK_SIZE

_MANY_WAITS = "Each wait for an approval counts a little towards the timeout. Ask less in a step."


class Step(Operation[StepFacts]):
    """Sends one step, answers its tool calls and gathers its `facts`.

    Once `scope` has stopped, no tool starts.
    """

    def __init__(
        self, code: str, policy: Policy, caller: CancelScope, timeout: float | None = None
    ) -> None:
        self.timeout = timeout or policy.timeout
        facts = StepFacts(output=Output(policy.max_output), timeout=self.timeout)
        super().__init__(facts, caller, policy.max_transfer)
        self.code = _encode(code)
        self.stdin: Stdin | None = None
        self.for_agent = False
        self.has_reader = True
        """False for a step of our own, whose result nobody sees."""
        self.make_dispatcher: Callable[[CancelScope, StepClock], ToolDispatcher] | None = None
        self._calls: ToolDispatcher | None = None
        self._variables = wire.Payload()

    def __str__(self) -> str:
        return f"step {self.facts.number}"

    async def upload(self, session: Session, variables: bytearray) -> None:
        """Large variables go ahead, off the step's clock, so that a stop finds no code sent."""
        self._variables = payloads.payload(variables)
        if not self._variables.chunked_size:
            return
        deadline = ProgressDeadline(scope=self.scope)
        deadline.moved(len(variables))
        chunks = payloads.chunks(variables)
        await session.ping(deadline, itertools.takewhile(lambda _: not self.scope.stopped, chunks))

    def skip(self) -> None:
        """In place of `run`."""
        if self.scope.stopped:
            self.facts.stopped_by = "interrupt" if self.scope.cancelled else "budget"

    async def run(self, session: Session) -> None:
        self._clock = StepClock(self.deadline_scope, self.timeout, self._send_deadline)
        if self.make_dispatcher:
            self._calls = self.make_dispatcher(self.deadline_scope, self._clock)
        try:
            await super().run(session)
        finally:
            self.facts.clock_stopped = self._clock.has_stopped
            if self._calls:
                await self._finish_calls(self._calls)

    def _send(self) -> None:
        run = wire.Run(
            step=self.facts.number,
            code=self.code,
            variables=self._variables,
            timeout_ms=round(self.timeout * 1000),
            as_script=self.facts.as_script,
            has_stdin=self.stdin is not None,
            for_agent=self.for_agent,
        )
        self.deadline_scope.deadline = clock.now() + self.timeout
        self.facts.sent = not self.session.ended
        self.session.begin(self, [wire.HostMessage(run=run)])

    def _send_deadline(self) -> None:
        def message() -> Iterable[wire.HostMessage]:
            """The time is read as it is sent, so the last to arrive is the newest."""
            if not self.over.done():
                left = round(max(0, self.deadline_scope.remaining) * 1000)
                deadline = wire.Deadline(step=self.facts.number, remaining_ms=left)
                yield wire.HostMessage(deadline=deadline)

        self.session.outbox.send(message())

    async def _stop(self) -> None:
        if self._calls:
            self._calls.abandon()
        await super()._stop()

    def _ask_to_stop(self, *, kill: bool) -> None:
        self.session.guest.stop_step(self.facts.number, kill=kill)

    async def _finish_calls(self, calls: ToolDispatcher) -> None:
        facts = self.facts
        was_stopped = facts.stopped_by is not None or facts.finished is None
        has_raised = facts.finished is not None and facts.finished.HasField("error")
        facts.calls = await calls.finish(
            has_failed=was_stopped or has_raised, was_stopped=was_stopped
        )
        facts.tool_has_raised = calls.has_raised
        if facts.stopped_by == "timeout" and self._clock.counted > self.timeout / 2:
            facts.calls.append(_MANY_WAITS)

    # The session calls the rest.

    def end(self) -> None:
        if self._calls:
            self._calls.close()
        super().end()

    async def handle(self, kind: str | None, message: wire.GuestMessage) -> bool:
        self.facts.output.add(message.output)
        if kind in ("tool_call", "answer") and self.facts.answer:
            raise ProtocolError("a call after final_answer")

        if kind == "finished":
            self._take_finished(message)
        elif kind == "died":
            self._take_died(message.died)
        elif kind == "tool_call" and self._calls:
            self._start_calls(self._calls, message)
        elif kind == "withdrawal" and self._calls:
            self._calls.withdraw(message.withdrawal.call)
        elif kind == "program" and self.stdin:
            self.stdin.answer(0, self.session.outbox.send, self.scope)
        elif kind == "answer":
            self._take_answer(message.answer)
        elif kind == "artifact":
            self._take_artifact(message.artifact)
        elif kind or not message.output:
            await super().handle(kind, message)
        return kind in ("finished", "died")

    def _start_calls(self, calls: ToolDispatcher, message: wire.GuestMessage) -> None:
        # Replies that wait together share a message, so only a lone one is hurried.
        outbox = self.session.outbox
        send = outbox.send if message.more_calls else outbox.send_now
        for call in (message.tool_call, *message.more_calls):
            calls.start(self.facts.number, call, self.take(call.arguments), send)

    def _take_answer(self, answer: wire.Answer) -> None:
        self.facts.answer = self.take(answer.arguments)
        if not self.facts.answer:
            raise ProtocolError("an empty answer")

    def _take_artifact(self, artifact: wire.Artifact) -> None:
        is_too_many = len(self.facts.artifacts) >= MAX_ARTIFACTS
        is_too_large = len(artifact.data) > MAX_ARTIFACT_SIZE
        if is_too_many or is_too_large or artifact.mime not in ARTIFACT_TYPES:
            raise ProtocolError("an artifact that is not allowed")
        self.facts.artifacts.append(Artifact(artifact.mime, artifact.data, artifact.is_value))

    def _take_finished(self, message: wire.GuestMessage) -> None:
        if message.finished.step != self.facts.number:
            raise ProtocolError("the result of another step")
        self.facts.value = self.take(message.finished.value)
        self.facts.finished = message.finished
        self.facts.files_unchanged = message.files_unchanged

    def _take_died(self, died: wire.Died) -> None:
        if died.step != self.facts.number or died.restored_step >= died.step:
            raise ProtocolError("the result of another step")
        self.facts.died = died
        name = self.session.guest.name
        logger.debug("guest %s: its interpreter %s", name, printable(died.cause[:200]))


def _encode(code: str) -> bytes:
    if not isinstance(code, str):
        raise ConfigError(f"code must be a str, not a {type(code).__name__}.")
    encoded = code[: MAX_CODE_SIZE + 1].encode("utf-8", "surrogatepass")
    if len(encoded) > MAX_CODE_SIZE:
        raise TransferError(
            f"The code is longer than {format_size(MAX_CODE_SIZE)}. Pass data in `variables`."
        )
    return encoded
