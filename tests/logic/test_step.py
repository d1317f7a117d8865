import asyncio
import io
import threading

import pytest

from codeact import ConfigError, Sandbox
from codeact_harness.common import in_thread
from codeact_proto.v1.executor_pb2 import ToolCall
from tests.support.scripted import payload
from tests.support.waiting import eventually

LARGE = {"data": bytes(8 << 20)}


def begin(box, scripted, code, **options):
    step = in_thread(lambda: box.run(code, **options))
    assert eventually(lambda: scripted.guests and scripted.guests[0].steps[-1:] == [(code, {})])
    return step, scripted.guests[0]


@pytest.mark.parametrize(
    ("code", "state", "last_stop"),
    [("hang", "kept", "interrupt"), ("stuck", "rolled_back", "kill"), ("frozen", "lost", "kill")],
)
def test_the_deadline_escalates(make, scripted, clock, code, state, last_stop):
    (box := make(timeout=10)).run("ok")
    step, guest = begin(box, scripted, code)
    clock.advance(9.99)
    assert not eventually(lambda: guest.stops, 0.05)
    clock.run_until(step.done)
    assert (step.result().status, step.result().state) == ("timeout", state)
    assert (guest.stops[0], guest.stops[-1]) == ("interrupt", last_stop)
    assert eventually(lambda: guest.closed == (state == "lost"))


def test_a_callback_that_blocks_holds_up_neither_the_deadline_nor_the_tools(make, scripted, clock):
    release, calls = threading.Event(), []
    box = make({"act": lambda: calls.append(1)}, timeout=1)
    step, guest = begin(box, scripted, "stuck", on_output=lambda *_: release.wait(30))
    guest.say(
        output=[{"data": b"x"}], tool_call=ToolCall(call=1, name="act", arguments=payload(((), {})))
    )
    assert eventually(lambda: calls)
    clock.advance(1)
    guest.say(tool_call=ToolCall(call=2, name="act", arguments=payload(((), {}))))
    clock.run_until(lambda: "kill" in guest.stops)
    assert not step.done() and calls == [1]
    release.set()
    assert step.result(5).status == "timeout"


@pytest.mark.parametrize(("overran", "status"), [(False, "ok"), (True, "timeout")])
def test_a_host_that_wakes_late_first_reads_what_has_come(make, scripted, clock, overran, status):
    step, guest = begin(make(timeout=1), scripted, "frozen")
    clock.advance(60)
    assert not eventually(lambda: guest.stops, 0.05)
    guest.finish(overran=overran)
    assert step.result(5).status == status


def test_an_interrupt_in_an_upload_sends_no_more_of_it_and_no_code(make, scripted):
    box = make().start()
    (guest := scripted.guests[0]).on_chunk = box.interrupt
    result = box.run("ok", LARGE)
    assert (result.ran, result.state, result.error.type) == (False, "kept", "KeyboardInterrupt")
    assert (guest.chunks, guest.steps) == (1, [])
    guest.on_chunk = lambda: None
    assert box.run("ok", LARGE).ran and guest.steps == [("ok", LARGE)]


def test_an_upload_is_off_the_steps_clock(make, scripted, clock):
    box = make(timeout=1).start()
    scripted.guests[0].on_chunk = lambda: clock.advance(1)
    assert box.run("ok", LARGE).status == "ok" and clock.time > 8


def test_a_guest_that_stalls_an_interrupted_upload_is_soon_given_up(make, scripted, clock):
    box = make().start()
    guest = scripted.guests[0]
    guest.on_chunk, guest.answers_pings = box.interrupt, False
    clock.run_until((step := in_thread(lambda: box.run("ok", LARGE))).done, limit=14)
    assert (step.result().ran, step.result().state) == (False, "lost")


def test_an_interrupt_while_the_guest_starts(make, scripted):
    scripted.gate.clear()
    box = make()
    step = in_thread(lambda: box.run("ok"))
    assert eventually(lambda: scripted.starts)
    box.interrupt()
    assert not step.result(5).ran
    scripted.gate.set()
    assert box.run("print").stdout == "hello" and scripted.guests[0].steps == [("print", {})]


def test_a_callback_that_raises_stops_the_step_before_the_caller_hears(make, scripted):
    box = make()
    with pytest.raises(ZeroDivisionError):
        box.run("hang", on_output=lambda *_: 1 / 0)
    assert scripted.guests[0].stops == ["interrupt"] and box.run("ok").status == "ok"


def test_an_audit_callback_cannot_use_its_sandbox_from_any_thread(scripted):
    def audit(event):
        with pytest.raises(ConfigError, match="Use another"):
            box.put("a", b"")
        refused.append(event.kind)

    refused = []
    with Sandbox(scripted, audit=audit) as box:
        in_thread(lambda: box._core.audit.record_here("network")).result(5)
        box.run("ok")
    assert refused == ["network", "step"]


def test_a_cancelled_download_writes_no_more(make, scripted):
    async def main():
        task = asyncio.create_task(box.aget("file", sink))
        for offset in range(2):
            await asyncio.sleep(0.1)
            scripted.guests[0].say(chunk={"offset": offset, "data": b"x"})
            await asyncio.sleep(0.1)
            task.cancel()
        scripted.guests[0].say(done={})

    box, sink = make().start(), io.BytesIO()
    asyncio.run(main())
    assert box.run("ok").status == "ok" and sink.getvalue() == b"x"


def test_a_guest_that_hung_up_in_time_has_crashed_even_if_the_reason_comes_late(
    make, scripted, clock
):
    step, guest = begin(make(timeout=1), scripted, "frozen")
    guest.hung_up = True
    clock.run_until(lambda: guest.stops)
    guest.vanish()
    assert step.result(5).status == "crashed"
