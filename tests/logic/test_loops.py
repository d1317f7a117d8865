import asyncio
import copy
import json
import threading
from dataclasses import asdict
from typing import Annotated

import pytest
from pydantic import AfterValidator

from codeact import (
    Budget,
    CodeAct,
    InputField,
    NoAnswerError,
    OutputField,
    Policy,
    PolicyError,
    Pool,
    ReAct,
    Signature,
    Tool,
)
from codeact.agents.code_loop import CodeLoop, LoopSettings
from codeact.messages import Reply
from codeact.prompting.observations import Observer
from codeact.prompting.transcript import Transcript
from codeact.records import writing
from codeact.runtime.effects import AskModel, NextTurn
from codeact.signatures.classes import as_fields
from codeact.testing import ScriptedLM
from codeact_harness.common import in_thread
from codeact_harness.policy import grants
from codeact_proto import codec
from tests.support.model_server import python
from tests.support.waiting import eventually

ANSWER = '{"answer": 1}'


def says(*steps):
    return ScriptedLM([step if step == ANSWER else python(step) for step in steps])


def spy(monkeypatch, owner, name):
    """Note the thread and the first argument of each call."""
    real, calls = getattr(owner, name), []

    def noted(first, *more, **options):
        calls.append((threading.current_thread(), first))
        return real(first, *more, **options)

    monkeypatch.setattr(owner, name, noted)
    return calls


@pytest.mark.parametrize("is_known", [False, True])
def test_a_budget_that_runs_out_while_the_guest_starts_ends_the_run(scripted, clock, is_known):
    if is_known:  # then the model is asked meanwhile
        CodeAct("-> answer", lm=says("answer"), executor=scripted)()
    scripted.gate.clear()
    lm = says(*["hang"] * is_known, ANSWER)
    run = in_thread(CodeAct("-> answer", lm=lm, executor=scripted, budget=Budget(time=5)))
    assert eventually(lambda: scripted.starts > is_known and len(lm.calls) == is_known)
    assert not eventually(run.done, 0.05)
    clock.advance(5)
    with pytest.raises(NoAnswerError, match="budget"):
        run.result(5)
    scripted.gate.set()
    assert eventually(lambda: len(scripted.guests) > is_known and scripted.guests[-1].closed)
    assert scripted.guests[-1].steps == []


def test_a_step_gets_only_what_is_left_of_the_budget(scripted, clock):
    agent = CodeAct("-> answer", lm=says("hang", ANSWER), executor=scripted, budget=Budget(time=5))
    run = in_thread(agent)
    assert eventually(lambda: scripted.guests and scripted.guests[0].steps)
    clock.run_until(lambda: scripted.guests[0].stops, limit=20)
    assert "run's time was up" in run.exception(5).history[0].result.error.message


@pytest.mark.parametrize(("silent", "answers"), [({1}, False), ({2}, True), ({2, 3}, False)])
def test_a_model_that_never_replies(clock, silent, answers):
    def lm(messages):
        calls.append(messages)
        if len(calls) in silent:
            clock.advance(5)
            release.wait(30)
        return '{"tool": "ping"}' if len(calls) == 1 else ANSWER

    calls, release = [], threading.Event()
    agent = ReAct("-> answer", {"ping": lambda: 1}, lm=lm, budget=Budget(time=5))
    if answers:
        assert agent().stop_reason == "budget"
    else:
        with pytest.raises(NoAnswerError, match="budget of 5 s"):
            agent()
    release.set()


def test_an_approval_that_blocks_does_not_hold_the_run(clock):
    release, ran = threading.Event(), []
    gated = Tool(
        lambda: ran.append(1), "act", approve=lambda *_: clock.advance(605) or release.wait(30)
    )
    lm = ScriptedLM(['{"tool": "act"}', ANSWER])
    assert ReAct("-> answer", [gated], lm=lm, budget=Budget(time=5))().stop_reason == "budget"
    release.set()
    assert not eventually(lambda: ran, 0.05)


def test_a_plain_call_keeps_the_users_functions_on_the_users_thread():
    def note(*_):
        threads.add(threading.current_thread())

    threads, lm = set(), ScriptedLM(['{"tool": "note"}', '{"tool": "finish"}', ANSWER])
    ReAct("-> answer", [note], lm=lambda messages: note() or lm(messages), on_event=note)()
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(
    ("isolation", "sent"), [("run", [True, False, True, False]), ("step", [True] * 4)]
)
def test_inputs_are_encoded_once_and_set_when_missing(scripted, monkeypatch, isolation, sent):
    encoded, seen = spy(monkeypatch, codec, "encode"), []
    lm = says("ok", "wipe", "ok", "answer")
    CodeAct("n -> answer", lm=lm, executor=scripted, isolation=isolation, on_event=seen.append)(n=1)
    assert [bool(given) for guest in scripted.guests for _, given in guest.steps] == sent
    assert [event.sets_inputs for event in seen if event.kind == "action"] == sent
    assert [value for _, value in encoded].count({"n": 1}) == 1
    assert eventually(lambda: all(guest.closed for guest in scripted.guests))


