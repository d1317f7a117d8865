"""Bridges between threads and event loops."""

import asyncio
import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_depth = contextvars.ContextVar("depth", default=0)
_loop_lock = threading.Lock()


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a thread that sees the caller's context and never keeps the program from ending."""
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(work,), name=f"codeact-{name}", daemon=True)
    thread.start()
    return thread


def before_exit(work: Callable[[], object]) -> None:
    """Do `work` in the background. Unlike with `spawn`, the program waits for it at its end."""
    if threading.main_thread().is_alive():
        with contextlib.suppress(RuntimeError):  # no thread can be had
            threading.Thread(target=work, name="codeact-cleanup", daemon=False).start()
            return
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
    spawn("call", lambda: fulfil(future, work))
    return future


def fulfil(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def await_thread(work: Callable[[], Result]) -> "asyncio.Future[Result]":
    def run() -> Result:
        try:
            return work()
        except StopIteration as error:  # asyncio cannot carry it, and would wait for good
            raise RuntimeError("a function raised StopIteration") from error

    return asyncio.wrap_future(in_thread(run))


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def on_loop(work: Awaitable[Result], loop: asyncio.AbstractEventLoop | None) -> Future[Result]:
    """Await `work` on `loop`, or on a shared one, so that an async client always meets the same."""
    # A coroutine that makes a sync call blocks its loop, so what that call awaits needs another.
    depth = _depth.get()

    async def wait() -> Result:
        _depth.set(depth if loop else depth + 1)
        try:
            return await work
        except SystemExit as error:  # asyncio would stop the whole loop
            raise RuntimeError(f"it tried to end the program: {error!r}") from error

    return asyncio.run_coroutine_threadsafe(wait(), loop or shared_loop(f"loop-{depth}"))


def shared_loop(name: str) -> asyncio.AbstractEventLoop:
    with _loop_lock:
        return _start_loop(name, os.getpid())


@functools.cache
def _start_loop(name: str, process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # its task has the exception
                loop.run_forever()

    spawn(name, serve)
    return loop
