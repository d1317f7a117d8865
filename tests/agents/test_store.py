"""Conversations in SQLite and in PostgreSQL, on real guests. The model's words are scripted."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest

from codeact import (
    CodeAct,
    ConfigError,
    ConflictError,
    File,
    InputField,
    ModelError,
    OutputField,
    ReAct,
    Signature,
    SignatureError,
    Store,
    StoreError,
    TransferError,
    current_call,
)
from codeact.conversations.store import schema
from codeact.testing import ScriptedLM
from tests.support.executors import identify, kill
from tests.support.model_server import python
from tests.support.postgres import PASSWORD, Postgres
from tests.support.stores import Worker, block_sizes, connected, row_counts, start_process

pytestmark = pytest.mark.any_executor

STORED = Path(__file__).with_name("stored")
NOTES = File(name="notes.txt", data=b"1 2 3")
WITH_NOTES = "notes: File, question -> answer"
PLOT = b"\x89PNG\r\n\x1a\n" + bytes(5000)


def statuses(chat):
    return [call.status for call in chat.history]


def test_any_worker_serves_any_call_and_one_with_the_newest_state_keeps_its_guest(worker):
    first = worker(
        ">n = sum(map(int, open(notes).read().split())); open('mine', 'w').write('a')",
        ">final_answer(n)",
        ">n += 1; final_answer(n)",
        ">final_answer([n, open('mine').read()])",
        signature=WITH_NOTES,
    )
    second = worker(">n *= 10; open('mine', 'a').write('b'); final_answer(n)", signature=WITH_NOTES)
    assert first.chat(notes=NOTES, question="The total?").answer == 6
    guest = identify(first.chat.sandbox)
    assert first.chat(question="One more?").answer == 7
    assert identify(first.chat.sandbox) == guest

    assert second.chat(question="Times ten?").answer == 70
    assert "One more?" in str(second.lm.calls[0])
    assert first.chat(question="Now?").answer == [70, "ab"]
    assert identify(first.chat.sandbox) != guest
    assert "Times ten?" in str(first.lm.calls[-1])
    assert first.store.ids() == [first.chat.id] == ["user-7"]


def test_workers_that_call_at_once_lose_nothing(worker):
    count = ">n = globals().get('n', 0) + 1; final_answer(n)"
    workers = [worker(*[count] * 4, wait=60) for _ in range(3)]
    with ThreadPoolExecutor(6) as threads:
        answers = threads.map(lambda one: one.chat(question="Count.").answer, workers * 4)
        assert sorted(answers) == list(range(1, 13))
    assert [call.prediction.answer for call in workers[0].chat.history] == list(range(1, 13))


class Point(pydantic.BaseModel):
    x: int


class Drawing(Signature):
    question: str = InputField()
    start: Point = InputField()
    end: Point = OutputField()
    report: File = OutputField()


def test_the_history_has_inputs_answers_plots_and_files_from_another_process(url, executor, worker):
    step = (
        f"class Plot:\n    def _repr_png_(self): return {PLOT!r}\n"
        "display(Plot()); open('r.txt', 'w').write('r' * 9000)\n"
        "final_answer(end={'x': start.x + 1}, report='r.txt')"
    )
    code = f"""
    class Point(pydantic.BaseModel):
        x: int
    class Drawing(Signature):
        question: str = InputField()
        start: Point = InputField()
        end: Point = OutputField()
        report: File = OutputField()
    with worker({">" + step!r}, signature=Drawing).chat as chat:
        chat(question="Draw \\0 \\ud800.", start=Point(x=1))
    """
    assert start_process(url, executor, code).wait() == 0

    chat = worker(signature=Drawing).chat
    with pytest.raises(ModelError):
        chat(question="More.")
    drawn, failed = chat.history
    assert dict(drawn.inputs) == {"question": "Draw \0 \ud800.", "start": Point(x=1)}
    assert drawn.prediction.end == Point(x=2)
    assert drawn.prediction.report == File(name="r.txt", data=b"r" * 9000)
    assert [image.data for image in drawn.prediction.images] == [PLOT]
    assert drawn.prediction.history[0].code == step and drawn.prediction.usage.calls == 1
    assert (drawn.status, drawn.error) == ("answered", None) and drawn.time < failed.time
    assert (failed.status, failed.prediction) == ("failed", None)
    assert failed.error.startswith("ModelError: ") and dict(failed.inputs) == {"question": "More."}


def test_a_call_that_failed_keeps_its_inputs_and_what_ran(worker):
    with pytest.raises(ModelError):
        worker(">half = 21", signature=WITH_NOTES).chat(notes=NOTES, question="Half?")
    other = worker(">final_answer([half * 2, open(notes).read()])", signature=WITH_NOTES)
    assert other.chat(question="Whole?").answer == [42, "1 2 3"]
    assert "half = 21" in str(other.lm.calls[0])


def test_a_call_with_wrong_inputs_leaves_nothing(url, worker):
    with pytest.raises(SignatureError):
        worker().chat(wrong=1)
    assert not any(row_counts(url).values())


def test_an_answer_whose_state_is_lost_is_not_returned_or_stored(worker):
    def kill_the_guest(event):
        if event.kind == "observation" and "n = 2" in event.entry.code:
            kill(guest)

    one = worker(
        ">n = 1; final_answer(n)",
        ">n = 2; final_answer(n)",
        ">final_answer(n)",
        on_event=kill_the_guest,
    )
    one.chat(question="One.")
    guest = identify(one.chat.sandbox)
    with pytest.raises(TransferError, match="cannot be stored"):
        one.chat(question="Two.")
    assert statuses(one.chat) == ["answered", "failed"]
    assert one.chat(question="Which?").answer == 1
    assert "n = 2" not in str(one.lm.calls[-1]) and "was cut off" in one.last_told


def test_the_next_model_learns_what_a_dead_workers_call_had_done(url, executor, worker, tmp_path):
    code = f"""
    def send(to):
        return f"sent to {{to}}"
    def charge(amount):
        open({str(tmp_path / "key")!r}, "w").write(current_call().id)
        die()
    one = worker(">send('ann')", ">charge(5)", tools=[send, charge], signature={WITH_NOTES!r})
    question = "Please. " * 99 + "Bill Ann. " + "Now. " * 99
    one.chat(notes=File(name="notes.txt", data=b"1 2 3"), question=question)
    """
    assert start_process(url, executor, code).wait() == -signal.SIGKILL

    def charge(amount):
        return current_call().id

    step = ">final_answer([open(notes).read(), charge(6), charge(5), charge(5)])"
    one = worker(step, "Fine.", tools=[charge], signature=WITH_NOTES)
    assert set(one.chat.save(tmp_path / "out.bin")) == {"notes", "question"}
    notes, *keys = one.chat(question="Well?").answer
    assert notes == "1 2 3"
    assert [key == (tmp_path / "key").read_text() for key in keys] == [False, True, False]
    for fact in ("Bill Ann.", "send('ann') -> 'sent to ann'", "charge(5) (its outcome is unknown)"):
        assert fact in one.last_told
    assert statuses(one.chat) == ["failed", "answered"] and "cut off" in one.chat.history[0].error
    assert list(one.chat.history[1].inputs) == ["question"]
    one.chat(question="And now?")
    assert "cut off" not in one.last_told and row_counts(url)["codeact_journal"] == 0


def test_a_living_worker_keeps_its_claim_for_longer_than_its_timeout(worker):
    def intrude():
        time.sleep(1.5)
        assert statuses(other.chat) == ["running"]
        with pytest.raises(ConflictError, match="under way"):
            other.chat(question="Me too.")
        return "held"

    other = worker("Never.", wait=0.2)
    one = worker(">final_answer(intrude())", tools=[intrude], claim_timeout=1)
    assert one.chat(question="Go.").answer == "held"
    assert other.lm.calls == []


@pytest.mark.long
def test_unchanged_data_is_stored_once_in_each_conversation_and_never_held_whole(url, worker):
    make = ">import random; data = random.Random(1).randbytes(24 << 20); final_answer(1)"
    first = worker(make)
    second = worker(">final_answer(len(data))", ">del data; final_answer(0)")
    tracemalloc.start()
    try:
        first.chat(question="Make.")
        before = block_sizes(url)
        assert second.chat(question="Size?").answer == 24 << 20
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    added = {key: size for key, size in block_sizes(url).items() if key not in before}
    assert sum(before.values()) > 24 << 20 and sum(added.values()) < 300_000

    worker(make, id="other").chat(question="Make.")
    assert sum(block_sizes(url).values()) > 48 << 20
    second.chat(question="Drop it.")
    assert sum(block_sizes(url).values()) < 25 << 20


def test_delete_leaves_nothing_and_an_open_conversation_begins_anew(url, worker, tmp_path):
    secret = "confidential" * 500
    one = worker(">kept = question; final_answer(kept)", ">final_answer('kept' in dir())")
    one.chat(question=secret)

    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.glob("chats.db*"))

    assert b"confidential" in on_disk() or not url.startswith("sqlite")
    one.store.delete("user-7")
    one.store.delete("never there")
    assert not any(row_counts(url).values()) and b"confidential" not in on_disk()
    assert one.store.ids() == one.chat.history == []
    assert one.chat(question="Hello?").answer is False
    assert "confidential" not in str(one.lm.calls[-1])


def test_delete_stops_a_call_that_is_under_way(url, worker):
    sent = []
    tools = {"wipe": lambda: one.store.delete("user-7"), "send": lambda: sent.append(1)}
    one = worker(">wipe(); send()", tools=tools)
    with pytest.raises(ConflictError, match="deleted"):
        one.chat(question="Go.")
    assert sent == [] and not any(row_counts(url).values())


def test_a_file_of_the_last_release_moves_in_and_out_again(executor, worker, tmp_path):
    worker(signature=WITH_NOTES, resume=STORED / "conversation-v1.bin")
    other = worker(">final_answer([total, open(notes).read() * 999])", signature=WITH_NOTES)
    assert other.chat(question="Again?").answer == [6, "1 2 3" * 999]
    assert "The total?" in other.lm.calls[0][1]["content"]
    with pytest.raises(ConflictError, match="already"):
        worker(signature=WITH_NOTES, resume=STORED / "conversation-v1.bin")

    assert other.chat.save(tmp_path / "out.bin") == {}
    copy = worker(
        ">final_answer(total)", signature=WITH_NOTES, id="copy", resume=tmp_path / "out.bin"
    )
    assert copy.chat(question="Once more?").answer == 6
    assert [call.prediction.answer for call in copy.chat.history] == [[6, "1 2 3" * 999], 6]


def test_changes_in_its_sandbox_are_stored_or_their_loss_is_raised(worker):
    first = worker(">final_answer(open('a').read())", "Fine.")
    first.chat.sandbox.put("a", b"1")
    assert first.chat(question="?").answer == "1"

    second = worker()
    assert second.chat.sandbox.get("a") == b"1"
    second.chat.sandbox.put("a", b"2")
    second.chat.close()
    assert first.chat.sandbox.get("a") == b"2"

    third = worker()
    first.chat.sandbox.put("a", b"lost")
    third.chat.sandbox.put("a", b"3")
    assert third.chat.save() == {}
    with pytest.raises(ConflictError, match=r"chat\.sandbox"):
        first.chat(question="?")
    assert first.chat(question="?").answer == "Fine." and first.chat.sandbox.get("a") == b"3"


def test_a_cleaned_cache_costs_nothing(worker):
    one = worker(">n = 1; final_answer(n)", ">final_answer(n)")
    one.chat(question="Set.")
    kill(identify(one.chat.sandbox))
    for block in one.chat.sandbox._core.work.snapshot.spool.blocks:
        os.unlink(block.path)
    assert one.chat(question="Get.").answer == 1


def test_a_cancelled_call_is_stored_before_its_conversation_closes(worker):
    async def cancel_in_a_step():
        async def begun():
            has_begun.set()

        has_begun = asyncio.Event()
        step = ">n = 5\nawait begun()\nimport time\nfor _ in range(600): time.sleep(0.1)"
        async with worker(step, tools=[begun]).chat as chat:
            call = asyncio.create_task(chat.acall(question="Slowly."))
            await has_begun.wait()
            await asyncio.sleep(0.2)
            call.cancel()
            await asyncio.wait([call])

    asyncio.run(cancel_in_a_step())
    other = worker(">final_answer(n)", wait=0.1)
    assert [call.error for call in other.chat.history] == ["CancelledError"]
    assert other.chat(question="So?").answer == 5
    assert "begun() -> None" in str(other.lm.calls[0])


def talk(store, id, *replies):
    agent = ReAct("question -> answer", [], lm=ScriptedLM(replies))
    return agent.conversation(id=id, store=store)


def test_a_store_serves_the_forks_of_the_process_that_made_it(url):
    def call(id):
        talk(store, id, "Hello.")(question="Hi?")

    with Store(url) as store:
        call("parent")
        forks = [
            multiprocessing.get_context("fork").Process(target=call, args=[id]) for id in "abc"
        ]
        for fork in forks:
            fork.start()
        call("parent")
        for fork in forks:
            fork.join(30)
        assert [fork.exitcode for fork in forks] == [0, 0, 0]
        assert store.ids() == ["a", "b", "c", "parent"]


def test_workers_that_start_together_make_the_tables_once(url):
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        with Store(url) as store:
            return store.ids()

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(start, range(6))) == [[]] * 6


def test_ids_are_only_text(url):
    ids = ["'; DROP TABLE codeact_calls; --", "Ann", "ann", "ann ", "%", "é☃/../x"]
    with Store(url) as store:
        for id in ids:
            talk(store, id, f"I am {id!r}")(question="Who?")
        store.delete("%")
        assert store.ids() == sorted(set(ids) - {"%"})
        assert [len(talk(store, id).history) for id in store.ids()] == [1] * 5
        assert len(talk(store, None).id) == 16
        for wrong in (7, "", "a\nb", "a\0", "x" * 201):
            with pytest.raises(ConfigError, match="id is a str"):
                talk(store, wrong)


@pytest.mark.parametrize(
    ("table", "change"),
    [("heads", {"json": "{"}), ("blocks", {"data": b"other"}), ("calls", {"json": "[]"})],
)
def test_damage_is_named_and_delete_ends_it(url, table, change):
    with Store(url) as store:
        talk(store, "a", "One.")(question="?")
        with connected(url) as connection:
            connection.execute(getattr(schema, table).update().values(change))
        with pytest.raises(StoreError, match=r"damaged.*store\.delete"):
            talk(store, "a", "Two.")(question="?")
        store.delete("a")
        assert talk(store, "a", "Three.")(question="?").answer == "Three."


def test_another_kind_of_agent_and_a_later_version_are_refused(url):
    with Store(url) as store:
        talk(store, "a", "One.")(question="?")
        with pytest.raises(ConfigError, match="ReAct agent's"):
            CodeAct().conversation(id="a", store=store)
    with connected(url) as connection:
        connection.execute(schema.version.update().values(version=schema.VERSION + 1))
    with pytest.raises(StoreError, match="Upgrade codeact"):
        Store(url)


def test_a_database_that_goes_away_stops_the_call_and_one_that_is_back_serves(executor, postgres):
    sent = []
    with Postgres() as server:
        url = server.new_database()
        tools = {"outage": server.stop, "send": lambda: sent.append(1)}
        one = Worker(url, executor, ">outage(); send()", "Back.", tools=tools, claim_timeout=1)
        with pytest.raises(StoreError, match="database is up") as caught:
            one.chat(question="Go.")
        assert sent == [] and PASSWORD not in f"{caught.value} {one.store} {one.chat}"
        server.start()
        assert one.chat(question="Well?").answer == "Back."
        assert "outage() (its outcome is unknown)" in one.last_told
        one.close()


@pytest.mark.parametrize(
    ("address", "error", "says"),
    [
        ("chats.db", ConfigError, "sqlite:///chats.db"),
        (Path("chats.db"), ConfigError, "takes a URL"),
        (None, ConfigError, "takes a URL"),
        ("sqlite://", ConfigError, "needs a file"),
        ("sqlite://chats.db", ConfigError, "needs a file"),
        ("sqlite:///:memory:", ConfigError, "needs a file"),
        ("mysql://u:hunter2@127.0.0.1/d", ConfigError, "cannot use 'mysql'"),
        ("postgresql://u:hunter2@127.0.0.1:port/d", ConfigError, "takes a URL"),
        ("postgres://u@/d?host=/nowhere&password=hunter2", StoreError, "Check the address"),
        ("sqlite:///notes.txt", StoreError, "not a database"),
        ("sqlite:///notes.txt/chats.db", StoreError, "Cannot make"),
    ],
)
def test_a_wrong_address_is_explained(address, error, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(error, match=says) as caught:
        Store(address)
    assert "hunter2" not in str(caught.value)
    assert Path("notes.txt").read_text() == "Not a database. " * 100


def test_mistakes_in_opening_are_explained():
    with pytest.raises(ConfigError, match="Add store="):
        CodeAct().conversation(id="a")
    with pytest.raises(ConfigError, match="must be a Store"):
        CodeAct().conversation(id="a", store="sqlite:///chats.db")
    with pytest.raises(ConfigError, match="give a path"):
        CodeAct().conversation().save()
    without = "import sys; sys.modules['sqlalchemy'] = None\nfrom codeact import *\nStore('a')"
    said = subprocess.run([sys.executable, "-c", without], capture_output=True, text=True).stderr
    assert "ConfigError: A Store needs sqlalchemy. Install codeact-harness's store extra." in said


def test_a_delete_does_not_wait_for_a_long_reader_of_sqlite(tmp_path, caplog):
    with Store(f"sqlite:///{tmp_path}/chats.db") as store:
        talk(store, "a", "One.")(question="?")
        with contextlib.closing(sqlite3.connect(tmp_path / "chats.db")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM codeact_calls").fetchall()
            store.delete("a")
        assert store.ids() == [] and "its log has deleted data" in caplog.text


def test_only_its_owner_can_read_a_sqlite_file(tmp_path):
    with Store(f"sqlite:///{tmp_path}/new folder/chats.db") as store:
        talk(store, "a", "One.")(question="?")
        modes = [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*/chats.db*")]
    assert modes == [0o600] * 3


# Without a store.


def test_the_history_outlasts_the_models_context_and_is_saved(executor, tmp_path, monkeypatch):
    monkeypatch.setattr("codeact.runtime.effects._MAX_EARLIER", 10)
    lm = ScriptedLM([python("final_answer(question * 999)"), "Two.", "Three."])
    (tmp_path / "notes.txt").write_text("first")
    with CodeAct(WITH_NOTES, lm=lm, executor=executor).conversation() as chat:
        chat(notes=File(tmp_path / "notes.txt"), question="Abc?")
        (tmp_path / "notes.txt").write_text("changed since")
        chat(question="Second?")
        chat(question="Third?")
        chat.save(tmp_path / "chat.bin")
    assert "question * 999" not in str(lm.calls[-1])
    resumed = CodeAct(WITH_NOTES).conversation(resume=tmp_path / "chat.bin")
    for history in (chat.history, resumed.history):
        assert [call.prediction.answer for call in history] == ["Abc?" * 999, "Two.", "Three."]
        assert history[0].inputs["notes"].data == b"first"


def test_the_oldest_large_values_give_way(tmp_path, monkeypatch):
    monkeypatch.setattr("codeact.conversations.values.LocalBlocks.ROOM", 25_000)
    chat = ReAct("question -> answer", [], lm=lambda messages: "Yes.").conversation()
    for letter in "abc":
        chat(question=letter * 10_000)
    oldest, *kept = (call.inputs["question"] for call in chat.history)
    assert kept == ["b" * 10_000, "c" * 10_000] and repr(oldest).startswith("'aaa")
    assert len(repr(oldest)) < 1000


def test_a_save_does_not_replace_what_another_worker_has_saved(tmp_path):
    path = tmp_path / "chat.bin"
    agent = ReAct("question -> answer", [], lm=lambda messages: "Yes.")
    agent.conversation().save(path)
    first, second = agent.conversation(resume=path), agent.conversation(resume=path)
    for _ in range(2):
        first(question="First?")
        first.save(path)
    second(question="Second?")
    with pytest.raises(ConflictError, match="has changed"):
        second.save(path)
    second.save(tmp_path / "other.bin")
    assert len(agent.conversation(resume=path).history) == 2
    assert sorted(os.listdir(tmp_path)) == ["chat.bin", "other.bin"]


@pytest.mark.parametrize("kind", [CodeAct, ReAct])
def test_prose_answers_when_the_other_outputs_are_optional(executor, kind):
    class Reply(Signature):
        question: str = InputField()
        sources: list[str] = OutputField(default=[])
        answer: str = OutputField()
        count: int | None = OutputField()

    options = {"executor": executor} if kind is CodeAct else {}
    with kind(Reply, [], lm=ScriptedLM(["Hello."]), **options).conversation() as chat:
        prediction = chat(question="Hi?")
    assert (prediction.answer, prediction.sources, prediction.count) == ("Hello.", [], None)
