"""Tools that belong together, as methods of one object."""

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
    """Mark a toolset's method as a tool, or give any function its terms: @tool(timeout=5)."""

    def mark(function: Function) -> Function:
        if isinstance(function, Tool):
            return function.replace(**terms)
        marked = {**(marked_terms(function) or {}), **terms}
        setattr(getattr(function, "__func__", function), MARK, marked)
        return function

    return mark if func is None else mark(func)


class Toolset:
    """Methods marked with @tool become tools called `<name>_<method>`."""

    name: str = ""
    """By default, the class's name in lower case."""

    def to_tools(self) -> list[Tool]:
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
