"""The floor: a bare gRPC echo in the same container, over the same channel."""

import queue
from typing import Self

from codeact import Container, Policy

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

methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
handler = grpc.method_handlers_generic_handler("floor", methods)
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
    def __enter__(self) -> Self:
        self._guest = _EchoContainer().start(Policy(), [], None)
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        call = self._guest.channel.stream_stream("/floor/Echo")
        self._replies = call(iter(self._outbox.get, None))
        return self

    def __exit__(self, *_: object) -> None:
        self._outbox.put(None)
        self._guest.close()

    def echo(self) -> None:
        self._outbox.put(b"x = 1")
        next(self._replies)

    def upload(self, mebibytes: int) -> None:
        chunk = bytes(2**20)
        for _ in range(mebibytes):
            self._outbox.put(chunk)
        self.echo()

    def download(self, mebibytes: int) -> None:
        self._outbox.put(b"send %d" % mebibytes)
        for _ in range(mebibytes):
            next(self._replies)
