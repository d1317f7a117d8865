import asyncio
import json
import threading
import time
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator
from typing_extensions import TypeAliasType

from codeact import (
    Budget,
    CodeAct,
    File,
    InputField,
    NoAnswerError,
    OutputField,
    Policy,
    Predict,
    ReAct,
    Sandbox,
    Signature,
    SignatureError,
    Tool,
    load_run,
)
from codeact.records.replay import replay
from codeact.records.report import report
from codeact.runtime import run_log
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = [pytest.mark.any_executor, pytest.mark.any_linux]

MAP = """
import asyncio
labels = await asyncio.gather(*map(classify, docs), return_exceptions=True)
"""


def echo(messages):
    """It labels a document with its own text."""
    return json.dumps({"label": messages[-1]["content"].split("\n")[1]})


def classifier(lm=echo, **options):
    return Predict("doc: str -> label: str", lm=lm, **options)


class Triage(Signature):
    """Sort a ticket.

    These words are for the sub-agent alone.
    """

    ticket: str = InputField(desc="the customer's words")
    strictness: int = InputField(default=2)
    team: Literal["billing", "sales"] = OutputField(desc="who should answer")
    urgent: bool = OutputField()


def test_it_is_described_by_its_signature_and_returns_its_outputs(executor):
    inner = ScriptedLM(['{"team": "sales", "urgent": true}'])
    lm = ScriptedLM([python("final_answer(triage('help'))")])
    agent = CodeAct(tools=[Predict(Triage, lm=inner).as_tool("triage")], lm=lm, executor=executor)
    assert agent(question="?").answer == {"team": "sales", "urgent": True}
    prompt = lm.calls[0][0]["content"]
    assert "triage(ticket: str, strictness: int = 2) -> TriageResult" in prompt
    assert all(part in prompt for part in ("Sort a ticket.", "customer's words", "who should"))
    assert "alone" not in prompt and "One model call that fills" not in prompt
    assert "<strictness>\n2" in inner.calls[0][-1]["content"]


def test_an_agent_among_the_tools_is_the_same(executor):
    with Sandbox(executor, tools=[classifier()]) as box:
        assert box.run("get_label('a')").value == "a"
        assert box.run("get_label(doc=[1])").error.type == "ValueError"
        box.set_tools({"named": classifier()})
        assert box.run("named(doc='b')").value == "b"
    assert Tool(classifier(), max_calls=1)(doc="c") == "c"


def test_its_inputs_are_validated_once():
    class Cents(Signature):
        euros: Annotated[int, AfterValidator(lambda euros: euros * 100)] = InputField()
        label: str = OutputField()

    assert Predict(Cents, lm=echo).as_tool()(1) == "100"


def test_it_takes_a_file_by_its_path_and_the_run_replays(executor, tmp_path):
    inner = ScriptedLM([python("final_answer(open(doc).read().upper())")])
    shout = CodeAct("doc: File -> text: str", lm=inner, executor=executor).as_tool("shout")
    lm = ScriptedLM([python("shout(doc='missing')"), python("final_answer(shout(docs[0]))")])
    record = tmp_path / "run.jsonl"
    agent = CodeAct("docs: list[File] -> answer", [shout], lm=lm, executor=executor, record=record)
    assert agent(docs=[File(name="a.txt", data=b"tea")]).answer == "TEA"
    assert "shout(doc: str) -> str" in lm.calls[0][0]["content"]
    assert [step.differences for step in replay(load_run(record), executor, Policy())] == [{}, {}]

    with pytest.raises(SignatureError, match="runs no code"):
        ReAct("question -> answer", [shout])


@pytest.mark.parametrize(
    "hint", [tuple[str, File], TypeAliasType("Titled", tuple[str, File])], ids=["plain", "alias"]
)
def test_an_input_that_mixes_files_and_text_is_refused(hint):
    class Label(Signature):
        doc: hint = InputField()
        label: str = OutputField()

    with pytest.raises(SignatureError, match="an input of their own"):
        Predict(Label).as_tool()


def test_without_a_model_it_has_its_callers(executor):
    lm = ScriptedLM([python("final_answer(get_label('a'))"), '{"label": "inherited"}'])
    agent = CodeAct(tools=[Predict("doc -> label")], lm=lm, executor=executor)
    assert agent(question="?").answer == "inherited"


def test_react_calls_one_that_runs_code(executor):
    coder = CodeAct(
        "n: int -> square: int", lm=ScriptedLM([python("final_answer(n * n)")]), executor=executor
    )
    replies = ['{"tool": "get_square", "args": {"n": 7}}', '{"tool": "finish", "args": {}}']
    lm = ScriptedLM([*replies, '{"answer": 49}'])
    prediction = ReAct("question -> answer", [coder], lm=lm)(question="?")
    assert prediction.history[0].observation == "49" and prediction.usage.calls == 4


@pytest.mark.long
def test_a_thousand_at_once(executor):
    lm = ScriptedLM([python(f"{MAP}final_answer(labels)")])
    tool = classifier().as_tool("classify", max_concurrency=100)
    docs = [str(number) for number in range(1000)]
    prediction = CodeAct("docs -> labels", [tool], lm=lm, executor=executor)(docs=docs)
    assert prediction.labels == docs and prediction.usage.calls == 1001


