"""Protobuf's wire format for the classes in `v1.plain`, with the standard library alone.

Only guests use this: Pyodide has no protobuf, and steps must be free to install their own.
The host parses what guests send with the real library.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

from codeact_proto.v1.plain import FIELDS

Buffer = bytes | bytearray | memoryview
Message = TypeVar("Message")

_VARINT, _DELIMITED = 0, 2


def serialize(message: Any) -> bytes:
    parts: list[Buffer] = []
    for (number, (_, kind, repeated)), value in zip(
        FIELDS[type(message)].items(), message, strict=True
    ):
        if value is None or (not value and kind not in FIELDS):
            continue
        for item in value if repeated else (value,):
            if kind is int or kind is bool:
                parts += _varint(number << 3 | _VARINT), _varint(item)
                continue
            if kind is str:
                data = item.encode("utf-8", "backslashreplace")
            else:
                data = item if kind is bytes else serialize(item)
            parts += _varint(number << 3 | _DELIMITED), _varint(len(data)), data
    return b"".join(parts)


def parse(message_type: type[Message], data: Buffer) -> Message:
    fields = FIELDS[message_type]
    values: dict[str, Any] = {}
    for number, raw in _read_fields(memoryview(data)):
        if number not in fields:
            continue
        name, kind, repeated = fields[number]
        if kind is str:
            value = str(raw, "utf-8")
        else:
            value = parse(kind, raw) if kind in FIELDS else kind(raw)
        if repeated:
            values.setdefault(name, []).append(value)
        else:
            values[name] = value
    return message_type(**values)


def first_field(message_type: type, data: Buffer) -> str:
    """Name a message's first field without parsing it, or return "" if there is none."""
    field = FIELDS[message_type].get(_read_varint(memoryview(data), 0)[0] >> 3) if data else None
    return field[0] if field else ""


def _read_fields(data: memoryview) -> Iterator[tuple[int, Any]]:
    position = 0
    while position < len(data):
        key, position = _read_varint(data, position)
        number, position = _read_varint(data, position)
        if key & 7 == _VARINT:
            yield key >> 3, number
        else:
            yield key >> 3, data[position : position + number]
            position += number


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7


def _varint(number: int) -> bytearray:
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return data
