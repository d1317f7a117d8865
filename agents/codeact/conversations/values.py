"""The user's values as a conversation keeps them. Users keep these, so a change needs a version.

A large value is cut into blocks, which are named by their SHA-256, so none is kept twice.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import pydantic

from codeact.records.format import MAX_VALUE_SIZE, Unavailable
from codeact.signatures.validation import Field
from codeact_harness.common import logger
from codeact_harness.errors import ExecutorError
from codeact_harness.sandbox import Block
from codeact_harness.tools import has_stand_ins
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.preview import preview

Digest = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{64}$")]
Put = Callable[[bytes], str]
"""Keeps a block, and returns its digest."""
Get = Callable[[str], bytes]
AllBlocks = Iterable[bytes]

_MAX_INLINE = 2048
_MAX_BLOCKS = MAX_VALUE_SIZE // CHUNK_SIZE
_PREVIEW = 300


class Packed(pydantic.BaseModel, frozen=True):
    """With neither `inline` nor `blocks`, the value could not be kept."""

    text: str = ""
    """A preview."""
    size: int = 0
    inline: str = ""
    """In base64."""
    blocks: list[Digest] = pydantic.Field(default=[], max_length=_MAX_BLOCKS, fail_fast=True)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def pack_bytes(data: bytes | bytearray, put: Put, text: str = "") -> Packed:
    if len(data) <= _MAX_INLINE:
        return Packed(text=text, size=len(data), inline=base64.b64encode(data).decode())
    if len(data) > MAX_VALUE_SIZE:
        return Packed(text=text)
    return Packed(text=text, size=len(data), blocks=put_blocks(data, put))


def put_blocks(data: bytes | bytearray, put: Put) -> list[str]:
    view = memoryview(data)
    starts = range(0, len(data), CHUNK_SIZE)
    return [put(bytes(view[start : start + CHUNK_SIZE])) for start in starts]


def unpack_bytes(packed: Packed, get: Get) -> bytearray:
    data = bytearray(base64.b64decode(packed.inline))
    for digest in packed.blocks:
        data += get(digest)
    return data


def pack(
    value: Any, put: Put, limit: int = MAX_VALUE_SIZE, kept: codec.Kept | None = None
) -> Packed:
    """`kept` is given the private state of objects, which is left out."""
    text = preview(value, _PREVIEW)
    try:
        return pack_bytes(codec.encode(value, limit, kept), put, text)
    except codec.CodecError:
        return Packed(text=text)


def unpack(packed: Packed, get: Get) -> Any:
    """Return an `Unavailable` for a value that was not kept, or that this machine cannot read."""
    try:
        return codec.decode(unpack_bytes(packed, get), MAX_VALUE_SIZE)
    except ValueError:
        return Unavailable(packed.text)


def unpack_field(name: str, packed: Packed, get: Get, fields: Iterable[Field]) -> Any:
    """An object that another process packed regains its class from the field of that name."""
    value = unpack(packed, get)
    field = next((field for field in fields if field.name == name), None)
    if field is None or not has_stand_ins(value):
        return value
    try:
        return field.validate(value, name, decoded=True)
    except ValueError:  # The signature has changed.
        return value


class LocalBlocks:
    """Those of a conversation that has no store, as files in the cache. The oldest give way."""

    ROOM = 64 << 20

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self._blocks = {block.digest.hex(): block for block in blocks if block.digest}
        self._size = sum(block.size for block in self._blocks.values())

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        block = self._remove(digest)
        try:
            if block is None or not block.exists:
                block = Block(data, bytes.fromhex(digest))
        except (OSError, ExecutorError) as error:  # That is no reason to fail a call.
            logger.warning("a value was left out of a conversation's history: %s", error)
            return digest
        self._blocks[digest] = block
        self._size += block.size
        while self._size > self.ROOM:
            self._remove(next(iter(self._blocks)))
        return digest

    def _remove(self, digest: str) -> Block | None:
        block = self._blocks.pop(digest, None)
        if block:
            self._size -= block.size
        return block

    def get(self, digest: str) -> bytes:
        block = self._blocks.get(digest)
        if block is None or not block.exists:
            raise ValueError("it has given way, or the cache has been cleaned")
        return block.read()

    def __iter__(self) -> Iterator[bytes]:
        return (block.read() for block in list(self._blocks.values()) if block.exists)
