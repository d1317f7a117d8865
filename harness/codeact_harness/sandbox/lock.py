"""Lets threads and tasks share a sandbox."""

import asyncio
import contextlib
import contextvars
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from codeact_harness.common import (
    Cancelled,
    CancelScope,
    Promise,
    Slots,
    io_loop,
    is_blocking,
    result_of,
    running_loop,
)
from codeact_harness.errors import ConfigError, SandboxClosedError

Result = TypeVar("Result")
Work = Callable[[], Awaitable[Result]]

# The locks whose holders wait for the current tool or callback. Each is in a list, which is emptied
# once its holder no longer waits: a task that a tool made has a copy of this, and may outlive it.
_waiting: contextvars.ContextVar[tuple[list["SandboxLock"], ...]] = contextvars.ContextVar(
    "waiting", default=()
)


class SandboxLock:
    """Runs one piece of work at a time, on the I/O loop.

    A tool or a callback of that work is refused the lock.
    """

    def __init__(self) -> None:
        self.around_use: Callable[[], contextlib.AbstractAsyncContextManager[object]] = (
            contextlib.nullcontext
        )
        """Entered with the lock held, for all work but our own housekeeping."""
        self.agent_loop: asyncio.AbstractEventLoop | None = None
        """That of an async run that is using the sandbox. A wait for the lock must not block it."""
        self._lock = Slots()
        self._impatient = 0
        self._process = os.getpid()
        self._give_way: Callable[[], None] | None = None

    @property
    def is_inside(self) -> bool:
        """Whether this is a tool or a callback that the lock's holder waits for."""
        return any(self in locks for locks in _waiting.get())

    def check_caller(self) -> None:
        """Refuse one whose wait would never end."""
        if os.getpid() != self._process:
            raise SandboxClosedError("The sandbox belongs to another process. Make a new one here.")
        if self.agent_loop and self.agent_loop is running_loop() and is_blocking():
            raise ConfigError(
                "An async call is using this sandbox, and waiting for it would block its event "
                "loop. Use arun, aexec, aput or aget."
            )

    async def hold(
        self,
        work: Work[Result],
        scope: CancelScope,
        *,
        is_patient: bool = False,
        is_use: bool = True,
    ) -> Result:
        """Wait for the lock, and do `work`. Any thread or loop may call this.

        If the caller leaves, as with Ctrl-C, `scope` is cancelled and the work winds down in the
        background. `work` runs inside `around_use`. So in a sandbox that can park, a guest that has
        died or grown old has been given up by the time `work` begins: see `Parking.around_use`.

        Args:
            is_patient: Let a snapshot in the background finish, where others make it give way.
            is_use: False leaves out `around_use`, for work that needs the present guest or none.
        """
        self.check_may_wait()
        locked = self._locked(work, scope, is_patient, is_use)
        if io_loop.is_current():
            return await locked
        job = None
        try:
            job = io_loop.start(locked)
            return await result_of(job)
        finally:
            if not (job and job.done()):
                scope.cancel()

    def start(self, work: Work[Result], scope: CancelScope) -> Promise[Result]:
        """Like `hold`, for a caller that has something to do meanwhile, after `check_may_wait`."""
        return io_loop.start(self._locked(work, scope, is_patient=False, is_use=True))

    async def hold_for_housekeeping(self, work: Work[Result]) -> Result:
        return await self._locked(work, CancelScope(), is_patient=True, is_use=False)

    @contextlib.contextmanager
    def giving_way(self, give_way: Callable[[], None]) -> Iterator[None]:
        """For a holder whose work can be abandoned: `give_way` is called if somebody waits."""
        self._give_way = give_way
        try:
            if self._impatient:
                give_way()
            yield
        finally:
            self._give_way = None

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Meanwhile, this thread or task and what it starts are refused the lock."""
        own = [self]
        others = [locks for locks in _waiting.get() if locks]
        token = _waiting.set((*others, own))
        try:
            yield
        finally:
            own.clear()
            _waiting.reset(token)

    def check_may_wait(self) -> None:
        if self.is_inside:
            raise ConfigError(
                "A tool or a callback cannot use the sandbox that called it. Use another."
            )
        self.check_caller()

    async def _locked(
        self, work: Work[Result], scope: CancelScope, is_patient: bool, is_use: bool
    ) -> Result:
        holder = object()
        if not self._lock.try_acquire(holder):
            await self._wait_in_line(holder, scope, is_patient)
        try:
            if scope.cancelled:
                raise Cancelled
            with self.inside():
                async with self.around_use() if is_use else contextlib.nullcontext():
                    return await work()
        finally:
            self._lock.release(holder)

    async def _wait_in_line(self, holder: object, scope: CancelScope, is_patient: bool) -> None:
        if is_patient:
            await self._lock.acquire(holder, scope)
            return
        self._impatient += 1
        try:
            if self._give_way:
                self._give_way()
            await self._lock.acquire(holder, scope)
        finally:
            self._impatient -= 1
