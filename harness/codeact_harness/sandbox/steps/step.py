"""One step, from its variables to its last message. The host's clock and counters decide."""

import itertools
from collections.abc import Callable, Iterable

from codeact_harness.common import CancelScope, Latch, format_size, logger, printable
from codeact_harness.errors import ConfigError, ProtocolError, TransferError
from codeact_harness.policy import Policy
from codeact_harness.results import Artifact
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.programs.stdin import Stdin
from codeact_harness.sandbox.steps.clock import StepClock
from codeact_harness.sandbox.steps.outcome import StepFacts
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.session import payloads
from codeact_harness.session.exchanges import Exchange, ProgressDeadline
from codeact_harness.session.session import Session
from codeact_harness.tools.approval import Waiting
from codeact_proto import ARTIFACT_TYPES, CHUNK_SIZE, MAX_ARTIFACT_SIZE, MAX_ARTIFACTS
from codeact_proto.v1.executor_pb2 import Deadline, GuestMessage, HostMessage, Payload, Run

MAX_CODE_SIZE = CHUNK_SIZE

# Time for KeyboardInterrupt to unwind the step, and then for the guest to kill it.
INTERRUPT_GRACE = 0.5
KILL_GRACE = 4.0  # a hundred large processes take a while to die
_MANY_WAITS = "Each wait for an approval counts a little towards the timeout. Ask less in a step."


