"""A chat's variables match its messages, or the loss is stated before the next code runs."""

import os
import random
import re
import threading

import pytest

from codeact import CodeAct, NoAnswerError, Policy, SandboxClosedError
from tests.support.executors import identify, kill
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = [pytest.mark.any_linux, pytest.mark.container]

LOSS = re.compile("The sandbox was replaced|All variables, imports and functions are gone")
# A snapshot of it lasts until the file `go` exists.
SLOW = """
import os, time
class Slow:
    def __reduce__(self):
        open("saving", "w").close()
        while not os.path.exists("go"): time.sleep(0.01)
        return int, ()
slow = Slow()
"""


class Model:
    """It runs each question as code. `seen` has what it was told since its last reply."""

    def __init__(self):
        self.code, self.seen = "", []

    def __call__(self, messages):
        self.seen.append(messages[-1]["content"])
        return python(self.code)

    def ask(self, chat, code, **inputs):
        self.code, self.seen = code, []
        return chat(question="?", **inputs)


def kill_guest(chat):
    kill(identify(chat.sandbox))
    assert eventually(lambda: chat.sandbox.status != "running")


def test_a_kill_during_a_snapshot_is_told_to_the_caller_and_to_the_model(executor, tmp_path):
    agent = CodeAct("question, rate -> answer", lm=(model := Model()), executor=executor)
    with agent.conversation() as chat:
        model.ask(chat, "n = 1; final_answer(n)", rate=1)
        chat.save(path := tmp_path / "chat")
        model.ask(chat, f"{SLOW}n = 2; final_answer(n)", rate=2)
        assert chat.sandbox.exec("until [ -e saving ]; do sleep 0.01; done").status == "ok"
        kill_guest(chat)
        assert list(chat.save(path)) == ["the latest state"]
        assert model.ask(chat, "final_answer([n, rate])").answer == [1, 2]
        assert "end of step 1" in model.seen[0]
        assert chat.save(tmp_path / "later") == {}
    with agent.conversation(resume=path) as chat:
        assert model.ask(chat, "final_answer([n, rate])").answer == [1, 2]
        assert "end of step 1" in model.seen[0]


def test_code_that_was_written_before_a_loss_is_not_run(executor):
    def lm(messages):
        if len(messages) == 6:
            chat.sandbox.run("n = 10")
            kill_guest(chat)
        return python("n += 1; final_answer(n)" if len(messages) > 2 else "n = 1; final_answer(n)")

    with CodeAct(lm=lm, executor=executor).conversation() as chat:
        chat(question="?")
        chat.sandbox.snapshot()
        prediction = chat(question="?")
    first = prediction.history[0]
    assert not first.result.ran and LOSS.search(first.observation) and prediction.answer == 2


def test_a_follow_up_does_not_wait_for_a_large_snapshot(executor):
    saves = []
    model = Model()
    large = "rows = [{'n': n} for n in range(150_000)]"
    with CodeAct(lm=model, executor=executor, audit=saves.append).conversation() as chat:
        # The snapshot would come to `slow` only after the rows, and then would never end.
        model.ask(chat, f"{large}\n{SLOW}final_answer(1)")
        model.ask(chat, "del slow; final_answer(len(rows))")
        kinds = [event.kind for event in saves]
        assert kinds[:2] == ["step", "step"]
        assert eventually(lambda: saves[-1].kind == "snapshot")
        kill_guest(chat)
        assert model.ask(chat, "final_answer(len(rows))").answer == 150_000


def test_unchanged_data_is_not_stored_twice(executor):
    def files_after(code):
        model.ask(chat, f"{code}; final_answer(1)")
        blocks = chat.sandbox.snapshot()._data.spool.blocks
        return {block.path: block for block in blocks}

    with CodeAct(lm=(model := Model()), executor=executor).conversation() as chat:
        first = files_after("import os; early = 'a'; data = [os.urandom(8 << 20), 'x']")
        second = files_after("early *= 999; data[1] = 'longer'; os.mkdir('new')")
        written = sum(len(open(path, "rb").read()) for path in second.keys() - first.keys())  # noqa: SIM115
        assert len(first) > 8 and written < 100_000


