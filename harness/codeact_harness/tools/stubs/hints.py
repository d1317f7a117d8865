"""A type hint as an annotation, for the value as a guest has it."""

import ast
import dataclasses
import enum
import functools
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from codeact_harness.file import File
from codeact_harness.tools.stubs.definitions import Field, Mentions, literal, union

_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
_AWAITED = ("Awaitable", "Coroutine")

Own = Callable[[], Mentions]


def from_hint(
    hint: Any,
    mentions: Mentions,
    variables: Mapping[Any, Any] = types.MappingProxyType({}),
    aliases: tuple[Any, ...] = (),
) -> str:
    """`variables` are the arguments of the generic class that it is in."""
    part = functools.partial(from_hint, mentions=mentions, variables=variables, aliases=aliases)
    origin = get_origin(hint)
    arguments = get_args(hint)
    kind = origin or hint
    if hint is None or hint is type(None):
        return "None"
    if isinstance(hint, str | typing.ForwardRef):
        return _as_written(hint if isinstance(hint, str) else hint.__forward_arg__)
    if isinstance(hint, typing.TypeVar):
        return from_hint(variables.get(hint, Any), mentions)
    if origin is Annotated:
        _note(arguments[1:], mentions)
        return part(arguments[0])
    if origin is Literal:
        return mentions.choices("Choice", arguments)
    if origin in (typing.Union, types.UnionType):
        return union(map(part, arguments))
    if arguments and getattr(origin, "__name__", "") in _QUALIFIERS + _AWAITED:
        return part(arguments[-1])
    if hasattr(kind, "__supertype__"):
        return part(kind.__supertype__)
    if type(kind).__name__ == "TypeAliasType" and kind not in aliases:
        given = dict(zip(kind.__type_params__, arguments, strict=False))
        return from_hint(kind.__value__, mentions, given, (*aliases, kind))
    if not isinstance(kind, type) or kind in (Any, object):
        return "Any"
    if kind is File and (mentions.is_result or mentions.is_file_argument):
        mentions.notes.append("the path of a file")
        return "str"
    if name := _record(kind, [variables.get(one, one) for one in arguments], mentions):
        return name
    if not arguments or any(isinstance(one, list) for one in arguments):
        return _name(kind)
    return f"{_name(kind)}[{', '.join('...' if one is ... else part(one) for one in arguments)}]"


def _record(kind: Any, arguments: list[Any], mentions: Mentions) -> str:
    given = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
    if issubclass(kind, pydantic.RootModel) and not mentions.is_result:
        root = kind.model_fields["root"]
        _note([root], mentions)
        return from_hint(root.annotation, mentions)
    if issubclass(kind, pydantic.BaseModel):
        base = ""
        fields = _model_fields
    elif dataclasses.is_dataclass(kind):
        base = ""
        fields = _dataclass_fields
    elif is_typeddict(kind):
        base = "TypedDict"
        fields = _keys
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        base = "NamedTuple"
        fields = _tuple_fields
    elif issubclass(kind, enum.Enum):
        base = "Enum"
        fields = _members
    else:
        return ""
    key = kind, repr(arguments)
    return mentions.record(key, kind.__name__, base, functools.partial(fields, kind, given))


def _model_fields(kind: Any, given: Mapping[Any, Any], own: Own) -> Iterator[Field]:
    if not kind.__pydantic_complete__:
        kind.model_rebuild(raise_errors=False)
    for name, info in kind.model_fields.items():
        yield _described(name, info.annotation, info, given, own())


def _dataclass_fields(kind: Any, given: Mapping[Any, Any], own: Own) -> Iterator[Field]:
    hints = _hints(kind)
    for one in dataclasses.fields(kind):
        if isinstance(one.default, FieldInfo):
            yield _described(one.name, hints[one.name], one.default, given, own())
        elif one.init or one.name[0] != "_":
            is_required = one.default is one.default_factory is dataclasses.MISSING
            default = "" if is_required else literal(one.default)
            yield _field(one.name, hints[one.name], default, given, own())


def _keys(kind: Any, given: Mapping[Any, Any], own: Own) -> Iterator[Field]:
    for name, hint in _hints(kind).items():
        made = _field(name, hint, "", given, own())
        # With postponed annotations, only the resolved hint knows.
        said = getattr(get_origin(hint), "__name__", "")
        is_required = said == "Required" or (
            said != "NotRequired" and name in kind.__required_keys__
        )
        yield made if is_required else made._replace(type=f"NotRequired[{made.type}]")


def _tuple_fields(kind: Any, given: Mapping[Any, Any], own: Own) -> Iterator[Field]:
    hints = _hints(kind)
    defaults = getattr(kind, "_field_defaults", {})
    for name in kind._fields:
        default = literal(defaults[name]) if name in defaults else ""
        yield _field(name, hints.get(name, Any), default, given, own())


def _members(kind: Any, given: Mapping[Any, Any], own: Own) -> Iterator[Field]:
    return (Field(member.name, "", literal(member.value)) for member in kind)


def _described(
    name: str, hint: Any, info: FieldInfo, given: Mapping[Any, Any], mentions: Mentions
) -> Field:
    _note([info], mentions)
    alias = info.validation_alias or info.alias
    if isinstance(alias, str) and alias != name:
        mentions.notes.append(f"in a dict that you pass, its key is {alias!r}")
    return _field(name, hint, "" if info.is_required() else literal(info.default), given, mentions)


def _field(
    name: str, hint: Any, default: str, given: Mapping[Any, Any], mentions: Mentions
) -> Field:
    return Field(name, from_hint(hint, mentions, given), default, mentions.comment(""))


def _note(metadata: Any, mentions: Mentions) -> None:
    for one in metadata:
        if isinstance(one, str):
            mentions.notes.append(one)
        elif isinstance(one, FieldInfo):
            _note([*filter(None, [one.description]), *one.metadata], mentions)
        else:
            bounds = ((name, getattr(one, name, None)) for name in _BOUNDS)
            mentions.notes.extend(f"{key}={bound!r}" for key, bound in bounds if bound is not None)


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except (NameError, TypeError):
        written = (getattr(base, "__annotations__", {}) for base in reversed(kind.__mro__))
        return {name: hint for hints in written for name, hint in hints.items()}


def _as_written(text: str) -> str:
    try:
        return ast.unparse(ast.parse(text, mode="eval"))
    except (SyntaxError, ValueError):
        return "Any"


def _name(kind: type) -> str:
    """With its package, if a guest could import it from there."""
    package = kind.__module__.partition(".")[0]
    name = kind.__name__
    is_known = package in sys.stdlib_module_names or package in ("numpy", "pandas")
    is_there = is_known and package != "builtins" and vars(sys.modules[package]).get(name) is kind
    if is_there:
        return f"{package}.{name}"
    return name if name.isidentifier() else "Any"