@pytest.mark.parametrize(("tokens", "are_all_labelled"), [(2000, False), (200_000, True)])
def test_they_share_the_callers_budget(executor, tokens, are_all_labelled):
    lm = ScriptedLM([python(f"{MAP}final_answer([type(one).__name__ for one in labels])")])
    tools = {"classify": classifier()}
    agent = CodeAct("docs -> kinds", tools, lm=lm, executor=executor, budget=Budget(tokens=tokens))
    kinds = set(agent(docs=["a"] * 100).kinds)
    assert kinds == ({"str"} if are_all_labelled else {"str", "NoAnswerError"})


@pytest.mark.parametrize("how", ["cancel", "time"])
def test_they_end_with_their_caller(executor, how):
    waiting = threading.Event()
    ends = []

    async def hang(_):
        waiting.set()
        await asyncio.sleep(60)

    inner = classifier(hang, on_event=lambda event: event.kind == "end" and ends.append(event))
    lm = ScriptedLM([python("get_label('a')")])
    budget = Budget(time=3 if how == "time" else None)
    agent = CodeAct(tools=[inner], lm=lm, executor=executor, budget=budget)

    async def main():
        task = asyncio.create_task(agent.acall(question="?"))
        assert await asyncio.to_thread(waiting.wait, 20)
        if how == "cancel":
            task.cancel()
        with pytest.raises((asyncio.CancelledError, NoAnswerError)):
            await asyncio.wait_for(task, 20)
        assert await asyncio.to_thread(eventually, lambda: ends)

    asyncio.run(main())
    assert ends[0].error == "CancelledError"


def test_they_nest_in_events_the_record_and_the_report(executor, tmp_path):
    middle = CodeAct(
        "doc -> verdict",
        [classifier()],
        lm=ScriptedLM([python("final_answer(get_label(doc))")]),
        record=tmp_path / "run.jsonl",
        executor=executor,
    )
    lm = ScriptedLM([python("final_answer(get_verdict('<b>x'))")])
    agent = CodeAct(tools=[middle], lm=lm, executor=executor, record=tmp_path / "run.jsonl")
    events = list(agent.stream(question="?"))
    assert [event.kind for event in events].count("end") == 1 and events[-1].kind == "end"
    nested = [event for event in events if event.kind == "nested"]
    assert {(event.run, event.step, event.tool) for event in nested} == {
        (events[0].run, 1, "get_verdict")
    }
    assert (nested[0].event.kind, nested[-1].event.kind) == ("start", "end")

    record = load_run(tmp_path / "run.jsonl")
    (child,) = record.sub_runs
    (grandchild,) = child.sub_runs
    assert record.id == events[0].run and len(record.history) == 1
    assert record.usage.calls == events[-1].usage.calls == 3
    assert child.prediction.history[0].code == "final_answer(get_label(doc))"
    assert (grandchild.inputs, grandchild.prediction.label) == ({"doc": "<b>x"}, "<b>x")
    page = report(record)
    assert page.index("A run of get_verdict") < page.index("A run of get_label")
    assert "<b>x" not in page


def test_they_nest_in_the_trace(executor, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    lm = ScriptedLM([python("final_answer(get_label('a'))")])
    CodeAct(tools=[classifier()], lm=lm, executor=executor)(question="?")
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    (span,) = [one for one in spans.values() if one.name == "invoke_agent Predict"]
    around = []
    while span.parent:
        span = spans[span.parent.span_id]
        around.append(span.name)
    assert around == ["execute_tool get_label", "execute_tool python", "invoke_agent CodeAct"]


def test_the_steps_clock_stops_for_an_agent_and_for_no_other_tool(executor):
    def slow(messages):
        time.sleep(1.5)
        return echo(messages)

    tools = {"agent": classifier(slow), "plain": lambda doc: classifier(slow)(doc=doc).label}
    with Sandbox(executor, tools=tools, policy=Policy(timeout=1)) as box:
        assert box.run("agent('a')").value == "a"
        assert box.run("plain('a')").status == "timeout"


def test_their_depth_is_bounded():
    depths = []

    def deeper(depth: int) -> str:
        depths.append(depth)
        call = json.dumps({"tool": "deeper", "args": {"depth": depth + 1}})
        agent = ReAct("n -> answer", [deeper], 1, lm=ScriptedLM([call, '{"answer": "done"}']))
        return agent(n=depth).answer

    assert deeper(0) == "done" and depths == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("most", "made"), [(3, 3), (10, 5)])
def test_their_number_is_bounded(executor, monkeypatch, most, made):
    monkeypatch.setattr(run_log, "MAX_SUB_RUNS", most)
    lm = ScriptedLM([python(f"{MAP}final_answer(labels.count('a'))")])
    agent = CodeAct("docs -> count", {"classify": classifier()}, lm=lm, executor=executor)
    assert agent(docs=["a"] * 5).count == made
