import contextlib

import pytest

from codeact import ExecutorError, Policy, PolicyError, Pool, Sandbox
from codeact_harness.common import in_thread
from codeact_proto import MAX_IDLE
from tests.support.waiting import eventually

REFUSED = Policy(env={"REFUSE": "1"})


@pytest.fixture
def pool(scripted, clock):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(Pool(scripted, *args, **options))
        )


def test_a_policy_that_cannot_start_affects_only_its_caller(pool, scripted, clock):
    made = pool(2).wait()
    for _ in range(3):
        with pytest.raises(PolicyError):
            Sandbox(made, policy=REFUSED).start()
    clock.advance(100)
    assert not eventually(lambda: scripted.starts > 5 or made.ready < 2, 0.05)
    assert made.wait().ready == 2 and not any(guest.closed for guest in scripted.guests)


def test_a_callers_failure_does_not_slow_the_refill(pool, clock):
    made = pool(1).wait()
    with pytest.raises(PolicyError):
        Sandbox(made, policy=REFUSED).start()
    with Sandbox(made):
        clock.advance(0.1)
        assert eventually(lambda: made.ready, 5)


def test_the_pools_own_failure_is_retried_ever_more_slowly(pool, scripted, clock):
    with pytest.raises(PolicyError):
        pool(1, policy=REFUSED).wait()
    for pause in (0.5, 1, 2):
        before = scripted.starts
        clock.advance(pause * 0.9)
        assert not eventually(lambda n=before: scripted.starts > n, 0.05)
        clock.advance(pause * 0.11)
        assert eventually(lambda n=before: scripted.starts > n)
        assert not eventually(lambda n=before: scripted.starts > n + 1, 0.05)


def test_a_spare_is_replaced_before_it_would_end_itself(pool, scripted, clock):
    made = pool(1).wait()
    clock.advance(MAX_IDLE * 0.9)
    assert eventually(lambda: scripted.guests[0].closed and made.ready == 1)


def test_a_wait_for_a_place_ends_at_max_wait(pool, clock):
    made = pool(1, max_alive=1, max_wait=60)
    with Sandbox(made):
        waiting = in_thread(Sandbox(made).start)
        assert eventually(lambda: made._scheduler._queue)
        clock.advance(59)
        assert not eventually(waiting.done, 0.05)
        clock.advance(1)
        assert isinstance(waiting.exception(5), ExecutorError)


def test_a_caller_who_leaves_the_queue_takes_no_guest(pool, scripted, clock):
    made = pool(1, max_alive=1)
    with Sandbox(made):
        in_thread((leaver := Sandbox(made)).start)
        assert eventually(lambda: made._scheduler._queue)
        leaver.close()
    clock.run_until(lambda: made.ready)
    assert [guest.closed for guest in scripted.guests] == [True, False]
