"""Lets threads share a sandbox."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from codeact_harness.common import Cancelled, CancelScope, in_thread, running_loop
from codeact_harness.errors import ConfigError

Result = TypeVar("Result")

# The locks whose holders wait for the current tool or callback. Each is in a list, which is emptied
# once its holder no longer waits: a task that a tool made has a copy of this, and may outlive it.
_waiting: contextvars.ContextVar[tuple[list["SandboxLock"], ...]] = contextvars.ContextVar(
    "waiting", default=()
)


class SandboxLock:
    """Runs one piece of work at a time. A tool or a callback of that work is refused the lock."""

    def __init__(self) -> None:
        self.around_use: Callable[[], contextlib.AbstractContextManager[object]] = (
            contextlib.nullcontext
        )
        """Entered with the lock held, for all work but our own housekeeping."""
        self.agent_loop: asyncio.AbstractEventLoop | None = None
        """That of an async run that is using the sandbox. A wait for the lock must not block it."""
        self._lock = threading.Lock()
        self._impatient: set[CancelScope] = set()
        self._give_way: Callable[[], None] | None = None

    @property
    def is_inside(self) -> bool:
        """Whether this is a tool or a callback that the lock's holder waits for."""
        return any(self in locks for locks in _waiting.get())

    def check_loop(self) -> None:
        if self.agent_loop and self.agent_loop is running_loop():
            raise ConfigError(
                "An async call is using this sandbox, and waiting for it would block its event "
                "loop. Use arun, aexec, aput or aget."
            )

    def hold(
        self,
        work: Callable[[], Result],
        scope: CancelScope,
        *,
        shield: bool = False,
        is_patient: bool = False,
        is_use: bool = True,
        meanwhile: Callable[[Future[Any]], object] | None = None,
    ) -> Result:
        """Wait for the lock, and do `work`.

        `work` runs inside `around_use`. So in a sandbox that can park, a guest that has died or
        grown old has been given up by the time `work` begins: see `Parking.around_use`.

        Args:
            shield: Ctrl-C cancels `scope`, and the work winds down in the background.
            is_patient: Let a snapshot in the background finish, where others make it give way.
            is_use: False leaves out `around_use`, for work that needs the present guest or none.
            meanwhile: Runs on the caller's thread while the work has another, to pass on output.
        """
        if self.is_inside:
            raise ConfigError(
                "A tool or a callback cannot use the sandbox that called it. Use another."
            )
        self.check_loop()

        def locked() -> Result:
            self._acquire(scope, is_patient)
            try:
                if scope.cancelled:
                    raise Cancelled
                around = self.around_use() if is_use else contextlib.nullcontext()
                with self.inside(), around:
                    return work()
            finally:
                self._lock.release()

        can_get_ctrl_c = threading.current_thread() is threading.main_thread()
        if not (meanwhile or (shield and can_get_ctrl_c)):
            return locked()
        try:
            job = in_thread(locked)
            if meanwhile:
                with self.inside():
                    meanwhile(job)
            return job.result()
        except BaseException:
            scope.cancel()
            raise

    def hold_for_housekeeping(self, work: Callable[[], Result]) -> Result:
        with self._lock, self.inside():
            return work()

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
        """Meanwhile, this thread and what it starts are refused the lock."""
        own = [self]
        others = [locks for locks in _waiting.get() if locks]
        token = _waiting.set((*others, own))
        try:
            yield
        finally:
            own.clear()
            _waiting.reset(token)

    def _acquire(self, scope: CancelScope, is_patient: bool) -> None:
        if self._lock.acquire(blocking=False):
            return
        if is_patient:
            scope.acquire(self._lock)
            return
        self._impatient.add(scope)
        try:
            give_way = self._give_way
            if give_way:
                give_way()
            scope.acquire(self._lock)
        finally:
            self._impatient.discard(scope)
