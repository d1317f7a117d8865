"""Classes that the other side does not have: enums, named tuples, and pydantic's URLs and kin.

A class that is sent gets a random key. The receiver makes a stand-in that carries the key, so a
value that comes back has its own class again. Only a class that was sent can be named this way.
"""

import enum
import hashlib
import operator
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

from codeact_proto.codec.format import CodecError

KEY = "__codeact_key__"
_MAX_MEMBERS = 1000
# What making a class takes, for the decoder's budget.
_CLASS_COST = 16_000
_MEMBER_COST = 1000

# A key says which class it is, and which process made it. The rest of it cannot be guessed.
WHICH = slice(0, 16)
WHOSE = slice(16, 24)
_NONCE = os.urandom(16)

ENUM_BASES: dict[str, Any] = {
    "IntFlag": enum.IntFlag,
    "Flag": enum.Flag,
    "int": enum.IntEnum,
    "str": enum.StrEnum,
    "": enum.Enum,
}
# pydantic's own classes that their text describes in full.
_TEXTUAL = ("AnyUrl", "_BaseMultiHostUrl", "Url", "MultiHostUrl", "NameEmail", "Color")

_keys: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
sent: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_stand_ins: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
restored: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
"""Stand-ins from a snapshot. The process that their keys name may be gone."""


class Row(tuple[Any, ...]):
    """Stands in for a named tuple. `collections.namedtuple` would evaluate the sender's names."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __new__(cls, /, *values: Any, **named: Any) -> Self:
        rest = cls._fields[len(values) :]
        if named.keys() != set(rest) or values[len(cls._fields) :]:
            raise TypeError(f"{cls.__name__} has the fields {', '.join(cls._fields)}")
        return super().__new__(cls, (*values, *map(named.get, rest)))

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), **changes})

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"


def take_apart(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    kind = type(value)
    if isinstance(value, enum.Enum):
        members = {name: member.value for name, member in kind.__members__.items()}
        return "enum", (key_of(kind), kind.__name__, enum_base(kind), members, value.value)
    if _is_row(kind):
        return "row", (key_of(kind), kind.__name__, tuple(kind._fields), tuple(value))
    if _is_scalar(kind) or (KEY in vars(kind) and isinstance(value, str | int)):
        return "scalar", (key_of(kind), kind.__name__, _bare(value))
    return None


def put_together(name: str, fields: tuple[Any, ...], spend: Callable[[int], None]) -> object:
    match name, fields:
        case "enum", (str(key), str(title), str(base), dict(members), value):
            wanted = {"": object, "str": str}.get(base, int)  # or the enum would convert them
            if not all(isinstance(item, wanted) for item in (value, *members.values())):
                raise CodecError("an enum has the wrong values")
            kind = sent.get(key) or stand_in(
                (name, key, title), members, spend, lambda: ENUM_BASES[base](title, members)
            )
            if issubclass(kind, enum.Enum):
                return kind(value)
        case "row", (str(key), str(title), tuple(names), tuple(values)):
            kind = sent.get(key) or stand_in(
                (name, key, title), names, spend, lambda: row_class(title, names)
            )
            if _is_row(kind):
                return kind._make(values)
        case "scalar", (str(key), str(title), str() | int() as bare):
            if not (kind := sent.get(key)):
                bases = (int if isinstance(bare, int) else str,)
                identity = bases[0].__name__, key, title
                return stand_in(identity, (), spend, lambda: type(title, bases, {}))(bare)
            if _is_scalar(kind):
                value = sys.modules["pydantic"].TypeAdapter(kind).validate_python(bare)
                if _bare(value) != bare:
                    raise CodecError(f"a {kind.__name__} would not stay as it is")
                return value
    raise CodecError(f"a {name} has the wrong fields")


def key_of(kind: type) -> str:
    if key := vars(kind).get(KEY):
        return str(key)
    if kind not in _keys:
        # An enum travels by value and a row by position, so these must not have changed either.
        layout = list(kind) if issubclass(kind, enum.Enum) else getattr(kind, "_fields", "")
        which = hashlib.sha256(ascii((kind.__module__, kind.__qualname__, layout)).encode())
        whose = hashlib.sha256(_NONCE + str(os.getpid()).encode())
        key = which.hexdigest()[WHICH] + whose.hexdigest()[WHOSE] + os.urandom(16).hex()
        sent[_keys.setdefault(kind, key)] = kind
    return _keys[kind]


def is_successor(key: str, old: str) -> bool:
    """Whether a later process has given this key to the same class."""
    return key[WHICH] == old[WHICH] and key[WHOSE] != old[WHOSE]


def enum_base(kind: type) -> str:
    mixins = {"IntFlag": enum.IntFlag, "Flag": enum.Flag, "int": int, "str": str, "": object}
    return next(name for name, mixin in mixins.items() if issubclass(kind, mixin))


def can_be_sent(kind: type) -> bool:
    is_object = hasattr(kind, "__dataclass_fields__") or is_pydantics(kind, "BaseModel")
    return is_object or issubclass(kind, enum.Enum) or _is_row(kind) or _is_scalar(kind)


def stand_in(
    identity: tuple[str, str, str],
    names: Collection[Any],
    spend: Callable[[int], None],
    make: Callable[[], Any],
) -> Any:
    """`identity` is the form of the class, its key and its title."""
    form, key, title = identity
    if len(names) > _MAX_MEMBERS or not all(map(_is_plain_name, names)) or not title.isprintable():
        raise CodecError("a class has too many members, or a name that is not a plain one")
    whole = (*identity, *names)
    kind = _stand_ins.get(whole)
    if kind is None:
        kind = restored.get((form, key[WHICH], title, *names))
        if kind is None or not is_successor(key, key_of(kind)):
            spend(_CLASS_COST + _MEMBER_COST * len(names))
            kind = make()
            kind.__module__ = "__main__"
        _stand_ins[whole] = kind
        setattr(kind, KEY, key)
    return kind


def is_pydantics(kind: type, *names: str) -> bool:
    """Whether the class derives from one of those of pydantic's."""
    return any(
        base.__name__ in names and base.__module__.startswith("pydantic") for base in kind.__mro__
    )


def _is_row(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and hasattr(kind, "_make")


def _is_scalar(kind: type) -> bool:
    is_validated = "pydantic" in sys.modules and hasattr(kind, "__get_pydantic_core_schema__")
    return (is_validated and issubclass(kind, str | int)) or is_pydantics(kind, *_TEXTUAL)


def _bare(value: object) -> str | int:
    if isinstance(value, int):
        return int.__int__(value)
    return str.__str__(value) if isinstance(value, str) else str(value)


def row_class(title: str, names: tuple[str, ...]) -> type:
    if len(set(names)) < len(names) or set(names) & set(vars(Row)):
        raise CodecError("a named tuple has the wrong fields")
    getters = {name: property(operator.itemgetter(at)) for at, name in enumerate(names)}
    return type(title, (Row,), {**getters, "_fields": names, "__slots__": ()})


def _is_plain_name(name: object) -> bool:
    return type(name) is str and name.isprintable() and not name.startswith("__")
