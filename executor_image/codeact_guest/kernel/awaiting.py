"""Top-level `await`. All of a cell that has one runs inside the event loop, as in Jupyter."""

import contextvars
import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

_CO_COROUTINE = 0x80  # inspect has the name, and is slow to import


class Cell:
    """Each task knows the one that began it."""

    is_over = False
    has_failure = False
    """It, a `gather` or a tool call failed, even if the error was caught."""
    has_warned = False


_cell: contextvars.ContextVar[Cell] = contextvars.ContextVar("cell")


def evaluate(parts: Sequence[CodeType], namespace: dict[str, Any]) -> Any:
    """Return the last one's value."""
    cell = Cell()
    token = _cell.set(cell)
    try:
        return _run(parts, namespace)
    except BaseException:
        cell.has_failure = True
        raise
    finally:
        cell.is_over = True
        _cell.reset(token)


def current_cell() -> Cell:
    return _cell.get(None) or Cell()


def check_task(tool: str) -> None:
    """What is left of a failed `gather` wakes in a later step, beside the model's second try."""
    if (cell := _cell.get(None)) and cell.is_over and cell.has_failure:
        problem = (
            f"{tool}() was not called: its task was left over from a failure in an earlier step"
        )
        if not cell.has_warned:  # nobody may ever await the task
            cell.has_warned = True
            print(problem, file=sys.stderr)
        raise RuntimeError(problem)


def _run(parts: Sequence[CodeType], namespace: dict[str, Any]) -> Any:
    if not any(code.co_flags & _CO_COROUTINE for code in parts):
        try:
            return [eval(code, namespace) for code in parts][-1]
        except RuntimeError as problem:
            if problem.args == ("no running event loop",):
                problem.add_note(
                    "It runs only in a step that awaits: add `await asyncio.sleep(0)`."
                )
            raise
    task = _loop().create_task(_evaluate(parts, namespace))
    try:
        value, error = _loop().run_until_complete(task)
    finally:
        task.cancel()
    if error:
        raise error
    return value


def allow_nesting(asyncio: Any) -> None:
    """These work in a cell that does not await, so they must in one that does."""
    asyncio.run = _nestable(asyncio, asyncio.run)
    loops = asyncio.BaseEventLoop
    loops.run_until_complete = _nestable(asyncio, loops.run_until_complete)


def forget_loop() -> None:
    _loop.cache_clear()


async def _evaluate(
    parts: Sequence[CodeType], namespace: dict[str, Any]
) -> tuple[Any, BaseException | None]:
    """A task would change a StopIteration, and report a SystemExit a second time."""
    try:
        for code in parts:
            value = eval(code, namespace)
            if code.co_flags & _CO_COROUTINE:
                value = await value
    except BaseException as error:
        return None, error
    return value, None


def _nestable(asyncio: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def nested(*args: Any, **kwargs: Any) -> Any:
        loop = asyncio._get_running_loop()
        is_ours = loop and _loop.cache_info().currsize and loop is _loop()
        if not is_ours or not (task := asyncio.current_task()):
            return run(*args, **kwargs)
        asyncio._leave_task(loop, task)
        try:
            if args and args[0] is loop:
                return _finish(loop, asyncio.ensure_future(*args[1:], *kwargs.values()))
            asyncio._set_running_loop(None)
            return run(*args, **kwargs)
        finally:
            asyncio._set_running_loop(loop)
            asyncio._enter_task(loop, task)

    return nested


def _finish(loop: Any, future: Any) -> Any:
    """Turn the loop from inside one of its own turns."""
    counted = len(loop._ready)
    try:
        while not future.done():
            loop._run_once()
    finally:
        for _ in range(counted):  # the outer turn still takes as many callbacks as it counted
            loop.call_soon(int)
    return future.result()


@functools.cache
def _loop() -> Any:
    """One for all steps, so that a client opened in one still works in the next."""
    import asyncio

    return asyncio.new_event_loop()