class Step(Exchange):
    """Sends one step, keeps its deadline and gathers its `facts`.

    The thread in `run` calls none of the user's code, and leaves only when the step is over or its
    guest is given up. Once `scope` has stopped, the code is not sent and no tool starts.
    """

    sets_variables = True

    def __init__(self, code: str, policy: Policy, caller: CancelScope) -> None:
        super().__init__(policy.max_transfer)
        if not isinstance(code, str):
            raise ConfigError(f"code must be a str, not a {type(code).__name__}.")
        self.code = code[: MAX_CODE_SIZE + 1].encode("utf-8", "surrogatepass")
        if len(self.code) > MAX_CODE_SIZE:
            raise TransferError(
                f"The code is longer than {format_size(MAX_CODE_SIZE)}. Pass data in `variables`."
            )
        self.caller = caller
        """Cancelled when nobody will read the result. An interrupt cancels only `scope`."""
        self.scope = CancelScope(caller)
        self.facts = StepFacts(Output(policy.max_output))
        self.concluded = Latch()
        self.timeout = policy.timeout
        self.stdin: Stdin | None = None
        self.for_agent = False
        self._policy = policy
        self._variables = Payload()

    def upload(self, session: Session, variables: bytearray) -> None:
        """Large variables go ahead, off the step's clock, so that a stop finds no code sent."""
        self._variables = payloads.payload(variables)
        if self._variables.chunked_size:
            (deadline := ProgressDeadline(scope=self.scope)).moved(len(variables))
            chunks = payloads.chunks(variables)
            session.ping(deadline, itertools.takewhile(lambda _: not self.scope.stopped, chunks))

    def run(
        self,
        session: Session | None,
        dispatcher: Callable[[CancelScope, Waiting], ToolDispatcher] | None = None,
    ) -> None:
        facts = self.facts
        facts.timeout = timeout = self.timeout
        if session is None or self.scope.stopped:
            facts.stopped_by = "interrupt" if self.scope.cancelled else "budget"
            return
        running = self._running = CancelScope(self.scope, timeout)
        clock = StepClock(running, timeout, lambda: session.send(self._new_deadline()))
        self._session = session
        self._calls = dispatcher(running, clock.stopped_for) if dispatcher else None
        run = Run(step=facts.number, code=self.code, variables=self._variables)
        run.timeout_ms, run.as_script = round(timeout * 1000), facts.as_script
        run.for_agent = self.for_agent
        run.has_stdin = self.stdin is not None
        try:
            facts.sent = not session.ended
            session.begin(self, self._messages(run))
            if not running.wait(self.over):
                # If we woke late, as a frozen host does, the result may be waiting to be read.
                late = min(-running.remaining, INTERRUPT_GRACE)
                CancelScope(timeout=late).wait(self.over)
        finally:
            if not self.over.done():
                if self.scope.expired:
                    facts.stopped_by = "budget"
                elif not session.guest.hung_up:
                    facts.stopped_by = "timeout" if running.expired else "interrupt"
                self._stop()
            facts.clock_stopped = clock.has_stopped
            if self._calls:
                went_well = facts.finished and not facts.finished.HasField("error")
                has_failed = bool(facts.stopped_by) or not went_well
                was_stopped = bool(facts.stopped_by) or not facts.finished
                facts.calls = self._calls.finish(has_failed=has_failed, was_stopped=was_stopped)
                facts.tool_has_raised = self._calls.has_raised
                if facts.stopped_by == "timeout" and clock.counted > timeout / 2:
                    facts.calls.append(_MANY_WAITS)

    def _new_deadline(self) -> Iterable[HostMessage]:
        """It is read as it is sent, so the last to arrive is the newest."""
        if not self.over.done():
            left = round(max(0, self._running.remaining) * 1000)
            yield HostMessage(deadline=Deadline(step=self.facts.number, remaining_ms=left))

    def _messages(self, run: Run) -> Iterable[HostMessage]:
        return [HostMessage(run=run)]

    def end(self) -> None:
        if self._calls:
            self._calls.close()
        super().end()

    def _stop(self) -> None:
        """Interrupt, then kill the step's processes, then kill the guest."""
        if self._calls:
            self._calls.abandon()
        guest, number = self._session.guest, self.facts.number
        logger.debug("guest %s: stopping step %d (%s)", guest.name, number, self.facts.stopped_by)
        try:
            # Several times, since the first may overtake the step itself.
            for kill, grace in [(False, INTERRUPT_GRACE / 5)] * 5 + [(True, KILL_GRACE)]:
                guest.stop_step(number, kill=kill)
                if CancelScope(timeout=grace).wait(self.over):
                    return
        finally:
            if not self.over.done():
                self._session.end("stopped answering")

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        facts = self.facts
        facts.output.add(message.output)
        if kind in ("tool_call", "answer") and facts.answer:
            raise ProtocolError("a call after final_answer")
        if kind == "tool_call" and self._calls:
            # Replies that wait together share a message, so only a lone one is hurried.
            send = self._session.send if message.more_calls else self._session.send_now
            for call in (message.tool_call, *message.more_calls):
                self._calls.start(facts.number, call, self.take(call.arguments), send)
        elif kind == "withdrawal" and self._calls:
            self._calls.withdraw(message.withdrawal.call)
        elif kind == "program" and self.stdin:
            self.stdin.answer(0, self._session.send, self.scope)
        elif kind == "answer":
            facts.answer = bytes(self.take(message.answer.arguments))
            if not facts.answer:
                raise ProtocolError("an empty answer")
        elif kind == "artifact":
            mime, data = message.artifact.mime, message.artifact.data
            too_much = len(facts.artifacts) >= MAX_ARTIFACTS or len(data) > MAX_ARTIFACT_SIZE
            if too_much or mime not in ARTIFACT_TYPES:
                raise ProtocolError("an artifact that is not allowed")
            facts.artifacts.append(Artifact(mime, data))
        elif kind in ("finished", "died"):
            number = getattr(message, kind).step
            if number != facts.number or message.died.restored_step >= number:
                raise ProtocolError("the result of another step")
            if kind == "died":
                facts.died = message.died
                cause = printable(message.died.cause[:200])
                logger.debug("guest %s: its interpreter %s", self._session.guest.name, cause)
            else:
                facts.value = bytes(self.take(message.finished.value))
                facts.finished, facts.files_unchanged = message.finished, message.files_unchanged
            return True
        elif kind or not message.output:
            return super().handle(kind, message)
        return False
