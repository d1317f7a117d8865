"""Threads for blocking work. Each ends soon after it has run out of work."""

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from codeact_harness.common.latch import Promise

Result = TypeVar("Result")
Job = Callable[[], object]

# Starting a thread takes longer than a tool call, so one that is done waits this long for more.
_LINGER = 1


class _Workers:
    """Runs each job at once. A limit would let stuck tools hold up every other sandbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[queue.SimpleQueue[Job], None] = {}
        """The inbox of each idle thread. The last is used first, so that spare threads end."""

    def run(self, job: Job) -> None:
        with self._lock:
            inbox = self._idle.popitem()[0] if self._idle else None
        if inbox:
            inbox.put(job)
            return
        inbox = queue.SimpleQueue()
        inbox.put(job)
        threading.Thread(target=self._work, args=[inbox], name="codeact-work", daemon=True).start()

    def _work(self, inbox: queue.SimpleQueue[Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=_LINGER)
            except queue.Empty:
                with self._lock:
                    if inbox in self._idle:
                        del self._idle[inbox]
                        return
                continue  # A job is on its way.
            job()
            del job  # It may hold a large value.
            with self._lock:
                self._idle[inbox] = None


_workers = _Workers()


def start_thread(job: Job) -> None:
    """For a job that raises nothing, and brings its own context."""
    _workers.run(job)


def in_thread(work: Callable[[], Result]) -> Promise[Result]:
    """Start `work` on a thread that sees the caller's context, and that no exit waits for."""
    future: Promise[Result] = Promise()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            result = context.run(work)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    _workers.run(job)
    return future


def _forget_workers() -> None:
    global _workers
    _workers = _Workers()


os.register_at_fork(after_in_child=_forget_workers)
