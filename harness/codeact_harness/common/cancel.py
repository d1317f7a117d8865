"""Cancellation and deadlines, for everything from a batch down to one tool call."""

import asyncio
import contextlib
import inspect
import math
import operator
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from codeact_harness.common import clock
from codeact_harness.common.threads import await_thread, in_thread, on_loop

Result = TypeVar("Result")

_LOCK_POLL = 0.02
_is_cancelled = operator.attrgetter("_cancelled")
_own_deadline = operator.attrgetter("_deadline")
_moving = threading.RLock()


class Cancelled(BaseException):
    """Nobody waits for this work any more."""


class DeadlineExceeded(Exception):
    """A scope's time ran out, as opposed to a TimeoutError that the user's code raised."""


class Latch:
    """A future with no value, for a step's path: a real one's locks show in a short step."""

    def __init__(self) -> None:
        self._is_set = False
        self._callbacks: list[Callable[[Any], object]] = []

    def done(self) -> bool:
        return self._is_set

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self._callbacks.append(callback)
        if self._is_set:
            callback(None)

    def set(self) -> None:
        self._is_set = True
        for callback in self._callbacks:
            callback(None)


class CancelScope:
    """Says whether work should stop, and ends every wait within it when it should.

    A scope stops when it or an ancestor is cancelled, or at the earliest of their deadlines, and
    stays stopped. There is no timer and no callback: each waiter keeps the deadline itself, so
    nothing else that runs can delay it. Any thread may call any method.
    """

    def __init__(
        self,
        parent: "CancelScope | None" = None,
        timeout: float | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._deadline = math.inf if timeout is None else clock.now() + timeout
        self._pauses: tuple[float, ...] = ()
        self.loop: asyncio.AbstractEventLoop | None = loop or (parent.loop if parent else None)
        """The caller's event loop, on which its coroutines are to run."""
        self._ancestors: tuple[CancelScope, ...] = (parent, *parent._ancestors) if parent else ()
        self._cancelled = False
        self._waiters: set[queue.SimpleQueue[object]] = set()

    @property
    def deadline(self) -> float:
        return min((self._deadline, *map(_own_deadline, self._ancestors)))

    @deadline.setter
    def deadline(self, own: float) -> None:
        self._deadline = own
        self._wake()

    @property
    def cancelled(self) -> bool:
        return self._cancelled or any(map(_is_cancelled, self._ancestors))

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
        self._wake()

    def extend(self, seconds: float) -> None:
        """Move its own deadline, unless that has passed."""
        with _moving:
            if clock.now() < self._deadline:
                self.deadline = self._deadline + seconds

    @contextlib.contextmanager
    def paused(self, limit: float) -> Iterator[None]:
        """Stop its clock and its ancestors', for `limit` seconds at most. Pauses may overlap."""
        scopes, until = () if self.expired else (self, *self._ancestors), clock.now() + limit
        for scope in scopes:
            scope._change_pauses(lambda pauses: pauses.append(until))
        try:
            yield
        finally:
            for scope in scopes:
                scope._change_pauses(lambda pauses: pauses.remove(until))

    def _change_pauses(self, change: Callable[[list[float]], object]) -> None:
        """The deadline always allows for the rest of the longest."""
        with _moving:
            now, before = clock.now(), self._pauses
            change(pauses := list(before))
            self._pauses = tuple(pauses)
            self.extend(max((now, *pauses)) - max((now, *before)))

    def _wake(self) -> None:
        for waiter in self._waiters.copy():
            waiter.put(None)

    def check(self) -> None:
        if self.stopped:
            raise DeadlineExceeded if self.expired else Cancelled

    def wait(self, future: Future[Any] | Latch | None = None) -> bool:
        """Return True when `future` is done, or False when the scope stops first."""
        if future and future.done():
            return True
        future, wake = future or Latch(), queue.SimpleQueue[object]()
        future.add_done_callback(wake.put)
        try:
            for scope in (self, *self._ancestors):
                scope._waiters.add(wake)
            while not (future.done() or self.stopped):
                try:
                    clock.wait(lambda timeout: wake.get(timeout=timeout), self.deadline)
                except queue.Empty:
                    continue
        finally:
            for scope in (self, *self._ancestors):
                scope._waiters.discard(wake)
        return future.done()

    def result(self, future: Future[Result]) -> Result:
        if not self.wait(future):
            self.check()
        return future.result()

    def acquire(self, lock: "threading.Lock | threading.Semaphore") -> None:
        while not lock.acquire(timeout=_LOCK_POLL):
            self.check()

    def call(self, work: Callable[[], Result]) -> Result:
        """Do work that knows no scope on a thread, which is left behind if the scope stops."""
        self.check()
        return self.result(in_thread(work))

    def settle(self, value: Any) -> Any:
        """Await `value` if it is awaitable, and cancel it if the scope stops."""
        if not inspect.isawaitable(value):
            return value
        future = on_loop(value, self.loop)
        try:
            return self.result(future)
        finally:
            future.cancel()


async def await_in_scope(work: Callable[[CancelScope], Result]) -> Result:
    """Do blocking work off the event loop, in a scope that is cancelled if this task is."""
    scope = CancelScope(loop=asyncio.get_running_loop())
    try:
        return await await_thread(lambda: work(scope))
    except asyncio.CancelledError:
        scope.cancel()
        raise
