"""Limits on how many may do something at once."""

import asyncio
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

from codeact_harness.common.cancel import CancelScope
from codeact_harness.common.waiting import Alarm, is_blocking, off_loop

Result = TypeVar("Result")
_Line = OrderedDict[Alarm, None]

# More would only wait for Python's lock, and make the loop wait for it too.
_COMPUTING_AT_ONCE = 4


class Slots:
    """A semaphore that threads and the tasks of any loop can share. One slot makes it a lock.

    Each loop's tasks wait in a line of their own, and so do threads. A free slot goes to whichever
    first in line comes for it, so a loop that is blocked holds up nobody else.

    A holder is any object. To release one that has no slot does nothing, so a caller can arrange
    for that before it acquires, and Ctrl-C then cannot leak a slot.
    """

    def __init__(self, count: int = 1) -> None:
        self._count = count
        self._holders: set[object] = set()
        self._lines: dict[asyncio.AbstractEventLoop | None, _Line] = {}
        self._lock = threading.Lock()

    def try_acquire(self, holder: object) -> bool:
        with self._lock:
            if self._lines or not self._has_room:
                return False
            self._holders.add(holder)
            return True

    async def acquire(self, holder: object, scope: CancelScope | None = None) -> None:
        """Raise if the scope stops first."""
        if self.try_acquire(holder):
            return
        scope = scope or CancelScope()
        alarm = Alarm()
        with self._lock:
            line = self._lines.setdefault(alarm.loop, OrderedDict())
            line[alarm] = None
        try:
            if not await scope.wait_until(lambda: self._take_if_first(holder, alarm, line), alarm):
                scope.check()
        finally:
            with self._lock:
                del line[alarm]
                if not line:
                    del self._lines[alarm.loop]
                self._wake_the_first()

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            self._wake_the_first()

    @property
    def _has_room(self) -> bool:
        return len(self._holders) < self._count

    def _take_if_first(self, holder: object, alarm: Alarm, line: _Line) -> bool:
        with self._lock:
            if not self._has_room or next(iter(line)) is not alarm:
                return False
            self._holders.add(holder)
            return True

    def _wake_the_first(self) -> None:
        if self._has_room:
            for line in self._lines.values():
                next(iter(line)).ring()


_limits: weakref.WeakValueDictionary[tuple[int, str], Slots] = weakref.WeakValueDictionary()


def shared_slots(kind: str, at_once: int) -> Slots:
    """The same for all tasks of this loop that do work of that kind."""
    key = (id(asyncio.get_running_loop()), kind)
    slots = _limits.get(key)
    if slots is None:
        slots = Slots(at_once)
        _limits[key] = slots
    return slots


async def in_limited_thread(
    kind: str, at_once: int, work: Callable[[], Result], scope: CancelScope | None = None
) -> Result:
    """Like `off_loop`, but the tasks of one loop do only so much work of one kind at once.

    A slot is held until its task has gone on. So thousands of tasks that arrive together reach
    their loop a few at a time. `scope` ends only the wait for a slot.
    """
    if is_blocking():
        return work()
    slots = shared_slots(kind, at_once)
    holder = object()
    await slots.acquire(holder, scope)
    try:
        return await off_loop(work)
    finally:
        slots.release(holder)


async def compute(work: Callable[[], Result], scope: CancelScope | None = None) -> Result:
    """Like `off_loop`, for work that keeps a processor busy. Other such work waits for it."""
    return await in_limited_thread("compute", _COMPUTING_AT_ONCE, work, scope)
