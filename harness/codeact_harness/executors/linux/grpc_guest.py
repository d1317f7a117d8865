"""gRPC over a guest's stdin and stdout."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import grpc

from codeact_harness.common import logged, logger, printable, spawn
from codeact_harness.common.descriptors import check_descriptors
from codeact_harness.executors.base import Guest
from codeact_proto import CHUNK_SIZE, GRPC_OPTIONS
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, StopRequest
from codeact_proto.v1.executor_pb2_grpc import ExecutorStub

_OPTIONS = [
    *GRPC_OPTIONS,
    ("grpc.compression_enabled_algorithms_bitset", 1),  # none: a small message stays small
    ("grpc.client_idle_timeout_ms", 2**31 - 1),  # there is one connection, and no second
    ("grpc.min_reconnect_backoff_ms", 120_000),  # also the time that connecting may take
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.default_authority", "guest"),
]
_MAX_SOCKET_FOLDER = 70  # a socket's whole path holds about 104 characters
_STOP_TIMEOUT = 5
_GRPC_DESCRIPTORS = 10


class ByteStream(Protocol):
    stderr: bytes

    def read(self) -> bytes:
        """Return the guest's next bytes, or none at its end."""

    def write(self, data: memoryview) -> None: ...


class GrpcGuest(Guest):
    """A guest that runs our image, wherever it was started.

    grpcio cannot adopt a descriptor, so it dials a private Unix socket, which two threads join to
    the guest. The socket's name is removed as soon as grpcio has connected.
    """

    def __init__(
        self,
        stream: ByteStream,
        cleanup: contextlib.ExitStack,
        options: Sequence[tuple[str, int]] = (),
    ) -> None:
        """It takes over `cleanup`, which destroys the guest."""
        check_descriptors(_GRPC_DESCRIPTORS)
        parent = tempfile.gettempdir()
        self._folder = tempfile.mkdtemp(
            prefix="codeact-",
            dir=parent if len(os.fsencode(parent)) < _MAX_SOCKET_FOLDER else "/tmp",
        )
        self._stream = stream
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._folder}/grpc")
        self._listener.listen(1)
        self._stops: set[Any] = set()
        self.channel = grpc.insecure_channel(f"unix:{self._folder}/grpc", [*_OPTIONS, *options])
        self._stub = ExecutorStub(self.channel)
        cleanup.callback(self._disconnect)
        spawn("relay", self._relay)
        self._cleanup = cleanup.pop_all()

    def exchange(self, outgoing: Iterator[HostMessage]) -> Iterator[GuestMessage]:
        try:
            yield from self._stub.Session(outgoing)
        except grpc.RpcError as error:
            status, details = error.code().name, printable(str(error.details())[:500])
            logger.debug("guest %s: gRPC ended with %s: %s", self.name, status, details)
        except ValueError:  # grpcio's word for a channel that was closed first
            return

    def stop_step(self, step: int, *, kill: bool) -> None:
        self._stop(StopRequest(step=step, kill=kill))

    def stop_program(self, program: int) -> None:
        self._stop(StopRequest(program=program))

    def _stop(self, request: StopRequest) -> None:
        with contextlib.suppress(ValueError):
            call = self._stub.Stop.future(request, timeout=_STOP_TIMEOUT)
            self._stops.add(call)  # a call that nothing refers to is cancelled
            call.add_done_callback(self._stops.discard)

    def stderr_tail(self) -> str:
        return self._stream.stderr.decode(errors="replace")

    def close(self) -> None:
        self._cleanup.close()

    def _disconnect(self) -> None:
        self.channel.close()
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as knock:
            knock.connect(f"{self._folder}/grpc")  # in case the relay still waits for grpcio
        shutil.rmtree(self._folder, ignore_errors=True)

    def _relay(self) -> None:
        with self._listener:
            connection, _ = self._listener.accept()
        shutil.rmtree(self._folder, ignore_errors=True)

        def to_guest() -> None:
            buffer = memoryview(bytearray(CHUNK_SIZE // 4))
            while size := connection.recv_into(buffer):
                self._stream.write(buffer[:size])

        def to_host() -> None:
            while data := self._stream.read():
                connection.sendall(data)

        def until_either_ends(copy: Callable[[], None]) -> None:
            with (
                contextlib.suppress(OSError, ValueError),
                logged(f"reach guest {self.name}", ConnectionResetError),
            ):
                copy()
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        with connection:
            other = spawn("relay", lambda: until_either_ends(to_guest))
            until_either_ends(to_host)
            other.join()
