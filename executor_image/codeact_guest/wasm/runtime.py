"""What the kernel needs from Pyodide, and the gaps that it papers over."""

import importlib
import io
import os
import random
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from codeact_guest.files.journal import Journal
from codeact_guest.kernel.kernel import Kernel
from codeact_guest.kernel.settings.baseline import baseline
from codeact_guest.wasm import event_loop, network
from codeact_proto import PROTOCOL_VERSION, plain_wire
from codeact_proto.framing import HEADER_SIZE, frame, message_size
from codeact_proto.v1.plain import (
    Confinement,
    GuestMessage,
    HostMessage,
    Input,
    ProgramEvent,
    Ready,
)

# The standard library ships as source, so whatever is not in the snapshot is compiled on import.
_PRELOADED = """
csv hashlib json math statistics string textwrap codeact_proto.codec.records
codeact_guest.kernel.snapshot codeact_guest.kernel.notebook.magics
codeact_guest.kernel.tools.awaited codeact_guest.kernel.tools.fan_out
"""


class Pyodide:
    """The kernel's runtime on one thread, with /dev/host as its link."""

    def __init__(
        self,
        begin_step: Callable[..., None],
        end_step: Callable[[], None],
        sleep: Callable[[float], bool],
        written: Callable[[int], int],
        frames_sent: Callable[[], int],
        give_input: Callable[[bytes, bool], None],
    ) -> None:
        self._written = written
        self._frames_sent = frames_sent
        self._give_input = give_input
        self.before_step = begin_step
        self.after_step = end_step
        self._sleep = sleep
        self._link = open("/dev/host", "r+b", buffering=0)  # noqa: SIM115
        self._size = self._frames_read = 0
        self.kernel = Kernel(self, Journal(io.BytesIO()))

    def send(self, message: bytes) -> None:
        self._link.write(frame(message))

    def fileno(self) -> int:
        return self._link.fileno()

    def has_message(self) -> bool:
        while not self._size and self._frames_sent() > self._frames_read:
            self.kernel.interrupts.defer(self._read_header)
        return bool(self._size)

    def wait(self) -> None:
        # An empty frame is the host's nudge to look at the stop flag.
        while not self._size:
            self.kernel.interrupts.defer(self._read_header)
            if not self._size:
                self.sleep(0)

    def receive(self) -> bytearray:
        size = self._size
        self._size = 0
        return self._read(size)

    def _read_header(self) -> None:
        self._size = message_size(self._read(HEADER_SIZE))
        self._frames_read += 1

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            rest = rest[self._link.readinto(rest) :]
        return data

    def position(self) -> tuple[int, int]:
        return self._written(0), self._written(1)

    def open_stdin(self) -> None:
        signal.signal(signal.SIGUSR1, self._fetch_input)
        self._give_input(b"", True)

    def _fetch_input(self, *_: object) -> None:
        kernel = self.kernel
        arrived = list[Input]()
        kernel.on_input = arrived.append

        def fetch() -> None:
            kernel.channel.send(GuestMessage(program=ProgramEvent(wants_input=True)))
            kernel.channel.wait_until(lambda: arrived)

        kernel.interrupts.defer(fetch)
        self._give_input(arrived[0].data, not arrived[0].last)

    def is_behind_fence(self) -> bool:
        return False

    def after_reply(self, step: int) -> None:
        """There is no fork, and so no checkpoint."""

    def sleep(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        if self._sleep(float(seconds) * 1000):
            self.kernel.interrupts.deliver()


def preload() -> None:
    for name in _PRELOADED.split():
        importlib.import_module(name)
    baseline.note_new_modules()


def main(
    begin_step: Any,
    end_step: Any,
    sleep: Any,
    written: Any,
    frames_sent: Any,
    limit_output: Any,
    give_input: Any,
    digest: str,
    permissions: str,
) -> NoReturn:
    random.seed()  # or every guest would continue the snapshot's sequence
    runtime = Pyodide(begin_step, end_step, sleep, written, frames_sent, give_input)
    time.sleep = runtime.sleep  # type: ignore[assignment]
    event_loop.install(runtime)
    # These two would end the runtime.
    os.system = _missing("subprocesses")
    socket.socket.connect = _missing("sockets; use urllib.request")  # type: ignore[method-assign]

    runtime.wait()
    hello = plain_wire.parse(HostMessage, runtime.receive()).hello
    assert hello is not None
    limit_output(hello.max_output)
    network.install(runtime.kernel, hello.max_tunnels)
    runtime.kernel.set_up(hello)
    confinement = Confinement(permissions=permissions.split())
    ready = Ready(PROTOCOL_VERSION, digest, sys.version.split()[0], (), confinement)
    runtime.send(plain_wire.serialize(GuestMessage(ready=ready)))
    runtime.kernel.serve()


def _missing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise OSError(f"Pyodide has no {what}")

    return refuse
