"""What workers that share a store cannot do to each other, or to an approval.

Each test runs twice: as the product is, and with one protection taken away.
"""

import contextlib
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from codeact import ConflictError, StoreError, Tool
from codeact.conversations.journal.entry import Entry
from codeact.conversations.store import schema
from codeact.conversations.store.claim import Claim
from codeact.conversations.store.rows import Reader, Rows, Writer
from codeact.conversations.store.store import rows_of
from codeact_harness.tools import Call, toolbox
from tests.support.stores import approve, block_sizes, connected, start_process, waiting

pytestmark = [
    pytest.mark.any_executor,
    pytest.mark.parametrize("is_protected", [True, False], ids=["held", "control"]),
]


def without_the_fence(monkeypatch):
    @contextlib.contextmanager
    def writing(rows, token):
        with rows.database.writing() as connection:
            yield Writer(connection, rows.id)

    monkeypatch.setattr(Rows, "writing", writing)


def test_a_worker_that_lost_its_claim_cannot_write(worker, monkeypatch, is_protected):
    async def never_renew(claim):
        pass

    def be_overtaken():
        other.chat(question="Take over.")

    monkeypatch.setattr(Claim, "_keep", never_renew)
    if not is_protected:
        without_the_fence(monkeypatch)
    sent = []
    other = worker(">by = 'other'; final_answer(1)", wait=30)
    tools = {"stall": be_overtaken, "send": lambda: sent.append(1)}
    late = worker(">by = 'late'; stall(); send(); final_answer(1)", tools=tools, claim_timeout=1)
    with pytest.raises(ConflictError, match="lost its claim") if is_protected else unchecked():
        late.chat(question="Go.")
    stored = worker(">final_answer(by)").chat(question="Whose?").answer
    assert (stored, sent) == (("other", []) if is_protected else ("late", [1]))


def unchecked():
    return contextlib.nullcontext()


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_worker_that_freezes_in_a_transaction_holds_nobody_up(worker, is_protected):
    frozen = rows_of(worker(claim_timeout=0.5 if is_protected else 60).store, "user-7")
    other = worker("Served.", wait=30)
    assert frozen.try_to_claim("token")
    with ThreadPoolExecutor() as threads, contextlib.suppress(StoreError):
        with frozen.writing("token"):
            call = threads.submit(other.chat, question="Hello?")
            with contextlib.suppress(TimeoutError):
                call.result(timeout=30 if is_protected else 1)
            was_served = call.done()
        frozen.release("token")
    assert was_served == is_protected


def test_two_workers_that_resolve_at_once_make_the_call_once(worker, monkeypatch, is_protected):
    paid = []
    tools = [Tool(lambda: paid.append(1), "pay", approve="later")]
    approvals = waiting(worker(">pay(); final_answer(1)", tools=tools).chat, question="Go.")
    both_have_read = threading.Barrier(2)

    def wait_for_the_other(event):
        if event.kind == "start":
            with contextlib.suppress(threading.BrokenBarrierError):
                both_have_read.wait(0.5 if is_protected else 30)

    def resolve(one):
        with contextlib.suppress(ConflictError, StoreError):
            return one.chat.resolve(approve(approvals)).answer
        return None

    if not is_protected:
        without_the_fence(monkeypatch)
        monkeypatch.setattr(Rows, "try_to_claim", lambda rows, token: True)
    workers = [worker("1", tools=tools, on_event=wait_for_the_other, wait=30) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(resolve, workers))
    assert len(paid) == (1 if is_protected else 2)
    assert answers.count(1) == 1 or not is_protected


def test_a_call_whose_worker_died_is_not_made_again(
    url, executor, worker, monkeypatch, is_protected
):
    paid = []
    tools = [Tool(lambda: paid.append(1), "pay", approve="later")]
    decisions = approve(waiting(worker(">pay()", tools=tools).chat, question="Go."))
    code = f"worker(tools=[Tool(die, 'pay', approve='later')]).chat.resolve({decisions})"
    assert start_process(url, executor, code).wait() == -signal.SIGKILL
    if not is_protected:
        monkeypatch.setattr(Entry, "is_due", True)
    worker("Done.", tools=tools).chat.resolve(decisions)
    assert paid == ([] if is_protected else [1])


def test_an_approved_call_has_the_arguments_that_were_shown(worker, monkeypatch, is_protected):
    numbers = itertools.count()

    class Payment(pydantic.BaseModel):
        to: str
        number: int = pydantic.Field(default_factory=lambda: next(numbers))

    def shop(default_fee):
        def pay(payment: Payment, fee: int = default_fee):
            paid.append((payment, fee))

        return [Tool(pay, approve="later")]

    paid = []
    (shown,) = waiting(worker(">pay({'to': 'ann'})", tools=shop(1)).chat, question="Go.")
    if not is_protected:
        monkeypatch.setattr(
            toolbox, "bind_as_shown", lambda tool, *given: tool._bind(*given[:2], decoded=True)
        )
    worker("Done.", tools=shop(99)).chat.resolve({shown.id: True})
    assert (paid == [(shown.arguments["payment"], 1)]) == is_protected and len(paid) == 1


def test_a_step_cannot_spend_an_approval_on_another_call(worker, monkeypatch, is_protected):
    if not is_protected:
        monkeypatch.setattr(Call, "fingerprint", "the same for all")
    paid = []
    tools = [Tool(lambda to: paid.append(to), "pay", approve="later")]
    step = ">import os; to = os.urandom(4).hex(); pay(to); final_answer(f'I paid {to}')"
    (shown,) = waiting(worker(step, tools=tools).chat, question="Go.")
    answer = worker("Told.", tools=tools).chat.resolve({shown.id: True}).answer
    assert paid == [shown.arguments["to"]] and (answer == "Told.") == is_protected


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_expired_call_is_refused(worker, is_protected):
    paid = []
    timeout = 1 if is_protected else 60
    tools = [Tool(lambda: paid.append(1), "pay", approve="later", approve_timeout=timeout)]
    asked = []
    one = worker(">pay()", "Done.", tools=tools, on_event=asked.append)
    waiting(one.chat, question="Go.")
    time.sleep(1)
    one.chat.resolve({event.id: True for event in asked if event.kind == "approval"})
    assert paid == ([] if is_protected else [1])


def test_a_conversation_cannot_name_anothers_data(url, worker, monkeypatch, is_protected):
    worker("Noted.", id="ann").chat(question="ann's secret " * 500)
    mallory = worker("Noted.", id="mallory").chat
    mallory(question="something else " * 500)
    digests = {id: digest for id, shelf, digest in block_sizes(url) if shelf == "history"}
    with connected(url) as connection:
        calls = schema.calls
        theirs = connection.scalar(
            calls.select().with_only_columns(calls.c.json).filter_by(conversation="ann")
        )
        assert digests["ann"] in theirs
        connection.execute(calls.update().filter_by(conversation="mallory").values(json=theirs))
    if not is_protected:
        block = Reader.block
        monkeypatch.setattr(
            Reader, "block", lambda one, *key: block(Reader(one.connection, "ann"), *key)
        )
    with pytest.raises(StoreError) if is_protected else unchecked():
        assert mallory.history[0].inputs["question"].startswith("ann's secret")
