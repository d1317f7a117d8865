"""From the text of a tool's signature to what `inspect` and `help` show."""

import ast
import inspect
import typing
from typing import Any

_KNOWN = {
    **{one.__name__: one for one in (bool, bytes, complex, float, int, object, str)},
    **{one.__name__: one for one in (dict, frozenset, list, set, tuple)},
    "Any": typing.Any,
}


class _Text:
    """A type that the guest lacks, or a default that has no literal."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def parse(text: str) -> inspect.Signature:
    values: dict[str, Any] = {}

    def stand_in(node: ast.expr | None) -> Any:
        if node is None:
            return None
        name = f"_{len(values)}"
        values[name] = _value(node)
        return ast.Name(name, ast.Load())

    module: Any = ast.parse(f"def tool{text}: pass")
    function = module.body[0]
    arguments = module.body[0].args
    for one in [node for node in ast.walk(arguments) if isinstance(node, ast.arg)]:
        one.annotation = stand_in(one.annotation)
    arguments.defaults = list(map(stand_in, arguments.defaults))
    arguments.kw_defaults = list(map(stand_in, arguments.kw_defaults))
    function.returns = stand_in(function.returns)
    exec(compile(ast.fix_missing_locations(module), "<tool>", "exec"), values)
    return inspect.signature(values["tool"])


def _value(node: ast.expr) -> Any:
    text = ast.unparse(node)
    try:
        return _Text(text) if text == "..." else eval(text, {"__builtins__": {}}, _KNOWN)
    except Exception:
        return _Text(text)
