"""When a guest is given up for being idle or old, on the scripted clock."""

import gc
import os
import shutil

import pytest

from codeact import ConfigError, Policy, Pool, Sandbox, SandboxClosedError, TransferError
from codeact_harness.common import in_thread
from tests.support.waiting import eventually


@pytest.fixture
def parking(scripted, clock):
    made = []

    def make(max_idle=10, on=scripted, **policy):
        made.append(Sandbox(on, policy=Policy(**policy), max_idle=max_idle))
        return made[-1]

    yield make
    for box in made:
        box.close()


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


def park(box, clock):
    clock.advance(11)
    assert eventually(lambda: box.status == "parked")


def test_the_states_of_parking_and_renewal(parking, scripted, clock, caplog):
    caplog.set_level("DEBUG", "codeact")
    box = parking(lifetime=200)
    box.run("set a")
    park(box, clock)
    box.run("ok")
    for _ in range(13):
        clock.advance(9)
        box.run("ok")
    said = [line.partition(f"{box.id} ")[2] for line in caplog.messages if f"{box.id} " in line]
    start = ["is starting a guest", "is ready"]
    parked = "has a snapshot, and no guest"
    idle, old = "is saving an idle guest", "is saving an old guest"
    assert said == [*start, idle, parked, *start, old, parked, *start]


def test_without_max_idle_a_guest_stays(parking, scripted, clock):
    parking(max_idle=None).run("set a")
    clock.advance(3000)
    assert stays(scripted.guests[0])
    with pytest.raises(ConfigError, match="max_idle"):
        parking(max_idle=0)


def test_a_state_that_cannot_be_saved_whole_keeps_its_guest_for_its_lifetime(
    parking, scripted, clock
):
    box = parking(lifetime=1000)
    box.run("set a")
    box.run("set open_file")
    guest = scripted.guests[0]
    clock.advance(11)
    assert eventually(lambda: guest.saves == 1)
    clock.advance(800)
    assert stays(guest) and guest.saves == 1 and box.status == "running"

    clock.advance(100)
    assert eventually(lambda: guest.closed)
    result = box.run("ok")
    assert result.ran and "open_file (it is open)" in result.notes[0]
    assert scripted.guests[1].names == ["a"]


def test_it_is_tried_again_after_the_next_use(parking, scripted, clock):
    box = parking()
    box.run("set open_file")
    clock.advance(11)
    assert eventually(lambda: scripted.guests[0].saves == 1)
    scripted.guests[0].names.clear()
    box.run("ok")
    park(box, clock)
    assert box.run("ok").notes == ()


def test_a_pools_caller_gets_the_place_of_one_such_guest(parking, scripted, clock):
    with Pool(scripted, 1, max_alive=2, max_wait=None) as pool:
        boxes = [parking(on=pool), parking(on=pool)]
        for box in boxes:
            box.run("set open_file")
        clock.advance(11)
        assert eventually(lambda: [guest.saves for guest in scripted.guests] == [1, 1])
        assert stays(scripted.guests[0]) and stays(scripted.guests[1])

        with in_thread(Sandbox(pool).start).result(10):
            assert sorted(box.status for box in boxes) == ["parked", "running"]
        (parked,) = (box for box in boxes if box.status == "parked")
        assert "open_file" in parked.run("ok").notes[0]


@pytest.mark.parametrize("was_parked", [False, True])
def test_no_code_runs_on_a_state_that_has_gone_back_unnoticed(parking, scripted, clock, was_parked):
    box = parking()
    if was_parked:
        box.run("set a")
        park(box, clock)
    box.run("set b")
    scripted.guests[-1].vanish()
    assert eventually(lambda: box.status == "lost")
    box.put("f", b"")

    result = box.run("set c")
    assert (result.ran, result.state) == (False, "rolled_back" if was_parked else "lost")
    assert box.run("set d").notes == ()
    assert scripted.guests[-1].names == (["a", "d"] if was_parked else ["d"])


def test_a_call_without_notes_raises_such_a_loss_once(parking, scripted, clock):
    box = parking()
    box.run("set a")
    park(box, clock)
    box.run("set b")
    scripted.guests[1].vanish()
    assert eventually(lambda: box.status == "lost")
    with pytest.raises(TransferError, match="end of step 1"):
        box.snapshot()
    assert box.snapshot().skipped == {}


def test_a_guest_that_dies_with_nothing_unsaved_costs_nothing(parking, scripted):
    box = parking()
    box.run("set a")
    box.snapshot()
    scripted.guests[0].vanish()
    assert eventually(lambda: box.status == "lost")
    result = box.run("ok")
    assert (result.ran, result.notes, scripted.guests[1].names) == (True, (), ["a"])


def test_a_cache_that_was_deleted_costs_the_state_and_not_the_sandbox(parking, clock):
    box = parking()
    box.run("set a")
    park(box, clock)
    shutil.rmtree(os.path.dirname(box._core.work.snapshot.spool.blocks[0].path))
    result = box.run("ok")
    assert (result.ran, result.state) == (False, "lost") and "deleted" in result.error.message
    assert box.run("ok").status == "ok"


def test_a_sandbox_that_nothing_refers_to_gives_up_its_guest(scripted, clock):
    Sandbox(scripted, max_idle=10).run("set a")
    gc.collect()
    assert eventually(lambda: scripted.guests[0].closed)


def test_a_guest_in_use_is_not_offered_to_a_pools_caller(parking, scripted, clock):
    with Pool(scripted, 1, max_alive=2, max_wait=None) as pool:
        busy, idle = parking(on=pool), parking(on=pool)
        for number, box in enumerate([busy, idle]):
            box.run("set open_file")
            clock.advance(11)
            assert eventually(lambda: len(pool._scheduler._offers) == number + 1)  # noqa: B023
        step = in_thread(lambda: busy.run("hang"))
        assert eventually(lambda: busy._core.steps.running)
        assert eventually(lambda: len(pool._scheduler._offers) == 1)

        with in_thread(Sandbox(pool).start).result(10):
            assert (busy.status, idle.status) == ("running", "parked")
        busy.close()
        step.exception(10)
