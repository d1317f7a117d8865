"""What may stand between a client and a server, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.waiting import eventually

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx.conf"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Wire:
    """Passes bytes on until it is cut. Then it passes nothing, and closes nothing."""

    def __init__(self, port):
        self.is_cut = False
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], connect(self._target)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not self.is_cut:
                sink.sendall(data)
            if not self.is_cut:
                sink.shutdown(socket.SHUT_WR)

    def close(self):
        for one in self._sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def is_listening(port):
    with contextlib.suppress(OSError), connect(port):
        return True
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def nginx(server_port, folder, ca, change=lambda text: text):
    """The real one, with the settings that we ship. It yields its URL."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (program or os.environ.get("CI")):
        pytest.skip("nginx is not installed: `make nginx`")
    certificate = ca.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    port = free_port()
    site = SHIPPED.read_text().replace(":8700", f":{server_port}")
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("/etc/codeact", str(folder)).replace("/var/log/nginx", str(folder))
    temporary = "".join(f"{name}_temp_path {folder}/{name};" for name in _TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {temporary}\n{change(site)} }}"
    )
    command = [program, "-e", folder / "errors", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            assert eventually(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()
