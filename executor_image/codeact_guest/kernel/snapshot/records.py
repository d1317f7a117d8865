"""A snapshot's stream. Each record is a line of JSON and then a body, and can be passed over.

A record is made of frames, each with its size before it, and ends in `_END` or `_GIVEN_UP`.
"""

import contextlib
import io
import pickle
import struct
from collections.abc import Callable, Iterator
from json.decoder import JSONDecoder  # A step may have replaced `json.dumps` or `json.loads`.
from json.encoder import JSONEncoder
from typing import Any

from codeact_guest.kernel.snapshot.job import Job, LeftOut
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.plain import Chunk, GuestMessage

_SIZE = struct.Struct("<I")
_END = 0
_GIVEN_UP = 2**32 - 1
# One of pickle's full frames, or more.
_LARGE = 64 << 10


class TooLong(BaseException):
    """A trial has written more frames than it may. No value's own code must catch this."""


class Counter:
    """A file that keeps nothing, and refuses more than there is room for."""

    def __init__(self, job: Job, room: int, max_frames: int | None = None) -> None:
        self.room = room
        self._job = job
        self._frames_left = max_frames

    def write(self, data: Any) -> memoryview:
        view = pickle.PickleBuffer(data).raw()
        cost = len(view) + _SIZE.size * (len(view) // CHUNK_SIZE + 2)
        if cost > self.room:
            raise self._job.too_large()
        self.room -= cost
        self._job.count(len(view))
        if self._frames_left is not None and len(view) >= _LARGE:
            self._frames_left -= 1
            if self._frames_left < 0:
                raise TooLong
        return view


class Writer:
    """A large piece is a chunk of its own, so that the host can tell that it has not changed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._counter = Counter(job, job.task.max_size)
        self._pieces: list[bytes | memoryview] = []
        self._waiting = 0
        self._sent = 0

    @property
    def room(self) -> int:
        return self._counter.room

    @contextlib.contextmanager
    def record(self, *head: object) -> Iterator[None]:
        self.write(JSONEncoder().encode(head).encode() + b"\n")
        try:
            yield
        except Exception:
            self._pieces.append(_SIZE.pack(_GIVEN_UP))
            raise
        self._pieces.append(_SIZE.pack(_END))

    def write(self, data: Any) -> None:
        view = self._counter.write(data)
        for start in range(0, len(view), CHUNK_SIZE):
            piece = view[start : start + CHUNK_SIZE]
            if len(piece) >= _LARGE:
                self.flush()
            self._pieces += (_SIZE.pack(len(piece)), piece)
            self._waiting += len(piece) + 2 * _SIZE.size
            if self._waiting >= _LARGE:
                self.flush()
            if start:
                self._job.count(len(piece))

    def flush(self) -> None:
        data = b"".join(self._pieces)
        if data:
            self._job.host.send(GuestMessage(chunk=Chunk(self._sent, data)))
            self._sent += len(data)
        self._pieces = []
        self._waiting = 0


class Reader:
    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._chunks = iter(receive, b"")
        self._data = memoryview(b"")

    def __iter__(self) -> Iterator[tuple[list[Any], Any]]:
        while self._has_more():
            record = _Record(self)
            file = io.BufferedReader(record)
            yield JSONDecoder().decode(file.readline().decode()), file
            while record.next_piece(CHUNK_SIZE):
                pass

    def take(self, most: int) -> memoryview:
        if not self._has_more():
            raise EOFError("the snapshot is cut short")
        piece = self._data[:most]
        self._data = self._data[most:]
        return piece

    def _has_more(self) -> bool:
        self._data = self._data or memoryview(next(self._chunks, b""))
        return bool(self._data)


class _Record(io.RawIOBase):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._left = 0
        self._ending: int | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self.next_piece(len(buffer))
        if self._ending == _GIVEN_UP:
            raise LeftOut("it could not be saved")
        buffer[: len(piece)] = piece
        return len(piece)

    def next_piece(self, most: int) -> bytes | memoryview:
        if not self._left and self._ending is None:
            size = b""
            while len(size) < _SIZE.size:
                size += self._reader.take(_SIZE.size - len(size))
            (self._left,) = _SIZE.unpack(size)
            self._ending = self._left if self._left in (_END, _GIVEN_UP) else None
        if self._ending is not None:
            return b""
        piece = self._reader.take(min(most, self._left))
        self._left -= len(piece)
        return piece
