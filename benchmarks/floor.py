"""The floor: a bare gRPC echo in the same container, with our client or with grpcio's."""

import asyncio
import queue
import socket
import tempfile
import threading
from typing import Self

import grpc

from codeact import Container, Policy
from codeact_harness.common import block_on, on_io_loop
from codeact_proto import CHUNK_SIZE, GRPC_OPTIONS

_SERVER = """
import sys, threading
sys.path.insert(0, "supervisor-packages")
import grpc
from concurrent.futures import ThreadPoolExecutor
from codeact_guest.supervisor.transport import grpc_server as real

def echo(requests, _):
    for request in requests:
        if request.startswith(b"send "):
            yield from (bytes(2**20) for _ in range(int(request[5:])))
        elif len(request) < 100:
            yield request

methods = {"Session": grpc.stream_stream_rpc_method_handler(echo)}
handler = grpc.method_handlers_generic_handler("codeact.v1.Executor", methods)
server = grpc.server(ThreadPoolExecutor(1), [handler], options=real.GRPC_OPTIONS)
server.add_insecure_port(f"unix:{real._SOCKET}")
server.start()
real._relay_stdio()
threading.Event().wait()
"""


class _EchoContainer(Container):
    def _spec(self, *arguments):
        return {**super()._spec(*arguments), "Cmd": ["python3", "-c", _SERVER]}


class Floor:
    """Over the same channel as a sandbox, and from a sync caller as well."""

    def __enter__(self) -> Self:
        self._guest = _EchoContainer().start(Policy(), [], None)
        return self

    def __exit__(self, *_: object) -> None:
        async def disconnect() -> None:
            self._guest.disconnect()

        block_on(on_io_loop(disconnect()))
        self._guest.close()

    def echo(self) -> None:
        self._exchange([b"x = 1"], replies=1)

    def upload(self, mebibytes: int) -> None:
        self._exchange([bytes(2**20)] * mebibytes + [b"x = 1"], replies=1)

    def download(self, mebibytes: int) -> None:
        self._exchange([b"send %d" % mebibytes], replies=mebibytes)

    def _exchange(self, requests: list[bytes], replies: int) -> None:
        call = self._guest.call

        async def send() -> None:
            for request in requests:
                await call.drain()
                call.send(request)

        async def receive() -> None:
            for _ in range(replies):
                await call.receive()

        async def exchange() -> None:
            if len(requests) == 1:
                await send()
                await receive()
            else:  # Only a reader hears the guest open its window.
                await asyncio.gather(send(), receive())

        block_on(on_io_loop(exchange()))


class GrpcioFloor:
    """With grpcio's sync client, which two threads must join to the container's streams."""

    def __enter__(self) -> Self:
        self._guest = _EchoContainer().start(Policy(), [], None)
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/grpc")
            listener.listen()
            self._channel = grpc.insecure_channel(f"unix:{folder}/grpc", GRPC_OPTIONS)
            call = self._channel.stream_stream("/codeact.v1.Executor/Session")
            self._replies = call(iter(self._outbox.get, None))
            self._relay(listener.accept()[0])
        return self

    def __exit__(self, *_: object) -> None:
        self._outbox.put(None)
        self._channel.close()
        self._guest.close()

    def echo(self) -> None:
        self._outbox.put(b"x = 1")
        next(self._replies)

    def _relay(self, client: socket.socket) -> None:
        attachment = self._guest._stdio
        engine = attachment._socket
        engine.setblocking(True)

        def to_guest() -> None:
            while data := client.recv(CHUNK_SIZE // 16):
                engine.sendall(data)

        def to_host() -> None:
            while data := engine.recv(CHUNK_SIZE // 16):
                client.sendall(attachment._demultiplex(data))

        for copy in (to_guest, to_host):
            threading.Thread(target=copy, daemon=True).start()
