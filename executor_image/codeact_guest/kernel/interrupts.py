"""Lets KeyboardInterrupt reach a step's code, and never the middle of a message."""

import _signal  # type: ignore[import-not-found]  # `signal` adds enums, which are slow
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class Interrupts:
    """Raises at most once a step, on the main thread. One that is deferred is kept for later."""

    def __init__(self) -> None:
        self._main = threading.get_ident()
        self.delivered = self._raised = False
        self.count = 0
        self._allowed = False
        self._in_step = False
        self._pending = False

    def deliver(self, *_: object) -> None:
        """The handler for SIGINT."""
        if self._raised:
            return  # the host repeats itself, and a step's clean-up must get to run
        self.count += 1
        self.delivered = True
        self._pending = not self._allowed
        if self._allowed:
            self._allowed = False
            self._raised = True
            raise KeyboardInterrupt

    def listen(self) -> None:
        """Take SIGINT, or take it back from an earlier step."""
        self.delivered = self._raised = False
        _signal.signal(_signal.SIGINT, self.deliver)

    def step(self, work: Callable[[], Result]) -> Result:
        self._pending = False
        self._in_step = True
        try:
            return self.allow(work)
        finally:
            self._allowed = self._in_step = False

    def allow(self, work: Callable[[], Result]) -> Result:
        return self._run(work, allowed=self._in_step)

    def defer(self, work: Callable[[], Result]) -> Result:
        return self._run(work, allowed=False)

    def _run(self, work: Callable[[], Result], *, allowed: bool) -> Result:
        if threading.get_ident() != self._main:
            return work()
        before = self._allowed
        try:
            self._set(allowed)
            return work()
        finally:
            self._set(before)

    def _set(self, allowed: bool) -> None:
        self._allowed = allowed
        if allowed and self._pending:
            self.deliver()
