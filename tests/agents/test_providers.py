"""The agents through real litellm, against stand-ins that keep each provider's rules."""

import asyncio
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from codeact import (
    LM,
    Budget,
    CodeAct,
    ContextWindowError,
    ModelError,
    NoAnswerError,
    Pool,
    Predict,
    ReAct,
    Usage,
    load_run,
)
from codeact.models import failures
from codeact.models.base import EXAMPLE
from codeact.models.litellm import litellm
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.providers import (
    PROVIDERS,
    Anthropic,
    Cerebras,
    Fail,
    Gemini,
    Ollama,
    OpenAI,
    OpenAIResponses,
    Say,
)

ANSWER = '{"answer": 42}'
PING = Say(calls=[("ping", {})])
each_provider = pytest.mark.parametrize("provider", PROVIDERS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def guests():
    with Pool("pyodide", 1) as pool:
        yield pool


def step(code, text=""):
    return Say(text, [("python", {"code": code})])


def error(status, message, /, **more):
    return Fail(status, {"error": {"message": message, **more}})


def assert_only_grew(server, requests):
    assert server.refusals == []
    for number in range(1, requests):
        last = server.history(number - 1)
        assert server.history(number)[: len(last)] == last


def picture(width, height):
    Image.new("1", (width, height)).save(png := io.BytesIO(), "PNG")
    methods = f"_repr_png_=lambda _: {png.getvalue()!r}, __repr__=lambda _: 'P'"
    return f"type('P', (), dict({methods}))()"


@each_provider
@whole_and_streamed
@pytest.mark.parametrize("native", [False, True])
def test_codeact(guests, provider, stream, native):
    say = step if native else lambda code, text="": Say(f"{text}\n{python(code)}")
    cut_off = Say("```python\nfinal_answer(0)", end="length")
    script = [
        say(f"x = 6\n{picture(9, 9)}", "Look."),
        cut_off,
        say("x *= 7"),
        say("final_answer(x)"),
    ]
    with provider(script) as server:
        agent = CodeAct(lm=server.lm(stream=stream), executor=guests, native_calls=native)
        events = list(agent.stream(question="?"))
    prediction = events[-1].prediction
    assert (prediction.answer, prediction.history[0].thought) == (42, "Look.")
    assert_only_grew(server, 4)
    assert "iVBOR" in str(server.sent[3]) and ("tools" in server.sent[0]) == native
    usage = prediction.usage
    assert (usage.calls, usage.completion_tokens, usage.abandoned_calls) == (4, 40, 0)
    assert (usage.cached_tokens > usage.prompt_tokens / 2) == (provider is not Ollama)
    assert usage.cost == 0 if provider is Ollama else usage.cost > 0
    streamed = "".join(event.text for event in events if event.kind == "delta")
    assert streamed == "".join(say.text for say in script) * stream


@each_provider
@whole_and_streamed
def test_react_and_its_last_pass(provider, stream):
    def distance(start: tuple[int, int], marks: list) -> int:
        return sum(start)

    call = "distance", {"start": [40, 2], "marks": []}
    script = [Say("Twice.", [call, call]), Say(calls=[call]), Say(calls=[("finish", {})]), ANSWER]
    with provider(script) as server:
        agent = ReAct("-> answer: int", [distance], lm=server.lm(stream=stream))
        prediction = asyncio.run(agent.acall())
    assert prediction.answer == 42
    assert [entry.observation for entry in prediction.history[:3]] == ["42"] * 3
    assert_only_grew(server, 3)


@each_provider
def test_predict_and_the_last_pass_of_native_calls(guests, provider):
    with provider([ANSWER, step("42"), ANSWER]) as server:
        assert Predict("-> answer", lm=server.lm())().answer == 42
        agent = CodeAct("-> answer", None, 1, lm=server.lm(), executor=guests, native_calls=True)
        assert agent().answer == 42 and server.refusals == []


def test_each_native_call_gets_its_result(guests):
    codes = [("python", {"code": code}) for code in ("x = 6; print(x * 7)", "final_answer(41)")]
    script = [
        Say(calls=[("search", {"q": "x"}), *codes]),
        "No code.",
        python("final_answer(x * 7)"),
    ]
    with OpenAI(script) as server:
        assert CodeAct("-> n", lm=server.lm(), executor=guests, native_calls=True)().n == 42
    wrong, first, second = (m["content"] for m in server.sent[1]["messages"][3:])
    assert "only tool" in wrong and first.startswith("42\n")
    assert second.startswith("It was not run") and "Call the python tool" in str(server.sent[2])


def test_a_function_model_writes_blocks_all_the_same(guests):
    lm = ScriptedLM([python("final_answer(1)")])
    assert CodeAct("-> n", lm=lm, executor=guests, native_calls=True)().n == 1
    assert "```python" in lm.calls[0][0]["content"]


@pytest.mark.parametrize(
    ("provider", "failure"),
    [
        (Anthropic, error(400, "prompt is too long: 200001 tokens > 200000 maximum")),
        (Anthropic, error(413, "Request exceeds the maximum size", type="request_too_large")),
        (OpenAI, error(429, "Request too large for gpt on tokens per min (TPM): Limit 30000")),
        (Gemini, error(400, "The input token count (9) exceeds the maximum number of tokens")),
        (PROVIDERS[-1], error(400, "This endpoint's maximum context length is 8192 tokens.")),
        (OpenAI, error(400, "The decoder prompt is longer than the maximum model length of 16384")),
        (
            OpenAI,
            error(400, "This model's maximum prompt length is 131072"),
        ),
        (Ollama, Fail(400, {"error": "the input length exceeds the context length"})),
    ],
)
def test_a_run_is_shortened_with_its_thinking(provider, failure):
    with provider([PING, PING, failure, PING, Say("Done."), ANSWER]) as server:
        prediction = ReAct("-> answer", {"ping": lambda: "pong " * 900}, lm=server.lm())()
    assert (prediction.answer, server.refusals) == (42, [])
    assert 0 < str(server.sent[3]).count("pong") < str(server.sent[2]).count("pong") * 0.7


@pytest.mark.parametrize("provider", PROVIDERS[:3])
@whole_and_streamed
def test_a_refusal_ends_the_run_and_its_code_never_runs(guests, provider, stream):
    hidden = stream and provider is OpenAI  # whose refusal has no text, and is asked for again
    with provider([Say(python("final_answer(1)") * (not hidden), end="refusal")] * 2) as server:
        agent = CodeAct("-> n", lm=server.lm(stream=stream), executor=guests)
        with pytest.raises(ModelError, match="refused") as raised:
            agent()
    assert len(server.sent) == 1 + hidden and raised.value.history == []


@whole_and_streamed
@pytest.mark.parametrize("is_async", [False, True])
def test_a_refusal_in_openais_responses_format(stream, is_async):
    with OpenAIResponses([ANSWER, Say(end="refusal")]) as server:
        agent = Predict("-> answer", lm=server.lm(stream=stream))
        assert agent().answer == 42
        with pytest.raises(ModelError, match=r"refused.*I cannot help"):
            asyncio.run(agent.acall()) if is_async else agent()


def test_reasoning_is_not_sent_back_to_a_provider_that_refuses_it():
    with Cerebras([PING, PING, "Done.", ANSWER]) as server:
        assert ReAct("-> answer", {"ping": lambda: 1}, lm=server.lm())().answer == 42
    assert len(server.refusals) == 1


@whole_and_streamed
def test_a_groq_model_has_its_price(stream):
    with OpenAI([PING, "Done.", ANSWER]) as server:
        lm = server.lm("groq/openai/gpt-oss-120b", stream=stream)
        prediction = ReAct("-> answer", {"ping": lambda: 1}, lm=lm, budget=Budget(cost=1))()
    assert 0 < prediction.usage.cost < 0.001


def test_a_tool_call_that_groq_could_not_read_is_asked_for_again(monkeypatch):
    monkeypatch.setattr(failures, "wait_after", lambda *_: 0)
    failure = error(400, "Failed to call a function.", code="tool_use_failed")
    with OpenAI([failure, "Done.", ANSWER]) as server:
        assert ReAct("-> answer", [], lm=server.lm("groq/openai/gpt-oss-120b"))().answer == 42


@each_provider
def test_a_stream_that_breaks_off_is_asked_for_again(provider, monkeypatch, tmp_path):
    monkeypatch.setattr(failures, "wait_after", lambda *_: 0)
    events = []
    with provider([Say('{"answer": 4}' + " " * 150, end="broken"), ANSWER]) as server:
        options = {
            "lm": server.lm(stream=True),
            "on_event": events.append,
            "record": tmp_path / "r",
        }
        prediction = Predict("-> answer", **options)()
    assert (prediction.answer, prediction.usage.calls, prediction.usage.abandoned_calls) == (
        42,
        2,
        1,
    )
    assert "".join(e.text for e in events if e.kind == "delta" and e.attempt == 2) == ANSWER
    record = load_run(tmp_path / "r")
    assert record.usage == prediction.usage and "delta" not in [e.kind for e in record.events]


def test_a_model_that_may_not_stream_is_asked_without():
    with OpenAI([error(400, "Your organization must be verified to stream"), ANSWER]) as server:
        assert Predict("-> answer", lm=server.lm(stream=True))().answer == 42
    assert [body.get("stream", False) for body in server.sent] == [True, False]


def test_a_call_that_the_budget_cut_short_is_counted():
    async def lm(messages):
        await asyncio.sleep(60)

    events = []
    with pytest.raises(NoAnswerError):
        Predict("-> a", lm=lm, budget=Budget(time=0.3), on_event=events.append)()
    assert events[-1].usage == Usage(calls=1, abandoned_calls=1)


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        (OpenAI, "openai/gpt-9-x"),
        (Anthropic, "anthropic/claude-opus-9"),
        (Gemini, "gemini/gemini-9-pro"),
    ],
)
def test_an_unlisted_name_of_a_known_family_has_no_price(provider, name):
    with provider([PING]) as server, pytest.raises(ModelError, match="price is unknown"):
        lm = server.lm(name, native_tools=True)
        ReAct("-> a", {"ping": lambda: 1}, lm=lm, budget=Budget(cost=1))()


