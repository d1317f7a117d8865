"""A container's stdin and stdout, through the engine's attach call."""

import contextlib
import os
import socket
import struct
from typing import Any

import docker

_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_READ_SIZE = 256 * 1024
_KEPT_STDERR = 4096


class Attachment:
    """Yields stdout as it comes, and keeps only the tail of stderr."""

    def __init__(self, client: docker.APIClient, container: str) -> None:
        # Without detachKeys, Podman scans even a binary stream for Ctrl-P Ctrl-Q.
        options = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
        self._handle: Any = client.attach_socket(container, params=options)
        self._socket = getattr(self._handle, "_sock", self._handle)
        # Over ssh, docker-py's recv waits for the full size, so go to the pipe beneath it.
        self._ssh = getattr(self._socket, "proc", None)
        if not self._ssh:
            self._socket.settimeout(None)
        self._header = b""
        self._kind = self._remaining = 0
        self.stderr = b""

    def read(self) -> bytes:
        while data := self._receive():
            if stdout := self._demultiplex(data):
                return stdout
        return b""

    def write(self, data: memoryview) -> None:
        if self._ssh:
            while data:
                data = data[os.write(self._ssh.stdin.fileno(), data) :]
        else:
            self._socket.sendall(data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for owner in (getattr(self._handle, "_response", self._handle), self._handle, self._socket):
            with contextlib.suppress(OSError, ValueError):
                owner.close()

    def _receive(self) -> bytes:
        if self._ssh:
            return os.read(self._ssh.stdout.fileno(), _READ_SIZE)
        return bytes(self._socket.recv(_READ_SIZE))

    def _demultiplex(self, data: bytes) -> bytes:
        """The engine puts a header, with the stream and the size, before each piece."""
        stdout, rest = [], memoryview(data)
        while rest:
            if not self._remaining:
                wanted = _HEADER.size - len(self._header)
                self._header, rest = self._header + rest[:wanted], rest[wanted:]
                if len(self._header) == _HEADER.size:
                    (self._kind, self._remaining), self._header = _HEADER.unpack(self._header), b""
                continue
            piece, rest = rest[: self._remaining], rest[self._remaining :]
            self._remaining -= len(piece)
            if self._kind == _STDOUT:
                stdout.append(piece)
            else:
                self.stderr = (self.stderr + piece)[-_KEPT_STDERR:]
        return b"".join(stdout)
