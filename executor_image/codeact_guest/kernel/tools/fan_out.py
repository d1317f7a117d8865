"""Tool calls that are awaited. The event loop watches the link, so they need no threads."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from codeact_guest.kernel import awaiting
from codeact_guest.kernel.calls import AnswerGiven, Calls, Reply


@dataclass
class _Waiting:
    name: str
    arguments: bytearray
    step: int
    reply: "asyncio.Future[Reply]"
    call: int = 0
    """Its number, once it has been sent."""

    def settle(self, reply: Reply) -> None:
        with contextlib.suppress(RuntimeError):  # its loop is closed
            _call_soon(self.reply.get_loop(), self._set, reply)

    def _set(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class FanOut:
    """A call is sent once, when it is awaited and has a slot, and only in the step that awaits it.

    Code that `mark_awaited_calls` has been through calls the public methods.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._queues: defaultdict[str, deque[_Waiting]] = defaultdict(deque)
        self._watchers: Counter[asyncio.AbstractEventLoop] = Counter()
        self._lock = threading.Lock()
        calls.on_change = self._wake

    def function(self, function: Any) -> Any:
        """A tool's async form. Anything else stays as it is."""
        if type(function) is functools.partial:
            if (inner := self.function(function.func)) is not function.func:
                return functools.partial(inner, *function.args, **function.keywords)
        elif type(function) is FunctionType and function in self._calls.stubs:
            return functools.partial(self._begin, self._calls.stubs[function])
        return function

    def count(self, _: None) -> int:
        return self._calls.plain_count

    def one(self, before: int, value: Any) -> Any:
        """A helper may have made the call already. An error now would have it made again."""
        if type(value).__name__ == "_GatheringFuture":
            value.add_done_callback(functools.partial(_note_failure, awaiting.current_cell()))
        is_result = self._calls.plain_count != before or self._calls.may_have_returned(value)
        return _given(value) if is_result and not inspect.isawaitable(value) else value

    def each(self, before: int, values: Any) -> Any:
        if type(values) in (list, tuple, set) or isinstance(values, Iterator | type({}.values())):
            items = list(values)
            made = [self.one(before, item) for item in items]
            is_same = all(one is item for one, item in zip(made, items, strict=True))
            return values if is_same and not isinstance(values, Iterator) else made
        return values

    def _begin(self, name: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        call: Any = self._call(name, self._calls.encode_call(name, args, kwargs))
        call.__name__ = call.__qualname__ = name  # for the warning that it was never awaited
        return call  # type: ignore[no-any-return]

    async def _call(self, name: str, arguments: bytearray) -> Any:
        awaiting.check_task(name)
        calls = self._calls
        loop = asyncio.get_running_loop()
        waiting = _Waiting(name, arguments, calls.step, loop.create_future())
        with self._lock:
            self._queues[calls.slots.group(name)].append(waiting)
            self._watchers[loop] += 1
        try:
            if self._watchers[loop] == 1:
                loop.add_reader(calls.channel.fileno(), self._read)
            self._send()
            if (reply := await waiting.reply) is None:
                awaiting.current_cell().has_failure = True
                if not waiting.call:
                    raise RuntimeError(f"{name}() was not called: its step ended first")
            return calls.result(name, reply)
        finally:
            waiting.reply.cancel()
            if waiting.reply.cancelled():
                calls.interrupts.defer(lambda: calls.withdraw(waiting.call))
            self._watchers[loop] -= 1
            if not self._watchers[loop]:
                del self._watchers[loop]
                loop.remove_reader(calls.channel.fileno())

    def _read(self) -> None:
        self._calls.interrupts.defer(self._calls.channel.read_waiting)
        self._send()

    def _wake(self) -> None:
        """Whoever has read the reply holds a lock under which nothing may be sent."""
        for queue in list(self._queues.values()):
            with contextlib.suppress(IndexError, RuntimeError):
                _call_soon(queue[-1].reply.get_loop(), self._send)

    def _send(self) -> None:
        self._calls.interrupts.defer(self._send_queued)

    def _send_queued(self) -> None:
        with self._calls.channel.sending:
            try:
                for queue in list(self._queues.values()):
                    while queue and (queue[0].reply.done() or self._try(queue[0])):
                        queue.popleft()
            finally:
                self._calls.flush()

    def _try(self, waiting: _Waiting) -> bool:
        calls = self._calls
        call = (waiting.name, waiting.arguments, waiting.step)
        try:
            with calls.channel.changed:
                if not calls.take_slot(*call):
                    return False
            waiting.call = calls.add(*call, waiting.settle)
        except (RuntimeError, AnswerGiven):  # its step is over
            waiting.settle(None)
        return True


def _call_soon(loop: asyncio.AbstractEventLoop, *call: Any) -> None:
    """Waking the loop takes three system calls, which its own thread can spare."""
    (loop.call_soon if loop is asyncio._get_running_loop() else loop.call_soon_threadsafe)(*call)


def _note_failure(cell: awaiting.Cell, gathered: "asyncio.Future[Any]") -> None:
    cell.has_failure |= gathered.cancelled() or gathered.exception() is not None


async def _given(value: Any) -> Any:
    return value
