"""Approvals that wait in a store, on real guests and databases. The model's words are scripted."""

import asyncio
import json
import pickle
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import pydantic
import pytest

from codeact import (
    LM,
    ApprovalPending,
    Budget,
    CodeAct,
    ConfigError,
    ConflictError,
    ExecutorError,
    ModelError,
    NoAnswerError,
    Policy,
    Pyodide,
    PythonInterpreter,
    ReAct,
    Sandbox,
    Store,
    Tool,
    code_tool,
    current_call,
    load_run,
)
from codeact.cli import main
from codeact.conversations.journal.entry import Asked
from codeact.testing import ScriptedLM
from tests.support.executors import exists, identify
from tests.support.model_server import ModelServer, calling, python
from tests.support.providers import PROVIDERS, Say
from tests.support.stores import approve, row_counts, start_process, waiting
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_executor

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


class Shop:
    """`ran` has each call that was really made."""

    def __init__(self, **terms):
        self.ran = []
        self.tools = [self.price, self.email, Tool(self.refund, approve="later", **terms)]

    def price(self, order: int) -> int:
        self.ran.append(f"price {order}")
        if order < 0:
            raise KeyError(order)
        return order * 10

    def email(self, text: str) -> None:
        self.ran.append(f"email {text}")

    def refund(self, amount: int, note: str = "none") -> str:
        self.ran.append(f"refund {amount}")
        return f"receipt {amount}"


@pytest.fixture
def shop():
    return Shop()


def test_a_step_goes_on_in_another_worker_and_repeats_no_call(url, worker, shop):
    step = (
        ">runs += 1; open('log', 'a').write('x'); email('sorry'); print('asking')\n"
        "try: price(-1)\nexcept KeyError: amount = price(3)\n"
        "receipt = refund(amount); email(receipt)\n"
        "final_answer([runs, open('log').read(), receipt, question])"
    )
    guests = []

    def note_guest(event):
        if event.kind == "observation":
            guests.append(identify(first.chat.sandbox))

    first = worker(">runs = 0", step, tools=shop.tools, on_event=note_guest)
    (approval,) = waiting(first.chat, question="Refund 3.")
    assert (approval.name, approval.arguments) == ("refund", {"amount": 30, "note": "none"})
    assert str(approval) == "refund(amount=30, note='none')"
    assert abs(approval.expires - datetime.now(UTC) - timedelta(days=7)) < timedelta(minutes=1)
    assert shop.ran == ["email sorry", "price -1", "price 3"]
    assert eventually(lambda: not exists(guests[0]))
    assert pickle.loads(pickle.dumps(ApprovalPending([approval]))).approvals == [approval]

    second = worker(tools=shop.tools)
    assert second.chat.pending == waiting(second.chat, question="Other.") == [approval]
    assert [call.status for call in second.chat.history] == ["waiting"]
    prediction = second.chat.resolve({approval.id: True})
    assert prediction.answer == [1, "x", "receipt 30", "Refund 3."]
    assert shop.ran[3:] == ["refund 30", "email receipt 30"]
    assert [entry.step for entry in prediction.history] == [1, 2] and prediction.usage.calls == 2
    assert prediction.history[1].result.stdout == "asking\n"
    assert [call.prediction.answer for call in first.chat.history] == [prediction.answer]
    assert first.chat.pending == [] and row_counts(url)["codeact_journal"] == 0


