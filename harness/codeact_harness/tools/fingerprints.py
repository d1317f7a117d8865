"""Tells whether two values are the same, when each is in another process.

Their encoded bytes would not do: those name a class by a key that each process makes anew.
"""

import enum
import hashlib
import re
from collections.abc import Iterable
from typing import Any

from codeact_proto import codec
from codeact_proto.codec import classes, objects

_NO_LIMIT = 2**62
_ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]+")


def fingerprint(value: Any) -> str:
    """A model or a dataclass has the same one as its stand-in."""
    return _digest(value).hex()


def has_stand_ins(value: Any) -> bool:
    """Whether it holds an object that was decoded in a process that did not know its class."""
    if hasattr(type(value), classes.KEY):
        return True
    if type(value) is dict:
        return any(map(has_stand_ins, value.items()))
    if type(value) in (list, tuple, set, frozenset):
        return any(map(has_stand_ins, value))
    return False


def _digest(value: Any) -> bytes:
    kind = type(value)
    if kind in (str, int, float, bool, bytes) or value is None:
        return hashlib.sha256(codec.encode(value, _NO_LIMIT)).digest()
    if kind is dict:
        return _joined("dict", map(_digest, value.items()))
    if kind in (list, tuple):
        return _joined(kind.__name__, map(_digest, value))
    if kind in (set, frozenset):
        return _joined(kind.__name__, sorted(map(_digest, value)))
    if isinstance(value, enum.Enum):
        return _joined(kind.__name__, [_digest(value.value)])

    object_parts = objects.take_apart(value)
    if object_parts:
        return _joined(object_parts.title, [_digest(dict(object_parts.fields))])
    class_parts = classes.take_apart(value)
    if class_parts:
        _, (_key, *fields) = class_parts
        return _joined("class", map(_digest, fields))
    try:
        return hashlib.sha256(codec.encode(value, _NO_LIMIT)).digest()
    except codec.CodecError:  # A validator or a default has made it, and it is shown by its repr.
        return _joined("repr", [_digest(_ADDRESS.sub("", repr(value)))])


def _joined(label: str, digests: Iterable[bytes]) -> bytes:
    whole = hashlib.sha256(f"{label!a}:".encode())
    for digest in digests:
        whole.update(digest)
    return whole.digest()
