"""Holds the exec session open, and makes the guest's TCP sockets, each tied to loopback for good.

No other process of the pod can make an IP socket. Only CAP_NET_RAW could untie one. UDP is not
offered, since a datagram can name another interface by itself.
"""

import contextlib
import errno
import fcntl
import os
import signal
import socket
import struct
import time
from typing import NoReturn

from codeact_guest.linux import seccomp
from codeact_guest.pod import BRIDGE_SOCKET, BRIDGE_TIMEOUT
from codeact_proto.descriptors import send_descriptors

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_CALL = struct.Struct("Q24x6Q")  # its id, and its arguments


def main() -> NoReturn:
    seccomp.hide_from_steps()
    seccomp.install()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with _connect() as bridge:
        send_descriptors(bridge, b"%d" % os.getpid(), [0, 1, 2])
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nothing, descriptor)
        _, listeners, _, _ = socket.recv_fds(bridge, 1, 1)
        if not listeners:
            seccomp.close_network()
    while not listeners:
        signal.pause()
    while True:
        with contextlib.suppress(InterruptedError, FileNotFoundError):  # the caller has gone
            _answer(listeners[0])


def _connect() -> socket.socket:
    bridge = socket.socket(socket.AF_UNIX)
    give_up = time.monotonic() + BRIDGE_TIMEOUT
    while bridge.connect_ex(BRIDGE_SOCKET):
        if time.monotonic() > give_up:
            raise SystemExit("The supervisor is not waiting for a host.")
        time.sleep(0.01)
    return bridge


def _answer(listener: int) -> None:
    call, _, kind, protocol, *_ = _CALL.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_CALL.size)))
    descriptor = failure = 0
    try:
        if kind & 0xF != socket.SOCK_STREAM or protocol not in (0, socket.IPPROTO_TCP):
            raise OSError(errno.EPROTONOSUPPORT, "TCP alone is offered")
        with socket.socket() as made:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            made.setblocking(not kind & socket.SOCK_NONBLOCK)
            request = struct.pack("QIIII", call, 0, made.fileno(), 0, kind & socket.SOCK_CLOEXEC)
            descriptor = fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(request))
    except OSError as error:
        failure = error.errno or errno.EPERM
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call, descriptor, -failure, 0))


if __name__ == "__main__":
    main()
