"""Conversations, on real guests. The model's words are scripted."""

import asyncio
import json
import stat
import threading
import time
from concurrent.futures import Future

import pytest
from PIL import Image

from codeact import (
    Budget,
    CodeAct,
    ConfigError,
    ContextWindowError,
    File,
    ModelError,
    NoAnswerError,
    Policy,
    ReAct,
    SandboxClosedError,
    SignatureError,
    Tool,
    load_run,
)
from codeact.cli import main
from codeact.replies.parsing import prose_answer
from codeact.testing import ScriptedLM
from codeact_harness.common import block_on, wait_for
from tests.support.executors import exists, identify, kill
from tests.support.model_server import python
from tests.support.providers import PROVIDERS, Say
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_linux

NOTES = File(name="notes.txt", data=b"1 2 3")
SIGNATURE = "notes: File, question -> answer"


def agent(executor, *script, signature="question -> answer", **options):
    lm = ScriptedLM([python(one[1:]) if one[0] == ">" else one for one in script])
    return CodeAct(signature, lm=lm, executor=executor, **options), lm


def last_request(lm):
    return next(m["content"] for m in reversed(lm.calls[-1]) if "produce:" in m["content"].lower())


def test_follow_ups_have_the_messages_the_variables_and_the_inputs(executor, tmp_path, capsys):
    made, lm = agent(
        executor,
        "Hello.",
        ">total = sum(map(int, open(notes).read().split())); final_answer(total * spend())",
        ">final_answer(f'{total * spend()} {question} {open(\"mine\").read()}')",
        ">final_answer(total + spend())",
        signature=SIGNATURE,
        tools=[Tool(lambda: 1, "spend", max_calls=1)],
        record=(record := tmp_path / "runs.jsonl"),
        budget=Budget(time=60),
    )
    with made.conversation() as chat:
        with pytest.raises(SignatureError, match="notes is missing"):
            chat(question="hi")
        assert chat(notes=NOTES, question="hi").answer == "Hello."
        assert chat(question="sum?").answer == 6
        chat.sandbox.put("mine", b"put")
        third = chat(question="again")
        assert chat().answer == 7
    assert (third.answer, third.usage.calls, len(third.history)) == ("6 again put", 1, 1)
    for before, after in zip(lm.calls, lm.calls[1:], strict=False):
        assert after[: len(before)] == before
    roles = [message["role"] for message in lm.calls[-1]]
    assert roles == ["system", *["user", "assistant"] * 5, "user"]
    start = load_run(record).events[0]
    assert start.inputs == {} and load_run(record, start.previous).inputs == {"question": "again"}
    name = type(executor).__name__.lower().replace("kubernetes", "container")
    assert main(["replay", str(record), "--executor", name]) == 0
    last = load_run(record).id
    record.write_text("".join(line for line in record.open() if last in line))
    assert main(["replay", str(record)]) and "earlier ones" in capsys.readouterr().err
    with pytest.raises(SandboxClosedError):
        chat(question="late")


@pytest.mark.container
@pytest.mark.parametrize("signature", ["question -> answer: int", "question -> answer, why"])
def test_prose_is_an_answer_only_for_one_text_output_in_a_conversation(executor, signature):
    end = f">final_answer(1{', 2' * ('why' in signature)})"
    with agent(executor, "5", end, signature=signature)[0].conversation() as chat:
        assert chat(question="?").answer == 1
    assert agent(executor, "5", ">final_answer(1)")[0](question="?").answer == 1


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>hm</think> It is 4.", "It is 4."),
        ("Use:\n```sql\nSELECT 1\n```", "Use:\n```sql\nSELECT 1\n```"),
        ("```\nprint(total)\n```\nThe total is 9.", ""),
        ("```bash\nls\n```\nThere are 3 files.", ""),
        ("final_answer(total)", ""),
        ("I look.\nObservation: 9\nIt is 9.", ""),
        ('{"thought": "look", "tool": "search", "args": {', ""),
        ("<tool_call>search</tool_call> It is 9.", ""),
        ("<think>only", ""),
    ],
)
def test_a_failed_try_at_a_step_is_no_answer(reply, answer):
    assert prose_answer(reply) == answer


