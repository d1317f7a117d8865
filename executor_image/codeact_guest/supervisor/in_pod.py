"""The supervisor's side: it limits itself, lets the host in, and confirms it has no network."""

import os
import resource
import socket

from codeact_guest.linux import seccomp
from codeact_guest.linux.confinement import lower_limits
from codeact_guest.pod import BRIDGE_SOCKET, BRIDGE_TIMEOUT
from codeact_proto.descriptors import send_descriptors

_LISTENING = "0A"


def set_limits(processes: int, open_files: int) -> None:
    """A pod's spec has no word for these. Tasks are counted by user, and each pod has its own."""
    lower_limits(open_files, {resource.RLIMIT_NPROC: processes})
    for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
        del os.environ[name]


class BridgeListener:
    """Accepts one exec bridge, and then removes its socket so that no other can come."""

    def __init__(self) -> None:
        self._neighbours = _listening()
        self._listener = seccomp.close_network()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(BRIDGE_SOCKET)
        self._socket.listen(1)
        self._socket.settimeout(BRIDGE_TIMEOUT)

    def accept(self) -> int:
        """Take the exec session's streams as our own. Return the exec bridge's pid."""
        try:
            with self._socket, self._socket.accept()[0] as bridge:
                os.unlink(BRIDGE_SOCKET)
                pid, streams, _, _ = socket.recv_fds(bridge, 16, 3)
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                    os.close(stream)
                if self._listener is not None:
                    send_descriptors(bridge, b"!", [self._listener])
                    os.close(self._listener)
        except TimeoutError:
            raise SystemExit("No host came.") from None
        return int(pid)

    def open_routes(self) -> list[str]:
        """Try each kind of socket. Nothing is sent."""
        found = [f"a neighbour's socket at {address}" for address in self._neighbours]
        for family in (socket.AF_INET, socket.AF_INET6):
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                if _leads_out(family, kind):
                    found.append(f"{family.name} {kind.name}")
        return found

    def has_loopback(self) -> bool:
        try:
            socket.create_server(("127.0.0.1", 0)).close()
        except OSError:
            return False
        return True


def _leads_out(family: int, kind: int) -> bool:
    try:
        made = socket.socket(family, kind)
    except OSError:
        return False
    with made:
        try:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
        except PermissionError:
            device = made.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            return kind != socket.SOCK_STREAM or device != b"lo\0"
        except OSError:
            pass
    return True


def _listening() -> list[str]:
    """A service mesh's proxy on loopback would be a way out."""
    tcp = [row[1] for name in ("tcp", "tcp6") for row in _table(name) if row[3] == _LISTENING]
    return tcp + [row[-1] for row in _table("unix") if row[-1].startswith("@")]


def _table(name: str) -> list[list[str]]:
    try:
        with open(f"/proc/net/{name}", errors="replace") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:
        return []
