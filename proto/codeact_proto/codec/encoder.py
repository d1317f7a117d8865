"""Values to bytes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from codeact_proto.codec.format import (
    COLLECTIONS,
    CONTAINER_COST,
    FLOAT,
    INT,
    ITEM_COST,
    MAX_DEPTH,
    SIZE,
    CodecError,
    Kept,
    TooLargeError,
    extensions,
    type_name,
)

if TYPE_CHECKING:
    from codeact_proto.codec.objects import Parts


Substitute = Callable[[Any], object]

_PIECE = 1 << 20


def encode(
    value: object,
    limit: int,
    kept: Kept | None = None,
    substitute: Substitute | None = None,
    *,
    pause: Callable[[], None] | None = None,
) -> bytearray:
    """`substitute` is given a value that cannot cross, and returns one that can, or None.

    `pause` is called between the pieces of a large copy, during which no other thread can run.
    """
    encoder = _Encoder(limit, kept, substitute)
    encoder.pause = pause
    try:
        encoder.write(value)
    except RecursionError:
        raise CodecError("the call stack is too deep to encode this value") from None
    except (CodecError, MemoryError):
        raise
    except Exception as error:  # a class's own property, say
        raise CodecError(f"a {type_name(type(value))} cannot be encoded: {error}") from None
    return encoder.output


class _Encoder:
    """Writes one value, and refuses one that passes the limit or contains itself."""

    def __init__(self, limit: int, kept: Kept | None, substitute: Substitute | None) -> None:
        self.output = bytearray()
        self.pause: Callable[[], None] | None = None
        self._limit = limit
        self._room = limit
        self._in_record = 0  # whose fields may hold a view, to spare a copy
        self._in_object = 0
        self._open: list[int] = []
        self._kept = kept
        self._substitute = substitute

    def write(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._check_room(len(value))
            self._write_sized(b"s", value.encode("utf-8", "surrogatepass"))
        elif kind is int:
            if -(2**63) <= value < 2**63:
                self.output += INT.pack(b"i", value)
            else:
                size = value.bit_length() // 8 + 1
                self._write_sized(b"I", value.to_bytes(size, "little", signed=True))
        elif kind is float:
            self.output += FLOAT.pack(b"d", value)
        elif value is None:
            self.output += b"N"
        elif kind is bool:
            self.output += b"T" if value else b"F"
        elif kind is bytes or kind is bytearray or (kind is memoryview and self._in_record):
            self._write_sized(b"b" if kind is bytes else b"a", value)
        else:
            self._write_compound(kind, value)

    def _write_compound(self, kind: type, value: Any) -> None:
        if len(self._open) >= MAX_DEPTH:
            if len(set(self._open)) < len(self._open):
                raise CodecError(f"a {type_name(kind)} contains itself")
            raise CodecError(f"a {type_name(kind)} is nested more than {MAX_DEPTH} deep")
        self._open.append(id(value))
        if kind is dict:
            self._write_count(b"m", len(value), 2)
            for key, item in list(value.items()):
                self.write(key)
                self.write(item)
        elif kind in COLLECTIONS:
            self._write_count(COLLECTIONS[kind], len(value), 1)
            if self._in_object and kind in (set, frozenset):
                self._write_sorted(tuple(value))
            else:
                for item in tuple(value):
                    self.write(item)
        elif extension := extensions.get(kind):
            fields = extension.take_apart(value, bool(self._in_object), self._check_room)
            if type(fields) is tuple:
                self.output += b"r"
                self.write(extension.name)
            self.write(fields)
        else:
            self._write_record(kind, value)
        self._open.pop()

    def _write_sorted(self, items: tuple[object, ...]) -> None:
        """A seal needs the same bytes from both sides, whose sets differ in order."""
        start = len(self.output)
        pieces = []
        for item in items:
            self.write(item)
            pieces.append(self.output[start:])
            del self.output[start:]
        self.output += b"".join(sorted(pieces))

    def _write_record(self, kind: type, value: object) -> None:
        from codeact_proto.codec import objects, records

        if parts := objects.take_apart(value):
            self._write_object(value, parts)
            return
        self._check_room(records.least_size(value))
        record = records.take_apart(value)
        if record is None and self._substitute and (other := self._substitute(value)):
            self.write(other)
            return
        if record is None:
            raise CodecError(
                f"a value of type {type_name(kind)} cannot cross the sandbox boundary; "
                "convert it to plain data such as a dict, list, str or float"
            )
        self.output += b"r"
        self.write(record[0])
        self._in_record += 1
        self.write(record[1])
        self._in_record -= 1

    def _write_object(self, value: object, parts: "Parts") -> None:
        from codeact_proto.codec import objects

        self.output += b"o"
        self.write(parts.key)
        self.write(parts.title)
        self._write_count(b"m", len(parts.fields), 2)
        self._in_object += 1
        digests = []
        for name, item in parts.fields.items():
            start = len(self.output)
            self.write(name)
            self.write(item)
            digests.append(objects.digest(memoryview(self.output)[start:]))
        self._in_object -= 1
        self.write(objects.seal(value, parts, digests, self._kept))

    def _write_sized(self, tag: bytes, data: bytes | bytearray) -> None:
        self._spend(len(data))
        self.output += SIZE.pack(tag, len(data))
        if len(data) <= _PIECE or self.pause is None:
            self.output += data
            return
        view = memoryview(data)
        for start in range(0, len(view), _PIECE):
            self.output += view[start : start + _PIECE]
            self.pause()

    def _write_count(self, tag: bytes, count: int, width: int) -> None:
        self._spend(CONTAINER_COST + count * width * ITEM_COST)
        self.output += SIZE.pack(tag, count)

    def _spend(self, cost: int) -> None:
        self._check_room(cost)
        self._room -= cost

    def _check_room(self, cost: int) -> None:
        if cost + ITEM_COST > self._room:
            raise TooLargeError(self._limit)