def test_caching_makes_ten_steps_of_claude_cheaper(guests):
    costs = []
    for options in {}, {"cache_control_injection_points": []}:
        with Anthropic([python("print('x' * 2000)")] * 9 + [python("final_answer(1)")]) as server:
            costs.append(CodeAct("-> n", lm=server.lm(**options), executor=guests)().usage.cost)
    assert costs[0] < costs[1] / 2.5


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "36s"}


@pytest.mark.parametrize(
    ("provider", "failure", "wait"),
    [
        (Gemini, error(429, "Quota", status="RESOURCE_EXHAUSTED", details=[RETRY_INFO]), 36),
        (OpenAI, error(429, "Rate limit reached. Please try again in 1m2.5s."), 62.5),
        (OpenAI, error(429, "Rate limit reached. Please try again in 20ms."), 0.02),
    ],
)
def test_the_wait_that_a_provider_asks_for(provider, failure, wait, monkeypatch):
    waits, real = [], failures.wait_after
    monkeypatch.setattr(failures, "wait_after", lambda *given: waits.append(real(*given)) or 0)
    with provider([failure, ANSWER]) as server:
        assert Predict("-> answer", lm=server.lm())().usage.calls == 1
    assert waits == [wait]


@pytest.mark.parametrize(
    ("provider", "failure", "tries", "remedy"),
    [
        (
            OpenAI,
            error(429, "You exceeded your current quota", code="insufficient_quota"),
            1,
            "billing",
        ),
        (Anthropic, error(400, "Your credit balance is too low to access the API."), 1, "billing"),
        (Anthropic, error(529, "Overloaded", type="overloaded_error"), 2, "is overloaded"),
        (
            Gemini,
            error(400, "API key not valid. Please pass a valid API key."),
            1,
            "key is missing",
        ),
        (
            Gemini,
            error(429, "Quota", details=[{"quotaId": "GenerateRequestsPerDay"}]),
            1,
            "billing",
        ),
    ],
)
def test_a_failure_gets_its_own_remedy(provider, failure, tries, remedy, monkeypatch):
    monkeypatch.setattr(failures, "wait_after", lambda *_: 0)
    with provider([failure] * 2) as server, pytest.raises(ModelError, match=remedy):
        Predict("-> a", lm=server.lm(max_retries=1))()
    assert len(server.sent) == tries


