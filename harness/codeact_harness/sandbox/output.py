"""What one step or program prints."""

import codecs
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from codeact_harness.common import Alarm, Promise
from codeact_harness.errors import ProtocolError
from codeact_proto.v1 import executor_pb2 as wire

# Takes "stdout" or "stderr", and the text.
OnOutput = Callable[[str, str], object]
# The same with bytes, and whether they are the last.
OnBytes = Callable[[str, bytes, bool], Awaitable[None]]


def decoding(on_text: Callable[[str, str], Awaitable[None]]) -> OnBytes:
    decoders = defaultdict[str, Any](lambda: codecs.getincrementaldecoder("utf-8")("replace"))

    async def on_bytes(name: str, data: bytes, final: bool) -> None:
        text = decoders[name].decode(data, final)
        if text:
            await on_text(name, text)

    return on_bytes


def calling(on_output: OnOutput) -> OnBytes:
    """For a user's function, which is called on the caller's own thread or loop."""

    async def on_text(name: str, text: str) -> None:
        on_output(name, text)

    return decoding(on_text)


class Output:
    """The I/O loop adds and never waits. A slow callback just gets larger pieces."""

    def __init__(self, limit: int) -> None:
        self.streams = Stream(limit), Stream(limit)
        self._reader: Alarm | None = None
        self._has_changed = False

    @property
    def size(self) -> int:
        stdout, stderr = self.streams
        return stdout.size + stderr.size

    def digest(self) -> str:
        """Of all that it has so far."""
        texts = [stream.text() for stream in self.streams]
        return hashlib.sha256(ascii(texts).encode()).hexdigest()

    def add(self, pieces: Iterable[wire.Output]) -> None:
        for piece in pieces:
            self.add_piece(piece.is_stderr, piece.data, piece.skipped)

    def add_piece(self, is_stderr: bool, data: bytes, skipped: int) -> None:
        self.streams[is_stderr].add(data, skipped)
        if not self._has_changed:
            self._has_changed = True
            if self._reader:
                self._reader.ring()

    async def forward(self, on_bytes: OnBytes, until: Promise[Any]) -> None:
        alarm = Alarm()
        self._reader = alarm
        until.add_done_callback(alarm.ring)
        final = False
        while not final:
            while not (self._has_changed or until.done()):
                await alarm.sleep()
            self._has_changed = False
            final = until.done()
            for name, stream in zip(("stdout", "stderr"), self.streams, strict=True):
                await on_bytes(name, stream.unread(final=final), final)


class Stream:
    """Keeps the head and the tail, and never more than one and a half times the limit."""

    def __init__(self, limit: int) -> None:
        self._read = 0
        self._limit = limit
        self._data = bytearray()
        self._skipped = 0

    def add(self, data: bytes, skipped: int) -> None:
        # An honest guest sends the limit and one byte, then a tail of half the limit.
        if len(self._data) + len(data) > self._limit + 1 + self._limit // 2:
            raise ProtocolError("more output than max_output allows")
        if not data:
            raise ProtocolError("an empty piece of output")
        self._data += data
        self._skipped += skipped

    def add_and_cut(self, data: bytes) -> None:
        """For output that the guest sends whole. Its middle is dropped here."""
        self._data += data
        head = self._limit + 1
        excess = len(self._data) - head - self._limit // 2
        if excess > 0:
            del self._data[head : head + excess]
            self._skipped += excess

    @property
    def size(self) -> int:
        """Of what is kept."""
        return len(self._data)

    @property
    def truncated(self) -> bool:
        return len(self._data) > self._limit

    def unread(self, *, final: bool) -> bytes:
        """What has come since the last call: up to the limit at once, and the tail at the end."""
        data = self._data[self._read : self._limit]
        self._read += len(data)
        if final and self.truncated:
            tail = self._data[self._limit :][-(self._limit // 2) :]
            dropped = len(self._data) + self._skipped - self._limit - len(tail)
            gap = _gap(dropped).encode() if dropped > 0 else b""
            data += gap + tail
        return bytes(data)

    def head(self) -> bytes:
        return bytes(memoryview(self._data)[: self._limit])

    def text(self) -> str:
        return self.split([0])[0]

    def split(self, starts: Sequence[int]) -> list[str]:
        """The pieces that begin so many bytes into all that was written. They must be in order."""
        data = self._data
        places = list(starts)
        if self.truncated:
            tail = self._limit // 2
            head = self._limit - tail
            dropped = len(data) + self._skipped - self._limit
            gap = _gap(dropped).encode()
            data = data[:head] + gap + data[len(data) - tail :]
            places = [at if at <= head else max(head, at - dropped) + len(gap) for at in starts]
        ends = [*places[1:], len(data)]
        return [data[at:end].decode(errors="replace") for at, end in zip(places, ends, strict=True)]


def _gap(dropped: int) -> str:
    return f"\n[... {dropped} bytes dropped ...]\n"
