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
        self._hurried: set[CancelScope] = set()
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
        watch: Callable[[Future[Any]], object] | None = None,
    ) -> Result:
        """Wait for the lock, and do `work`.

        With `shield`, Ctrl-C cancels `scope`, and the work winds down in the background. Patient
        work lets a snapshot in the background finish. `watch` runs on the caller's thread, while
        the work has another.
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
                with self.inside(), self.around_use():
                    return work()
            finally:
                self._lock.release()

        can_get_ctrl_c = threading.current_thread() is threading.main_thread()
        if not (watch or (shield and can_get_ctrl_c)):
            return locked()
        try:
            job = in_thread(locked)
            if watch:
                with self.inside():
                    watch(job)
            return job.result()
        except BaseException:
            scope.cancel()
            raise

    def hold_for_housekeeping(self, work: Callable[[], Result]) -> Result:
        with self._lock, self.inside():
            return work()

    @contextlib.contextmanager
    def giving_way(self, give_way: Callable[[], None]) -> Iterator[None]:
        """For the holder. Meanwhile `give_way` is called if somebody waits for the lock."""
        self._give_way = give_way
        try:
            if self._hurried:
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
        self._hurried.add(scope)
        try:
            give_way = self._give_way
            if give_way:
                give_way()
            scope.acquire(self._lock)
        finally:
            self._hurried.discard(scope)
