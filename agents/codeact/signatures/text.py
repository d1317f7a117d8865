"""Reads a signature from text such as "question, rows: list -> total: float"."""

import ast
import datetime
import decimal
import re
import typing
import uuid
from typing import Any

import pydantic

from codeact.signatures.tool_calls import ToolCalls
from codeact.signatures.validation import Field
from codeact_harness.common import Validator
from codeact_harness.errors import require, suggest
from codeact_harness.file import File
from codeact_harness.tools import Tool

_TYPES: dict[str, Any] = {
    **{
        kind.__name__: kind
        for kind in (
            *(str, int, float, bool, bytes, complex, list, tuple, set, frozenset, dict),
            *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
            *(decimal.Decimal, uuid.UUID, Tool, ToolCalls, File),
        )
    },
    **{
        name: getattr(typing, name)
        for name in ("Any", "Literal", "Optional", "Union", "List", "Tuple", "Set", "Dict")
    },
}


def parse_fields(text: str) -> list[tuple[Field, ...]]:
    """Return the inputs and the outputs, or raise ValueError."""
    return [_parse_side(side) for side in _split(text)]


def _split(text: str) -> list[str]:
    # An arrow inside a Literal's quotes is only text.
    arrows = [m.start() for m in re.finditer(r"""'[^']*'|"[^"]*"|->""", text) if m[0] == "->"]
    if len(arrows) != 1:
        raise ValueError('it needs exactly one "->"')
    return [text[: arrows[0]], text[arrows[0] + 2 :]]


def _parse_side(text: str) -> tuple[Field, ...]:
    """Let Python's parser read the fields as parameters. Nothing is evaluated."""
    try:
        module = ast.parse(f"def _({text}\n): pass")
    except (SyntaxError, RecursionError, MemoryError):
        module = None
    match module:
        case ast.Module(
            body=[
                ast.FunctionDef(
                    args=ast.arguments(
                        posonlyargs=[],
                        args=names,
                        vararg=None,
                        kwonlyargs=[],
                        kwarg=None,
                        defaults=[],
                    ),
                    body=[ast.Pass()],
                )
            ]
        ):
            return tuple(map(_field, names))
    raise ValueError(f"{text.strip()!r:.100} is not a list of `name` or `name: type`")


def _field(parameter: ast.arg) -> Field:
    if parameter.annotation is None:
        return Field(parameter.arg)
    try:
        hint = _type(parameter.annotation)
        Validator(hint)
    except (TypeError, AssertionError, pydantic.PydanticUserError):
        raise ValueError(
            f"{ast.unparse(parameter.annotation)} is not a usable type; leave it out, or use a "
            "Signature class"
        ) from None
    return Field(parameter.arg, hint)


def _type(node: ast.expr) -> Any:
    match node:
        case (
            ast.Name(id=name)
            | ast.Attribute(
                value=ast.Name(id="typing" | "datetime" | "decimal" | "uuid"), attr=name
            )
        ):
            if name == "Image":
                return require("PIL.Image", extra="data").Image
            if name not in _TYPES:
                raise ValueError(f"there is no type {name!r}. {suggest(name, [*_TYPES, 'Image'])}")
            return _TYPES[name]
        case ast.Constant(value=value) if value is None or value is ...:
            return value
        case ast.BinOp(op=ast.BitOr()):
            return typing.Union[_type(node.left), _type(node.right)]  # noqa: UP007
        case ast.Tuple():
            return tuple(map(_type, node.elts))
        case ast.Subscript():
            outer = _type(node.value)
            literal = outer is typing.Literal
            return outer[ast.literal_eval(node.slice) if literal else _type(node.slice)]
    raise TypeError