def test_a_run_surveys_once_and_a_ready_pool_needs_no_engine(scripted, monkeypatch, tmp_path):
    with Pool(scripted, 1, policy=Policy(read_paths={"/data": tmp_path})) as pool:
        walks = spy(monkeypatch, grants, "Walk")
        assert CodeAct("-> answer", lm=says("answer"), executor=pool)().answer == 42
    assert (len(walks), scripted.builds) == (1, 0)


def test_acall_does_its_heavy_work_off_the_loop_and_emits_on_it(scripted, monkeypatch, tmp_path):
    def note(value):
        validated.append((threading.current_thread(), value))
        return value

    class Task(Signature):
        n: Annotated[int, AfterValidator(note)] = InputField()
        answer: int = OutputField()

    validated, emitted = [], set()
    work = validated, spy(monkeypatch, codec, "encode"), spy(monkeypatch, writing, "to_line")
    agent = CodeAct(
        Task,
        lm=says("print", "answer"),
        executor=scripted,
        record=tmp_path,
        on_event=lambda _: emitted.add(threading.current_thread()),
    )
    asyncio.run(agent.acall(n=1))
    assert emitted == {threading.current_thread()}
    assert all(calls and emitted.isdisjoint(thread for thread, _ in calls) for calls in work)


def test_a_cancelled_acall_stops_its_step_and_hands_over_its_history(scripted):
    async def main():
        task = asyncio.create_task(agent.acall())
        while [event.kind for event in seen][-1:] != ["output"]:
            await asyncio.sleep(0.002)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as raised:
            await task
        return raised.value.history

    seen = []
    agent = CodeAct("-> answer", lm=says("ok", "hang"), executor=scripted, on_event=seen.append)
    assert [entry.code for entry in asyncio.run(main())] == ["ok"]
    assert scripted.guests[0].stops == ["interrupt"] and seen[-1].kind == "end"


def test_leaving_a_batch_stops_its_steps_and_starts_no_more(scripted):
    def lm(messages):
        if "quit" in messages[1]["content"]:
            assert eventually(lambda: any(guest.steps for guest in scripted.guests))
            raise KeyboardInterrupt
        return python("hang")

    with pytest.raises(KeyboardInterrupt):
        CodeAct(lm=lm, executor=scripted).batch(
            [{"question": q} for q in ["a", "quit", *"bcde"]], 2
        )
    assert eventually(lambda: all(guest.closed for guest in scripted.guests))
    assert any(guest.stops for guest in scripted.guests) and scripted.starts <= 3


def test_an_answer_without_code_does_not_hide_a_failed_start(scripted):
    CodeAct("-> answer", lm=says("answer"), executor=scripted)()
    refused = Policy(env={"REFUSE": "1"})
    with pytest.raises(PolicyError):
        CodeAct("-> answer", None, 1, lm=lambda _: ANSWER, executor=scripted, policy=refused)()


def test_a_loops_state_is_plain_data_from_which_another_loop_goes_on():
    def prompts_of(transcript, count):
        settings = LoopSettings(as_fields("-> a"), 10, Observer(), frozenset(), True, False, False)
        loop, outcome, asked = CodeLoop(settings, transcript, {}).run(), None, []
        while len(asked) < count:
            request = loop.send(outcome)
            outcome = isinstance(request, NextTurn) or Reply("no code")
            asked += [copy.deepcopy(request.messages)] if isinstance(request, AskModel) else []
        return asked

    before = prompts_of(transcript := Transcript("system", "task"), 3)
    stored = json.dumps(asdict(transcript))
    assert prompts_of(Transcript(**json.loads(stored)), 1) == before[-1:] and len(before[-1]) == 6


def test_under_acall_a_listener_can_cancel_what_an_event_announces():
    def listen(event):
        seen.append(event)
        if event.kind == "action":
            task.cancel()

    async def main():
        nonlocal task
        lm = ScriptedLM(['{"tool": "act"}'])
        task = asyncio.create_task(
            ReAct("-> a", {"act": lambda: 1}, lm=lm, on_event=listen).acall()
        )
        await asyncio.wait([task])

    task, seen = None, []
    asyncio.run(main())
    assert [event.kind for event in seen] == ["start", "model", "action", "end"]
    assert seen[-1].error == "CancelledError"


def test_a_model_function_that_runs_out_of_replies_fails_an_acall():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(ReAct("-> a", [], lm=lambda _: next(iter(()))).acall(), 5))
