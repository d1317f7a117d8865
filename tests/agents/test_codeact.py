"""The agent, with scripted words and a real guest."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from codeact import CodeAct, NoAnswerError, Policy
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.web import FETCH

pytestmark = pytest.mark.any_executor


def told(lm, call):
    return lm.calls[call][-1]["content"]


def test_a_typed_run(executor):
    def rate(currency: str) -> float:
        """Dollars per unit."""
        return 2.0

    lm = ScriptedLM(
        [
            "Sum it.\n"
            + python("total = sum(map(int, csv_text.split())) * rate('EUR')\nprint(total)"),
            python("final_answer(total=total, notes=['ok'])"),
        ]
    )
    signature = "csv_text, question -> total: float, notes: list[str]"
    prediction = CodeAct(signature, [rate], lm=lm, executor=executor)(csv_text="1 2", question="?")

    assert (prediction.total, prediction["notes"]) == (6.0, ["ok"])
    assert (prediction.stop_reason, prediction.usage.calls) == ("final_answer", 2)
    first = prediction.history[0]
    assert (first.step, first.thought, first.observation) == (1, "Sum it.", "6.0")
    assert first.result.stdout == "6.0\n"
    assert list(prediction.trajectory)[2:4] == ["observation_0", "thought_1"]
    assert told(lm, 1) == "Observation:\n6.0"


def test_the_prompt_states_what_is_really_there(executor):
    class Order(pydantic.BaseModel):
        qty: int

    def ship(order: Order, fast: bool = False) -> str:
        """Send it off."""

    lm = ScriptedLM([python("import sys; final_answer((sys.version.split()[0], len(question)))")])
    agent = CodeAct(tools=[ship], lm=lm, executor=executor, policy=Policy(timeout=7, memory="1g"))
    version, length = agent(question="q" * 1_000_000).answer
    system, task = (message["content"] for message in lm.calls[0])
    for fact in (
        f"Python {version}",
        "7 s",
        "1 GiB",
        "fast: bool = False) -> str",
        "Send it",
        "class Order:  # x.qty\n    qty: int",
    ):
        assert fact in system
    assert length == 1_000_000 and len(task) < 3000 and "length 1000000" in task


def test_a_wrong_answer_goes_back_with_the_reason(executor):
    lm = ScriptedLM([python("final_answer('many')"), python("final_answer(3)")])
    assert CodeAct("-> count: int", lm=lm, executor=executor)().count == 3
    assert "count: Input should be a valid integer" in told(lm, 1)


def test_replies_without_code_are_corrected_a_bounded_number_of_times(executor):
    lm = ScriptedLM(["It is 9.", None])
    with pytest.raises(NoAnswerError, match="none of its steps succeeded") as raised:
        CodeAct(lm=lm, executor=executor, max_iters=2)(question="?")
    assert "no Python block" in told(lm, 1) and len(lm.calls) == 2
    assert [entry.result for entry in raised.value.history] == [None, None]


def test_no_answer_is_invented(executor):
    lm = ScriptedLM([python("print(1)"), "I do not know."])
    with pytest.raises(NoAnswerError, match="max_iters") as raised:
        CodeAct("-> n: int", lm=lm, executor=executor, max_iters=1)()
    assert raised.value.history[0].observation == "1"


@pytest.mark.parametrize(
    ("reply", "notice"),
    [
        (f"{python('print(6 * 7)')}\nOutput: 41\n{python('final_answer(41)')}", "first block"),
        (python("print(6 * 7)  # 41\nfinal_answer(41)"), "final_answer was ignored"),
        (f"```bash\nls\n```\n{python('print(6 * 7)')}", "subprocess.run"),
    ],
)
def test_the_model_is_told_what_did_not_count(executor, reply, notice):
    lm = ScriptedLM([reply, python("print(6 * 7)  # 42\nfinal_answer(42)")])
    assert CodeAct("-> n: int", lm=lm, executor=executor)().n == 42
    assert told(lm, 1).startswith("Observation:\n42\n") and notice in told(lm, 1)
    assert "Output: 41" not in str(lm.calls[1])


def test_inputs_are_set_once_and_again_after_a_loss(executor):
    steps = ["xs.append(2)", "xs", "import os; os._exit(1)", "final_answer(xs)"]
    lm = ScriptedLM(map(python, steps))
    prediction = CodeAct(
        "xs -> answer", lm=lm, executor=executor, policy=Policy(checkpoints=False)
    )(xs=[1])
    assert (prediction.history[1].result.value, prediction.answer) == ([1, 2], [1])
    assert "are gone" in told(lm, 3) and "set again" in told(lm, 3)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("isolation", "survives"), [("run", True), ("step", False)])
def test_isolation(executor, isolation, survives, asynchronous):
    steps = [
        "x = open('f', 'w')",
        "import os; final_answer(['x' in dir(), os.path.exists('f'), question])",
    ]
    agent = CodeAct(lm=ScriptedLM(map(python, steps)), executor=executor, isolation=isolation)
    prediction = asyncio.run(agent.acall(question="q")) if asynchronous else agent(question="q")
    assert prediction.answer == [survives, survives, "q"]


def test_threads_share_an_agent_and_no_guest(executor):
    async def lm(messages):
        return python("seen = globals().get('seen', []) + [question]; final_answer(seen)")

    agent = CodeAct(lm=lm, executor=executor)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda n: agent(question=n).answer, range(4))) == [[0], [1], [2], [3]]


def test_the_model_is_told_the_doors_and_each_refusal(executor, dns, tmp_path):
    swallowed = FETCH + "_ = fetch('http://other.test/')"
    lm = ScriptedLM([python(swallowed), python("final_answer(0)")])
    policy = Policy(
        allow_hosts=["api.test"],
        credentials={"api.test": {"X-Key": "canary-value"}},
        write_paths={"/out": tmp_path},
    )
    CodeAct(lm=lm, executor=executor, policy=policy)(question="?")
    system = lm.calls[0][0]["content"]
    assert "only: api.test" in system and "/out" in system and "canary" not in str(lm.calls)
    assert "other.test:80 is not in" in told(lm, 1)


@pytest.mark.host_kernel
def test_the_model_is_told_of_a_roll_back_and_inputs_keep_their_changes(executor):
    lm = ScriptedLM(
        map(python, ["xs.append(2)", "xs.clear(); __import__('os').abort()", "final_answer(xs)"])
    )
    assert CodeAct("xs -> answer", lm=lm, executor=executor)(xs=[1]).answer == [1, 2]
    assert "Observation of step 2" in told(lm, 2) and "at the end of step 1" in told(lm, 2)


def test_an_answer_may_be_a_class_of_the_guests_own(executor):
    code = "import dataclasses as d\nfinal_answer([d.make_dataclass('Row', ['n'])(1)])"
    agent = CodeAct(
        "-> rows: list[dict[str, int]]", lm=ScriptedLM([python(code)]), executor=executor
    )
    assert agent().rows == [{"n": 1}]
