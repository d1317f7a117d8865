"""Enums, dataclasses and pydantic models, whose classes the other side does not have.

A class that is sent gets a random key. The receiver makes a stand-in that carries the key, so a
value that comes back has its own class again. Only a class that was sent can be named this way.
"""

import dataclasses
import enum
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from codeact_proto.codec.format import CodecError

_KEY = "__codeact_key__"
_MAX_MEMBERS = 1000
# What making a class takes, for the decoder's budget.
_CLASS_COST, _MEMBER_COST = 16_000, 1000

_ENUM_BASES: dict[str, Any] = {
    "IntFlag": enum.IntFlag,
    "Flag": enum.Flag,
    "int": enum.IntEnum,
    "str": enum.StrEnum,
    "": enum.Enum,
}

_keys: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_sent: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_stand_ins: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()


class Struct:
    """Stands in for a dataclass or a model. It has the fields, and none of the methods."""

    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def model_dump(self) -> Any:
        return plain(self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def plain(value: Any) -> Any:
    """Replace stand-ins with dicts and values, from which a validator can make the real thing."""
    if isinstance(value, Struct):
        value = vars(value)
    elif hasattr(type(value), _KEY):
        return value.value
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def take_apart(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    kind = type(value)
    if isinstance(value, enum.Enum):
        mixins = {"IntFlag": enum.IntFlag, "Flag": enum.Flag, "int": int, "str": str, "": object}
        base = next(name for name, mixin in mixins.items() if isinstance(value, mixin))
        members = {name: member.value for name, member in kind.__members__.items()}
        return "enum", (_key(kind), kind.__name__, base, members, value.value)
    if isinstance(value, Struct):
        fields = vars(value)
    elif _is_model(kind):
        fields = dict(iter(value))
    elif dataclasses.is_dataclass(kind):
        names = (field.name for field in dataclasses.fields(kind))
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    else:
        return None
    return "struct", (_key(kind), kind.__name__, fields)


def put_together(name: str, fields: tuple[Any, ...], spend: Callable[[int], None]) -> object:
    match name, fields:
        case "struct", (str(key), str(title), dict(values)):
            if kind := _sent.get(key):
                return _rebuild(kind, values)
            return _stand_in(key, title, values, spend, lambda: _struct(title, values))(**values)
        case "enum", (str(key), str(title), str(base), dict(members), value):
            wanted = {"": object, "str": str}.get(base, int)  # or the enum would convert them
            if not all(isinstance(item, wanted) for item in (value, *members.values())):
                raise CodecError("an enum has the wrong values")
            kind = _sent.get(key) or _stand_in(
                key, title, members, spend, lambda: _ENUM_BASES[base](title, members)
            )
            if not issubclass(kind, enum.Enum):
                raise CodecError("an enum has the wrong class")
            return kind(value)
    raise CodecError(f"a {name} has the wrong fields")


def _key(kind: type) -> str:
    if key := vars(kind).get(_KEY):
        return str(key)
    if kind not in _keys:
        _sent[_keys.setdefault(kind, os.urandom(16).hex())] = kind
    return _keys[kind]


def _is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def _rebuild(kind: Any, values: dict[str, Any]) -> object:
    if _is_model(kind):
        root = kind.__pydantic_root_model__
        return kind.model_validate(values["root"] if root else values, by_name=True, by_alias=False)
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in values:
            object.__setattr__(value, field.name, values[field.name])
    return value


def _stand_in(
    key: str,
    title: str,
    names: dict[Any, Any],
    spend: Callable[[int], None],
    make: Callable[[], Any],
) -> Any:
    if len(names) > _MAX_MEMBERS or not all(map(_is_plain_name, names)) or not title.isprintable():
        raise CodecError("a class has too many members, or a name that is not a plain one")
    kind = _stand_ins.get(identity := (key, title, *names))
    if kind is None:
        spend(_CLASS_COST + _MEMBER_COST * len(names))
        kind = _stand_ins[identity] = make()
        kind.__module__ = "__main__"
        setattr(kind, _KEY, key)
    return kind


def _struct(title: str, names: dict[str, Any]) -> type:
    body = {"__annotations__": dict.fromkeys(names, object), "__doc__": Struct.__doc__}
    # With no method asked for, dataclass generates no source from these names.
    return dataclasses.dataclass(init=False, repr=False, eq=False)(type(title, (Struct,), body))


def _is_plain_name(name: object) -> bool:
    return type(name) is str and name.isprintable() and not name.startswith("__")
