"""ReAct and Predict, in text and with native tool calling through litellm."""

import asyncio
import json

import pydantic
import pytest

from codeact import (
    LM,
    InputField,
    NoAnswerError,
    OutputField,
    Predict,
    ReAct,
    Signature,
    Tool,
    ToolCalls,
)
from codeact.testing import ScriptedLM
from tests.support.model_server import ModelServer, calling

FINISH = '{"tool": "finish"}'


def stock(item: str) -> int:
    """How many there are."""
    return {"kettle": 3}[item]


def choose(tool, **args):
    return json.dumps({"thought": "hm", "tool": tool, "args": args})


@pytest.mark.parametrize("asynchronous", [False, True])
def test_in_text(asynchronous):
    invented = f"Let me see.\n```json\n{choose('stock', item='kettle')}\n```\nObservation: 99"
    lm = ScriptedLM([invented, FINISH, '{"reasoning": "It said so.", "count": "3"}'])
    agent = ReAct("question -> count: int", [stock], lm=lm)
    prediction = asyncio.run(agent.acall(question="?")) if asynchronous else agent(question="?")
    assert prediction.to_dict() == {"reasoning": "It said so.", "count": 3}
    assert list(prediction.trajectory.items())[:6] == [
        ("thought_0", "hm"),
        ("tool_name_0", "stock"),
        ("tool_args_0", {"item": "kettle"}),
        ("observation_0", "3"),
        ("thought_1", ""),
        ("tool_name_1", "finish"),
    ]
    assert "How many there are" in lm.calls[0][0]["content"] and "99" not in str(lm.calls[2])


@pytest.mark.parametrize(
    ("reply", "observation"),
    [
        (choose("stock", item="pan"), "Tool error in stock: KeyError: 'pan'"),
        (choose("stock"), "Tool error in stock: TypeError: missing a required argument: 'item'"),
        (
            choose("stok"),
            "Tool error in stok: NameError: there is no such tool. Did you mean 'stock'?",
        ),
        ('{"tool": "stock", "args": [1]}', "Tool error in stock: TypeError: the arguments must be"),
        (f"<think>{choose('stock', item='kettle')}</think>Three.", "Your reply chose no tool"),
        (None, "Your reply chose no tool"),
    ],
)
def test_a_failure_is_an_observation(reply, observation):
    lm = ScriptedLM([reply, '{"answer": 1}'])
    prediction = ReAct("-> answer", [stock], max_iters=1, lm=lm)()
    assert prediction.history[0].observation.startswith(observation)
    assert prediction.stop_reason == "max_iters"


def test_the_cap_on_calls_is_for_each_run():
    script = [choose("stock", item="kettle")] * 2 + ['{"answer": 1}']
    agent = ReAct("-> answer", [Tool(stock, max_calls=1)], max_iters=2, lm=ScriptedLM(script * 2))
    for _ in range(2):
        first, second = agent().history
        assert first.observation == "3" and "calls have been used" in second.observation


def test_the_last_pass_is_corrected_a_bounded_number_of_times():
    lm = ScriptedLM([FINISH, '{"n": "x"}', '{"n": 1}'])
    assert ReAct("-> n: int", [], lm=lm)().n == 1
    assert "valid integer" in lm.calls[2][-1]["content"]
    with pytest.raises(NoAnswerError) as raised:
        ReAct("-> n: int", [], lm=ScriptedLM([FINISH, "a", "b", "c"]))()
    assert raised.value.history[0].tool_name == "finish"


@pytest.mark.parametrize("ending", [calling(("finish", "{}")), "There are three."])
def test_natively(ending):
    both = calling(("stock", '{"item": "kettle"}'), ("stock", "{oops"), content="Checking.")
    with ModelServer([both, ending, '{"reasoning": "r", "answer": 3}']) as server:
        prediction = ReAct("-> answer", [stock], lm=LM("openai/gpt-4o-mini", **server.options))()
    assert [entry.tool_name for entry in prediction.history] == ["stock", "stock", "finish"]
    assert (prediction.answer, prediction.history[0].thought) == (3, "Checking.")
    assert [tool["function"]["name"] for tool in server.sent(0)["tools"]] == ["stock", "finish"]
    said, first, second = server.sent(1)["messages"][2:]
    assert said["tool_calls"][1]["function"]["arguments"] == "{}"
    assert first == {"role": "tool", "content": "3", "tool_call_id": "c0"}
    assert "one JSON object" in second["content"]
    assert "tools" not in server.sent(2) and "tool_call" not in str(server.sent(2))


def test_a_model_without_native_calling_gets_text():
    with ModelServer([FINISH, '{"answer": 1}']) as server:
        ReAct("-> answer", [stock], lm=LM("openai/home-made", **server.options))()
    assert "tools" not in server.sent(0) and "How many" in str(server.sent(0))


class Route(Signature):
    question: str = InputField()
    tools: list[Tool] = InputField()
    outputs: ToolCalls = OutputField()


@pytest.mark.parametrize(
    ("native", "reply"),
    [
        (True, calling(("stock", '{"item": "kettle"}'))),
        (False, '{"outputs": [{"name": "stock", "args": {"item": "kettle"}}]}'),
    ],
)
def test_predict_chooses_tools_and_runs_none(native, reply):
    tools = [Tool(stock)]
    with ModelServer([reply]) as server:
        lm = LM("openai/x", native_tools=native, **server.options)
        prediction = Predict(Route, lm=lm)(question="?", tools=tools)
    assert ("tools" in server.sent(0)) == native and "How many" in str(server.sent(0))
    assert prediction.outputs == ToolCalls.from_dict_list(
        [{"name": "stock", "args": {"item": "kettle"}}]
    )
    assert prediction.outputs.tool_calls[0].execute(tools) == 3 and prediction.usage.calls == 1


def test_a_class_signature_reaches_the_prompt_and_validates():
    class Line(pydantic.BaseModel):
        code: str

    class Base(Signature):
        """Write it in Python."""

        task: str = InputField(desc="what is wanted")
        tone: str = InputField(default="dry")

    class Write(Base):
        lines: "list[Line]" = OutputField(desc="in order", min_length=1)

    fenced = "```python\nx = 1\n```"
    lm = ScriptedLM([json.dumps({"lines": [{"code": fenced}]}), '{"lines": []}'])
    assert Predict(Write, lm=lm)(task="t").lines == [Line(code=fenced)]
    for fact in (
        "Write it in Python.",
        "what is wanted",
        "dry",
        "lines: list[Line] (in order)",
        '"code"',
    ):
        assert fact in "".join(message["content"] for message in lm.calls[0])
    with pytest.raises(NoAnswerError, match="at least 1"):
        Predict(Write, lm=lm)(task="t")
