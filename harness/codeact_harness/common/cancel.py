"""Cancellation and deadlines, for everything from a batch down to one tool call."""

import asyncio
import bisect
import contextlib
import functools
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from codeact_harness.common import clock
from codeact_harness.common.latch import Latch, Promise
from codeact_harness.common.loops import as_users_code, on_loop
from codeact_harness.common.threads import in_thread
from codeact_harness.common.waiting import Alarm, is_blocking

Result = TypeVar("Result")


class Cancelled(BaseException):
    """Nobody waits for this work any more."""


class DeadlineExceeded(Exception):
    """A scope's time ran out, as opposed to a TimeoutError that the user's code raised."""


class _Canceller(Alarm):
    """Cancels the task that made it, where another alarm would wake it."""

    def __init__(self) -> None:
        super().__init__()
        self.set_for = -math.inf
        self.task = asyncio.current_task()

    def wake_task(self) -> None:
        if self.task:
            self.task.cancel()
            self.task = None


class CancelScope:
    """Says whether work should stop, and ends every wait within it when it should.

    A scope stops when it or an ancestor is cancelled, or at the earliest of their deadlines, and
    stays stopped. Each waiter keeps the deadline itself. Any thread may call any method.
    """

    def __init__(
        self,
        parent: "CancelScope | None" = None,
        timeout: float | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.loop: asyncio.AbstractEventLoop | None = loop or (parent.loop if parent else None)
        """The caller's event loop, on which its coroutines are to run."""
        self._deadline = math.inf if timeout is None else clock.now() + timeout
        self._cancelled = False
        self._ancestors: tuple[CancelScope, ...] = (parent, *parent._ancestors) if parent else ()
        self._alarms: set[Alarm] = set()
        """Of those who wait in it, or in a scope within it."""
        self._pause_ends: list[float] = []
        """In order."""
        self._moving: threading.RLock = parent._moving if parent else threading.RLock()

    @property
    def deadline(self) -> float:
        deadline = self._deadline
        for scope in self._ancestors:
            deadline = min(deadline, scope._deadline)
        return deadline

    @deadline.setter
    def deadline(self, own: float) -> None:
        is_earlier = own < self._deadline
        self._deadline = own
        if is_earlier:
            for alarm in self._alarms.copy():
                if own < alarm.set_for:
                    alarm.ring()

    @property
    def cancelled(self) -> bool:
        return self._cancelled or any(scope._cancelled for scope in self._ancestors)

    @property
    def remaining(self) -> float:
        return self.deadline - clock.now()

    @property
    def expired(self) -> bool:
        return clock.now() >= self.deadline

    @property
    def stopped(self) -> bool:
        now = clock.now()
        for scope in (self, *self._ancestors):  # noqa: SIM110  (each tool call asks, and often)
            if scope._cancelled or now >= scope._deadline:
                return True
        return False

    def cancel(self) -> None:
        self._cancelled = True
        for alarm in self._alarms.copy():
            alarm.ring()

    def check(self) -> None:
        if self.stopped:
            raise DeadlineExceeded if self.expired else Cancelled

    # Moving its deadline.

    def extend(self, seconds: float) -> None:
        """Move its own deadline, unless that has passed."""
        with self._moving:
            if clock.now() < self._deadline:
                self.deadline = self._deadline + seconds

    @contextlib.contextmanager
    def paused(self, limit: float, *, alone: bool = False) -> Iterator[None]:
        """Stop its clock for `limit` seconds at most. Pauses may overlap.

        Its ancestors' clocks stop too, unless it pauses `alone`.
        """
        ancestors = () if alone else self._ancestors
        scopes = () if self.expired else (self, *ancestors)
        end = clock.now() + limit
        for scope in scopes:
            scope._change_pauses(lambda ends: bisect.insort(ends, end))
        try:
            yield
        finally:
            for scope in scopes:
                scope._change_pauses(lambda ends: ends.pop(bisect.bisect_left(ends, end)))

    def _change_pauses(self, change: Callable[[list[float]], object]) -> None:
        """The deadline always allows for the rest of the longest."""
        with self._moving:
            now = clock.now()
            before = max([now, *self._pause_ends[-1:]])
            change(self._pause_ends)
            after = max([now, *self._pause_ends[-1:]])
            self.extend(after - before)

    # Waiting in it.

    async def wait_until(self, condition: Callable[[], bool], alarm: Alarm) -> bool:
        """Return True once `condition` holds, or False when the scope stops first.

        Whoever may make the condition true rings `alarm`.
        """
        try:
            self._add_alarm(alarm)
            while not condition():
                if self.stopped:
                    return False
                await alarm.sleep(self.deadline)
            return True
        finally:
            self._remove_alarm(alarm)

    def _add_alarm(self, alarm: Alarm) -> None:
        for scope in (self, *self._ancestors):
            scope._alarms.add(alarm)

    def _remove_alarm(self, alarm: Alarm) -> None:
        for scope in (self, *self._ancestors):
            scope._alarms.discard(alarm)

    async def wait(self, future: Future[Any] | Latch | None = None) -> bool:
        """Return True when `future` is done, or False when the scope stops first."""
        future = future or Latch()
        if future.done():
            return True
        alarm = Alarm()
        future.add_done_callback(alarm.ring)
        return await self.wait_until(future.done, alarm)

    async def result(self, future: Future[Result] | Promise[Result]) -> Result:
        if not await self.wait(future):
            self.check()
        return future.result()

    async def in_thread(self, work: Callable[[], Result]) -> Result:
        """Do work that knows no scope on a thread, which is left behind if the scope stops."""
        self.check()
        return await self.result(in_thread(work))

    async def settle(self, value: Awaitable[Result] | Result) -> Result:
        """Await the user's `value` if it is awaitable, and cancel it if the scope stops."""
        if not inspect.isawaitable(value):
            return value
        future = on_loop(value, self.loop)
        try:
            return await self.result(future)
        finally:
            future.cancel()

    async def await_here(self, work: Awaitable[Result]) -> Result:
        """Like `settle`, and far cheaper, for a task on the user's loop that nobody waits for.

        Only `cancel` ends it, and it takes as long to end as `work` does.
        """
        canceller = _Canceller()
        self._add_alarm(canceller)
        if self.cancelled:
            canceller.ring()
        try:
            return await as_users_code(work, self.loop)
        except asyncio.CancelledError:
            self.check()
            raise
        finally:
            canceller.task = None
            self._remove_alarm(canceller)

    async def call(self, function: Callable[[], Any], *, detach: bool = False) -> Any:
        """Call the user's function, sync or async.

        In a sync call, a sync function stays on the caller's thread, where nothing can cut it
        short. With `detach`, it gets a thread there too.
        """
        if is_async(function) or (is_blocking() and not detach):
            return await self.settle(function())
        return await self.settle(await self.in_thread(function))


def is_async(function: Callable[..., object]) -> bool:
    """Whether calling it only makes a coroutine."""
    while isinstance(function, functools.partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def callers_scope() -> CancelScope:
    """For a public call. The coroutines of an async caller run on its own loop."""
    return CancelScope(loop=None if is_blocking() else asyncio.get_running_loop())
