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

# Each set holds a sandbox that waits for the current tool or callback, and is emptied once it no
# longer does: a task that a tool created has a copy of this, and may outlive the step.
_waiting: contextvars.ContextVar[tuple[set[int], ...]] = contextvars.ContextVar(
    "waiting", default=()
)


class Turns:
    """Runs one piece of work at a time. A tool or callback of that work is refused a turn."""

    def __init__(self) -> None:
        self.around: Callable[[], contextlib.AbstractContextManager[object]] = (
            contextlib.nullcontext
        )
        self.loop: asyncio.AbstractEventLoop | None = None
        """One that the sandbox's user waits for, and so must not be blocked by a turn."""
        self._lock = threading.Lock()

    @property
    def is_inside(self) -> bool:
        return any(id(self) in sandboxes for sandboxes in _waiting.get())

    def check_loop(self) -> None:
        if self.loop and self.loop is running_loop():
            raise ConfigError(
                "An async call is using this sandbox, and waiting for it would block its event "
                "loop. Use arun, aexec, aput or aget."
            )

    def take(
        self,
        work: Callable[[], Result],
        scope: CancelScope,
        shield: bool = False,
        watch: Callable[[Future[Any]], object] | None = None,
    ) -> Result:
        """With `shield`, Ctrl-C cancels `scope`, and the work winds down in the background.

        `watch` runs on the caller's thread while the work has another.
        """
        if self.is_inside:
            raise ConfigError(
                "A tool or a callback cannot use the sandbox that called it. Use another."
            )

        self.check_loop()

        def in_turn() -> Result:
            scope.acquire(self._lock)
            try:
                if scope.cancelled:
                    raise Cancelled
                with self.inside(), self.around():
                    return work()
            finally:
                self._lock.release()

        if not (watch or (shield and threading.current_thread() is threading.main_thread())):
            return in_turn()
        try:
            job = in_thread(in_turn)
            if watch:
                with self.inside():
                    watch(job)
            return job.result()
        except BaseException:
            scope.cancel()
            raise

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        token = _waiting.set((*filter(None, _waiting.get()), mine := {id(self)}))
        try:
            yield
        finally:
            mine.clear()
            _waiting.reset(token)
