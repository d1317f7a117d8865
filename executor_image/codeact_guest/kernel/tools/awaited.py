"""Marks the calls that a cell awaits, so that a tool can be both called and awaited.

A marked call of anything but a tool does what it did. A call that is not found here is made as a
plain one, and its result can still be awaited. So in doubt, a call is left alone.
"""

import ast
from typing import Any

from codeact_guest.kernel.tools.asyncio_calls import TAKE_MANY, AsyncioCalls
from codeact_guest.kernel.tools.awaited_variables import AwaitedVariables
from codeact_guest.kernel.tools.tree import Tree

# So many variables and parameters may lie between a call and its `await`.
_MAX_LINKS = 4


def mark_awaited_calls(module: ast.Module, namespace: dict[str, Any], helper: str) -> None:
    """`helper` is the builtin through which the marked code reaches `FanOut`."""
    tree = Tree(module)
    asyncio_calls = AsyncioCalls(tree, namespace)
    calls = [node for node in tree.nodes if isinstance(node, ast.Call)]
    handed_over = [(call, asyncio_calls.name_of(call)) for call in calls]

    marker = _Marker(helper)
    for node in tree.nodes:
        if isinstance(node, ast.Await) and not isinstance(node.value, ast.Constant):
            node.value = marker.awaited(node.value, is_many=False)
    for call, name in handed_over:
        if name:
            count = len(call.args) if name == "gather" else 1
            is_many = name in TAKE_MANY
            call.args[:count] = [marker.awaited(node, is_many) for node in call.args[:count]]

    variables = AwaitedVariables(tree, marker.names)
    for _ in range(_MAX_LINKS):
        known = len(marker.names)
        for value in [*variables.assigned_values(), *variables.arguments()]:
            marker.find_calls(value.node, value.is_many)
        if len(marker.names) == known:
            break
    marker.wrap_calls()


class _Marker:
    def __init__(self, helper: str) -> None:
        self.names: dict[ast.Name, bool] = {}
        """The uses of a name that are awaited, and whether each is a collection."""
        self._calls: dict[ast.Call, None] = {}
        self._helper = helper

    def awaited(self, node: ast.expr, is_many: bool) -> ast.expr:
        """Return what takes its place: code that also accepts the result of a plain call."""
        if isinstance(node, ast.Starred):
            node.value = self.awaited(node.value, is_many=True)
            return node
        if isinstance(node, ast.List | ast.ListComp) and not is_many:
            self.find_calls(node, is_many=True)  # It will fail, so it should make no call.
            return node
        self.find_calls(node, is_many)
        count = self._through("count", ast.copy_location(ast.Constant(None), node))
        return self._through("each" if is_many else "one", count, node)

    def find_calls(self, node: ast.expr, is_many: bool) -> None:
        """Note the calls that make this awaitable, or this collection of them."""
        if isinstance(node, ast.Name):
            self.names[node] = is_many
        elif isinstance(node, ast.IfExp):
            self.find_calls(node.body, is_many)
            self.find_calls(node.orelse, is_many)
        elif isinstance(node, ast.Starred):
            self.find_calls(node.value, is_many=True)
        elif is_many:
            self._find_in_collection(node)
        elif isinstance(node, ast.Call):
            self._calls[node] = None

    def wrap_calls(self) -> None:
        for call in self._calls:
            if _is_map(call):
                call.args[0] = self._through("function", call.args[0])
            else:
                call.func = self._through("function", call.func)

    def _find_in_collection(self, node: ast.expr) -> None:
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(_, items):
                for item in items:
                    self.find_calls(item, is_many=False)
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.SetComp(item):
                self.find_calls(item, is_many=False)
            case ast.DictComp(_, item):
                self.find_calls(item, is_many=False)
            case ast.BinOp(first, ast.Add(), second):
                self.find_calls(first, is_many=True)
                self.find_calls(second, is_many=True)
            case ast.Call(ast.Name("list" | "tuple"), [whole]) | ast.Subscript(whole, ast.Slice()):
                self.find_calls(whole, is_many=True)
            case ast.Call(ast.Attribute(whole, "values"), []):
                self.find_calls(whole, is_many=True)
            case ast.Call() if _is_map(node):
                self._calls[node] = None

    def _through(self, method: str, *nodes: ast.expr) -> ast.expr:
        """joblib may send the code to an interpreter that has no helper."""
        helper = f"__import__('builtins').__dict__.get({self._helper!r}, lambda *all: all[-1])"
        call = ast.parse(f"{helper}({method!r})", mode="eval").body
        assert isinstance(call, ast.Call)
        for part in ast.walk(call):
            ast.copy_location(part, nodes[-1])
        call.args += nodes
        return call


def _is_map(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == "map" and len(call.args) > 1
