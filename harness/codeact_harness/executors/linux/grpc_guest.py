"""gRPC over a guest's stdin and stdout."""

import contextlib
from typing import Protocol

from codeact_harness.common import logger, printable
from codeact_harness.common.stream import ByteStream
from codeact_harness.executors.base import Guest, parse_message
from codeact_harness.executors.linux.grpc_call import CallEnded, GrpcCall
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, StopRequest

_SESSION = "/codeact.v1.Executor/Session"
_STOP = "/codeact.v1.Executor/Stop"


class Stdio(ByteStream, Protocol):
    stderr: bytes
    """Its tail."""


class GrpcGuest(Guest):
    """A guest that runs our image, wherever it was started."""

    def __init__(self, stdio: Stdio, cleanup: contextlib.ExitStack) -> None:
        """It takes over `cleanup`, which destroys the guest."""
        self.call = GrpcCall(stdio, _SESSION)
        self._stdio = stdio
        self._cleanup = cleanup.pop_all()

    async def receive(self) -> GuestMessage | None:
        try:
            return parse_message(await self.call.receive())
        except CallEnded as status:
            logger.debug("guest %s: gRPC ended with %s", self.name, printable(str(status)[:500]))
            return None

    def send(self, message: HostMessage) -> None:
        self.call.send(message.SerializeToString())

    @property
    def is_behind(self) -> bool:
        return self.call.is_behind

    async def drain(self) -> None:
        await self.call.drain()

    def stop_step(self, step: int, *, kill: bool) -> None:
        self.call.notify(_STOP, StopRequest(step=step, kill=kill).SerializeToString())

    def stop_program(self, program: int) -> None:
        self.call.notify(_STOP, StopRequest(program=program).SerializeToString())

    def disconnect(self) -> None:
        self.call.end("CANCELLED: the host has closed it")

    def stderr_tail(self) -> str:
        return self._stdio.stderr.decode(errors="replace")

    def close(self) -> None:
        self._cleanup.close()