def test_a_fan_out_is_asked_about_together_and_decided_in_parts(worker, shop):
    step = (
        ">import asyncio\n"
        "async def one(order): return await refund(await price(order))\n"
        "done = await asyncio.gather(*map(one, range(12)), return_exceptions=True)\n"
        "final_answer([str(each) for each in done])"
    )
    approvals = waiting(worker(step, tools=shop.tools).chat, question="All.")
    approvals.sort(key=lambda approval: approval.arguments["amount"])
    assert [approval.arguments["amount"] for approval in approvals] == list(range(0, 120, 10))

    chat = worker(tools=shop.tools).chat
    decided = {approvals[0].id: True, approvals[1].id: False, approvals[2].id: "too much"}
    assert len(waiting(chat.resolve, decided)) == len(chat.pending) == 9
    assert shop.ran[12:] == ["refund 0"]
    with pytest.raises(ConflictError, match="refused already"):
        chat.resolve({approvals[1].id: True})
    with pytest.raises(ConflictError, match="does not wait"):
        chat.resolve({**approve(approvals[3:]), "made-up": True})

    answer = worker(tools=shop.tools).chat.resolve(decided | approve(approvals[3:])).answer
    assert answer[0] == "receipt 0" and answer[3:] == [f"receipt {n}0" for n in range(3, 12)]
    assert answer[1].endswith("did not run") and answer[2].endswith("did not run: too much")
    assert len(shop.ran) == len(set(shop.ran)) == 22


def test_a_loop_asks_in_turn_and_max_calls_counts_over_all_of_it(worker):
    shop = Shop(max_calls=2)
    step = ">for n in (1, 1, 1): print(refund(n)); email(str(n))"
    first = worker(step, tools=shop.tools)
    second = worker(tools=shop.tools)
    third = worker("Two of three.", tools=shop.tools)
    approvals = waiting(first.chat, question="Thrice.")
    approvals = waiting(second.chat.resolve, approve(approvals))
    assert third.chat.resolve(approve(approvals)).answer == "Two of three."
    assert shop.ran == ["refund 1", "email 1"] * 2
    assert "receipt 1\nreceipt 1\n" in third.last_told and "all 2 of its calls" in third.last_told
    assert "refund(1) 2 times" in third.last_told


def test_a_later_step_of_the_same_call_can_wait_too(worker, shop):
    one = worker(">a = refund(1)", ">final_answer(a + refund(2))", "Both.", tools=shop.tools)
    approvals = waiting(one.chat.resolve, approve(waiting(one.chat, question="Twice.")))
    assert one.chat.resolve(approve(approvals)).answer == "receipt 1receipt 2"
    assert one.chat(question="Done?").answer == "Both."
    roles = "".join(message["role"][0] for message in one.lm.calls[-1])
    assert roles == "suauauau" and shop.ran == ["refund 1", "refund 2"]


ASKS = "made = price(1)\nreceipt = refund(5)\nemail('too early')"
FINISH = ">final_answer([[one['result'] for one in finished_calls()], 'made' in dir()])"
COIN = "import os; coin = os.urandom(8).hex()\n"


@pytest.mark.parametrize(
    ("before", "step"),
    [
        ("pass", f"{COIN}print(coin)\n{ASKS}"),
        ("pass", f"{COIN}made = price(1)\nrefund(5, coin)\nemail('too early')"),
        ("lines = (n for n in 'ab')", ASKS),
    ],
    ids=["other output", "other arguments", "skipped variable"],
)
def test_a_step_that_cannot_go_on_is_not_guessed_at(worker, shop, before, step):
    approvals = waiting(worker(f">{before}", f">{step}", tools=shop.tools).chat, question="Go.")
    second = worker(FINISH, tools=shop.tools)
    assert second.chat.resolve(approve(approvals)).answer == [[10, "receipt 5"], True]
    assert shop.ran == ["price 1", "refund 5"]
    assert "price(1) -> 10" in second.last_told and ") -> 'receipt 5'" in second.last_told
    assert "not approved" not in second.last_told


@on_sqlite
@pytest.mark.parametrize("now", ["final_answer('invented')", "email('other')", "refund(5)"])
def test_a_step_that_takes_another_way_has_no_effect(worker, shop, now):
    step = (
        f">import asyncio, os\nif os.getenv('OTHER_WAY'): {now}\n"
        "await asyncio.gather(refund(5), refund(6)); email('too early')"
    )
    approvals = waiting(worker(step, tools=shop.tools).chat, question="Go.")
    second = worker("Told.", tools=shop.tools, policy=Policy(env={"OTHER_WAY": "1"}))
    assert second.chat.resolve(approve(approvals)).answer == "Told."
    assert sorted(shop.ran) == ["refund 5", "refund 6"]


