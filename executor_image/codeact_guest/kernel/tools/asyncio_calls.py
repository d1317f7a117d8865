"""Tells asyncio's functions from others of the same name: a tool may well be called create_task."""

import ast
import types
from typing import Any

from codeact_guest.kernel.tools.tree import Tree

# Their first argument is an awaitable. For `gather`, each is.
TAKE_ONE = (
    *("gather", "create_task", "ensure_future", "shield", "wait_for"),
    *("run", "run_until_complete", "Task"),
)
# Their first argument is a collection of awaitables.
TAKE_MANY = ("as_completed", "wait")

_PACKAGES = ("asyncio.", "_asyncio.", "tqdm.asyncio.")
_MAKE_RUNNERS = ("TaskGroup", "Runner", "_loop")
# Beyond these, a name's origin counts as unknown.
_MAX_DEPTH = 8
_MAX_BINDINGS = 8


class AsyncioCalls:
    def __init__(self, tree: Tree, namespace: dict[str, Any]) -> None:
        self._tree = tree
        self._namespace = namespace

    def name_of(self, call: ast.Call) -> str | None:
        """That of its function, if it is one of those above."""
        origin = self._origin(call.func, _MAX_DEPTH)
        name = origin.rpartition(".")[2]
        return name if origin.startswith(_PACKAGES) and name in (*TAKE_ONE, *TAKE_MANY) else None

    def _origin(self, node: ast.AST, depth: int) -> str:
        """Where a value comes from, as a dotted name. It is empty if that is unknown."""
        match node:
            case ast.Attribute(value, name) if depth:
                return f"{self._origin(value, depth - 1)}.{name}"
            case ast.Call(function) if depth:
                origin = self._origin(function, depth - 1)
                return origin if origin.endswith(_MAKE_RUNNERS) else ""
            case ast.Name(name) if depth:
                return self._origin_of_name(name, depth - 1)
        return ""

    def _origin_of_name(self, name: str, depth: int) -> str:
        bindings = self._tree.bindings.get(name, [])
        if not bindings:
            return _origin_of_value(self._namespace[name]) if name in self._namespace else name
        if len(bindings) > _MAX_BINDINGS:
            return ""
        origins = {self._origin_of_binding(binding, depth) for binding in bindings}
        return origins.pop() if len(origins) == 1 else ""

    def _origin_of_binding(self, binding: ast.AST, depth: int) -> str:
        match binding, self._tree.parents[binding]:
            case ast.alias(name), ast.ImportFrom(module):
                return f"{module}.{name}"
            case ast.alias(name, alias), _:
                return name if alias else name.partition(".")[0]
            case ast.Name(), ast.Assign(_, value) | ast.withitem(value):
                return self._origin(value, depth)
        return ""


def _origin_of_value(value: Any) -> str:
    if type(value) is types.ModuleType:
        return str(value.__name__)
    has_own_name = type(value) is types.FunctionType or isinstance(value, type)
    named = value if has_own_name else type(value)
    return f"{named.__module__}.{named.__name__}"
