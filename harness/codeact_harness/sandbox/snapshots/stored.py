"""The file of a saved snapshot or conversation. Users keep these, so a change needs a version.

It has a line such as "codeact snapshot 2", the sizes of the next two parts, a JSON header, the
guest's bytes, any attachments, each after its size, and a CRC-32 of all from the header on.
Version 2 only adds to version 1: kinds of records in the guest's bytes, and a conversation's
`notes`, past calls and attachments. So one reader opens both.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Literal, NamedTuple

import pydantic

from codeact_harness.common import folder_below, format_size, replacing
from codeact_harness.errors import ConfigError, ConflictError
from codeact_harness.sandbox.snapshots.data import SizeLimit
from codeact_harness.sandbox.snapshots.spool import Block, Spool
from codeact_proto import CHUNK_SIZE

FORMAT_VERSION = 2
MAX_HEADER = 32 << 20

Kind = Literal["snapshot", "conversation"]
FilePath = str | os.PathLike[str]

_FIRST_LINE = re.compile(rb"codeact (snapshot|conversation) (\d{1,9})(\r?)\n")
_SIZES = struct.Struct("<QQ")
_CHECKSUM = struct.Struct("<I")
_ATTACHMENT_SIZE = struct.Struct("<I")
_NAME_SIZE = 64
_OPENERS = {"snapshot": "Snapshot.load(...)", "conversation": "agent.conversation(resume=...)"}
_DAMAGED = "it is damaged or cut short. Use another copy."


class Tag(NamedTuple):
    """Tells one content of a file from another."""

    size: int
    checksum: bytes


class Contents(NamedTuple):
    header: Any
    spool: Spool
    attachments: list[Block]
    tag: Tag


def real_path(path: FilePath) -> str:
    return os.path.realpath(os.path.expanduser(path))


def write(
    path: FilePath,
    kind: Kind,
    header: Mapping[str, Any],
    data: Spool | None,
    attachments: Iterable[bytes] = (),
    known: Mapping[str, Tag] | None = None,
) -> Tag:
    """If `known` has its real path, the file is replaced only while it still has that tag."""
    text = json.dumps(header, ensure_ascii=False).encode("utf-8", "surrogatepass")
    with _explained("save", kind, path):
        if len(text) > MAX_HEADER:
            raise ValueError(f"its messages take more than {format_size(MAX_HEADER)}.")
        target = real_path(path)
        parent, name = os.path.split(target)
        if os.path.isdir(target) or os.fspath(path).endswith("/"):
            raise ValueError("that is a folder. Give a file's path.")
        _check_kind(target, kind)
        os.makedirs(parent, exist_ok=True)
        with folder_below(parent, ()) as folder, replacing(folder, name, allowed=0o600) as file:
            file.write(f"codeact {kind} {FORMAT_VERSION}\n".encode())
            file.write(_SIZES.pack(len(text), data.size if data else 0))
            sized = (_ATTACHMENT_SIZE.pack(len(one)) + one for one in attachments)
            checksum = 0
            for piece in itertools.chain([text], data or (), sized):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            file.write(_CHECKSUM.pack(checksum))
            if known and target in known:
                _check_unchanged(folder, target, known[target])
            return Tag(file.tell(), _CHECKSUM.pack(checksum))


def _check_kind(target: str, kind: Kind) -> None:
    if os.path.isfile(target) and os.path.getsize(target):
        with open(target, "rb") as old:
            if not old.read(40).startswith(f"codeact {kind} ".encode()):
                raise ValueError("that file holds something else. Choose another path.")


def _check_unchanged(folder: int, target: str, tag: Tag) -> None:
    """The folder stays locked until it is closed, which is after the file has been replaced."""
    with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
        fcntl.flock(folder, fcntl.LOCK_EX)
    if not os.path.isfile(target):
        return
    with open(target, "rb") as old:
        size = old.seek(0, os.SEEK_END)
        old.seek(max(0, size - _CHECKSUM.size))
        if Tag(size, old.read()) != tag:
            raise ConflictError(
                f"{target} has changed since this conversation read or wrote it, so it was not "
                "replaced. Save to another path, or give the workers a Store."
            )


@contextlib.contextmanager
def reading(path: FilePath, kind: Kind, limit: SizeLimit) -> Iterator[Contents]:
    """Give a copy of what it holds. A header that fails validation is damage too."""
    with _explained("open", kind, path):
        with open(os.path.expanduser(path), "rb", opener=_without_waiting) as file:
            header_size, size = _sizes(file, kind)
            if size > limit.size:
                raise ValueError(
                    f"it has {format_size(size)}, and {limit.name} is {format_size(limit.size)}. "
                    "Raise that."
                )
            header = file.read(header_size)
            checksum = zlib.crc32(header)
            spool = Spool()
            for start in range(0, size, CHUNK_SIZE):
                chunk = file.read(min(CHUNK_SIZE, size - start))
                spool.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            spool.finish()
            attachments: list[Block] = []
            for data in _attachments(file):
                if len(attachments) * _NAME_SIZE > header_size:  # The header names each.
                    raise ValueError(_DAMAGED)
                attachments.append(Block(data, hashlib.sha256(data).digest()))
                checksum = zlib.crc32(_ATTACHMENT_SIZE.pack(len(data)) + data, checksum)
            if file.read() != _CHECKSUM.pack(checksum):
                raise ValueError(_DAMAGED)
            tag = Tag(file.tell(), _CHECKSUM.pack(checksum))
        try:
            yield Contents(json.loads(header), spool, attachments, tag)
        except (pydantic.ValidationError, json.JSONDecodeError, UnicodeError, RecursionError):
            raise ValueError(_DAMAGED) from None


def _attachments(file: BinaryIO) -> Iterator[bytes]:
    end = os.fstat(file.fileno()).st_size - _CHECKSUM.size
    while file.tell() < end:
        (size,) = _ATTACHMENT_SIZE.unpack(file.read(_ATTACHMENT_SIZE.size))
        if not 0 < size <= min(CHUNK_SIZE, end - file.tell()):
            raise ValueError(_DAMAGED)
        yield file.read(size)


def _sizes(file: BinaryIO, kind: Kind) -> tuple[int, int]:
    """Check the file's first line. Return the sizes of its header and of the guest's bytes."""
    found = os.fstat(file.fileno())
    if not stat.S_ISREG(found.st_mode):
        raise ValueError("it is not a regular file.")
    line = _FIRST_LINE.fullmatch(file.readline(40))
    if line is None:
        raise ValueError("it is empty, or something else. Give a file that save() wrote.")
    its_kind, version, carriage_return = (part.decode() for part in line.groups())
    if its_kind != kind:
        raise ValueError(f"it is a {its_kind}. Open it with {_OPENERS[its_kind]}.")
    if carriage_return:
        raise ValueError("its line ends were converted. Copy the original as a binary file.")
    if not 1 <= int(version) <= FORMAT_VERSION:
        raise ValueError(
            f"it has version {version}, and the latest that is known is {FORMAT_VERSION}. "
            "Upgrade codeact."
        )
    header_size, size = _SIZES.unpack(file.read(_SIZES.size).ljust(_SIZES.size, b"\0"))
    attached = found.st_size - (file.tell() + header_size + size + _CHECKSUM.size)
    if attached < 0 or (attached and kind == "snapshot") or header_size > MAX_HEADER:
        raise ValueError(_DAMAGED)
    return header_size, size


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


@contextlib.contextmanager
def _explained(verb: str, kind: Kind, path: object) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ConfigError(f'To {verb} a {kind}, give a path such as "a.bin", not {path!r:.60}.')
    try:
        yield
    except (OSError, ValueError) as error:
        why = f"{error.strerror}." if isinstance(error, OSError) else error
        raise ConfigError(f"Cannot {verb} the {kind} {os.fspath(path)}: {why}") from None
