"""A guest that breaks protocol is ended. The host stays up, with bounded memory."""

import logging
import threading
import tracemalloc

import psutil
import pytest

from codeact import ExecutorError, Policy, Sandbox, Tool, TransferError
from codeact_harness.session import session
from codeact_harness.session.exchanges import ProgressDeadline
from tests.support.executors import ON_BUBBLEWRAP, exists, identify, running
from tests.support.waiting import eventually

# A step takes over the kernel's end of the wire.
FORGE = """
import gc, time
from codeact_proto import codec
from codeact_proto.v1.plain import *
kernel = next(item for item in gc.get_objects() if type(item).__name__ == "Kernel")
def send(**fields): kernel.channel.send(GuestMessage(**fields))
def call(number, name="note"):
    send(tool_call=ToolCall(number, name, Payload(bytes(codec.encode(((number,), {}), 999)))))
def answer(): send(answer=Answer(Payload(bytes(codec.encode(((1,), {}), 999)))))
"""

# Each has a twin that keeps to the protocol, and must be let through.
VIOLATIONS = {
    "a tool that was not granted": ("call(1, 'other')", "call(1)"),
    "a tool call twice": ("call(1); call(1)", "call(1); call(2)"),
    "too many tool calls at once": (
        "for n in range(1, 10): call(n, 'slow')",
        "for n in range(1, 9): call(n, 'slow')",
    ),
    "many tool calls at once": (  # for a tool that has raised the limit
        "for n in range(1, 14): call(n, 'wide')",
        "for n in range(1, 13): call(n, 'wide')",
    ),
    "a call after final_answer": ("answer(); call(1)", "call(1); answer()"),
    "an unexpected message": ("send(ready=Ready(1))", "send(output=[Output(data=b'x')])"),
    "a chunk out of order": ("send(chunk=Chunk(5, b'x'))", "send(chunk=Chunk(0, b'x'))"),
    "larger than max_transfer": (
        "for n in range(5): send(chunk=Chunk(n << 20, bytes(1 << 20)))",
        "for n in range(4): send(chunk=Chunk(n << 20, bytes(1 << 20)))",
    ),
    "chunks are missing": (
        "send(answer=Answer(Payload(chunked_size=1)))",
        "send(chunk=Chunk(0, b'N')); send(answer=Answer(Payload(chunked_size=1)))",
    ),
    "more output than": (
        "send(output=[Output(data=bytes(100_000))])",
        "send(output=[Output(data=bytes(90_000))])",
    ),
    "an artifact that is not allowed": (
        "for _ in range(17): send(artifact=Artifact('image/png', b'x'))",
        "for _ in range(16): send(artifact=Artifact('image/png', b'x'))",
    ),
    "the result of another step": ("send(finished=Finished(1))", "pass"),
    "a program that is not running": ("send(program=ProgramEvent(1, wants_input=True))", "pass"),
    "when none is allowed": ("send(tunnel=Tunnel(1))", "pass"),
}


@pytest.fixture
def hostile(sandbox):
    release = threading.Event()

    def make(**policy):
        calls = []
        tools = {
            "note": calls.append,
            "slow": lambda n: release.wait(20),
            "wide": Tool(lambda n: release.wait(20), "wide", max_concurrency=12),
            "big": lambda n: bytes(3 << 20),
        }
        box = sandbox(tools=tools, **{"max_transfer": "4m", **policy})
        assert box.run(FORGE).error is None
        return box, calls

    yield make
    release.set()


def assert_ended(box, guest, result, reason):
    assert (result.status, result.state) == ("crashed", "lost")
    assert reason in result.error.message
    assert eventually(lambda: not exists(guest))


@pytest.mark.parametrize("reason", VIOLATIONS)
def test_a_forged_message(hostile, reason):
    violation, twin = VIOLATIONS[reason]
    box, _ = hostile()
    assert box.run(twin).status == "ok"
    guest = identify(box)
    assert_ended(box, guest, box.run(violation), reason)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("for n in range(1, 99): send(tunnel=Tunnel(n))", "too many connections"),
        ("send(tunnel=Tunnel(1, credit=1))", "window"),
        ("send(tunnel=Tunnel(1, bytes(2**21 + 1)))", "window"),
    ],
)
def test_a_forged_tunnel(hostile, dns, code, reason):
    box, _ = hostile(allow_hosts=["api.test"])
    assert box.run("send(tunnel=Tunnel(0, b'late'))").status == "ok"
    guest = identify(box)
    assert_ended(box, guest, box.run(code), reason)


