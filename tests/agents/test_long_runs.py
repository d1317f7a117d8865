"""Budgets, overflowing contexts, events and spans."""

import asyncio
import json
import subprocess
import sys
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from codeact import (
    LM,
    Budget,
    CodeAct,
    ConfigError,
    ContextWindowError,
    ModelError,
    Policy,
    Pool,
    ReAct,
    Tool,
)
from codeact.testing import ScriptedLM
from tests.support.model_server import ModelServer, python
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_executor

AGAIN, ANSWER = '{"tool": "ping"}', '{"answer": 1}'


def ping():
    return "pong"


@pytest.mark.parametrize(
    ("budget", "turns", "why"),
    [
        (Budget(tokens=200), 2, "budget"),
        (Budget(cost=0.00003), 2, "budget"),
        (Budget(tokens=1000, cost=1, time="1m"), 4, "max_iters"),
    ],
)
def test_tokens_and_cost(budget, turns, why):
    with ModelServer([AGAIN] * turns + [ANSWER]) as server:
        lm = LM("openai/gpt-4o-mini", **server.options)
        prediction = ReAct("-> answer", [ping], max_iters=4, lm=lm, budget=budget)()
    assert (len(prediction.history), prediction.stop_reason) == (turns, why)


def test_a_cost_budget_needs_a_price():
    prices = {"input_cost_per_token": 0.01, "output_cost_per_token": 0.1}
    with ModelServer([AGAIN, AGAIN, ANSWER]) as server:
        unpriced = LM("openai/unpriced", **server.options)
        with pytest.raises(ModelError, match="price is unknown"):
            ReAct("-> answer", [ping], lm=unpriced, budget=Budget(cost=1))()
        priced = LM("openai/priced", **server.options, **prices)
        assert ReAct(
            "-> answer", [ping], lm=priced, budget=Budget(cost=1)
        )().usage.cost == pytest.approx(4)


def test_tokens_are_estimated_for_a_model_that_reports_none():
    agent = ReAct("-> answer", [ping], lm=ScriptedLM([AGAIN, ANSWER]), budget=Budget(tokens=10))
    assert agent().stop_reason == "budget"


@pytest.mark.parametrize("field", ["time", "tokens", "cost"])
def test_zero_is_not_unlimited(field):
    with pytest.raises(ConfigError, match="leave it out"):
        Budget(**{field: 0})


def test_time_stops_a_step(executor):
    steps = ["import time", "print('began', 42); time.sleep(100)"]
    lm = ScriptedLM([*map(python, steps), '{"answer": 42}'])
    with Pool(executor, 1, policy=Policy(timeout=150)) as pool:
        prediction = CodeAct("-> answer", lm=lm, executor=pool, budget=Budget(time=2))()
    entry = prediction.history[1]
    assert prediction.stop_reason == "budget" and entry.result.duration < 50
    assert (entry.result.status, entry.result.stdout) == ("timeout", "began 42\n")


def test_time_stops_a_tool():
    lm = ScriptedLM([AGAIN, ANSWER])
    prediction = ReAct(
        "-> answer", {"ping": lambda: asyncio.sleep(100)}, lm=lm, budget=Budget(time=1)
    )()
    assert (
        prediction.stop_reason == "budget" and "TimeoutError" in prediction.history[0].observation
    )


@pytest.mark.parametrize(
    "complaint",
    ["This model's maximum context length is 8192 tokens.", "Too long for the slot's context size"],
)
def test_old_observations_are_shortened_and_the_run_goes_on(complaint):
    script = [AGAIN, AGAIN, {"error": complaint}, '{"tool": "finish"}', ANSWER]
    seen = []
    with ModelServer(script) as server:
        lm = LM("openai/x", **server.options)
        prediction = ReAct("-> answer", {"ping": lambda: "x" * 9000}, lm=lm, on_event=seen.append)()
    old, new = (len(message["content"]) for message in server.sent(3)["messages"][3::2])
    assert old < 500 and new > 9000 and "shortened" in [event.kind for event in seen]
    assert len(prediction.history[0].observation) == 9000


def test_a_long_run_stays_within_a_small_context():
    def lm(messages):
        if sum(len(message["content"]) for message in messages) > 4000:
            raise ContextWindowError("too long")
        return ANSWER if "no steps left" in messages[-1]["content"] else AGAIN

    agent = ReAct("task -> answer", {"ping": lambda: "x" * 20_000}, max_iters=60, lm=lm)
    assert len(agent(task="").history) == 60
    with pytest.raises(ContextWindowError):
        agent(task="x" * 5000)


