"""The terms on which a tool runs, and how they are kept."""

import asyncio
import concurrent.futures
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypedDict

from codeact_harness.common.threads import in_thread, on_loop
from codeact_harness.common.units import (
    format_size,
    parse_duration,
    parse_size,
    positive,
    whole_number,
)
from codeact_harness.errors import ConfigError
from codeact_proto import codec

Approve = Callable[[str, dict[str, Any]], bool | str | Awaitable[bool | str]]

MARK = "__codeact_terms__"
_POLL = 0.02


class Terms(TypedDict, total=False):
    timeout: float | str | None
    max_result: int | str | None
    max_calls: int | None
    max_concurrency: int | None
    approve: Approve | None


def marked_terms(func: object) -> Terms | None:
    """What @tool put on a function."""
    terms: Terms | None = getattr(getattr(func, "__func__", func), MARK, None)
    return terms if isinstance(terms, dict) else None


class Caller:
    """Whoever waits for tools. Once it is closed, none starts and coroutines are cancelled."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop | None = None, deadline: float = math.inf
    ) -> None:
        self.loop = loop
        self.deadline = deadline
        self.closed = False
        self._awaited: set[Future[Any]] = set()

    def close(self) -> None:
        self.closed = True
        for future in self._awaited.copy():
            future.cancel()

    def settle(self, value: Any, deadline: float = math.inf) -> Any:
        """Await `value` if it is awaitable."""
        if not inspect.isawaitable(value):
            return value
        future = on_loop(value, self.loop)
        self._awaited.add(future)
        try:
            if self.closed:
                future.cancel()
            return _result(future, deadline)
        finally:
            future.cancel()
            self._awaited.discard(future)


class ToolLimits:
    def __init__(
        self,
        timeout: float | str | None = None,
        max_result: int | str | None = None,
        max_calls: int | None = None,
        max_concurrency: int | None = None,
        approve: Approve | None = None,
    ) -> None:
        if approve is not None and not callable(approve):
            raise ConfigError("approve must be a function of the tool's name and its arguments.")
        self.timeout = positive("timeout", timeout, parse_duration)
        self.max_result = positive("max_result", max_result, parse_size)
        self.max_calls = positive("max_calls", max_calls, whole_number)
        at_once = positive("max_concurrency", max_concurrency, whole_number)
        self.approve = approve
        self._slots = threading.Semaphore(at_once) if at_once else None

    def ask(self, name: str, arguments: dict[str, Any], caller: Caller) -> None:
        """Only True approves, so a hook that fails or forgets to answer refuses."""
        assert self.approve is not None
        try:
            verdict = caller.settle(self.approve(name, arguments), caller.deadline)
        except Exception as error:
            verdict = str(error)
        if verdict is not True:
            reason = f": {verdict}" if verdict and isinstance(verdict, str) else ""
            raise PermissionError(f"{name}(): the call was not approved{reason}")

    def run(self, name: str, work: Callable[[], Any], caller: Caller) -> Any:
        started = time.monotonic()
        deadline = min(caller.deadline, started + (self.timeout or math.inf))

        def hold_a_slot() -> Any:
            while self._slots and not self._slots.acquire(timeout=_POLL):
                if caller.closed or time.monotonic() > deadline:
                    raise _Late
            try:
                if caller.closed or time.monotonic() > deadline:
                    raise _Late
                return caller.settle(work(), deadline)
            finally:  # only now: a function that has outlived its timeout is still running
                if self._slots:
                    self._slots.release()

        try:
            if deadline == math.inf:
                return self._capped(name, hold_a_slot())
            return self._capped(name, _result(in_thread(hold_a_slot), deadline))
        except _Late:
            seconds = min(deadline, time.monotonic()) - started
            raise TimeoutError(f"{name}(): no result came in {max(0, seconds):.3g} s") from None

    def _capped(self, name: str, result: Any) -> Any:
        # Never cut: code would go on to compute with part of the data.
        if self.max_result and _is_larger(result, self.max_result):
            raise ValueError(
                f"{name}(): it ran, but its result is over {format_size(self.max_result)}; "
                "ask for less"
            )
        return result


class _Late(Exception):
    """Ours, as opposed to a TimeoutError that the tool raised."""


def _result(future: Future[Any], deadline: float) -> Any:
    if deadline < math.inf:
        concurrent.futures.wait([future], max(0, deadline - time.monotonic()))
        if not future.done():
            raise _Late
    return future.result()


def _is_larger(value: Any, limit: int) -> bool:
    if not isinstance(value, str | bytes):
        try:
            return not codec.encode(value, limit)
        except codec.TooLargeError:
            return True
        except codec.CodecError:
            value = repr(value)
    return len(value if isinstance(value, bytes) else value.encode(errors="replace")) > limit
