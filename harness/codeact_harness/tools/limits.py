"""The terms on which a tool runs, and how they are kept."""

import copy
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from codeact_harness.common import (
    CancelScope,
    DeadlineExceeded,
    Slots,
    block_on,
    clock,
    compute,
    format_size,
    in_thread,
    is_blocking,
    parse_duration,
    parse_size,
    positive,
    whole_number,
)
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.tools.approval import DEFAULT_TIMEOUT, DEFAULT_TIMEOUT_FOR_LATER, Approve
from codeact_proto import codec

MARK = "__codeact_terms__"


class Terms(TypedDict, total=False):
    timeout: float | str | None
    max_result: int | str | None
    max_calls: int | None
    max_concurrency: int | None
    approve: Approve | Literal["later"] | None
    approve_timeout: float | str | None


def marked_terms(func: object) -> Terms | None:
    """What @tool put on a function."""
    terms: Terms | None = getattr(getattr(func, "__func__", func), MARK, None)
    return terms if isinstance(terms, dict) else None


def known_terms(terms: Terms) -> Terms:
    for term in terms.keys() - Terms.__optional_keys__:
        raise ConfigError(f"A tool has no {term!r}. {suggest(term, Terms.__annotations__)}")
    return terms


class ToolLimits:
    """A tool's terms, which all its callers share. It never starts in a scope that has stopped."""

    def __init__(
        self,
        timeout: float | str | None = None,
        max_result: int | str | None = None,
        max_calls: int | None = None,
        max_concurrency: int | None = None,
        approve: Approve | Literal["later"] | None = None,
        approve_timeout: float | str | None = None,
    ) -> None:
        if not (approve is None or approve == "later" or callable(approve)):
            raise ConfigError(
                'approve must be a function of the tool\'s name and its arguments, or "later".'
            )
        self.timeout = positive("timeout", timeout, parse_duration)
        self.max_result = positive("max_result", max_result, parse_size)
        self.max_calls = positive("max_calls", max_calls, whole_number)
        self.max_concurrency = positive("max_concurrency", max_concurrency, whole_number)
        self.approve = approve
        self.approve_timeout = positive("approve_timeout", approve_timeout, parse_duration)
        self._slots = Slots(self.max_concurrency) if self.max_concurrency else None

    @property
    def is_approved_later(self) -> bool:
        return self.approve == "later"

    @property
    def time_to_approve(self) -> float:
        default = DEFAULT_TIMEOUT_FOR_LATER if self.is_approved_later else DEFAULT_TIMEOUT
        return self.approve_timeout or default

    def replace(self, terms: Terms) -> "ToolLimits":
        """The slots stay shared, unless their number is given anew."""
        given = ToolLimits(**known_terms(terms))
        other = copy.copy(self)
        vars(other).update({term: getattr(given, term) for term in terms})
        if "max_concurrency" in terms:
            other._slots = given._slots
        return other

    async def run(
        self,
        name: str,
        work: Callable[[], Any],
        caller: CancelScope,
        *,
        is_async: bool,
        detach: bool = False,
        has_own_task: bool = False,
        on_end: Callable[[bool], object] = lambda returned: None,
    ) -> Any:
        """`on_end` hears whether the function itself returned or raised, if it ever does.

        | The function | Runs |
        | --- | --- |
        | Async, in a task that nobody waits for (`has_own_task`), with no timeout | In that task |
        | Any other async one | In a task of its own, on the user's loop |
        | Sync, in a sync call, with no timeout and no `detach` | On the caller's thread |
        | Any other sync one | On a thread of its own |
        """
        started = clock.now()
        scope = CancelScope(caller, self.timeout) if self.timeout else caller
        may_await_here = has_own_task and not (self.timeout or is_blocking())

        holder = object()
        has_begun = False

        async def run_in_slot() -> Any:
            nonlocal has_begun
            try:
                has_begun = True
                scope.check()
                if is_async and may_await_here:
                    result = await scope.await_here(work())
                else:
                    result = await scope.settle(work())
            except DeadlineExceeded:
                raise
            except Exception:
                on_end(False)
                raise
            finally:  # Only now: a function that has outlived its timeout is still running.
                if self._slots:
                    self._slots.release(holder)
            on_end(True)
            return result

        try:
            if self._slots:
                await self._slots.acquire(holder, scope)
            if is_async or (is_blocking() and not (detach or self.timeout)):
                result = await run_in_slot()
            else:
                result = await scope.result(in_thread(lambda: block_on(run_in_slot())))
        except DeadlineExceeded:
            seconds = max(0, scope.deadline - started)
            raise TimeoutError(f"{name}(): no result came in {seconds:.3g} s") from None
        finally:
            if self._slots and not has_begun:
                self._slots.release(holder)
        # Never cut: code would go on to compute with part of the data.
        limit = self.max_result
        if limit and await compute(lambda: _is_larger(result, limit)):
            raise ValueError(
                f"{name}(): it ran, but its result is over {format_size(limit)}; ask for less"
            )
        return result


def _is_larger(value: Any, limit: int) -> bool:
    if not isinstance(value, str | bytes):
        try:
            return not codec.encode(value, limit)
        except codec.TooLargeError:
            return True
        except codec.CodecError:
            value = repr(value)
    return len(value if isinstance(value, bytes) else value.encode(errors="replace")) > limit
