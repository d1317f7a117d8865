"""A container's stdin and stdout, through the engine's attach call."""

import contextlib
import socket
import struct
from typing import Any

import docker

from codeact_harness.common.stream import Stream

_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_KEPT_STDERR = 4096


class Attachment:
    """Yields stdout as it comes, and keeps only the tail of stderr."""

    def __init__(self, client: docker.APIClient, container: str) -> None:
        # Without detachKeys, Podman scans even a binary stream for Ctrl-P Ctrl-Q.
        options = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
        self._handle: Any = client.attach_socket(container, params=options)
        self._socket = getattr(self._handle, "_sock", self._handle)
        ssh = getattr(self._socket, "proc", None)
        self._stream = Stream(ssh.stdout, ssh.stdin) if ssh else Stream(self._socket)
        self._header = b""
        self._kind = 0
        self._remaining = 0
        self.stderr = b""

    @property
    def unsent(self) -> int:
        return self._stream.unsent

    async def read(self) -> bytes:
        while data := await self._stream.read():
            stdout = self._demultiplex(data)
            if stdout:
                return stdout
        return b""

    def write(self, data: bytes) -> None:
        self._stream.write(data)

    async def drain(self) -> None:
        await self._stream.drain()

    def detach(self) -> None:
        self._stream.detach()
        self._hang_up()

    def close(self) -> None:
        self._hang_up()
        for owner in (getattr(self._handle, "_response", self._handle), self._handle, self._socket):
            with contextlib.suppress(OSError, ValueError):
                owner.close()

    def _hang_up(self) -> None:
        """The supervisor ends with its stdin."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _demultiplex(self, data: bytes) -> bytes:
        """The engine puts a header, with the stream and the size, before each piece."""
        stdout = []
        rest = memoryview(data)
        while rest:
            if not self._remaining:
                wanted = _HEADER.size - len(self._header)
                self._header += rest[:wanted]
                rest = rest[wanted:]
                if len(self._header) == _HEADER.size:
                    self._kind, self._remaining = _HEADER.unpack(self._header)
                    self._header = b""
                continue
            piece = rest[: self._remaining]
            rest = rest[len(piece) :]
            self._remaining -= len(piece)
            if self._kind == _STDOUT:
                stdout.append(piece)
            else:
                self.stderr = (self.stderr + piece)[-_KEPT_STDERR:]
        return b"".join(stdout)
