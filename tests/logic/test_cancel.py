import asyncio
import threading
from concurrent.futures import Future

import pytest

from codeact_harness.common import Cancelled, CancelScope, DeadlineExceeded, in_thread
from tests.support.waiting import eventually


def test_a_scope_stops_with_its_ancestors_and_not_with_its_children(clock):
    batch = CancelScope()
    run = CancelScope(batch, 10)
    step, other = CancelScope(run, 30), CancelScope(run, 5)
    other.cancel()
    assert (step.deadline, other.deadline, run.stopped) == (10, 5, False)
    clock.advance(10)
    assert step.expired and not step.cancelled and not batch.stopped
    batch.cancel()
    with pytest.raises(DeadlineExceeded):  # the cause, where both hold
        step.check()
    assert step.cancelled and CancelScope(step).cancelled


@pytest.mark.parametrize("wait", ["result", "call", "acquire", "settle"])
@pytest.mark.parametrize("error", [Cancelled, DeadlineExceeded])
def test_every_wait_ends(clock, wait, error):
    async def forever():
        await asyncio.sleep(60)

    (held := threading.Lock()).acquire()
    argument = {
        "result": Future,
        "call": lambda: held.acquire,
        "acquire": lambda: held,
        "settle": forever,
    }
    scope = CancelScope(parent := CancelScope(timeout=10))
    waiting = in_thread(lambda: getattr(scope, wait)(argument[wait]()))
    clock.advance(9.9)
    assert not eventually(waiting.done, 0.05)
    parent.cancel() if error is Cancelled else clock.advance(0.2)
    assert isinstance(waiting.exception(5), error)
    held.release()


def test_a_cancellation_wakes_a_real_wait():
    scope = CancelScope(CancelScope(parent := CancelScope()))
    waiting = in_thread(scope.wait)
    assert eventually(lambda: parent._waiters)
    parent.cancel()
    assert waiting.result(5) is False and not parent._waiters
