"""Serves the host with framed messages on stdin and stdout.

A stop must get past a channel that is full, so stops come on stderr, which is a socket too.
"""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NoReturn

from codeact_guest.supervisor.router import Router
from codeact_guest.supervisor.steps.processes import Processes
from codeact_guest.supervisor.transport.lifetime import live_out, start_vital
from codeact_proto import plain_wire
from codeact_proto.framing import frame, read_frames
from codeact_proto.v1.plain import Confinement, HostMessage, StopRequest

_MAX_STOP = 64


def serve(
    processes: Processes, found: Confinement, become_worker: Callable[[int], object]
) -> NoReturn:
    requests = read_frames(open(0, "rb", closefd=False))  # noqa: SIM115
    greeting = next(requests)
    hello = plain_wire.parse(HostMessage, greeting).hello
    if not (hello and hello.for_trials):
        processes.start_worker(forked=become_worker)
    router = Router(processes, found)
    router.greet(greeting)
    replies = router.to_host()
    _write_frames(islice(replies, 1))

    def stops() -> None:
        while request := os.read(2, _MAX_STOP):
            router.stop(plain_wire.parse(StopRequest, request))

    # They start while the host checks our handshake.
    start_vital(stops)
    start_vital(lambda: live_out(router))
    start_vital(lambda: router.from_host(requests))
    _write_frames(replies)
    os._exit(0)


def _write_frames(messages: Iterator[bytes]) -> None:
    for message in messages:
        rest = memoryview(frame(message))
        while rest:
            rest = rest[os.write(1, rest) :]
