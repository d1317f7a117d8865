"""Everything on the host that reads a guest's or a client's bytes, with what it may raise."""

import asyncio
import contextlib
import io
import socket
import ssl
import stat
import types
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, datetime, time
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from itertools import chain
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import HttpUrl

from codeact import Policy, Tool
from codeact.replies.parsing import parse_reply
from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, block_on, on_io_loop
from codeact_harness.egress import forward
from codeact_harness.egress.gate import Gate
from codeact_harness.egress.proxy import ProxyConnection
from codeact_harness.errors import ExecutorError, ProtocolError, TransferError
from codeact_harness.executors.build.source import source_digest
from codeact_harness.executors.container.attach import Attachment
from codeact_harness.executors.linux import rules
from codeact_harness.identity import Identity
from codeact_harness.notes import Notes
from codeact_harness.policy.addresses import parse_target
from codeact_harness.sandbox.files.transfers import _Download
from codeact_harness.sandbox.losses import Loss
from codeact_harness.sandbox.snapshots.save import Saving
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_harness.sandbox.steps.clock import StepClock
from codeact_harness.sandbox.steps.outcome import outcome
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.session.environment import describe
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.handshake import check_match
from codeact_harness.session.session import Session
from codeact_harness.session.tunnels import Tunnels
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto import PROTOCOL_VERSION, codec
from codeact_proto.framing import FrameError, FrameReader, frame
from codeact_proto.listing import LAYOUT, Entry
from codeact_proto.v1 import executor_pb2 as wire
from tests.fuzz.consumers import LIMIT, answers, show_and_record, write_back
from tests.fuzz.e2b import TARGETS as E2B_TARGETS
from tests.fuzz.server import TARGETS as SERVER_TARGETS
from tests.support.frames import DAYS, FRAME
from tests.support.values import Access, Book, Colour, Crate, Pair

POLICY = Policy(
    max_transfer=LIMIT,
    max_output=64,
    max_traffic="4096g",
    allow_hosts=["127.0.0.1:1", "127.0.0.1:2"],
    credentials={"127.0.0.1:2": {"X-Key": "canary"}},
)
AUDIT = Audit(lambda event: event.to_json(), POLICY, Identity.new())
TOOLS = {"echo": Tool(lambda *args, **kwargs: args, "echo")}


def values(data):
    codec.encode(codec.decode(data, LIMIT), 2 * LIMIT)


def messages(data):
    """The first byte picks the request in flight."""
    try:
        received = [wire.GuestMessage.FromString(part) for part in FrameReader().feed(data[1:])]
    except (FrameError, DecodeError):
        return
    block_on(on_io_loop(dispatch(data, received)))


async def dispatch(data, received):
    guest = types.SimpleNamespace(
        name="fuzzed",
        grants=(),
        out_of_memory=False,
        is_behind=False,
        send=lambda message: None,
        drain=lambda: asyncio.sleep(0),
    )
    session = Session(guest, POLICY)
    session.tunnels = Tunnels(1, lambda _: asyncio.sleep(0))
    step = Step("", POLICY, CancelScope())
    step.session, step.facts.number = session, 1
    clock = StepClock(step.scope, POLICY.timeout, lambda: None)
    step._calls = ToolDispatcher(Toolbox(TOOLS), POLICY, AUDIT, codec.Kept(), [], step.scope, clock)
    session.environment = describe(POLICY, [], "3", [], False)
    saving = Saving(session, CancelScope(), False, (), Spool())
    saving._request.number = 1
    requests = (
        step,
        Query(LIMIT, ProgressDeadline()),
        _Download(io.BytesIO(), LIMIT, ProgressDeadline(), CancelScope()),
        saving,
    )
    session.begin(requests[data[0] % len(requests) if data else 0], [])
    try:
        for message in received:
            await session._dispatch(message)
    finally:
        if saving.has_succeeded:
            await saving.snapshot(1)
        saving.why_it_failed().encode()
        step.scope.cancel()
        step._calls.close()
        step.facts.loss = None if step.over.done() else Loss("stopped")
        show_and_record(result := outcome(step.facts, POLICY, lambda _: b""))
        with contextlib.suppress(TransferError):
            _ = result.value


