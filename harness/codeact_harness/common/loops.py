"""Event loops on threads of our own. A process that has forked gets new ones."""

import asyncio
import contextlib
import contextvars
import os
import selectors
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from codeact_harness.common.descriptors import check_descriptors
from codeact_harness.common.forks import keep_from_forks, never_finalize
from codeact_harness.errors import ConfigError

Result = TypeVar("Result")

# asyncio exports it. Unlike `get_running_loop`, it returns None where no loop runs.
running_loop: Callable[[], asyncio.AbstractEventLoop | None]
running_loop = asyncio._get_running_loop  # noqa: SLF001

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_lock = threading.RLock()
# asyncio does not keep a task alive.
_tasks: set[asyncio.Task[Any]] = set()
# How many loops for the user's coroutines are blocked by a sync call that led here.
_depth = contextvars.ContextVar("depth", default=0)


def shared_loop(name: str) -> asyncio.AbstractEventLoop:
    """It starts on first use, and runs until the program ends."""
    loop = _loops.get(name)
    if loop:
        return loop
    with _lock:
        if name not in _loops:
            _loops[name] = _start_loop(name)
        return _loops[name]


def is_on(name: str) -> bool:
    loop = running_loop()
    return loop is not None and loop is _loops.get(name)


def start_task(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, object]) -> None:
    """From any thread, with the caller's context. A loop that has closed raises RuntimeError."""
    if running_loop() is loop:
        _create_task(loop, work)
        return
    try:
        loop.call_soon_threadsafe(_create_task, loop, work)
    except RuntimeError:
        work.close()
        raise


def users_loop(callers: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
    """Where the user's coroutines run: on the loop of an async caller, or else on a shared one.

    So an async client always meets the same loop. A coroutine that makes a sync call blocks its
    loop, so what that call awaits gets another.
    """
    if callers:
        return callers
    depth = _depth.get()
    return shared_loop(f"user-{depth}")


def on_loop(work: Awaitable[Result], loop: asyncio.AbstractEventLoop | None) -> Future[Result]:
    """Await `work` on `users_loop(loop)`. Cancelling the future cancels it."""
    return asyncio.run_coroutine_threadsafe(as_users_code(work, loop), users_loop(loop))


async def as_users_code(
    work: Awaitable[Result], callers: asyncio.AbstractEventLoop | None
) -> Result:
    """Await this in a task on `users_loop(callers)`."""
    if callers is None:
        _depth.set(_depth.get() + 1)
    try:
        return await work
    except SystemExit as error:  # asyncio would stop the whole loop.
        raise RuntimeError(f"it tried to end the program: {error!r}") from error


def check_real_threads() -> None:
    """Where threads are greenlets, an event loop takes over the thread of all the others."""
    library = socket.socket.__module__.partition(".")[0]
    if library in ("gevent", "eventlet"):
        raise ConfigError(
            f"{library} has patched this process, and codeact needs real threads. Use it in a "
            "process without that patch, such as a sync, gthread or uvicorn worker of gunicorn."
        )


def _create_task(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, object]) -> None:
    task = loop.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def _start_loop(name: str) -> asyncio.AbstractEventLoop:
    check_real_threads()
    check_descriptors()
    selector = selectors.DefaultSelector()
    if hasattr(selector, "fileno"):  # Or a fork could change what the parent's loop waits for.
        keep_from_forks(selector)
    loop = asyncio.SelectorEventLoop(selector)

    def serve(tasks: object) -> None:
        """Its frame outlasts this module, so no task is finalized as the program ends."""
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Its task has the exception.
                loop.run_forever()

    threading.Thread(target=serve, args=[_tasks], name=f"codeact-{name}", daemon=True).start()
    return loop


def _forget_loops() -> None:
    global _lock, _loops, _tasks
    if _loops:
        never_finalize((_loops, _tasks))
    _lock = threading.RLock()
    _loops = {}
    _tasks = set()


os.register_at_fork(after_in_child=_forget_loops)
