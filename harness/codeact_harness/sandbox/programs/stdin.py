"""The stdin of a program or a script, sent a chunk at a time as the guest asks for it."""

import io
import os
import select
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, Protocol

from codeact_harness.common import CancelScope, format_size, in_thread
from codeact_harness.errors import ConfigError, ProtocolError, TransferError
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import HostMessage, Input

_POLL_MS = 100

StdinSource = str | bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO


class Feeder(Protocol):
    """Whatever gives a program its stdin."""

    @property
    def size(self) -> int:
        """Of all of it, or 0 if that is not known."""

    @property
    def failure(self) -> TransferError | None:
        """Why its reader was stopped."""

    def first(self) -> Input | None: ...

    def answer(
        self, program: int, send: Callable[[Iterable[HostMessage]], None], reader: CancelScope
    ) -> None: ...

    def close(self) -> None: ...


class Stdin:
    """Input that cannot be sent whole never looks complete: its reader is stopped instead."""

    def __init__(self, source: StdinSource, limit: int) -> None:
        self.failure: TransferError | None = None
        self.size = 0
        self._limit = limit
        self._sent = 0
        self._is_asked = self._has_ended = self._is_closed = False
        self._data: bytes | None = None
        self._opened: BinaryIO | None = None
        try:
            if isinstance(source, str):
                source = source.encode(errors="surrogateescape")
            if isinstance(source, bytes | bytearray | memoryview):
                self.size = memoryview(source).nbytes
                self._check(self.size)
                self._data = bytes(source)
            elif isinstance(source, os.PathLike):
                self.size = os.path.getsize(source)
                self._check(self.size)
                self._file: BinaryIO = open(source, "rb", buffering=0)  # noqa: SIM115
                self._opened = self._file
            elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
                kind = type(source).__name__
                raise ConfigError(
                    f"stdin takes text, bytes, a Path or a binary file, not a {kind}."
                )
            else:
                self._file = source
        except (OSError, UnicodeError) as error:
            raise _unreadable(error) from None

    def first(self) -> Input | None:
        """None if it is known to be empty. A stream is not waited for."""
        if self._data is None:
            return Input()
        start = self._next(0)
        return start if start.data else None

    def answer(
        self, program: int, send: Callable[[Iterable[HostMessage]], None], reader: CancelScope
    ) -> None:
        if self._is_asked or self._has_ended:
            raise ProtocolError("a request for input that it has not waited for")
        self._is_asked = True

        def message(chunk: Input) -> Iterator[HostMessage]:
            self._is_asked = False  # only now, or chunks could pile up for a guest that reads none
            yield HostMessage(input=chunk)

        def read() -> None:
            try:
                send(message(self._next(program)))
            except Exception as error:
                if self._is_closed:
                    return
                self.failure = error if isinstance(error, TransferError) else _unreadable(error)
                reader.cancel()

        if self._data is None:
            in_thread(read)
        else:
            read()

    def close(self) -> None:
        self._is_closed = True
        if self._opened:
            self._opened.close()

    def _await_data(self) -> None:
        """A read that blocks would outlast the call, and one that does not would seem the end."""
        raw = getattr(self._file, "raw", self._file)
        if isinstance(raw, io.FileIO):
            poll = select.poll()
            poll.register(raw, select.POLLIN)
            while not (poll.poll(_POLL_MS) or self._is_closed):
                pass
        if self._is_closed:
            raise ValueError("its reader has ended")

    def _next(self, program: int) -> Input:
        if self._data is None:
            self._await_data()
            data = getattr(self._file, "read1", self._file.read)(CHUNK_SIZE)
            self._has_ended = len(data) == 0
        else:
            data = self._data[self._sent : self._sent + CHUNK_SIZE]
            self._has_ended = self._sent + len(data) == len(self._data)
        self._sent += len(data)
        self._check(self._sent)
        return Input(program=program, data=data, last=self._has_ended)

    def _check(self, size: int) -> None:
        if size > self._limit:
            limit = format_size(self._limit)
            raise TransferError(f"stdin is larger than max_transfer ({limit}). Raise that limit.")


def _unreadable(error: Exception) -> TransferError:
    return TransferError(f"Cannot read stdin: on the host, {error}.")
