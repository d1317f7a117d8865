"""One running command, and the clients that are connected to it."""

import base64
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from pydantic import Field

from codeact.server.e2b import wire
from codeact_harness.sandbox import Process

_EVENT_SIZE = 256 << 10


class Config(wire.Fields):
    cmd: str
    args: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None


class Start(wire.Fields):
    process: Config
    pty: dict[str, Any] | None = None
    tag: str | None = None
    stdin: bool = False


def event(kind: str, fields: dict[str, Any]) -> bytes:
    return wire.frame({"event": {kind: fields}})


class Command:
    """Output goes to those who are connected. With nobody connected it is dropped, as on E2B."""

    process: Process

    def __init__(self, asked: Start) -> None:
        self.asked = asked
        self.last_frames = b""
        self._listeners: list[MemoryObjectSendStream[bytes]] = []

    def listen(self) -> MemoryObjectReceiveStream[bytes]:
        """It gives frames, and ends once `last_frames` is known."""
        self._drop_those_who_left()
        ours, theirs = anyio.create_memory_object_stream[bytes]()
        self._listeners.append(ours)
        return theirs

    async def pass_on(self, stream: str, data: bytes) -> None:
        for start in range(0, len(data), _EVENT_SIZE):
            piece = base64.b64encode(data[start : start + _EVENT_SIZE]).decode()
            message = event("data", {stream: piece})
            for listener in self._listeners.copy():
                try:
                    await listener.send(message)
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    self._drop_those_who_left()

    def end(self, last_frames: bytes) -> None:
        self.last_frames = last_frames
        for listener in self._listeners:
            listener.close()

    def _drop_those_who_left(self) -> None:
        for listener in self._listeners.copy():
            if not listener.statistics().open_receive_streams:
                self._listeners.remove(listener)
                listener.close()
