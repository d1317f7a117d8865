"""One way to wait, for sync and async callers alike.

Our coroutines wait only through an `Alarm`. In a task, an alarm suspends the task. Under
`block_on`, it blocks the thread. So a sync call runs the very code of an async one on the caller's
own thread, with no event loop, and Ctrl-C is raised in the wait. Code that both kinds of caller
reach must therefore not await asyncio's own sleeps, locks or futures.
"""

import asyncio
import contextlib
import math
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from codeact_harness.common import clock, io_loop
from codeact_harness.common.latch import Latch, Promise
from codeact_harness.common.loops import running_loop
from codeact_harness.common.threads import in_thread

Result = TypeVar("Result")


class _Thread(threading.local):
    blocked_task: asyncio.Task[Any] | None = None
    """The task that has made a sync call, on a thread with a running loop."""


_thread = _Thread()


def block_on(work: Coroutine[Any, Any, Result]) -> Result:
    """Run one of our coroutines to its end, on this thread."""
    if io_loop.is_current():
        work.close()
        raise RuntimeError("codeact cannot be used from a logging handler or from __del__.")
    before = _thread.blocked_task
    _thread.blocked_task = _current_task()
    try:
        work.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        _thread.blocked_task = before
    raise AssertionError("it awaited something other than an Alarm")


def is_blocking() -> bool:
    """Whether the present code serves a sync call, and so may block its thread."""
    task = _current_task()
    return task is None or task is _thread.blocked_task


def _current_task() -> asyncio.Task[Any] | None:
    loop = running_loop()
    return asyncio.current_task(loop) if loop else None


class Alarm:
    """Wakes the task or the thread that made it. Any thread may ring it.

    A task must look at what it waits for, and then sleep, with no `await` in between.
    """

    def __init__(self) -> None:
        self.loop = None if is_blocking() else running_loop()
        self.set_for = math.inf
        """When it will wake by itself."""
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._sleep: asyncio.Future[None] | None = None

    def ring(self, _: object = None) -> None:
        if self.loop is None:
            self._rings.put(None)
        elif self.loop is running_loop():
            self.wake_task()
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self.wake_task)

    async def sleep(self, until: float = math.inf) -> None:
        """It may return early, so call it in a loop."""
        self.set_for = until
        seconds = clock.sleep_time(until)
        if self.loop is None:
            with contextlib.suppress(queue.Empty):
                self._rings.get(timeout=seconds)
        else:
            self._sleep = self.loop.create_future()
            timer = None if seconds is None else self.loop.call_later(seconds, self.wake_task)
            try:
                await self._sleep
            finally:
                if timer:
                    timer.cancel()
        self.set_for = math.inf

    def wake_task(self) -> None:
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)


async def wait_for(future: Latch) -> None:
    """For work that ends by itself. Other waits go through a `CancelScope`."""
    if future.done():
        return
    alarm = Alarm()
    future.add_done_callback(alarm.ring)
    while not future.done():
        await alarm.sleep()


async def result_of(future: Promise[Result]) -> Result:
    await wait_for(future)
    return future.result()


async def off_loop(work: Callable[[], Result]) -> Result:
    """Do work that may block: on the caller's thread in a sync call, and else on another."""
    if is_blocking():
        return work()
    return await result_of(in_thread(work))


async def on_io_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """If the caller stops waiting, the work goes on."""
    if io_loop.is_current():
        return await work
    return await result_of(io_loop.start(work))
