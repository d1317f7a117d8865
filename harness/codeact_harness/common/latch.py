"""Things that happen once, and that threads and tasks can wait for.

They have no lock, unlike `concurrent.futures.Future`. Ctrl-C can leave a future's lock held, and
the I/O loop would then hang on it, with every sandbox.
"""

import queue
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Latch:
    def __init__(self) -> None:
        self._is_set = False
        self._callbacks: list[Callable[[Any], object]] = []

    def done(self) -> bool:
        return self._is_set

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self._callbacks.append(callback)
        if self._is_set:
            self._call_back()

    def set(self) -> None:
        self._is_set = True
        self._call_back()

    def block(self, timeout: float | None = None) -> bool:
        """Return whether it was set in time. This is for plain threads: a coroutine awaits it."""
        if not self._is_set:
            woken: queue.SimpleQueue[object] = queue.SimpleQueue()
            self.add_done_callback(woken.put)
            try:
                woken.get(timeout=timeout)
            except queue.Empty:
                return False
        return True

    def _call_back(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:  # Another thread has taken the last.
                return
            callback(self)


class Promise(Latch, Generic[Result]):
    """A latch with a result or an exception."""

    _result: Result
    _error: BaseException | None = None

    def set_result(self, result: Result) -> None:
        self._result = result
        self.set()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self.set()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.block(timeout):
            raise TimeoutError
        return self._error

    def result(self, timeout: float | None = None) -> Result:
        error = self.exception(timeout)
        if error:
            raise error
        return self._result
