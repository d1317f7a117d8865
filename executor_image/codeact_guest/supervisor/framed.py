"""Serves the host with framed messages on stdin and stdout.

A stop must get past a channel that is full, so stops come on stderr, which is a socket too.
"""

import os
from collections.abc import Iterator
from typing import NoReturn

from codeact_guest.supervisor.lifetime import live_out, start_vital
from codeact_guest.supervisor.processes import Processes
from codeact_guest.supervisor.router import Router
from codeact_proto import plain_wire
from codeact_proto.framing import frame, read_frames
from codeact_proto.v1.plain import Confinement, StopRequest

_MAX_STOP = 64


def serve(processes: Processes, found: Confinement) -> NoReturn:
    router = Router(processes, found)
    requests = read_frames(open(0, "rb", closefd=False))  # noqa: SIM115

    def session() -> None:
        router.greet(next(requests))
        start_vital(lambda: router.from_host(requests))
        _write_frames(router.to_host())

    def stops() -> None:
        while request := os.read(2, _MAX_STOP):
            router.stop(plain_wire.parse(StopRequest, request))

    start_vital(stops)
    start_vital(session)
    live_out(router)


def _write_frames(messages: Iterator[bytes]) -> None:
    for message in messages:
        rest = memoryview(frame(message))
        while rest:
            rest = rest[os.write(1, rest) :]
