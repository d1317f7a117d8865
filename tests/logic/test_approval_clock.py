"""Clocks that stop, and questions that expire, on a clock that the test moves."""

import contextlib
import threading

import pytest

from codeact import Budget, ConfigError, ReAct, Tool
from codeact.testing import ScriptedLM
from codeact_harness.common import CancelScope, in_thread
from codeact_harness.sandbox.steps.clock import StepClock
from codeact_harness.tools import Question


def test_pauses_overlap_end_by_themselves_and_leave_others_alone(clock):
    run = CancelScope(timeout=20)
    step = CancelScope(run, 10)
    other_call = CancelScope(step, 5)
    with CancelScope(step).paused(600):
        clock.advance(100)
        with step.paused(600):
            clock.advance(20)
    assert (step.remaining, run.remaining, other_call.expired) == (10, 20, True)
    with step.paused(30):  # as if a listener blocked
        clock.advance(41)
        assert step.expired
    with step.paused(30):
        assert step.expired and run.remaining == 9


@pytest.mark.parametrize(
    ("status", "wait", "asks"),
    [("approved", 120, 26), ("approved", 1, 100), ("refused", 120, 10), ("expired", 600, 2)],
)
def test_a_step_that_only_asks_comes_to_an_end(clock, status, wait, asks):
    run = CancelScope(timeout=1000)
    step = CancelScope(run, 100)
    stopper, count = StepClock(step, 100, lambda: None), 0
    while not step.expired:
        with stopper.stopped_for(question := Question("f", {}, 600), step):
            clock.advance(wait)
            question.status, count = status, count + 1
    assert count - asks in (0, 1)


def test_waits_that_overlap_count_once(clock):
    stopper = StepClock(step := CancelScope(timeout=100), 100, lambda: None)
    with contextlib.ExitStack() as waits:
        for _ in range(12):
            waits.enter_context(stopper.stopped_for(Question("f", {}, 600, "refused"), step))
        clock.advance(120)
    assert step.remaining == 90


def test_reacts_budget_stops_too(clock):
    def approve(name, arguments):
        clock.advance(120)
        return True

    seen, act = [], Tool(lambda: "done", "act", approve=approve)
    lm = ScriptedLM(['{"tool": "act"}', '{"tool": "finish"}', '{"answer": "x"}'])
    agent = ReAct("q -> answer", [act], lm=lm, budget=Budget(time=5), on_event=seen.append)
    prediction = agent(q="?")
    assert (prediction.stop_reason, prediction.history[0].observation) == ("final_answer", "done")
    assert [one.status for one in seen if one.kind == "approval"] == ["waiting", "approved"]


def test_a_direct_call_expires(clock):
    never, threads = threading.Event(), []
    gated = Tool(print, approve=lambda *_: never.wait(20), approve_timeout="1m")
    call = in_thread(gated)
    clock.run_until(call.done, tick=5)
    never.set()
    assert "did not run: nobody answered in 60 s" in str(call.exception())
    Tool(int, approve=lambda *_: not threads.append(threading.current_thread()))()
    assert threads == [threading.current_thread()]
    with pytest.raises(ConfigError, match="approve_timeout"):
        gated.replace(approve_timeout="soon")
