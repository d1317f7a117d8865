"""An ordinary asyncio loop in place of Pyodide's, which would hand control to JavaScript.

This way asyncio.run, timeouts and interrupts behave as they do in CPython.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from codeact_guest.kernel.channel import Link

_POLL = 0.001


class _Loop(asyncio.BaseEventLoop):
    """It is its own selector. Only the link to the host can be read from."""

    link: Link

    def __init__(self) -> None:
        super().__init__()
        self._selector = self
        self._reader: Callable[[], object] | None = None

    def add_reader(self, fd: Any, callback: Callable[..., object], *args: Any) -> None:  # type: ignore[override]
        if fd != self.link.fileno():
            raise NotImplementedError("Pyodide has no sockets or pipes to wait for")
        self._reader = callback

    def remove_reader(self, fd: Any) -> bool:
        reader = self._reader
        self._reader = None
        return reader is not None

    def select(self, timeout: float | None) -> bool:
        if not self._reader:
            if timeout != 0:
                time.sleep(60 if timeout is None else timeout)
        elif timeout is None:
            self.link.wait()
        elif timeout and not self.link.has_message():
            time.sleep(min(timeout, _POLL))
        return bool(self._reader) and self.link.has_message()

    def _process_events(self, is_readable: bool) -> None:
        if is_readable and self._reader:
            self.call_soon(self._reader)

    def _write_to_self(self) -> None:
        """There is no other thread to wake."""

    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def install(link: Link) -> None:
    _Loop.link = link
    events: Any = asyncio.events
    events._set_running_loop(None)
    policy = type("Policy", (events._BaseDefaultEventLoopPolicy,), {"_loop_factory": _Loop})
    events._set_event_loop_policy(policy())
    asyncio.run = asyncio.runners.run