def test_an_idle_one_holds_no_guest_and_goes_on(executor):
    made, lm = agent(
        executor,
        ">rows = [1]; open('f', 'w').write('x'); final_answer(1)",
        ">final_answer([rows, open('f').read(), open(notes).read()])",
        signature=SIGNATURE,
    )
    threads = set(threading.enumerate())
    with made.conversation(max_idle=0.3) as chat:
        events = list(chat.stream(notes=NOTES, question="?"))
        guest = identify(chat.sandbox)
        assert eventually(lambda: not exists(guest))
        assert eventually(
            lambda: (
                not [one for one in set(threading.enumerate()) - threads if "codeact" in one.name]
            )
        )
        events += chat.stream(question="?")
    assert events[-1].prediction.answer == [[1], "x", "1 2 3"]
    first, second = (event.notes for event in events if event.kind == "sandbox")
    assert first == [] and len(second) == 1 and "restarted" in second[0]
    assert last_request(lm).startswith("\n\n".join(second))


@pytest.mark.container
@pytest.mark.long
def test_it_outlives_the_lifetime_even_within_a_call(executor):
    replies, guests = iter(["n = 1", "n += 1", "final_answer(n)"]), set()

    def slow(messages):
        if len(messages) == 4:
            guests.add(guest := identify(chat.sandbox))
            assert eventually(lambda: not exists(guest))
        return python(next(replies))

    made = CodeAct(lm=slow, executor=executor, policy=Policy(lifetime=6))
    with made.conversation() as chat:
        prediction = chat(question="?")
    assert prediction.answer == 2 and "restarted" in prediction.history[1].observation


def test_a_guest_that_is_lost_costs_only_the_current_call(executor):
    made, _ = agent(
        executor,
        ">n = 1; final_answer(n)",
        ">n += 1; final_answer(n)",
        ">n = 99; import os; os._exit(1)",
        ">final_answer([n, question])",
        policy=Policy(checkpoints=False),
    )
    with made.conversation() as chat:
        chat(question="a")
        chat.sandbox.snapshot()
        kill(guest := identify(chat.sandbox))
        assert eventually(lambda: not exists(guest) and chat.sandbox.status == "lost")
        assert chat(question="b").answer == 2
        prediction = chat(question="c")
    crash = prediction.history[0].result
    assert prediction.answer == [2, "c"] and (crash.status, crash.state) == (
        "crashed",
        "rolled_back",
    )
    assert len(crash.notes) == 1 and "last saved" in crash.notes[0]


@pytest.mark.container
def test_a_failed_or_cancelled_call_leaves_it_usable(executor):
    replies = [ModelError("down"), "n = 1; print('go'); import time; time.sleep(20)"]
    replies, seen = [*replies, "final_answer([n, open(notes).read()])"], []

    def model(messages):
        seen.append(messages)
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return python(reply)

    async def converse():
        async with CodeAct(SIGNATURE, lm=model, executor=executor).conversation() as chat:
            with pytest.raises(ModelError):
                await chat.acall(notes=NOTES, question="refused")
            stream = chat.astream(question="slow")
            async for event in stream:
                if event.kind == "output":
                    with pytest.raises(ConfigError, match="asave"):
                        chat.save("unused")
                    await stream.aclose()
            return await chat.acall(question="now")

    assert asyncio.run(converse()).answer == [1, "1 2 3"]
    said = json.dumps(seen[-1])
    assert "refused" not in said and "notes.txt" in said and "No tool call ran." in said


@pytest.mark.container
def test_an_input_that_does_not_fit_is_not_kept(executor):
    made, _ = agent(
        executor, "a", ">final_answer(1)", signature=SIGNATURE, policy=Policy(disk="1m")
    )
    with made.conversation() as chat:
        chat(notes=File(name="big", data=bytes(2 << 20)), question="?")
        with pytest.raises(SignatureError, match="notes is missing"):
            chat(question="?")
        assert chat(notes=NOTES, question="?").answer == 1


@pytest.mark.container
def test_a_long_one_loses_its_oldest_end_and_is_reminded(executor):
    seen = []

    def model(messages):
        if sum(len(message["content"]) for message in messages[1:]) > 6000:
            raise ContextWindowError("too long")
        seen.append(messages)
        return python("prices = [1, 2]; final_answer('')") if len(seen) == 1 else "word " * 200

    with CodeAct("rules, question -> answer", lm=model, executor=executor).conversation() as chat:
        chat(rules="be brief", question="the first")
        for number in range(8):
            chat(question=f"number {number}")
        with pytest.raises(ContextWindowError):
            chat(question="x" * 7000)
        chat(question="the last")
    said = "".join(message["content"] for message in seen[-1])
    assert "the first" not in said and "number 0" not in said and "number 7" in said
    assert "- prices: list of length 2" in said and "rules = 'be brief'" in said
    assert said.count("is left out, for lack") == 1 and "may have changed" in said


