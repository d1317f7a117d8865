import logging
import time

import pytest

from codeact import PolicyError, SandboxClosedError
from codeact_harness.common import in_thread
from tests.support.scripted import ScriptedGuest
from tests.support.waiting import eventually


def state(box):
    return box._core.lifecycle.state.name


def test_the_states_of_a_life(make, scripted):
    box = make()
    seen = [state(box)]
    for code in ("ok", "crash", "ok", "vanish", "ok"):
        box.run(code)
        seen.append(state(box))
    box.close()
    assert seen == ["EMPTY", "READY", "RECOVERING", "READY", "EMPTY", "READY"]
    assert state(box) == "CLOSED" and [guest.closed for guest in scripted.guests] == [True, True]


def test_a_failed_start_can_be_tried_again(make, scripted):
    box = make(env={"REFUSE": "1"})
    for _ in range(2):
        with pytest.raises(PolicyError):
            box.start()
    assert (state(box), scripted.starts) == ("EMPTY", 2)


def test_a_start_waits_while_others_have_yet_to_answer(make, scripted, monkeypatch):
    monkeypatch.setattr(scripted, "boots_at_once", 2)
    monkeypatch.setattr(type(scripted), "__repr__", lambda _: "one with a limit of its own")
    monkeypatch.setattr(ScriptedGuest, "say", lambda guest, **fields: None)
    starts = [in_thread(make().start) for _ in range(3)]
    assert eventually(lambda: len(scripted.guests) == 2)
    time.sleep(0.1)
    assert scripted.starts == 2

    scripted.guests[0].vanish()
    assert eventually(lambda: len(scripted.guests) == 3 and any(one.done() for one in starts))


def test_a_guest_that_comes_after_close_has_given_up_is_destroyed(make, scripted, clock):
    scripted.gate.clear()
    box = make()
    start = in_thread(box.start)
    assert eventually(lambda: scripted.starts) and state(box) == "STARTING"
    clock.run_until(in_thread(box.close).done)
    scripted.gate.set()
    assert isinstance(start.exception(5), SandboxClosedError) and scripted.guests[0].closed


def test_the_lifetime_runs_from_the_first_guest_over_all(make, scripted, clock):
    box = make(lifetime=100, timeout=500)
    clock.advance(1000)
    box.start()
    clock.advance(99)
    box.reset()
    step = in_thread(lambda: box.run("frozen"))
    assert eventually(lambda: scripted.guests[1].steps)
    clock.advance(1)
    assert "lifetime of 100 s" in step.result(5).error.message and state(box) == "EXPIRED"
    with pytest.raises(SandboxClosedError, match=r"Policy\.lifetime"):
        box.run("ok")


def test_a_guest_that_does_not_recover_is_replaced(make, scripted, clock):
    box = make()
    box.run("wipe")
    scripted.guests[0].answers_pings = False
    clock.run_until((step := in_thread(lambda: box.run("ok"))).done, tick=0.5)
    assert (step.result().state, step.result().ran) == ("lost", False) and clock.time >= 30
    assert box.run("ok").status == "ok" and len(scripted.guests) == 2


@pytest.mark.parametrize(
    ("between", "again"),
    [("ok", False), ("crash", False), ("wipe", True), ("vanish", True), ("reset", True)],
)
def test_inputs_are_set_again_only_after_a_loss(make, scripted, between, again):
    box = make()
    box.set_inputs({"n": 1})
    box.run("ok")
    box.reset() if between == "reset" else box.run(between)
    box.run("ok", {"own": 2})
    assert scripted.guests[0].steps[0] == ("ok", {"n": 1})
    assert scripted.guests[-1].steps[-1] == ("ok", {"n": 1, "own": 2} if again else {"own": 2})


def test_an_input_that_a_roll_back_undid_is_set_again(make, scripted):
    box = make()
    box.set_inputs({"early": 1})
    box.run("ok")
    box.set_inputs({"late": 2})
    box.run("crash")
    box.run("ok")
    assert [sent for _, sent in scripted.guests[0].steps] == [{"early": 1}, *[{"late": 2}] * 2]


def test_a_loss_that_a_transfer_finds_is_told_by_the_next_step(make, scripted):
    box = make()
    box.set_inputs({"n": 1})
    box.run("ok")
    scripted.guests[0].vanish()
    assert eventually(lambda: scripted.guests[0].closed)
    box.put("a", b"")
    assert "replaced" in box.run("ok").notes[0] and scripted.guests[1].steps == [("ok", {"n": 1})]


def test_the_log_tells_a_guests_story(make, caplog):
    caplog.set_level(logging.DEBUG, "codeact")
    box = make()
    box.run("vanish")
    told = iter(caplog.messages)
    for part in ("starting a guest on", "g0: handshake passed", "is ready", "guest g0 stopped"):
        assert any(part in line for line in told), part
