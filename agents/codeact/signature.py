"""A task's inputs and outputs, from text such as "question, rows: list -> total: float"."""

import ast
import datetime
import decimal
import functools
import inspect
import re
import typing
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from codeact.errors import SignatureError
from codeact_harness.errors import suggest
from codeact_harness.tools import is_variable_name
from codeact_harness.validation import Validator
from codeact_proto.preview import preview

_EXAMPLE = 'Write it like "question, rows: list[int] -> answer: float".'
_RESERVED_OUTPUTS = ("outputs", "history", "trajectory", "usage", "stop_reason")
_TYPES: dict[str, Any] = {
    **{
        kind.__name__: kind
        for kind in (
            *(str, int, float, bool, bytes, complex, list, tuple, set, frozenset, dict),
            *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
            *(decimal.Decimal, uuid.UUID),
        )
    },
    **{
        name: getattr(typing, name)
        for name in ("Any", "Literal", "Optional", "Union", "List", "Tuple", "Set", "Dict")
    },
}


@dataclass(frozen=True)
class Field:
    name: str
    type: Any = Any

    @functools.cached_property
    def validate(self) -> Validator:
        return Validator(self.type)

    def __str__(self) -> str:
        if self.type is Any:
            return self.name
        return f"{self.name}: {inspect.formatannotation(self.type)}"


@dataclass(frozen=True)
class Fields:
    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]

    def check_inputs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return _validate(self.inputs, given, "input")
        except ValueError as error:
            call = ", ".join(f"{field.name}=..." for field in self.inputs)
            raise SignatureError(f"Wrong inputs: {error}. Call it as agent({call}).") from None

    def check_outputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Read final_answer's arguments. A ValueError says, for the model, what is wrong."""
        names = [field.name for field in self.outputs]
        if len(names) > 1 and len(args) == 1 and not kwargs and isinstance(args[0], dict):
            kwargs, args = args[0], ()
        if len(args) > len(names):
            raise ValueError(f"it got {len(args)} values and takes {len(names)}")
        positional = dict(zip(names, args, strict=False))
        if twice := positional.keys() & kwargs.keys():
            raise ValueError(f"{min(twice)} was given twice")
        return _validate(self.outputs, {**positional, **kwargs}, "field")


def _validate(fields: Sequence[Field], given: Mapping[Any, Any], noun: str) -> dict[str, Any]:
    names = [field.name for field in fields]
    unknown = [name for name in given if name not in names]
    problems = [f"there is no {noun} {preview(name, 60)}" for name in unknown[:5]]
    values = {}
    for field in fields:
        if field.name not in given:
            problems.append(f"{field.name} is missing")
            continue
        try:
            values[field.name] = field.validate(given[field.name], field.name)
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise ValueError("; ".join(problems))
    return values


def parse_signature(text: str) -> Fields:
    if not isinstance(text, str):
        raise SignatureError(f"A signature must be a str, not {text!r:.60}. {_EXAMPLE}")
    try:
        fields = Fields(*map(_parse_side, _split(text)))
        names = [field.name for field in fields.inputs + fields.outputs]
        if not fields.outputs:
            raise ValueError("it has no output")
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name} appears twice")
        for field in fields.outputs:
            if field.name in _RESERVED_OUTPUTS:
                raise ValueError(
                    f"a prediction has a {field.name} of its own, so pick another name"
                )
    except ValueError as error:
        cause = str(error).rstrip(".")
        end = "" if cause.endswith("?") else "."
        raise SignatureError(f"Invalid signature {text!r:.200}: {cause}{end} {_EXAMPLE}") from None
    return fields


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
    if not is_variable_name(parameter.arg):
        raise ValueError(f"a field cannot be called {parameter.arg}")
    if parameter.annotation is None:
        return Field(parameter.arg)
    try:
        hint = _type(parameter.annotation)
        Validator(hint)
    except (TypeError, AssertionError, pydantic.PydanticUserError):
        raise ValueError(f"{ast.unparse(parameter.annotation)} is not a usable type") from None
    return Field(parameter.arg, hint)


def _type(node: ast.expr) -> Any:
    match node:
        case (
            ast.Name(id=name)
            | ast.Attribute(
                value=ast.Name(id="typing" | "datetime" | "decimal" | "uuid"), attr=name
            )
        ):
            if name not in _TYPES:
                raise ValueError(f"there is no type {name!r}. {suggest(name, _TYPES)}")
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
