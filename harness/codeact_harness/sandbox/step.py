"""One step, from its Run message to its result. The host's clock and counters decide."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from codeact_harness.common.text import printable
from codeact_harness.common.units import format_size
from codeact_harness.errors import ProtocolError, TransferError
from codeact_harness.policy.policy import Policy
from codeact_harness.results import Answer, Artifact, State, Status, StepError, StepResult
from codeact_harness.sandbox.output import Stream
from codeact_harness.sandbox.tool_calls import ToolDispatcher
from codeact_harness.session import payloads
from codeact_harness.session.exchanges import Exchange, ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto import ARTIFACT_TYPES, CHUNK_SIZE, MAX_ARTIFACT_SIZE, MAX_ARTIFACTS, codec
from codeact_proto.v1.executor_pb2 import Died, Finished, GuestMessage, HostMessage, Run

# Takes "stdout" or "stderr", and the text.
OnOutput = Callable[[str, str], object]

# Time for KeyboardInterrupt to unwind the step, and then for the guest to kill it.
INTERRUPT_GRACE = 0.5
_KILL_GRACE = 4.0  # a hundred large processes take a while to die

_LOST_VARIABLES = "All variables, imports and functions are gone. Files are still there."
LOST_GUEST = (
    "The sandbox was replaced: all variables, imports, functions and scratch files are gone."
)
_ROLLED_BACK = (
    "Variables, imports and functions are back as they were at the end of step {}. Changes to "
    "files and calls to tools were not undone. Threads, pools, subprocesses and connections "
    "are gone."
)
_DROPPED = (
    f"{{}} figures or tables were left out: a step may show {MAX_ARTIFACTS}, of "
    f"{format_size(MAX_ARTIFACT_SIZE)} each."
)
_NOT_RUN = "This happened before the step began, so its code was not run."


class Step(Exchange):
    def __init__(
        self,
        code: bytes,
        variables: bytearray,
        policy: Policy,
        calls: ToolDispatcher,
        on_output: OnOutput | None = None,
    ) -> None:
        super().__init__(policy.max_transfer)
        self.code = code
        self._variables = variables
        self._policy = policy
        self._calls = calls
        self._on_output = on_output
        self._artifacts: list[Artifact] = []
        self._streams = Stream(policy.max_output), Stream(policy.max_output)
        self._wake = threading.Event()
        self._sent = self._timed_out = self._interrupted = self.abandoned = False
        self._answer = self._value = b""
        self._finished: Finished | None = None
        self._died: Died | None = None

    def run(self, session: Session, number: int) -> None:
        """Return when the step is over, one way or another."""
        self._session, self._number = session, number
        self._started = time.monotonic()
        large = len(self._variables) > CHUNK_SIZE
        (deadline := ProgressDeadline()).moved(len(self._variables))
        self._deadline = self._started + (deadline.remaining if large else 0) + self._policy.timeout
        try:
            session.begin(self, self._messages())
            while not self.over.is_set() and not self._interrupted:
                remaining = self._deadline - time.monotonic()
                if remaining <= 0:
                    self._timed_out = True
                    break
                # The deadline draws in once large variables are on their way.
                self._wake.wait(min(remaining, 0.05) if large and not self._sent else remaining)
                self._wake.clear()
                self._tell(final=False)
        except BaseException:
            self.abandoned = True
            raise
        finally:
            self._stop()
        self._tell(final=True)

    def interrupt(self) -> None:
        self._interrupted = True
        self._wake.set()

    def abandon(self) -> None:
        """Stop the step for a caller who will not read its result."""
        self.abandoned = True
        self.interrupt()

    def end(self) -> None:
        self._calls.close()
        super().end()
        self._wake.set()

    def _tell(self, *, final: bool) -> None:
        if self._on_output:
            for name, stream in zip(("stdout", "stderr"), self._streams, strict=True):
                if text := stream.news(final=final):
                    self._on_output(name, text)

    def _messages(self) -> Iterator[HostMessage]:
        variables, self._variables = self._variables, bytearray()
        yield from payloads.chunks(variables)
        self._deadline = min(self._deadline, time.monotonic() + self._policy.timeout)
        self._sent = True
        run = Run(step=self._number, code=self.code, variables=payloads.payload(variables))
        run.timeout_ms = round(self._policy.timeout * 1000)
        yield HostMessage(run=run)

    def _stop(self) -> None:
        """Interrupt, then kill the step's processes, then kill the guest."""
        self._calls.close()
        try:
            # Several times, since the first may overtake the step itself.
            for kill, grace in [(False, INTERRUPT_GRACE / 5)] * 5 + [(True, _KILL_GRACE)]:
                if not self.over.is_set():
                    self._session.is_recovering = True
                    self._session.guest.stop_step(self._number, kill=kill)
                    self.over.wait(grace)
        finally:
            if not self.over.is_set():
                self._session.end("stopped answering")

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        for output in message.output:
            self._streams[output.is_stderr].add(output.data, output.skipped)
            if self._on_output:
                self._wake.set()
        if kind in ("tool_call", "answer") and self._answer:
            raise ProtocolError("a call after final_answer")
        if kind == "tool_call":
            arguments = self.take(message.tool_call.arguments)
            self._calls.start(self._number, message.tool_call, arguments, self._session.send)
        elif kind == "answer":
            self._answer = bytes(self.take(message.answer.arguments))
            if not self._answer:
                raise ProtocolError("an empty answer")
        elif kind == "artifact":
            mime, data = message.artifact.mime, message.artifact.data
            too_much = len(self._artifacts) >= MAX_ARTIFACTS or len(data) > MAX_ARTIFACT_SIZE
            if too_much or mime not in ARTIFACT_TYPES:
                raise ProtocolError("an artifact that is not allowed")
            self._artifacts.append(Artifact(mime, data))
        elif kind in ("finished", "died"):
            if (
                getattr(message, kind).step != self._number
                or message.died.restored_step >= self._number
            ):
                raise ProtocolError("the result of another step")
            if kind == "died":
                self._died = message.died
                self._session.is_recovering = True
            else:
                self._value = bytes(self.take(message.finished.value))
                self._finished = message.finished
            return True
        elif kind or not message.output:
            return super().handle(kind, message)
        return False

    def result(self, fetch_value: Callable[[int], bytes | bytearray]) -> StepResult:
        status, state, error, notes = self._verdict()
        answer = None
        if self._answer:
            try:
                answer = Answer(*payloads.decode_arguments(self._answer, self._policy.max_transfer))
            except codec.CodecError as problem:
                notes.append(f"final_answer was ignored: {problem}.")
        stdout, stderr = self._streams
        return StepResult(
            step=self._number,
            status=status,
            state=state,
            restored_step=(self._died and self._died.restored_step) or None,
            artifacts=tuple(self._artifacts),
            stdout=stdout.text(),
            stderr=stderr.text(),
            truncated=stdout.truncated or stderr.truncated,
            text=self._bounded(self._finished.text) if self._finished else "",
            error=error,
            answer=answer,
            notes=tuple(notes),
            duration=time.monotonic() - self._started,
            _load_value=_value_loader(self._finished, self._value, self._policy, fetch_value),
        )

    def _verdict(self) -> tuple[Status, State, StepError | None, list[str]]:
        finished, died = self._finished, self._died
        status: Status = "ok"
        error, notes = None, []
        out_of_memory = f"the step needed more than {format_size(self._policy.memory)} of memory"
        if finished and finished.HasField("error"):
            status = "out_of_memory" if finished.out_of_memory else "error"
            raised = finished.error
            error = StepError(*map(self._bounded, (raised.type, raised.message, raised.traceback)))
        elif not finished and (died or self._session.guest).out_of_memory:
            status, error = "out_of_memory", StepError("MemoryError", out_of_memory)
        elif not finished:
            cause = f"interpreter {died.cause[:200]}" if died else f"guest {self._session.ended}"
            status, error = "crashed", StepError("Crash", f"the {cause}")

        if self._timed_out:
            where = error.traceback.removesuffix("KeyboardInterrupt\n") if error else ""
            message = f"the step ran for more than {self._policy.timeout:g} s and was stopped"
            trace = f"{where}TimeoutError: {message}\n" if where else ""
            status, error = "timeout", StepError("TimeoutError", message, trace)
        if finished:
            if finished.dropped_artifacts:
                notes.append(_DROPPED.format(finished.dropped_artifacts))
            return status, "kept", error, notes
        restored = died.restored_step if died else 0
        notes.append(
            _ROLLED_BACK.format(restored) if restored else _LOST_VARIABLES if died else LOST_GUEST
        )
        if died.before_step if died else not self._sent:
            notes.append(_NOT_RUN)
        return status, "rolled_back" if restored else "lost", error, notes

    def _bounded(self, text: str) -> str:
        # The guest cuts at max_output, and then says so in a few more words.
        return text[: self._policy.max_output + 200]


def _value_loader(
    finished: Finished | None,
    data: bytes,
    policy: Policy,
    fetch_value: Callable[[int], bytes | bytearray],
) -> Callable[[], Any] | None:
    if not finished or not (data or finished.value_held or finished.value_problem):
        return None
    step, problem = finished.step, finished.value_problem[:1000]

    def load() -> Any:
        try:
            if problem:
                raise codec.CodecError(printable(problem))
            return codec.decode(data or fetch_value(step), policy.max_transfer)
        except codec.CodecError as error:
            raise TransferError(f"The value of step {step} is not available: {error}.") from None

    return load
