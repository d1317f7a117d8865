"""Bridges between threads and event loops."""

import asyncio
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a thread that sees the caller's context and never keeps the program from ending."""
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(work,), name=f"codeact-{name}", daemon=True)
    thread.start()
    return thread


def before_exit(work: Callable[[], object]) -> None:
    """Do `work` in the background. Unlike with `spawn`, the program waits for it at its end."""
    try:
        threading.Thread(target=work, name="codeact-tidy", daemon=False).start()
    except RuntimeError:  # the program is ending already
        work()


class ThreadPool:
    """Runs each job at once, on an idle thread if there is one: starting a thread is slow."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._idle: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)
        if self._idle.empty():
            spawn(self._name, self._work)
        else:
            self._idle.get()

    def dismiss(self) -> None:
        """Let each thread end when its job does."""
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # it may hold a large value
            self._idle.put(None)
        self._jobs.put(None)


def in_thread(work: Callable[[], Result]) -> Future[Result]:
    """Run blocking work. The loop's own executor is too small for many sandboxes at once."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    spawn("call", run)
    return future


async def await_thread(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(in_thread(work))


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def on_loop(work: Awaitable[Result], loop: asyncio.AbstractEventLoop | None) -> Future[Result]:
    """Await `work` on `loop`, or on a shared one, so that an async client always meets the same."""

    async def wait() -> Result:
        return await work

    with _loop_lock:
        loop = loop or _shared_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(wait(), loop)


_loop_lock = threading.Lock()


@functools.cache
def _shared_loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    spawn("loop", loop.run_forever)
    return loop
