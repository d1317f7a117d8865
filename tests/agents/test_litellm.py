"""The whole path: real litellm, a server on loopback, a real guest."""

import asyncio
import os
import socket
import subprocess
import sys
import traceback

import pytest

from codeact import LM, CodeAct, ModelError
from tests.support.model_server import KEY, ModelServer, python

HELLO = [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_run_survives_a_429_a_500_and_a_reply_cut_short(executor, asynchronous):
    script = [
        429,
        {"content": "```python\nfinal_answer(1)", "finish_reason": "length"},
        500,
        {"content": None},
        "<think>hm</think>```python\nx = 6 * 7",
        python("final_answer(x)"),
    ]
    with ModelServer(script) as server:
        agent = CodeAct(lm=LM("openai/gpt-4o-mini", **server.options), executor=executor)
        prediction = asyncio.run(agent.acall(question="?")) if asynchronous else agent(question="?")

    assert (prediction.answer, len(server.requests)) == (42, 6)
    assert b"cut off" in server.requests[2].body
    assert [entry.code for entry in prediction.history] == ["", "", "x = 6 * 7", "final_answer(x)"]
    usage = prediction.usage
    assert (usage.calls, usage.prompt_tokens, usage.total_tokens) == (4, 400, 440)
    assert usage.cost > 0


def test_an_unknown_price_is_none():
    with ModelServer(["hi"]) as server:
        assert LM("openai/home-made", **server.options)._complete(HELLO).usage.cost is None


def test_a_wrong_key_is_not_retried_and_not_shown():
    key = "sk-wrong-key-value"
    with (
        ModelServer([]) as server,
        pytest.raises(ModelError, match="key is missing or was") as raised,
    ):
        LM("openai/x", **{**server.options, "api_key": key})._complete(HELLO)
    assert len(server.requests) == 1
    assert key not in "".join(traceback.format_exception(raised.value))


def test_no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer([]) as server, pytest.raises(ModelError, match="OPENAI_API_KEY"):
        LM("openai/x", api_base=server.options["api_base"])._complete(HELLO)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([429, 429], "after 2 tries. It is rate-limited"),
        ([404], "Check the model's name"),
        ([{"content": "late", "delay": 2}] * 2, "did not answer in time"),
    ],
)
def test_retries_are_bounded(script, message):
    with ModelServer(script) as server, pytest.raises(ModelError, match=message):
        LM("openai/x", max_retries=1, timeout=1, **server.options)._complete(HELLO)
    assert len(server.requests) == len(script)


def test_a_server_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        base = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match="server is up"):
            LM("openai/x", api_base=base, api_key=KEY, max_retries=0)._complete(HELLO)


@pytest.mark.parametrize("scripted", [True, False])
def test_the_demo_says_which_model_it_uses(scripted):
    with ModelServer([python("final_answer('east', usd_rate('EUR'))")]) as server:
        real = {"CODEACT_MODEL": "openai/x", "OPENAI_API_KEY": KEY}
        env = {
            **os.environ,
            "OPENAI_BASE_URL": server.options["api_base"],
            **({} if scripted else real),
        }
        output = subprocess.check_output([sys.executable, "examples/demo.py"], env=env, text=True)
    assert output.startswith("Model: scripted" if scripted else "Model: openai/x")
    assert output.endswith("Answer: south, $1,456.00\n" if scripted else "Answer: east, $1.10\n")


@pytest.mark.container
@pytest.mark.parametrize(
    ("name", "sees"), [("openai/gpt-4o-mini", True), ("openai/home-made", False)]
)
def test_a_model_that_can_see_is_shown_the_images(executor, name, sees):
    script = [python("from PIL import Image; Image.new('RGB', (2, 2))"), python("final_answer(1)")]
    with ModelServer(script) as server:
        CodeAct(lm=LM(name, **server.options), executor=executor)(question="?")
    assert b"1 image kept" in server.requests[1].body
    assert (b"data:image/png;base64,iVBOR" in server.requests[1].body) == sees