def test_a_tool_call_outside_a_step(hostile):
    box, calls = hostile()
    guest = identify(box)
    first = box.run("call(1); time.sleep(0.3); send(finished=Finished(2)); call(2); time.sleep(5)")
    assert eventually(lambda: not exists(guest)) and calls == [1]
    assert {first.state, box.run("1").state} == {"kept", "lost"}  # whichever learns of it first
    assert box.run("7").value == 7


def test_endless_messages_end_at_the_deadline_with_bounded_memory(hostile):
    box, _ = hostile(timeout=2)
    flood = """
while 1:
    try:
        while 1: send(chunk=Chunk(0, bytes(1 << 20)))
    except BaseException: pass
"""
    tracemalloc.start()
    try:
        result = box.run(flood)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.status == "timeout" and result.duration < 2 + 5 and peak < 30 << 20
    assert box.run("7").value == 7


def test_replies_that_are_never_read_do_not_pile_up(hostile):
    box, _ = hostile()
    guest = identify(box)
    result = box.run("for n in range(1, 200): call(n, 'big'); time.sleep(0.02)")
    assert_ended(box, guest, result, "too many tool calls at once")


@pytest.mark.parametrize("reply", ["yield files.Chunk(0, b'x')", "pass"])
def test_a_transfer_that_stalls_is_given_up(tampered, monkeypatch, tmp_path, reply):
    lie = f"def read(path, limit, real=files.read):\n  if path[-1] == 'f': {reply}; time.sleep(60)"
    box, _ = tampered(f"{lie}\n  yield from real(path, limit)\nfiles.read = read")
    monkeypatch.setattr(ProgressDeadline, "_BASE_TIMEOUT", 1)
    box.put("g", b"whole")
    assert box.get("g") == b"whole"
    with pytest.raises(TransferError, match="did not finish"):
        box.get("f", tmp_path / "f")
    assert list(tmp_path.iterdir()) == []
    assert box.run("7").state == "lost"


def test_a_hostile_value_is_an_error_and_never_an_object(hostile):
    box, _ = hostile()
    forged = b"r" + b"s\x06\0\0\0\0\0\0\0system" + b"t\0\0\0\0\0\0\0\0"
    result = box.run("codec.encode = lambda *_: bytearray(forged); 1", {"forged": forged})
    with pytest.raises(TransferError, match="unknown type"):
        _ = result.value


SUPERVISOR = """
import os, time
from codeact_guest.supervisor import router
real = router.Router._end_step
def end_step(self, result):
    {}
    real(self, result)
router.Router._end_step = end_step
import codeact_guest.supervisor.__main__
"""


@pytest.mark.container
@pytest.mark.parametrize(
    ("misdeed", "status"),
    [
        ("pass", "ok"),
        ("result = b'\\xff' * 9", "crashed"),
        ("result = bytes(50 << 20)", "crashed"),
        ("os.write(1, b'\\0\\0\\1\\4' + bytes(4092))", "crashed"),
        ("self._outbox.append(b'')", "crashed"),
        ("time.sleep(60)", "timeout"),
    ],
    ids=["honest", "malformed", "oversized", "not HTTP/2", "empty", "silent"],
)
def test_a_hostile_supervisor(sandbox, caplog, misdeed, status):
    caplog.set_level(logging.DEBUG, "codeact")
    box = sandbox(running(["python3", "-c", SUPERVISOR.format(misdeed)]), timeout=2)
    guest, before = identify(box), psutil.Process().memory_info().rss
    result = box.run("1")
    assert result.status == status
    assert psutil.Process().memory_info().rss - before < 30 << 20
    assert eventually(lambda: exists(guest) == (status == "ok"))
    if "50 << 20" in misdeed and not ON_BUBBLEWRAP:
        assert "gRPC ended with RESOURCE_EXHAUSTED" in caplog.text


@pytest.mark.container
def test_a_guest_that_never_answers_the_handshake(executor, monkeypatch):
    monkeypatch.setattr(session, "START_TIMEOUT", 1)
    mute = "import time; from codeact_guest.supervisor.router import Router\n"
    mute += "Router.greet = lambda *_: time.sleep(60)\nimport codeact_guest.supervisor.__main__"
    with pytest.raises(ExecutorError, match="did not answer"):
        Sandbox(running(["python3", "-c", mute]), policy=Policy()).start()
