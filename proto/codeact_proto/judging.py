"""How a judge calls a submission's function: one line for each request, and one for each reply.

A request comes from the host or from a check, which the submission may as well trust, so it is a
pickle. A reply is hostile, so it is read by the codec, and can only be plain data.
"""

import binascii
import enum
import pickle
from collections import Counter, OrderedDict, deque
from typing import Any, NamedTuple

from codeact_proto import codec
from codeact_proto.codec import CodecError
from codeact_proto.codec.format import MAX_DEPTH, type_name
from codeact_proto.parent import ROOT

# It takes a job's name, "calls", "check" or "syntax", and that job's arguments.
SCRIPT = f"{ROOT}/codeact_guest/judging/__main__.py"

RETURNED, RAISED, NOT_PLAIN = range(3)

_SCALARS = frozenset({type(None), bool, int, float, str, bytes, bytearray})
_SEQUENCES = (list, tuple, set, frozenset, deque)
_MAPPINGS = (Counter, OrderedDict, dict)
_AS_BASE: dict[type, Any] = {int: int, float: float, str: str.__str__, bytes: bytes}
# A check may pass on any result, within a few containers of its own.
_ARGUMENT_DEPTH = MAX_DEPTH + 20
_NO_LIMIT = 2**62
_PICKLE_PROTOCOL = 4


class CheckExit(enum.IntEnum):
    """The exit code of a check. It is never 1, as Python's own would be after an error."""

    PASSED = 0
    FAILED = 3
    SUBMISSION_FAILED = 4
    """The function raised what the check did not catch, or its process ended."""
    BROKEN = 5
    """The check is at fault, whatever the submission."""


class Reply(NamedTuple):
    kind: int
    value: Any = None
    """What was returned, or the name of the nearest builtin class of what was raised."""
    message: str = ""


def request_line(request: object) -> bytes:
    """Raise CodecError for a value that is not plain."""
    return binascii.b2a_base64(pickle.dumps(plain(request, room=_ARGUMENT_DEPTH), _PICKLE_PROTOCOL))


def reply_line(reply: Reply) -> bytes:
    value = plain(reply.value, converts=True)
    return binascii.b2a_base64(codec.encode((reply.kind, value, reply.message), _NO_LIMIT))


def read_reply(line: bytes, limit: int) -> Reply:
    """What is no reply at all is read as one that is not plain."""
    try:
        fields = codec.decode_plain(binascii.a2b_base64(line), limit)
    except ValueError as error:
        return Reply(NOT_PLAIN, message=str(error))
    match fields:
        case (int(kind), value, str(message)) if kind in (RETURNED, RAISED, NOT_PLAIN):
            return Reply(kind, value, message)
    return Reply(NOT_PLAIN, message="a value is malformed")


def plain(value: Any, *, converts: bool = False, room: int = MAX_DEPTH) -> Any:
    """Return it as the standard library's own types, or raise CodecError.

    With `converts`, a subclass becomes its base, and numpy's values become Python's.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if room <= 0:
        raise CodecError(f"a {type_name(kind)} is nested more than {MAX_DEPTH} deep")

    def each(items: Any) -> Any:
        if _SCALARS.issuperset(map(type, items)):
            return items
        return [plain(item, converts=converts, room=room - 1) for item in items]

    def is_a(base: type) -> bool:
        return kind is base or (converts and issubclass(kind, base))

    for sequence in filter(is_a, _SEQUENCES):
        return sequence(each(value))
    for mapping in filter(is_a, _MAPPINGS):
        return mapping(dict(zip(each(value.keys()), each(value.values()), strict=True)))
    for scalar in filter(is_a, _AS_BASE):
        return _AS_BASE[scalar](value)
    if converts and kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return plain(value.tolist(), converts=True, room=room - 1)

    from codeact_proto.codec.records import STANDARD_TYPES

    if kind in STANDARD_TYPES:
        return value
    raise CodecError(
        f"a {type_name(kind)} is not a plain value, such as a number, a list or a dict"
    )