@on_sqlite
@pytest.mark.parametrize("changed_by", ["the approved call", "an earlier call", "nobody"])
def test_a_step_does_not_run_again_on_other_files(worker, tmp_path, changed_by):
    def purge(who):
        if who == changed_by:
            (tmp_path / "data/a").unlink()

    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("precious")
    time.sleep(0.02)  # Files' times are coarser than the clock.
    tools = [Tool(purge, "tidy"), Tool(purge, approve="later")]
    options = {"tools": tools, "policy": Policy(read_paths={"/data": tmp_path / "data"})}
    step = (
        ">import pathlib; texts = [one.read_text() for one in pathlib.Path('/data').iterdir()]\n"
        "tidy('an earlier call'); purge('the approved call'); final_answer(texts)"
    )
    approvals = waiting(worker(step, **options).chat, question="Archive.")
    second = worker(">final_answer(texts)", **options)
    assert second.chat.resolve(approve(approvals)).answer == ["precious"]
    assert len(second.lm.calls) == (0 if changed_by == "nobody" else 1)


@on_sqlite
def test_your_changes_to_a_paused_sandbox_are_not_taken_back(worker, shop):
    one = worker(">refund(1)", ">final_answer(mine)", tools=shop.tools)
    approvals = waiting(one.chat, question="Go.")
    one.chat.sandbox.run("mine = 7")
    assert one.chat.resolve(approve(approvals)).answer == 7


@on_sqlite
def test_an_approved_call_that_was_never_reached_expires(worker, monkeypatch):
    def refund(amount):
        ran.append(amount)
        raise KeyboardInterrupt

    ran = []
    step = ">import asyncio; await asyncio.gather(refund(1), refund(2))"
    one = worker(step, "Too late.", tools=[Tool(refund, approve="later")])
    approvals = waiting(one.chat, question="Go.")
    with pytest.raises(KeyboardInterrupt):
        one.chat.resolve(approve(approvals))
    monkeypatch.setattr(Asked, "has_expired", True)
    assert one.chat.resolve({}).answer == "Too late."
    assert len(ran) == 1 and "it was not made in" in one.last_told


def test_a_step_that_changed_granted_files_does_not_run_twice(worker, shop, tmp_path):
    (tmp_path / "out").mkdir()
    options = {"tools": shop.tools, "policy": Policy(write_paths={"/out": tmp_path / "out"})}
    step = f">with open('/out/log', 'a') as log: log.write('x')\ndel log\n{ASKS}"
    approvals = waiting(worker(step, **options).chat, question="Go.")
    assert worker(FINISH, **options).chat.resolve(approve(approvals)).answer[1] is True
    assert (tmp_path / "out/log").read_text() == "x"

    again = ">import pathlib; pathlib.Path('/out/log').write_text(refund(6)); final_answer(1)"
    approvals = waiting(worker(again, **options).chat, question="Only after it.")
    assert worker(**options).chat.resolve(approve(approvals)).answer == 1
    assert (tmp_path / "out/log").read_text() == "receipt 6"


@pytest.mark.container
@pytest.mark.any_linux
def test_a_step_that_sent_requests_does_not_run_twice(worker, shop, serve):
    site = serve()
    policy = Policy(allow_hosts=[f"127.0.0.1:{site.port}"])
    step = f">import urllib.request; urllib.request.urlopen({site.url!r}, b'order').read()\n{ASKS}"
    approvals = waiting(worker(step, tools=shop.tools, policy=policy).chat, question="Go.")
    second = worker(FINISH, tools=shop.tools, policy=policy)
    assert second.chat.resolve(approve(approvals)).answer == [[10, "receipt 5"], True]
    assert len(site.requests) == 1


@on_sqlite
def test_a_result_with_private_state_is_not_replayed_without_it(worker, shop):
    class Account(pydantic.BaseModel):
        name: str
        _key: str = "secret"

    tools = [*shop.tools, Tool(lambda: Account(name="a"), "account")]
    one = worker(">mine = account(); refund(1); email('no')", "Told.", tools=tools)
    assert one.chat.resolve(approve(waiting(one.chat, question="Go."))).answer == "Told."
    assert shop.ran == ["refund 1"] and "secret" not in str(one.lm.calls)