def test_a_slow_model_is_given_ten_minutes():
    with OpenAI([ANSWER]) as server:
        Predict("-> answer", lm=server.lm())()
    assert float(server.requests[0].headers["x-stainless-read-timeout"]) == 600


@pytest.mark.parametrize("heeds_truncate", [False, True])
def test_ollama_keeps_the_task_or_says_that_it_cannot(heeds_truncate):
    with Ollama([ANSWER] * 2) as server:
        server.heeds_truncate, agent = heeds_truncate, Predict("text -> answer", lm=server.lm())
        assert agent(text="short").answer == agent(text="word " * 6000).answer == 42
        assert [body["options"].get("num_ctx") for body in server.sent] == [None, 16384]
        for lm, words in (server.lm(), 60_000), (server.lm(num_ctx=2048), 6000):
            with pytest.raises(ContextWindowError, match="num_ctx"):
                Predict("text -> answer", lm=lm)(text="word " * words)
    assert (server.truncated, server.refusals) == (0, [])


def test_images_stay_within_claudes_limits(guests):
    many = python("\n".join([f"display({picture(2500, 9)})"] * 4))
    script = [python(picture(1000, 9000)), *[many] * 6, python("final_answer(1)")]
    with Anthropic(script) as server:
        assert CodeAct("-> n", lm=server.lm(), executor=guests)().n == 1
    assert "1 not shown to you" in str(server.sent[1]) and server.refusals == []
    assert [str(body).count("iVBOR") for body in server.sent] == [0, 0, 4, 8, 12, 4, 8, 12]


