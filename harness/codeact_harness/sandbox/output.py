"""Keeps the head and the tail of one stream of one step."""

import codecs

from codeact_harness.errors import ProtocolError


class Stream:
    def __init__(self, limit: int) -> None:
        self._told = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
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

    def news(self, *, final: bool) -> str:
        """What has come since the last call: up to the limit at once, and the tail at the end."""
        data = self._data[self._told : self._limit]
        self._told += len(data)
        text = self._decoder.decode(data, final)
        if final and self.truncated:
            tail = self._data[self._limit :][-(self._limit // 2) :]
            dropped = len(self._data) + self._skipped - self._limit - len(tail)
            text += _gap(dropped) * (dropped > 0) + tail.decode(errors="replace")
        return text

    def text(self) -> str:
        if not self.truncated:
            return self._data.decode(errors="replace")
        tail_size = self._limit // 2
        head = self._data[: self._limit - tail_size].decode(errors="replace")
        tail = self._data[-tail_size:].decode(errors="replace")
        dropped = len(self._data) + self._skipped - self._limit
        return head + _gap(dropped) + tail


def _gap(dropped: int) -> str:
    return f"\n[... {dropped} bytes dropped ...]\n"
