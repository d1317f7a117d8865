"""The gRPC server, joined to the container's stdin and stdout."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import grpc

from codeact_guest.supervisor.router import Router
from codeact_guest.supervisor.steps.processes import Processes
from codeact_guest.supervisor.transport.lifetime import live_out, start_vital
from codeact_proto import CHUNK_SIZE, GRPC_OPTIONS, WORKDIR, plain_wire
from codeact_proto.v1.plain import Confinement, StopRequest

_SOCKET = f"{WORKDIR}/.supervisor"
_CALLS = 2  # Session and Stop


def serve(processes: Processes, found: Confinement, options: Sequence[tuple[str, int]]) -> NoReturn:
    router = Router(processes, found)

    def session(requests: Iterator[bytes], _: object) -> Iterator[bytes]:
        router.greet(next(requests))
        start_vital(lambda: router.from_host(requests))
        yield from router.to_host()

    def stop(request: bytes, _: object) -> bytes:
        router.stop(plain_wire.parse(StopRequest, request))
        return b""

    # No serializers: messages pass through as bytes, and the image needs no protobuf.
    methods: dict[str, Any] = {
        "Session": grpc.stream_stream_rpc_method_handler(session),
        "Stop": grpc.unary_unary_rpc_method_handler(stop),
    }
    server = grpc.server(
        _started_pool(),
        handlers=[grpc.method_handlers_generic_handler("codeact.v1.Executor", methods)],
        options=[*GRPC_OPTIONS, *options],
    )
    server.add_insecure_port(f"unix:{_SOCKET}")
    server.start()
    _relay_stdio()
    live_out(router)


def _started_pool() -> ThreadPoolExecutor:
    """Start the threads now: when Stop is needed, a step may have used up every pid."""
    pool = ThreadPoolExecutor(_CALLS)
    all_started = threading.Barrier(_CALLS + 1)
    for _ in range(_CALLS):
        pool.submit(all_started.wait)
    all_started.wait()
    return pool


def _relay_stdio() -> None:
    """grpcio cannot adopt a descriptor, so copy between it and a socket that no step can open."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(_SOCKET)
    os.unlink(_SOCKET)
    start_vital(lambda: _copy(0, connection.fileno()))
    start_vital(lambda: _copy(connection.fileno(), 1))


def _copy(source: int, sink: int) -> None:
    buffer = memoryview(bytearray(CHUNK_SIZE // 4))
    while size := os.readv(source, [buffer]):
        sent = 0
        while sent < size:
            sent += os.write(sink, buffer[sent:size])
