"""Dataclasses, pydantic models and secrets.

The side that has the class seals what it sends: a digest of each field, under a key that it never
shares. So it knows which fields came back as they left. Validating those again could change them.
"""

import copy
import dataclasses
import enum
import hashlib
import hmac
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from codeact_proto.codec import classes
from codeact_proto.codec.format import CodecError, Kept, Receiver

_SEAL = "__codeact_seal__"
_SEALING_KEY = os.urandom(32)
# A seal is a signature, a token for the hidden state, and then each field's digest and whether the
# field was set explicitly.
_DIGEST = 16
_TOKEN = 8
_NO_TOKEN = bytes(_TOKEN)
_NO_LONGER_HELD = "the private state of a {} is no longer held; get it again"
_SECRETS = ("_SecretBase",)


class Struct:
    """Stands in for a dataclass or a model. It has the fields, and none of the methods."""

    __slots__ = (_SEAL, "__dict__", "__weakref__")

    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def model_dump(self) -> Any:
        return plain(self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """It keeps the seal, so the fields that it shares are not validated again."""
        other = copy.deepcopy(self) if deep else copy.copy(self)
        vars(other).update(update or {})
        return other

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Parts(NamedTuple):
    key: str
    title: str
    fields: Mapping[str, Any]


@dataclasses.dataclass
class _Hidden:
    """What an object has beside its fields. It stays on this side."""

    attributes: dict[str, Any]
    private: dict[str, Any] | None = None


_hidden: weakref.WeakValueDictionary[bytes, _Hidden] = weakref.WeakValueDictionary()


def plain(value: Any) -> Any:
    """Replace stand-ins with dicts and values, from which a validator can make the real thing."""
    if isinstance(value, Struct):
        value = vars(value)
    elif isinstance(value, classes.Row):
        value = tuple(value)
    elif isinstance(value, enum.Enum) and hasattr(value, classes.KEY):
        return value.value
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def take_apart(value: Any) -> Parts | None:
    kind = type(value)
    if isinstance(value, Struct):
        fields = dict(vars(value))
    elif _is_model(kind):
        declared = kind.model_fields
        fields = {name: item for name, item in vars(value).items() if name in declared}
        fields |= value.__pydantic_extra__ or {}
    elif dataclasses.is_dataclass(kind):
        fields = {name: getattr(value, name) for name in _shown(kind) if hasattr(value, name)}
    elif classes.is_pydantics(kind, *_SECRETS):
        fields = {}
    else:
        return None
    return Parts(classes.key_of(kind), kind.__name__, fields)


def digest(field: bytes | memoryview) -> bytes:
    return hashlib.blake2b(field, digest_size=_DIGEST).digest()


def seal(value: Any, parts: Parts, digests: Sequence[bytes], kept: Kept | None) -> bytes:
    if isinstance(value, Struct):
        return bytes(getattr(value, _SEAL, b""))
    token = _NO_TOKEN
    if kept is not None and (hidden := _hidden_state(value, parts.fields)):
        token = os.urandom(_TOKEN)
        _hidden[token] = hidden
        kept.append(hidden)
    given = getattr(value, "__pydantic_fields_set__", parts.fields)
    marks = (b"\1" if name in given else b"\0" for name in parts.fields)
    body = token + b"".join(map(bytes.__add__, digests, marks))
    return _signature(parts.key, body) + body


def put_together(parts: Parts, digests: Sequence[bytes], seal: bytes, receiver: Receiver) -> object:
    key, title, values = parts
    if not (kind := classes.sent.get(key)):
        identity = "object", key, title
        made = classes.stand_in(
            identity, values, receiver.spend, lambda: struct_class(title, values)
        )
        value = made(**values)
        setattr(value, _SEAL, seal)
        return value
    token, sealed = _open(key, seal)
    marks = dict(zip(values, map(sealed.get, digests), strict=False))
    unchanged = frozenset(name for name, mark in marks.items() if mark is not None)
    given = {name for name in values if marks.get(name) != 0}
    if token and len(unchanged) == len(values) == len(sealed):
        return _restore(kind, values, given, token)
    _check_names(kind, values)
    before = _fingerprint(values) if seal and not token else None
    try:
        value = (receiver.validate or _rebuild)(kind, dict(values), unchanged if token else None)
    except ValueError as error:
        raise CodecError(f"a {kind.__name__} is not valid: {str(error)[:500]!a}") from None
    if before:  # an earlier process sealed it, and so has validated it once
        if seal[_DIGEST : _DIGEST + _TOKEN] != _NO_TOKEN:
            raise CodecError(_NO_LONGER_HELD.format(kind.__name__))
        made = take_apart(value)
        if not made or before != _fingerprint({name: made.fields.get(name) for name in values}):
            raise CodecError(
                f"a {kind.__name__} is from before a restart, and checking it again would alter "
                "it; get it again"
            )
    if _is_model(type(value)):
        value.__pydantic_fields_set__.intersection_update(given)
    return value


def _fingerprint(fields: Mapping[str, Any]) -> bytes:
    from codeact_proto.codec import encode

    return digest(memoryview(encode(Struct(**fields), 2**62)))


def _signature(key: str, body: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + body, digest_size=_DIGEST, key=_SEALING_KEY).digest()


def _open(key: str, seal: bytes) -> tuple[bytes | None, dict[bytes, int]]:
    """Return its token, and each digest's mark. A seal that is not ours vouches for nothing."""
    body = seal[_DIGEST:]
    if not hmac.compare_digest(seal[:_DIGEST], _signature(key, body)):
        return None, {}
    starts = range(_TOKEN, len(body), _DIGEST + 1)
    return body[:_TOKEN], {body[at : at + _DIGEST]: body[at + _DIGEST] for at in starts}


def _hidden_state(value: Any, fields: Mapping[str, Any]) -> _Hidden | None:
    names = set(getattr(value, "__dict__", ()))
    if dataclasses.is_dataclass(value):  # it may have slots
        names.update(one.name for one in dataclasses.fields(value) if hasattr(value, one.name))
    attributes = {name: getattr(value, name) for name in names - fields.keys()}
    private = getattr(value, "__pydantic_private__", None)
    if private is None:
        return _Hidden(attributes) if attributes else None
    return _Hidden(attributes, dict(private))


def _restore(kind: Any, values: Mapping[str, Any], given: set[str], token: bytes) -> object:
    """Run none of the class's own code: it has run once already."""
    hidden = _hidden.get(token)
    if not hidden and (token != _NO_TOKEN or classes.is_pydantics(kind, *_SECRETS)):
        raise CodecError(_NO_LONGER_HELD.format(kind.__name__))
    value = object.__new__(kind)
    state = {**values, **(hidden.attributes if hidden else {})}
    if _is_model(kind):
        declared = kind.model_fields
        extra = {name: state.pop(name) for name in values if name not in declared}
        private = hidden.private if hidden else _default_private(kind)
        state = {
            "__dict__": state,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": extra if extra or _takes_extras(kind) else None,
            "__pydantic_private__": None if private is None else dict(private),
        }
        if kind.__pydantic_root_model__:  # it has these on its class
            state = {name: item for name, item in state.items() if item is not None}
    for name, item in state.items():
        object.__setattr__(value, name, item)
    return value


def _default_private(kind: Any) -> dict[str, Any] | None:
    """For a value from a run's record, which keeps no hidden state."""
    declared = kind.__private_attributes__
    if not declared:
        return None
    undefined = sys.modules["pydantic_core"].PydanticUndefined
    return {name: one.default for name, one in declared.items() if one.default is not undefined}


def _check_names(kind: Any, values: Mapping[str, Any]) -> None:
    if not (_is_model(kind) or dataclasses.is_dataclass(kind)):
        raise CodecError(f"a {kind.__name__} can only come back as it was given")
    if not _takes_extras(kind):
        for name in values.keys() - (kind.model_fields if _is_model(kind) else _shown(kind)):
            raise CodecError(f"a {kind.__name__} has no field {name!a:.60}; use a dict to add one")


def _rebuild(kind: Any, values: dict[str, Any], unchanged: object) -> Any:
    """For a receiver that has no validation of its own."""
    if not _is_model(kind):
        return _restore(kind, values, set(), _NO_TOKEN)
    root = kind.__pydantic_root_model__
    return kind.model_validate(values["root"] if root else values, by_name=True, by_alias=False)


def _shown(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init or field.name[0] != "_"]


def _is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def _takes_extras(kind: Any) -> bool:
    return _is_model(kind) and kind.model_config.get("extra") == "allow"


def struct_class(title: str, names: Iterable[str]) -> type:
    body = {"__annotations__": dict.fromkeys(names, object), "__doc__": Struct.__doc__}
    # With no method asked for, dataclass generates no source from these names.
    return dataclasses.dataclass(init=False, repr=False, eq=False)(type(title, (Struct,), body))
