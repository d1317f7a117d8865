"""Top-level `await`. All of a cell that has one runs inside the event loop, as in Jupyter."""

import functools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

_CO_COROUTINE = 0x80  # inspect has the name, and is slow to import


def evaluate(parts: Sequence[CodeType], namespace: dict[str, Any]) -> Any:
    """Return the last one's value."""
    if not any(code.co_flags & _CO_COROUTINE for code in parts):
        for code in parts:
            value = eval(code, namespace)
        return value
    import asyncio

    task = _loop().create_task(_evaluate(parts, namespace))
    usual, asyncio.run = asyncio.run, functools.partial(_run_nested, asyncio.run)
    try:
        value, error = _loop().run_until_complete(task)
    finally:
        asyncio.run = usual
        task.cancel()
    if error:
        raise error
    return value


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


def _run_nested(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`asyncio.run` works in a cell that does not await, so it must in one that does."""
    import asyncio

    loop = asyncio._get_running_loop()
    if loop is not _loop() or not (task := asyncio.current_task()):
        return run(*args, **kwargs)
    asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        return run(*args, **kwargs)
    finally:
        asyncio._set_running_loop(loop)
        asyncio._enter_task(loop, task)


@functools.cache
def _loop() -> Any:
    """One for all steps, so that a client opened in one still works in the next."""
    import asyncio

    return asyncio.new_event_loop()
