"""The parents of this process: one for each plan, renewed as it ages and ended when unused."""

import atexit
import os
import threading
import time

from codeact_harness.common import Alarm, Promise, clock, io_loop, off_loop
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.bubblewrap.parent import Parent
from codeact_harness.executors.bubblewrap.plan import Plan

# Guests share their parent's hash seed and address layout, so no parent serves for long.
MAX_GUESTS = 1000
MAX_AGE = 600
MAX_IDLE = 300
MAX_KEPT = 4


class SharedParent:
    """A parent and those who use it. One task starts it, waits until none does, and ends it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.parent = Parent(plan)
        self.started: Promise[None] = Promise()
        self.successor: SharedParent | None = None
        self.users: set[object] = set()
        self.served = 0
        self.since = self.last_used = time.monotonic()
        self._alarm: Alarm | None = None
        self._is_retired = False
        _alive.add(self)
        self.ended = io_loop.start(self._serve())

    def leave(self, user: object) -> None:
        self.last_used = time.monotonic()
        self.users.discard(user)
        if self._is_retired or len(_current) > MAX_KEPT:
            self._wake()

    def retire(self) -> None:
        """It takes no more guests, and ends after the last."""
        self._is_retired = True
        self._wake()

    @property
    def can_serve(self) -> bool:
        return not self._is_retired

    @property
    def is_due(self) -> bool:
        return self.served >= MAX_GUESTS or time.monotonic() - self.since > MAX_AGE

    def _wake(self) -> None:
        if self._alarm:
            self._alarm.ring()

    async def _serve(self) -> None:
        self._alarm = Alarm()
        if await off_loop(self._start):
            while not self._is_over():
                await self._alarm.sleep(clock.now() + MAX_IDLE / 4)
            await off_loop(self.parent.close)
        _alive.discard(self)

    def _start(self) -> bool:
        try:
            self.parent.start()
        except OSError as error:
            failure = ExecutorError(f"Cannot start bubblewrap: {error}. Run `codeact doctor`.")
            failure.__context__ = error
            self._fail(failure)
            return False
        except Exception as error:
            self._fail(error)
            return False
        self.started.set_result(None)
        return True

    def _fail(self, error: Exception) -> None:
        self._is_retired = True
        self.parent.close()
        self.started.set_exception(error)

    def _is_over(self) -> bool:
        with _lock:
            _trim()
            if not self.users and time.monotonic() - self.last_used > MAX_IDLE:
                self._is_retired = True
            return self._is_retired and not self.users


_lock = threading.Lock()
_current: dict[Plan, SharedParent] = {}
_alive: set[SharedParent] = set()


def join(plan: Plan, user: object) -> SharedParent:
    """Return a started parent, which lasts until `user` leaves it."""
    with _lock:
        _current[plan] = shared = _choose(plan, _current.pop(plan, None))
        shared.users.add(user)
        shared.served += 1
        _trim()
    try:
        shared.started.result()
    except BaseException:
        shared.leave(user)
        raise
    return shared


def _trim() -> None:
    """The least recently used come first."""
    for unused in [one for one in _current.values() if not one.users][:-MAX_KEPT]:
        for shared in filter(None, (_current.pop(unused.plan), unused.successor)):
            shared.retire()


def _choose(plan: Plan, shared: SharedParent | None) -> SharedParent:
    """An old one serves on while its successor starts."""
    if shared and shared.successor and (shared.successor.started.done() or not shared.can_serve):
        shared.retire()
        shared = shared.successor
    if not (shared and shared.can_serve):
        return SharedParent(plan)
    if shared.is_due and not shared.successor:
        shared.successor = SharedParent(plan)
    return shared


@atexit.register
def end_unused() -> None:
    """The others end a moment after this process."""
    io_loop.wait_for_cleanups()
    with _lock:
        unused = [one for one in _alive.copy() if one.started.done() and not one.users]
        for shared in unused:
            shared.retire()
    for shared in unused:
        shared.ended.result()


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    for shared in _alive:
        shared.parent.let_go()
    _alive.clear()
    _current.clear()


os.register_at_fork(after_in_child=_forget)
