"""A WebSocket to the server. Opening it blocks, and so does a question."""

import contextlib
import functools
import logging
import socket
import ssl
import time
from typing import TypeVar

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import WebSocketURI

from codeact_harness.common import printable
from codeact_harness.common.forks import keep_from_forks
from codeact_harness.common.trust import client_context, extra_authorities
from codeact_harness.errors import CodeActError, ExecutorError, PolicyError, ProtocolError
from codeact_harness.executors.build.source import source_digest
from codeact_harness.executors.remote.address import Address
from codeact_harness.remote_protocol import QUESTION_PATH, VERSION_HEADER, Version, messages
from codeact_proto import MAX_MESSAGE_SIZE

Answer = TypeVar("Answer", bound=messages.Message)

_CONNECT_TIMEOUT = 10
_ANSWER_TIMEOUT = 60
_MAX_ANSWER = 64 << 20
_READ_SIZE = 64 << 10
# Nothing has run yet, so another try is safe. It may reach another replica.
_PAUSES = (0.05, 0.2, 0.5, 1.5)
_UNAVAILABLE = (502, 503, 504)
_MOST_FRAGMENTS = 4096
_FOR_PROXIES = (
    "Check the URL. A proxy in between must pass WebSockets on, with the headers Upgrade and "
    "Connection."
)

# At DEBUG, the library would log the token.
_silent = logging.Logger("codeact.websockets", logging.CRITICAL + 1)
_tls_context = functools.lru_cache(maxsize=1)(client_context)


class _Unavailable(ExecutorError):
    """It is worth another try."""


class Framing:
    """Turns messages into bytes and back. No I/O."""

    def __init__(self, protocol: ClientProtocol) -> None:
        self._protocol = protocol
        self._fragments: list[Frame] = []

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN

    def add(self, message: bytes | messages.Message) -> None:
        if not self.is_open:
            return
        if isinstance(message, bytes):
            self._protocol.send_binary(message)
        else:
            self._protocol.send_text(message.model_dump_json().encode())

    def take_unsent(self) -> bytes:
        """What was added, and the answers to pings."""
        return b"".join(self._protocol.data_to_send())

    def feed(self, data: bytes) -> list[bytes | messages.FromServer]:
        self._protocol.receive_data(data)
        received: list[bytes | messages.FromServer] = []
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode not in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                continue
            self._fragments.append(frame)
            if len(self._fragments) > _MOST_FRAGMENTS:
                raise ProtocolError("a message in too many parts")
            if frame.fin:
                received.append(self._join_fragments())
        return received

    def _join_fragments(self) -> bytes | messages.FromServer:
        fragments = self._fragments
        self._fragments = []
        data = b"".join(frame.data for frame in fragments)
        if fragments[0].opcode is Opcode.BINARY:
            return data
        return messages.from_server(data.decode(errors="replace"))


def connect(
    address: Address, path: str, first: messages.Message, max_size: int = MAX_MESSAGE_SIZE
) -> tuple[socket.socket, Framing]:
    """Return an open connection, on which `first` has been sent."""
    for pause in _PAUSES:
        with contextlib.suppress(_Unavailable):
            return _connect_once(address, path, first, max_size)
        time.sleep(pause)
    try:
        return _connect_once(address, path, first, max_size)
    except _Unavailable as error:
        raise ExecutorError(str(error)) from None


def ask(address: Address, question: messages.Message, expected: type[Answer]) -> Answer:
    connection, framing = connect(address, QUESTION_PATH, question, _MAX_ANSWER)
    received: list[bytes | messages.FromServer] = []
    deadline = time.monotonic() + _ANSWER_TIMEOUT
    with connection, contextlib.suppress(OSError, ProtocolError):
        while framing.is_open and not received:
            received = framing.feed(_read_some(connection, deadline))
    answer = received[0] if received else None
    if isinstance(answer, messages.Refused):
        raise error_of(answer)
    if not isinstance(answer, expected):
        raise ExecutorError(f"The server at {address.url} gave no answer. Look at its log.")
    return answer


def error_of(refusal: messages.Refused) -> CodeActError:
    return (PolicyError if refusal.is_about_policy else ExecutorError)(refusal.message)


def _connect_once(
    address: Address, path: str, first: messages.Message, max_size: int
) -> tuple[socket.socket, Framing]:
    uri = WebSocketURI(address.is_secure, address.host, address.port, address.path + path, "")
    protocol = ClientProtocol(uri, max_size=max_size, logger=_silent)
    framing = Framing(protocol)
    with contextlib.ExitStack() as on_failure:
        try:
            connection = on_failure.enter_context(_open_socket(address))
            _upgrade(connection, protocol, address)
            framing.add(first)
            connection.sendall(framing.take_unsent())
        except OSError as error:
            raise _explain(error, address) from error
        on_failure.pop_all()
    return connection, framing


def _open_socket(address: Address) -> socket.socket:
    context = _tls_context(extra_authorities()) if address.is_secure else None
    connection = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if context:
        connection = context.wrap_socket(connection, server_hostname=address.host)
    return keep_from_forks(connection)


@functools.cache
def _own_version() -> str:
    return str(Version.own(source_digest()))


def _upgrade(connection: socket.socket, protocol: ClientProtocol, address: Address) -> None:
    request = protocol.connect()
    request.headers["Authorization"] = f"Bearer {address.token}"
    request.headers[VERSION_HEADER] = _own_version()
    protocol.send_request(request)
    connection.sendall(b"".join(protocol.data_to_send()))

    deadline = time.monotonic() + _CONNECT_TIMEOUT
    events = protocol.events_received()
    while not (events or protocol.handshake_exc or protocol.parser_exc):
        protocol.receive_data(_read_some(connection, deadline))
        events = protocol.events_received()
    if protocol.state is not State.OPEN:
        response = events[0] if events else None
        raise _refusal(response if isinstance(response, Response) else None, address)


def _read_some(connection: socket.socket, deadline: float) -> bytes:
    remaining = deadline - time.monotonic()
    if remaining <= 0:
        raise TimeoutError("timed out")
    connection.settimeout(remaining)
    data = connection.recv(_READ_SIZE)
    if not data:
        raise ConnectionResetError("it closed the connection")
    return data


def _refusal(response: Response | None, address: Address) -> ExecutorError:
    if response is None:
        return ExecutorError(f"What answers at {address.url} is no codeact server. {_FOR_PROXIES}")
    status = response.status_code
    kind = _Unavailable if status in _UNAVAILABLE else ExecutorError
    if VERSION_HEADER in response.headers:
        said = printable(bytes(response.body or b"")[:1000].decode(errors="replace"))
        return kind(f"The server at {address.url} refused the connection. {said}")
    remedy = "Check that the server behind it runs." if kind is _Unavailable else _FOR_PROXIES
    return kind(f"{address.url} answered with status {status}. {remedy}")


def _explain(error: OSError, address: Address) -> ExecutorError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return ExecutorError(
            f"The certificate of {address.url} is not trusted: {error.verify_message}. For an "
            "authority of your own, name its file in SSL_CERT_FILE."
        )
    kind = _Unavailable if isinstance(error, ConnectionError) else ExecutorError
    return kind(
        f"Cannot reach a server at {address.url}: {error.strerror or error}. Start one with "
        "`codeact serve`, or check the URL (CODEACT_URL), and whether it is http or https."
    )
