"""Files that an earlier release wrote. They are never made again."""

import shutil
from pathlib import Path

import pydantic
import pytest

from codeact import CodeAct, File, ReAct, Sandbox, Snapshot, Store, Tool
from codeact.conversations.store import schema
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.stores import approve, connected
from tests.support.values import Colour

STORED = Path(__file__).with_name("stored")
IN_SNAPSHOT = {
    "random.random(), str(decimal.Decimal(1) / 3)": (0.5442292252959519, "0.33333"),
    "rate = 10; scaled(1), p.far(), fib(10), add(), count()": (10, 31, 55, None, 1),
    "rows is alias is nested['rows'], nested['colour'] is Colour.RED": (True, True),
    "os.getcwd(), open('link').read(), helper.VALUE, f.closed": ("/tmp/sub", "x", 4, True),
    "Planet.HOME.mass, error.where, recent.room, wrapper.upper()": (5.9, 1, 2, "A"),
    "slotted.n(), kind(1), Ids.__name__, SETTINGS is mine.SETTINGS": (1, "int", "Ids", True),
    "grid[0, 1] = 9; frame.loc[0, 'a'] = 'z'; int(column[0]), names[0]": (9, "x"),
    "calls[0](), end == final_answer, open(parcel.label).read()": ("new", True, "to"),
}


class Parcel(pydantic.BaseModel):
    colour: Colour
    label: File


@pytest.mark.container
def test_snapshot_version_1(executor):
    def who(parcel: Parcel | None = None):
        return "new"

    with Sandbox(executor, tools=[who]) as box:
        assert list(box.restore(Snapshot.load(STORED / "snapshot-v1.bin"))) == ["lines"]
        assert {code: box.run(code).value for code in IN_SNAPSHOT} == IN_SNAPSHOT
        label = File(name="label.txt", data=b"to")
        assert box.run("parcel").value == Parcel(colour=next(iter(Colour)), label=label)


def test_conversation_version_1(executor):
    lm = ScriptedLM([python("final_answer([total, open(notes).read()])")])
    agent = CodeAct("notes: File, question -> answer", lm=lm, executor=executor)
    with agent.conversation(resume=STORED / "conversation-v1.bin") as chat:
        assert chat(question="Again?").answer == [6, "1 2 3"]
    said = [message["content"] for message in lm.calls[0]]
    assert "The total?" in said[1] and said[-2] == "It was 6."


IN_VERSION_2 = {
    "os.environ['MODE'], str(decimal.Decimal(1) / 3), calendar.firstweekday()": (
        "fast",
        "0.333",
        6,
    ),
    "logging.getLevelName(25), log.level, json.dumps(1), mimetypes.guess_type('a.rows')[0]": (
        "NOTICE",
        25,
        "<1>",
        "text/rows",
    ),
    "stock.RATE, stock.SIZES, stock.add('b'), missing is stock.MISSING, rule()": (
        3,
        {"batch": 10},
        ["a", "b"],
        True,
        3,
    ),
    "len(flags), nested['flags'] is flags, points[-1].x, node in node.near, loose.step()": (
        600_000,
        True,
        599,
        True,
        2,
    ),
    "str(numpy.array([1 / 3])), pandas.get_option('display.max_rows')": ("[0.33]", 4),
}


@pytest.mark.container
def test_snapshot_version_2(executor):
    with Sandbox(executor) as box:
        assert list(box.restore(Snapshot.load(STORED / "snapshot-v2.bin"))) == ["lines"]
        assert {code: box.run(code).value for code in IN_VERSION_2} == IN_VERSION_2


def test_conversation_version_2(executor):
    lm = ScriptedLM([python("final_answer([total, open(notes).read()])")])
    agent = CodeAct("notes: File, question -> answer", lm=lm, executor=executor)
    with agent.conversation(resume=STORED / "conversation-v2.bin") as chat:
        assert chat(question="Again?").answer == [6, "1 2 3"]
    said = [message["content"] for message in lm.calls[0]]
    assert "The total?" in said[1] and "What was done since is lost" in said[-1]


def check_history(history):
    answered, failed = history[:2]
    assert answered.inputs["notes"].data.split() == [b"1", b"2", b"3"]
    assert answered.prediction.answer == 6 and "total =" in answered.prediction.history[0].code
    assert failed.inputs["question"] == "This one fails." and "ModelError" in failed.error


def test_conversation_version_2_with_its_history():
    agent = CodeAct("notes: File, question -> answer")
    check_history(agent.conversation(resume=STORED / "conversation-v2-history.bin").history)


def copy_the_store(url, tmp_path):
    if url.startswith("sqlite"):
        shutil.copy(STORED / "store-v1.db", url.removeprefix("sqlite:///"))
        return
    Store(url).close()
    sample = shutil.copy(STORED / "store-v1.db", tmp_path)
    with connected(f"sqlite:///{sample}") as source, connected(url) as target:
        for table in (schema.conversations, *schema.OF_A_CONVERSATION):
            target.execute(table.insert(), source.execute(table.select()).mappings().all())


@pytest.mark.any_executor
def test_store_version_1(url, worker, tmp_path):
    def refund(amount: int, note: str = "none"):
        return f"receipt {amount}"

    copy_the_store(url, tmp_path)
    answered = worker(
        ">final_answer(total)", id="answered", signature="notes: File, question -> answer"
    )
    assert answered.store.ids() == ["answered", "cut off", "react", "waiting"]
    check_history(answered.chat.history)
    assert answered.chat(question="Again?").answer == 6

    tools = [Tool(pytest.fail, "price"), Tool(refund, approve="later")]
    chat = worker(id="waiting", tools=tools).chat
    assert list(map(str, chat.pending)) == ["refund(amount=30, note='none')"]
    assert chat.resolve(approve(chat.pending)).answer == ["receipt 30", 1]

    lm = ScriptedLM(["Paid."])
    chat = ReAct("question -> answer", tools, lm=lm).conversation(id="react", store=answered.store)
    assert chat.resolve(approve(chat.pending)).answer == "Paid."
    assert "receipt 1" in lm.calls[0][-1]["content"]

    cut_off = worker("Sorry.", id="cut off")
    cut_off.chat(question="Well?")
    assert "price(3) -> 30" in cut_off.last_told and "charge(5) (its outcome" in cut_off.last_told
