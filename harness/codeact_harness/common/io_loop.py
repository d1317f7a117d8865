"""The private event loop, which owns every guest's channel and every deadline.

All sandboxes of a process share it. So code on it never blocks, never calls the user's code, and
never encodes or decodes a large value: it hands such work to a thread.
"""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from codeact_harness.common import loops
from codeact_harness.common.latch import Promise
from codeact_harness.common.logs import logger

Result = TypeVar("Result")

_NAME = "io"
_ITEMS_IN_A_TURN = 16

_cleanups: set[Promise[None]] = set()


def is_current() -> bool:
    return loops.is_on(_NAME)


def call(function: Callable[..., object], *arguments: object) -> None:
    """Have the loop call it soon, from any thread."""
    loops.shared_loop(_NAME).call_soon_threadsafe(function, *arguments)


def start(work: Coroutine[Any, Any, Result]) -> Promise[Result]:
    """Start a task there, from any thread. Nothing cancels it: it obeys its own scope."""
    future: Promise[Result] = Promise()
    try:
        loop = loops.shared_loop(_NAME)
    except BaseException:
        work.close()
        raise
    loops.start_task(loop, fulfil(future, work))
    return future


def spawn(work: Coroutine[Any, Any, object]) -> None:
    """Like `start`, for a task that nobody waits for."""
    start(work).add_done_callback(_log_failure)


def clean_up(work: Coroutine[Any, Any, None]) -> Promise[None]:
    """Like `start`, for a task that the program waits for at its end."""
    future = start(work)
    _cleanups.add(future)
    future.add_done_callback(_cleanups.discard)
    future.add_done_callback(_log_failure)
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():  # The exit has begun.
        future.block()
    return future


@atexit.register
def wait_for_cleanups() -> None:
    for cleanup in _cleanups.copy():
        cleanup.block()


async def fulfil(future: Promise[Result], work: Coroutine[Any, Any, Result]) -> None:
    try:
        result = await work
    except GeneratorExit:
        raise
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


class Turns:
    """Keeps a task that always has more to do, as under a flood, from holding the loop."""

    def __init__(self) -> None:
        self._items = 0

    async def count_item(self) -> None:
        self._items += 1
        if self._items % _ITEMS_IN_A_TURN == 0:
            await asyncio.sleep(0)


def _log_failure(future: Promise[Any]) -> None:
    error = future.exception()
    if error:
        logger.error("a background task failed", exc_info=error)


os.register_at_fork(after_in_child=_cleanups.clear)
# A worker of multiprocessing runs these hooks, and not those of atexit.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(wait_for_cleanups)  # type: ignore[attr-defined]  # noqa: SLF001
