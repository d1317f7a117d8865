"""Tools that belong together, as methods of one object."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from codeact_harness.errors import ConfigError
from codeact_harness.tools.limits import MARK, Terms, marked_terms
from codeact_harness.tools.schemas import python_name
from codeact_harness.tools.tool import Tool

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def tool(func: Function, /) -> Function: ...


@overload
def tool(**terms: Unpack[Terms]) -> Callable[[Function], Function]: ...


def tool(func: Any = None, /, **terms: Unpack[Terms]) -> Any:
    """Mark a toolset's method as a tool, or give any function its limits.

    Write `@tool` or `@tool(timeout=5)`.

    Args:
        func: The function.
        terms: Limits and approval, as for `Tool`.
    """

    def mark(function: Function) -> Function:
        if isinstance(function, Tool):
            return function.replace(**terms)
        marked = {**(marked_terms(function) or {}), **terms}
        setattr(getattr(function, "__func__", function), MARK, marked)
        return function

    return mark if func is None else mark(func)


class Toolset:
    """A class whose methods are tools, and can share its state.

        class Notes(Toolset):
            @tool(max_result="4k")
            def find(self, word: str) -> list[str]:
                '''The lines that hold a word.'''

    Pass an instance in `tools=`. Each method that is marked with `@tool` is called `NAME_METHOD`.

    Attributes:
        name: The first part of each tool's name. The default is the class's name in lower case.
    """

    name: str = ""

    def to_tools(self) -> list[Tool]:
        """Return its marked methods as `Tool`s."""
        # Kept, so that all agents given this instance share one limit on concurrency.
        if "_tools" not in vars(self):
            vars(self)["_tools"] = self._make_tools()
        return list(vars(self)["_tools"])

    def _make_tools(self) -> list[Tool]:
        kind = type(self)
        prefix = python_name(self.name or kind.__name__.lower())
        names = dict.fromkeys(name for base in reversed(kind.__mro__) for name in vars(base))
        tools = [
            Tool(getattr(self, name), f"{prefix}_{name}")
            for name in names
            if marked_terms(inspect.getattr_static(kind, name)) is not None
        ]
        if not tools:
            raise ConfigError(f"{kind.__name__} has no tools. Mark its methods with @tool.")
        return tools
