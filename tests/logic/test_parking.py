"""When a guest is given up for being idle or old, on the scripted clock."""

import pytest

from codeact import CodeAct, Policy, SandboxClosedError
from tests.support.waiting import eventually


@pytest.fixture
def parking(scripted, clock):
    made = []

    def make(max_idle=10, **policy):
        agent = CodeAct(lm=str, executor=scripted, policy=Policy(**policy))
        made.append(agent.conversation(max_idle=max_idle))
        return made[-1].sandbox

    yield make
    for chat in made:
        chat.close()


def stays(guest):
    return not eventually(lambda: guest.closed, 0.1)


def test_an_idle_guest_is_saved_and_given_up(parking, scripted, clock):
    box = parking()
    box.run("set a")
    first = scripted.guests[0]
    clock.advance(9.9)
    assert stays(first) and first.saves == 0
    clock.advance(0.2)
    assert eventually(lambda: first.closed) and scripted.starts == 1

    result = box.run("set b")
    assert (result.step, result.state) == (2, "kept")
    assert scripted.guests[1].names == ["a", "b"]


def test_each_use_starts_the_wait_again(parking, scripted, clock):
    box = parking()
    for use in (lambda: box.run("ok"), lambda: box.put("f", b""), box.snapshot):
        use()
        clock.advance(9)
        assert stays(scripted.guests[0])
    clock.advance(2)
    assert eventually(lambda: scripted.guests[0].closed)


def test_a_guest_that_ran_nothing_is_given_up_unsaved(parking, scripted, clock):
    parking().start()
    clock.advance(11)
    assert eventually(lambda: scripted.guests[0].closed) and scripted.guests[0].saves == 0


def test_a_busy_guest_is_renewed_before_its_lifetime_ends(parking, scripted, clock):
    box = parking(max_idle=1000, lifetime=200, timeout=10)
    for number in range(10):
        assert box.run(f"set n{number}").state == "kept"
        clock.advance(45)
    assert box.run("ok").state == "kept" and len(scripted.guests) == 4
    assert scripted.guests[-1].names == [f"n{number}" for number in range(10)]


def test_renewal_leaves_time_for_a_step_with_a_long_timeout(parking, scripted, clock):
    box = parking(max_idle=2000, lifetime=1000, timeout=10)
    box.run("set a")
    clock.advance(600)
    box.run("ok")
    assert len(scripted.guests) == 1
    box.run("ok", timeout=400)
    assert len(scripted.guests) == 2


def test_a_parked_sandbox_outlasts_the_lifetime_and_closes_without_a_guest(
    parking, scripted, clock
):
    box = parking(lifetime=200)
    box.run("set a")
    clock.advance(11)
    assert eventually(lambda: scripted.guests[0].closed)
    clock.advance(10_000)
    assert box.snapshot().skipped == {}
    box.close()
    with pytest.raises(SandboxClosedError, match="closed"):
        box.run("ok")
    assert scripted.starts == 1


def test_a_crash_goes_back_to_the_parked_state(parking, scripted, clock):
    box = parking()
    box.run("set a")
    clock.advance(11)
    assert eventually(lambda: scripted.guests[0].closed)
    box.run("set b")
    result = box.run("vanish")
    assert (result.state, result.restored_step) == ("rolled_back", 1)
    box.run("ok")
    assert scripted.guests[2].names == ["a"]
