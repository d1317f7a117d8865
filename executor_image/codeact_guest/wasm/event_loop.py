"""An ordinary asyncio loop in place of Pyodide's, which would hand control to JavaScript.

This way asyncio.run, timeouts and interrupts behave as they do in CPython.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any


class _Sleeper:
    def select(self, timeout: float | None) -> list[object]:
        if timeout != 0:
            time.sleep(60 if timeout is None else timeout)
        return []


class _Loop(asyncio.BaseEventLoop):
    _selector = _Sleeper()

    def _process_events(self, events: object) -> None:
        """There are no sockets to be ready."""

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


def install() -> None:
    events: Any = asyncio.events
    events._set_running_loop(None)
    policy = type("Policy", (events._BaseDefaultEventLoopPolicy,), {"_loop_factory": _Loop})
    events._set_event_loop_policy(policy())
    asyncio.run = asyncio.runners.run
