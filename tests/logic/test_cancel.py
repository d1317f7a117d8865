import asyncio
import threading
from concurrent.futures import Future

import pytest

from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    Slots,
    block_on,
    in_thread,
)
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


@pytest.mark.parametrize("run", [block_on, asyncio.run])
@pytest.mark.parametrize("wait", ["result", "in_thread", "acquire", "settle"])
@pytest.mark.parametrize("error", [Cancelled, DeadlineExceeded])
def test_every_wait_ends(clock, run, wait, error):
    release = threading.Event()
    parent = CancelScope(timeout=10)
    scope = CancelScope(parent)
    waits = {
        "result": lambda: scope.result(Future()),
        "in_thread": lambda: scope.in_thread(release.wait),
        "acquire": lambda: Slots(0).acquire("holder", scope),
        "settle": lambda: scope.settle(asyncio.sleep(60)),
    }
    waiting = in_thread(lambda: run(waits[wait]()))
    clock.advance(9.9)
    assert not eventually(waiting.done, 0.05)
    parent.cancel() if error is Cancelled else clock.advance(0.2)
    assert isinstance(waiting.exception(5), error)
    release.set()


@pytest.mark.parametrize("run", [block_on, asyncio.run])
def test_a_cancellation_wakes_a_real_wait(run):
    parent = CancelScope()
    scope = CancelScope(CancelScope(parent))
    waiting = in_thread(lambda: run(scope.wait()))
    assert eventually(lambda: parent._alarms)
    parent.cancel()
    assert waiting.result(5) is False and not parent._alarms