def test_an_image_that_the_provider_cannot_read_is_left_out(guests):
    script = [
        python(picture(9, 9)),
        error(400, "Could not process image"),
        python("final_answer(1)"),
    ]
    with Anthropic(script) as server:
        assert CodeAct("-> n", lm=server.lm(), executor=guests)().n == 1
    assert ["iVBOR" in str(body) for body in server.sent] == [False, True, False]


FIRST_CALLS = """
import json, os, sys
from codeact import LM, ReAct
lms, before, strays = json.loads(sys.argv[1]), dict(os.environ), []
ours = {("127.0.0.1", int(base.split(":")[2].partition("/")[0])) for _, base, _ in lms}
def guard(event, arguments):  # it raises before anything is sent
    address = {"socket.connect": arguments[1:2], "socket.getaddrinfo": [arguments[:2]]}.get(event)
    if event == "os.unsetenv" or (address and tuple(address[0][:2]) not in ours):
        strays.append(str(arguments))
        raise OSError("not the model")
sys.addaudithook(guard)
for name, base, key in lms:
    ReAct("-> answer", [], lm=LM(name, api_base=base, api_key=key, max_retries=0))()
print(strays, [name for name in os.environ.keys() - before if "LITELLM" in name])
"""


def test_no_request_goes_anywhere_but_to_the_model():
    servers = [provider(["Done.", ANSWER]) for provider in PROVIDERS]
    lms = [(one.model, one.url + one.base, one.lm()._options["api_key"]) for one in servers]
    env = {k: v for k, v in os.environ.items() if "LITELLM" not in k and "proxy" not in k.lower()}
    try:
        printed = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALLS, json.dumps(lms)], env=env
        )
    finally:
        for server in servers:
            server.__exit__()
    assert printed == b"[] []\n"


def test_the_example_model_is_current():
    assert "deprecation_date" not in litellm().model_cost[EXAMPLE.partition("/")[2]]
    assert EXAMPLE in Path("README.md").read_text() and LM(EXAMPLE).sees()
