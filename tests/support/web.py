"""HTTP and HTTPS servers on loopback."""

import contextlib
import socket
import ssl
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes


class Site(ThreadingHTTPServer):
    """`respond` maps a request to (status, headers, body). With a trustme CA, it speaks TLS."""

    def __init__(self, respond=lambda request: (200, {}, b"hello"), ca=None, names=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.requests = respond, []
        self.port = self.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if ca else 'http'}://{self.address}"
        if ca:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert(
                *names or ("127.0.0.1", "localhost", "api.test", "other.test")
            ).configure_cert(context)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):  # clients that hang up are expected
            super().handle_error(*arguments)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Seen(self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        status, headers, body = self.server.respond(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_POST = do_PUT = do_HEAD = do_TRACE = do_GET

    def do_CONNECT(self):
        """As a company's proxy would, for which every name is on this machine."""
        self.server.requests.append(Seen(self.command, self.path, self.headers, b""))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=copy, args=(server, self.connection), daemon=True).start()
            copy(self.connection, server)
        self.close_connection = True

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Resolver:
    """Stands in for getaddrinfo. Every answer is a loopback address."""

    def __init__(self):
        self.answers = {"api.test": "127.0.0.1", "other.test": "127.0.0.1"}
        self.asked = []
        self._real = socket.getaddrinfo

    def __call__(self, host, *args, **options):
        if not host.startswith("127.") and host != "localhost":
            self.asked.append(host)
            if host not in self.answers:
                raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return self._real(self.answers.get(host, host), *args, **options)


FETCH = """
import urllib.error, urllib.request
def fetch(url, data=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as reply:
            return reply.read()
    except OSError as error:
        return str(error)
"""


def fetch(box, url, data=None, **headers):
    """The body as bytes, or the error as text."""
    result = box.run(
        f"{FETCH}fetch(url, data, **headers)", {"url": url, "data": data, "headers": headers}
    )
    assert result.error is None, result.error.traceback
    return result.value