def test_a_worker_that_dies_in_the_call_leaves_its_outcome_unknown(url, executor, worker, shop):
    step = ">import asyncio; await asyncio.gather(refund(1), refund(2)); email('no')"
    approvals = waiting(worker(step, tools=shop.tools).chat, question="Go.")
    code = f"""
    def refund(amount: int, note: str = "none"):
        die()
    worker(tools=[Tool(refund, approve="later")]).chat.resolve({approve(approvals)})
    """
    assert start_process(url, executor, code).wait() == -signal.SIGKILL
    began, due = (approval.arguments["amount"] for approval in approvals)

    second = worker("I will check.", tools=shop.tools)
    assert second.chat.resolve(approve(approvals)).answer == "I will check."
    assert shop.ran == [f"refund {due}"]
    assert f"refund({began}) (its outcome is unknown)" in second.last_told


def test_an_expired_call_is_refused_and_holds_up_nothing(worker):
    shop = Shop(approve_timeout=0.3)
    one = worker(">refund(1)", "Too late.", ">email('a'); refund(2)", "Next.", tools=shop.tools)
    with pytest.raises(ApprovalPending):
        one.chat(question="Go.")
    assert eventually(lambda: not one.chat.pending)
    assert one.chat.resolve({}).answer == "Too late."
    assert "nobody answered in 0.3 s" in one.last_told

    with pytest.raises(ApprovalPending):
        one.chat(question="Again.")
    assert eventually(lambda: not one.chat.pending)
    assert one.chat(question="Never mind.").answer == "Next."
    assert "email('a') -> None" in one.last_told and "did not run: refund(2)" in one.last_told
    assert [call.status for call in one.chat.history] == ["answered", "failed", "answered"]
    assert shop.ran == ["email a"] and "did not run: refund(2)" in one.chat.history[1].error


@on_sqlite
def test_the_sandboxs_lifetime_does_not_bound_the_wait(worker):
    shop = Shop(approve_timeout="3d")
    one = worker(">final_answer(refund(1))", tools=shop.tools, policy=Policy(lifetime="1h"))
    (approval,) = waiting(one.chat, question="Go.")
    assert (approval.expires - datetime.now(UTC)).days == 2
    assert one.chat.sandbox.status == "parked"


def test_a_resolve_that_cannot_go_on_leaves_the_call_waiting(worker, shop, tmp_path):
    approvals = waiting(worker(">final_answer(refund(1))", tools=shop.tools).chat, question="Go.")
    with pytest.raises(ConfigError, match="refund, which this agent lacks"):
        worker().chat.resolve(approve(approvals))
    changed = Tool(lambda amount, note="none", currency="EUR": None, "refund", approve="later")
    with pytest.raises(ConfigError, match="refund has changed"):
        worker(tools=[changed]).chat.resolve(approve(approvals))
    for wrong in (
        {approvals[0]: True},
        None,
        [approvals[0].id],
        {approvals[0].id: 1},
        {approvals[0].id: None},
    ):
        with pytest.raises(ConfigError, match="takes a dict"):
            worker().chat.resolve(wrong)
    with pytest.raises(ConflictError, match="Resolve it first"):
        worker().chat.save(tmp_path / "chat.bin")
    broken = worker(tools=shop.tools, on=Pyodide(deno=str(tmp_path / "no-deno")))
    with pytest.raises(ExecutorError):
        broken.chat.resolve(approve(approvals))

    one = worker(tools=shop.tools)
    assert one.chat.resolve({}).answer == "receipt 1" and shop.ran == ["refund 1"]
    with pytest.raises(ConflictError, match="does not wait"):
        one.chat.resolve(approve(approvals))


def test_a_call_that_fails_after_it_went_on_keeps_what_ran(worker):
    tools = [Tool(lambda: current_call().id, "refund", approve="later")]
    one = worker(">first = refund()", tools=tools)
    with pytest.raises(ModelError):
        one.chat.resolve(approve(waiting(one.chat, question="Go.")))
    chat = worker(">final_answer(refund() == first)", tools=tools).chat
    assert chat.resolve(approve(waiting(chat, question="Try again."))).answer is True