def handshake(data):
    try:
        ready = wire.Ready.FromString(data)
    except DecodeError:
        return
    rules.unmet(POLICY, [], ready.confinement)
    describe(POLICY, [], ready.python_version, ready.packages, False).what_is_installed.encode()
    check_match(ready)


class Client(io.BytesIO):
    over_limit = closed = False

    async def read(self):
        return super().read()

    async def send(self, data):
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
            block_on(on_io_loop(ProxyConnection(GATE, Client(data)).serve()))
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


def hosts(data):
    target = parse_target(data.decode(errors="surrogateescape"), 80)
    assert parse_target(str(target), 1) == target


def replies(data):
    parse_reply(data.decode(errors="replace"))


def _session(*sent, exchange=0):
    frames = (frame(wire.GuestMessage(**one).SerializeToString()) for one in sent)
    return bytes([exchange]) + b"".join(frames)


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
    [Pair(1, 2), Fraction(1, 3), defaultdict(list), ip_address(1), HttpUrl("http://a.test")],
    *(FRAME[[name]] for name in FRAME),
    FRAME.set_index(["int", "text"])["float"],
    [DAYS, DAYS[0], np.zeros(2, [("a", "i1"), ("b", "U2")])],
]
GATE = Gate(POLICY, AUDIT, Notes())
_ARGUMENTS = wire.Payload(inline=bytes(codec.encode(((1,), {"a": [2.0]}), LIMIT)))
_VALUES = [bytes(codec.encode(value, LIMIT)) for value in (*SAMPLES, *chain(*SAMPLES[:5]))]
_KINDS = {"/": stat.S_IFDIR | 0o755, "|": stat.S_IFIFO}
_LISTINGS = [
    {
        f"/out/{name.rstrip('/|')}": LAYOUT.pack(
            *Entry(_KINDS.get(name[-1], stat.S_IFREG), 1, inode, name.encode())
        )
        for inode, name in enumerate(names)
    }
    for names in (
        ["a/", "a/b", "link/", "link/file", "link/new", "file", "pipe|"],
        ["a", "../outside/file", "../outside/new"],
        ["a/", "a/b/", "a/b/c", "."],
    )
]
_READY = wire.Ready(
    protocol=PROTOCOL_VERSION,
    source_digest=source_digest(),
    packages=["a==1"],
    confinement=wire.Confinement(interfaces=["a"], writable_mounts=[wire.WritableMount(size=1)]),
)

# By name: the function, what it may raise, and inputs to start from.
TARGETS = {
    "values": (values, codec.CodecError, _VALUES),
    "answers": (answers, codec.CodecError, _VALUES),
    "write_back": (write_back, codec.CodecError, [bytes(codec.encode(_LISTINGS, LIMIT))]),
    "messages": (
        messages,
        ProtocolError,
        [
            _session(
                {"tool_call": wire.ToolCall(call=1, name="echo", arguments=_ARGUMENTS)},
                {"output": [wire.Output(data=b"x")]},
                {"chunk": wire.Chunk(data=b"N")},
                {"died": wire.Died(step=1, exit=wire.Exit(code=1))},
            ),
            _session(
                {"tunnel": wire.Tunnel(id=1, data=b"x")},
                {"artifact": wire.Artifact(mime="text/html", data=b"<b>")},
                {"answer": wire.Answer(arguments=_ARGUMENTS)},
                {"finished": wire.Finished(step=1, value=_ARGUMENTS, error=wire.Error(type="E"))},
            ),
            *(
                _session({"chunk": wire.Chunk(data=b"N")}, {"done": wire.Done()}, exchange=number)
                for number in (1, 2)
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
    "handshake": (handshake, ExecutorError, [_READY.SerializeToString()]),
    "hosts": (hosts, ValueError, [b"[::ffff:1.2.3.4]:80", "Bücher.example.".encode(), b"0x7f.1"]),
    "replies": (replies, (), [b"<think>a</think>b\n```python\n'''```'''\n```<code>1</code>"]),
    **SERVER_TARGETS,
    **E2B_TARGETS,
}
# Their input is one encoded value.
TAKE_VALUES = ("values", "answers", "write_back")
