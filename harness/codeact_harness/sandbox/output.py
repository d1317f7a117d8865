"""What one step or program prints."""

import asyncio
import codecs
import contextvars
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from codeact_harness.errors import ProtocolError
from codeact_proto.v1 import executor_pb2 as wire

# Takes "stdout" or "stderr", and the text.
OnOutput = Callable[[str, str], object]
# The same with bytes, and whether they are the last.
OnBytes = Callable[[str, bytes, bool], object]


def decoding(on_output: OnOutput) -> OnBytes:
    decoders = defaultdict[str, Any](lambda: codecs.getincrementaldecoder("utf-8")("replace"))

    def on_bytes(name: str, data: bytes, final: bool) -> None:
        if text := decoders[name].decode(data, final):
            on_output(name, text)

    return on_bytes


def called_on(loop: asyncio.AbstractEventLoop, on_output: OnOutput | None) -> OnOutput | None:
    context = contextvars.copy_context()
    return on_output and (
        lambda name, text: loop.call_soon_threadsafe(on_output, name, text, context=context)
    )


class Output:
    """The reading thread adds and never waits. A slow callback just gets larger pieces."""

    def __init__(self, limit: int) -> None:
        self.streams = Stream(limit), Stream(limit)
        self._on_change: Callable[[], None] = lambda: None

    def add(self, pieces: Iterable[wire.Output]) -> None:
        for piece in pieces:
            self.streams[piece.is_stderr].add(piece.data, piece.skipped)
            self._on_change()

    def forward(self, on_bytes: OnBytes, until: Future[Any]) -> None:
        changed, final = threading.Event(), False
        self._on_change = changed.set
        until.add_done_callback(lambda _: changed.set())
        while not final:
            changed.clear()
            final = until.done()
            for name, stream in zip(("stdout", "stderr"), self.streams, strict=True):
                on_bytes(name, stream.unread(final=final), final)
            if not final:
                changed.wait()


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
            data += _gap(dropped).encode() * (dropped > 0) + tail
        return bytes(data)

    def head(self) -> bytes:
        return bytes(memoryview(self._data)[: self._limit])

    def text(self) -> str:
        return self.split([0])[0]

    def split(self, starts: Sequence[int]) -> list[str]:
        """The pieces that begin so many bytes into all that was written. They must be in order."""
        data, places = self._data, list(starts)
        if self.truncated:
            tail = self._limit // 2
            head, dropped = self._limit - tail, len(data) + self._skipped - self._limit
            gap = _gap(dropped).encode()
            data = data[:head] + gap + data[len(data) - tail :]
            places = [at if at <= head else max(head, at - dropped) + len(gap) for at in starts]
        ends = [*places[1:], len(data)]
        return [data[at:end].decode(errors="replace") for at, end in zip(places, ends, strict=True)]


def _gap(dropped: int) -> str:
    return f"\n[... {dropped} bytes dropped ...]\n"
