"""Runs test code as people write it, so that no test is left out and no failure goes unnoticed."""

import ast
import sys
from collections.abc import Callable
from types import CoroutineType, FunctionType, ModuleType
from typing import Any

FILE_NAME = "<check>"


class UnusableTest(Exception):
    """We cannot tell how to call it."""


def run(code: str, name: str, candidate: Callable[..., Any]) -> None:
    """Raise if a test fails. `name` is that of the function, or "Class.method"."""
    first, _, method = name.partition(".")
    stand_in = type(first, (), {method: staticmethod(candidate)}) if method else candidate
    module = ModuleType("__main__")
    vars(module).update({"candidate": candidate, first: stand_in})
    sys.modules["__main__"] = module
    sys.argv = [FILE_NAME]
    results = _watch_unittest() if "unittest" in code else None

    tree = ast.parse(code, FILE_NAME)
    tree.body = [statement for statement in tree.body if not _is_stub_of(first, statement)]
    try:
        exec(compile(tree, FILE_NAME, "exec", dont_inherit=True), vars(module))
    except SystemExit as end:  # As `unittest.main` raises.
        if end.code and not results:
            raise
    for test in _uncalled_tests(tree, vars(module)):
        _call(test, candidate)
    if results is not None:
        _finish_unittest(module, results)


def _is_stub_of(name: str, statement: ast.stmt) -> bool:
    """Helpers often come with the task's empty function, which would hide the submission's."""
    if not (isinstance(statement, ast.FunctionDef) and statement.name == name):
        return False
    return all(
        isinstance(one, ast.Pass | ast.Raise | ast.Import | ast.ImportFrom)
        or (isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant))
        for one in statement.body
    )


def _uncalled_tests(tree: ast.Module, namespace: dict[str, Any]) -> list[FunctionType]:
    """Its own functions named `check` or `test...`, unless it uses them itself."""
    used = {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    defined = {
        node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    return [
        value
        for name, value in namespace.items()
        if name == "check" or (name.startswith("test") and name in defined)
        if name not in used and isinstance(value, FunctionType)
    ]


def _call(test: FunctionType, candidate: Callable[..., Any]) -> None:
    wanted = test.__code__.co_argcount - len(test.__defaults__ or ())
    if wanted > 1:
        raise UnusableTest(f"{test.__name__} takes other arguments than the function to test")
    outcome = test(candidate) if wanted else test()
    if isinstance(outcome, CoroutineType):
        import asyncio

        outcome = asyncio.run(outcome)
    if outcome is not None and not outcome:
        raise AssertionError(f"{test.__name__} returned {outcome!r}")


def _watch_unittest() -> list[Any]:
    """Return a list that gets each result that unittest makes."""
    import unittest

    results = []
    real = unittest.TestResult.__init__

    def noting(result: Any, *args: Any, **kwargs: Any) -> None:
        real(result, *args, **kwargs)
        results.append(result)

    unittest.TestResult.__init__ = noting  # type: ignore[assignment,method-assign]
    return results


def _finish_unittest(module: ModuleType, results: list[Any]) -> None:
    import unittest

    if not results:
        unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult())
    for result in results:
        for test, report in [*result.failures, *result.errors]:
            raise AssertionError(f"{test}: {report.strip().splitlines()[-1]}")
