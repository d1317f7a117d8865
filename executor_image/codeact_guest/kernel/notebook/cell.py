"""Runs source like a notebook cell, and describes its failure."""

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

import codeact_guest
from codeact_guest.kernel import awaiting
from codeact_guest.kernel.notebook import syntax
from codeact_guest.kernel.notebook.syntax import FLAGS
from codeact_proto.preview import shorten
from codeact_proto.v1.plain import Error

_NOT_THE_USERS = (
    os.path.dirname(codeact_guest.__file__),
    *(path for path in sys.path if os.path.isabs(path)),
)

adapt: Callable[[ast.Module, str], None] = lambda module, source: None  # noqa: E731
"""The kernel's hook, which lets a cell await its tools."""


Check = Callable[[list[CodeType]], None]


def execute(
    source: str,
    step: int,
    namespace: dict[str, Any],
    *,
    as_script: bool = False,
    check: Check | None = None,
) -> tuple[Any, bool]:
    """Return the value of the last expression, and whether a semicolon hides it.

    `check` sees the compiled code before any of it runs, and may raise.
    """
    name = f"<step {step}>"
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    remember(source, name)
    return run(source, name, namespace, has_magics=not as_script, check=check)


def remember(source: str, name: str) -> None:
    """For tracebacks and `inspect`."""
    linecache.cache[name] = len(source), None, [line + "\n" for line in source.split("\n")], name


def run(
    source: str,
    name: str,
    namespace: dict[str, Any],
    *,
    has_magics: bool = True,
    check: Check | None = None,
) -> tuple[Any, bool]:
    module = syntax.parse(source, name) if has_magics else syntax.parse_python(source, name)
    adapt(module, source)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    has_rest = module.body or not last
    parts = [compile(module, name, "exec", FLAGS, dont_inherit=True)] if has_rest else []
    is_hidden = False
    if isinstance(last, ast.Expr):
        parts.append(compile(ast.Expression(last.value), name, "eval", FLAGS, dont_inherit=True))
        line = source.split("\n")[(last.end_lineno or 1) - 1].encode("utf-8", "surrogatepass")
        is_hidden = line[last.end_col_offset :].lstrip().startswith(b";")
    if check:
        check(parts)
    return awaiting.evaluate(parts, namespace), is_hidden


def identifier(name: str) -> str:
    """The name under which code will look it up."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFKC", name)


def describe(error: BaseException, limit: int) -> Error:
    try:
        summary = traceback.TracebackException.from_exception(error)
        _keep_users_frames(summary)
        message = str(summary)
        text = "".join(summary.format())
    except Exception:
        message = ""
        text = f"{type(error).__name__} (it could not be formatted)"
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