@on_sqlite
def test_the_limits_of_a_call_span_its_wait(worker, shop):
    for id, limit in enumerate([{"max_iters": 2}, {"budget": Budget(tokens=200)}]):
        options = {"tools": shop.tools, "id": str(id), **limit}
        lm = ModelServer([python("1"), python("refund(1)"), "NO ANSWER"])
        with lm:
            chat = worker(lm=LM("openai/any", **lm.options), **options).chat
            approvals = waiting(chat, question="Go.")
            with pytest.raises(NoAnswerError, match="had not found one"):
                chat.resolve(approve(approvals))


@on_sqlite
def test_code_that_gives_up_on_the_call_is_not_paused(worker, shop):
    step = (
        ">import asyncio\nasync def ask(): await refund(1)\n"
        "task = asyncio.ensure_future(ask()); await asyncio.sleep(0.05); task.cancel()"
    )
    one = worker(step, "Gave up.", tools=shop.tools)
    assert one.chat(question="Go.").answer == "Gave up."
    assert shop.ran == one.chat.pending == []


def test_async_calls_and_tools_wait_without_a_thread(worker):
    loops = []

    async def refund(amount: int):
        loops.append(asyncio.get_running_loop())
        return current_call().id

    async def both_halves():
        chat = worker(">final_answer(refund(1))", tools=[Tool(refund, approve="later")]).chat
        with pytest.raises(ApprovalPending) as caught:
            await chat.acall(question="Go.")
        assert await asyncio.to_thread(eventually, lambda: workers() <= before + 1)
        prediction = await chat.aresolve(approve(caught.value.approvals))
        assert len(prediction.answer) == 32 and loops == [asyncio.get_running_loop()]

    def workers():
        return sum(thread.name == "codeact-work" for thread in threading.enumerate())

    before = workers()
    asyncio.run(both_halves())


@on_sqlite
def test_events_the_audit_log_and_a_replay_follow_it(executor, worker, shop, tmp_path, capsys):
    audited = []
    options = {"tools": shop.tools, "record": tmp_path / "runs.jsonl", "audit": audited.append}
    step = (
        ">import asyncio; n += price(1)\n"
        "done = await asyncio.gather(refund(1), refund(2), return_exceptions=True)\n"
        "final_answer([n, str(done), question])"
    )
    approvals = waiting(worker(">n = 1", step, **options).chat, question="Go.")
    paused = load_run(tmp_path / "runs.jsonl")
    waiting(worker(**options).chat.resolve, {approvals[0].id: True})
    worker(**options).chat.resolve({approvals[1].id: False})

    def told(record):
        events = (event for event in record.events if event.kind in ("tool", "approval"))
        return [getattr(event, "status", event.name) for event in events]

    last = load_run(tmp_path / "runs.jsonl")
    assert told(paused) == ["price", "waiting", "waiting"] and told(last) == ["refused", "refund"]
    assert paused.events[-1].error.startswith("ApprovalPending")
    assert last.events[0].resumes and last.events[0].conversation == "user-7"
    assert paused.events[-1].usage.calls == 2 and last.events[-1].usage.calls == 0
    details = [event.details for event in audited if event.kind in ("tool_call", "approval")]
    said = [one.get("status") or one["tool"] for one in details]
    assert said == ["price", "waiting", "waiting", "approved", "refund", "refused"]
    assert main(["replay", str(tmp_path / "runs.jsonl"), "--executor", executor.name]) == 0


def test_it_is_refused_wherever_nothing_could_keep_it(shop):
    lm = ScriptedLM([])
    uses = [
        lambda: CodeAct(tools=shop.tools, lm=lm)(question="?"),
        lambda: ReAct("question -> answer", shop.tools, lm=lm)(question="?"),
        lambda: CodeAct(tools=shop.tools, lm=lm).conversation(),
        lambda: Sandbox(tools=shop.tools),
        lambda: code_tool(Sandbox(tools=shop.tools)),
        lambda: PythonInterpreter(tools=shop.tools),
        lambda: shop.tools[-1](amount=1),
    ]
    for use in uses:
        with pytest.raises(ConfigError, match="conversation that has a store"):
            use()
    assert lm.calls == shop.ran == []


