"""Protobuf's wire format for the classes in `v1.plain`, with the standard library alone.

Only guests use this: Pyodide has no protobuf, and steps must be free to install their own.
The host parses what guests send with the real library.
"""

from typing import Any, TypeVar

from codeact_proto.v1.plain import FIELDS

Buffer = bytes | bytearray | memoryview
Message = TypeVar("Message")

_VARINT = 0
_DELIMITED = 2


def serialize(message: Any) -> bytes:
    parts: list[Buffer] = []
    for (key, kind, repeated), value in zip(_KEYS[type(message)], message, strict=False):
        if not value and (kind not in FIELDS or value is None):  # a message with no fields is falsy
            continue
        if kind is int or kind is bool:
            parts += key, _varint(value)
            continue
        for item in value if repeated else (value,):
            if kind is str:
                item = item.encode("utf-8", "backslashreplace")
            elif kind is not bytes:
                item = serialize(item)
            parts += key, _varint(len(item)), item
    return b"".join(parts)


def parse(message_type: type[Message], buffer: Buffer) -> Message:
    fields = FIELDS[message_type]
    data = memoryview(buffer)
    values: dict[str, Any] = {}
    position = 0
    end = len(data)
    while position < end:
        key, position = _read_varint(data, position)
        number, position = _read_varint(data, position)
        raw: Any = number
        if key & 7 == _DELIMITED:
            raw = data[position : position + number]
            position += number
        if field := fields.get(key >> 3):
            name, kind, repeated = field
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


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    if (number := data[position]) < 0x80:
        return number, position + 1
    number = shift = 0
    while True:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7


def _varint(number: int) -> bytes | bytearray:
    if number < 0x80:
        return number.to_bytes()
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return data


_KEYS = {
    message_type: [
        (_varint(number << 3 | (_VARINT if kind in (int, bool) else _DELIMITED)), kind, repeated)
        for number, (_, kind, repeated) in fields.items()
    ]
    for message_type, fields in FIELDS.items()
}
