"""Everything on the host that reads a guest's bytes, each with the one exception it may raise."""

import contextlib
import contextvars
import io
import socket
import ssl
import types
from collections import Counter, OrderedDict, deque
from datetime import UTC, datetime, time
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from google.protobuf.message import DecodeError

from codeact import Policy, Tool
from codeact.replies import parse_reply
from codeact_harness.audit import Audit
from codeact_harness.egress import forward
from codeact_harness.egress.addresses import parse_target
from codeact_harness.egress.gate import Gate
from codeact_harness.egress.proxy import ProxyConnection
from codeact_harness.egress.tunnels import Tunnels
from codeact_harness.errors import ProtocolError, TransferError
from codeact_harness.executors.container.attach import Attachment
from codeact_harness.files.mirror import _is_entry
from codeact_harness.files.paths import names_below
from codeact_harness.files.transfer import _Download
from codeact_harness.notes import Notes
from codeact_harness.requests import Pace, Query
from codeact_harness.session import Session
from codeact_harness.step import Step
from codeact_harness.tools.dispatch import Dispatcher
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto import codec
from codeact_proto.framing import FrameError, FrameReader, frame
from codeact_proto.v1 import executor_pb2 as wire
from tests.support.frames import FRAME
from tests.support.values import Access, Book, Colour, Crate

LIMIT = 1 << 16
POLICY = Policy(
    max_transfer=LIMIT,
    max_output=64,
    max_traffic="4096g",
    allow_hosts=["127.0.0.1:1", "127.0.0.1:2"],
    credentials={"127.0.0.1:2": {"X-Key": "canary"}},
)
AUDIT = Audit(lambda event: event.to_json(), POLICY)
TOOLS = {"echo": Tool(lambda *args, **kwargs: args, "echo")}


def values(data):
    codec.encode(codec.decode(data, LIMIT), 2 * LIMIT)


def messages(data):
    """The first byte picks the request in flight."""
    try:
        received = [wire.GuestMessage.FromString(part) for part in FrameReader().feed(data[1:])]
    except (FrameError, DecodeError):
        return
    session = Session(types.SimpleNamespace(out_of_memory=False), POLICY)
    session.tunnels = Tunnels(1, lambda _: None)
    step = Step(
        b"",
        bytearray(),
        POLICY,
        Dispatcher(Toolbox(TOOLS), POLICY, None, contextvars.Context(), AUDIT),
    )
    step._session, step._number, step._started = session, 1, 0
    requests = step, Query(LIMIT, Pace()), _Download(io.BytesIO(), LIMIT, Pace())
    session.begin(requests[data[0] % 3 if data else 0], [])
    try:
        for message in received:
            session._dispatch(message)
    finally:
        step.end()
        with contextlib.suppress(TransferError):
            _ = step.result(lambda _: b"").value


class Client(io.BytesIO):
    over_limit = closed = False
    recv = io.BytesIO.read

    def sendall(self, data):
        assert b"canary" not in data

    def when_closed(self, callback):
        pass

    def close(self):
        pass


def proxy(data):
    """No socket leaves this process: the server is one end of a pair, and echoes the key."""

    def dial(route, tunnel):
        assert str(route.target) in POLICY.allow_hosts
        ours, theirs = socket.socketpair()
        servers.append(theirs)
        body = b"canary" if route.target.port == 2 else b"public"
        theirs.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n" + body)
        theirs.shutdown(socket.SHUT_WR)
        return ours

    servers, real = [], forward.dial
    forward.dial = dial
    try:
        if b"canary" not in data:
            ProxyConnection(GATE, Client(data)).serve()
    finally:
        forward.dial = real
        for server in servers:
            server.close()


def attach_frames(data):
    attachment = Attachment.__new__(Attachment)
    vars(attachment).update(_header=b"", _kind=0, _remaining=0, stderr=b"")
    assert len(attachment._demultiplex(data[:5]) + attachment._demultiplex(data[5:])) <= len(data)


def frames(data):
    FrameReader().feed(data)


def listings(data):
    listing = codec.decode(data, LIMIT)
    for path, entry in listing.items() if type(listing) is dict else ():
        if _is_entry(path, entry):
            assert not {"", ".", ".."} & set(names_below("/out", path))


def hosts(data):
    target = parse_target(data.decode(errors="surrogateescape"), 80)
    assert parse_target(str(target), 1) == target


def replies(data):
    parse_reply(data.decode(errors="replace"))


def _session(*sent):
    return b"\0" + b"".join(frame(wire.GuestMessage(**one).SerializeToString()) for one in sent)


def _client_hello():
    outgoing = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(
        ssl.MemoryBIO(), outgoing, server_hostname="127.0.0.1"
    )
    try:
        client.do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()


SAMPLES = [
    [None, True, 1, 2**70, 1.5, "é", b"x", bytearray(1), {1: {2}}, frozenset([()]), 1j],
    [datetime(2020, 1, 1, tzinfo=ZoneInfo("UTC")), time(tzinfo=UTC), Decimal("1.5"), UUID(int=1)],
    [Counter("a"), OrderedDict(a=1), deque([1], 2)],
    [Colour.RED, Access.READ, Crate(1), Book(title="a"), np.eye(2), np.int8(1), np.array([None])],
    *(FRAME[[name]] for name in FRAME),
]
GATE = Gate(POLICY, AUDIT, Notes())
_ARGUMENTS = wire.Payload(inline=bytes(codec.encode(((1,), {"a": [2.0]}), LIMIT)))

# By name: the function, what it may raise, and inputs to start from.
TARGETS = {
    "values": (values, codec.CodecError, [bytes(codec.encode(value, LIMIT)) for value in SAMPLES]),
    "messages": (
        messages,
        ProtocolError,
        [
            _session(
                {"tool_call": wire.ToolCall(call=1, name="echo", arguments=_ARGUMENTS)},
                {"output": [wire.Output(data=b"x")], "chunk": wire.Chunk(data=b"N")},
            ),
            _session(
                {"tunnel": wire.Tunnel(id=1, data=b"x")},
                {"answer": wire.Answer(arguments=_ARGUMENTS)},
                {"finished": wire.Finished(step=1, value=_ARGUMENTS, error=wire.Error(type="E"))},
            ),
            _session(
                {"chunk": wire.Chunk(data=b"N")}, {"done": wire.Done()}, {"died": wire.Died(step=1)}
            ),
        ],
    ),
    "proxy": (
        proxy,
        (),
        [
            b"GET http://127.0.0.1:1/a?b HTTP/1.1\r\nHost: x\r\nConnection: te\r\n\r\n" * 2,
            b"POST http://127.0.0.1:2/ HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
            b"CONNECT 127.0.0.1:1 HTTP/1.1\r\nHost: x\r\n\r\n" + _client_hello(),
        ],
    ),
    "attach_frames": (attach_frames, (), [b"\1\0\0\0\0\0\0\2ab\2\0\0\0\0\0\0\1c"]),
    "frames": (frames, FrameError, [frame(b"ab")]),
    "listings": (
        listings,
        ValueError,
        [bytes(codec.encode({"/out/a/b": (1, b"x"), "/out": None}, LIMIT))],
    ),
    "hosts": (hosts, ValueError, [b"[::ffff:1.2.3.4]:80", "Bücher.example.".encode(), b"0x7f.1"]),
    "replies": (replies, (), [b"<think>a</think>b\n```python\n'''```'''\n```<code>1</code>"]),
}
