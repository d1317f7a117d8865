"""Bounds what is under way in one direction, and notices a peer that has gone silent."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from codeact_harness.errors import ProtocolError
from codeact_proto import CHUNK_SIZE

# A sender may begin a message while less than this is unacknowledged.
WINDOW = 2 * CHUNK_SIZE
_LEAST_CREDIT = WINDOW // 4
# So that a flood of empty messages fills the window too.
_COST_OF_A_MESSAGE = 128
_MISSED_HEARTBEATS = 3


class Window:
    """The sender's count."""

    def __init__(self) -> None:
        self._unacknowledged = 0
        self._changed = asyncio.Event()
        self._is_closed = False

    @property
    def is_full(self) -> bool:
        return self._unacknowledged >= WINDOW

    def spend(self, message: bytes) -> None:
        self._unacknowledged += len(message) + _COST_OF_A_MESSAGE

    def refund(self, credit: int) -> None:
        if credit > self._unacknowledged:
            raise ProtocolError("credit for more than it was sent")
        self._unacknowledged -= credit
        self._changed.set()

    async def await_room(self) -> None:
        """Raise OSError once it is closed."""
        while self.is_full and not self._is_closed:
            self._changed.clear()
            await self._changed.wait()
        if self._is_closed:
            raise ConnectionAbortedError

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()


class Inbox:
    """The receiver's messages that have arrived and not been taken. One task takes them."""

    def __init__(self) -> None:
        self._messages: deque[bytes] = deque()
        self._uncredited = 0
        self._taken = 0
        self._changed = asyncio.Event()
        self._is_closed = False

    def put(self, message: bytes) -> None:
        if self._uncredited >= WINDOW:
            raise ProtocolError("more than its window allows")
        self._uncredited += len(message) + _COST_OF_A_MESSAGE
        self._messages.append(message)
        self._changed.set()

    async def take(self) -> bytes | None:
        """Return None once it is closed and empty."""
        while not self._messages:
            if self._is_closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        message = self._messages.popleft()
        self._taken += len(message) + _COST_OF_A_MESSAGE
        return message

    def take_credit(self) -> int:
        """What to acknowledge now. It is 0 until that is worth a message."""
        if self._taken < _LEAST_CREDIT:
            return 0
        credit = self._taken
        self._taken = 0
        self._uncredited -= credit
        return credit

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()


async def keep_heartbeat(
    interval: float, beat: Callable[[], Awaitable[None]], heard: asyncio.Event
) -> None:
    """Return when the peer has been silent for too long. Its reader sets `heard`.

    This counts intervals, and reads no clock, so that our own freeze is not held against the peer.
    """
    missed = 0
    while missed < _MISSED_HEARTBEATS:
        heard.clear()
        await asyncio.sleep(interval)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(interval):  # The peer may not be reading.
                await beat()
        missed = 0 if heard.is_set() else missed + 1
