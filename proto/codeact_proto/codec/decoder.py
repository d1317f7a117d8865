"""Bytes, which may be hostile, to values."""

import struct
from collections import Counter
from typing import Any

from codeact_proto.codec.format import (
    COLLECTIONS,
    CONTAINER_COST,
    FLOAT,
    INT,
    ITEM_COST,
    MAX_DEPTH,
    SIZE,
    CodecError,
    Extension,
    Receiver,
    TooLargeError,
    Validate,
    extensions,
)

_CONSTANTS = {b"N": None, b"T": True, b"F": False}
_COLLECTION_TYPES = {tag: kind for kind, tag in COLLECTIONS.items()}

# Keys that share one hash make building a dict or a set take quadratic time.
_MAX_EQUAL_HASHES = 256


def decode(
    data: bytes | bytearray, limit: int, validate: Validate | None = None, *, trusted: bool = False
) -> Any:
    return _read_whole(_Decoder(data, limit, validate, trusted), len(data))


def decode_plain(data: bytes | bytearray, limit: int) -> Any:
    """Build only the standard library's own values, and no object that could bring a behaviour."""
    return _read_whole(_PlainDecoder(data, limit, None, False), len(data))


def _read_whole(decoder: "_Decoder", size: int) -> Any:
    try:
        value = decoder.read(0)
    except (CodecError, MemoryError):
        raise
    except Exception as error:  # hashing a key can run a class's own code
        raise CodecError(f"a value is malformed ({type(error).__name__})") from None
    if decoder.position != size:
        raise CodecError("a value has bytes after its end")
    return value


class _Decoder:
    """Reads one value, and refuses it once its size or depth passes the limit."""

    def __init__(
        self, data: bytes | bytearray, limit: int, validate: Validate | None, trusted: bool
    ) -> None:
        self._validate = validate
        self._trusted = trusted
        self.position = self._in_object = 0
        self._data = memoryview(data)
        self._limit = limit
        self._room = limit

    def read(self, depth: int) -> Any:
        tag = self._data[self.position : self.position + 1].tobytes()
        if tag == b"i":
            return self._unpack(INT)
        if tag == b"d":
            return self._unpack(FLOAT)
        if tag == b"s":
            return str(self._read_sized(), "utf-8", "surrogatepass")
        if tag in _CONSTANTS:
            self.position += 1
            return _CONSTANTS[tag]
        if tag == b"b":
            return bytes(self._read_sized())
        if tag == b"a":
            return bytearray(self._read_sized())
        if tag == b"I":
            return int.from_bytes(self._read_sized(), "little", signed=True)
        if depth >= MAX_DEPTH:
            raise CodecError(f"a value is nested more than {MAX_DEPTH} deep")
        return self._read_compound(tag, depth + 1)

    def _read_compound(self, tag: bytes, depth: int) -> object:
        if tag == b"m":
            items = self._read_items(2, depth)
            return dict(zip(_well_spread(items[::2]), items[1::2], strict=True))
        if tag in _COLLECTION_TYPES:
            kind = _COLLECTION_TYPES[tag]
            items = self._read_items(1, depth)
            if kind is list:
                return items
            return kind(items if kind is tuple else _well_spread(items))
        if tag == b"r":
            self.position += 1
            name = self.read(depth)
            if type(name) is str and name in extensions:
                return self._read_extension(extensions[name], depth)
            fields = self.read(depth) if type(name) is str else None
            if type(fields) is tuple:
                from codeact_proto.codec import records

                return records.put_together(name, fields, self._receiver)
        if tag == b"o":
            return self._read_object(depth)
        raise CodecError("a value is malformed")

    def _read_extension(self, extension: Extension, depth: int) -> object:
        """Its bytes are not copied, so that a large file needs no more memory than it must."""
        if self._data[self.position :][: SIZE.size] == SIZE.pack(b"t", 2):
            self.position += SIZE.size
            self._spend(CONTAINER_COST + 2 * ITEM_COST)
            path = self.read(depth)
            if type(path) is str and self._data[self.position] == ord("b"):
                return extension.put_together(path, self._read_sized(), bool(self._in_object))
        raise CodecError(f"a {extension.name} has the wrong fields")

    def _read_object(self, depth: int) -> object:
        from codeact_proto.codec import objects

        self.position += 1
        key = self.read(depth)
        title = self.read(depth)
        count = self._unpack(SIZE)
        self._spend(CONTAINER_COST + 2 * count * ITEM_COST)
        fields = {}
        digests = []
        self._in_object += 1
        for _ in range(count):
            start = self.position
            name = self.read(depth)
            if type(name) is not str or name in fields:
                raise CodecError("an object has the wrong fields")
            fields[name] = self.read(depth)
            digests.append(objects.digest(self._data[start : self.position]))
        self._in_object -= 1
        match key, title, self.read(depth):
            case str(), str(), bytes(seal):
                parts = objects.Parts(key, title, fields)
                return objects.put_together(parts, digests, seal, self._receiver)
        raise CodecError("an object is malformed")

    @property
    def _receiver(self) -> Receiver:
        return Receiver(self._spend, self._validate, self._trusted)

    def _read_items(self, width: int, depth: int) -> list[Any]:
        count = self._unpack(SIZE) * width
        self._spend(CONTAINER_COST + count * ITEM_COST)
        return [self.read(depth) for _ in range(count)]

    def _read_sized(self) -> memoryview:
        size = self._unpack(SIZE)
        self._spend(size)
        start = self.position
        self.position += size
        if self.position > len(self._data):
            raise CodecError("a value is cut short")
        return self._data[start : self.position]

    def _unpack(self, layout: struct.Struct) -> Any:
        _, value = layout.unpack_from(self._data, self.position)
        self.position += layout.size
        return value

    def _spend(self, cost: int) -> None:
        self._room -= cost
        if self._room < 0:
            raise TooLargeError(self._limit)


class _PlainDecoder(_Decoder):
    def _read_compound(self, tag: bytes, depth: int) -> object:
        if tag == b"m" or tag in _COLLECTION_TYPES:
            return super()._read_compound(tag, depth)
        if tag == b"r":
            from codeact_proto.codec import records

            self.position += 1
            name = self.read(depth)
            if type(name) is str and name in records.STANDARD_NAMES:
                fields = self.read(depth)
                if type(fields) is tuple:
                    return records.put_together(name, fields, self._receiver)
        raise CodecError("a value is not plain")


def _well_spread(keys: list[Any]) -> list[Any]:
    if len(keys) > _MAX_EQUAL_HASHES and max(Counter(map(hash, keys)).values()) > _MAX_EQUAL_HASHES:
        raise CodecError("a dict or a set has too many keys with the same hash")
    return keys
