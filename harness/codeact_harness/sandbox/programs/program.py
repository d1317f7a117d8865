"""One program, from its start to its last message.

The guest keeps the call's limits, since it alone can measure them. The host has a deadline too.
"""

from collections.abc import Callable, Iterator

from codeact_harness.common import CancelScope, clock
from codeact_harness.errors import ProtocolError
from codeact_harness.sandbox.operation import INTERRUPT_GRACE, Operation
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.programs.outcome import ProgramFacts
from codeact_harness.sandbox.programs.stdin import Feeder
from codeact_harness.session.session import Session
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, StartProgram


class Program(Operation[ProgramFacts]):
    """Its request may have to wait behind a file, and its clock starts only as that is sent."""

    kills = 4  # The request may still be on its way when the first ones arrive.
    is_in_background = False

    def __init__(
        self,
        request: StartProgram,
        stdin: Feeder,
        caller: CancelScope,
        on_stdout: Callable[[bytes], None] | None = None,
    ) -> None:
        super().__init__(ProgramFacts(request=request, output=Output(request.max_output)), caller)
        self.stdin = stdin
        self._on_stdout = on_stdout
        self._is_withdrawn = False

    def __str__(self) -> str:
        return f"program {self.facts.request.program}"

    async def run(self, session: Session) -> None:
        started = clock.now()
        try:
            await super().run(session)
        finally:
            self.facts.duration = clock.now() - started

    def _send(self) -> None:
        self.session.begin_program(self, self._request)

    def _request(self, number: int) -> Iterator[HostMessage]:
        request = self.facts.request
        request.program = number
        if self._is_withdrawn:
            return
        self.facts.sent = True
        first_input = self.stdin.first()
        if first_input is not None:
            request.input.CopyFrom(first_input)
            request.input_size = self.stdin.size
        # The guest's own clock gets to act first.
        self.deadline_scope.deadline = clock.now() + request.timeout_ms / 1000 + INTERRUPT_GRACE / 2
        yield HostMessage(start_program=request)

    async def _stop(self) -> None:
        self._is_withdrawn = not self.facts.sent
        if self._is_withdrawn:
            self.facts.stopped_by = "interrupt"
            self.session.forget_program(self)
        else:
            await super()._stop()

    def _ask_to_stop(self, *, kill: bool) -> None:
        """A program is always killed."""
        self.session.guest.stop_program(self.facts.request.program)

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        event = message.program
        if message.output or not (event.output or event.wants_input or event.HasField("exit")):
            raise ProtocolError("a malformed message about a program")
        for piece in event.output:
            self._take_output(piece.is_stderr, piece.data, piece.skipped)
        if event.wants_input:
            self.stdin.answer(event.program, self.session.outbox.send, self.scope)
        if event.HasField("exit"):
            self.facts.exit = event.exit
        return self.facts.exit is not None

    def _take_output(self, is_stderr: bool, data: bytes, skipped: int) -> None:
        self.facts.output.add_piece(is_stderr, data, skipped)
        if self._on_stdout and not is_stderr:
            self._on_stdout(data)
