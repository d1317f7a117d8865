"""A program that runs in the background, with a stdin and an output that are both live."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator

from codeact_harness.common import CancelScope, Latch, Slots
from codeact_harness.errors import ProtocolError, TransferError
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.programs.relay import Relay
from codeact_proto import CHUNK_SIZE, OUTPUT_WINDOW
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, OutputCredit, StartProgram

# Past its window, a guest may still read each of two pipes twice.
_MOST_UNREAD = OUTPUT_WINDOW + 5 * CHUNK_SIZE
# Its request may have to wait behind a large file.
_START_TIMEOUT = 120


class Spawned(Program):
    """Use it on the I/O loop. A slow reader holds the program up, as a full pipe would."""

    is_in_background = True

    def __init__(self, request: StartProgram) -> None:
        self._changed = asyncio.Event()
        self._input = Relay(b"", on_taken=self._changed.set)
        super().__init__(request, self._input, CancelScope())
        self.pid: int | None = None
        self.begun = Latch()
        """Set once it has a pid, or will never have one."""
        self._unread: list[tuple[bool, bytearray]] = []
        self._uncredited = 0
        self._consumed = 0
        self._writing = Slots()
        self._is_input_closed = False
        self.concluded.add_done_callback(lambda _: self._changed.set())

    async def _wait(self) -> None:
        """Its caller waits for the pid, and its own deadline may be a month away."""
        answered = Latch()
        self.begun.add_done_callback(lambda _: answered.set())
        self.over.add_done_callback(lambda _: answered.set())
        if await CancelScope(self.deadline_scope, _START_TIMEOUT).wait(answered):
            await super()._wait()

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        event = message.program
        if event.pid:
            if self.pid:
                raise ProtocolError("a second pid")
            self.pid = event.pid
            self.begun.set()
            return False
        return await super().handle(kind, message)

    def _take_output(self, is_stderr: bool, data: bytes, skipped: int) -> None:
        if not self.facts.request.streams_output:
            super()._take_output(is_stderr, data, skipped)
            return
        self._uncredited += len(data)
        if not data or self._uncredited > _MOST_UNREAD:
            raise ProtocolError("more output than its window allows")
        self.facts.output.streams[is_stderr].add_and_cut(data)
        self._queue(is_stderr, data)

    def _queue(self, is_stderr: bool, data: bytes) -> None:
        for is_earlier_stderr, earlier in itertools.islice(reversed(self._unread), 2):
            if is_earlier_stderr == is_stderr:
                earlier += data
                break
        else:
            self._unread.append((is_stderr, bytearray(data)))
        self._changed.set()

    async def forward_output(self, on_bytes: Callable[[str, bytes], Awaitable[None]]) -> None:
        """Return once the program has ended, and all its output has been taken."""
        while self._unread or not self.concluded.done():
            if not self._unread:
                await self._await_change()
                continue
            is_stderr, data = self._unread.pop(0)
            await on_bytes("stderr" if is_stderr else "stdout", bytes(data))
            is_credit_on_its_way = self._consumed > 0
            self._consumed += len(data)
            if not (is_credit_on_its_way or self.over.done()):
                self.session.outbox.send_now(self._credit())

    def _credit(self) -> Iterator[HostMessage]:
        """It is made as it is sent, so none pile up for a guest that reads nothing."""
        size = self._consumed
        self._consumed = 0
        self._uncredited -= size
        program = self.facts.request.program
        yield HostMessage(output_credit=OutputCredit(program=program, size=size))

    async def write(self, data: bytes) -> None:
        """Return when at most one chunk has yet to be sent."""
        writer = object()
        try:
            await self._writing.acquire(writer)
            for start in range(0, len(data), CHUNK_SIZE):
                while self._input.unsent >= CHUNK_SIZE and not self.concluded.done():
                    await self._await_change()
                if self.concluded.done() or self.over.done():
                    raise TransferError("The program has ended, so it takes no more input.")
                if self._is_input_closed:
                    raise TransferError("The program's stdin has been closed.")
                self._input.write(data[start : start + CHUNK_SIZE])
        finally:
            self._writing.release(writer)

    async def close_input(self) -> None:
        """After the writes that came before."""
        closer = object()
        await self._writing.acquire(closer)
        self._is_input_closed = True
        self._input.end()
        self._writing.release(closer)

    async def _await_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