@pytest.mark.container
def test_saved_and_resumed(executor, tmp_path):
    policy = Policy(
        allow_hosts=["a.test"], credentials={"a.test": {"X-Key": "s3cret"}}, env={"KEY": "s3cret"}
    )
    first = ">from os import environ; n = 5; lines = iter(open(notes)); final_answer('Five.')"
    made, _ = agent(executor, first, signature=SIGNATURE, policy=policy)
    with made.conversation() as chat:
        chat(notes=NOTES, question="remember")
        skipped = chat.save(path := tmp_path / "chat.bin")
    assert skipped == {"lines": "it is an open file"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert b"s3cret" not in path.read_bytes() and b"a.test" not in path.read_bytes()
    code = ">final_answer([n, open(notes).read(), 'KEY' in environ])"
    made, lm = agent(executor, code, signature=SIGNATURE)
    with made.conversation(resume=path) as chat:
        chat.save(copy := tmp_path / "copy.bin")
        assert copy.read_bytes() == path.read_bytes() and chat.sandbox.status == "parked"
        assert chat(question="and?").answer == [5, "1 2 3", False]
    assert "remember" in lm.calls[0][1]["content"] and lm.calls[0][4]["content"] == "Five."
    with pytest.raises(ConfigError, match="a CodeAct agent had it"):
        ReAct(SIGNATURE, []).conversation(resume=path)


@pytest.mark.parametrize("kind", [CodeAct, ReAct])
def test_after_a_cancel_it_knows_which_calls_ran(executor, kind, tmp_path):
    asked = asyncio.Event()

    async def approve(name, arguments):
        if arguments["n"] == 3:
            asked.set()
            await asyncio.sleep(60)
        return True

    pay = Tool(lambda n: n, "pay", approve=approve)
    if kind is CodeAct:
        script = [python("for n in 1, 2, 3: pay(n)"), python("final_answer('ok')")]
        options, ran, unapproved = {"executor": executor}, "pay(1), pay(2).", "pay(3)."
    else:
        script = [json.dumps({"tool": "pay", "args": {"n": 3}}), "ok"]
        options, ran, unapproved = {}, "", "pay(n=3)."
    made = kind("question -> answer", [pay], lm=(lm := ScriptedLM(script)), **options)

    async def cancel():
        async with made.conversation() as chat:
            call = asyncio.create_task(chat.acall(question="Pay."))
            await asked.wait()
            call.cancel()
            await asyncio.wait([call])
            await chat.asave(tmp_path / "chat")

    asyncio.run(cancel())
    with made.conversation(resume=tmp_path / "chat") as chat:
        chat(question="Go on.")
    said = json.dumps(lm.calls[1])
    assert f"did not run: {unapproved}" in said and ran in said and "taken effect" not in said


def test_react(tmp_path):
    call = '{"thought": "", "tool": "price", "args": {}}'
    lm = ScriptedLM(
        [call, "It is 3.", "Twice is 6.", call.replace("price", "finish"), '{"answer": "x"}']
    )
    made = ReAct("shop, question -> answer", {"price": lambda: 3}, lm=lm)
    with made.conversation() as chat:
        assert chat(shop="north", question="price?").answer == "It is 3."
        chat.save(path := tmp_path / "chat.bin")
        with pytest.raises(ConfigError, match="no sandbox"):
            chat.sandbox  # noqa: B018
    with made.conversation(resume=path) as chat:
        assert chat(question="twice?").to_dict() == {"reasoning": "", "answer": "Twice is 6."}
        assert chat(question="end").answer == "x"
    assert lm.calls[2][:4] == lm.calls[1] and "north" in lm.calls[-1][1]["content"]


def test_calls_take_turns_and_a_tool_cannot_call_its_own(tmp_path):
    def model(messages):
        time.sleep(0.02)
        return str(len(messages))

    with ReAct("question -> answer", [], lm=model).conversation() as chat:

        async def together():
            return await asyncio.gather(*(chat.acall(question="?") for _ in range(3)))

        assert sorted(one.answer for one in asyncio.run(together())) == ["2", "4", "6"]
    lm = ScriptedLM(['{"tool": "again", "args": {}}', "No."])

    def on_event(event):
        if event.kind == "end":
            chat.save(tmp_path / "saved")

    tools = {"again": lambda: chat(question="?")}
    chat = ReAct("question -> answer", tools, lm=lm, on_event=on_event).conversation()
    assert "cannot use the conversation" in chat(question="?").history[0].observation
    assert (tmp_path / "saved").exists()


@pytest.mark.container
def test_its_sandbox_during_a_call(executor, caplog):
    def on_event(event):
        if event.kind == "observation":
            chat.sandbox.get("f")

    async def converse():
        async for event in chat.astream(question="?"):
            if event.kind == "action":
                with pytest.raises(ConfigError, match="event loop"):
                    chat.sandbox.get("f")
                data = await chat.sandbox.aget("f")
        return data

    code = ">open('f', 'w').write('1'); final_answer(1)"
    with agent(executor, code, "Prose.", on_event=on_event)[0].conversation() as chat:
        chat(question="?")
        assert "cannot use the sandbox" in caplog.text
        assert asyncio.run(converse()) == b"1"
    block_on(wait_for(chat._memory.shared.inputs_are_set))
    assert "could not be set" not in caplog.text


@pytest.mark.container
def test_what_a_failed_request_said_is_said_again_or_asked_for(executor, tmp_path):
    made, lm = agent(
        executor, ">final_answer('a' * 500_000)", signature="photo, question -> answer"
    )
    photo = Image.new("1", (1, 1))
    lm.vision = True
    with made.conversation() as chat:
        chat(photo=photo, question="?")
        chat.save(path := tmp_path / "chat.bin")
        assert len(chat._memory.history.calls[0].ending) < 100_000
    with made.conversation(resume=path) as chat:
        with pytest.raises(ModelError):
            chat(photo=photo, question="?")
        with pytest.raises(SignatureError, match="photo is missing"):
            chat(question="?")
        with pytest.raises(ModelError):
            chat(photo=None, question="?")
        assert "restarted" in lm.calls[-1][-1]["content"]
        chat.sandbox.reset()
        with pytest.raises(SignatureError, match="photo is missing"):
            chat(question="?")


@pytest.mark.container
def test_the_time_budget_holds_while_it_waits_for_its_state(executor, tmp_path):
    slow = "import time\nclass Slow:\n    def __reduce__(self): return time.sleep, (2,)"
    with agent(executor, "a")[0].conversation() as chat:
        chat.sandbox.run(f"{slow}\nslow = Slow()")
        chat.save(path := tmp_path / "chat.bin")
    made, lm = agent(executor, "a guess", budget=Budget(time=0.5))
    with made.conversation(resume=path) as chat:
        with pytest.raises(NoAnswerError, match="before the sandbox was ready"):
            chat(question="?")
        block_on(wait_for(chat._memory.shared.inputs_are_set))
        chat._memory.shared.inputs_are_set = Future()
        with pytest.raises(NoAnswerError, match="last call"):
            chat(question="?")
    assert not lm.calls


@pytest.mark.container
@pytest.mark.docker
@pytest.mark.long
def test_replay_follows_its_own_branch_and_its_roll_backs(executor, tmp_path):
    script = [">n = 1; final_answer(n)", ">import os; os._exit(1)", ">n += 10; final_answer(n)"]
    script += [">n += 100; final_answer(n)", ">final_answer(n)"]
    (policy := tmp_path / "policy.toml").write_text("checkpoints = false")
    record = tmp_path / "runs.jsonl"
    made, _ = agent(executor, *script, record=record, policy=Policy.load(policy))
    with made.conversation() as chat:
        chat(question="?")
        chat.save(path := tmp_path / "chat.bin")
        chat(question="?")
        with made.conversation(resume=path) as other:
            assert other(question="?").answer == 101
        assert chat(question="?").answer == 11
    assert main(["replay", str(record), "--policy", str(policy)]) == 0


def test_step_isolation_is_refused():
    with pytest.raises(ConfigError, match="isolation"):
        CodeAct(isolation="step").conversation()


@pytest.mark.container
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.long
def test_each_provider_takes_one_with_native_calls(executor, provider, tmp_path):
    def step(code):
        return Say("", [("python", {"code": code})])

    script = [step("n = 6"), Say("Six."), step("final_answer(n + 1)"), step("n"), Say("Still six.")]
    with provider([*script, Say("Yes.")]) as server:
        options = {"lm": server.lm(stream=True), "executor": executor}
        with CodeAct(native_calls=True, **options).conversation() as chat:
            assert [chat(question="?").answer for _ in range(2)] == ["Six.", 7]
            chat.save(path := tmp_path / "chat.bin")
        with CodeAct(native_calls=True, **options).conversation(resume=path) as chat:
            assert chat(question="?").answer == "Still six."
            chat.save(path)
        with CodeAct(**options).conversation(resume=path) as chat:
            assert chat(question="?").answer == "Yes."
    assert server.refusals == []
    assert server.history(2)[: len(server.history(1))] == server.history(1)