@on_sqlite
def test_your_own_steps_cannot_make_such_a_call(worker, shop):
    result = worker(tools=shop.tools).chat.sandbox.run("refund(1)")
    assert "conversation that has a store" in result.error.message and shop.ran == []


def test_react_asks_about_one_replys_calls_together_and_keeps_their_order(url, shop):
    def refund(amount):
        return "refund", json.dumps({"amount": amount})

    calls = [("price", '{"order": 1}'), refund(1), refund(2), ("email", '{"text": "a"}'), refund(3)]

    def chat():
        lm = LM("openai/gpt-4o", **server.options)
        agent = ReAct("question -> answer", shop.tools, lm=lm)
        return agent.conversation(id="a", store=Store(url))

    with ModelServer([calling(*calls), "Two are paid."]) as server:
        first, second = waiting(chat(), question="Go.")
        assert shop.ran == ["price 1"]
        approvals = waiting(chat().resolve, {first.id: True, second.id: "no"})
        prediction = chat().resolve(approve(approvals))
        results = [one["content"] for one in server.sent(1)["messages"] if one["role"] == "tool"]
    assert prediction.answer == "Two are paid." and len(prediction.history) == 6
    assert shop.ran == ["price 1", "refund 1", "email a", "refund 3"]
    assert results.pop(2).endswith("did not run: no")
    assert results == ["10", "receipt 1", "null", "receipt 3"]


@on_sqlite
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.long
def test_each_provider_takes_a_call_that_goes_on_without_its_signatures(
    worker, url, shop, provider
):
    def step(code):
        return Say("", [("python", {"code": code})])

    def react():
        agent = ReAct("question -> answer", shop.tools, lm=server.lm())
        return agent.conversation(id="react", store=Store(url))

    def codeact():
        return worker(tools=shop.tools, lm=server.lm(), native_calls=True).chat

    for chat, script in [
        (codeact, [step("1"), step("refund(1)"), step("2")]),
        (react, [Say("", [("refund", {"amount": 1})]), Say("", [("price", {"order": 1})])]),
    ]:
        with provider([*script, Say("Paid."), Say("Yes.")]) as server:
            approvals = waiting(chat(), question="Go.")
            assert chat().resolve(approve(approvals)).answer == "Paid."
            assert "receipt 1" in str(server.sent[-1])
            assert chat()(question="Sure?").answer == "Yes."
        assert server.refusals == []


def test_react_without_native_calls_hears_of_an_unknown_outcome(url, executor, shop):
    def chat(*replies):
        agent = ReAct("question -> answer", shop.tools, lm=(lm := ScriptedLM(replies)))
        return agent.conversation(id="a", store=Store(url)), lm

    approvals = waiting(chat('{"tool": "refund", "args": {"amount": 1}}')[0], question="Go.")
    code = f"""
    def refund(amount: int, note: str = "none"):
        die()
    agent = ReAct("question -> answer", [Tool(refund, approve="later")], lm=print)
    agent.conversation(id="a", store=Store(url, claim_timeout=1)).resolve({approve(approvals)})
    """
    assert start_process(url, executor, code).wait() == -signal.SIGKILL
    again, lm = chat("I will check.")
    assert again.resolve({}).answer == "I will check." and shop.ran == []
    assert "outcome is unknown" in lm.calls[0][-1]["content"]


def test_a_retry_repeats_the_id_of_a_call_that_failed(sandbox):
    ids = []

    def charge(amount):
        ids.append(current_call().id)
        if len(ids) == 1:
            raise TimeoutError

    box = sandbox(tools=[charge])
    for amount in (1, 2, 1, 1):
        box.run(f"charge({amount})")
    assert ids[2] == ids[0] and len(set(ids)) == 3
    with pytest.raises(ConfigError, match="inside a tool"):
        current_call()