@pytest.mark.parametrize("failure", [ModelError("down"), KeyboardInterrupt(), KeyError("a bug")])
def test_a_run_that_raises_hands_over_its_history(failure):
    def lm(messages):
        if len(messages) > 2:
            raise failure
        return AGAIN

    with pytest.raises(type(failure)) as raised:
        ReAct("-> answer", [ping], lm=lm)()
    assert [entry.observation for entry in raised.value.history] == ["pong"]


async def collect(events):
    return [event async for event in events]


@pytest.mark.parametrize("way", ["callback", "stream", "astream"])
def test_events(executor, way):
    lm, seen = ScriptedLM([python("ping(); print('a')"), python("final_answer(1)")]), []
    agent = CodeAct("-> answer", [ping], lm=lm, executor=executor, on_event=seen.append)
    if way == "callback":
        agent()
    else:
        assert (
            list(agent.stream()) if way == "stream" else asyncio.run(collect(agent.astream()))
        ) == seen
    assert list(dict.fromkeys((event.step, event.kind) for event in seen)) == [
        *((0, "start"), (0, "sandbox")),
        *((1, kind) for kind in ("model", "action", "tool", "output", "observation")),
        *((2, kind) for kind in ("model", "action", "observation", "end")),
    ]
    assert seen[-1].prediction.answer == 1 and len({event.run for event in seen}) == 1


def test_output_is_live_and_leaving_the_stream_ends_the_run(executor):
    lm, seen = ScriptedLM([python("print('up')\nwhile 1: pass")]), []
    agent = CodeAct(
        "-> a", lm=lm, executor=executor, policy=Policy(timeout=150), on_event=seen.append
    )
    for event in agent.stream():
        if event.kind == "output":
            break
    assert eventually(lambda: seen[-1].kind == "end") and len(lm.calls) == 1


def test_a_stream_raises_after_its_last_event():
    events = ReAct("-> answer", [], lm=ScriptedLM([])).stream()
    start, failed_call, end = next(events), next(events), next(events)
    assert (start.kind, failed_call.kind, end.kind) == ("start", "model", "end")
    assert "ModelError" in end.error
    with pytest.raises(ModelError):
        next(events)


def test_code_hears_of_a_tools_failure_in_the_same_form(executor):
    code = "for _ in range(3):\n  try: ping()\n  except RuntimeError: print('caught')"
    lm = ScriptedLM([python(code), python("ping()"), ANSWER])
    agent = CodeAct(
        "-> answer", [Tool(ping, max_calls=1)], 2, lm=lm, executor=executor, isolation="step"
    )
    first, second = (entry.observation for entry in agent().history)
    told = "Tool error in ping: RuntimeError: all 1 of its calls have been used"
    assert first == f"caught\ncaught\n{told}" and second.endswith(told)


@pytest.mark.parametrize(("wait", "runs"), [(0, True), (1.5, False)])
def test_an_approval_that_comes_after_its_timeout_runs_nothing(sandbox, wait, runs):
    ran, answered = [], []

    def approve(name, arguments):
        time.sleep(wait)
        answered.append(True)
        return True

    act = Tool(lambda: ran.append(1), "act", approve=approve, approve_timeout=1)
    sandbox(tools=[act]).run("act()")
    assert eventually(lambda: answered)
    time.sleep(0.2)
    assert bool(ran) == runs


@pytest.mark.parametrize("asynchronous", [False, True])
def test_spans(executor, monkeypatch, asynchronous):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with ModelServer([python("ping(); 1/0"), python("final_answer('canary')")]) as server:
        agent = CodeAct("-> a", [ping], lm=LM("openai/x", **server.options), executor=executor)
        asyncio.run(agent.acall()) if asynchronous else agent()
    spans = [
        span
        for span in exporter.get_finished_spans()
        if span.instrumentation_scope.name == "codeact"
    ]
    chat, tool, step, *_, run = spans
    assert [span.name for span in (chat, tool, step, run)] == [
        "chat x",
        "execute_tool ping",
        "execute_tool python",
        "invoke_agent CodeAct",
    ]
    assert (tool.parent, step.parent, chat.parent) == (step.context, run.context, run.context)
    assert (
        chat.attributes["gen_ai.provider.name"] == "openai" and chat.kind == trace.SpanKind.CLIENT
    )
    assert run.attributes["gen_ai.usage.input_tokens"] == 200 and not step.status.is_ok
    assert "canary" not in "".join(span.to_json() for span in spans)


def test_tracing_is_not_imported_when_unused():
    program = f"""
import sys, codeact
codeact.Predict("-> answer", lm=lambda _: {json.dumps(ANSWER)})()
print([name for name in ("opentelemetry", "litellm", "mcp", "docker") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[]\n"