def test_the_state_is_not_kept_among_the_temporary_files(executor, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with CodeAct(lm=(model := Model()), executor=executor).conversation(max_idle=0.1) as chat:
        model.ask(chat, "n = 1; final_answer(n)")
        assert eventually(lambda: chat.sandbox.status == "parked")
        assert eventually(lambda: not [path for path in tmp_path.rglob("*") if path.is_file()])
        assert model.ask(chat, "final_answer(n)").answer == 1


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))]
)
@pytest.mark.long
def test_any_mix_of_calls_idling_kills_saves_and_resumes(executor, tmp_path, seed):
    chance = random.Random(seed)
    agent = CodeAct(lm=(model := Model()), executor=executor, policy=Policy(checkpoints=False))
    chat = agent.conversation(max_idle=0.25)
    path = tmp_path / "chat"
    believed = []  # What the messages say that `done` holds.
    in_file = None
    may_have_lost = False

    def kill_soon():
        try:
            kill(identify(chat.sandbox))
        except Exception:  # It has just been parked, or has just been killed.
            return

    for number in range(30):
        action = chance.choice(["call", "call", "call", "idle", "kill", "race", "save", "resume"])
        if action in ("call", "race"):
            racer = threading.Timer(chance.random() / 50, kill_soon if action == "race" else int)
            racer.start()
            code = f"done = [*globals().get('done', []), {number}]; final_answer(done)"
            answer = model.ask(chat, code).answer
            racer.join()
            may_have_lost |= action == "race"
            if answer != [*believed, number]:
                assert may_have_lost and LOSS.search(" ".join(model.seen)), (number, model.seen)
            believed = answer
        elif action == "idle":
            assert eventually(lambda chat=chat: chat.sandbox.status != "running")
        elif action == "kill":
            kill_soon()
            may_have_lost = True
        elif action == "save":
            missing = chat.save(path)
            in_file = believed, bool(missing)
        elif in_file:
            chat.close()
            chat = agent.conversation(resume=path, max_idle=0.25)
            believed, may_have_lost = in_file
    chat.close()


def test_a_closed_sandbox_does_not_overwrite_a_saved_chat(executor, tmp_path):
    agent = CodeAct(lm=(model := Model()), executor=executor)
    with agent.conversation() as chat:
        model.ask(chat, "n = 1; final_answer(n)")
        chat.save(path := tmp_path / "chat")
        saved = path.read_bytes()
        chat.sandbox.close()
        with pytest.raises(SandboxClosedError):
            chat.save(path)
    assert path.read_bytes() == saved


def test_the_callers_own_changes_outlive_a_crash_in_the_next_call(executor):
    def lm(messages):
        if len(messages) == 2:
            kill_guest(chat)
        return python("final_answer([mine, open('upload').read()])")

    with CodeAct(lm=lm, executor=executor).conversation() as chat:
        chat.sandbox.put("upload", b"data")
        chat.sandbox.run("mine = 1")
        assert chat(question="?").answer == [1, "data"]


def test_an_answer_is_never_an_older_version_of_its_file(executor):
    replies = [
        python("open('out', 'w').write('old'); final_answer('out')"),
        python("open('out', 'w').write('new')"),
    ]

    def lm(_):
        if replies:
            return replies.pop(0)
        if chat.sandbox.status == "running":
            kill_guest(chat)
        return '{"report": "/tmp/out"}'

    agent = CodeAct("question -> report: File", lm=lm, executor=executor, max_iters=1)
    with agent.conversation() as chat:
        chat(question="?")
        chat.sandbox.snapshot()
        with pytest.raises(NoAnswerError):
            chat(question="?")


def test_inputs_that_are_given_after_the_cache_was_deleted_are_kept(executor):
    agent = CodeAct("question, rate -> answer", lm=(model := Model()), executor=executor)
    with agent.conversation(max_idle=0.1) as chat:
        model.ask(chat, "final_answer(rate)", rate=1)
        assert eventually(lambda: chat.sandbox.status == "parked")
        for block in chat.sandbox._core.work.snapshot.spool.blocks:
            os.unlink(block.path)
        assert model.ask(chat, "final_answer(rate)", rate=2).answer == 2
        assert model.ask(chat, "final_answer(rate)").answer == 2


def test_a_loss_is_not_followed_by_word_that_all_is_well(executor):
    agent = CodeAct(lm=(model := Model()), executor=executor)
    with agent.conversation() as chat:
        model.ask(chat, "final_answer(1)")
        chat.sandbox.snapshot()
        chat.sandbox.run("n = 1")
        kill_guest(chat)
        model.ask(chat, "final_answer(1)")
    assert LOSS.search(model.seen[0]) and "restarted" not in model.seen[0]
