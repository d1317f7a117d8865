"""One program, from its start to its last message.

The guest keeps the call's limits, since it alone can measure them. The host has a deadline too.
"""

import threading
from collections.abc import Iterator

from codeact_harness.common import CancelScope, Latch, clock, logger
from codeact_harness.errors import ProtocolError
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.programs.outcome import ProgramFacts
from codeact_harness.sandbox.programs.stdin import Stdin
from codeact_harness.sandbox.steps.step import INTERRUPT_GRACE, KILL_GRACE
from codeact_harness.session.exchanges import Exchange
from codeact_harness.session.session import Session
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, StartProgram


class Program(Exchange):
    """`run` calls none of the user's code, and lasts until the program or its guest is gone."""

    def __init__(self, request: StartProgram, stdin: Stdin, caller: CancelScope) -> None:
        super().__init__(0)
        self.caller = caller
        """Cancelled when nobody will read the result. An interrupt cancels only `scope`."""
        self.scope = CancelScope(caller)
        self.facts = ProgramFacts(request, Output(request.max_output))
        self.stdin = stdin
        self.concluded = Latch()
        self._sending = threading.Lock()

    def run(self, session: Session) -> None:
        facts, self._session = self.facts, session
        self._running, started = CancelScope(self.scope), clock.now()
        try:
            session.begin_program(self, self._start)
            if not self._running.wait(self.over):
                # If we woke late, as a frozen host does, the result may be waiting to be read.
                CancelScope(timeout=min(-self._running.remaining, INTERRUPT_GRACE)).wait(self.over)
        finally:
            if not self.over.done():
                with self._sending:
                    facts.stopped_by = "timeout" if self._running.expired else "interrupt"
                self._stop()
            facts.duration = clock.now() - started
            facts.loss = None if facts.exit else session.ended
            facts.is_guest_out_of_memory = session.guest.out_of_memory

    def _start(self, number: int) -> Iterator[HostMessage]:
        """The clock starts as this is sent, which may be after some file."""
        request = self.facts.request
        request.program = number
        with self._sending:
            if self.facts.stopped_by:
                return
            self.facts.sent = True
        if (first := self.stdin.first()) is not None:
            request.input.CopyFrom(first)
        self._running.deadline = clock.now() + request.timeout_ms / 1000 + INTERRUPT_GRACE / 2
        yield HostMessage(start_program=request)

    def _stop(self) -> None:
        guest, number = self._session.guest, self.facts.request.program
        if not self.facts.sent:
            self._session.forget_program(self)
            return
        logger.debug("guest %s: stopping program %d", guest.name, number)
        try:
            # Several times, since the first may overtake the program itself.
            for grace in [INTERRUPT_GRACE / 5] * 4 + [KILL_GRACE / 4] * 4:
                guest.stop_program(number)
                if CancelScope(timeout=grace).wait(self.over):
                    return
            # Its result may be behind a file, which has a deadline of its own.
            if transfer := self._session.transfer:
                CancelScope().wait(transfer.over)
                CancelScope(timeout=INTERRUPT_GRACE).wait(self.over)
        finally:
            if not self.over.done():
                self._session.end("stopped answering")

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        event = message.program
        if message.output or not (event.output or event.wants_input or event.HasField("exit")):
            raise ProtocolError("a malformed message about a program")
        self.facts.output.add(event.output)
        if event.wants_input:
            self.stdin.answer(event.program, self._session.send, self.scope)
        if event.HasField("exit"):
            self.facts.exit = event.exit
        return self.facts.exit is not None
