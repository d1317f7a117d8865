"""Runs source like a notebook cell, and describes its failure."""

import ast
import functools
import linecache
import os
import sys
import traceback
from typing import Any

from codeact_proto.preview import shorten
from codeact_proto.v1.plain import Error

_CO_COROUTINE = 0x80  # inspect has the name, and is slow to import
_NOT_THE_USERS = (
    os.path.dirname(os.path.dirname(__file__)),
    *(path for path in sys.path if os.path.isabs(path)),
)


def execute(source: str, step: int, namespace: dict[str, Any]) -> Any:
    """Run `source` and return the value of its last expression."""
    name = f"<step {step}>"
    source = source.removeprefix("\ufeff")
    lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    linecache.cache[name] = len(source), None, [line + "\n" for line in lines], name

    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(module, ast.Module)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    parts = [compile(module, name, "exec", flags, dont_inherit=True)]
    if isinstance(last, ast.Expr):
        parts.append(compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True))

    value = None
    for code in parts:
        value = eval(code, namespace)
        if code.co_flags & _CO_COROUTINE:
            value = _await(value)
    return value


def identifier(name: str) -> str:
    """The name under which code will look it up."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFKC", name)


def _await(coroutine: Any) -> Any:
    task = _loop().create_task(coroutine)
    try:
        return _loop().run_until_complete(task)
    finally:
        task.cancel()


@functools.cache
def _loop() -> Any:
    """One for all steps, so that a client opened in one still works in the next."""
    import asyncio

    return asyncio.new_event_loop()


def forget_loop() -> None:
    _loop.cache_clear()


def describe(error: BaseException, limit: int) -> Error:
    try:
        summary = traceback.TracebackException.from_exception(error)
        _keep_users_frames(summary)
        message, text = str(summary), "".join(summary.format())
    except Exception:
        message, text = "", f"{type(error).__name__} (it could not be formatted)"
    return Error(type(error).__name__[:200], shorten(message, limit), shorten(text, limit))


def _keep_users_frames(summary: traceback.TracebackException) -> None:
    waiting = [summary]
    while waiting:
        current = waiting.pop()
        current.stack[:] = [frame for frame in current.stack if _is_users(frame.filename)]
        related = [current.__cause__, current.__context__, *(current.exceptions or ())]
        waiting += [other for other in related if other is not None]


def _is_users(path: str) -> bool:
    return path.startswith("<step ") or (
        os.path.isabs(path) and not path.startswith(_NOT_THE_USERS)
    )
